//! Reloads the inventory file when it changes. The last valid inventory stays in use.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use metes_ccm::{Cluster, Error, Result};
use parking_lot::RwLock;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};

use crate::{Inventory, file, inventory::Current};

/// Each check is one `stat`, which follows the symlinks of a mounted ConfigMap and works on any file system.
const PERIOD: Duration = Duration::from_millis(250);

/// A failure may be a passing file system error, so the file is read again after this many periods.
const RETRY: u32 = 120;

/// Changes whenever the file does, or is replaced. `None` while it is missing.
type Fingerprint = Option<(u64, u64, u64, i64, i64)>;

fn fingerprint(path: &Path) -> Fingerprint {
    path.metadata().ok().map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

fn read(path: &Path) -> Result<Inventory> {
    let name = path.display().to_string();
    let source =
        std::fs::File::open(path).map_err(|error| Error::from(error).context(format!("cannot open {name}")))?;
    Ok(file::read(name, source)?)
}

/// An inventory file that has been read once.
pub struct Source {
    path: PathBuf,
    fingerprint: Fingerprint,
    /// The inventory that was read.
    pub inventory: Inventory,
}

impl Source {
    /// Reads and checks the file. An error names the line.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { path: path.into(), fingerprint: fingerprint(path), inventory: read(path)? })
    }

    pub(crate) fn follow(self, cluster: Cluster, registry: &mut Registry) -> Current {
        let Self { path, fingerprint: mut last_read, inventory } = self;
        let (is_valid, machines) = (Gauge::<i64>::default(), Gauge::<i64>::default());
        registry.register("metes_inventory_valid", "Whether the inventory file is valid", is_valid.clone());
        registry.register(
            "metes_inventory_machines",
            "The number of machines in the inventory in use",
            machines.clone(),
        );
        let report = move |path: &Path, outcome: Result<&Inventory, &Error>| {
            is_valid.set(outcome.is_ok().into());
            match outcome {
                Ok(inventory) => {
                    machines.set(inventory.machines.len().try_into().unwrap_or(i64::MAX));
                    tracing::info!("read {}: {inventory}", path.display());
                }
                Err(error) => {
                    tracing::error!(%error, "the inventory file is not valid, so the last valid version stays in use")
                }
            }
        };
        report(&path, Ok(&inventory));
        let current = Arc::new(RwLock::new(Arc::new(inventory)));
        let shared = current.clone();
        tokio::spawn(async move {
            let (mut last_seen, mut retry_in) = (last_read, None);
            loop {
                tokio::time::sleep(PERIOD).await;
                let (before, now) = (last_seen, fingerprint(&path));
                last_seen = now;
                retry_in = retry_in.map(|periods: u32| periods.saturating_sub(1));
                // The file may still be being written, so wait until it has not changed for one period.
                if (now == last_read && retry_in != Some(0)) || now != before {
                    continue;
                }
                let file = path.clone();
                let outcome =
                    tokio::task::spawn_blocking(move || read(&file)).await.unwrap_or_else(|it| Err(it.into()));
                if fingerprint(&path) != now {
                    continue;
                }
                (last_read, retry_in) = (now, outcome.is_err().then_some(RETRY));
                let outcome = outcome.map(Arc::new);
                if let Some(inventory) = outcome.as_ref().ok().filter(|inventory| **inventory != *shared.read()) {
                    *shared.write() = inventory.clone();
                    cluster.refresh();
                }
                report(&path, outcome.as_deref());
            }
        });
        current
    }
}
