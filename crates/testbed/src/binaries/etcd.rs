//! etcd, built from its Go module: packaged ones tend to be too old.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{install, search};

const MODULE: &str = "go.etcd.io/etcd/server/v3";
const VERSION: &str = "3.6.17";
/// Before this, the API server does not trust etcd's progress notifications and refuses streaming lists.
const OLDEST: [u32; 3] = [3, 5, 13];

pub(super) fn resolve() -> Result<PathBuf> {
    if let Some(found) = search("etcd").find(|path| version(path).is_some_and(|version| version >= OLDEST)) {
        return Ok(found);
    }
    let path = install::root().join(format!("etcd-{VERSION}/bin/etcd"));
    let _lock = install::lock("etcd")?;
    if !path.exists() {
        install::progress(&format!("building etcd {VERSION}, once; this takes a few minutes"));
        install::go_build(&format!("require {MODULE} v{VERSION}"), &[MODULE], "", &path)
            .context("cannot build etcd; instead, put etcd 3.6 on the PATH or in KUBEBUILDER_ASSETS")?;
    }
    Ok(path)
}

fn version(etcd: &Path) -> Option<[u32; 3]> {
    let output = String::from_utf8(Command::new(etcd).arg("--version").output().ok()?.stdout).ok()?;
    let mut parts =
        output.lines().next()?.strip_prefix("etcd Version: ")?.split(['.', '-']).map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}
