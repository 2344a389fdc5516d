//! Duties that are split between CCMs.

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, UNINITIALIZED_TAINT, wait};
use serde_json::{Value, json};

use crate::support::*;

fn delegating(vendor: &str, to: &str) -> Value {
    with(class_for(vendor), json!({"nodes": {"delegations": [{"duty": "Initialize", "className": to}]}}))
}

async fn talos(cluster: &Cluster) -> Cloud {
    let cloud = Cloud::start(cluster, "alpha", "talos").await;
    cloud.set_habits(json!({"anyNodeID": "{platform}"}));
    cloud
}

/// Joins a Node that tells Talos which machine it is.
async fn join_talos(metes: &Metes, node: NewNode, id: &str, address: &str) {
    let name = metes.join(node).await.name_any();
    let platform = json!({"example.com/platform-id": id, "example.com/platform-ip": address});
    patch_node(metes, &name, json!({"metadata": {"annotations": platform}})).await;
}

/// Trap 19: one build takes only the controllers' present names, and another only the old ones.
#[tokio::test]
async fn talos_initializes_every_node_and_each_vendor_does_the_rest() {
    let metes = metes().await;
    let (a, b, talos) =
        (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "beta", "b").await, talos(&metes).await);
    metes
        .ready_classes(&[("talos", json!({})), ("a", delegating("alpha", "talos")), ("b", delegating("beta", "talos"))])
        .await;
    let _ccms = [
        metes.run("talos", &talos, &["--controllers=cloud-node"]),
        metes.run_under(&["env", "CCM_NO_ALIASES=1"], "a", &a, &[]),
        metes.run_under(&["env", "CCM_SHORT_NAMES=1"], "b", &b, &[]),
    ];

    for (cloud, class) in [(&a, "a"), (&b, "b")] {
        let name = format!("{class}-1");
        let machine = cloud.add_machine(&name).await;
        join_talos(&metes, NewNode::named(&name), &machine.provider_id, &machine.address).await;
        let node = metes.node_initialized(&name, class).await;
        assert_eq!((node.rights("talos"), node.rights(class)), (Some("Initialize"), Some("Lifecycle")));
        assert_eq!(node.labels()["node.kubernetes.io/instance-type"], "any");

        metes.create_service(NewService::named(class).class(format!("metes.dev/{class}"))).await;
        cloud.balances(class, &[&name]).await;
        cloud.remove_machine(&name).await;
        wait::for_("its vendor to delete it", async || metes.node(&name).await.is_none()).await;
        assert!(cloud.calls().await.iter().all(|call| call.op != "InstanceMetadata"), "its node controller ran");
    }
}

#[tokio::test]
async fn a_delegate_cannot_set_a_provider_id_that_the_owner_could_not_read() {
    let metes = metes().await;
    let talos = talos(&metes).await;
    metes.ready_classes(&[("talos", json!({})), ("hcloud", delegating("alpha", "talos"))]).await;
    let _ccm = metes.run("talos", &talos, &[]);
    let node = NewNode::named("w-3").label("node.kubernetes.io/cloud-provider", "hcloud");
    join_talos(&metes, node, "talos://hcloud/10.0.0.9", "10.0.0.9").await;

    assert_mentions(&metes.event("Node", "w-3", "ProviderIDRefused").await, &["alpha://*", "hcloud"]);
    let node = metes.node_owned("w-3", "hcloud").await;
    assert_eq!((node.has_taint(UNINITIALIZED_TAINT), node.provider_id()), (true, None));
}

#[tokio::test]
async fn without_metes_the_vendor_deletes_a_node_whose_id_it_cannot_read() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "a").await;
    cloud.add_machine("w-3").await;
    cluster.join(NewNode::named("w-3").provider_id("talos://hcloud/10.0.0.9").untainted()).await;
    let _ccm = run_directly(&cluster, &cloud, "a", &[]).await;
    wait::for_("it to be deleted", async || cluster.node("w-3").await.is_none()).await;
}

#[tokio::test]
async fn an_observer_balances_onto_and_annotates_nodes_that_another_initialized() {
    let metes = metes().await;
    let (owner, equinix) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "beta", "equinix").await);
    equinix.set_habits(json!({"bgpAnnotations": true}));
    equinix.set_strict_backends(true).await;
    let observe = json!({"classes": ["a"], "annotationPrefixes": ["metal.example.com/"]});
    metes
        .ready_classes(&[
            ("a", class_for("alpha")),
            ("equinix", json!({"nodes": {"discovery": "Disabled", "observe": observe}})),
        ])
        .await;
    let _ccms = [metes.run("a", &owner, &[]), metes.run("equinix", &equinix, &[])];
    let real = join_machine(&metes, &owner, "w-1").await.provider_id;
    metes.join(NewNode::named("unobserved").untainted().address("192.0.2.1")).await;
    metes.node_initialized("w-1", "a").await;

    // The control: by the owner's providerID, the provider cannot find its machine.
    metes.create_service(NewService::named("web").class("metes.dev/equinix")).await;
    metes.event("Service", "web", "SyncLoadBalancerFailed").await;
    let alias = equinix.add_machine("its-own-name").await.provider_id;
    patch_node(&metes, "w-1", json!({"metadata": {"annotations": {"provider-id.metes.dev/equinix": alias}}})).await;

    equinix.balances("web", &["w-1"]).await;
    let node =
        metes.node_where("w-1", "annotated", |node| node.annotations().contains_key("metal.example.com/peer-ip")).await;
    assert_eq!((node.provider_id(), node.rights("equinix")), (Some(&*real), Some("Observe")));
    assert!(equinix.calls().await.iter().all(|call| !call.op.starts_with("Instance")), "a node controller ran");
}

#[tokio::test]
async fn a_delegation_to_no_class_is_reported_and_changes_nothing() {
    let metes = metes().await;
    metes.ready_classes(&[("talos", json!({})), ("a", delegating("alpha", "talos"))]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").untainted()).await;
    let before = metes.node_owned("w-1", "a").await;

    metes.apply_class("a", delegating("alpha", "tallos")).await;
    let message = metes.condition("a", "Accepted", "InvalidDelegation").await;
    assert_mentions(&message, &["Initialize", "tallos", "spec.nodes.delegations"]);
    metes.condition("a", "Synced", "Synced").await;
    assert_eq!(metes.node("w-1").await, Some(before));
}
