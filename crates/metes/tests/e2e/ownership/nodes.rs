//! Who gets which Node, with stock CCMs.

use std::time::Duration;

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Machine, NewNode, NodeExt, UNINITIALIZED_TAINT, wait};
use serde_json::json;

use crate::support::*;

const REGION: &str = "topology.kubernetes.io/region";
const ACCOUNTS: [(&str, &str); 3] = [("alpha", "alpha-1"), ("alpha", "alpha-2"), ("beta", "beta-1")];

async fn three_clouds(cluster: &Cluster) -> Vec<Cloud> {
    let mut clouds = Vec::new();
    for (vendor, account) in ACCOUNTS {
        clouds.push(Cloud::start(cluster, vendor, account).await);
    }
    clouds
}

/// Joins eight Nodes per cloud, half with a providerID, and six of no cloud. Returns the clouds' own, by account.
async fn join_thirty(cluster: &Cluster, clouds: &[Cloud]) -> Vec<(String, &'static str, Machine)> {
    let mut machines = Vec::new();
    for number in 0..8 {
        for (cloud, (_, account)) in clouds.iter().zip(ACCOUNTS) {
            let name = format!("{account}-node-{number}");
            let machine = cloud.add_machine(&name).await;
            let node = NewNode::named(&name);
            cluster.join(if number % 2 == 0 { node.provider_id(&machine.provider_id) } else { node }).await;
            machines.push((name, account, machine));
        }
    }
    for number in 0..2 {
        cluster.join(NewNode::named(&format!("metal-tainted-{number}"))).await;
        cluster.join(NewNode::named(&format!("metal-plain-{number}")).untainted()).await;
        cluster.join(NewNode::named(&format!("metal-named-{number}")).provider_id(format!("metal://{number}"))).await;
    }
    machines
}

#[tokio::test]
async fn three_ccms_share_thirty_nodes() {
    let metes = metes().await;
    let clouds = three_clouds(&metes).await;
    metes.ready_classes(&ACCOUNTS.map(|(vendor, account)| (account, class_for(vendor)))).await;
    let _ccms: Vec<_> = clouds.iter().zip(ACCOUNTS).map(|(cloud, (_, class))| metes.run(class, cloud, &[])).collect();

    let machines = join_thirty(&metes, &clouds).await;
    for (name, account, machine) in &machines {
        let node = metes.node_initialized(name, account).await;
        assert_eq!(node.provider_id(), Some(&*machine.provider_id));
        assert_eq!(node.address(), Some(&*machine.address));
        assert_eq!(node.labels()[REGION], *account);
    }

    for (cloud, (_, account)) in clouds.iter().zip(ACCOUNTS) {
        let witness = format!("{account}-node-0");
        // A round that began before the last stamp may still name a Node that was Pending.
        cloud.lifecycle_rounds(&witness).await;
        let earlier = cloud.calls().await.len();
        cloud.lifecycle_rounds(&witness).await;
        for call in &cloud.calls().await[earlier..] {
            let may_ask = call.subject.starts_with(account) || call.subject.starts_with("metal-tainted");
            assert!(may_ask, "{account} was asked: {call:?}");
        }
    }
    assert_eq!(metes.nodes().await.len(), 30);
    metes.node_in("metal-tainted-0", "Pending").await;
    metes.node_in("metal-plain-0", "Unclaimed").await;
    metes.node_in("metal-named-0", "Unclaimed").await;
}

#[tokio::test]
async fn without_metes_three_ccms_delete_all_thirty() {
    let cluster = Cluster::shared().await;
    let clouds = three_clouds(&cluster).await;
    let mut ccms = Vec::new();
    for (cloud, (_, account)) in clouds.iter().zip(ACCOUNTS) {
        ccms.push(run_directly(&cluster, cloud, account, &[]).await);
    }
    join_thirty(&cluster, &clouds).await;
    wait::for_("every Node to be deleted", async || cluster.nodes().await.is_empty()).await;
}

#[tokio::test]
async fn a_node_of_no_cloud_is_unclaimed_and_hidden_from_every_ccm() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    metes.join(NewNode::named("ext-1").untainted()).await;
    let _ccm = metes.run("a", &cloud, &[]);
    join_machine(&metes, &cloud, "own").await;

    cloud.lifecycle_rounds("own").await;
    metes.node_in("ext-1", "Unclaimed").await;
    assert_eq!(cloud.calls_about("ext-1").await, 0);
    assert_mentions(&metes.event("Node", "ext-1", "Unclaimed").await, &["metes assign node/ext-1"]);

    // Trap 10, as the control: a CCM that sees the Node asks about it, and deletes it.
    let _direct = run_directly(&metes, &cloud, "direct", &[]).await;
    wait::for_("ext-1 to be deleted", async || metes.node("ext-1").await.is_none()).await;
    assert!(cloud.calls_about("ext-1").await > 0);
}

/// Trap 9 too: the addresses follow the claim in a second write.
#[tokio::test]
async fn a_faster_ccm_cannot_delete_a_new_node_before_its_own_ccm_claims_it() {
    let metes = metes().await;
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "beta", "b").await);
    metes.ready_classes(&[("a", class_for("alpha")), ("b", class_for("beta"))]).await;
    let machine = b.add_machine("w-1").await;
    b.set_latency(Duration::from_millis(500)).await;
    metes.join(NewNode::named("w-1")).await;

    let _fast = metes.run("a", &a, &[]);
    wait::for_("the faster CCM to look for the machine", async || a.calls_about("w-1").await > 0).await;
    // A stock CCM is shown a Ready Node, and does not try. Another CCM might.
    let (gateway, other) = metes.gateway("a").await;
    send(&other, "DELETE", "/api/v1/nodes/w-1", JSON, json!({})).await.refused(403);
    wait_until_gateway_refuses(&gateway, "a", "MayNotDelete").await;
    let _slow = metes.run("b", &b, &[]);
    let node = metes.node_initialized("w-1", "b").await;
    assert_eq!((node.stamp("claimed-by"), node.address()), (Some("b"), Some(&*machine.address)));
    assert_eq!((node.rights("a"), node.rights("b")), (None, Some("All")));
}

#[tokio::test]
async fn a_ccm_stops_asking_about_a_node_that_another_region_has_claimed() {
    let metes = metes().await;
    let (r1, r2) = (Cloud::start(&metes, "alpha", "r1").await, Cloud::start(&metes, "alpha", "r2").await);
    metes.ready_classes(&[("r1", class_for("alpha")), ("r2", class_for("alpha"))]).await;
    let _ccms = [metes.run("r1", &r1, &[]), metes.run("r2", &r2, &[])];
    join_machine(&metes, &r1, "r1-w1").await;
    join_machine(&metes, &r2, "r2-w1").await;
    metes.node_initialized("r2-w1", "r2").await;
    metes.set_ready("r2-w1", true).await;
    r1.lifecycle_rounds("r1-w1").await;
    let asked = r1.calls_about("r2-w1").await;

    metes.set_ready("r2-w1", false).await;
    r2.lifecycle_rounds("r2-w1").await;
    r1.lifecycle_rounds("r1-w1").await;
    assert_eq!(r1.calls_about("r2-w1").await, asked);
    assert_eq!(metes.node_owned("r2-w1", "r2").await.rights("r2"), Some("All"));
}

/// Trap 8: both clouds find the name, and both write.
#[tokio::test]
async fn a_node_whose_name_is_in_two_clouds_gets_one_owner_and_only_its_data() {
    let metes = metes().await;
    let clouds = [Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "alpha", "b").await];
    metes.ready_classes(&[("a", class_for("alpha")), ("b", class_for("alpha"))]).await;
    let _ccms = [metes.run("a", &clouds[0], &[]), metes.run("b", &clouds[1], &[])];
    for (cloud, class) in clouds.iter().zip(["a", "b"]) {
        join_machine(&metes, cloud, class).await;
        metes.node_initialized(class, class).await;
        // Both look the Node up before either writes.
        cloud.set_latency(Duration::from_millis(50)).await;
    }

    for number in 0..8 {
        let name = format!("worker-{number}");
        let machines = [clouds[0].add_machine(&name).await, clouds[1].add_machine(&name).await];
        let requested = (number >= 6).then_some(["a", "b"][number % 2]);
        let node = NewNode::named(&name).ready();
        metes.create_node(requested.iter().fold(node, |node, class| node.label(REQUESTED_CLASS, *class))).await;

        let node = metes.node_where(&name, "settled", |node| node.is_initialized() && node.owner().is_some()).await;
        let owner = node.owner().unwrap();
        let machine = &machines[usize::from(owner == "b")];
        assert_eq!((node.provider_id(), node.address()), (Some(&*machine.provider_id), Some(&*machine.address)));
        assert_eq!((node.labels()[REGION].as_str(), node.stamp("claimed-by")), (owner, Some(owner)));
        assert_eq!(requested.unwrap_or(owner), owner);
    }
    assert!(clouds[0].calls_about("worker-0").await > 0 && clouds[1].calls_about("worker-0").await > 0);
}

#[tokio::test]
async fn a_node_that_no_ccm_finds_is_reported_and_a_class_with_no_ccm_untaints_it() {
    let mut metes = metes().await;
    metes.start_controller(&["--pending-warning=300ms"]).await;
    let cloud = Cloud::start(&metes, "alpha", "pve").await;
    metes.ready_classes(&[("pve", class_for("alpha"))]).await;
    let _ccm = metes.run("pve", &cloud, &[]);
    metes.join(NewNode::named("gpu-1")).await;

    let advice = metes.event("Node", "gpu-1", "PendingOverdue").await;
    assert_mentions(
        &advice,
        &["pve", "controller.type: None", "uninitializedTaint: Remove", "metes assign node/gpu-1"],
    );
    wait::for_("the CCM to look for the machine again", async || cloud.calls_about("gpu-1").await > 1).await;
    assert!(metes.node_in("gpu-1", "Pending").await.has_taint(UNINITIALIZED_TAINT));

    let nodes = json!({"match": [{"name": "gpu-*"}], "uninitializedTaint": "Remove"});
    metes.apply_class("metal", json!({"controller": {"type": "None"}, "nodes": nodes})).await;
    let node = metes.node_where("gpu-1", "untainted", |node| !node.has_taint(UNINITIALIZED_TAINT)).await;
    assert!(node.owner() == Some("metal") && node.has_taint("node.kubernetes.io/not-ready"));
    assert_eq!(node.rights("pve"), None);
}

#[tokio::test]
async fn a_node_that_a_second_class_matches_is_not_deleted_until_it_is_assigned() {
    let metes = metes().await;
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "alpha", "b").await);
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let id = b.add_machine("of-b").await.provider_id;
    metes.join(NewNode::named("of-b").provider_id(id).untainted()).await;
    metes.node_owned("of-b", "a").await;

    metes.ready_classes(&[("b", class_for("alpha"))]).await;
    assert_mentions(&metes.event("Node", "of-b", "Contested").await, &["metes assign node/of-b"]);
    let ccm = metes.run("a", &a, &[]);
    wait_until_gateway_refuses(&ccm, "a", "MayNotDelete").await;

    metes.ok(&["assign", "node/of-b", "b"]).await;
    let node = metes.node("of-b").await.unwrap();
    assert_eq!((node.rights("a"), node.rights("b")), (None, Some("All")));
}

#[tokio::test]
async fn a_ccm_with_a_service_account_per_controller_writes_as_its_class() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let _ccm = metes.run("a", &cloud, &["--use-service-account-credentials"]);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;

    let writes = metes.writes();
    let update = writes.iter().find(|write| write.verb == "update" && write.name == "w-1").unwrap();
    assert_eq!(update.user, metes_testbed::identity("a"));
    assert!(writes.iter().all(|write| write.resource != "nodes" || !write.user.ends_with(":node-controller")));
}

/// Trap 17: the library knows none of these labels.
#[tokio::test]
async fn a_node_with_an_ignore_label_is_not_even_asked_about() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let labels = [
        ("service.beta.kubernetes.io/exclude-node", "Ignored"),
        ("service.alibabacloud.com/exclude-node", "Ignored"),
        ("metes.dev/ignore", "Ignored"),
        ("node.kubernetes.io/cloud-provider", "Unclaimed"),
    ];
    for (number, (label, state)) in labels.into_iter().enumerate() {
        metes
            .create_node(NewNode::named(&format!("n-{number}")).provider_id("alpha://gone").label(label, "other"))
            .await;
        metes.node_in(&format!("n-{number}"), state).await;
    }
    let _ccm = metes.run("a", &cloud, &[]);
    join_machine(&metes, &cloud, "own").await;
    cloud.lifecycle_rounds("own").await;
    assert!(cloud.calls().await.iter().all(|call| call.subject == "own"));

    // The control.
    let _direct = run_directly(&metes, &cloud, "direct", &[]).await;
    wait::for_("all four to be deleted", async || metes.nodes().await.len() == 1).await;
}

#[tokio::test]
async fn in_one_account_each_node_ends_with_the_class_of_its_region_before_it_is_a_backend() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "eu").await;
    let of_region = |region| {
        let rule = json!({"labelSelector": {"matchLabels": {"topology.kubernetes.io/region": region}}});
        with(class_for("alpha"), json!({"nodes": {"match": [rule]}}))
    };
    metes.ready_classes(&[("eu", of_region("eu")), ("us", of_region("us"))]).await;
    // The wrong class's CCM finds the machine first.
    let wrong = metes.run("us", &cloud, &[]);
    cloud.add_machine("w-1").await;
    metes.join(NewNode::named("w-1")).await;
    wait_until_gateway_refuses(&wrong, "us", "MayNotInitialize").await;
    assert_eq!(metes.node("w-1").await.unwrap().state(), Some("Pending"));

    let _right = metes.run("eu", &cloud, &[]);
    assert_eq!(metes.node_initialized("w-1", "eu").await.stamp("claimed-by"), Some("eu"));
}
