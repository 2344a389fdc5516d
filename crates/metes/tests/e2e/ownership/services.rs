//! Services through their whole life, with stock CCMs.

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Counts, Metes, NewNode, NewService, Process, ServiceExt, Signal, wait};
use serde_json::json;

use crate::support::*;

/// Two vendors with a Node each. `a` is the default class, and `b` matches the label `cloud=b`.
struct Pair {
    ccms: [Process; 2],
    a: Cloud,
    b: Cloud,
    metes: Metes,
}

impl Pair {
    async fn start() -> Self {
        let metes = metes().await;
        let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "beta", "b").await);
        let matching = json!({"services": {"match": [{"labelSelector": {"matchLabels": {"cloud": "b"}}}]}});
        metes.ready_classes(&[("a", default_for("alpha")), ("b", with(class_for("beta"), matching))]).await;
        let ccms = [metes.run("a", &a, &[]), metes.run("b", &b, &[])];
        join_machine(&metes, &a, "a-1").await;
        join_machine(&metes, &b, "b-1").await;
        Self { ccms, a, b, metes }
    }

    /// Waits until `class` alone serves the Service, and returns its address.
    async fn served(&self, name: &str, class: &str) -> String {
        let (own, other) = if class == "a" { (&self.a, &self.b) } else { (&self.b, &self.a) };
        let address = own.balances(name, &[&format!("{class}-1")]).await.address;
        let service = self.metes.service_where(name, "addressed", |it| it.address() == Some(&address)).await;
        assert_eq!(service.stamp(), Some((class, "Owned")));
        assert_eq!(other.load_balancer("default", name).await, None);
        address
    }

    async fn delete(&self, name: &str) {
        services(self.metes.admin()).delete(name, &Default::default()).await.unwrap();
        wait::for_("the Service to go", async || self.metes.service("default", name).await.is_none()).await;
    }

    async fn counts(&self) -> [(usize, usize); 2] {
        [self.a.counts().await, self.b.counts().await].map(|counts| (counts.created, counts.deleted))
    }
}

/// Trap 5 too: a CCM that once saw the class would never make, or would delete, that load balancer.
#[tokio::test]
async fn each_way_of_choosing_gives_one_load_balancer_and_deletion_removes_it() {
    let pair = Pair::start().await;
    let cases = [
        ("classed", NewService::named("classed").class("metes.dev/b"), "b", "metes.dev/cleanup"),
        (
            "labeled",
            NewService::named("labeled").label("metes.dev/class", "a").label("cloud", "b"),
            "a",
            STOCK_FINALIZER,
        ),
        ("matched", NewService::named("matched").label("cloud", "b"), "b", STOCK_FINALIZER),
        ("default", NewService::named("default"), "a", STOCK_FINALIZER),
    ];
    pair.metes.create_service(NewService::named("metallb").class("metallb.io/metallb")).await;
    pair.metes.create_service(NewService::named("typo").class("metes.dev/c")).await;
    for (name, service, class, finalizer) in cases.clone() {
        pair.metes.create_service(service).await;
        pair.served(name, class).await;
        assert_eq!(pair.metes.service("default", name).await.unwrap().finalizers(), [finalizer]);
        let other = if class == "a" { &pair.b } else { &pair.a };
        assert_eq!(other.calls_about(&format!("default/{name}")).await, 0);
    }
    for (name, ..) in cases {
        pair.delete(name).await;
    }
    assert_eq!(pair.counts().await, [(2, 2), (2, 2)]);
    assert_eq!(pair.metes.service("default", "metallb").await.unwrap().stamp(), None);
    assert_mentions(
        &pair.metes.event("Service", "typo", "RequestRefused").await,
        &["c", &Ineligible::Missing.to_string()],
    );
}

#[tokio::test]
async fn without_metes_both_clouds_balance_one_service_onto_foreign_nodes() {
    let cluster = Cluster::shared().await;
    let (a, b) = (Cloud::start(&cluster, "alpha", "a").await, Cloud::start(&cluster, "beta", "b").await);
    for (cloud, name) in [(&a, "a-1"), (&b, "b-1")] {
        cloud.add_machine(name).await;
        cluster.join(NewNode::named(name).ready()).await;
    }
    let _ccms = [run_directly(&cluster, &a, "a", &[]).await, run_directly(&cluster, &b, "b", &[]).await];
    cluster.create_service(NewService::named("web")).await;
    assert_ne!(a.balances("web", &["a-1", "b-1"]).await.address, b.balances("web", &["a-1", "b-1"]).await.address);
}

#[tokio::test]
async fn a_change_of_type_and_back_removes_one_load_balancer_and_makes_one() {
    let pair = Pair::start().await;
    pair.metes.create_service(NewService::named("web").class("metes.dev/b")).await;
    let first = pair.served("web", "b").await;

    patch_service(&pair.metes, "web", json!({"spec": {"type": "ClusterIP"}})).await;
    let plain = pair.metes.service_where("web", "released", |it| it.stamp().is_none()).await;
    assert!(plain.finalizers().is_empty() && plain.status.unwrap().conditions.is_none());
    assert_eq!(pair.counts().await, [(0, 0), (1, 1)]);

    patch_service(&pair.metes, "web", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "metes.dev/b"}}))
        .await;
    assert_ne!(pair.served("web", "b").await, first);
    assert_eq!(pair.counts().await, [(0, 0), (2, 1)]);
    assert_eq!(pair.a.calls_about("default/web").await, 0);
}

/// Trap 4: a CCM with no gateway cleans up whatever has the stock finalizer, cloud first.
#[tokio::test]
async fn a_ccm_on_the_same_account_does_not_clean_up_a_classed_service() {
    let pair = Pair::start().await;
    pair.metes.create_service(NewService::named("classed").class("metes.dev/b")).await;
    pair.metes.create_service(NewService::named("control").label("cloud", "b")).await;
    pair.served("classed", "b").await;
    pair.served("control", "b").await;
    pair.ccms[1].signal(Signal::TERM);
    pair.ccms[1].wait().await;

    let _direct = run_directly(&pair.metes, &pair.b, "direct", &["--controllers=service"]).await;
    for name in ["classed", "control"] {
        patch_service(&pair.metes, name, json!({"spec": {"type": "ClusterIP"}})).await;
    }
    wait::for_("the control's to go", async || pair.b.load_balancer("default", "control").await.is_none()).await;
    assert!(pair.b.load_balancer("default", "classed").await.is_some());
}

/// Trap 3: the former owner is shown the release, so it neither leaks the load balancer nor goes on updating it.
#[tokio::test]
async fn a_move_goes_through_releasing() {
    let pair = Pair::start().await;
    pair.metes.create_service(NewService::named("web")).await;
    let first = pair.served("web", "a").await;

    let label = |class: &str| json!({"metadata": {"labels": {"metes.dev/class": class}}});
    patch_service(&pair.metes, "web", label("bb")).await;
    assert_mentions(
        &pair.metes.event("Service", "web", "RequestRefused").await,
        &["bb", &Ineligible::Missing.to_string()],
    );
    assert_eq!(pair.served("web", "a").await, first);

    // While the old cloud cannot delete, the new one does not begin.
    pair.a.set_failing(true).await;
    patch_service(&pair.metes, "web", label("b")).await;
    pair.metes.event("Service", "web", "SyncLoadBalancerFailed").await;
    let releasing = pair.metes.service("default", "web").await.unwrap();
    assert_eq!((releasing.stamp(), releasing.address()), (Some(("a", "Releasing")), Some(&*first)));
    assert_eq!(pair.b.calls_about("default/web").await, 0);

    pair.a.set_failing(false).await;
    assert_ne!(pair.served("web", "b").await, first);
    let asked = pair.a.calls_about("default/web").await;
    pair.metes.create_service(NewService::named("witness")).await;
    join_machine(&pair.metes, &pair.a, "a-2").await;
    pair.a.balances("witness", &["a-1", "a-2"]).await;
    assert_eq!(pair.a.calls_about("default/web").await, asked);
    assert_eq!(pair.counts().await, [(2, 1), (1, 0)]);

    pair.metes.condition("a", "Connected", "Connected").await;
    assert_mentions(&pair.metes.ok(&["assign", "service/default/web", "a"]).await, &["service/default/web", "b"]);
    let back = pair.metes.service("default", "web").await.unwrap();
    assert_eq!(back.address(), Some(&*pair.a.load_balancer("default", "web").await.unwrap().address));
    assert_eq!(pair.counts().await, [(3, 1), (1, 1)]);
}

async fn replace(cluster: &Cluster, service: NewService) {
    kubectl(cluster, &["replace", "-f", "-"], Some(&serde_json::to_string(&service.build()).unwrap())).await;
}

/// Trap 13: `kubectl replace` drops the finalizer, and a delete before the next sync leaks the load balancer.
#[tokio::test]
async fn kubectl_replace_keeps_the_owner_and_leaks_nothing() {
    let mut pair = Pair::start().await;
    pair.metes.create_service(NewService::named("web").label("cloud", "b")).await;
    let address = pair.served("web", "b").await;

    replace(&pair.metes, NewService::named("web")).await;
    pair.metes.event("Service", "web", "FinalizerRestored").await;
    assert_eq!(pair.metes.service("default", "web").await.unwrap().finalizers(), [STOCK_FINALIZER]);
    assert_eq!(pair.served("web", "b").await, address);

    // With nobody to put it back in time, the gateway still has the owner clean up.
    pair.metes.stop_controller().await;
    replace(&pair.metes, NewService::named("web")).await;
    pair.b.set_failing(true).await;
    let asked = pair.b.calls_about("default/web").await;
    pair.delete("web").await;
    wait::for_("a first try", async || pair.b.calls_about("default/web").await > asked).await;
    pair.b.set_failing(false).await;
    wait::for_("the load balancer to go", async || pair.counts().await == [(0, 0), (1, 1)]).await;
}

#[tokio::test]
async fn without_metes_kubectl_replace_then_delete_leaks() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "a").await;
    let _ccm = run_directly(&cluster, &cloud, "direct", &[]).await;
    cluster.create_service(NewService::named("web")).await;
    wait::for_("an address", async || cluster.service("default", "web").await.unwrap().address().is_some()).await;

    replace(&cluster, NewService::named("web")).await;
    services(cluster.admin()).delete("web", &Default::default()).await.unwrap();
    cluster.create_service(NewService::named("witness")).await;
    cloud.balances("witness", &[]).await;
    assert_eq!(cluster.service("default", "web").await, None);
    assert_eq!(cloud.counts().await, Counts { created: 2, deleted: 0 });
}

/// Trap 13: a stock CCM fails every sync of a terminating Service that another finalizer holds.
#[tokio::test]
async fn a_service_that_another_finalizer_holds_is_cleaned_up_once() {
    let pair = Pair::start().await;
    pair.metes.create_service(NewService::named("web")).await;
    pair.served("web", "a").await;
    patch_service(&pair.metes, "web", json!({"metadata": {"finalizers": [STOCK_FINALIZER, "example.com/hold"]}})).await;

    services(pair.metes.admin()).delete("web", &Default::default()).await.unwrap();
    let held = pair.metes.service_where("web", "released", |it| it.stamp().is_none()).await;
    assert_eq!((held.finalizers(), held.address()), (&["example.com/hold".to_owned()][..], None));
    pair.metes.create_service(NewService::named("witness")).await;
    pair.served("witness", "a").await;
    assert_eq!(pair.counts().await, [(2, 1), (0, 0)]);
    let events = pair.metes.events("Service", "web").await;
    assert!(events.iter().all(|event| event.reason.as_deref() != Some("SyncLoadBalancerFailed")), "{events:?}");
}

#[tokio::test]
async fn a_load_balancer_gets_only_its_own_classs_nodes_as_backends() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    cloud.set_strict_backends(true).await;
    cloud.add_machine("yc-1").await;
    metes.join(NewNode::named("yc-1").ready()).await;
    metes.join(NewNode::named("dc-1").ready().untainted().address("192.0.2.1")).await;
    metes.join(NewNode::named("pending-1").ready().address("192.0.2.2")).await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    let ccm = metes.run("a", &cloud, &[]);
    metes.create_service(NewService::named("web")).await;
    cloud.balances("web", &["yc-1"]).await;

    // The control: given every Node, the provider makes no load balancer.
    drop(ccm);
    let _direct = run_directly(&metes, &cloud, "direct", &["--controllers=service"]).await;
    metes.create_service(NewService::named("control")).await;
    assert_mentions(&metes.event("Service", "control", "SyncLoadBalancerFailed").await, &["-1"]);
    assert_eq!(cloud.load_balancer("default", "control").await, None);
}

#[tokio::test]
async fn an_ignored_node_leaves_the_backends_and_keeps_its_owner() {
    let pair = Pair::start().await;
    join_machine(&pair.metes, &pair.a, "infra-1").await;
    pair.metes.node_initialized("infra-1", "a").await;
    pair.metes.create_service(NewService::named("web")).await;
    pair.a.balances("web", &["a-1", "infra-1"]).await;

    label_node(&pair.metes, "infra-1", "metes.dev/ignore", Some("true")).await;
    pair.a.balances("web", &["a-1"]).await;
    // Had it lost its owner, this class would take it.
    let greedy = json!({"priority": 9, "controller": {"type": "None"}, "nodes": {"match": [{"name": "infra-*"}]}});
    pair.metes.ready_classes(&[("greedy", greedy)]).await;

    label_node(&pair.metes, "infra-1", "metes.dev/ignore", None).await;
    pair.a.balances("web", &["a-1", "infra-1"]).await;
    pair.metes.node_owned("infra-1", "a").await;
}

/// Trap 18: the providerID updates the backends, and the address that follows it does not.
#[tokio::test]
async fn a_node_joins_the_backends_when_its_address_arrives() {
    let metes = metes().await;
    let (own, control) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "alpha", "control").await);
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    let only_services = ["--controllers=service"];
    let _ccms = [metes.run("a", &own, &only_services), run_directly(&metes, &control, "direct", &only_services).await];
    for cloud in [&own, &control] {
        cloud.set_skip_addressless(true).await;
    }
    metes.create_service(NewService::named("web")).await;
    own.balances("web", &[]).await;
    control.balances("web", &[]).await;

    let asked = control.calls_about("default/web").await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").untainted()).await;
    metes.node_owned("w-1", "a").await;
    wait::for_("the update for the providerID", async || control.calls_about("default/web").await > asked).await;
    let address = json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}});
    send(&metes.admin(), "PATCH", "/api/v1/nodes/w-1/status", MERGE, address).await.ok();

    own.balances("web", &["w-1"]).await;
    metes.create_service(NewService::named("witness")).await;
    control.balances("witness", &["w-1"]).await;
    assert!(control.load_balancer("default", "web").await.unwrap().backends.is_empty());
}

#[tokio::test]
async fn a_namespace_must_be_allowed() {
    let metes = metes().await;
    let allowed = json!({"services": {"default": true, "allowedNamespaces": {"matchLabels": {"pays": "a"}}}});
    metes.ready_classes(&[("a", allowed)]).await;
    metes.create_service(NewService::named("web").class("metes.dev/a")).await;
    assert_mentions(&metes.event("Service", "web", "RequestRefused").await, &["allowedNamespaces"]);
    assert_eq!(metes.service("default", "web").await.unwrap().stamp(), None);

    metes.namespace("default", &[("pays", "a")]).await;
    metes.service_where("web", "owned", |it| it.stamp() == Some(("a", "Owned"))).await;
}
