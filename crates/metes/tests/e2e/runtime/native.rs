//! The native CCM beside others: with a class, with `--hybrid-cloud`, and as a process.

use kube::ResourceExt;
use metes_testbed::{
    Cloud, Cluster, Link, Metes, NewNode, NewService, NodeExt, Port, Process, ServiceExt, Signal, Trouble, identity,
    native_ccm, run_native, wait,
};
use serde_json::json;

use crate::support::*;

async fn run_as_class(metes: &Metes, class: &str, cloud: &Cloud, extra: &[&str]) -> Process {
    run_native(metes, cloud, &metes.kubeconfig_as(&identity(class), &[]), &[&["--class", class], extra].concat()).await
}

async fn run_without_class(cluster: &Cluster, cloud: &Cloud, extra: &[&str]) -> Process {
    cluster.grant_ccm("native").await;
    run_native(cluster, cloud, &cluster.kubeconfig_as("native", &[]), extra).await
}

fn refused_writes(cluster: &Cluster, class: &str) -> usize {
    let is_refusal = |code| code == 403 || code == 422;
    cluster.writes().iter().filter(|write| write.user == identity(class) && is_refusal(write.code)).count()
}

#[tokio::test]
async fn with_a_class_it_claims_its_own_nodes_and_hands_a_service_over_with_no_gateway() {
    let metes = metes().await;
    let (ours, theirs) = (Cloud::start(&metes, "alpha", "ours").await, Cloud::start(&metes, "alpha", "theirs").await);
    let default = with(class_for("alpha"), json!({"services": {"default": true}}));
    metes.ready_classes(&[("rust", default), ("go", class_for("alpha"))]).await;
    let _ccms = (run_as_class(&metes, "rust", &ours, &["--leader-elect"]).await, metes.run("go", &theirs, &[]));
    ours.add_machine("r-1").await;
    metes.join(NewNode::named("r-1")).await;
    join_machine(&metes, &theirs, "g-1").await;
    assert_eq!(metes.node_initialized("r-1", "rust").await.stamp("claimed-by"), Some("rust"));
    metes.node_initialized("g-1", "go").await;
    metes.condition("rust", "Connected", "Connected").await;

    metes.create_service(NewService::named("web")).await;
    metes.create_service(NewService::named("classed").class("metes.dev/rust")).await;
    metes.create_service(NewService::named("foreign").class("metes.dev/go")).await;
    ours.balances("web", &["r-1"]).await;
    theirs.balances("foreign", &["g-1"]).await;
    let classed = metes.service_where("classed", "addressed", |it| it.address().is_some()).await;
    assert_eq!(classed.finalizers(), ["metes.dev/cleanup"]);
    let asked = ours.calls_about("g-1").await;
    ours.lifecycle_rounds("r-1").await;
    assert_eq!((ours.calls_about("g-1").await, ours.calls_about("default/foreign").await), (asked, 0));

    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    metes.ok(&["assign", "service/default/web", "go"]).await;
    let moved = theirs.balances("web", &["g-1"]).await;
    metes.service_where("web", "moved", |it| it.address() == Some(&moved.address)).await;
    services(metes.admin()).delete("classed", &Default::default()).await.unwrap();
    wait::for_("its cleanup", async || metes.service("default", "classed").await.is_none()).await;
    assert_eq!(ours.load_balancers().await, []);

    ours.remove_machine("r-1").await;
    wait::for_("r-1 to be deleted", async || metes.node("r-1").await.is_none()).await;
    assert!(metes.node("g-1").await.is_some());
    assert_eq!(
        refused_writes(&metes, "rust"),
        0,
        "it judges its own writes, and leaves nothing for the guard to refuse"
    );
}

#[tokio::test]
async fn without_a_class_it_deletes_another_accounts_nodes() {
    let cluster = Cluster::shared().await;
    let (ours, theirs) =
        (Cloud::start(&cluster, "alpha", "ours").await, Cloud::start(&cluster, "alpha", "theirs").await);
    let _ccm = run_without_class(&cluster, &ours, &[]).await;
    join_machine(&cluster, &theirs, "g-1").await;
    wait::for_("g-1 to be deleted", async || cluster.node("g-1").await.is_none()).await;
}

#[tokio::test]
async fn it_obeys_the_delete_lock_and_a_restart_does_not_refill_the_budget() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    let class = |grace| json!({"nodes": {"providerIDs": ["alpha://*"], "deletion": {"gracePeriodSeconds": grace, "maxNodes": 2}}});
    metes.ready_classes(&[("rust", class(3600))]).await;
    let ccm = run_as_class(&metes, "rust", &cloud, &[]).await;
    for name in ["n-1", "n-2", "n-3", "n-4"] {
        join_machine(&metes, &cloud, name).await;
        metes.node_initialized(name, "rust").await;
    }
    cloud.set_amnesia(true).await;
    cloud.lifecycle_rounds("n-1").await;
    assert_eq!(metes.nodes().await.len(), 4, "within the grace period");

    metes.apply_class("rust", class(0)).await;
    wait::for_("two deletions", async || metes.nodes().await.len() == 2).await;
    for node in metes.nodes().await {
        metes.event("Node", &node.name_any(), "DeletionHeld").await;
    }
    drop(ccm);
    let ccm = run_as_class(&metes, "rust", &cloud, &[]).await;
    ccm.wait_for_metric(r#"metes_ccm_node_deletions_total{class="rust",outcome="held"}"#, |held| held == 2).await;
    assert_eq!(metes.nodes().await.len(), 2);
    metes.apply_class("rust", class_for("alpha")).await;
    wait::for_("the rest, once the budget is raised", async || metes.nodes().await.is_empty()).await;
}

#[tokio::test]
async fn it_does_only_its_own_duties_and_keeps_routes_only_where_its_class_may() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    let delegating = json!({"nodes": {"delegations": [{"duty": "Lifecycle", "className": "checker"}]}});
    let rust = with(class_for("alpha"), delegating);
    metes.ready_classes(&[("checker", json!({"nodes": {"discovery": "Disabled"}})), ("rust", rust.clone())]).await;
    let ccm = run_as_class(&metes, "rust", &cloud, &["--configure-cloud-routes", "--cluster-cidr=10.244.0.0/16"]).await;
    let machine = cloud.add_machine("n-1").await;
    metes.join(NewNode::named("n-1").provider_id(machine.provider_id).pod_cidr("10.244.1.0/24")).await;
    metes.node_initialized("n-1", "rust").await;
    // The route controller tells the operator which field it is waiting for.
    ccm.wait_for_log("controller.routes").await;
    cloud.remove_machine("n-1").await;
    assert!(cloud.calls().await.iter().all(|call| call.op != "ListRoutes"));

    metes.apply_class("rust", with(rust, json!({"controller": {"routes": "Enabled"}}))).await;
    wait::for_("its route", async || cloud.routes().await.len() == 1).await;
    let rounds = async || cloud.calls().await.iter().filter(|call| call.op == "ListRoutes").count();
    wait::for_("as long as five lifecycle rounds", async || rounds().await > 5).await;
    assert!(cloud.calls().await.iter().all(|call| call.op != "InstanceExists"));
    assert_eq!((metes.nodes().await.len(), refused_writes(&metes, "rust")), (1, 0));

    metes.apply_class("rust", class_for("alpha")).await;
    wait::for_("the deletion, once that is its duty", async || metes.node("n-1").await.is_none()).await;
}

#[tokio::test]
async fn with_hybrid_cloud_it_never_asks_about_balances_onto_or_routes_to_foreign_nodes() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "one").await;
    cluster.join(NewNode::named("other").provider_id("beta://1").address("192.0.2.1").pod_cidr("10.244.2.0/24")).await;
    cluster.join(NewNode::named("metal").untainted().address("192.0.2.2").pod_cidr("10.244.3.0/24")).await;
    cloud.add_route("other", "10.244.2.0/24").await;
    cloud.add_machine("own").await;
    cluster.join(NewNode::named("own").pod_cidr("10.244.1.0/24")).await;
    cluster.create_service(NewService::named("web")).await;
    let _ccm = run_without_class(
        &cluster,
        &cloud,
        &["--hybrid-cloud", "--configure-cloud-routes", "--cluster-cidr=10.244.0.0/16"],
    )
    .await;
    cloud.balances("web", &["own"]).await;
    cloud.lifecycle_rounds("own").await;
    wait::for_("its route", async || cloud.routes().await.iter().any(|route| route.node == "own")).await;
    let targets: Vec<_> = cloud.routes().await.into_iter().map(|route| route.node).collect();
    assert_eq!(targets, ["own", "other"]);
    assert_eq!(cloud.calls_about("other").await + cloud.calls_about("metal").await, 0);
    assert!(cluster.writes().iter().all(|it| it.user != "native" || it.resource != "nodes" || it.name == "own"));
}

#[tokio::test]
async fn with_only_the_service_controller_it_touches_no_node() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "one").await;
    cluster.join(NewNode::named("gone").provider_id("alpha://0").untainted().address("192.0.2.1")).await;
    join_machine(&cluster, &cloud, "new").await;
    let _ccm = run_without_class(&cluster, &cloud, &["--controllers=service", "--configure-cloud-routes"]).await;
    cluster.create_service(NewService::named("web")).await;
    cloud.balances("web", &["gone"]).await;
    assert!(cloud.calls().await.iter().all(|call| call.op == "EnsureLoadBalancer"));
    assert!(cluster.writes().iter().all(|write| write.user != "native" || write.resource != "nodes"));
}

#[tokio::test]
async fn one_replica_leads_a_paused_one_is_replaced_and_ends_and_both_serve_health() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "one").await;
    let times = "--leader-elect-lease-duration=4s --leader-elect-renew-deadline=3s --leader-elect-retry-period=200ms";
    let flags: Vec<_> = times.split(' ').chain(["--leader-elect=true"]).collect();
    let first = run_without_class(&cluster, &cloud, &flags).await;
    first.wait_for_metric("metes_ccm_leader", |leads| leads == 1).await;
    let port = Port::reserve();
    let second =
        run_without_class(&cluster, &cloud, &[&flags[..], &[&format!("--secure-port={}", port.number())]].concat())
            .await;
    second.wait_until_ready().await;
    join_machine(&cluster, &cloud, "n-1").await;
    cloud.lifecycle_rounds("n-1").await;

    let described = "metes_ccm_cloud_calls_total{operation=\"describe\",outcome=\"ok\"} 1\n";
    assert_mentions(
        &first.metrics().await,
        &["metes_ccm_leader 1", described, "metes_ccm_api_requests_total{verb=\"patch\"} 2\n"],
    );
    assert_eq!(
        [second.metric("metes_ccm_leader").await, second.metric("metes_ccm_cloud_calls_total").await],
        [Some(0), None]
    );
    let server = format!("--server=https://127.0.0.1:{}", port.number());
    let probe =
        ["--kubeconfig=/dev/null", &server, "--insecure-skip-tls-verify", "--token=none", "get", "--raw=/readyz"];
    assert_eq!(kubectl(&cluster, &probe, None).await, "ok\n");

    first.signal(Signal::STOP);
    second.wait_for_metric("metes_ccm_leader", |leads| leads == 1).await;
    first.signal(Signal::CONT);
    assert_eq!(first.wait().await.code(), Some(1));
    assert_mentions(first.log().lines().last().unwrap(), &["Lease"]);
    second.signal(Signal::TERM);
    assert!(second.wait().await.success());
    let holder =
        ["get", "lease", "-n", "kube-system", "cloud-controller-manager", "-o=jsonpath={.spec.holderIdentity}"];
    assert_eq!(kubectl(&cluster, &holder, None).await, "");
}

#[tokio::test]
async fn it_runs_behind_a_gateway_like_any_ccm_and_refuses_what_it_cannot_do() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    metes.ready_classes(&[("rust", with(class_for("alpha"), json!({"services": {"default": true}})))]).await;
    for (flags, expected) in [
        (&["--class=rust"][..], "spec.controller.identities"),
        (&["--class=typo"], "typo"),
        (&["--cloud-provider=aws"], "alpha"),
        (&["--controllers=*,-nodes"], "cloud-node-controller"),
        (&["--configure-cloud-routes"], "--cluster-cidr"),
        (&["--leader-elect-renew-deadline=15s"], "--leader-elect-lease-duration"),
        (&["--leader-elect-recovery-deadline=1m"], "LeaderElectionRecovery"),
        (&["--feature-gates=LeaderElectionRecovery=yes"], "LeaderElectionRecovery=true"),
        (&["--node-monitor-period=0s"], "--node-monitor-period"),
    ] {
        let ccm = run_without_class(&metes, &cloud, flags).await;
        assert!(!ccm.wait().await.success());
        assert_mentions(&ccm.log(), &[expected]);
    }

    let (program, flags) = (native_ccm().await, cloud.ccm_command());
    let vendors = ["--secure-port=0", "--use-service-account-credentials", "--allocate-node-cidrs=false", "--v=2"];
    let run = [&["run", "--class", "rust", "--", program.to_str().unwrap()], &as_strs(&flags)[1..], &vendors].concat();
    let ccm = metes.spawn("run", &metes.kubeconfig_as(&identity("rust"), &[]), &run);
    join_machine(&metes, &cloud, "n-1").await;
    metes.create_service(NewService::named("web").class("metes.dev/rust")).await;
    cloud.balances("web", &["n-1"]).await;
    assert!(ccm.log().contains("use-service-account-credentials"));
    services(metes.admin()).delete("web", &Default::default()).await.unwrap();
    wait::for_("its cleanup", async || metes.service("default", "web").await.is_none()).await;
    assert_eq!(cloud.load_balancers().await, []);
}

#[tokio::test]
async fn with_recovery_a_leader_outlasts_an_outage_but_not_its_deadline_or_another_leader() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "one").await;
    cluster.grant_ccm("native").await;
    let link = Link::start(&cluster, "native", &[]).await;
    let lead = async |lease: &str, deadline: &str| {
        let flags = format!(
            "--leader-elect=true --leader-elect-renew-deadline=1s --leader-elect-retry-period=100ms \
             --feature-gates=LeaderElectionRecovery=true --leader-elect-recovery-deadline={deadline} \
             --leader-elect-resource-name={lease} --controllers={}",
            if lease == "patient" { "*" } else { "service" }
        );
        let ccm = run_native(&cluster, &cloud, link.kubeconfig(), &flags.split(' ').collect::<Vec<_>>()).await;
        ccm.wait_for_metric("metes_ccm_leader", |leads| leads == 1).await;
        ccm
    };
    let (patient, replaced, hasty) =
        (lead("patient", "0").await, lead("replaced", "1h").await, lead("hasty", "1s").await);

    link.set(Some(Trouble::Down));
    assert_eq!(hasty.wait().await.code(), Some(1));
    // Another leader has come and gone.
    let released = json!({"spec": {"holderIdentity": null}});
    let path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/replaced";
    send(&cluster.admin(), "PATCH", path, MERGE, released).await.ok();
    assert!(replaced.is_running());

    link.set(None);
    assert_eq!(replaced.wait().await.code(), Some(1));
    join_machine(&cluster, &cloud, "n-1").await;
    wait::for_("the Node to be initialized", async || cluster.node("n-1").await.unwrap().is_initialized()).await;
    assert!(patient.is_running());
}
