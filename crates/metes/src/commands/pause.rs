//! `metes pause` and `metes resume`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, ConditionType, Controller, ControllerType, Enforcement, PAUSED, keys};
use metes_client::{merge_patch, read_ledger};
use metes_policy::{Classes, handover::Freeze, list, service::Why};
use serde_json::json;

use crate::{
    cluster::{Cluster, Connection, Snapshot, find_class, send, wait},
    report::confirm,
    supervise::controller::is_running,
};

/// The API server loads a changed guard in about a second.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct PauseArgs {
    /// The CloudClass
    class: ClassName,
    /// Why the class is paused. `metes status` shows this text
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    /// The CloudClass
    class: ClassName,
    /// Do not ask before a held move replaces a load balancer. metes asks only on a terminal
    #[arg(short, long)]
    yes: bool,
}

async fn annotate(cluster: &Cluster, name: &ClassName, reason: Option<&str>) -> Result<()> {
    cluster.edit_class(name, json!({"metadata": {"annotations": {keys::PAUSED: reason}}})).await.map(drop)
}

/// Whether the controller has seen the class's annotation, and the guard agrees with it.
fn is_in_force(class: &CloudClass, paused: bool) -> bool {
    class.condition_named(PAUSED).is_some_and(|it| (it.status == "True") == paused)
        && class.is(ConditionType::Programmed)
}

pub(crate) async fn pause(args: PauseArgs, connection: &Connection) -> Result<()> {
    let (cluster, name) = (connection.open().await?, &args.class);
    let classes = cluster.classes().await?;
    let class = find_class(&classes, name)?;
    let resolved = Classes::new(&classes, None);
    if let Some(successor) =
        resolved.successor(name.as_str()).filter(|_| class.status.as_ref().is_none_or(|it| it.nodes == 0))
    {
        bail!("nothing was changed, because class {name} has been handed over; run: metes pause {successor}");
    }
    let Controller { kind, enforcement, .. } = class.spec.controller;
    ensure!(
        (kind, enforcement) != (ControllerType::Direct, Enforcement::Audit),
        "nothing was changed, because only the guard can stop a Direct CCM, and class {name} has enforcement: Audit; \
         first set spec.controller.enforcement to Enforce"
    );
    let earlier = class.annotations().get(keys::PAUSED).cloned();
    let reason =
        args.reason.or(earlier).unwrap_or_else(|| format!("by {} at {:.0}", cluster.user, jiff::Timestamp::now()));
    annotate(&cluster, name, Some(&reason)).await?;
    if is_running(&cluster.client).await? {
        let guarded = async || Ok(is_in_force(&send(cluster.all().get(name.as_str())).await?, true).then_some(()));
        let waited = wait::until(TIMEOUT, "the guard to enforce the pause; see `metes status`", guarded).await;
        waited.with_context(|| format!("class {name} is paused, but only a CCM behind a gateway obeys that so far"))?;
    } else {
        eprintln!("note: no controller is running, so only a CCM behind a gateway, or a native CCM, obeys the pause.");
    }
    eprintln!(
        "Class {name} is paused. No CCM deletes its Nodes, and nothing moves. To end that, run: metes resume {name}"
    );
    Ok(())
}

/// Whether the class's delete lock has paused the class.
async fn is_exhausted(cluster: &Cluster, name: &ClassName) -> Result<bool> {
    let lease = send(cluster.namespaced::<Lease>(keys::NAMESPACE).get_opt(&keys::deletions_lease(name))).await?;
    Ok(lease.is_some_and(|lease| read_ledger(&lease).is_ok_and(|ledger| ledger.is_some_and(|it| it.pauses))))
}

pub(crate) async fn resume(args: ResumeArgs, connection: &Connection) -> Result<()> {
    let (cluster, name) = (connection.open().await?, &args.class);
    let classes = cluster.classes().await?;
    find_class(&classes, name)?;
    let (snapshot, _) = Snapshot::read_if_allowed(&cluster, classes).await?;
    let waits = Why::Held(Freeze::Paused(name.clone()));
    let held = snapshot.services.iter().filter(|service| snapshot.decide(service, &snapshot.classes).why == waits);
    let held: Vec<_> = held.map(|service| service.reference()).collect();
    if !held.is_empty() {
        eprintln!("These Services ask for another class, so their load balancers will be replaced: {}", list(held));
        ensure!(args.yes || confirm("This stops traffic. Continue?")?, "nothing was changed");
    }
    // The ledger goes first, or the controller would pause the class again.
    if is_exhausted(&cluster, name).await? {
        let (leases, patch) = (
            cluster.namespaced::<Lease>(keys::NAMESPACE),
            json!({"metadata": {"annotations": {keys::DELETIONS: null}}}),
        );
        send(merge_patch(&leases, &keys::deletions_lease(name), patch)).await.context("cannot start a new budget")?;
    }
    let has_controller = is_running(&cluster.client).await?;
    let resumed = async || {
        let class: CloudClass = send(cluster.all().get(name.as_str())).await?;
        if is_exhausted(&cluster, name).await? {
            bail!("the CCM has already spent its new budget, so class {name} is paused again; see `metes status`");
        }
        // A controller that has not yet seen the new ledger writes the annotation once more.
        if class.annotations().contains_key(keys::PAUSED) {
            return annotate(&cluster, name, None).await.map(|()| None);
        }
        Ok((!has_controller || is_in_force(&class, false)).then_some(()))
    };
    wait::until(TIMEOUT, "the guard to allow deletions again; see `metes status`", resumed).await?;
    if !has_controller {
        eprintln!(
            "note: no controller is running. If the guard enforces the pause, it does so until a controller runs."
        );
    }
    eprintln!("Class {name} is not paused.");
    Ok(())
}
