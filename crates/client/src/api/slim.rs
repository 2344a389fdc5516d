//! Watchable objects that keep only the fields that their reader needs, to save memory.

use std::{borrow::Cow, fmt::Debug};

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Resource, api::ObjectMeta};
use metes_api::keys;
use metes_policy::{
    Labels,
    delete_lock::Candidate,
    node::{NO_ROUTE, Node, mesh::NodeIp},
    service::{Service, names_load_balancer},
    stable_hash,
};
use serde::{Deserialize, Deserializer};

use super::wire::{self, Object};

/// An object reduced to its identity and its [`Facts`].
#[derive(Clone, Debug)]
pub struct Slim<F> {
    /// The name, namespace, UID, resourceVersion, creation time, and the two annotations that attestation uses.
    pub metadata: ObjectMeta,
    /// The fields that the reader needs.
    pub facts: F,
}

/// The fields that a reader needs from one kind of object.
pub trait Facts: Clone + Debug + Send + 'static {
    /// The full Kubernetes type.
    type Full: Resource<DynamicType = ()>;

    /// Whether to request only the object's metadata.
    const IS_METADATA: bool = false;

    /// Picks the facts from the object.
    fn read(object: Object) -> Self;
}

/// Records only that an object of kind `K` exists. Unlike `ObjectMeta`, it decodes whatever a client has written.
#[derive(Clone, Debug)]
pub struct Bare<K>(std::marker::PhantomData<K>);

impl<K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static> Facts for Bare<K> {
    type Full = K;
    const IS_METADATA: bool = true;

    fn read(_: Object) -> Self {
        Self(std::marker::PhantomData)
    }
}

/// A Namespace's labels, which are all that ownership depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespace(pub Labels);

impl Facts for Node {
    type Full = core::Node;

    fn read(Object { metadata, spec, status, .. }: Object) -> Self {
        let has_taint = |key: &str| spec.taints.iter().any(|taint| taint.key == key);
        let addresses = status.addresses.iter().map(|it| (it.kind.clone(), it.address.clone()));
        Self {
            taints: wire::Taint::by_id(&spec.taints),
            node_ip: NodeIp::read(&metadata.labels, wire::mesh_annotations(&metadata.annotations), addresses),
            name: metadata.name.into(),
            uid: metadata.uid.into(),
            ready: status.is_ready(),
            lacks_route: status.condition(NO_ROUTE.0).is_some_and(|it| it.status == "True" && it.reason == NO_ROUTE.1),
            lacks_address: !status.addresses.iter().any(|it| it.kind == "InternalIP" || it.kind == "ExternalIP"),
            record: status.stamp_record(),
            shut_down: has_taint(keys::SHUTDOWN_TAINT),
            uninitialized: has_taint(keys::UNINITIALIZED_TAINT),
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|range| range.parse().ok()).collect(),
            created: metadata.creation_timestamp,
            labels: metadata.labels,
            provider_id: Some(spec.provider_id).filter(|id| !id.is_empty()).map(Into::into),
        }
    }
}

impl Facts for Candidate {
    type Full = core::Node;

    fn read(Object { metadata, spec, .. }: Object) -> Self {
        let (uid, terminating) = (metadata.uid, metadata.deletion_timestamp.is_some());
        let taints = spec.taints.iter().map(|taint| taint.key.as_str());
        Self::new(metadata.name, uid, metadata.creation_timestamp, terminating, taints)
    }
}

impl Facts for Service {
    type Full = core::Service;

    fn read(Object { metadata, spec, status, .. }: Object) -> Self {
        let names = metadata.annotations.iter().filter(|(key, value)| names_load_balancer(key) && !value.is_empty());
        let stamp = status.conditions.iter().find(|it| it.kind.starts_with(keys::OWNER_CONDITION_PREFIX));
        let changed = metadata.deletion_timestamp.as_ref().or(stamp.and_then(|it| it.last_transition_time.as_ref()));
        let mut service = Self {
            since: changed.and_then(|time| time.parse().ok()).or(metadata.creation_timestamp),
            is_local: spec.external_traffic_policy == "Local",
            namespace: metadata.namespace.unwrap_or_default().into(),
            name: metadata.name.into(),
            labels: metadata.labels,
            is_load_balancer: spec.kind == "LoadBalancer",
            class: spec.load_balancer_class,
            annotated_class: metadata.annotations.get(keys::CLASS).map(|class| class.as_str().into()),
            has_address: !status.load_balancer.ingress.is_empty(),
            terminating: metadata.deletion_timestamp.is_some(),
            finalizers: metadata.finalizers,
            uid: metadata.uid.into(),
            balancer_names: names.map(|(key, value)| (key, format!("{:x}", stable_hash(value)))).collect(),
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

    fn read(object: Object) -> Self {
        Self(object.metadata.labels)
    }
}

impl<'de, F: Facts> Deserialize<'de> for Slim<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = Object::deserialize(deserializer)?;
        let stored = &object.metadata;
        let about_evidence = [keys::EVIDENCE, keys::ATTESTATION].map(|key| stored.annotations.get_key_value(key));
        let metadata = ObjectMeta {
            name: Some(stored.name.clone()),
            namespace: stored.namespace.clone(),
            uid: Some(stored.uid.clone()),
            annotations: Some(
                about_evidence.iter().flatten().map(|(key, value)| ((*key).clone(), (*value).clone())).collect(),
            ),
            resource_version: stored.resource_version.clone(),
            creation_timestamp: stored.creation_timestamp.map(Time),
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
