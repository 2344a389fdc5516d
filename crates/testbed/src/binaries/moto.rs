//! moto, a server that plays AWS: the user's own, or one in a Python environment of the testbed's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{install, search};

const VERSION: &str = "5.2.7";

pub(super) fn resolve() -> Result<PathBuf> {
    if let Some(found) = search("moto_server").next() {
        return Ok(found);
    }
    let prefix = install::root().join(format!("moto-{VERSION}"));
    let _lock = install::lock("moto")?;
    if !prefix.join(".installed").exists() {
        install::progress(&format!("installing moto {VERSION}, once"));
        install(&prefix).with_context(|| {
            format!(
                "cannot install moto; install Python 3.10 or later with its venv module, or put moto_server on the \
                 PATH: pipx install 'moto[server]=={VERSION}'"
            )
        })?;
    }
    Ok(prefix.join("bin/moto_server"))
}

fn install(prefix: &Path) -> Result<()> {
    install::run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(prefix))?;
    // The extra `server` would bring in what every other AWS service needs, too.
    let packages = [&format!("moto=={VERSION}"), "flask", "flask-cors"];
    let mut pip = Command::new(prefix.join("bin/python"));
    install::run(pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check"]).args(packages))?;
    Ok(fs::write(prefix.join(".installed"), "")?)
}
