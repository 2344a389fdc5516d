//! What all installers need: a place, a lock, and a way to run tools.

use std::fs::{self, File};
use std::io::{Write, stderr};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::search;
use crate::watchdog::{Group, Scratch};

pub(crate) fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// `testbed` in Cargo's target directory, which is found from the running binary since Cargo has many ways to set it.
pub(crate) fn root() -> PathBuf {
    let executable = std::env::current_exe().unwrap_or_default();
    let target =
        executable.ancestors().find(|dir| dir.join("CACHEDIR.TAG").is_file() || dir.join(".rustc_info.json").is_file());
    target.map_or_else(|| workspace().join("target"), Path::to_owned).join("testbed")
}

/// Excludes other threads and test processes until the file is dropped.
pub(crate) fn lock(name: &str) -> Result<File> {
    fs::create_dir_all(root())?;
    let file = File::create(root().join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

/// Goes past the test harness's capture, so that a long first run does not look hung.
pub(crate) fn progress(message: &str) {
    let _ = writeln!(stderr(), "testbed: {message}");
}

pub(crate) fn run(command: &mut Command) -> Result<()> {
    let group = Group::new();
    let mut child = group.spawn(command.stdout(stderr())).with_context(|| format!("cannot run {command:?}"))?;
    let status = child.wait()?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}

pub(super) fn go(dir: &Path) -> Result<Command> {
    let go = search("go").next().context("Go is not on the PATH: install it (https://go.dev/doc/install)")?;
    let mut command = Command::new(go);
    command.current_dir(dir).env("CGO_ENABLED", "0").env("GOWORK", "off");
    Ok(command)
}

/// Builds the package that ends `args` in a throwaway module, since `go install` refuses modules that have `replace` directives.
pub(super) fn go_build(directives: &str, args: &[&str], ldflags: &str, output: &Path) -> Result<()> {
    let module = Scratch::new();
    module.write("go.mod", format!("module build\n\ngo 1.24\n\n{directives}\n"));
    // An interrupted build must not pass for a binary.
    let partial = output.with_extension("partial");
    let ldflags = format!("-ldflags=-s -w {ldflags}");
    run(go(module.path())?.args(["build", "-mod=mod", "-buildvcs=false", &ldflags, "-o"]).arg(&partial).args(args))?;
    Ok(fs::rename(partial, output)?)
}
