//! Programs from conda-forge.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{install, search};

pub(super) fn client() -> Option<PathBuf> {
    search("micromamba").chain(search("conda")).next()
}

/// Makes `prefix` anew, and marks it with `.installed` once it is whole.
pub(super) fn create(conda: &Path, prefix: &Path, packages: &[String]) -> Result<()> {
    if prefix.exists() {
        fs::remove_dir_all(prefix)?;
    }
    install::run(
        Command::new(conda)
            .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .args(packages),
    )?;
    Ok(fs::write(prefix.join(".installed"), "")?)
}

/// The user's own `name`, or the one in this version of `package`.
pub(super) fn resolve(name: &str, package: &str, version: &str) -> Result<PathBuf> {
    if let Some(found) = search(name).next() {
        return Ok(found);
    }
    let prefix = install::root().join(format!("{package}-{version}"));
    let _lock = install::lock(package)?;
    if !prefix.join(".installed").exists() {
        let advice = || format!("cannot get {name} {version}; install micromamba or conda, or put {name} on the PATH");
        let conda = client().with_context(advice)?;
        install::progress(&format!("installing {name} {version} from conda-forge, once"));
        create(&conda, &prefix, &[format!("{package}={version}")]).with_context(advice)?;
    }
    Ok(prefix.join("bin").join(name))
}
