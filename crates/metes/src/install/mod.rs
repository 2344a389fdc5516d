//! Putting metes into a cluster, and taking it out.

pub(crate) mod deployment;
pub(crate) mod manifest;
mod object;
pub(crate) mod preflight;
pub(crate) mod service_account;
mod unstamp;

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt};
use metes_api::keys;
use metes_client::timed;

use crate::cluster::{
    connect::{Cluster, plain, unless_gone},
    wait,
};

pub(crate) use object::Object;

const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Why metes is installed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// `install`: everything is brought to this version.
    Install,
    /// `run --hybrid-cloud`: what is missing is added for good.
    Lasting,
    /// `try`: what is missing is added until the last trial ends.
    Trial,
}

/// Installs metes, and returns the names of the objects that it applied.
pub(crate) async fn install(cluster: &Cluster, purpose: Purpose) -> Result<Vec<String>> {
    let mut applied = Vec::new();
    for manifest in manifest::objects() {
        let mut object = Object::new(&cluster.client, manifest)?;
        // A trial that has just ended may still be removing it.
        let settled = async || {
            Ok(Some(object.get().await?)
                .filter(|it| it.as_ref().is_none_or(|it| it.metadata.deletion_timestamp.is_none())))
        };
        let present =
            wait::until(SETTLE_TIMEOUT, &format!("the deletion of {} to end", object.label()), settled).await?;
        let needed = match (purpose, present) {
            (Purpose::Install, _) | (_, None) => true,
            (Purpose::Lasting, Some(present)) => present.labels().contains_key(keys::INSTALLED_FOR_TRIALS),
            (Purpose::Trial, Some(_)) => false,
        };
        if needed {
            object
                .wanted
                .labels_mut()
                .extend((purpose == Purpose::Trial).then(|| (keys::INSTALLED_FOR_TRIALS.into(), "true".into())));
            object.apply().await?;
            applied.push(object.label());
        }
    }
    wait::until(SETTLE_TIMEOUT, "the API server to serve CloudClasses", async || Ok(cluster.classes().await.ok()))
        .await?;
    Ok(applied)
}

/// Removes metes if only trials have used it and the last has ended, and tells whether it did.
pub(crate) async fn remove_after_trials(cluster: &Cluster) -> Result<bool> {
    if !cluster.classes_if_installed().await?.is_empty() {
        return Ok(false);
    }
    let mut added = Vec::new();
    for manifest in manifest::objects().into_iter().rev() {
        let object = Object::new(&cluster.client, manifest)?;
        match object.get().await? {
            Some(present) if present.labels().contains_key(keys::INSTALLED_FOR_TRIALS) => added.push(object),
            Some(_) if object.resource.kind == "CustomResourceDefinition" => return Ok(false),
            _ => {}
        }
    }
    remove_traces(cluster).await?;
    // That takes a while. A command that has begun meanwhile keeps metes, and its controller stamps afresh.
    if !cluster.classes_if_installed().await?.is_empty() {
        return Ok(false);
    }
    for object in added {
        object.delete().await?;
    }
    Ok(true)
}

/// Removes all that the controller and `assign` have written. No controller may be running.
pub(crate) async fn remove_traces(cluster: &Cluster) -> Result<()> {
    unstamp::nodes(cluster).await?;
    unstamp::services(cluster).await?;
    unstamp::assignments(cluster).await?;
    unstamp::events(cluster).await?;
    let leases = Api::<Lease>::namespaced(cluster.client.clone(), keys::NAMESPACE);
    unless_gone(timed(leases.delete(keys::STAMP_KEY_LEASE, &Default::default())).await)?;
    metes_controller::remove_managed(&cluster.client).await.map_err(plain).context("cannot remove the guard")
}
