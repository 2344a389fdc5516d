//! Finds credentials where kubectl does.

use std::path::Path;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// Why no credentials could be loaded.
#[derive(Debug, thiserror::Error)]
#[error("{what}")]
pub struct NoCredentials {
    what: String,
    source: Box<dyn std::error::Error + Send + Sync>,
}

/// Reads the kubeconfig at `path`, or else `$KUBECONFIG`, `~/.kube/config` or the pod's ServiceAccount.
pub async fn credentials(path: Option<&Path>, options: &KubeConfigOptions) -> Result<Config, NoCredentials> {
    let is_explicit = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || [&options.context, &options.cluster, &options.user].iter().any(|part| part.is_some());
    let (what, config) = match path {
        Some(path) => {
            let read = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, options).await };
            (format!("cannot use the kubeconfig {}", path.display()), read.await.map_err(Box::from))
        }
        // If the requested kubeconfig is broken, do not fall back to credentials that may be for another cluster.
        None if is_explicit => {
            ("cannot use the kubeconfig".into(), Config::from_kubeconfig(options).await.map_err(Box::from))
        }
        None => (
            "found no credentials for a cluster; pass --kubeconfig or set KUBECONFIG".into(),
            Config::infer().await.map_err(Box::from),
        ),
    };
    config.map_err(|source| NoCredentials { what, source })
}
