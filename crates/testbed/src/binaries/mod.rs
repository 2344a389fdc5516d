//! Finds the programs that tests run, and installs or builds those that are missing.

mod conda;
mod debian;
mod etcd;
pub(crate) mod install;
mod interop;
mod kubernetes;
mod moto;
mod promtool;
mod spiffe;
mod spire;

use std::path::PathBuf;
use std::sync::OnceLock;

#[derive(Clone, Copy)]
pub(crate) enum Binary {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    Kubelet,
    KubeProxy,
    Kubectl,
    Web,
    /// A folder with the files of Debian's container tools, not a program.
    ContainerTools,
    Ccm,
    Cloud,
    Companion,
    AwsCcm,
    Moto,
    Helm,
    Promtool,
    Openssl,
    Spiffe,
    SpireServer,
    SpireAgent,
}

impl Binary {
    /// Resolves once per test process. A failure is remembered too, so that each test does not repeat a long build.
    pub(crate) async fn path(self) -> PathBuf {
        static RESOLVED: [OnceLock<Result<PathBuf, String>>; 20] = [const { OnceLock::new() }; 20];
        let resolve =
            move || RESOLVED[self as usize].get_or_init(|| self.resolve().map_err(|error| format!("{error:#}")));
        tokio::task::spawn_blocking(resolve).await.unwrap().clone().unwrap_or_else(|error| panic!("{error}"))
    }

    fn resolve(self) -> anyhow::Result<PathBuf> {
        match self {
            Self::Etcd => etcd::resolve(),
            Self::ApiServer => kubernetes::resolve("kube-apiserver"),
            Self::ControllerManager => kubernetes::resolve("kube-controller-manager"),
            Self::Scheduler => kubernetes::resolve("kube-scheduler"),
            Self::Kubelet => kubernetes::resolve("kubelet"),
            Self::KubeProxy => kubernetes::resolve("kube-proxy"),
            Self::Web => interop::build("./cmd/web"),
            Self::ContainerTools => debian::resolve(),
            Self::Kubectl => kubernetes::resolve("kubectl"),
            Self::Ccm => interop::build("./cmd/ccm"),
            Self::Cloud => interop::build("./cmd/cloud"),
            Self::Companion => interop::build("./cmd/companion"),
            Self::AwsCcm => interop::build("k8s.io/cloud-provider-aws/cmd/aws-cloud-controller-manager"),
            Self::Moto => moto::resolve(),
            Self::Helm => conda::resolve("helm", "kubernetes-helm", "4.2.0"),
            Self::Promtool => promtool::resolve(),
            Self::Openssl => conda::resolve("openssl", "openssl", "3.5"),
            Self::Spiffe => spiffe::build(),
            Self::SpireServer => spire::resolve("spire-server"),
            Self::SpireAgent => spire::resolve("spire-agent"),
        }
    }
}

/// Where `helm` is.
pub async fn helm() -> PathBuf {
    Binary::Helm.path().await
}

/// Where `promtool` is.
pub async fn promtool() -> PathBuf {
    Binary::Promtool.path().await
}

/// Every `name` in `KUBEBUILDER_ASSETS` and on the `PATH`, best first.
fn search(name: &str) -> impl Iterator<Item = PathBuf> {
    let lists = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(std::env::var_os);
    let dirs = lists.flat_map(|list| std::env::split_paths(&list).collect::<Vec<_>>());
    dirs.map(move |dir| dir.join(name)).filter(|path| path.is_file())
}
