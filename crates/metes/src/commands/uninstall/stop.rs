//! Stops the controller and the gateways, and waits until each has said so or its Lease has run out.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{Api, ResourceExt, api::ListParams};
use metes_api::keys;
use metes_client::{
    heartbeat::{self, Heartbeat},
    timed,
};
use metes_policy::list;

use crate::{
    cluster::{
        connect::{Cluster, plain},
        wait,
    },
    install::{Object, deployment::CONTROLLER_LABELS},
    supervise::controller,
};

/// A Deployment's pods have 30 s to end, and a Lease that was not given up lasts 40 s at most.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Whether a pod of the controller may still run. A standby among them could take the Lease that the leader gives up.
async fn has_pods(cluster: &Cluster) -> Result<bool> {
    let own = ListParams::default().labels(&CONTROLLER_LABELS.map(keys::selector).join(","));
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), keys::NAMESPACE);
    let pods = timed(pods.list_metadata(&own)).await.map_err(plain).context("cannot list the controller's pods")?;
    // A pod on a dead Node is never removed. Its deletionTimestamp is the end of its grace period.
    Ok(pods.iter().any(|pod| pod.metadata.deletion_timestamp.as_ref().is_none_or(|end| end.0 > Timestamp::now())))
}

/// A controller that ran would put back what is removed.
pub(super) async fn controller(cluster: &Cluster, workloads: &[Object]) -> Result<()> {
    let deployment =
        workloads.iter().find(|object| object.resource.kind == "Deployment").context("there is no Deployment")?;
    if !deployment.delete().await? && !has_pods(cluster).await? {
        let advice = "nothing was changed: a controller runs outside the Deployment; stop `metes controller`, `try` and `run --hybrid-cloud`";
        ensure!(!controller::is_running(&cluster.client).await, advice);
        return Ok(());
    }
    let stopped =
        async || Ok((!has_pods(cluster).await? && !controller::is_running(&cluster.client).await).then_some(()));
    wait::until(TIMEOUT, "the controller to stop; stop any that runs elsewhere, and run this again", stopped).await
}

/// By the names of their Leases, which outlast the classes, so that a second run waits for the same gateways.
async fn heartbeats(cluster: &Cluster) -> Result<BTreeMap<String, Heartbeat>> {
    let own = ListParams::default().labels(&keys::selector(keys::HEARTBEAT));
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), keys::NAMESPACE);
    let leases = timed(leases.list(&own)).await.map_err(plain).context("cannot list the Leases of metes")?;
    Ok(leases.iter().map(|lease| (lease.name_any(), Heartbeat::read(lease))).collect())
}

/// The heartbeat Leases that a process renews which cannot acknowledge its stop.
pub(super) async fn unanswering(cluster: &Cluster) -> Result<Vec<String>> {
    let mut heartbeats = heartbeats(cluster).await?;
    heartbeats.retain(|_, heartbeat| heartbeat.has_unnamed_process(Timestamp::now()));
    Ok(heartbeats.into_keys().map(|lease| format!("Lease {}/{lease}", keys::NAMESPACE)).collect())
}

/// Waits for every gateway and native CCM, once their classes are gone. One that is cut off stops serving by itself
/// before its heartbeat runs out.
pub(super) async fn gateways(cluster: &Cluster) -> Result<()> {
    let (mut awaited, mut has_told) = (Vec::new(), false);
    let began = std::time::Instant::now();
    let stopped = async || {
        let (heartbeats, now) = (heartbeats(cluster).await?, Timestamp::now());
        awaited.clear();
        for (lease, heartbeat) in heartbeats {
            let serving = heartbeat.processes.iter().filter(|process| heartbeat::is_fresh(process.renewed, now));
            awaited.extend(serving.map(|process| format!("{} (Lease {lease})", process.name)));
        }
        if !awaited.is_empty() && began.elapsed() > Duration::from_secs(1) && !std::mem::replace(&mut has_told, true) {
            eprintln!(
                "Waiting for the gateways {} to stop serving, or for their heartbeats to run out.",
                list(&awaited)
            );
        }
        Ok(awaited.is_empty().then_some(()))
    };
    wait::until(TIMEOUT, "the gateways to stop serving", stopped)
        .await
        .with_context(|| format!("no stamp was removed; stop the gateways {}, and run this again", list(&awaited)))
}
