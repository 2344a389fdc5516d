//! The example provider of `metes-ccm`: a CCM in Rust for the vendor `alpha` of the pretend cloud.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::{Cloud, Cluster, Port, Process};

/// Cargo builds examples only for some commands, so it is always asked, once per test process.
fn build() -> Result<PathBuf, String> {
    let own = std::env::current_exe().map_err(|error| error.to_string())?;
    let profile = own.ancestors().nth(2).ok_or("the test is not in Cargo's target directory")?;
    let mut cargo = Command::new(env!("CARGO"));
    // What Cargo tells a test would count as a change for some build scripts.
    for (name, _) in
        std::env::vars().filter(|(name, _)| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.starts_with(it)))
    {
        cargo.env_remove(name);
    }
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--quiet", "--workspace", "--example", "provider"]);
    let output =
        cargo.args(profile.ends_with("release").then_some("--release")).output().map_err(|it| it.to_string())?;
    let errors = || String::from_utf8_lossy(&output.stderr).into_owned();
    output.status.success().then(|| profile.join("examples/provider")).ok_or_else(errors)
}

/// Starts the native CCM for an account of the vendor `alpha`, with the flags that [`Cloud::run_ccm`] gives the stock
/// one. `extra` may override any of them.
pub async fn run_native(cluster: &Cluster, cloud: &Cloud, kubeconfig: &Path, extra: &[&str]) -> Process {
    let mut command = Command::new(native_ccm().await);
    command.args(&cloud.ccm_command()[1..]).arg("--kubeconfig").arg(kubeconfig);
    command.args(["--leader-elect=false", "--secure-port=0", "--configure-cloud-routes=false"]).args(extra);
    let port = Port::reserve();
    command.arg(port.health_flag());
    Process::spawn("native-ccm", command, cluster.dir()).with_health_port(port)
}

/// Where the native CCM is.
pub async fn native_ccm() -> PathBuf {
    static BUILT: OnceLock<Result<PathBuf, String>> = OnceLock::new();
    let built = tokio::task::spawn_blocking(|| BUILT.get_or_init(build).clone()).await.unwrap();
    built.unwrap_or_else(|error| panic!("cannot build the example provider: {error}"))
}
