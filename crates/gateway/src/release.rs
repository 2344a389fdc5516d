//! The last step of a move: the class releases a Service once the Service has left its CCM's cache.

use std::{convert::Infallible, sync::Arc};

use kube::{Api, Client, api::Patch};
use metes_client::{Slim, as_manager, code, describe, timed};
use metes_policy::service::Service;
use tokio::sync::{Notify, mpsc};

use crate::mask::Withdrawn;

pub(crate) const QUEUE: usize = 256;

/// Removes the owner condition from each withdrawn Service, and notifies `released`. If the write fails, the
/// controller's next reminder delivers the Service again.
pub(crate) async fn run(client: Client, mut withdrawn: mpsc::Receiver<Withdrawn>, released: Arc<Notify>) -> Infallible {
    while let Some((service, version)) = withdrawn.recv().await {
        let mut patch = service.patch_to(&Service { stamp: None, ..service.clone() }, jiff::Timestamp::now());
        patch["metadata"]["resourceVersion"] = version.into();
        let services = Api::<Slim<Service>>::namespaced(client.clone(), &service.namespace);
        let params = as_manager("metes:gateway");
        match timed(services.patch_status(&service.name, &params, &Patch::Strategic(patch))).await {
            Err(error) if !matches!(code(&error), Some(404 | 409)) => {
                let class = service.stamp.as_ref().map(|stamp| stamp.owner.as_str());
                let (service, error) = (service.key(), describe(&error));
                tracing::warn!(class, service, error, "cannot release the Service to its next owner, and will retry");
            }
            _ => released.notify_waiters(),
        }
    }
    std::future::pending().await
}
