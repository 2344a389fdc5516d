//! `metes handover`, with stock CCMs that share one account.

use metes_testbed::{
    Cloud, Counts, LoadBalancer, Metes, NewNode, NewService, NodeExt, Process, Route, ServiceExt, Signal, identity,
    wait,
};
use serde_json::{Value, json};

use crate::support::{
    world::{IMPATIENT, run, sh},
    *,
};

const ROUTES: &[&str] = &["--cluster-cidr=10.244.0.0/16"];
const NODES: [&str; 3] = ["w-1", "w-2", "w-3"];
const SERVICES: [&str; 3] = ["by-class", "by-default", "by-label"];

fn spec() -> Value {
    with(default_for("alpha"), json!({"controller": {"provider": "alpha", "routes": "Enabled"}}))
}

struct Account {
    cloud: Cloud,
    before: (Vec<LoadBalancer>, Vec<Route>),
}

impl Account {
    /// Class `old` with three Nodes, their routes and three Services. Its CCM has every habit that could lose those.
    async fn start(metes: &Metes) -> (Self, Process) {
        let cloud = Cloud::start(metes, "alpha", "shared").await;
        cloud.set_habits(json!({"deletesOnEvent": true, "sweeps": true}));
        metes.ready_classes(&[("old", spec())]).await;
        let ccm = run(metes, "old", &cloud, ROUTES);
        for (index, name) in NODES.into_iter().enumerate() {
            cloud.add_machine(name).await;
            let node = NewNode::named(name).pod_cidr(format!("10.244.{index}.0/24")).ready();
            metes.create_node(if index == 0 { node.label(REQUESTED_CLASS, "old") } else { node }).await;
            metes.node_initialized(name, "old").await;
        }
        metes.create_service(NewService::named("by-class").class("metes.dev/old")).await;
        metes.create_service(NewService::named("by-default")).await;
        metes.create_service(NewService::named("by-label").label("metes.dev/class", "old")).await;
        for name in SERVICES {
            wait_until_served(metes, name, "old", &cloud).await;
            cloud.balances(name, &NODES).await;
        }
        wait::for_("the routes", async || cloud.routes().await.len() == NODES.len()).await;
        cloud.record_changes().await;
        let before = (cloud.load_balancers().await, cloud.routes().await);
        (Self { cloud, before }, ccm)
    }

    /// Checks that `class` serves everything, and that no address, backend or route was missing at any time.
    async fn is_intact_under(&self, metes: &Metes, class: &str) {
        for name in SERVICES {
            wait_until_served(metes, name, class, &self.cloud).await;
            sync_service(metes, &self.cloud, name).await;
        }
        for name in NODES {
            assert_eq!(metes.node_owned(name, class).await.rights(class), Some("All"));
        }
        assert_eq!((self.cloud.load_balancers().await, self.cloud.routes().await), self.before);
        assert_eq!(self.cloud.counts().await, Counts { created: 3, deleted: 0 });
        let changes = self.cloud.changes().await;
        assert!(!changes.is_empty() && changes.iter().all(|it| it.nodes.len() == NODES.len()), "{changes:#?}");
        assert!(self.cloud.calls().await.iter().all(|call| call.op != "DeleteRoute"));
    }
}

#[tokio::test]
async fn a_renamed_class_keeps_everything_and_its_old_name_keeps_working() {
    let metes = metes().await;
    let (account, old) = Account::start(&metes).await;
    let plan = json_output(&metes, &["handover", "old", "new", "--dry-run"]).await;
    assert_eq!((&plan["renames"], &plan["nodes"]), (&json!(true), &json!(NODES)));
    assert!(metes.classes().get_opt("new").await.unwrap().is_none());

    metes.ok(&["handover", "old", "new"]).await;
    assert!(!old.wait().await.success(), "the old CCM is stopped");
    assert!(metes.classes().get_opt("old").await.unwrap().is_none());
    metes.ok(&["handover", "old", "new"]).await;
    assert_mentions(&metes.fails(&["assign", "node/w-1", "old"]).await, &["use class new"]);
    let command = account.cloud.ccm_command();
    let flags =
        [&["run", "--class=new", "--"], &as_strs(&command)[..], ROUTES, &["--secure-port=0", "--leader-elect=false"]]
            .concat();
    let _new = metes.spawn("run-new", &metes.kubeconfig_as(&identity("old"), &[]), &flags);
    account.is_intact_under(&metes, "new").await;
    wait_for_more_calls(&account.cloud, "ListRoutes", 2).await;
    doctor_until(&metes, IMPATIENT, "health", <[Value]>::is_empty).await;

    // Git still has the old class, and brings it back.
    metes.apply_class("old", spec()).await;
    metes.condition("old", "Ready", "HandedOver").await;
    assert_mentions(&metes.fails(&["pause", "old"]).await, &["metes pause new"]);
    account.is_intact_under(&metes, "new").await;
    metes.create_service(NewService::named("late").class("metes.dev/old")).await;
    wait_until_served(&metes, "late", "new", &account.cloud).await;
    services(metes.admin()).delete("by-class", &Default::default()).await.unwrap();
    wait::for_("the cleanup", async || metes.service("default", "by-class").await.is_none()).await;
    assert_eq!(account.cloud.counts().await.deleted, 1);
}

#[tokio::test]
async fn a_handover_to_a_running_install_waits_for_both_ccms_can_be_run_again_and_can_be_reversed() {
    let metes = metes().await;
    let (account, old) = Account::start(&metes).await;
    metes.ready_classes(&[("new", spec())]).await;
    let new = run(&metes, "new", &account.cloud, ROUTES);
    metes.condition("new", "Serving", "Serving").await;
    let owners = async || {
        let service = metes.service("default", "by-class").await.unwrap();
        [metes.node("w-1").await.unwrap().owner().unwrap(), service.stamp().unwrap().0].map(str::to_owned)
    };
    let interrupted = async || metes.fails(&["handover", "old", "new", "--timeout=2s"]).await;

    old.signal(Signal::STOP);
    new.signal(Signal::STOP);
    assert_mentions(&interrupted().await, &["metes handover old new"]);
    assert_eq!(owners().await, ["old", "old"], "the old gateway has not confirmed that it has stopped");
    assert_found(&doctor_findings(&metes).await, "HandoverUnfinished", &["cloudclass/old"]);
    old.signal(Signal::CONT);
    wait::for_("the Nodes to move", async || !interrupted().await.is_empty() && owners().await[0] == "new").await;
    assert_eq!(owners().await, ["new", "old"], "the new CCM has not been sent its Nodes");
    new.signal(Signal::CONT);
    metes.ok(&["handover", "old", "new"]).await;
    account.is_intact_under(&metes, "new").await;
    assert!(status_finding(&metes, "cloudclass/old", "HandedOver").await.is_some());
    doctor_until(&metes, IMPATIENT, "the advice to restart", |all| all.len() == 1 && all[0]["reason"] == "RoutesOff")
        .await;

    old.wait().await;
    assert!(!run(&metes, "old", &account.cloud, ROUTES).wait().await.success(), "it would wait for ever");
    metes.ok(&["handover", "new", "old"]).await;
    let _old = run(&metes, "old", &account.cloud, ROUTES);
    account.is_intact_under(&metes, "old").await;
    wait_for_more_calls(&account.cloud, "ListRoutes", 2).await;
    account.is_intact_under(&metes, "old").await;
}

#[tokio::test]
async fn without_a_handover_a_new_install_replaces_the_load_balancers() {
    let metes = metes().await;
    let (account, _old) = Account::start(&metes).await;
    metes.ready_classes(&[("new", spec())]).await;
    let _new = run(&metes, "new", &account.cloud, &[]);
    metes.ok(&["assign", "service/by-label", "new"]).await;
    assert_ne!(wait_until_served(&metes, "by-label", "new", &account.cloud).await, account.before.0[2].address);
    assert_mentions(&metes.fails(&["assign", "service/by-class", "new"]).await, &["loadBalancerClass"]);
}

#[tokio::test]
async fn a_handover_that_would_lose_something_or_leads_to_another_account_changes_nothing() {
    let metes = metes().await;
    let old = json!({"nodes": {"observe": {"classes": ["rack"]}}, "services": {"moves": "RequireApproval"}});
    let (old, rack) =
        (with(spec(), old), json!({"controller": {"type": "None"}, "nodes": {"match": [{"name": "rack-*"}]}}));
    metes
        .ready_classes(&[("old", old.clone()), ("new", old.clone()), ("rack", rack), ("other", class_for("beta"))])
        .await;
    let region = "topology.kubernetes.io/region";
    for (name, class, place) in [("w-1", "old", "eu"), ("w-2", "new", "us")] {
        let node = NewNode::named(name).provider_id(format!("alpha://{name}")).untainted();
        metes.create_node(node.label(region, place).label(REQUESTED_CLASS, class)).await;
        metes.node_owned(name, class).await;
    }
    metes.create_node(NewNode::named("rack-1").untainted()).await;
    for (name, owner, unapproved) in [("web", "old", "other"), ("api", "other", "old")] {
        let mut service = NewService::named(name).label("metes.dev/class", owner).build();
        service.metadata.finalizers = Some(vec![STOCK_FINALIZER.into()]);
        services(metes.admin()).create(&Default::default(), &service).await.unwrap();
        metes.service_where(name, "owned", |it| it.stamp().is_some()).await;
        patch_service(&metes, name, labels("metes.dev/class", Some(unapproved))).await;
    }
    metes.node_owned("rack-1", "rack").await;

    for (change, mention) in [
        (json!({}), "--same-account"),
        (json!({"controller": {"provider": "beta"}}), "spec.controller.provider"),
        (json!({"controller": {"routes": "Disabled"}}), "spec.controller.routes"),
        (json!({"controller": {"type": "Direct"}}), "spec.controller.type"),
        (json!({"services": {"moves": "Automatic"}}), "metes assign service/default/api other"),
        (json!({"nodes": {"providerIDs": ["alpha://w-2"]}}), "node/w-1"),
        (json!({"nodes": {"providerIDs": null}}), "no new Nodes"),
        (json!({"nodes": {"observe": null}}), "node/rack-1"),
        (json!({"services": {"moves": "Automatic"}}), "metes assign service/default/web old"),
        (json!({"services": {"allowedNamespaces": {"matchLabels": {"a": "b"}}}}), "allowedNamespaces"),
    ] {
        metes.apply_class("new", with(old.clone(), change)).await;
        assert_mentions(&metes.fails(&["handover", "old", "new"]).await, &[mention]);
    }
    metes.apply_class("new", old).await;
    sh(&metes, "metes pause new").await;
    let refusal = metes.fails(&["handover", "old", "new", "--same-account"]).await;
    assert!(refusal.contains("metes resume new") && !refusal.contains("node/"), "{refusal}");
    assert_mentions(&metes.fails(&["handover", "absent", "new"]).await, &["absent"]);
    assert!(metes.classes().get("new").await.unwrap().data["spec"]["formerNames"].is_null());

    sh(&metes, "metes resume new").await;
    let (status, screen) = metes.cli_on_terminal(&["handover", "old", "new", "--same-account"], "n\n").await;
    assert!(!status.success() && screen.contains("[y/N]"), "{screen}");
    assert_eq!(metes.node("w-1").await.unwrap().owner(), Some("old"));
    assert_mentions(
        &metes.ok(&["handover", "old", "new", "--same-account", "-o", "json"]).await,
        &["No CCM of class new"],
    );
    assert_eq!(metes.service("default", "web").await.unwrap().stamp(), Some(("new", "Owned")));

    // The new class is replaced from a file without formerNames. `w-1` still asks for the old class.
    sh(&metes, "kubectl patch cloudclass new --type merge -p 'spec: {formerNames: null}'").await;
    let found = doctor(&metes, &[]).await;
    assert_eq!(
        found.iter().find(|it| it["reason"] == "HandoverUnfinished").unwrap()["fix"],
        "metes handover old CLASS  # CLASS is one of: new, other"
    );
    metes.ok(&["handover", "old", "new"]).await;
}

#[tokio::test]
async fn a_handover_between_direct_classes_must_keep_excluding_the_same_nodes() {
    let metes = metes().await;
    let direct = |foreign| json!({"controller": {"type": "Direct"}, "services": {"foreignNodes": foreign}});
    metes.ready_classes(&[("old", direct("Exclude")), ("new", direct("Keep"))]).await;
    assert_mentions(&metes.fails(&["handover", "old", "new"]).await, &["spec.services.foreignNodes"]);
    // The guard is all that could stop this class's CCM.
    metes.apply_class("new", with(direct("Keep"), json!({"controller": {"enforcement": "Audit"}}))).await;
    assert_mentions(&metes.fails(&["pause", "new"]).await, &["Audit", "Enforce"]);
}
