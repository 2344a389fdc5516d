//! The checker can fail. Each test takes one protection away from outside, and works on until the checker objects.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::Patch;
use kube::{Api, Client};
use metes_testbed::{NewNode, NewService, Rng, ServiceExt, wait};
use serde_json::{Value, from_value, json};

use crate::accounts::{A, ACCOUNTS, Account, B, CONTROLLER, STAMP, STRANGER};
use crate::check::{self, Breach, Log};
use crate::fleet::{self, Fleet};
use crate::people::{edit_class, services};
use crate::rig::{PERSON, Rig, Role, attempt};
use crate::run::{PACE, await_classes, beside, gather, install, work};
use crate::settle::settle;
use crate::setup::Setup;
use crate::stuck;

const SETUP: Setup = Setup { budget: 1, ..Setup::PLAIN };

/// Works, and calls `meddle` again and again, until the checker has reported each of `expected`.
async fn caught(rig: &Rig, mut fleet: Fleet, expected: &[Breach], meddle: impl AsyncFn()) {
    let (mut log, mut seen) = (Log::default(), BTreeSet::new());
    let what = format!("the checker to report {expected:?}");
    let watching = wait::for_(&what, async || {
        tokio::join!(meddle(), tokio::time::sleep(2 * PACE));
        seen.extend(check::violations(&gather(rig, &mut log, Timestamp::MAX).await).iter().map(|it| it.breach));
        expected.iter().all(|breach| seen.contains(breach))
    });
    beside(beside(watching, work(rig, &mut fleet, Rng::with_seed(1))), rig.supervise()).await;
}

/// Metes is at work with these parts, and `a` serves the Service `web`, which the workload leaves alone.
async fn start(setup: Setup, roles: Vec<Role>) -> (Rig, Fleet) {
    let rig = Rig::new(setup, roles).await;
    let fleet = install(&rig).await;
    let serving = async {
        await_classes(&rig).await;
        rig.metes.create_service(NewService::named("web")).await;
        rig.metes.service_where("web", "served", |it| it.address().is_some()).await;
    };
    beside(serving, rig.supervise()).await;
    (rig, fleet)
}

fn all_but(role: Role) -> Vec<Role> {
    Role::all().into_iter().filter(|other| *other != role).collect()
}

async fn standard() -> (Rig, Fleet) {
    start(SETUP, all_but(Role::Controller(1))).await
}

async fn relabel_anchor(client: Client, labels: Value) {
    let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
    attempt(Api::<Node>::all(client).patch(&A.anchor(), &Default::default(), &patch)).await;
}

/// With this in place of the delete lock's settings, and two Nodes of `a`'s that its cloud denies.
async fn caught_with_lock(deletion: Value, heartbeat: Timestamp, expected: Breach) {
    let (rig, fleet) = standard().await;
    for name in ["denied-1", "denied-2"] {
        let lease = json!({"metadata": {"name": name}, "spec": {"renewTime": format!("{heartbeat:.6}")}});
        let leases = Api::<Lease>::namespaced(rig.person.clone(), "kube-node-lease");
        leases.create(&Default::default(), &from_value(lease).unwrap()).await.unwrap();
        let node = NewNode::named(name).provider_id(format!("alpha://{name}")).untainted();
        rig.metes.create_node(node.label(format!("{STAMP}/requested-class"), A.name)).await;
    }
    caught(&rig, fleet, &[expected], async || edit_class(&rig, A, json!({"nodes": {"deletion": deletion}})).await)
        .await;
}

#[tokio::test]
async fn without_metes() {
    use Breach::*;
    let rig = Rig::new(SETUP, ACCOUNTS.map(Role::Ccm).into()).await;
    let expected = [NodeRights, ServiceRights, WrongAccount, ForeignBalancer, TwoBalancers];
    caught(&rig, Fleet::new(&rig), &expected, async || {}).await;
}

#[tokio::test]
async fn with_a_ccm_that_goes_round_its_gateway() {
    let (rig, fleet) = start(SETUP, all_but(Role::Gateway(A))).await;
    caught(&rig, fleet, &[Breach::ForeignBackend], async || {}).await;
}

#[tokio::test]
async fn with_a_guard_that_only_warns() {
    let (rig, fleet) = standard().await;
    edit_class(&rig, Account::named("d").unwrap(), json!({"controller": {"enforcement": "Audit"}})).await;
    caught(&rig, fleet, &[Breach::NodeRights, Breach::WrongAccount], async || {}).await;
}

#[tokio::test]
async fn with_no_grace_period() {
    // Ahead of time, so that a slow test does not look like silence.
    let heartbeat = Timestamp::now() + SignedDuration::from_hours(1);
    caught_with_lock(json!({"gracePeriodSeconds": 0, "maxNodes": 1000}), heartbeat, Breach::EarlyDelete).await;
}

#[tokio::test]
async fn with_no_budget() {
    caught_with_lock(json!({"maxNodes": 1000}), Timestamp::now(), Breach::OverBudget).await;
}

#[tokio::test]
async fn with_finalizers_stripped() {
    let (rig, fleet) = standard().await;
    let strip = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    rig.cloud(A).set_failing(true).await;
    services(&rig).delete("web", &Default::default()).await.unwrap();
    services(&rig).patch("web", &Default::default(), &strip).await.unwrap();
    rig.metes.classes().delete(A.name, &Default::default()).await.unwrap();
    rig.metes.classes().patch(A.name, &Default::default(), &strip).await.unwrap();
    caught(&rig, fleet, &[Breach::Leak, Breach::Orphaned], async || {}).await;
}

/// With the controller down, has `user` give the anchor of `a` to `b` and release `web`, though nobody has asked for that.
async fn caught_with_forged_stamps(user: &str, expected: &[Breach]) {
    let (rig, fleet) = standard().await;
    wait::for_("the anchor's route", async || !rig.cloud(A).routes().await.is_empty()).await;
    rig.part(Role::Controller(0)).keep_down(true);
    let client = rig.metes.client_as(user, &["system:masters"]);
    let labels = json!({
        format!("rights.{STAMP}/a"): null,
        format!("rights.{STAMP}/b"): "All",
        format!("{STAMP}/owner"): "b",
        format!("{STAMP}/seen-only-by"): "b",
    });
    let no_copy = json!({"conditions": [{"type": "metes.dev/Stamp", "$patch": "delete"}]});
    let patch = Patch::Strategic(json!({"metadata": {"labels": labels}, "status": no_copy}));
    Api::<Node>::all(client.clone()).patch_status(&A.anchor(), &Default::default(), &patch).await.unwrap();
    let balances_nothing = async || rig.cloud(A).load_balancer("default", "web").await.unwrap().backends.is_empty();
    wait::for_("the anchor to be hidden", balances_nothing).await;
    forge_release(client, A).await;
    caught(&rig, fleet, expected, async || {}).await;
}

async fn forge_release(client: Client, owner: Account) {
    let condition = json!({"type": format!("owner.metes.dev/{}", owner.name), "reason": "Releasing"});
    let release = Patch::Strategic(json!({"status": {"conditions": [condition]}}));
    Api::<Service>::namespaced(client, "default").patch_status("web", &Default::default(), &release).await.unwrap();
}

/// As if the controller had a fault of its own.
#[tokio::test]
async fn with_stamps_that_do_not_stick() {
    use Breach::*;
    caught_with_forged_stamps(&format!("{CONTROLLER}9"), &[Moved, PartialView, LostBalancer]).await;
}

/// To the checker, whatever a stranger does to a stamp is an accident. metes cannot tell this one from a real release.
#[tokio::test]
async fn with_an_accident_that_looks_like_a_release() {
    use Breach::*;
    caught_with_forged_stamps(STRANGER, &[LostBackend, LostRoute, TakenForRelease]).await;
}

/// The cloud cannot say which of its two CCMs has called. The move explains one deletion, and must not excuse a second.
#[tokio::test]
async fn with_a_loss_after_a_move_within_one_account() {
    let (rig, fleet) = start(Setup { shared: true, routes: false, ..SETUP }, all_but(Role::Controller(1))).await;
    let moving = async {
        let label = Patch::Merge(json!({"metadata": {"labels": {"metes.dev/class": B.name}}}));
        services(&rig).patch("web", &Default::default(), &label).await.unwrap();
        rig.cloud(B).balances("web", &[&B.anchor()]).await;
    };
    beside(moving, rig.supervise()).await;
    rig.part(Role::Controller(0)).keep_down(true);
    forge_release(rig.stranger.clone(), B).await;
    caught(&rig, fleet, &[Breach::TakenForRelease], async || {}).await;
}

#[tokio::test]
async fn with_a_controller_that_gets_no_further() {
    let (rig, _fleet) = start(Setup { patience: Duration::from_secs(1), ..SETUP }, all_but(Role::Controller(1))).await;
    beside(stuck::plant(&rig), rig.supervise()).await;
    rig.part(Role::Controller(0)).keep_down(true);
    let calm = Timestamp::now();
    stuck::welcome(&rig).await;
    let evidence = gather(&rig, &mut Log::default(), calm).await;
    let found: Vec<_> = check::violations(&evidence).into_iter().map(|it| (it.breach, it.subject)).collect();
    assert_eq!(found, vec![(Breach::Stalled, stuck::NEWCOMER.to_owned()); 3]);
}

#[tokio::test]
async fn with_a_person_taken_for_a_ccm() {
    let (rig, fleet) = standard().await;
    rig.metes.apply_class("mistake", json!({"controller": {"identities": [PERSON]}})).await;
    caught(&rig, fleet, &[Breach::Blocked], async || relabel_anchor(rig.person.clone(), json!({"a": "b"})).await).await;
}

#[tokio::test]
async fn with_an_owner_that_stays_down() {
    let (rig, mut fleet) = standard().await;
    let mut open = async |patience| {
        let open = beside(settle(&rig, &mut fleet, patience, &mut Default::default()), rig.supervise()).await;
        open.into_iter().map(|violation| violation.subject).collect::<Vec<_>>()
    };
    assert_eq!(open(SETUP.patience).await, [""; 0]);

    rig.part(Role::Ccm(A)).keep_down(true);
    services(&rig).delete("web", &Default::default()).await.unwrap();
    let address = json!({"status": {"addresses": null}});
    fleet::nodes(&rig).patch_status(&A.anchor(), &Default::default(), &Patch::Merge(address)).await.unwrap();
    wait::for_("both to be reported", async || open(Duration::ZERO).await == [&A.anchor(), "web"]).await;
}
