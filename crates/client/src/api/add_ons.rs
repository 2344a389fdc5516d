//! Reads the workloads that classes list as add-ons.

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use metes_api::{AddOn, AddOnKind};
use metes_policy::placement::Placement;

use crate::timed;

/// Every kind of workload that can be an add-on.
pub const KINDS: [AddOnKind; 3] = [AddOnKind::DaemonSet, AddOnKind::Deployment, AddOnKind::StatefulSet];

/// The API resource of this kind.
pub fn resource(kind: AddOnKind) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", &format!("{kind:?}")))
}

/// The API for the workloads of the add-on's kind and namespace.
pub fn api(client: &Client, add_on: &AddOn) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), &add_on.namespace, &resource(add_on.kind))
}

/// Where the pods of `workload` may run.
pub fn placement(workload: &DynamicObject) -> Placement {
    Placement::read(&workload.data["spec"]["template"]["spec"])
}

/// Where the add-on's pods may run, or `None` if the workload does not exist. This needs only the right to list.
pub async fn read(client: &Client, add_on: &AddOn) -> kube::Result<Option<Placement>> {
    let named = ListParams::default().fields(&format!("metadata.name={}", add_on.name));
    Ok(timed(api(client, add_on).list(&named)).await?.items.first().map(placement))
}
