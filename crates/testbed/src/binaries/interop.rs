//! The Go programs in `interop/`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::install;

/// Always asks Go, which knows whether the binary is up to date.
pub(super) fn build(name: &str) -> Result<PathBuf> {
    let path = install::root().join("interop").join(name);
    let _lock = install::lock("interop")?;
    if !path.exists() {
        install::progress(&format!("building interop/cmd/{name}; the first time can take a few minutes"));
    }
    let context = || format!("cannot build interop/cmd/{name}");
    let mut go = install::go(&install::workspace().join("interop")).with_context(context)?;
    go.args(["build", "-buildvcs=false", "-ldflags=-s -w", "-o"]).arg(&path).arg(format!("./cmd/{name}"));
    install::run(&mut go).with_context(context)?;
    Ok(path)
}
