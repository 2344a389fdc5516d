//! Nodes, Services and Namespaces read as just what the decisions need. Images and managed fields are never kept.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt::{self, Debug},
};

use k8s_openapi::api::core::v1 as core;
use kube::{Resource, api::ObjectMeta};
use metes_api::keys;
use metes_policy::{
    Labels,
    delete_lock::Candidate,
    node::{NO_ROUTE, Node},
    service::{Service, names_load_balancer},
    stable_hash,
};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

/// An object with only its identity and its facts.
#[derive(Clone, Debug)]
pub struct Slim<F> {
    /// Its name, namespace, UID and resourceVersion, and of its annotations only the two about its evidence.
    pub metadata: ObjectMeta,
    /// What the decisions read of it.
    pub facts: F,
}

/// What the decisions read of one kind of object.
pub trait Facts: Clone + Debug + Send + 'static {
    /// The kind.
    type Full: Resource<DynamicType = ()>;

    /// Whether its metadata is enough.
    const IS_METADATA: bool = false;

    #[doc(hidden)]
    fn read(object: Wire) -> Self;
}

/// Nothing but that an object of the kind `K` is there. Unlike its whole metadata, no writer can make that unreadable.
#[derive(Clone, Debug)]
pub struct Bare<K>(std::marker::PhantomData<K>);

impl<K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static> Facts for Bare<K> {
    type Full = K;
    const IS_METADATA: bool = true;

    fn read(_: Wire) -> Self {
        Self(std::marker::PhantomData)
    }
}

/// What the decisions read of a Namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace {
    /// Its labels.
    pub labels: Labels,
}

/// The fields of all three kinds that matter.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    creation_timestamp: Option<jiff::Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: Labels,
    annotations: Annotations,
    finalizers: Vec<String>,
}

/// The few annotations that matter. The others' values are skipped without being copied.
#[derive(Default)]
struct Annotations {
    about_evidence: BTreeMap<String, String>,
    /// With a digest of each value.
    balancer_names: Vec<(String, String)>,
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map of annotations")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            if [keys::EVIDENCE, keys::ATTESTATION].contains(&key.as_str()) {
                self.about_evidence.insert(key, entries.next_value()?);
            } else if names_load_balancer(&key) {
                let value: String = entries.next_value()?;
                self.balancer_names.extend((!value.is_empty()).then(|| (key, format!("{:x}", stable_hash(&value)))));
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<Box<str>>,
    taints: Vec<Taint>,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    #[serde(rename = "type")]
    kind: String,
    load_balancer_class: Option<Box<str>>,
}

#[derive(Deserialize)]
struct Taint {
    key: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: LoadBalancer,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    ingress: Vec<IgnoredAny>,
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

impl Facts for Node {
    type Full = core::Node;

    fn read(Wire { metadata, spec, status }: Wire) -> Self {
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.kind == kind);
        let has_taint = |key: &str| spec.taints.iter().any(|taint| taint.key == key);
        Self {
            name: metadata.name.into(),
            uid: metadata.uid.unwrap_or_default().into(),
            ready: condition("Ready").is_some_and(|it| it.status == "True"),
            lacks_route: condition(NO_ROUTE.0).is_some_and(|it| it.status == "True" && it.reason == NO_ROUTE.1),
            record: condition(keys::STAMP_CONDITION).map(|it| it.message.as_str().into()),
            shut_down: has_taint(keys::SHUTDOWN_TAINT),
            uninitialized: has_taint(keys::UNINITIALIZED_TAINT),
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|range| range.parse().ok()).collect(),
            created: metadata.creation_timestamp,
            labels: metadata.labels,
            provider_id: spec.provider_id.filter(|id| !id.is_empty()),
        }
    }
}

impl Facts for Candidate {
    type Full = core::Node;

    fn read(Wire { metadata, spec, .. }: Wire) -> Self {
        let (uid, terminating) = (metadata.uid.unwrap_or_default(), metadata.deletion_timestamp.is_some());
        let taints = spec.taints.iter().map(|taint| taint.key.as_str());
        Self::new(metadata.name, uid, metadata.creation_timestamp, terminating, taints)
    }
}

impl Facts for Service {
    type Full = core::Service;

    fn read(Wire { metadata, spec, status }: Wire) -> Self {
        let mut service = Self {
            namespace: metadata.namespace.unwrap_or_default().into(),
            name: metadata.name.into(),
            labels: metadata.labels,
            is_load_balancer: spec.kind == "LoadBalancer",
            class: spec.load_balancer_class,
            has_address: !status.load_balancer.ingress.is_empty(),
            terminating: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers,
            uid: metadata.uid.unwrap_or_default().into(),
            balancer_names: metadata.annotations.balancer_names.into_iter().collect(),
            ..Self::default()
        };
        for condition in &status.conditions {
            service.read_condition(&condition.kind, &condition.reason, &condition.message);
        }
        service.finalizers.shrink_to_fit();
        service.owed.shrink_to_fit();
        service
    }
}

impl Facts for Namespace {
    type Full = core::Namespace;

    fn read(object: Wire) -> Self {
        Self { labels: object.metadata.labels }
    }
}

impl<'de, F: Facts> Deserialize<'de> for Slim<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Wire::deserialize(deserializer)?;
        let metadata = ObjectMeta {
            name: Some(object.metadata.name.clone()),
            namespace: object.metadata.namespace.clone(),
            uid: object.metadata.uid.clone(),
            annotations: Some(std::mem::take(&mut object.metadata.annotations.about_evidence)),
            resource_version: object.metadata.resource_version.take(),
            ..ObjectMeta::default()
        };
        Ok(Self { metadata, facts: F::read(object) })
    }
}

impl<F: Facts> Resource for Slim<F> {
    type DynamicType = ();
    type Scope = <F::Full as Resource>::Scope;

    fn kind(kind: &()) -> Cow<'_, str> {
        F::Full::kind(kind)
    }

    fn group(kind: &()) -> Cow<'_, str> {
        F::Full::group(kind)
    }

    fn version(kind: &()) -> Cow<'_, str> {
        F::Full::version(kind)
    }

    fn plural(kind: &()) -> Cow<'_, str> {
        F::Full::plural(kind)
    }

    fn metadata_api() -> bool {
        F::IS_METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
