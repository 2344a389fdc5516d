//! The same finding shows in every place, and goes away with its cause.

use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, Signal, identity, wait};
use serde_json::{Value, json};

use crate::support::{world::*, *};

#[tokio::test]
async fn a_dead_ccm_shows_in_its_condition_the_commands_an_event_and_the_metric_until_it_runs_again() {
    let mut metes = metes().await;
    metes.start_controller(&["--pending-warning=1s"]).await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    let (_gateway, _) = metes.gateway("a").await;
    let start_ccm = || cloud.run_ccm(&metes.gateway_kubeconfig("a"), &[]);
    let ccm = start_ccm();
    join_machine(&metes, &cloud, "w-1").await;
    metes.condition("a", "Serving", "Serving").await;

    ccm.signal(Signal::KILL);
    metes.condition("a", "Serving", "NotServing").await;
    metes.condition("a", "Connected", "Connected").await;
    metes.create_service(NewService::named("web")).await;
    metes.grant_ccm("left-behind").await;
    let series = |reason, class| format!(r#"metes_findings{{reason="{reason}",class="{class}",fault="true"}}"#);
    let all = [series("NotServing", "a"), series("Unserved", "a"), series("UnguardedIdentity", "")];
    for series in &all {
        metes.controller().wait_for_metric(series, |count| count == 1).await;
    }
    assert_mentions(&metes.event("CloudClass", "a", "NotServing").await, &["findings.md#notserving"]);
    assert_mentions(&metes.event("CloudClass", "a", "UnguardedIdentity").await, &["left-behind"]);
    assert_mentions(&metes.event("Service", "web", "Unserved").await, &["findings.md#unserved"]);
    let message = status_finding(&metes, "cloudclass/a", "NotServing").await.unwrap();
    assert_found(&doctor_findings(&metes).await, "NotServing", &[&message]);
    assert_mentions(&metes.ok(&["status"]).await, &["NotServing", "findings.md#notserving", &message]);
    assert_eq!(json_output(&metes, &["status"]).await["classes"][0]["serving"], false);
    let explained = json_output(&metes, &["explain", "svc", "web", "--overdue-after=0s"]).await;
    let reasons: Vec<_> = explained["findings"].as_array().unwrap().iter().map(|it| &it["reason"]).collect();
    assert_eq!(reasons, ["NotServing", "Unserved"], "the cause comes before the symptom");

    let _ccm = start_ccm();
    sh(&metes, "kubectl annotate clusterrolebinding grant:testbed:ccm:left-behind metes.dev/not-a-ccm=true").await;
    wait::for_("the metric to empty", async || metes.controller().metric("metes_findings").await.is_none()).await;
    assert_eq!(doctor(&metes, IMPATIENT).await, [Value::Null; 0]);
}

#[tokio::test]
async fn doctor_finds_nothing_at_any_moment_of_a_ccms_restart() {
    let mut world = World::start().await;
    let ccm = world.ccms.remove(0);
    let World { metes, aws, .. } = &world;
    let rollout = async {
        stop(ccm).await;
        metes.condition("aws", "Serving", "Interrupted").await;
        assert!(status_finding(metes, "cloudclass/aws", "NoHeartbeat").await.is_some(), "status still says so");
        let new = run(metes, "aws", aws, &[]);
        metes.condition("aws", "Serving", "Serving").await;
        new
    };
    let watching = async {
        loop {
            assert_eq!(doctor(metes, &[]).await, [Value::Null; 0]);
        }
    };
    tokio::select! {
        _new = rollout => {}
        () = watching => {}
    }
}

#[tokio::test]
async fn before_metes_is_installed_doctor_checks_that_it_can_be() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let manifest = vendor_manifest(&Cloud::start(&metes, "alpha", "a").await);
    kubectl(&metes, &["create", "-f", "-"], Some(&manifest)).await;
    assert_mentions(&metes.ok(&["doctor"]).await, &["deployment/kube-system/cloud-controller-manager", "metes init"]);
    let as_user = doctor(&metes, &["--as", &identity("a")]).await;
    assert!(as_user.iter().any(|it| it["reason"] == "CannotInstall"), "{as_user:?}");

    // `init` needs no metes either.
    metes.join(NewNode::named("rack-1").ready().untainted()).await;
    let names = async |flags: &[&str]| {
        let proposal = json_output(&metes, &[&["init"], flags].concat()).await;
        (
            proposal["classes"].as_array().unwrap().iter().map(|it| it["metadata"]["name"].clone()).collect(),
            proposal["commands"].clone(),
        )
    };
    let (classes, commands): (Vec<_>, _) = names(&["--class=prod", "--class=on-premises=rack"]).await;
    assert_eq!((json!(classes), commands), (json!(["prod", "rack"]), json!(["metes assign node/rack-1 rack"])));
    let mut errors = Vec::new();
    for flag in ["--class=Prod", "--class=beta=prod", "--class=on-premises"] {
        errors.push(metes.fails(&["init", flag]).await);
    }
    assert_all_differ(&errors);
}
