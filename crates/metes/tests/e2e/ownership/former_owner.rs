//! Two classes in one cloud account, and what a former owner leaves behind (traps 21 and 22).

use kube::ResourceExt;
use metes_testbed::{Cloud, Counts, Metes, NewService, NodeExt, Process, ServiceExt, wait};
use serde_json::{Value, json};

use crate::support::{trial::*, *};

const NAME: &str = "example.com/load-balancer-name";
const ID: &str = "example.com/load-balancer-id";

/// `a` is the default class, and serves `web`.
async fn two_classes(metes: &Metes, a: &Cloud, b: &Cloud) -> [Process; 2] {
    metes.ready_classes(&[("a", default_for("alpha")), ("b", class_for("alpha"))]).await;
    let ccms = [metes.run("a", a, &[]), metes.run("b", b, &[])];
    create_annotated(metes, NewService::named("web"), NAME, "shop").await;
    wait_until_served(metes, "web", "a", a).await;
    metes.condition("b", "Connected", "Connected").await;
    ccms
}

async fn a_late_retry_deletes_nothing(habits: Value) {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "shared").await;
    cloud.set_habits(habits);
    let _ccms = two_classes(&metes, &cloud, &cloud).await;
    metes.create_service(NewService::named("witness")).await;
    wait_until_served(&metes, "witness", "a", &cloud).await;

    // Each failure schedules a retry, 5 s later. That of the witness comes second.
    cloud.set_failing(true).await;
    for name in ["web", "witness"] {
        sync_service(&metes, &cloud, name).await;
        metes.event("Service", name, "SyncLoadBalancerFailed").await;
    }
    cloud.set_failing(false).await;
    let asked = cloud.calls_about("default/witness").await;
    patch_service(&metes, "web", labels("metes.dev/class", Some("b"))).await;
    let address = wait_until_served(&metes, "web", "b", &cloud).await;
    wait::for_("the retries", async || cloud.calls_about("default/witness").await > asked).await;
    assert_eq!(cloud.load_balancer("default", "web").await.map(|it| it.address), Some(address));
    assert_eq!(cloud.counts().await.deleted, 1);
}

#[tokio::test]
async fn a_late_retry_spares_the_next_owners_load_balancer_that_it_would_find_by_uid() {
    a_late_retry_deletes_nothing(json!({"deletesOnEvent": true, "sweeps": true})).await;
}

#[tokio::test]
async fn a_late_retry_spares_the_next_owners_load_balancer_that_it_would_find_by_name() {
    a_late_retry_deletes_nothing(json!({"nameAnnotation": NAME})).await;
}

#[tokio::test]
async fn a_late_retry_spares_the_next_owners_load_balancer_that_it_would_find_by_id() {
    a_late_retry_deletes_nothing(json!({"idAnnotation": ID})).await;
}

#[tokio::test]
async fn a_stale_id_goes_with_the_load_balancer_and_the_users_annotations_stay() {
    let metes = metes().await;
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "alpha", "b").await);
    [&a, &b].into_iter().for_each(|cloud| cloud.set_habits(json!({"idAnnotation": ID})));
    let _ccms = two_classes(&metes, &a, &b).await;
    metes.service_where("web", "noted", |it| it.annotations().contains_key(ID)).await;

    patch_service(&metes, "web", labels("metes.dev/class", Some("b"))).await;
    wait_until_served(&metes, "web", "b", &b).await;
    assert_eq!(metes.service("default", "web").await.unwrap().annotations()[NAME], "shop");
    assert_eq!(a.load_balancers().await, []);
}

#[tokio::test]
async fn a_copy_with_the_originals_id_can_be_deleted_and_assign_warns_of_it() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "shared").await;
    cloud.set_habits(json!({"idAnnotation": ID}));
    let _ccms = two_classes(&metes, &cloud, &cloud).await;
    let original = metes.service_where("web", "noted", |it| it.annotations().contains_key(ID)).await;
    let mut copy = NewService::named("copy").build();
    copy.metadata.labels = original.metadata.labels;
    copy.metadata.annotations = original.metadata.annotations;
    copy.metadata.finalizers = original.metadata.finalizers;
    copy.labels_mut().insert("metes.dev/class".into(), "b".into());
    services(metes.admin()).create(&Default::default(), &copy).await.unwrap();

    metes.event("Service", "copy", "RequestRefused").await;
    assert_mentions(&metes.ok(&["explain", "service/default/copy"]).await, &["kubectl annotate service copy"]);
    assert_mentions(&metes.ok(&["assign", "--dry-run", "service/default/copy", "a"]).await, &["service/default/web"]);
    services(metes.admin()).delete("copy", &Default::default()).await.unwrap();
    wait::for_("the copy to go", async || metes.service("default", "copy").await.is_none()).await;
    sync_service(&metes, &cloud, "web").await;
    assert_eq!(cloud.counts().await, Counts { created: 1, deleted: 0 });
}

#[tokio::test]
async fn a_copy_that_names_productions_load_balancer_is_refused_to_a_trial() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "shared").await;
    cloud.set_habits(json!({"nameAnnotation": NAME}));
    let _ccms = two_classes(&metes, &cloud, &cloud).await;
    let trial = start_trial(&metes, &cloud, "build", &[]).await;

    create_annotated(&metes, NewService::named("copy").class("metes.dev/build"), NAME, "shop").await;
    create_annotated(&metes, NewService::named("control").class("metes.dev/build"), NAME, "other").await;
    wait_until_served(&metes, "control", "build", &cloud).await;
    assert_eq!(metes.service("default", "copy").await.unwrap().stamp(), None);
    assert_mentions(&metes.event("Service", "copy", "RequestRefused").await, &[NAME, "service/default/web"]);
    assert_mentions(&metes.ok(&["explain", "service/default/copy"]).await, &[NAME]);
    end_trial(trial).await;
    assert_eq!(cloud.load_balancers().await.iter().map(|it| &it.service).collect::<Vec<_>>(), ["default/web"]);
}

#[tokio::test]
async fn what_a_former_owner_put_on_a_node_goes_when_no_ccm_may_remove_it() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", class_for("alpha")), ("metal", json!({"controller": {"type": "None"}}))]).await;
    let _ccm = metes.run("a", &cloud, &[]);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;
    cloud.stop_machine("w-1").await;
    metes.node_where("w-1", "shut down", |node| node.has_taint(SHUTDOWN)).await;
    metes.ok(&["assign", "node/w-1", "metal"]).await;
    let unrouted = json!({"type": "NetworkUnavailable", "status": "True", "reason": "NoRouteCreated"});
    send(&metes.admin(), "PATCH", "/api/v1/nodes/w-1/status", STRATEGIC, json!({"status": {"conditions": [unrouted]}}))
        .await
        .ok();

    metes.set_ready("w-1", true).await;
    let is_usable = |node: &k8s_openapi::api::core::v1::Node| {
        !node.has_taint(SHUTDOWN) && !json!(node.status).to_string().contains("NoRouteCreated")
    };
    metes.node_where("w-1", "usable", is_usable).await;
}
