//! `metes uninstall`, also beside a gateway that does not hear of it in time.

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, Process, ServiceExt, Signal, wait};
use serde_json::json;

use crate::support::*;

/// Pauses the gateway of a CCM with a load balancer and a route, and begins to uninstall.
async fn uninstall_past_a_paused_gateway() -> (Metes, Cloud, [Process; 3]) {
    let mut metes = Metes::start(BINARY, Cluster::fresh().await).await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", with(default_for("alpha"), json!({"controller": {"routes": "Enabled"}})))]).await;
    let (gateway, _) = metes.gateway("a").await;
    let flags = ["--cluster-cidr=10.244.0.0/16", "--configure-cloud-routes", "--leader-elect=false"];
    let ccm = cloud.run_ccm(&metes.gateway_kubeconfig("a"), &flags);
    cloud.add_machine("w-1").await;
    metes.join(NewNode::named("w-1").ready().pod_cidr("10.244.1.0/24")).await;
    metes.create_service(NewService::named("web")).await;
    cloud.balances("web", &["w-1"]).await;
    wait_until_served(&metes, "web", "a", &cloud).await;
    wait::for_("the route", async || cloud.routes().await.len() == 1).await;
    metes.condition("a", "Connected", "Connected").await;

    metes.stop_controller().await;
    gateway.signal(Signal::STOP);
    let uninstall = metes.spawn("uninstall", &metes.admin_kubeconfig(), &["uninstall"]);
    // A waiting uninstall writes nothing. It only tells the user whose Lease it is waiting for.
    wait::for_("a wait, or the end", async || uninstall.log().contains("a.gateway") || !uninstall.is_running()).await;
    (metes, cloud, [gateway, ccm, uninstall])
}

async fn assert_removed_with_no_loss(metes: &Metes, cloud: &Cloud, uninstall: &Process) {
    assert!(uninstall.wait().await.success(), "{}", uninstall.log());
    wait_for_more_calls(cloud, "ListRoutes", 10).await;
    let web = metes.service("default", "web").await.unwrap();
    assert_eq!((cloud.counts().await.deleted, cloud.routes().await.len()), (0, 1));
    assert_eq!(cloud.load_balancers().await[0].backends, ["w-1"]);
    assert!(web.stamp().is_none() && web.labels().is_empty() && web.address().is_some());
}

#[tokio::test]
async fn uninstall_waits_until_a_paused_gateway_answers() {
    let (metes, cloud, [gateway, _ccm, uninstall]) = uninstall_past_a_paused_gateway().await;
    let stamp_meanwhile = metes.service("default", "web").await.unwrap().stamp().is_some();
    gateway.signal(Signal::CONT);
    assert_removed_with_no_loss(&metes, &cloud, &uninstall).await;
    assert!(stamp_meanwhile);
}

#[tokio::test]
async fn a_gateway_that_wakes_after_the_uninstall_deletes_nothing() {
    let (metes, cloud, [gateway, _ccm, uninstall]) = uninstall_past_a_paused_gateway().await;
    let has_ended = async || (!uninstall.is_running()).then_some(());
    wait::within(std::time::Duration::from_secs(120), "the heartbeat to run out", has_ended).await;
    gateway.signal(Signal::CONT);
    assert_removed_with_no_loss(&metes, &cloud, &uninstall).await;
}

#[tokio::test]
async fn a_gateway_of_release_0_1_holds_up_the_uninstall_since_it_cannot_answer() {
    let mut metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    metes.stop_controller().await;
    // Such a gateway renews the Lease, and writes nothing else there.
    let renewal = json!({"spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
    let path = "/apis/coordination.k8s.io/v1/namespaces/metes-system/leases/a.gateway";
    send(&metes.admin(), "PATCH", path, MERGE, renewal).await.ok();
    let refused = metes.cli(&["uninstall"]).await;
    assert!(!refused.status.success());
    assert_mentions(&String::from_utf8_lossy(&refused.stdout), &["0.1", "metes-system/a.gateway"]);
    assert!(metes.classes().get("a").await.unwrap().metadata.deletion_timestamp.is_none());
}

#[tokio::test]
async fn uninstall_refuses_what_is_unsafe_and_then_leaves_the_cluster_as_it_was() {
    let mut metes = Metes::new(BINARY, Cluster::fresh().await);
    let _manager = metes.start_controller_manager(&["--controllers=namespace"]).await;
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "beta", "b").await);
    for class in ["a", "b", "managed"] {
        metes.grant_ccm(&metes_testbed::identity(class)).await;
    }
    let direct_ccm = a.run_ccm(&metes.kubeconfig_as(&metes_testbed::identity("a"), &[]), &[]);
    join_machine(&metes, &a, "w-1").await;
    metes.create_service(NewService::named("web")).await;
    let balancer = a.balances("web", &["w-1"]).await;
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    metes.node_where("w-1", "initialized", NodeExt::is_initialized).await;
    drop(direct_ccm);
    metes.create_node(NewNode::named("provisioned").ready().untainted().label(REQUESTED_CLASS, "b")).await;
    let before = cluster_snapshot(&metes).await;

    metes.ok(&["install", IMAGE]).await;
    metes.start_controller(&[]).await;
    metes.ok(&["protect", "--identity=other", "--provider-id=x://*"]).await;
    let excluding = with(direct_class("gamma"), json!({"services": {"default": false, "foreignNodes": "Exclude"}}));
    metes.ready_classes(&[("a", class_for("alpha")), ("b", class_for("beta")), ("managed", excluding)]).await;
    metes.ok(&["assign", "node/w-1", "service/default/web", "a"]).await;
    let (ccm, other) = (metes.run("a", &a, &["--leader-elect=false"]), metes.run("b", &b, &[]));
    metes.create_service(NewService::named("classed").class("metes.dev/b")).await;
    b.balances("classed", &[]).await;
    for class in ["a", "b"] {
        metes.condition(class, "Connected", "Connected").await;
    }

    let refused = metes.cli(&["uninstall"]).await;
    assert!(!refused.status.success() && metes.node("w-1").await.unwrap().labels()[EXCLUDED] == "metes");
    assert_mentions(&String::from_utf8_lossy(&refused.stdout), &["managed", "default/classed", "provisioned"]);

    services(metes.admin()).delete("classed", &Default::default()).await.unwrap();
    wait::for_("it to go", async || metes.service("default", "classed").await.is_none()).await;
    drop(other);
    let as_kubelet = async {
        let deployment = "/apis/apps/v1/namespaces/metes-system/deployments/metes-controller";
        wait::for_("the Deployment to go", async || get(&metes.admin(), deployment).await.code == 404).await;
        metes.controller().signal(Signal::TERM);
    };
    tokio::join!(metes.ok(&["uninstall", "--force"]), as_kubelet);
    wait::for_("the cluster to be as it was", async || cluster_snapshot(&metes).await == before).await;
    // The CCM that was still running never saw its Nodes go.
    assert!(ccm.is_running());
    assert_eq!(a.load_balancers().await, [balancer]);
}

/// The user gets exactly the permissions that the refusal names, so this also shows that the check misses none.
#[tokio::test]
async fn uninstall_names_every_permission_before_it_changes_anything() {
    let mut metes = Metes::start(BINARY, Cluster::fresh().await).await;
    metes.join(NewNode::named("w-1").untainted()).await;
    metes.create_service(NewService::named("web")).await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    metes.ok(&["assign", "node/w-1", "service/default/web", "a"]).await;
    metes.ok(&["protect", "--identity=other", "--provider-id=x://*"]).await;
    metes.service_where("web", "stamped", |it| it.stamp().is_some()).await;
    metes.event("Node", "w-1", "Owned").await;
    metes.stop_controller().await;
    metes.ok(&["install", IMAGE, "--openshift"]).await;

    let refusal = metes.fails(&["--as=limited", "uninstall"]).await;
    assert!(metes.classes().get("a").await.unwrap().metadata.deletion_timestamp.is_none());
    let missing = refusal.split_once("may not ").unwrap().1.split_once(';').unwrap().0;
    let rights: Vec<Vec<_>> = missing.split(", ").map(|right| right.split(' ').take(2).collect()).collect();
    let rule = |right: &Vec<&str>| json!({"apiGroups": ["*"], "verbs": [right[0]], "resources": [right[1]]});
    let role = json!({"metadata": {"name": "limited"}, "rules": Vec::from_iter(rights.iter().map(rule))});
    send(&metes.admin(), "POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", JSON, role).await.ok();
    kubectl(&metes, &["create", "clusterrolebinding", "limited", "--clusterrole=limited", "--user=limited"], None)
        .await;
    wait::for_("the role", async || can_i(&metes, "limited", &["list", "nodes"]).await).await;

    metes.ok(&["--as=limited", "uninstall"]).await;
    assert_eq!(metes.node("w-1").await.unwrap().owner(), None);
    let left = ["get", "deployments,resourcequotas,roles,clusterroles", "-A", "-l", "app.kubernetes.io/name=metes"];
    assert_eq!(kubectl(&metes, &left, None).await, "");
}

#[tokio::test]
async fn uninstall_removes_the_bindings_and_bgp_annotations_of_classes_and_no_others() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    metes.ok(&["install", "--no-workloads"]).await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    kubectl(&metes, &["create", "-f", "-"], Some(&inject(&metes, &vendor_manifest(&cloud), &["--class=a"]).await))
        .await;
    for command in [
        "create clusterrolebinding mine --clusterrole=metes:ccm --user=me",
        "create rolebinding metes:ccm:b -n kube-system --role=extension-apiserver-authentication-reader --user=b",
    ] {
        kubectl(&metes, &Vec::from_iter(command.split(' ')), None).await;
    }
    metes.create_node(NewNode::named("n")).await;
    let of_class = json!({"bgp.metes.dev/bgp-kept-by": "a", "bgp.metes.dev/bgp-peers-0-bgp-pass": "eA=="});
    // The first two are from an inventory CCM that runs with no class.
    let others = json!({
        "solo.example.com/bgp-kept-by": "inventory",
        "solo.example.com/bgp-peers-0-peer-ip": "10.0.0.1",
        "metal.equinix.com/bgp-peers-0-peer-ip": "10.0.0.1",
    });
    let annotated = json!({"metadata": {"annotations": with(of_class, others.clone())}});
    send(&metes.admin(), "PATCH", "/api/v1/nodes/n", MERGE, annotated).await.ok();
    let bindings = async || kubectl(&metes, &["get", "clusterrolebindings,rolebindings", "-A", "-o=name"], None).await;
    assert_mentions(&bindings().await, &["metes:ccm:a", "metes:ccm:b"]);

    assert_mentions(&metes.ok(&["uninstall"]).await, &["mine"]);
    let left = bindings().await;
    assert!(!left.contains("metes:") && mentions(&left, "mine"), "{left}");
    assert_eq!(json!(metes.node("n").await.unwrap().annotations()), others);
}
