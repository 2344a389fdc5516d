//! An inventory file, and the CCM that serves it.

use std::os::unix::fs::symlink;
use std::path::PathBuf;

use metes_testbed::{Metes, Process, identity};
use serde_json::{Value, json};

use crate::support::*;

/// A file that changes as one in a mounted ConfigMap does: through a link to a folder that is swapped.
pub(crate) struct Mount {
    folder: PathBuf,
    versions: std::cell::Cell<usize>,
}

impl Mount {
    pub(crate) fn new(metes: &Metes, text: &str) -> Self {
        let mount = Self { folder: metes.dir().join("mount"), versions: 0.into() };
        mount.write(text);
        symlink("..data/inventory.yaml", mount.file()).unwrap();
        mount
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.folder.join("inventory.yaml")
    }

    pub(crate) fn write(&self, text: &str) {
        let version = format!("..{}", self.versions.replace(self.versions.get() + 1));
        std::fs::create_dir_all(self.folder.join(&version)).unwrap();
        std::fs::write(self.folder.join(&version).join("inventory.yaml"), text).unwrap();
        symlink(version, self.folder.join("..next")).unwrap();
        std::fs::rename(self.folder.join("..next"), self.folder.join("..data")).unwrap();
    }

    /// Starts the CCM of the class `metal`.
    pub(crate) fn serve(&self, metes: &Metes, extra: &[&str]) -> Process {
        let config = format!("--cloud-config={}", self.file().display());
        let usual = ["ccm", "--cloud-provider=inventory", &config, "--class=metal", "--secure-port=0"];
        let fast = ["--node-monitor-period=100ms", "--leader-elect=false"];
        metes.spawn_with_health(
            "inventory",
            &metes.kubeconfig_as(&identity("metal"), &[]),
            &[&usual[..], &fast, extra].concat(),
        )
    }
}

pub(crate) fn metal_class() -> Value {
    with(
        class_for("metal"),
        json!({"nodes": {"providerIDs": ["metal://*", "inventory://*"]}, "services": {"default": true}}),
    )
}
