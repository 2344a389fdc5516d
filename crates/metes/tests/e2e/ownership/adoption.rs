//! Nodes and load balancers that were there before metes.

use metes_testbed::{Cloud, Cluster, Counts, Metes, NewNode, NewService, NodeExt, ServiceExt, identity, wait};
use serde_json::json;

use crate::support::*;

/// A cluster in which a CCM without metes has initialized `w-1` and made the load balancer of `old`.
async fn before_metes() -> (Metes, Cloud) {
    let mut metes = Metes::new(BINARY, Cluster::shared().await);
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    cloud.set_habits(json!({"sweeps": true, "deletesOnEvent": true}));
    let direct = run_directly(&metes, &cloud, &identity("a"), &[]).await;
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_where("w-1", "initialized", NodeExt::is_initialized).await;
    metes.create_service(NewService::named("old")).await;
    cloud.balances("old", &["w-1"]).await;
    metes.service_where("old", "addressed", |it| it.address().is_some()).await;
    drop(direct);
    metes.ok(&["install", "--no-workloads"]).await;
    metes.start_controller(&[]).await;
    (metes, cloud)
}

#[tokio::test]
async fn an_unowned_service_is_reported_and_untouched_while_all_else_is_served() {
    let (metes, cloud) = before_metes().await;
    let (before, asked) = (metes.service("default", "old").await, cloud.calls_about("default/old").await);
    metes.apply_class("a", default_for("alpha")).await;
    let _ccm = metes.run("a", &cloud, &["--leader-elect=false"]);
    join_machine(&metes, &cloud, "w-2").await;
    metes.node_initialized("w-2", "a").await;
    metes.create_service(NewService::named("new")).await;
    cloud.balances("new", &["w-1", "w-2"]).await;
    wait_for_more_calls(&cloud, "ListLoadBalancers", 3).await;

    assert_mentions(&metes.ok(&["status"]).await, &["metes assign service/default/old"]);
    assert_eq!((metes.service("default", "old").await, cloud.calls_about("default/old").await), (before, asked));
    metes.ok(&["assign", "service/default/old", "a"]).await;
    cloud.balances("old", &["w-1", "w-2"]).await;
    assert_eq!(cloud.counts().await, Counts { created: 2, deleted: 0 });
}

#[tokio::test]
async fn adopt_existing_needs_no_command_and_a_second_account_stops_no_deletion() {
    let (metes, cloud) = before_metes().await;
    let address = cloud.load_balancer("default", "old").await.unwrap().address;
    metes.ready_classes(&[("a", with(default_for("alpha"), json!({"adoptExisting": true})))]).await;
    let _ccm = metes.run("a", &cloud, &["--leader-elect=false"]);
    assert_eq!(wait_until_served(&metes, "old", "a", &cloud).await, address);

    metes.ready_classes(&[("second", class_for("alpha"))]).await;
    assert_eq!(metes.node("w-1").await.unwrap().rights("a"), Some("All"));
    cloud.remove_machine("w-1").await;
    wait::for_("w-1 to be deleted", async || metes.node("w-1").await.is_none()).await;
}

/// Trap 2 too: a CCM that started before the stamps would see an empty cluster, and empty its load balancers.
#[tokio::test]
async fn a_running_cluster_is_adopted_with_no_change_to_its_load_balancers() {
    let mut metes = Metes::new(BINARY, Cluster::shared().await);
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    let direct = run_directly(&metes, &cloud, &metes_testbed::identity("a"), &[]).await;
    for name in ["w-1", "w-2"] {
        join_machine(&metes, &cloud, name).await;
        metes.node_where(name, "initialized", metes_testbed::NodeExt::is_initialized).await;
    }
    for name in ["api", "web"] {
        metes.create_service(NewService::named(name)).await;
        cloud.balances(name, &["w-1", "w-2"]).await;
        metes.service_where(name, "addressed", |it| it.address().is_some()).await;
    }
    drop(direct);
    let (before, calls) = (cloud.load_balancers().await, cloud.calls().await.len());

    metes.ok(&["install", "--no-workloads"]).await;
    metes.start_controller(&[]).await;
    metes.apply_class("a", default_for("alpha")).await;
    // Without streaming lists, as older builds are: the other tests cover those.
    let ccm = metes.run_under(&["env", "KUBE_FEATURE_WatchListClient=false"], "a", &cloud, &["--v=6"]);
    cloud.lifecycle_rounds("w-1").await;
    assert!(cloud.calls().await[calls..].iter().all(|call| !call.op.contains("LoadBalancer")));

    metes.ok(&["assign", "service/default/api", "service/default/web", "a"]).await;
    let ensured = async || cloud.calls().await[calls..].iter().filter(|call| call.op == "EnsureLoadBalancer").count();
    wait::for_("both to be ensured", async || ensured().await >= 2).await;
    cloud.lifecycle_rounds("w-1").await;
    // The stock CCM logs its own requests at this verbosity, and nothing else shows that it has listed.
    assert_mentions(&ccm.log(), &["/api/v1/nodes?limit=500", "/api/v1/services?limit=500"]);
    assert_eq!(cloud.load_balancers().await, before);
    assert_eq!(cloud.counts().await, Counts { created: 2, deleted: 0 });
    assert_eq!(metes.service("default", "web").await.unwrap().address(), Some(&*before[1].address));
}

#[tokio::test]
async fn a_second_account_with_load_balancers_waits_for_its_nodes_to_be_assigned() {
    let metes = metes().await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").untainted()).await;
    metes.create_service(NewService::named("web").label("metes.dev/class", "b")).await;
    patch_service(&metes, "web", json!({"metadata": {"finalizers": [STOCK_FINALIZER, "a/twice", "a/twice"]}})).await;
    metes.ready_classes(&[("a", class_for("alpha")), ("metal", json!({"controller": {"type": "None"}}))]).await;

    metes.apply_class("b", class_for("alpha")).await;
    assert_mentions(&metes.condition("b", "Ready", "AdoptionRequired").await, &["metes assign node/w-1 b"]);
    metes.ok(&["assign", "node/w-1", "b"]).await;
    metes.condition("b", "Ready", "Ready").await;
    assert_mentions(
        &metes.fails(&["assign", "service/default/web", "metal"]).await,
        &["metal", &Ineligible::NoCcm.to_string()],
    );
}

#[tokio::test]
async fn another_controllers_load_balancer_is_left_alone_whatever_its_finalizer() {
    let mut metes = Metes::new(BINARY, Cluster::shared().await);
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    let habits =
        json!({"loadBalancerClass": "service.k8s.aws/nlb", "finalizer": "service.k8s.aws/resources", "sweeps": true});
    cloud.set_habits(habits);
    let direct = run_directly(&metes, &cloud, &identity("a"), &[]).await;
    metes.create_service(NewService::named("web").class("service.k8s.aws/nlb")).await;
    let before = metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    drop(direct);

    metes.ok(&["install", "--no-workloads"]).await;
    metes.start_controller(&[]).await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    let _ccm = metes.run("a", &cloud, &["--leader-elect=false"]);
    metes.create_service(NewService::named("witness")).await;
    wait_until_served(&metes, "witness", "a", &cloud).await;
    wait_for_more_calls(&cloud, "ListLoadBalancers", 3).await;
    assert_eq!((cloud.counts().await.deleted, metes.service("default", "web").await), (0, Some(before)));
}
