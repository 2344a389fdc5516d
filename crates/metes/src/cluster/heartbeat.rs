//! Finds out whether a process is serving a class.

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use metes_api::{ClassName, keys};
use metes_client::heartbeat::{Heartbeat, VALIDITY};

use super::{Cluster, send, wait};

/// The heartbeat of the class, which is empty if the class has no heartbeat Lease.
pub(crate) async fn read(cluster: &Cluster, class: &ClassName) -> Result<Heartbeat> {
    let lease = send(cluster.namespaced::<Lease>(keys::NAMESPACE).get_opt(&keys::heartbeat_lease(class))).await?;
    Ok(lease.as_ref().map(Heartbeat::read).unwrap_or_default())
}

/// The heartbeat of a process that was just killed is still fresh, so this waits until it is renewed or expires.
pub(crate) async fn is_served(cluster: &Cluster, class: &ClassName) -> Result<bool> {
    let fresh = async || anyhow::Ok(read(cluster, class).await?.fresh(Timestamp::now()));
    let Some(first) = fresh().await? else { return Ok(false) };
    tracing::info!(%class, "the class has a recent heartbeat; waiting up to {VALIDITY:?} to see whether it is renewed");
    let changed = async || Ok(Some(fresh().await?).filter(|latest| *latest != Some(first)));
    Ok(wait::until(2 * VALIDITY, "the heartbeat to be renewed or to expire", changed).await?.is_some())
}
