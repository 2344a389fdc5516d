//! What vendors' CCMs do beyond the library's controllers.

use kube::ResourceExt;
use metes_testbed::{Cloud, Metes, NewNode, NewService, NodeExt, Process, ServiceExt, wait};
use serde_json::{Value, json};

use crate::support::*;

/// Class `a`, whose CCM has these habits, beside `b`, which is the default and also discovers.
async fn with_habits(metes: &Metes, habits: Value, services: Value) -> (Cloud, Process) {
    let cloud = Cloud::start(metes, "alpha", "a").await;
    cloud.set_habits(habits);
    let default = with(class_for("beta"), json!({"services": {"default": true}}));
    metes.ready_classes(&[("a", with(class_for("alpha"), json!({"services": services}))), ("b", default)]).await;
    let ccm = metes.run("a", &cloud, &[]);
    (cloud, ccm)
}

#[tokio::test]
async fn labels_can_come_before_the_providerid() {
    let metes = metes().await;
    let (cloud, _ccm) = with_habits(&metes, json!({"earlyLabels": {"example.com/host": "h1"}}), json!({})).await;
    cloud.add_machine("w-1").await;
    metes.join(NewNode::named("w-1")).await;
    assert_eq!(metes.node_initialized("w-1", "a").await.labels()["example.com/host"], "h1");
}

#[tokio::test]
async fn a_providerid_with_the_taint_left_on_is_a_claim() {
    let metes = metes().await;
    let (cloud, ccm) = with_habits(&metes, json!({"earlyProviderID": true}), json!({})).await;
    drop(ccm);
    let machine = cloud.add_machine("w-1").await;
    metes.join(NewNode::named("w-1")).await;
    let ccm = metes.run("a", &cloud, &["--controllers=service", "--leader-elect=false"]);
    let node = metes.node_owned("w-1", "a").await;
    assert_eq!(
        (node.provider_id(), node.stamp("claimed-by"), node.is_initialized()),
        (Some(&*machine.provider_id), Some("a"), false)
    );

    drop(ccm);
    let _ccm = metes.run("a", &cloud, &["--leader-elect=false"]);
    metes.node_initialized("w-1", "a").await;
}

#[tokio::test]
async fn a_service_that_the_ccm_applies_is_its_own_at_the_first_try() {
    let metes = metes().await;
    metes.grant_admin(&metes_testbed::identity("a")).await;
    let (_cloud, ccm) = with_habits(&metes, json!({"ownService": "api"}), json!({})).await;
    ccm.wait_for_log("own Service applied").await;
    assert!(!ccm.log().contains("own Service attempt failed"));
    assert_eq!(metes.service("default", "api").await.unwrap().stamp(), Some(("a", "Owned")));
}

#[tokio::test]
async fn a_vendors_own_class_and_finalizer_go_through_a_whole_life() {
    let metes = metes().await;
    let habits = json!({"finalizer": "example.com/lb", "loadBalancerClass": "example.com/nlb"});
    let (cloud, _ccm) = with_habits(&metes, habits, json!({"loadBalancerClasses": ["example.com/nlb"]})).await;
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;
    for name in ["deleted", "retyped"] {
        metes.create_service(NewService::named(name).class("example.com/nlb")).await;
        cloud.balances(name, &["w-1"]).await;
        let service = metes.service_where(name, "addressed", |it| it.address().is_some()).await;
        assert_eq!((service.stamp(), service.finalizers()), (Some(("a", "Owned")), &["example.com/lb".to_owned()][..]));
    }

    patch_service(&metes, "deleted", json!({"metadata": {"finalizers": null}})).await;
    metes.event("Service", "deleted", "FinalizerRestored").await;
    // Taking the name off the class releases nothing.
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    assert_eq!(metes.service("default", "deleted").await.unwrap().stamp(), Some(("a", "Owned")));

    services(metes.admin()).delete("deleted", &Default::default()).await.unwrap();
    patch_service(&metes, "retyped", json!({"spec": {"type": "ClusterIP"}})).await;
    assert!(metes.service_where("retyped", "released", |it| it.stamp().is_none()).await.finalizers().is_empty());
    wait::for_("the other to go", async || metes.service("default", "deleted").await.is_none()).await;
    assert_eq!((cloud.counts().await.created, cloud.load_balancers().await), (2, Vec::new()));
}
