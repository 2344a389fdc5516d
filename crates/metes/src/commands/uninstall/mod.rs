//! `metes uninstall`.

mod risks;
mod stop;

use anyhow::{Result, ensure};
use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use metes_api::{CloudClass, keys};
use metes_client::timed;
use serde_json::json;

use crate::{
    cluster::{
        connect::{Cluster, Connection, plain, unless_gone},
        snapshot::Snapshot,
    },
    install::{self, Object, deployment, manifest, preflight, service_account},
    report::output::{Format, print},
};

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

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let snapshot = Snapshot::read(&cluster, cluster.classes_if_installed().await?).await?;
    let policies = Api::<ValidatingAdmissionPolicy>::all(cluster.client.clone());
    let all = timed(policies.list_metadata(&ListParams::default())).await.map_err(plain)?;
    let protections: Vec<_> =
        all.iter().map(ResourceExt::name_any).filter(|name| name.ends_with(keys::PROTECT_POLICY_SUFFIX)).collect();
    let risks = risks::risks(&snapshot, &protections, &stop::unanswering(&cluster).await?);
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
    preflight::check(&cluster, &[preflight::INSTALL, preflight::HOST, preflight::WORKLOADS]).await?;

    let workloads = deployment::objects("", None, 1)
        .into_iter()
        .map(|it| Object::new(&cluster.client, it))
        .collect::<Result<Vec<_>>>()?;
    stop::controller(&cluster, &workloads).await?;
    remove_classes(&cluster, &snapshot.class_objects).await?;
    for trial in snapshot.classes.iter().filter(|class| class.trial) {
        crate::cluster::loan::give_back(&cluster, &trial.name).await?;
    }
    install::remove_traces(&cluster).await?;
    for name in &protections {
        let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(cluster.client.clone());
        unless_gone(timed(bindings.delete(name, &Default::default())).await)?;
        unless_gone(timed(policies.delete(name, &Default::default())).await)?;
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

async fn remove_classes(cluster: &Cluster, classes: &[CloudClass]) -> Result<()> {
    let api = Api::<CloudClass>::all(cluster.client.clone());
    for class in classes {
        let others: Vec<_> = class.finalizers().iter().filter(|name| *name != keys::CLASS_FINALIZER).collect();
        let (name, release) = (class.name_any(), Patch::Merge(json!({"metadata": {"finalizers": others}})));
        unless_gone(timed(api.patch(&name, &PatchParams::default(), &release)).await)?;
        unless_gone(timed(api.delete(&name, &Default::default())).await)?;
    }
    // Before any right is revoked, since a gateway needs its rights to answer.
    stop::gateways(cluster).await?;
    for class in classes {
        service_account::revoke(cluster, &class.name_any().parse()?).await?;
    }
    Ok(())
}
