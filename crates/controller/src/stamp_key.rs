//! Creates the stamp key, and restores it if its Lease loses it.

use std::convert::Infallible;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, runtime::watcher::Config};
use metes_api::keys;
use metes_client::{Cache, Leadership, backoff, describe, merge_patch, stamp_key, timed};
use metes_policy::StampKey;
use serde_json::json;
use tokio::sync::watch;

fn random() -> Option<StampKey> {
    let mut bytes = [0_u8; stamp_key::BYTES];
    aws_lc_rs::rand::fill(&mut bytes).ok()?;
    Some(StampKey::new(&bytes.map(|byte| format!("{byte:02x}")).concat()))
}

/// Patches the Lease at `version`, or creates it if `version` is `None`. Neither can overwrite an existing key.
async fn store(leases: &Api<Lease>, key: &StampKey, version: Option<&str>) -> kube::Result<Lease> {
    let annotations = json!({keys::STAMP_KEY: key.as_str()});
    let lease =
        json!({"metadata": {"name": keys::STAMP_KEY_LEASE, "resourceVersion": version, "annotations": annotations}});
    match version {
        Some(_) => timed(merge_patch(leases, keys::STAMP_KEY_LEASE, lease)).await,
        None => {
            let lease = serde_json::from_value(lease).map_err(kube::Error::SerdeError)?;
            timed(leases.create(&Default::default(), &lease)).await
        }
    }
}

/// Publishes the signing key to `sender`. The leader generates a key if there is none, and restores a lost one.
pub(crate) async fn run(
    client: Client,
    mut leadership: Leadership,
    sender: watch::Sender<Option<StampKey>>,
) -> Infallible {
    let leases = Api::<Lease>::namespaced(client, keys::NAMESPACE);
    let only_it = Config::default().fields(&format!("metadata.name={}", keys::STAMP_KEY_LEASE));
    let (mut events, mut cache) = (metes_client::watch(leases.clone(), only_it), Cache::default());
    let publish =
        |key: &StampKey| sender.send_if_modified(|present| present.replace(key.clone()).as_ref() != Some(key));
    let mut failures = 0_u8;
    loop {
        tokio::select! {
            Some(event) = events.next() => drop(cache.apply(event, |lease| (stamp_key::on(&lease), lease.metadata.resource_version))),
            () = leadership.changed() => {}
            () = tokio::time::sleep(backoff(failures)), if failures > 0 => {}
        }
        let (stored, version) = cache.get(keys::STAMP_KEY_LEASE).cloned().unwrap_or_default();
        let known = sender.borrow().clone();
        if let Some(key) = stored {
            publish(&key);
            failures = 0;
        } else if let Some(key) = known.or_else(random).filter(|_| cache.is_listed() && leadership.is_held()) {
            if let Err(error) = store(&leases, &key, version.as_deref()).await {
                tracing::warn!(lease = keys::STAMP_KEY_LEASE, error = describe(&error), "cannot store the stamp key");
                failures = failures.saturating_add(1);
            }
            // Publish the key even if storing it failed, so that stamping is not blocked.
            publish(&key);
        }
    }
}
