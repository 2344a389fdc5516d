//! A whole cluster, with real kubelets, in namespaces that change nothing of the host.

mod host;
mod kit;
mod network;
mod registry;
mod release;
mod settings;
mod traffic;
mod workloads;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use k8s_openapi::api::core::v1::Node;
use serde_json::json;

pub use self::host::Host;
use self::kit::Kit;
pub use self::kit::{CCM_IMAGE, METES_IMAGE, WEB_IMAGE};
pub use self::network::Family;
use self::network::Network;
pub use self::registry::Registry;
pub use self::release::Release;
pub use self::traffic::Traffic;
use crate::binaries::{Binary, install};
use crate::{Cloud, Cluster, Metes, NodeExt, Process};

/// A control plane with a scheduler and kube-controller-manager, which machines can join. Needs root.
///
/// The calling thread is in the site's network until the site is dropped, so use a runtime with one thread. The API
/// server has GKE's admission settings.
pub struct Site {
    // Fields drop in order, and the thread leaves the network last.
    _programs: [Process; 2],
    metes: Metes,
    family: Family,
    machines: AtomicUsize,
    network: Network,
}

impl Deref for Site {
    type Target = Metes;

    fn deref(&self) -> &Metes {
        &self.metes
    }
}

impl Site {
    /// Starts a cluster with no Nodes and without metes. `binary` is the `metes` command.
    pub async fn start(binary: impl Into<PathBuf>, family: Family) -> Self {
        let network = Network::enter(family, Kit::get().await).await;
        let cluster = Cluster::at_site(family).await;
        let programs = [cluster.start_scheduler().await, cluster.start_controller_manager(&[]).await.quiet()];
        let site =
            Self { _programs: programs, metes: Metes::new(binary, cluster), family, machines: 0.into(), network };

        for (name, target) in [("helm", Binary::Helm.path().await), ("checkout", install::workspace().into())] {
            std::os::unix::fs::symlink(target, site.dir().join(name)).unwrap();
        }
        let classes = ["system-node-critical", "system-cluster-critical"];
        let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
        site.apply(json!({
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": {"name": "critical-pods", "namespace": "kube-system"},
            "spec": {"hard": {"pods": "1000"}, "scopeSelector": {"matchExpressions": [scope]}},
        }))
        .await;
        site
    }

    /// The API server's own address, as `HOST:PORT`.
    pub fn api_server(&self) -> String {
        self.url().trim_start_matches("https://").into()
    }

    /// The command that starts a shell in the site's network.
    pub fn entrance(&self) -> String {
        format!("nsenter --net={}", self.network.namespace("net"))
    }

    /// Boots a new machine of `cloud`, and waits until its kubelet, with these further flags, has registered the Node.
    pub async fn boot(&self, name: &str, cloud: &Cloud, flags: &[&str]) -> Host {
        self.boot_at(name, &cloud.add_machine(name).await.address, flags).await
    }

    /// As [`Self::boot`], for a machine that is in no cloud. In an IPv4 site, `address` must be in `10.0.0.0/10`.
    pub async fn boot_at(&self, name: &str, address: &str, flags: &[&str]) -> Host {
        let number = self.machines.fetch_add(1, Relaxed) + 1;
        let host = Host::boot(name, address.parse().unwrap(), number, self.family, &self.network).await;
        // A mesh address is a second address of the machine, on the same bridge.
        for ip in flags.iter().filter_map(|flag| flag.strip_prefix("--node-ip=")).filter(|ip| *ip != address) {
            host.run(&["ip", "address", "add", &format!("{ip}/32"), "dev", "eth0"]).await;
        }
        host.start_kubelet(self, flags);
        self.node_where(name, "registered", |_| true).await;
        host
    }

    /// Waits until the Nodes are initialized, starts their pod network and kube-proxy, and waits until they are Ready.
    pub async fn start_network(&self, hosts: &[&Host]) {
        for host in hosts {
            self.node_where(host.name(), "initialized", NodeExt::is_initialized).await;
            host.start_network(self);
        }
        for host in hosts {
            self.node_where(host.name(), "Ready", is_ready).await;
        }
    }

    /// Runs a script as [`Metes::shell`] does, expects success, and returns the output. `helm` is on the path too, and
    /// the repository is in the folder `checkout`.
    pub async fn sh(&self, script: &str) -> String {
        let output =
            self.shell(&format!("export HELM_CACHE_HOME=helm-home HELM_CONFIG_HOME=helm-home\n{script}")).await;
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "this script failed:\n{script}\n{stdout}{stderr}");
        stdout
    }

    /// Writes a file into the folder in which scripts run.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.dir().join(name), contents).unwrap();
    }

    /// Applies a manifest with kubectl.
    pub async fn apply(&self, manifest: impl ToString) {
        let output = self.kubectl(&["apply", "--filename=-"], Some(&manifest.to_string())).await;
        assert!(output.status.success(), "cannot apply a manifest: {}", String::from_utf8_lossy(&output.stderr));
    }
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}
