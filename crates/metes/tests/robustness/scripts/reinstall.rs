//! `metes uninstall` while the CCMs run, and then a new install. No load balancer, backend or route may go.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use metes_testbed::{Link, Moment, NodeExt, Process, ServiceExt, Signal, Trouble, wait};
use serde_json::json;

use super::{CONTROLLER, Stage, play, stop};
use crate::accidents::Subject;
use crate::accounts::{A, ACCOUNTS, B, D, N, REMOVER};
use crate::rig::{Rig, Role};
use crate::run::install_metes;
use crate::setup::Setup;

/// Longer than any fixed wait that an uninstall could mistake for a gateway's acknowledgement.
const LAG: Duration = Duration::from_secs(5);

#[tokio::test]
async fn an_uninstall_that_is_killed_at_each_write_loses_nothing() {
    play("uninstall", Setup::PLAIN, async |stage| {
        let (rig, link) = (stage.rig, prepare(stage.rig).await);
        // One gateway is late to see its class go, while it sees each change to Nodes and Services at once.
        let lagging = rig.part(Role::Gateway(A)).link.as_ref().unwrap();
        lagging.set(Some(Trouble::Stall("GET /apis/metes.dev")));
        let catching_up = async {
            let is_gone = async || Subject::Class.list(rig).await.is_none_or(|it| it.is_empty()).then_some(());
            wait::within(Duration::from_secs(180), "the classes to go", is_gone).await;
            tokio::time::sleep(LAG).await;
            lagging.set(None);
        };
        let stops = tokio::join!(uninstall_by_steps(rig, &link), catching_up).0;
        println!("uninstall was killed {stops} times");
        assert!(stops > 2 * ACCOUNTS.len(), "the uninstall was killed only {stops} times");
        install_again(stage).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "waits 40 s for the heartbeat of a dead gateway to age"]
async fn gateways_that_are_killed_as_they_acknowledge_an_uninstall_lose_nothing() {
    play("acknowledgement", Setup::PLAIN, async |stage| {
        let (rig, link) = (stage.rig, prepare(stage.rig).await);
        // A gateway's only write in an uninstall is the acknowledgement, on its heartbeat Lease.
        let killing = async |account, moment| {
            let (role, lease) = (Role::Gateway(account), format!("/leases/{}.gateway", account.name));
            let link = rig.part(role).link.as_ref().unwrap();
            link.stop_at(moment, move |line, _| line.ends_with(&lease));
            wait::until("the acknowledgement", async || link.stopped_at()).await;
            stop(rig, role).await;
            link.resume();
            rig.part(role).keep_down(false);
        };
        let process = uninstall(rig, &link);
        tokio::join!(killing(A, Moment::Before), killing(B, Moment::After));
        wait::within(Duration::from_secs(120), "the uninstall", async || (!process.is_running()).then_some(())).await;
        assert!(process.wait().await.success());
        install_again(stage).await;
    })
    .await;
}

/// Stops what must not run without metes: the controller, and the `Direct` CCM, which only the guard holds.
async fn prepare(rig: &Rig) -> Link {
    rig.metes.discard();
    stop(rig, CONTROLLER).await;
    stop(rig, Role::Ccm(D)).await;
    Link::start(&rig.metes, REMOVER, &["system:masters"]).await
}

fn uninstall(rig: &Rig, link: &Link) -> Process {
    rig.metes.spawn("uninstall", link.kubeconfig(), &["uninstall", "--force"])
}

/// Runs the command again and again, as a person would after an interruption. Each run is killed at the first write that
/// no earlier run has got past. Returns how many were killed.
async fn uninstall_by_steps(rig: &Rig, link: &Link) -> usize {
    let mut passed = HashSet::new();
    for (stops, moment) in [Moment::Before, Moment::After].into_iter().cycle().enumerate() {
        let known = passed.clone();
        link.stop_at(moment, move |line, _| !line.ends_with("reviews") && !known.contains(line));
        let process = uninstall(rig, link);
        let outcome = async || link.stopped_at().map(Some).or((!process.is_running()).then_some(None));
        let Some(line) = wait::until("the next write of the uninstall", outcome).await else {
            assert!(process.wait().await.success(), "the uninstall cannot go on after {stops} stops");
            return stops;
        };
        process.signal(Signal::KILL);
        process.wait().await;
        rig.note(format!("uninstall is killed {moment:?} {line}"));
        passed.extend((moment == Moment::After).then_some(line));
    }
    unreachable!("the cycle has no end")
}

async fn install_again(stage: &mut Stage<'_>) {
    let rig = stage.rig;
    assert!(rig.metes.nodes().await.iter().all(|node| node.state().is_none()), "a Node has kept its stamp");
    assert_eq!(rig.metes.service("default", "classed").await.unwrap().stamp(), None);
    finish_namespace(rig).await;
    install_metes(rig).await;
    for role in [CONTROLLER, Role::Ccm(D)] {
        rig.part(role).keep_down(false);
    }
    // The uninstall has taken a finalizer that only a fresh sync puts back. The other CCMs run on from before.
    super::restart(rig, A, "classed").await;
    stage.settle().await;
    // A new Service shows that those other CCMs serve again.
    for account in [B, N] {
        let late = metes_testbed::NewService::named(&format!("late-{}", account.name));
        rig.metes.create_service(late.class(format!("metes.dev/{}", account.name))).await;
    }
}

/// Does the work of kube-controller-manager, which the test's cluster lacks, on the namespace that was deleted.
async fn finish_namespace(rig: &Rig) {
    let namespaces = Api::<Namespace>::all(rig.metes.admin());
    let Some(namespace) = namespaces.get_opt("metes-system").await.unwrap() else { return };
    if namespace.metadata.deletion_timestamp.is_some() {
        Subject::Lease.api(rig).delete_collection(&Default::default(), &Default::default()).await.unwrap();
        let finished = Namespace { spec: Some(serde_json::from_value(json!({})).unwrap()), ..namespace };
        namespaces.replace_subresource("finalize", "metes-system", &Default::default(), &finished).await.unwrap();
    }
}
