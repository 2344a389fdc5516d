//! Routes, which are cloud calls that no guard sees (trap 1).

use k8s_openapi::api::core::v1::Node;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, wait};
use serde_json::{Value, json};

use crate::support::*;

const RANGE: &str = "--cluster-cidr=10.244.0.0/16";

fn routing(controller: Value) -> Value {
    with(class_for("alpha"), json!({"controller": with(json!({"routes": "Enabled"}), controller)}))
}

async fn join(cluster: &Cluster, cloud: &Cloud, name: &str, class: &str, cidr: &str) {
    cloud.add_machine(name).await;
    cluster.create_node(NewNode::named(name).ready().pod_cidr(cidr).label(REQUESTED_CLASS, class)).await;
}

async fn has_routes(cloud: &Cloud, nodes: &[&str]) {
    wait::for_(&format!("routes to {nodes:?}"), async || {
        cloud.routes().await.iter().map(|route| &route.node).eq(nodes)
    })
    .await;
}

async fn route_rounds(cloud: &Cloud) {
    wait_for_more_calls(cloud, "ListRoutes", 6).await;
}

fn network_condition(node: &Node) -> Option<&str> {
    let conditions = node.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|it| it.type_ == "NetworkUnavailable").map(|it| it.status.as_str())
}

/// A Node of a second class, one of nobody's, and one that is `Pending`.
async fn join_strangers(cluster: &Cluster) {
    cluster.join(NewNode::named("robot-1").ready().untainted().pod_cidr("10.244.9.0/24")).await;
    cluster.join(NewNode::named("edge-1").ready().untainted().pod_cidr("10.244.7.0/24")).await;
    cluster.join(NewNode::named("pending-1").ready().pod_cidr("10.244.8.0/24")).await;
}

#[tokio::test]
async fn a_ccm_makes_no_route_to_a_node_that_it_does_not_own() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    let observing = with(routing(json!({})), json!({"nodes": {"observe": {"classes": ["robot"]}}}));
    metes
        .ready_classes(&[
            ("a", observing),
            ("robot", json!({"controller": {"type": "None"}, "nodes": {"match": [{"name": "robot-*"}]}})),
        ])
        .await;
    join_strangers(&metes).await;
    // It is discovered, so its claim is a whole Node written back from a view without pod CIDRs (trap 11).
    cloud.add_machine("w-1").await;
    metes.join(NewNode::named("w-1").ready().pod_cidr("10.244.1.0/24")).await;
    let _ccm = metes.run("a", &cloud, &[RANGE]);

    has_routes(&cloud, &["w-1"]).await;
    metes.node_where("w-1", "routed", |node| network_condition(node) == Some("False")).await;
    route_rounds(&cloud).await;
    for (name, cidr) in [("robot-1", "10.244.9.0/24"), ("edge-1", "10.244.7.0/24"), ("pending-1", "10.244.8.0/24")] {
        assert_eq!((cloud.calls_about(cidr).await, network_condition(&metes.node(name).await.unwrap())), (0, None));
    }
}

#[tokio::test]
async fn without_metes_a_ccm_routes_to_every_node() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "a").await;
    join_strangers(&cluster).await;
    let _ccm = run_directly(&cluster, &cloud, "a", &[RANGE, "--configure-cloud-routes"]).await;
    for name in ["robot-1", "edge-1"] {
        wait::for_("its condition to be written", async || {
            network_condition(&cluster.node(name).await.unwrap()).is_some()
        })
        .await;
    }
    assert!(cloud.calls_about("10.244.9.0/24").await > 0);
}

#[tokio::test]
async fn a_nodes_route_moves_with_it() {
    let metes = metes().await;
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "alpha", "b").await);
    metes
        .ready_classes(&[("a", routing(json!({"routeTable": "a"}))), ("b", routing(json!({"routeTable": "b"})))])
        .await;
    let _ccms = [metes.run("a", &a, &[RANGE]), metes.run("b", &b, &[RANGE])];
    join(&metes, &a, "a-1", "a", "10.244.1.0/24").await;
    join(&metes, &a, "mover", "a", "10.244.2.0/24").await;
    join(&metes, &b, "b-1", "b", "10.244.3.0/24").await;
    has_routes(&a, &["a-1", "mover"]).await;
    has_routes(&b, &["b-1"]).await;

    b.add_machine("mover").await;
    metes.ok(&["assign", "node/mover", "b"]).await;
    has_routes(&a, &["a-1"]).await;
    has_routes(&b, &["mover", "b-1"]).await;
}

/// One cloud, and so one route table, with a routed Node of each class.
async fn shared_router(metes: &Metes, classes: [Value; 2]) -> Cloud {
    let cloud = Cloud::start(metes, "alpha", "shared").await;
    let [a, b] = classes;
    metes.ready_classes(&[("a", a), ("b", b)]).await;
    for (name, class, cidr) in [("a-1", "a", "10.244.1.0/24"), ("b-1", "b", "10.244.129.0/24")] {
        join(metes, &cloud, name, class, cidr).await;
        cloud.add_route(name, cidr).await;
    }
    cloud
}

#[tokio::test]
async fn on_a_shared_router_neither_touches_a_route_by_default() {
    let metes = metes().await;
    let cloud = shared_router(&metes, [class_for("alpha"), class_for("alpha")]).await;
    let _ccms = [metes.run("a", &cloud, &[RANGE]), metes.run("b", &cloud, &[RANGE])];
    for class in ["a", "b"] {
        metes.node_initialized(&format!("{class}-1"), class).await;
    }
    assert!(cloud.calls().await.iter().all(|call| !call.op.contains("Route")));
}

#[tokio::test]
async fn in_a_conflict_the_older_class_keeps_its_routes_and_restarts() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "shared").await;
    // The older class has the later name, so that the order of names decides nothing.
    metes.ready_classes(&[("old", routing(json!({})))]).await;
    metes.ready_classes(&[("new", routing(json!({})))]).await;
    assert_mentions(&metes.condition("new", "RoutesAllowed", "RouteConflict").await, &["old", "routeTable"]);
    assert_mentions(&status_finding(&metes, "cloudclass/new", "RouteConflict").await.unwrap(), &["old"]);

    let ccms = [metes.run("old", &cloud, &[RANGE]), metes.run("new", &cloud, &[RANGE])];
    join(&metes, &cloud, "old-1", "old", "10.244.1.0/24").await;
    join(&metes, &cloud, "new-1", "new", "10.244.2.0/24").await;
    metes.node_initialized("new-1", "new").await;
    has_routes(&cloud, &["old-1"]).await;
    // Only the CCM that lost its routes tells its operator which field would bring them back.
    assert_eq!(ccms.map(|ccm| ccm.log().contains("controller.routeTable")), [false, true]);
}

#[tokio::test]
async fn a_stray_pod_cidr_is_refused_to_assign_and_a_node_born_with_one_keeps_its_route() {
    let metes = metes().await;
    let halves = ["10.244.0.0/17", "10.244.128.0/17"];
    let cloud = shared_router(&metes, halves.map(|half| routing(json!({"routeCIDRs": [half]})))).await;
    let _ccms = [("a", halves[0]), ("b", halves[1])]
        .map(|(class, half)| metes.run(class, &cloud, &[&format!("--cluster-cidr={half}")]));
    metes.node_initialized("a-1", "a").await;
    assert_mentions(&metes.fails(&["assign", "node/a-1", "b"]).await, &["10.244.1.0/24", "controller.routeCIDRs"]);

    join(&metes, &cloud, "stray", "b", "10.244.2.0/24").await;
    assert_mentions(&metes.event("Node", "stray", "StrayPodCIDR").await, &["10.244.2.0/24", "controller.routeCIDRs"]);
    has_routes(&cloud, &["a-1", "b-1", "stray"]).await;
    route_rounds(&cloud).await;
    assert!(cloud.calls().await.iter().all(|call| call.op != "DeleteRoute"));

    // The Node is a backend of the class that keeps its route only if that class has a duty on it.
    metes.create_service(NewService::named("web").class("metes.dev/a")).await;
    cloud.balances("web", &["a-1"]).await;
    let delegating = json!({"nodes": {"delegations": [{"duty": "Lifecycle", "className": "a"}]}});
    metes.ready_classes(&[("b", with(routing(json!({"routeCIDRs": [halves[1]]})), delegating))]).await;
    cloud.balances("web", &["a-1", "b-1", "stray"]).await;
}

/// Trap 23: the Node's owner would not notice that the route had gone.
#[tokio::test]
async fn with_watch_based_routes_a_node_in_another_classs_range_keeps_its_route() {
    let metes = metes().await;
    let halves = ["10.244.0.0/17", "10.244.128.0/17"];
    let cloud = shared_router(&metes, halves.map(|half| routing(json!({"routeCIDRs": [half]})))).await;
    let gate = "--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true";
    join(&metes, &cloud, "stray", "b", "10.244.2.0/24").await;
    let _b = metes.run("b", &cloud, &[&format!("--cluster-cidr={}", halves[1]), gate]);
    has_routes(&cloud, &["a-1", "b-1", "stray"]).await;

    join(&metes, &cloud, "a-2", "a", "10.244.3.0/24").await;
    let _a = metes.run("a", &cloud, &[&format!("--cluster-cidr={}", halves[0]), gate]);
    metes.node_where("a-2", "routed", |node| network_condition(node) == Some("False")).await;
    assert!(cloud.calls().await.iter().all(|call| call.op != "DeleteRoute"));
}

#[tokio::test]
async fn on_a_shared_router_separate_ranges_work_and_a_false_promise_shows_the_harm() {
    let metes = metes().await;
    let halves = ["10.244.0.0/17", "10.244.128.0/17"];
    let cloud = shared_router(&metes, halves.map(|half| routing(json!({"routeCIDRs": [half]})))).await;
    let own = |class, half| metes.run(class, &cloud, &[&format!("--cluster-cidr={half}"), "--leader-elect=false"]);
    let ccms = [own("a", halves[0]), own("b", halves[1])];
    metes.node_where("b-1", "routed", |node| node.is_initialized() && network_condition(node) == Some("False")).await;
    route_rounds(&cloud).await;
    assert!(cloud.calls().await.iter().all(|call| call.op != "DeleteRoute"));
    drop(ccms);
    own("a", "10.244.0.0/16").wait_for_log("controller.routeCIDRs").await;

    // The control: told that the tables differ, metes lets one CCM have the whole range.
    let table = |name| routing(json!({"routeTable": name}));
    metes.ready_classes(&[("a", table("x")), ("b", table("y"))]).await;
    let _ccm = own("a", "10.244.0.0/16");
    has_routes(&cloud, &["a-1"]).await;
}

/// Such a CCM reconciles only when a Node comes or goes, or its pod CIDRs or addresses change, and at most every 10 s.
#[tokio::test]
async fn a_route_moves_between_ccms_that_reconcile_only_on_node_events() {
    let metes = metes().await;
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "alpha", "b").await);
    // An observer already has the Node in its cache, so for it the move is only a change of the mask.
    let observing = with(routing(json!({"routeTable": "b"})), json!({"nodes": {"observe": {"classes": ["a"]}}}));
    metes.ready_classes(&[("a", routing(json!({"routeTable": "a"}))), ("b", observing)]).await;
    join(&metes, &a, "mover", "a", "10.244.2.0/24").await;
    b.add_machine("mover").await;
    metes.node_owned("mover", "a").await;
    // Without the node controller no address changes, which would cause a round of its own.
    let flags =
        [RANGE, "--controllers=route", "--feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true"];
    let _ccms = [metes.run("a", &a, &flags), metes.run("b", &b, &flags)];
    has_routes(&a, &["mover"]).await;
    let rounds = async || b.calls().await.iter().filter(|call| call.op == "ListRoutes").count();
    wait::for_("the observer's first round", async || rounds().await > 0).await;
    assert!(b.routes().await.is_empty());

    metes.ok(&["assign", "node/mover", "b"]).await;
    has_routes(&a, &[]).await;
    has_routes(&b, &["mover"]).await;
    assert!(rounds().await <= 3, "the feature gate had no effect");
}
