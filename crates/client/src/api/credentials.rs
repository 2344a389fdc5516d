//! Finds credentials where kubectl does.

use std::path::{Path, PathBuf};

use http::Uri;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::describe;

/// Why no credentials could be loaded.
#[derive(Debug, thiserror::Error)]
#[error("{what}")]
pub struct NoCredentials {
    what: String,
    source: Box<dyn std::error::Error + Send + Sync>,
}

/// The files in `$KUBECONFIG`. Like kubectl, this skips a missing one. If all are missing, reading them reports that.
fn listed_files() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let (present, missing): (Vec<_>, Vec<_>) = std::env::split_paths(&list)
        .filter(|path| !path.as_os_str().is_empty())
        .partition(|path| path.try_exists().unwrap_or(true));
    if present.is_empty() { missing } else { present }
}

async fn read(files: &[PathBuf], options: &KubeConfigOptions) -> Result<Config, KubeconfigError> {
    let merged = files.iter().try_fold(Kubeconfig::default(), |all, file| all.merge(Kubeconfig::read_from(file)?))?;
    Config::from_custom_kubeconfig(merged, options).await
}

/// Reads the kubeconfig at `path`, or else `$KUBECONFIG`, `~/.kube/config` or the pod's ServiceAccount.
pub async fn credentials(path: Option<&Path>, options: &KubeConfigOptions) -> Result<Config, NoCredentials> {
    let files = path.map_or_else(listed_files, |path| vec![path.into()]);
    // If the requested kubeconfig is broken, do not fall back to credentials that may be for another cluster.
    let (what, config) = if !files.is_empty() {
        let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
        (format!("cannot use the kubeconfig {}", names.join(":")), read(&files, options).await.map_err(Box::from))
    } else if [&options.context, &options.cluster, &options.user].iter().any(|part| part.is_some()) {
        ("cannot use the kubeconfig".into(), Config::from_kubeconfig(options).await.map_err(Box::from))
    } else {
        let what = "found no credentials for a cluster; pass --kubeconfig or set KUBECONFIG";
        (what.into(), Config::infer().await.map_err(Box::from))
    };
    config.map_err(|source| NoCredentials { what, source })
}

/// The message for a first request to the API server at `url` that got no answer. It says what to check.
pub fn unreachable(url: &Uri, error: &kube::Error) -> String {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let advice = match std::env::var("KUBERNETES_SERVICE_HOST") {
        Ok(in_pod) if in_pod == host => {
            "this pod has that address from KUBERNETES_SERVICE_HOST, which by default is on the Service network. If \
             the Service network does not work on this Node yet, pass the API server's own URL as --api-server to \
             `metes install` or `metes inject`"
        }
        Ok(_) => "check that it is running, and that this pod can reach that address",
        Err(_) => "check that it is running, and the kubeconfig's address",
    };
    format!("cannot reach the API server at {url}: {}; {advice}", describe(error))
}
