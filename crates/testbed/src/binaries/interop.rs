//! The Go programs in `interop/`, and the tools that its `go.mod` pins.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::install;

/// Always asks Go, which knows whether the binary is up to date.
pub(super) fn build(package: &str) -> Result<PathBuf> {
    let name = package.rsplit('/').next().unwrap();
    let path = install::root().join("interop").join(name);
    let _lock = install::lock(&format!("interop-{name}"))?;
    if !path.exists() {
        install::progress(&format!("building {package} in interop/; the first time can take a few minutes"));
    }
    let context = || format!("cannot build {package} in interop/");
    let mut go = install::go(&install::workspace().join("interop")).with_context(context)?;
    go.args(["build", "-buildvcs=false", "-ldflags=-s -w", "-o"]).arg(&path).arg(package);
    install::run(&mut go).with_context(context)?;
    Ok(path)
}
