//! Installs and removes metes.

pub(crate) mod deployment;
pub(crate) mod manifest;
mod object;
pub(crate) mod placement;
pub(crate) mod preflight;
mod rights;
pub(crate) mod service_account;
mod unstamp;

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, api::DynamicObject};
use metes_api::keys;

use crate::cluster::{Cluster, api_error, ignore_not_found, wait};

pub(crate) use object::Object;

pub(crate) const CONCURRENT_WRITES: usize = 16;
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// `install`: updates every object to this version.
    Install,
    /// `run --hybrid-cloud`: adds the missing objects permanently.
    Permanent,
    /// `try`: adds the missing objects until the last trial ends.
    Trial,
}

/// Installs metes, and returns the names of the objects that it applied.
pub(crate) async fn install(cluster: &Cluster, mode: Mode) -> Result<Vec<String>> {
    let mut applied = Vec::new();
    for mut object in Object::all(&cluster.client, manifest::objects())? {
        // A trial that has just ended may still be deleting the object.
        let is_settled = |it: &Option<DynamicObject>| it.iter().all(|it| it.metadata.deletion_timestamp.is_none());
        let settled = async || Ok(Some(object.get().await?).filter(is_settled));
        let present =
            wait::until(SETTLE_TIMEOUT, &format!("the deletion of {} to finish", object.label()), settled).await?;
        let needed = match (mode, present) {
            (Mode::Install, _) | (_, None) => true,
            (Mode::Permanent, Some(present)) => present.labels().contains_key(keys::INSTALLED_FOR_TRIALS),
            (Mode::Trial, Some(_)) => false,
        };
        if needed {
            if mode == Mode::Trial {
                object.wanted.labels_mut().insert(keys::INSTALLED_FOR_TRIALS.into(), "true".into());
            }
            object.apply().await?;
            applied.push(object.label());
        }
    }
    wait::until(SETTLE_TIMEOUT, "the API server to serve CloudClasses", async || Ok(cluster.classes().await.ok()))
        .await?;
    Ok(applied)
}

/// Uninstalls metes if it was installed only for trials and the last one has ended. Returns whether it did.
pub(crate) async fn remove_after_trials(cluster: &Cluster) -> Result<bool> {
    if !cluster.classes_if_installed().await?.is_empty() {
        return Ok(false);
    }
    let mut added = Vec::new();
    for object in Object::all(&cluster.client, manifest::objects())?.into_iter().rev() {
        match object.get().await? {
            Some(present) if present.labels().contains_key(keys::INSTALLED_FOR_TRIALS) => added.push(object),
            Some(_) if object.resource.kind == "CustomResourceDefinition" => return Ok(false),
            _ => {}
        }
    }
    remove_traces(cluster).await?;
    // Another command may have created a class meanwhile. Then metes stays, and that command restores the stamps.
    if !cluster.classes_if_installed().await?.is_empty() {
        return Ok(false);
    }
    for object in added {
        object.delete().await?;
    }
    Ok(true)
}

/// Removes everything that the controller and `assign` have written. No controller may be running.
pub(crate) async fn remove_traces(cluster: &Cluster) -> Result<()> {
    unstamp::nodes(cluster).await?;
    unstamp::services(cluster).await?;
    unstamp::assignments(cluster).await?;
    unstamp::events(cluster).await?;
    let leases = cluster.namespaced::<Lease>(keys::NAMESPACE);
    ignore_not_found(leases.delete(keys::STAMP_KEY_LEASE, &Default::default())).await?;
    metes_controller::remove_managed(&cluster.client).await.map_err(api_error).context("cannot remove the guard")
}
