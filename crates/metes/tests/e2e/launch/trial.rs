//! `metes try`.

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, Process, ServiceExt, Signal, identity, wait};
use serde_json::json;

use crate::support::{trial::*, *};

#[tokio::test]
async fn on_a_cluster_that_never_saw_metes_two_trials_run_and_leave_nothing() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let _manager = metes.start_controller_manager(&["--controllers=namespace"]).await;
    let (production, build) =
        (Cloud::start(&metes, "alpha", "production").await, Cloud::start(&metes, "alpha", "build").await);
    let _ccm = run_directly(&metes, &production, "production", &[]).await;
    join_machine(&metes, &production, "w-1").await;
    metes.node_where("w-1", "initialized", NodeExt::is_initialized).await;
    metes.create_service(NewService::named("shop")).await;
    metes.service_where("shop", "addressed", |it| it.address().is_some()).await;
    let before = cluster_snapshot(&metes).await;

    let (one, two) = tokio::join!(start_trial(&metes, &build, "one", &[]), start_trial(&metes, &build, "two", &[]));
    assert_mentions(
        &metes.fails(&as_strs(&try_command(&build, "one", &[]))).await,
        &["metes try --name one --cleanup"],
    );
    let no_class = metes.fails(&as_strs(&try_command(&build, "three", &["--nodes=a=b"]))).await;
    assert_mentions(&no_class, &["--nodes", "Direct"]);
    metes.create_service(NewService::named("labeled").label("metes.dev/class", "one")).await;
    for name in ["one", "two"] {
        metes.create_service(NewService::named(name).class(format!("metes.dev/{name}"))).await;
        build.balances(name, &["w-1"]).await;
    }
    assert_mentions(&metes.event("Service", "labeled", "RequestRefused").await, &[&Ineligible::Trial.to_string()]);
    let as_build = metes.client_as("system:serviceaccount:metes-system:ccm-one", &["system:serviceaccounts"]);
    send(&as_build, "PATCH", "/api/v1/nodes/w-1", MERGE, labels("a", Some("b"))).await.refused(403);

    // The first to end takes its controller with it, if it had the leading one.
    end_trial(one).await;
    assert_eq!(build.load_balancers().await.iter().map(|it| &it.service).collect::<Vec<_>>(), ["default/two"]);
    end_trial(two).await;
    assert_eq!(build.load_balancers().await, []);
    assert!(build.calls().await.iter().all(|call| call.subject == "default/one" || call.subject == "default/two"));

    for name in ["one", "two", "labeled"] {
        services(metes.admin()).delete(name, &Default::default()).await.unwrap();
    }
    wait::for_("the cluster to be as it was", async || cluster_snapshot(&metes).await == before).await;
    assert!(
        metes
            .events("Node", "w-1")
            .await
            .iter()
            .all(|event| event.source.as_ref().unwrap().component.as_deref() != Some("metes-controller"))
    );
}

/// A `Direct` production CCM with two Nodes and a Service.
async fn production(metes: &Metes) -> (Cloud, Process) {
    let cloud = Cloud::start(metes, "alpha", "account").await;
    metes.ready_classes(&[("production", direct_class("alpha"))]).await;
    let ccm = cloud.run_ccm(&metes.kubeconfig_as(&identity("production"), &[]), &[]);
    for name in ["w-1", "w-2"] {
        join_machine(metes, &cloud, name).await;
        metes.node_initialized(name, "production").await;
    }
    metes.create_service(NewService::named("shop")).await;
    cloud.balances("shop", &["w-1", "w-2"]).await;
    (cloud, ccm)
}

#[tokio::test]
async fn a_trial_serves_only_its_own_services_and_leaves_productions_alone() {
    let metes = metes().await;
    let (cloud, _ccm) = production(&metes).await;
    let before = cloud.load_balancers().await;
    let trial = start_trial(&metes, &cloud, "t", &[]).await;
    let earlier = metes.writes().len();

    metes.create_service(NewService::named("e2e").class("metes.dev/t")).await;
    cloud.balances("e2e", &["w-1", "w-2"]).await;
    services(metes.admin()).delete("e2e", &Default::default()).await.unwrap();
    wait::for_("the Service to go", async || metes.service("default", "e2e").await.is_none()).await;
    end_trial(trial).await;

    assert_eq!((cloud.load_balancers().await, cloud.counts().await.created), (before, 2));
    assert_eq!(cloud.calls().await.iter().filter(|call| call.op == "EnsureLoadBalancerDeleted").count(), 1);
    assert!(
        metes.writes()[earlier..].iter().all(|write| !(write.name == "e2e" && write.user == identity("production")))
    );
    assert!(metes.classes().get_opt("t").await.unwrap().is_none() && metes.classes().get("production").await.is_ok());
}

#[tokio::test]
async fn without_metes_a_build_under_test_serves_productions_services() {
    let cluster = Cluster::shared().await;
    let build = Cloud::start(&cluster, "alpha", "build").await;
    cluster.create_service(NewService::named("shop")).await;
    cluster.join(NewNode::named("w-1").provider_id("alpha://production").untainted()).await;
    let _ccm = run_directly(&cluster, &build, "build", &[]).await;
    build.balances("shop", &[]).await;
    assert_eq!(cluster.node("w-1").await, None);
}

#[tokio::test]
async fn lent_nodes_are_the_builds_until_it_ends() {
    let metes = metes().await;
    let (cloud, _ccm) = production(&metes).await;
    // One that discovers would race the build for a Node that has no stamp yet.
    metes
        .ready_classes(&[("production", with(direct_class("alpha"), json!({"nodes": {"discovery": "Disabled"}})))])
        .await;
    label_node(&metes, "w-1", "pool", Some("test")).await;
    let before = metes.node("w-1").await.unwrap();
    let trial = start_trial(&metes, &cloud, "t", &["--nodes", "pool in (test)"]).await;
    assert_eq!(metes.node_owned("w-1", "t").await.rights("production"), None);
    assert_mentions(
        &metes.fails(&as_strs(&try_command(&cloud, "u", &["--nodes=pool"]))).await,
        &["w-1", "t", "--nodes"],
    );

    let earlier = metes.writes().len();
    cloud.stop_machine("w-1").await;
    metes.node_where("w-1", "tainted", |node| node.has_taint(SHUTDOWN)).await;
    cloud.add_machine("joiner").await;
    metes.join(NewNode::named("joiner").label("pool", "test")).await;
    metes.node_initialized("joiner", "t").await;
    let stored = metes
        .writes()
        .split_off(earlier)
        .into_iter()
        .find(|write| write.name == "w-1" && write.resource == "nodes" && write.code == 200);
    assert_eq!(stored.unwrap().user, "system:serviceaccount:metes-system:ccm-t");

    // Its kubelet offers better terms for the loan.
    let terms = labels(&format!("{STAMP}/lent-by"), Some("x"));
    send(&metes.kubelet("w-1"), "PATCH", "/api/v1/nodes/w-1", MERGE, terms).await.refused(403);
    end_trial(trial).await;
    let mut after = metes.node_owned("w-1", "production").await;
    assert_eq!(after.labels_mut().remove(&format!("{STAMP}/moves")).as_deref(), Some("2"));
    assert_eq!((after.labels(), after.annotations()), (before.labels(), before.annotations()));
    assert_eq!(metes.node_owned("joiner", "production").await.rights("t"), None);
}

#[tokio::test]
async fn a_suite_runs_once_all_is_ready_and_its_code_is_the_commands() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "build").await;
    let done = metes.dir().join("done");
    let suite = format!(
        "echo \"suite for $METES_LOAD_BALANCER_CLASS\"; until [ -e '{}' ]; do sleep 0.05; done; exit 5",
        done.display()
    );
    let trial = start_trial(&metes, &cloud, "ci", &["--exec", &suite]).await;
    trial.wait_for_log("suite for metes.dev/ci\n").await;
    metes.create_service(NewService::named("left").class("metes.dev/ci")).await;
    metes.service_where("left", "addressed", |it| it.address().is_some()).await;

    std::fs::write(done, "").unwrap();
    assert_eq!(trial.wait().await.code(), Some(5));
    let left = metes.service("default", "left").await.unwrap();
    assert_eq!((left.finalizers().len(), left.address(), cloud.load_balancers().await), (0, None, Vec::new()));
}

#[tokio::test]
async fn after_kill_9_the_class_is_abandoned_and_cleanup_finishes() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "build").await;
    let trial = start_trial(&metes, &cloud, "t", &[]).await;
    metes.create_service(NewService::named("e2e").class("metes.dev/t")).await;
    cloud.balances("e2e", &[]).await;
    metes.condition("t", "Connected", "Connected").await;
    assert_mentions(&metes.fails(&["try", "--name=t", "--cleanup"]).await, &["Ctrl-C"]);

    // As the controller does after an outage. A trial that is still running takes that back.
    kubectl(&metes, &["label", "--overwrite", "cloudclass", "t", "metes.dev/trial=abandoned"], None).await;
    wait::for_("the label", async || metes.classes().get("t").await.unwrap().labels()["metes.dev/trial"] == "running")
        .await;

    trial.signal(Signal::KILL);
    trial.wait().await;
    let expired = json!({"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}});
    let heartbeat = "/apis/coordination.k8s.io/v1/namespaces/metes-system/leases/t.gateway";
    send(&metes.admin(), "PATCH", heartbeat, MERGE, expired).await.ok();
    assert_mentions(&metes.condition("t", "Connected", "Abandoned").await, &["metes try --name t --cleanup"]);
    wait::for_("the label", async || {
        metes.classes().get("t").await.unwrap().labels()["metes.dev/trial"] == "abandoned"
    })
    .await;
    metes.create_service(NewService::named("late").class("metes.dev/t")).await;
    assert_mentions(&metes.event("Service", "late", "RequestRefused").await, &[&Ineligible::Abandoned.to_string()]);
    assert_mentions(
        &metes.fails(&["try", "--name=t", "--cleanup"]).await,
        &["default/e2e", "metes try --name t --cleanup --"],
    );
    let other = Cloud::start(&metes, "beta", "other").await;
    assert_mentions(
        &metes.fails(&as_strs(&try_command(&other, "t", &["--cleanup"]))).await,
        &["--cloud-provider=alpha"],
    );
    metes.ok(&as_strs(&try_command(&cloud, "t", &["--cleanup"]))).await;
    assert_eq!(cloud.load_balancers().await, []);
    assert!(metes.classes().get_opt("t").await.unwrap().is_none());
    get(&metes.admin(), "/api/v1/namespaces/metes-system/serviceaccounts/ccm-t").await.refused(404);
}
