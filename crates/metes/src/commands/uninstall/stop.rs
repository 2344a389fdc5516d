//! Stops the controller and the gateways, and waits until each has confirmed that or its Lease has expired.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::{ResourceExt, api::ListParams};
use metes_api::keys;
use metes_client::heartbeat::{self, Heartbeat};
use metes_policy::list;

use crate::{
    cluster::{Cluster, send, wait},
    install::{Object, deployment},
    supervise::controller,
};

/// A Deployment's pods have 30 s to terminate, and a Lease that was not released lasts at most 40 s.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Whether any controller pod may still be running. A standby could acquire the Lease that the leader releases.
async fn has_pods(cluster: &Cluster) -> Result<bool> {
    let pods = cluster.namespaced::<Pod>(keys::NAMESPACE);
    let pods = send(pods.list_metadata(&deployment::pods())).await.context("cannot list the controller's pods")?;
    // A pod on a dead Node is never removed. Its deletionTimestamp is the end of its grace period.
    Ok(pods.iter().any(|pod| pod.metadata.deletion_timestamp.as_ref().is_none_or(|end| end.0 > Timestamp::now())))
}

/// Stops the controller, which would otherwise recreate what `uninstall` removes.
pub(super) async fn controller(cluster: &Cluster, workloads: &[Object]) -> Result<()> {
    let deployment =
        workloads.iter().find(|object| object.resource.kind == "Deployment").context("there is no Deployment")?;
    if !deployment.delete().await? && !has_pods(cluster).await? {
        let advice = "nothing was changed, because a controller is running outside the Deployment; first stop any \
                      `metes controller`, `try` or `run --hybrid-cloud`";
        ensure!(!controller::is_running(&cluster.client).await?, advice);
        return Ok(());
    }
    let stopped =
        async || Ok((!has_pods(cluster).await? && !controller::is_running(&cluster.client).await?).then_some(()));
    wait::until(TIMEOUT, "the controller to stop; stop any that runs outside the Deployment, and retry", stopped).await
}

/// The heartbeats, by Lease name. The Leases outlast the classes, so a second run waits for the same gateways.
async fn heartbeats(cluster: &Cluster) -> Result<BTreeMap<String, Heartbeat>> {
    let own = ListParams::default().labels(&keys::selector(keys::HEARTBEAT));
    let leases = cluster.namespaced::<Lease>(keys::NAMESPACE);
    let leases = send(leases.list(&own)).await.context("cannot list the Leases of metes")?;
    Ok(leases.iter().map(|lease| (lease.name_any(), Heartbeat::read(lease))).collect())
}

/// The heartbeat Leases of processes from release 0.1, which cannot confirm that they have stopped.
pub(super) async fn legacy_heartbeats(cluster: &Cluster) -> Result<Vec<String>> {
    let mut heartbeats = heartbeats(cluster).await?;
    heartbeats.retain(|_, heartbeat| heartbeat.has_unnamed_process(Timestamp::now()));
    Ok(heartbeats.into_keys().map(|lease| format!("Lease {}/{lease}", keys::NAMESPACE)).collect())
}

/// Waits until every gateway and native CCM has stopped serving. Their classes must already be deleted. A process that
/// cannot reach the API server stops serving by itself before its heartbeat expires.
pub(super) async fn gateways(cluster: &Cluster) -> Result<()> {
    let (mut awaited, mut announced) = (Vec::new(), false);
    let began = std::time::Instant::now();
    let stopped = async || {
        let (heartbeats, now) = (heartbeats(cluster).await?, Timestamp::now());
        awaited.clear();
        for (lease, heartbeat) in heartbeats {
            let serving = heartbeat.everyone().filter(|process| heartbeat::is_fresh(process.renewed, now));
            awaited.extend(serving.map(|process| format!("{} (Lease {lease})", process.name)));
        }
        if !awaited.is_empty() && began.elapsed() > Duration::from_secs(1) && !std::mem::replace(&mut announced, true) {
            eprintln!(
                "Waiting for the gateways {} to stop serving, or for their heartbeats to expire.",
                list(&awaited)
            );
        }
        Ok(awaited.is_empty().then_some(()))
    };
    wait::until(TIMEOUT, "the gateways to stop serving", stopped)
        .await
        .with_context(|| format!("no stamp was removed; stop the gateways {}, and retry", list(&awaited)))
}
