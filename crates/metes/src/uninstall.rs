//! `metes uninstall`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use metes_api::{CloudClass, ConditionType, ControllerType, keys};
use metes_client::timed;
use metes_policy::{list, node::Stamp};
use serde::Serialize;
use serde_json::json;

use crate::{
    connect::{Cluster, Connection, plain},
    controller,
    output::{Format, print},
    setup::{self, Object, account, manifest, rights, workloads},
    snapshot::Snapshot,
    wait,
};

/// A Deployment's pods have 30 s to end, and a Lease that was not given up another 30.
const STOP_TIMEOUT: Duration = Duration::from_secs(90);
/// For a gateway's watch to show it that its class is gone. Before that it would show its CCM the Nodes vanishing.
const GATEWAY_NOTICE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Go on although several CCMs run, or a load balancer would leak
    #[arg(long)]
    force: bool,
    /// Say what would become unsafe, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print what becomes unsafe, for a program to read
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct Risk {
    /// Whether it takes `--force`.
    blocks: bool,
    message: String,
}

fn risks(snapshot: &Snapshot, protections: &[String]) -> Vec<Risk> {
    let runs = |class: &&CloudClass| {
        class.spec.controller.kind == ControllerType::Direct || class.is(ConditionType::Connected)
    };
    let running: Vec<_> = snapshot.class_objects.iter().filter(runs).map(ResourceExt::name_any).collect();
    let gated: Vec<_> = snapshot
        .class_objects
        .iter()
        .filter(|class| class.is(ConditionType::Connected))
        .map(ResourceExt::name_any)
        .collect();
    let balanced: Vec<_> =
        snapshot.services.iter().filter(|service| service.stamp.is_some() && service.has_cleanup()).collect();
    let owners: BTreeSet<_> =
        balanced.iter().filter_map(|service| Some(service.stamp.as_ref()?.owner.as_str())).collect();
    // The one CCM that is left serves every unclassed Service, and knows only its own cloud's load balancers.
    let heir = running.first().map(String::as_str).or(owners.first().copied().filter(|_| owners.len() == 1));
    let leaks = balanced.iter().filter(|service| {
        service.finalizers.iter().any(|name| name == keys::CLEANUP_FINALIZER)
            || service.stamp.as_ref().is_some_and(|stamp| stamp.releasing || Some(stamp.owner.as_str()) != heir)
    });
    let leaks: Vec<_> = leaks.map(|service| format!("{}/{}", service.namespace, service.name)).collect();
    let is_foreign = |owner: Option<&str>| heir.is_none_or(|heir| owner != Some(heir));
    let exposed = snapshot
        .nodes
        .iter()
        .filter(|node| is_foreign(Stamp::read(node.labels.iter()).owner.as_ref().map(|it| it.as_str())));
    let exposed: Vec<_> = exposed.map(|node| &node.name).collect();

    let risk = |applies: bool, blocks, message: String| applies.then_some(Risk { blocks, message });
    let found = [
        risk(
            running.len() > 1,
            true,
            format!(
                "The CCMs of {} still run (a Direct one is taken to), and would delete each other's Nodes. Stop all but one.",
                list(&running)
            ),
        ),
        risk(
            !leaks.is_empty(),
            true,
            format!(
                "The load balancers of {} would leak. Delete those Services, or assign them to the CCM that stays.",
                list(&leaks)
            ),
        ),
        risk(
            !exposed.is_empty(),
            false,
            format!(
                "The CCM of {} could delete the Nodes {} whenever they are not Ready.",
                heir.unwrap_or("any class"),
                list(&exposed)
            ),
        ),
        risk(
            !gated.is_empty(),
            false,
            format!(
                "The gateways of {} stop serving. Start a CCM that stays without one: metes inject --undo",
                list(&gated)
            ),
        ),
        risk(!protections.is_empty(), false, format!("The policies {} of `metes protect` go too.", list(protections))),
    ];
    found.into_iter().flatten().collect()
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let snapshot = Snapshot::read(&cluster, cluster.classes_if_installed().await?).await?;
    let policies = Api::<ValidatingAdmissionPolicy>::all(cluster.client.clone());
    let all = timed(policies.list_metadata(&ListParams::default())).await.map_err(plain)?;
    let protections: Vec<_> =
        all.iter().map(ResourceExt::name_any).filter(|name| name.ends_with(".protect.metes.dev")).collect();
    let risks = risks(&snapshot, &protections);
    print(&match args.output {
        Some(format) => format.render(&risks)?,
        None => risks
            .iter()
            .map(|risk| format!("{}: {}\n", if risk.blocks { "unsafe" } else { "note" }, risk.message))
            .collect(),
    })?;
    ensure!(
        args.force || risks.iter().all(|risk| !risk.blocks),
        "nothing was changed; put right what is unsafe, or add --force"
    );
    if args.dry_run {
        return Ok(());
    }
    rights::check(&cluster, &[rights::INSTALL, rights::HOST, rights::WORKLOADS]).await?;

    let workloads = workloads::objects("", None, 1)
        .into_iter()
        .map(|it| Object::new(&cluster.client, it))
        .collect::<Result<Vec<_>>>()?;
    stop_controller(&cluster, &workloads).await?;
    remove_classes(&cluster, &snapshot.class_objects).await?;
    for trial in snapshot.classes.iter().filter(|class| class.trial) {
        crate::trial::loan::give_back(&cluster, &trial.name).await?;
    }
    setup::remove_traces(&cluster).await?;
    for name in &protections {
        let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(cluster.client.clone());
        setup::unless_gone(timed(bindings.delete(name, &Default::default())).await)?;
        setup::unless_gone(timed(policies.delete(name, &Default::default())).await)?;
    }
    for object in workloads.iter().rev() {
        object.delete().await?;
    }
    for manifest in manifest::objects().into_iter().rev() {
        Object::new(&cluster.client, manifest)?.delete().await?;
    }
    eprintln!("metes has been removed.");
    Ok(())
}

/// A controller that ran would put back what is removed.
async fn stop_controller(cluster: &Cluster, workloads: &[Object]) -> Result<()> {
    let deployment =
        workloads.iter().find(|object| object.resource.kind == "Deployment").context("there is no Deployment")?;
    if !deployment.delete().await? {
        let advice = "nothing was changed: a controller runs outside the Deployment; stop `metes controller`, `try` and `run --hybrid-cloud`";
        ensure!(!controller::is_running(&cluster.client).await, advice);
        return Ok(());
    }
    // A standby can take the Lease for a moment before it ends too.
    let mut quiet_since = std::time::Instant::now();
    let stopped = async || {
        if controller::is_running(&cluster.client).await {
            quiet_since = std::time::Instant::now();
        }
        Ok((quiet_since.elapsed() > GATEWAY_NOTICE).then_some(()))
    };
    wait::until(STOP_TIMEOUT, "the controller to stop; stop any that runs elsewhere, and run this again", stopped).await
}

async fn remove_classes(cluster: &Cluster, classes: &[CloudClass]) -> Result<()> {
    let api = Api::<CloudClass>::all(cluster.client.clone());
    for class in classes {
        let others: Vec<_> = class.finalizers().iter().filter(|name| *name != keys::CLASS_FINALIZER).collect();
        let (name, release) = (class.name_any(), Patch::Merge(json!({"metadata": {"finalizers": others}})));
        setup::unless_gone(timed(api.patch(&name, &PatchParams::default(), &release)).await)?;
        setup::unless_gone(timed(api.delete(&name, &Default::default())).await)?;
        account::revoke(cluster, &name.parse()?).await?;
    }
    if classes.iter().any(|class| class.spec.controller.kind == ControllerType::Scoped) {
        tokio::time::sleep(GATEWAY_NOTICE).await;
    }
    Ok(())
}
