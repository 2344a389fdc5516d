//! A CCM that cannot be put behind a gateway, such as a managed cluster's.

use kube::ResourceExt;
use metes_testbed::{
    Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt, UNINITIALIZED_TAINT, identity, wait,
};
use serde_json::json;

use crate::support::*;

/// Trap 15: with a ServiceAccount per controller, the CCM and kube-controller-manager are one user.
#[tokio::test]
async fn a_shared_identity_is_held_only_to_what_a_ccm_alone_does() {
    let metes = Metes::start(BINARY, Cluster::shared().await).await;
    let cloud = Cloud::start(&metes, "alpha", "managed").await;
    let identities =
        ["node-controller", "service-controller"].map(|name| format!("system:serviceaccount:kube-system:{name}"));
    metes
        .ready_classes(&[("managed", with(direct_class("alpha"), json!({"controller": {"identities": identities}})))])
        .await;
    let quick = ["--node-monitor-period=200ms", "--node-monitor-grace-period=1s", "--node-startup-grace-period=1s"];
    let _manager = metes
        .start_controller_manager(&[&quick[..], &["--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16"]].concat())
        .await;
    let _ccm = run_directly(&metes, &cloud, "managed", &["--use-service-account-credentials"]).await;

    join_machine(&metes, &cloud, "own").await;
    metes.join(NewNode::named("edge").ready().untainted()).await;
    metes.node_initialized("own", "managed").await;
    let edge = metes.node_where("edge", "marked", |node| node.has_taint("node.kubernetes.io/unreachable")).await;
    assert!(edge.spec.unwrap().pod_cidr.is_some());
    wait_until_guard_refuses(&metes, &identities[0], Action::Delete, "edge").await;
    metes.create_service(NewService::named("web")).await;
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;

    cloud.remove_machine("own").await;
    wait::for_("its own Node to go", async || metes.node("own").await.is_none()).await;
    let deletes: Vec<_> =
        metes.writes().into_iter().filter(|write| write.resource == "nodes" && write.verb == "delete").collect();
    assert!(deletes.iter().all(|write| write.user == identities[0] && (write.code == 403) == (write.name == "edge")));

    // The control.
    metes.classes().delete("managed", &Default::default()).await.unwrap();
    services(metes.admin()).delete("web", &Default::default()).await.unwrap();
    wait::for_("the unguarded CCM to delete the other", async || metes.node("edge").await.is_none()).await;
    assert_eq!(cloud.load_balancers().await, []);
}

#[tokio::test]
async fn audit_warns_and_lets_the_write_through() {
    let metes = metes().await;
    let enforcing = |mode| ("a", with(direct_class("alpha"), json!({"controller": {"enforcement": mode}})));
    metes.ready_classes(&[enforcing("Audit")]).await;
    metes.join(NewNode::named("foreign").untainted()).await;
    let ccm = metes.client_as(&identity("a"), &[]);
    let delete = async || send(&ccm, "DELETE", "/api/v1/nodes/foreign", JSON, json!({"dryRun": ["All"]})).await;

    let warned = delete().await;
    warned.ok();
    assert_mentions(
        warned.headers["warning"].to_str().unwrap(),
        &["nodes.audit.metes.dev", Action::Delete.phrase(), "foreign"],
    );
    metes.ready_classes(&[enforcing("Enforce")]).await;
    delete().await.refused_by_guard();
    get(&metes.admin(), "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/nodes.audit.metes.dev")
        .await
        .refused(404);
}

#[tokio::test]
async fn a_managed_cluster_grows_while_the_controller_is_down() {
    let mut metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "managed").await;
    metes.ready_classes(&[("managed", direct_class("alpha")), ("second", class_for("alpha"))]).await;
    metes.stop_controller().await;
    let _ccm = cloud.run_ccm(&metes.kubeconfig_as(&identity("managed"), &[]), &[]);

    join_machine(&metes, &cloud, "new").await;
    cloud.add_machine("asks").await;
    metes.create_node(NewNode::named("asks").label(REQUESTED_CLASS, "second")).await;
    metes.create_service(NewService::named("web")).await;
    metes.create_service(NewService::named("wiped").label("owner.metes.dev/second", "1")).await;
    assert_eq!(metes.node_where("new", "initialized", NodeExt::is_initialized).await.state(), None);
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    wait_until_guard_refuses(&metes, &identity("managed"), Action::Initialize, "asks").await;
    assert_mentions(&metes.event("Service", "wiped", "SyncLoadBalancerFailed").await, &["services.guard.metes.dev"]);
    assert_eq!(cloud.load_balancer("default", "wiped").await, None);

    // Both classes match it, but only one can have initialized it.
    metes.start_controller(&[]).await;
    let node = metes.node_owned("new", "managed").await;
    assert_eq!((node.stamp("claimed-by"), node.rights("managed")), (Some("managed"), Some("All")));
    metes.service_where("web", "owned", |it| it.stamp() == Some(("managed", "Owned"))).await;
}

#[tokio::test]
async fn unclassed_services_are_the_direct_ccms_and_none_moves() {
    let metes = metes().await;
    let (managed, other) = (Cloud::start(&metes, "alpha", "managed").await, Cloud::start(&metes, "beta", "b").await);
    metes.ready_classes(&[("managed", direct_class("alpha")), ("b", class_for("beta"))]).await;
    let _ccms = [managed.run_ccm(&metes.kubeconfig_as(&identity("managed"), &[]), &[]), metes.run("b", &other, &[])];
    metes.create_service(NewService::named("classed").class("metes.dev/b")).await;
    metes.create_service(NewService::named("labeled").label("metes.dev/class", "b")).await;
    other.balances("classed", &[]).await;
    managed.balances("labeled", &[]).await;
    assert_mentions(&metes.event("Service", "labeled", "RequestRefused").await, &["Direct", "managed"]);
    assert_mentions(&metes.fails(&["assign", "service/default/labeled", "b"]).await, &["Direct"]);

    for name in ["classed", "labeled"] {
        patch_service(&metes, name, json!({"spec": {"type": "ClusterIP"}})).await;
        let service = metes.service_where(name, "released", |it| it.stamp().is_none()).await;
        assert!(service.finalizers().is_empty());
    }
    assert_eq!([managed.counts().await, other.counts().await].map(|it| (it.created, it.deleted)), [(1, 1), (1, 1)]);
    assert_eq!(managed.calls_about("default/classed").await, 0);
}

async fn k3s(cluster: &Cluster) -> Cloud {
    let cloud = Cloud::start(cluster, "beta", "k3s").await;
    cloud.set_habits(json!({"anyNodeID": "k3s://{name}"}));
    cloud
}

#[tokio::test]
async fn a_direct_ccm_that_takes_any_node_gets_only_those_of_its_class() {
    let metes = metes().await;
    let (vsphere, k3s) = (Cloud::start(&metes, "alpha", "vsphere").await, k3s(&metes).await);
    let class =
        json!({"controller": {"type": "Direct"}, "nodes": {"discovery": "Disabled", "match": [{"name": "bm-*"}]}});
    metes.ready_classes(&[("vsphere", class_for("alpha")), ("k3s", class)]).await;
    let machine = vsphere.add_machine("vm-1").await;
    for name in ["vm-1", "bm-1"] {
        metes.join(NewNode::named(name)).await;
    }

    let _faster = k3s.run_ccm(&metes.kubeconfig_as(&identity("k3s"), &[]), &[]);
    wait_until_guard_refuses(&metes, &identity("k3s"), Action::Initialize, "vm-1").await;
    let _slower = metes.run("vsphere", &vsphere, &[]);
    assert_eq!(metes.node_initialized("vm-1", "vsphere").await.provider_id(), Some(&*machine.provider_id));
    assert_eq!(metes.node_initialized("bm-1", "k3s").await.provider_id(), Some("k3s://bm-1"));
    assert_eq!(vsphere.calls_about("bm-1").await, 0);
}

#[tokio::test]
async fn without_metes_k3s_takes_the_other_clouds_node() {
    let cluster = Cluster::shared().await;
    let cloud = k3s(&cluster).await;
    let _ccm = run_directly(&cluster, &cloud, "k3s", &[]).await;
    cluster.join(NewNode::named("vm-1")).await;
    let node = wait::until("it to be taken", async || {
        cluster.node("vm-1").await.filter(|it| !it.has_taint(UNINITIALIZED_TAINT))
    })
    .await;
    assert_eq!(node.provider_id(), Some("k3s://vm-1"));
}

#[tokio::test]
async fn foreign_nodes_can_be_excluded_from_a_direct_ccms_load_balancers() {
    let metes = metes().await;
    let (managed, other) = (Cloud::start(&metes, "alpha", "managed").await, Cloud::start(&metes, "beta", "b").await);
    managed.set_strict_backends(true).await;
    metes.ready_classes(&[("managed", direct_class("alpha")), ("b", class_for("beta"))]).await;
    let _ccms = [managed.run_ccm(&metes.kubeconfig_as(&identity("managed"), &[]), &[]), metes.run("b", &other, &[])];
    metes.join(NewNode::named("vk-1").ready().untainted()).await;
    metes.join(NewNode::named("opted-out").ready().untainted().label(EXCLUDED, "true")).await;
    join_machine(&metes, &managed, "own").await;
    metes.node_initialized("own", "managed").await;

    // The control: with `Keep`, the provider fails on the Node that it cannot resolve.
    metes.create_service(NewService::named("ingress")).await;
    assert_mentions(&metes.event("Service", "ingress", "SyncLoadBalancerFailed").await, &["vk-1"]);
    metes
        .ready_classes(&[("managed", with(direct_class("alpha"), json!({"services": {"foreignNodes": "Exclude"}})))])
        .await;
    managed.balances("ingress", &["own"]).await;

    // Another class's gateway masks the label off, and never stores that.
    join_machine(&metes, &other, "b-1").await;
    metes.node_initialized("b-1", "b").await;
    metes.create_service(NewService::named("classed").class("metes.dev/b")).await;
    other.balances("classed", &["b-1"]).await;
    let exclusions = async || {
        metes
            .nodes()
            .await
            .iter()
            .map(|node| node.labels().get(EXCLUDED).cloned().unwrap_or_default())
            .collect::<Vec<_>>()
    };
    assert_eq!(exclusions().await, ["metes", "true", "", "metes"]);
    metes.ready_classes(&[("managed", direct_class("alpha"))]).await;
    assert_eq!(exclusions().await, ["", "true", "", ""]);
}
