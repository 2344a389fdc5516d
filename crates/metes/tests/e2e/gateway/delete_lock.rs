//! An owner's deletions, and the lock on them.

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, NewNode, NodeExt, Signal, wait};
use serde_json::json;

use crate::support::*;

const HELD_BY_BUDGET: &str = r#"metes_gateway_held_deletes_total{class="a",cause="Budget"}"#;

#[tokio::test]
async fn the_owner_deletes_a_gone_machine_and_taints_a_stopped_one() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let _ccm = metes.run("a", &cloud, &[]);
    for name in ["gone", "stopped"] {
        join_machine(&metes, &cloud, name).await;
        metes.node_initialized(name, "a").await;
    }

    cloud.remove_machine("gone").await;
    cloud.stop_machine("stopped").await;
    wait::for_("the Node to be deleted", async || metes.node("gone").await.is_none()).await;
    metes.node_where("stopped", "tainted", |node| node.has_taint(SHUTDOWN)).await;

    cloud.start_machine("stopped").await;
    metes.set_ready("stopped", true).await;
    metes.node_where("stopped", "untainted", |node| !node.has_taint(SHUTDOWN)).await;
}

/// Twelve initialized Nodes, of which the first six are not Ready.
async fn twelve_nodes(cluster: &Cluster, cloud: &Cloud) {
    for number in 0..12 {
        let name = format!("w-{number:02}");
        let machine = cloud.add_machine(&name).await;
        let node = NewNode::named(&name).provider_id(machine.provider_id).address(machine.address).untainted();
        cluster.join(if number < 6 { node } else { node.ready() }).await;
    }
}

#[tokio::test]
async fn cloud_outage_deletes_no_more_nodes_than_the_budget_even_across_a_restart() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    twelve_nodes(&metes, &cloud).await;
    let limits = json!({"nodes": {"deletion": {"gracePeriodSeconds": 1, "maxNodes": null}}});
    metes.ready_classes(&[("a", with(class_for("alpha"), limits))]).await;
    let ccm = metes.run("a", &cloud, &[]);

    cloud.set_amnesia(true).await;
    ccm.wait_for_metric(HELD_BY_BUDGET, |count| count > 0).await;
    let nodes = metes.nodes().await;
    let held: Vec<_> = nodes.iter().map(ResourceExt::name_any).filter(|name| name.as_str() < "w-06").collect();
    assert_eq!((nodes.len(), held.len()), (9, 3));
    for name in &held {
        assert_mentions(&metes.event("Node", name, "DeletionHeld").await, &["maxNodes"]);
    }
    assert_mentions(
        &status_finding(&metes, "cloudclass/a", "DeletionHeld").await.unwrap(),
        &[&held[0], &held[1], &held[2], "3"],
    );

    // A restart does not refill the budget.
    ccm.signal(Signal::TERM);
    ccm.wait().await;
    let ccm = metes.run("a", &cloud, &["--leader-elect=false"]);
    ccm.wait_for_metric(HELD_BY_BUDGET, |count| count > 0).await;
    cloud.lifecycle_rounds(&held[0]).await;
    assert_eq!(metes.nodes().await.len(), 9);

    // Two come back and survive; the third goes in the next period.
    metes.set_ready(&held[0], true).await;
    metes.set_ready(&held[1], true).await;
    cloud.lifecycle_rounds(&held[2]).await;
    let short = json!({"nodes": {"deletion": {"gracePeriodSeconds": 1, "maxNodes": null, "periodSeconds": 1}}});
    metes.apply_class("a", with(class_for("alpha"), short)).await;
    wait::for_("the next period", async || metes.node(&held[2]).await.is_none()).await;
    assert_eq!(metes.nodes().await.len(), 8);
}

#[tokio::test]
async fn without_metes_a_cloud_outage_deletes_every_silent_node() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "a").await;
    twelve_nodes(&cluster, &cloud).await;
    cloud.set_amnesia(true).await;
    let _ccm = run_directly(&cluster, &cloud, "direct", &[]).await;
    wait::for_("six Nodes to be deleted", async || cluster.nodes().await.len() == 6).await;
}

#[tokio::test]
async fn a_delete_waits_for_silence_and_spends_only_when_it_is_real() {
    let metes = metes().await;
    let limits =
        |grace| with(class_for("alpha"), json!({"nodes": {"deletion": {"gracePeriodSeconds": grace, "maxNodes": 1}}}));
    metes.ready_classes(&[("a", limits(3600))]).await;
    for name in ["w-1", "w-2", "scaled"] {
        metes.join(NewNode::named(name).provider_id(format!("alpha://{name}"))).await;
        metes.node_owned(name, "a").await;
    }
    // A time that no date type holds must not keep the class's Nodes from being counted, nor its Node from being deleted.
    metes.discard();
    let entry = json!({"manager": "m", "operation": "Update", "apiVersion": "v1", "time": "9999-12-31T23:59:59Z", "fieldsType": "FieldsV1"});
    let odd =
        json!({"metadata": {"managedFields": [with(entry, json!({"fieldsV1": {"f:spec": {"f:providerID": {}}}}))]}});
    metes.join(NewNode::named("odd").provider_id("alpha://odd")).await;
    metes.node_owned("odd", "a").await;
    assert!(send(&metes.kubelet("odd"), "PATCH", "/api/v1/nodes/odd", MERGE, odd).await.text().contains("9999-12-31"));
    let (_gateway, ccm) = metes.gateway("a").await;
    let delete =
        async |path: &str, options| send(&ccm, "DELETE", &format!("/api/v1/nodes/{path}"), JSON, options).await;

    let young = delete("w-1", json!({})).await;
    assert_mentions(&young.refused(403), &["w-1", "gracePeriodSeconds"]);
    // Trap 7: with this header client-go would retry, and stall the lifecycle loop.
    assert!(!young.headers.contains_key("retry-after"));

    // The Node is old enough, but its kubelet's Lease is not.
    metes.apply_class("a", limits(2)).await;
    wait::for_("the grace period to pass", async || delete("w-1", json!({"dryRun": ["All"]})).await.code == 200).await;
    metes.heartbeat("w-1").await;
    assert_mentions(&delete("w-1", json!({})).await.refused(403), &["2", "gracePeriodSeconds"]);

    wait::for_("w-2 to be old enough", async || delete("w-2", json!({"dryRun": ["All"]})).await.code == 200).await;
    wait::for_("odd to be old enough", async || delete("odd", json!({"dryRun": ["All"]})).await.code == 200).await;
    request(&ccm, "DELETE", "/api/v1/nodes/w-2?dryRun=All", &[], Vec::new()).await.ok();
    delete("w-2", json!({"preconditions": {"uid": "another"}})).await.refused(409);
    assert!(metes.node("w-2").await.is_some());

    delete("w-2", json!({})).await.ok();
    patch_node(
        &metes,
        "scaled",
        json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}}),
    )
    .await;
    wait::for_("the marked Node to go", async || delete("scaled", json!({})).await.code == 200).await;
    wait::for_("only the budget to hold w-1", async || {
        delete("w-1", json!({})).await.refused(403).contains("maxNodes")
    })
    .await;
}
