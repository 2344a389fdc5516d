//! The two writes to a Node's lists that the controller and `uninstall` share.

use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client, ResourceExt, api::Patch};
use metes_policy::{marks::Kept, node::mesh::Address};
use serde_json::{Value, json};

use crate::{
    Facts, Slim, as_manager,
    wire::{Object, Taint},
};

#[derive(Clone, Debug)]
struct Taints(Vec<Taint>);

impl Facts for Taints {
    type Full = core::Node;

    fn read(object: Object) -> Self {
        Self(object.spec.taints)
    }
}

/// Changes a Node's taints and their records, if the Node still has this resourceVersion. Returns the new version.
pub async fn change_taints(client: Client, name: &str, version: &str, kept: &Kept) -> kube::Result<Option<String>> {
    // A cache lacks the taints' other fields. If these taints are newer than `version`, the patch conflicts.
    let nodes = Api::<Slim<Taints>>::all(client);
    let mut taints = nodes.get(name).await?.facts.0;
    Taint::change(&mut taints, &kept.marks);
    let patch = json!({"metadata": {"resourceVersion": version, "labels": kept.records}, "spec": {"taints": taints}});
    Ok(nodes.patch(name, &as_manager("metes"), &Patch::Merge(patch)).await?.resource_version())
}

/// The value of `status.addresses` in a strategic merge patch that replaces the list. A merge would keep only one
/// address of each type.
pub fn replacing_addresses(addresses: &[Address]) -> Value {
    let items = addresses.iter().map(|(kind, address)| json!({"type": kind, "address": address}));
    items.chain([json!({"$patch": "replace"})]).collect()
}
