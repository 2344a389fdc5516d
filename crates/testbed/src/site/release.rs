//! An earlier release of metes, built from the repository's history.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::Host;
use super::kit::Kit;
use crate::binaries::install;
use crate::watchdog::Scratch;

/// What users of an earlier release have.
pub struct Release {
    /// The static `metes` command.
    pub binary: PathBuf,
    /// The folder of the Helm chart.
    pub chart: PathBuf,
    /// The name of an image that runs the command.
    pub image: String,
}

impl Release {
    /// Builds the release at this commit, once. Call this before a site starts, because Cargo may download crates.
    pub async fn build(commit: &str) -> Self {
        let folder = install::root().join(format!("release-{commit}"));
        let release = Self {
            binary: folder.join("metes"),
            chart: folder.join("charts/metes"),
            image: format!("localhost/metes:{commit}"),
        };
        let kit = Kit::get().await;
        compile(commit, &folder).unwrap_or_else(|error| panic!("{error:#}"));
        kit.build_image(&release.image, &release.binary, &[]).await;
        release
    }

    /// Gives the machine the release's image.
    pub async fn load_onto(&self, host: &Host) {
        host.load_image(&self.image).await;
    }
}

fn compile(commit: &str, folder: &std::path::Path) -> Result<()> {
    let _lock = install::lock("release")?;
    if folder.join("metes").exists() {
        return Ok(());
    }
    install::progress(&format!("building metes at commit {commit}, once; this takes a few minutes"));
    let target = Scratch::new();
    let archive = target.path().join("source.tar");
    install::run(
        Command::new("git").current_dir(install::workspace()).args(["archive", commit, "--output"]).arg(&archive),
    )
    .with_context(|| {
        format!("cannot find commit {commit}: use a clone with the whole history (git fetch --unshallow)")
    })?;
    fs::create_dir_all(folder)?;
    install::run(Command::new("tar").current_dir(folder).arg("-xf").arg(archive))?;
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).env("CARGO_TARGET_DIR", target.path());
    cargo.args([
        "rustc",
        "--quiet",
        "--locked",
        "--package=metes",
        "--bin=metes",
        "--",
        "-Ctarget-feature=+crt-static",
    ]);
    install::run(&mut cargo)?;
    // An interrupted copy must not pass for a binary.
    fs::copy(target.path().join("debug/metes"), folder.join("partial"))?;
    Ok(fs::rename(folder.join("partial"), folder.join("metes"))?)
}
