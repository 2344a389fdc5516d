//! The parts of a Node that a CCM needs. Images, capacity and managed fields are not kept.

mod stored;

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use metes_api::keys;
use metes_client::{Subject, wire::Taint};
use metes_policy::{
    delete_lock::Candidate,
    node::{IGNORE_LABELS, NO_ROUTE, mesh::Mesh},
    rights::Shape,
};
use serde::{Deserialize, Serialize};
pub(crate) use stored::Stored;

use crate::store::{Cached, Key};

/// The kind of a Node's address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AddressType {
    /// The Node's host name.
    Hostname,
    /// An IP address within the cluster's network.
    InternalIP,
    /// An IP address that is reachable from outside the cluster.
    ExternalIP,
    /// A DNS name within the cluster's network.
    InternalDNS,
    /// A DNS name that is reachable from outside the cluster.
    ExternalDNS,
    /// Any other type. The API server accepts any string.
    #[serde(untagged)]
    Other(String),
}

/// One of a Node's addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// The address type.
    #[serde(rename = "type")]
    pub kind: AddressType,
    /// The IP address or name.
    pub address: String,
}

impl Address {
    /// An address of this kind.
    pub fn new(kind: AddressType, address: impl Into<String>) -> Self {
        Self { kind, address: address.into() }
    }

    /// The IP address, if it is one.
    pub fn ip(&self) -> Option<IpAddr> {
        self.address.parse().ok().filter(|_| matches!(self.kind, AddressType::InternalIP | AddressType::ExternalIP))
    }
}

/// Whether `key` is forbidden in [`Machine::labels`](crate::Machine::labels): it is in or under `kubernetes.io` or
/// `k8s.io`, or it is an ignore label, which would hide the Node from its CCM.
pub fn is_reserved_label(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |parent| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    is_under("kubernetes.io") || is_under("k8s.io") || IGNORE_LABELS.contains(&key)
}

/// A Node. In a provider's tests, start from [`Node::default`] and set the fields that you need.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// `metadata.name`.
    pub name: String,
    /// `metadata.uid`, which distinguishes the Node from an earlier one with the same name.
    pub uid: String,
    /// `metadata.labels`.
    pub labels: BTreeMap<String, String>,
    /// `metadata.annotations`.
    pub annotations: BTreeMap<String, String>,
    /// `spec.providerID`. A class that only observes the Node sees `provider-id.metes.dev/<class>` instead, if set.
    pub provider_id: Option<String>,
    /// `status.addresses`, without the kubelet's address if that is in the class's `nodes.kubeletAddresses`.
    pub addresses: Vec<Address>,
    /// `spec.podCIDRs`.
    pub pod_cidrs: Vec<IpNet>,
    /// Whether the `Ready` condition is true.
    pub ready: bool,
    pub(crate) taints: Vec<Taint>,
    /// Whether the Node's routes exist, as the route controller last reported in `NetworkUnavailable`.
    pub(crate) has_routes: Option<bool>,
    pub(crate) terminating: bool,
    /// The kubelet's addresses that are left out of `addresses` and `annotations`, because the cloud does not know them.
    pub(crate) mesh: Option<Box<Mesh>>,
}

impl Node {
    /// Whether a CCM has removed the Node's uninitialized taint.
    pub fn is_initialized(&self) -> bool {
        !self.has_taint(keys::UNINITIALIZED_TAINT)
    }

    /// Whether the Node has a taint with this key.
    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub(crate) fn lift_taint(&mut self, key: &str) {
        self.taints.retain(|taint| taint.key != key);
    }

    pub(crate) fn subject(&self) -> Subject {
        Subject { namespace: None, name: self.name.clone(), uid: self.uid.clone() }
    }

    /// The fields that the delete lock checks.
    pub(crate) fn candidate(&self, created: Option<jiff::Timestamp>) -> Candidate {
        let taints = self.taints.iter().map(|taint| taint.key.as_str());
        Candidate::new(self.name.clone(), self.uid.clone(), created, self.terminating, taints)
    }

    /// The fields that the rights table checks.
    pub(crate) fn shape(&self) -> Shape {
        let provider_id = self.provider_id.clone().unwrap_or_default();
        let mut shape = Shape::new(self.labels.clone(), self.annotations.clone(), provider_id);
        for Taint { key, value, effect, .. } in self.taints.iter().cloned() {
            shape.add_taint(key, value.unwrap_or_default(), effect);
        }
        self.addresses.iter().for_each(|it| shape.add_address(format!("{:?}", it.kind), it.address.clone()));
        if let Some(has_routes) = self.has_routes {
            shape.add_condition(NO_ROUTE.0.into(), network_condition(has_routes).map(Into::into));
        }
        shape
    }
}

impl Cached for Node {
    fn key(&self) -> Key {
        self.name.as_str().into()
    }

    fn uid(&self) -> &str {
        &self.uid
    }
}

/// The status and reason of `NetworkUnavailable`, and its message, for a Node with or without its routes.
pub(crate) fn network_condition(has_routes: bool) -> [&'static str; 3] {
    match has_routes {
        true => ["False", "RouteCreated", "The cloud has a route for each of the Node's pod CIDRs."],
        false => ["True", "NoRouteCreated", "The cloud has no route for at least one of the Node's pod CIDRs."],
    }
}
