//! promtool, built from its Go module: conda-forge's Prometheus comes without it.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{install, search};

const MODULE: &str = "github.com/prometheus/prometheus";
/// The module's version for Prometheus 3.13.7.
const VERSION: &str = "0.313.7";

pub(super) fn resolve() -> Result<PathBuf> {
    if let Some(found) = search("promtool").next() {
        return Ok(found);
    }
    let path = install::root().join(format!("promtool-{VERSION}/bin/promtool"));
    let _lock = install::lock("promtool")?;
    if !path.exists() {
        install::progress(&format!("building promtool {VERSION}, once; this takes a few minutes"));
        // The tag leaves out service discovery, and with it most clouds' SDKs.
        let package = format!("{MODULE}/cmd/promtool");
        install::go_build(&format!("require {MODULE} v{VERSION}"), &["-tags=remove_all_sd", &package], "", &path)
            .context("cannot build promtool; instead, put it on the PATH")?;
    }
    Ok(path)
}
