//! The Helm chart, the alerts and the dashboard, held against the binary.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod chart;
mod monitoring;
mod release;

use std::path::{Path, PathBuf};
use std::process::Output;

use tokio::process::Command;

const METES: &str = env!("CARGO_BIN_EXE_metes");
const CHART: &str = "charts/metes";
const IMAGE: &str = "example.com/metes:1";

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs in the workspace, with no cluster unless `args` has a `--kubeconfig`.
async fn run(program: impl AsRef<Path>, args: &[&str]) -> Output {
    let mut command = Command::new(program.as_ref());
    command.current_dir(workspace()).env("KUBECONFIG", "/dev/null").env_remove("METES_IMAGE");
    command.args(args).kill_on_drop(true).output().await.unwrap()
}

#[track_caller]
fn succeeded(output: Output) -> String {
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

fn read(path: &str) -> String {
    std::fs::read_to_string(workspace().join(path)).unwrap()
}
