//! Finds credentials where kubectl does.

use std::path::Path;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// Why there are no credentials.
#[derive(Debug, thiserror::Error)]
#[error("{what}")]
pub struct NoCredentials {
    what: String,
    source: Box<dyn std::error::Error + Send + Sync>,
}

/// Reads the kubeconfig at `path`, or else `$KUBECONFIG`, `~/.kube/config` or the pod's ServiceAccount.
pub async fn credentials(path: Option<&Path>, options: &KubeConfigOptions) -> Result<Config, NoCredentials> {
    let is_asked_for = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || [&options.context, &options.cluster, &options.user].iter().any(|part| part.is_some());
    let (what, config) = match path {
        Some(path) => {
            let read = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, options).await };
            (format!("cannot use the kubeconfig {}", path.display()), read.await.map_err(Box::from))
        }
        // A kubeconfig that was asked for and is broken must not fall back to another cluster's credentials.
        None if is_asked_for => {
            ("cannot use the kubeconfig".into(), Config::from_kubeconfig(options).await.map_err(Box::from))
        }
        None => (
            "found no credentials; pass --kubeconfig or set KUBECONFIG".into(),
            Config::infer().await.map_err(Box::from),
        ),
    };
    config.map_err(|source| NoCredentials { what, source })
}
