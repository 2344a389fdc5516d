//! Reads a [`Node`] from the API server's JSON.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Resource, api::ObjectMeta};
use metes_api::keys;
use serde::{Deserialize, de::IgnoredAny};

use super::{Address, Node, Taint, network_condition};

/// A Node as the API server sends it.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Node)]
#[serde(from = "Wire")]
pub(crate) struct Stored {
    pub(crate) metadata: ObjectMeta,
    pub(crate) node: Node,
    /// The message of its condition `metes.dev/Stamp`.
    pub(crate) record: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: Option<String>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
}

impl From<Wire> for Stored {
    fn from(Wire { metadata, mut spec, mut status }: Wire) -> Self {
        let condition = |kind: &str| status.conditions.iter().find(|it| it.kind == kind);
        let says = |it: &Condition, has_routes| network_condition(has_routes)[..2] == [&it.status, &it.reason];
        let ready = condition("Ready").is_some_and(|it| it.status == "True");
        let has_routes =
            condition("NetworkUnavailable").and_then(|it| [true, false].into_iter().find(|has| says(it, *has)));
        let record = condition(keys::STAMP_CONDITION).map(|it| it.message.as_str().into());
        spec.taints.shrink_to_fit();
        status.addresses.shrink_to_fit();
        Self {
            record,
            metadata: ObjectMeta {
                resource_version: metadata.resource_version,
                creation_timestamp: metadata.creation_timestamp,
                ..ObjectMeta::default()
            },
            node: Node {
                name: metadata.name,
                uid: metadata.uid,
                labels: metadata.labels,
                annotations: metadata.annotations,
                provider_id: spec.provider_id.filter(|id| !id.is_empty()),
                addresses: status.addresses,
                pod_cidrs: spec.pod_cidrs.iter().filter_map(|range| range.parse().ok()).collect(),
                ready,
                taints: spec.taints,
                has_routes,
                terminating: metadata.deletion_timestamp.is_some(),
            },
        }
    }
}
