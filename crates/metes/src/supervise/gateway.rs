//! Starts a gateway inside this process.

use std::{net::SocketAddr, path::Path};

use anyhow::{Context, Result};
use metes_api::{ClassName, CloudClass};
use metes_client::serving::User;
use metes_gateway::{Gateway, Sidecar};
use tokio::net::TcpListener;

use crate::cluster::{Cluster, find_class};

/// `user` tells what the cluster's user is to the class.
pub(crate) async fn start(
    cluster: &Cluster,
    name: &ClassName,
    kubeconfig: &Path,
    sidecar: Option<Sidecar>,
    user: impl FnOnce(&CloudClass, String) -> User,
) -> Result<Gateway> {
    let classes = cluster.classes().await?;
    let class = find_class(&classes, name)?;
    Ok(Gateway::start(
        cluster.config.clone(),
        user(class, cluster.user.clone()),
        name.clone(),
        class,
        kubeconfig,
        sidecar,
    )
    .await?)
}

pub(crate) async fn listen(address: Option<SocketAddr>) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener = metes_client::admin::bind(address).await.with_context(|| format!("--health-address {address}"))?;
    tracing::info!("health is served on http://{}", listener.local_addr()?);
    Ok(Some(listener))
}
