//! `metes uninstall`.

mod leftovers;
mod risks;
mod stop;

use anyhow::{Result, ensure};
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use kube::{ResourceExt, api::ListParams};
use metes_api::{CloudClass, keys};
use metes_client::merge_patch;
use serde_json::json;

use crate::{
    cluster::{Cluster, Connection, Snapshot, ignore_not_found, send},
    install::{self, Object, deployment, manifest, preflight, service_account},
    report::{Format, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Uninstall even if that is unsafe, such as when several CCMs are running or a load balancer would leak
    #[arg(long)]
    force: bool,
    /// Print the risks of uninstalling, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the risks in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    if !args.dry_run {
        preflight::check(&cluster, &[preflight::UNINSTALL]).await?;
    }
    let snapshot = Snapshot::read(&cluster, cluster.classes_if_installed().await?).await?;
    let policies = cluster.all::<ValidatingAdmissionPolicy>();
    let all = send(policies.list_metadata(&ListParams::default())).await?;
    let protections: Vec<_> =
        all.iter().map(ResourceExt::name_any).filter(|name| name.ends_with(keys::PROTECT_POLICY_SUFFIX)).collect();
    let bindings = leftovers::Bindings::read(&cluster).await?;
    let risks = risks::risks(&snapshot, &protections, &stop::legacy_heartbeats(&cluster).await?, &bindings.others);
    let line = |risk: &risks::Risk| format!("{}: {}\n", if risk.blocks { "unsafe" } else { "note" }, risk.message);
    print(&args.output.map_or_else(|| Ok(risks.iter().map(line).collect()), |format| format.render(&risks))?)?;
    ensure!(
        args.force || risks.iter().all(|risk| !risk.blocks),
        "nothing was changed; fix the problems that are marked unsafe, or add --force"
    );
    if args.dry_run {
        return Ok(());
    }

    let workloads = Object::all(&cluster.client, deployment::all_objects())?;
    stop::controller(&cluster, &workloads).await?;
    remove_classes(&cluster, &snapshot.class_objects).await?;
    bindings.remove_own(&cluster).await?;
    leftovers::remove_bgp_annotations(&cluster, &snapshot.classes).await?;
    for trial in snapshot.classes.iter().filter(|class| class.trial) {
        crate::cluster::loan::give_back(&cluster, &trial.name).await?;
    }
    install::remove_traces(&cluster).await?;
    for name in &protections {
        let bindings = cluster.all::<ValidatingAdmissionPolicyBinding>();
        ignore_not_found(bindings.delete(name, &Default::default())).await?;
        ignore_not_found(policies.delete(name, &Default::default())).await?;
    }
    for object in Object::all(&cluster.client, manifest::objects())?.iter().chain(&workloads).rev() {
        object.delete().await?;
    }
    eprintln!("metes has been removed.");
    Ok(())
}

async fn remove_classes(cluster: &Cluster, classes: &[CloudClass]) -> Result<()> {
    let api = cluster.all::<CloudClass>();
    for class in classes {
        let others: Vec<_> = class.finalizers().iter().filter(|name| *name != keys::CLASS_FINALIZER).collect();
        let name = class.name_any();
        ignore_not_found(merge_patch(&api, &name, json!({"metadata": {"finalizers": others}}))).await?;
        ignore_not_found(api.delete(&name, &Default::default())).await?;
    }
    // A gateway needs its RBAC permissions to confirm that it has stopped, so revoke them only afterwards.
    stop::gateways(cluster).await?;
    for class in classes {
        service_account::revoke(cluster, &class.name_any().parse()?).await?;
    }
    Ok(())
}
