//! Runs every command of each runbook as it is written, on a cluster that has the runbook's symptom or task.

use std::collections::VecDeque;

use k8s_openapi::api::apps::v1::Deployment;
use metes_testbed::{
    Metes, NewNode, NewService, NodeExt, UNINITIALIZED_TAINT, identity,
    manual::{blocks, root},
    wait,
};
use serde_json::json;

use crate::support::{world::*, *};

/// The shell blocks of a page that have not been run yet.
struct Runbook(VecDeque<String>);

impl Runbook {
    fn open(name: &str) -> Self {
        Self(blocks(&root().join(format!("docs/runbooks/{name}.md")), "sh").into())
    }

    fn take(&mut self) -> String {
        self.0.pop_front().expect("the runbook has no further step")
    }

    /// Runs the next block, and returns its output. If the block scales the controller, this does what a kubelet would.
    async fn step(&mut self, metes: &mut Metes) -> String {
        let block = self.take();
        let output = sh(metes, &block).await;
        if block.contains("kubectl scale deployment metes-controller") {
            let deployments = kube::Api::<Deployment>::namespaced(metes.admin(), "metes-system");
            match deployments.get("metes-controller").await.unwrap().spec.unwrap().replicas {
                Some(0) => metes.stop_controller().await,
                _ => metes.start_controller(&[]).await,
            }
        }
        output
    }

    async fn steps(&mut self, count: usize, metes: &mut Metes) {
        for _ in 0..count {
            self.step(metes).await;
        }
    }
}

impl Drop for Runbook {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.0.is_empty(), "these steps were not run: {:?}", self.0);
    }
}

/// A Deployment that no kubelet runs, for the commands that edit one.
async fn deployment(metes: &Metes, namespace: &str, name: &str) {
    sh(metes, &format!("kubectl create deployment {name} --namespace {namespace} --image example.com/idle")).await;
}

async fn may_delete_a_foreign_node(metes: &Metes) -> bool {
    let ccm = metes.client_as(&identity("aws"), &[]);
    send(&ccm, "DELETE", "/api/v1/nodes/rack-1", JSON, json!({"dryRun": ["All"]})).await.code == 200
}

#[test]
fn every_runbook_is_run() {
    for page in root().join("docs/runbooks").read_dir().unwrap() {
        let name = page.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        assert!(include_str!("runbooks.rs").contains(&format!("Runbook::open({name:?})")), "no test runs {name}");
    }
}

#[tokio::test]
async fn the_runbooks_for_nodes_and_services_end_their_symptoms() {
    let mut world = World::start().await;
    let metes = &mut world.metes;

    metes.join(NewNode::named("w-1").ready()).await;
    metes.node_in("w-1", "Pending").await;
    let mut runbook = Runbook::open("node-uninitialized");
    assert_mentions(&runbook.step(metes).await, &["Pending", "aws, hetzner"]);
    runbook.steps(2, metes).await;
    metes.node_where("w-1", "untainted", |node| !node.has_taint(UNINITIALIZED_TAINT)).await;

    let strict =
        json!({"nodes": {"deletion": {"maxNodes": 0, "whenExhausted": "Pause"}}, "services": {"default": false}});
    metes.ready_classes(&[("aws", with(default_for("alpha"), strict))]).await;
    metes.join(NewNode::named("aws-2").provider_id("alpha://gone").untainted()).await;
    metes.condition("aws", "Paused", "Paused").await;
    let mut runbook = Runbook::open("node-not-deleted");
    assert_mentions(&runbook.step(metes).await, &["DeletionHeld", "Paused"]);
    runbook.steps(2, metes).await;

    metes.create_service(NewService::named("shop")).await;
    let mut runbook = Runbook::open("service-no-address");
    assert_mentions(&runbook.step(metes).await, &["Unclaimed", "metes assign service/default/shop CLASS"]);
    runbook.steps(2, metes).await;
    wait_until_served(metes, "shop", "aws", &world.aws).await;

    let mut runbook = Runbook::open("pause");
    runbook.step(metes).await;
    metes.condition("aws", "Paused", "Paused").await;
    runbook.steps(3, metes).await;

    let routes = json!({"controller": {"routes": "Enabled"}});
    metes.ready_classes(&[("aws", with(default_for("alpha"), routes.clone()))]).await;
    metes.ready_classes(&[("hetzner", with(class_for("beta"), routes))]).await;
    let mut runbook = Runbook::open("ccm-waits");
    assert_mentions(&runbook.step(metes).await, &["RouteConflict"]);
    runbook.steps(2, metes).await;
    world.becomes_healthy("the runbooks").await;
    world.has_lost_nothing().await;
}

#[tokio::test]
async fn the_runbooks_for_emergencies_lose_nothing() {
    let mut world = World::start().await;
    let metes = &mut world.metes;
    deployment(metes, "metes-system", "metes-controller").await;

    let mut runbook = Runbook::open("guard-off");
    for (steps, is_off) in [(1, true), (1, false), (2, true), (1, false)] {
        runbook.steps(steps, metes).await;
        wait::for_("the guard to follow", async || may_delete_a_foreign_node(metes).await == is_off).await;
    }

    metes.stop_controller().await;
    for name in ["rack-2", "aws-2"] {
        world.aws.add_machine(name).await;
        metes.join(NewNode::named(name).ready()).await;
    }
    let mut runbook = Runbook::open("no-controller");
    assert_mentions(&runbook.step(metes).await, &["NotRunning"]);
    let command = runbook.take();
    let local =
        metes.spawn("controller", &metes.admin_kubeconfig(), &Vec::from_iter(command.split_whitespace().skip(1)));
    metes.node_initialized("aws-2", "aws").await;
    stop(local).await;
    metes.join(NewNode::named("rack-3").ready()).await;
    runbook.step(metes).await;
    assert!(!metes.node("rack-3").await.unwrap().has_taint(UNINITIALIZED_TAINT));
    metes.start_controller(&[]).await;

    sh(metes, "kubectl delete crd cloudclasses.metes.dev --wait=false").await;
    metes.discard();
    doctor_until(metes, &[], "the CRD's deletion", |all| all.iter().any(|it| it["reason"] == "CRDDeleted")).await;
    let mut runbook = Runbook::open("crd-deleted");
    runbook.steps(3, metes).await;
    assert_found(&doctor_findings(metes).await, "CRDDeleted", &[]);
    runbook.steps(3, metes).await;
    world.becomes_healthy("the runbooks").await;
    sync_service(&world.metes, &world.aws, "web").await;
    world.has_lost_nothing().await;
}

#[tokio::test]
async fn the_runbooks_for_planned_changes_lose_nothing() {
    let mut world = World::start().await;
    let World { metes, aws, hetzner, ccms, .. } = &mut world;
    let first = aws.load_balancer("default", "web").await.unwrap();
    let command = aws.ccm_command();
    let run_as_new = |metes: &Metes, class| {
        let flags =
            [&["run", "--class", class, "--"], &as_strs(&command)[..], &["--secure-port=0", "--leader-elect=false"]];
        metes.spawn("run", &metes.kubeconfig_as(&identity("aws-2"), &[]), &flags.concat())
    };

    deployment(metes, "kube-system", "ccm-aws").await;
    let mut runbook = Runbook::open("rotate-identity");
    runbook.steps(3, metes).await;
    stop(ccms.remove(0)).await;
    let _rotated = run_as_new(metes, "aws");
    runbook.step(metes).await;
    metes.condition("aws", "Programmed", "Programmed").await;
    sync_service(metes, aws, "web").await;
    let old = metes.client_as(&identity("aws"), &[]);
    send(&old, "DELETE", "/api/v1/nodes/aws-1", JSON, json!({"dryRun": ["All"]})).await.refused_by_guard();

    let mut runbook = Runbook::open("handover");
    runbook.steps(2, metes).await;
    let _renamed = run_as_new(metes, "aws-eu");
    runbook.step(metes).await;
    sync_service(metes, aws, "web").await;
    assert_eq!(aws.load_balancers().await, [first]);
    metes.grant_ccm(&identity("hetzner-new")).await;
    metes.ready_classes(&[("hetzner-new", class_for("beta"))]).await;
    let new_install = run(metes, "hetzner-new", hetzner, &[]);
    let address = hetzner.load_balancer("default", "api").await.unwrap().address;
    deployment(metes, "kube-system", "ccm-hetzner").await;
    runbook.steps(2, metes).await;
    assert_eq!(wait_until_served(metes, "api", "hetzner-new", hetzner).await, address);
    drop(new_install);
}

#[tokio::test]
async fn the_runbooks_for_leaving_a_cloud_leave_nothing_behind() {
    let mut world = World::start().await;
    let World { metes, aws, hetzner, ccms, .. } = &mut world;
    patch_service(metes, "api", json!({"spec": {"selector": {"app": "api"}}})).await;
    let mut runbook = Runbook::open("move-service");
    runbook.steps(2, metes).await;
    wait_until_served(metes, "api-aws", "aws", aws).await;
    assert!(hetzner.load_balancer("default", "api").await.is_some(), "both load balancers exist for a while");
    runbook.step(metes).await;
    assert_eq!(hetzner.load_balancers().await, []);

    metes.create_service(NewService::named("old").label("metes.dev/class", "hetzner")).await;
    wait_until_served(metes, "old", "hetzner", hetzner).await;
    let binding = format!("grant:testbed:ccm:{}", identity("hetzner"));
    sh(metes, &format!("kubectl get clusterrolebinding {binding} -o yaml > hetzner-ccm.yaml")).await;
    let mut runbook = Runbook::open("retire-account");
    assert_mentions(&runbook.step(metes).await, &["hetzner-1", "default/old"]);
    runbook.steps(3, metes).await;
    stop(ccms.remove(1)).await;
    runbook.steps(2, metes).await;
    assert_eq!((hetzner.load_balancers().await, metes.nodes().await.len()), (vec![], 2));

    // The rack's class is deleted twice: by mistake, and then for good.
    let mut runbook = Runbook::open("class-stuck");
    sh(metes, "kubectl delete cloudclass on-premises --wait=false").await;
    assert_mentions(&runbook.step(metes).await, &["Terminating", "node/rack-1"]);
    runbook.step(metes).await;
    metes.node_owned("rack-1", "rack").await;
    metes.ready_classes(&[("lab", json!({"controller": {"type": "None"}})), ("gone", json!({}))]).await;
    metes.ok(&["assign", "node/rack-1", "lab"]).await;
    let mut service = NewService::named("leaked").label("metes.dev/class", "gone").build();
    service.metadata.finalizers = Some(vec![STOCK_FINALIZER.into()]);
    services(metes.admin()).create(&Default::default(), &service).await.unwrap();
    metes.event("Service", "leaked", "Owned").await;
    sh(metes, "kubectl delete cloudclass/lab cloudclass/gone service/leaked --wait=false").await;
    runbook.steps(2, metes).await;
    wait::for_("the classes to go", async || metes.classes().list(&Default::default()).await.unwrap().items.len() == 2)
        .await;
}
