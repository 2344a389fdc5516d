//! The fields that metes reads of any object, as the API server sends them. [`Facts`](crate::Facts) picks from these.
//!
//! Bulky fields, such as a Node's images, are skipped. A timestamp that a client can write is read as text: Kubernetes
//! stores timestamps that no date type can parse, and one such object would fail a whole list.

#![allow(missing_docs, reason = "the fields are those of the Kubernetes API")]

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use metes_api::keys;
use metes_policy::{
    Labels,
    marks::{Changes, taint_id},
};
use serde::{Deserialize, Serialize, de::IgnoredAny};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
    /// Of a ConfigMap.
    pub data: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: Option<String>,
    pub creation_timestamp: Option<jiff::Timestamp>,
    pub deletion_timestamp: Option<String>,
    pub labels: Labels,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    managed_fields: Vec<ManagedFields>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedFields {
    manager: Option<String>,
    fields_v1: Option<Box<FieldSet>>,
}

/// One level of a set of managed fields. Only the path to a Service's addresses is followed.
#[derive(Clone, Debug, Deserialize)]
struct FieldSet {
    #[serde(rename = "f:status")]
    status: Option<Box<Self>>,
    #[serde(rename = "f:loadBalancer")]
    load_balancer: Option<Box<Self>>,
    #[serde(rename = "f:ingress")]
    ingress: Option<IgnoredAny>,
}

impl Metadata {
    /// The field manager of a Service's `status.loadBalancer.ingress`, which is usually the writer's program name.
    pub fn address_writer(&self) -> Option<&str> {
        self.managed_fields.iter().find_map(|entry| {
            entry.fields_v1.as_ref()?.status.as_ref()?.load_balancer.as_ref()?.ingress?;
            entry.manager.as_deref()
        })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    // Of a Node.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub taints: Vec<Taint>,
    #[serde(rename = "podCIDRs")]
    pub pod_cidrs: Vec<String>,
    // Of a Service.
    #[serde(rename = "type")]
    pub kind: String,
    pub load_balancer_class: Option<Box<str>>,
    pub external_traffic_policy: String,
    // Of a CertificateSigningRequest.
    pub request: ByteString,
    pub signer_name: String,
    pub username: Option<String>,
    pub groups: Option<Vec<String>>,
}

/// A taint that keeps its unknown fields, so that it can be written back unchanged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(flatten)]
    pub rest: BTreeMap<String, serde_json::Value>,
}

impl Taint {
    /// The value of each of `taints`, by its [`taint_id`].
    pub fn by_id(taints: &[Self]) -> Labels {
        taints.iter().map(|it| (taint_id(&it.key, &it.effect), it.value.as_deref().unwrap_or_default())).collect()
    }

    /// Applies `changes`, whose keys are [`taint_id`]s, to `taints`.
    pub fn change(taints: &mut Vec<Self>, changes: &Changes) {
        taints.retain(|it| !changes.contains_key(&taint_id(&it.key, &it.effect)));
        taints.extend(changes.iter().filter_map(|(id, value)| {
            let ((key, effect), value) = (id.split_once(':')?, Some(value.clone()?).filter(|it| !it.is_empty()));
            Some(Self { key: key.into(), value, effect: effect.into(), rest: BTreeMap::new() })
        }));
    }
}

/// The values of the two annotations that [`metes_policy::node::mesh`] reads.
pub fn mesh_annotations(annotations: &BTreeMap<String, String>) -> [Option<&str>; 2] {
    [keys::PROVIDED_NODE_IP, keys::KNOWN_TO_CLOUD].map(|key| annotations.get(key).map(String::as_str))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub conditions: Vec<Condition>,
    /// Of a Node.
    pub addresses: Vec<Address>,
    /// Of a Service.
    pub load_balancer: LoadBalancer,
    /// Of a CertificateSigningRequest.
    pub certificate: Option<ByteString>,
}

impl Status {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|condition| condition.status == "True")
    }

    /// The signed copy of a Node's stamp.
    pub fn stamp_record(&self) -> Option<Box<str>> {
        self.condition(keys::STAMP_CONDITION).map(|condition| condition.message.as_str().into())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(rename = "lastTransitionTime")]
    pub last_transition_time: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Ingress {
    pub ip: Option<String>,
    pub hostname: Option<String>,
}
