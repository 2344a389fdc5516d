//! A gateway as it runs in production. The testbed's would log each request.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use kube::Client;
use metes_testbed::{Cluster, Port, Process, identity};

use crate::load;

pub(crate) struct Sidecar {
    pub(crate) process: Process,
    /// Goes through it.
    pub(crate) client: Client,
    pub(crate) kubeconfig: PathBuf,
}

impl Sidecar {
    pub(crate) async fn start(binary: &Path, cluster: &Cluster, class: &str) -> Self {
        Self::with_kubeconfig(binary, cluster, class, &cluster.kubeconfig_as(&identity(class), &[])).await
    }

    /// A gateway that, like a stock CCM, asks for no compression. Its times show the cost of the gateway itself.
    pub(crate) async fn uncompressed(binary: &Path, cluster: &Cluster, class: &str) -> Self {
        let own = cluster.kubeconfig_as(&identity(class), &[]);
        let mut config: serde_json::Value = serde_json::from_slice(&std::fs::read(&own).unwrap()).unwrap();
        config["clusters"][0]["cluster"]["disable-compression"] = true.into();
        std::fs::write(&own, config.to_string()).unwrap();
        Self::with_kubeconfig(binary, cluster, class, &own).await
    }

    pub(crate) async fn with_kubeconfig(binary: &Path, cluster: &Cluster, class: &str, own: &Path) -> Self {
        let kubeconfig = own.with_extension("gateway");
        let (mut command, port) = (Command::new(binary), Port::reserve());
        command.args(["gateway", &port.health_flag(), "--class", class]).env("KUBECONFIG", own);
        command.arg("--write-kubeconfig").arg(&kubeconfig);
        let process = Process::spawn("gateway", command, cluster.dir()).with_health_port(port);
        process.wait_until_ready().await;
        Self { process, client: load::client(&kubeconfig).await, kubeconfig }
    }
}
