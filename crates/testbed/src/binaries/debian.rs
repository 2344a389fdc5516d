//! The container tools, from the machine's own package sources. They are unpacked, not installed, so no daemon starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::install;

const PACKAGES: [&str; 8] = [
    "buildah",
    "catatonit",
    "containerd",
    "containernetworking-plugins",
    "docker-registry",
    "iproute2",
    "nftables",
    "runc",
];

pub(super) fn resolve() -> Result<PathBuf> {
    let folder = install::root().join("container-tools");
    let _lock = install::lock("container-tools")?;
    let (root, marker, wanted) = (folder.join("root"), folder.join(".installed"), PACKAGES.join(" "));
    if fs::read_to_string(&marker).ok().as_ref() != Some(&wanted) {
        install::progress(&format!("downloading {wanted}, once"));
        unpack(&folder, &root).with_context(|| {
            format!("cannot get the packages {wanted}: real kubelets need Debian or Ubuntu, with apt-get")
        })?;
        fs::write(marker, wanted)?;
    }
    Ok(root)
}

/// Also unpacks each dependency that the machine lacks.
fn unpack(folder: &Path, root: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    for name in ["lists/partial", "archives/partial"] {
        fs::create_dir_all(folder.join(name))?;
    }
    let apt = || {
        let mut command = Command::new("apt-get");
        command.args(["-qq", "-o", "Debug::NoLocking=1", "-o", "APT::Sandbox::User=root"]);
        command.arg(format!("-oDir::State::lists={}/lists", folder.display()));
        command.arg(format!("-oDir::Cache={}", folder.display()));
        command
    };
    install::run(apt().arg("update"))?;
    install::run(apt().args(["install", "--download-only", "--reinstall", "--no-install-recommends"]).args(PACKAGES))?;
    for entry in fs::read_dir(folder.join("archives"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == "deb") {
            install::run(Command::new("dpkg-deb").arg("--extract").arg(path).arg(root))?;
        }
    }
    Ok(())
}
