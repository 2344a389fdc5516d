//! A Node, as just what a CCM needs of it. Images, capacity and managed fields are never kept.

mod stored;

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use metes_api::keys;
use metes_client::{Subject, wire::Taint};
use metes_policy::{
    delete_lock::Candidate,
    node::{IGNORE_LABELS, NO_ROUTE},
    rights::Shape,
};
use serde::{Deserialize, Serialize};
pub(crate) use stored::Stored;

use crate::store::{Cached, Key};

/// The kind of a Node's address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum AddressType {
    /// Its host name.
    Hostname,
    /// An IP address within the cluster's network.
    InternalIP,
    /// An IP address that is reached from outside.
    ExternalIP,
    /// A DNS name within the cluster's network.
    InternalDNS,
    /// A DNS name that is reached from outside.
    ExternalDNS,
    /// The API server takes any word.
    #[serde(untagged)]
    Other(String),
}

/// One of a Node's addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// Its kind.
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

/// Whether a provider's further labels may not have this key: it is in or under `kubernetes.io` or `k8s.io`, or would
/// take the Node away from its CCM.
pub fn is_reserved_label(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |parent| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    is_under("kubernetes.io") || is_under("k8s.io") || IGNORE_LABELS.contains(&key)
}

/// A Node. [`Node::default`] with some fields set will do for a provider's tests.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// Its name.
    pub name: String,
    /// Its UID, which tells it from an earlier Node of that name.
    pub uid: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// Its providerID, once it has one. A class that only observes it is shown `provider-id.metes.dev/<class>`, if set.
    pub provider_id: Option<String>,
    /// Its addresses.
    pub addresses: Vec<Address>,
    /// The ranges of its pods.
    pub pod_cidrs: Vec<IpNet>,
    /// Whether its `Ready` condition is true.
    pub ready: bool,
    pub(crate) taints: Vec<Taint>,
    /// What the route controller has last said in `NetworkUnavailable`: whether its routes exist.
    pub(crate) has_routes: Option<bool>,
    pub(crate) terminating: bool,
}

impl Node {
    /// Whether a CCM has lifted its uninitialized taint.
    pub fn is_initialized(&self) -> bool {
        !self.has_taint(keys::UNINITIALIZED_TAINT)
    }

    /// Whether it has a taint with this key.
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

    /// What the delete lock judges.
    pub(crate) fn candidate(&self, created: Option<jiff::Timestamp>) -> Candidate {
        let taints = self.taints.iter().map(|taint| taint.key.as_str());
        Candidate::new(self.name.clone(), self.uid.clone(), created, self.terminating, taints)
    }

    /// What the rights table judges.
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
        true => ["False", "RouteCreated", "The cloud routes its pod CIDRs to it."],
        false => ["True", "NoRouteCreated", "The cloud lacks a route for one of its pod CIDRs."],
    }
}
