//! The controller as a process: election, health, and rest.

use metes_testbed::CONTROLLER_USER;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt, Signal, wait};
use serde_json::json;

use crate::support::*;

const STAMPS: &str = "metes_stamp_duration_seconds_count";

#[tokio::test]
async fn a_standby_is_ready_writes_nothing_and_takes_over() {
    let mut metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let standby = metes.spawn_controller(&[]);
    standby.wait_until_ready().await;
    assert_eq!([standby.health("/healthz").await, standby.health("/other").await], [Some(200), Some(404)]);

    metes.join(NewNode::named("first").provider_id("alpha://1")).await;
    metes.node_owned("first", "a").await;
    metes.controller().wait_for_metric(STAMPS, |count| count > 0).await;
    assert!(metes.controller().is_holder(&metes.leader().await.unwrap()));
    assert_eq!([standby.metric(STAMPS).await, standby.metric("metes_leader").await], [Some(0); 2]);
    assert_eq!(metes.writes().iter().filter(|write| write.name == "first" && write.verb == "patch").count(), 1);

    metes.stop_controller().await;
    metes.join(NewNode::named("second").provider_id("alpha://2")).await;
    metes.node_owned("second", "a").await;
}

#[tokio::test]
async fn a_leader_that_stalls_is_replaced_and_then_stands_down() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let _standby = metes.spawn_controller(&[]);
    metes.controller().wait_for_metric("metes_leader", |leads| leads == 1).await;
    metes.controller().signal(Signal::STOP);
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.node_owned("w-1", "a").await;

    metes.controller().signal(Signal::CONT);
    metes.controller().wait_for_metric("metes_leader", |leads| leads == 0).await;
    assert_eq!(metes.writes().iter().filter(|write| write.name == "w-1" && write.verb == "patch").count(), 1);
}

#[tokio::test]
async fn it_is_not_ready_while_it_cannot_read_the_cluster() {
    let metes = metes().await;
    let powerless = metes.spawn_with_health("powerless", &metes.kubeconfig_as("nobody", &[]), &["controller"]);
    // These are the API server's words, which the controller must pass on to its operator.
    powerless.wait_for_log("nodes is forbidden").await;
    assert_eq!([powerless.health("/healthz").await, powerless.health("/readyz").await], [Some(200), Some(503)]);
}

#[tokio::test]
async fn the_second_record_shares_a_write_with_the_first() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    let _ccm = metes.run("a", &cloud, &[]);
    cloud.add_machine("discovered").await;
    metes.join(NewNode::named("discovered")).await;
    join_machine(&metes, &cloud, "known").await;
    metes.create_service(NewService::named("web")).await;
    wait_until_served(&metes, "web", "a", &cloud).await;
    for name in ["discovered", "known"] {
        metes.node_initialized(name, "a").await;
        metes.node_where(name, "recorded", |node| json!(node.status).to_string().contains("metes.dev/Stamp")).await;
    }
    metes.service_where("web", "labeled", |it| kube::ResourceExt::labels(it).contains_key("owner.metes.dev/a")).await;

    sync_service(&metes, &cloud, "web").await;
    let mut writes = metes.writes();
    writes.retain(|write| write.user == CONTROLLER_USER && write.code == 200);
    let count = |name| writes.iter().filter(|write| write.name == name).count();
    // Discovery takes one write to name the candidates, and one to confirm the claim.
    assert_eq!(["discovered", "known", "web"].map(count), [2, 1, 1]);
}

#[tokio::test]
async fn a_settled_cluster_gets_no_writes_even_from_a_new_controller() {
    let mut metes = metes().await;
    metes.join(NewNode::named("owned").provider_id("alpha://1")).await;
    metes.join(NewNode::named("pending")).await;
    metes.join(NewNode::named("unclaimed").untainted()).await;
    metes.join(NewNode::named("ignored").label("metes.dev/ignore", "")).await;
    metes.create_service(NewService::named("owned").class("metes.dev/a")).await;
    metes.create_service(NewService::named("nobodys")).await;
    metes.ready_classes(&[("a", class_for("alpha")), ("metal", json!({"controller": {"type": "None"}}))]).await;
    metes.event("Service", "nobodys", "Unclaimed").await;
    metes.event("Service", "owned", "Owned").await;
    metes.event("Node", "owned", "Owned").await;
    let counts = async || metes.classes().get("a").await.unwrap().data["status"].clone();
    assert_eq!([&counts().await["nodes"], &counts().await["pendingNodes"], &counts().await["services"]], [1, 1, 1]);

    metes.stop_controller().await;
    let earlier = metes.writes().len();
    metes.start_controller(&[]).await;
    metes.set_ready("owned", true).await;
    // Three renewals of its Lease span a periodic look at every class.
    let writes = wait::until("the controller to have run a while", async || {
        let writes: Vec<_> =
            metes.writes().split_off(earlier).into_iter().filter(|it| it.user == CONTROLLER_USER).collect();
        (writes.iter().filter(|write| write.name == "controller").count() > 3).then_some(writes)
    });
    let (renewals, others): (Vec<_>, Vec<_>) = writes.await.into_iter().partition(|write| write.name == "controller");
    let stored: Vec<_> =
        others.iter().filter(|write| !write.dry_run && write.resource != "selfsubjectreviews").collect();
    // A standing warning is sent again under the same name, which the API server refuses.
    assert!(stored.iter().all(|write| write.resource == "events" && write.code == 409), "{stored:#?}");
    assert!(renewals.iter().all(|write| write.resource == "leases"));
}

#[tokio::test]
async fn everything_goes_on_after_the_api_server_restarts() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", with(class_for("alpha"), json!({"services": {"default": true}})))]).await;
    let ccm = metes.run("a", &cloud, &["--leader-elect=false"]);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;
    metes.create_service(NewService::named("web")).await;
    let address = cloud.balances("web", &["w-1"]).await.address;

    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    metes.stop_api_server();
    // Trap 7: the CCM goes on with its last cache, and what it gets is a 503, never an empty list.
    ccm.wait_for_metric(r#"metes_gateway_requests_total{class="a",method="GET",code="503"}"#, |count| count > 0).await;
    cloud.lifecycle_rounds("w-1").await;
    cloud.balances("web", &["w-1"]).await;

    metes.start_api_server().await;
    join_machine(&metes, &cloud, "w-2").await;
    assert!(metes.node_initialized("w-2", "a").await.is_initialized());
    assert_eq!(cloud.balances("web", &["w-1", "w-2"]).await.address, address);
    assert_eq!(metes.service("default", "web").await.unwrap().address(), Some(&*address));
}
