//! Reads a [`Node`] from what the API server sends.

use k8s_openapi::api::core::v1 as core;
use metes_client::{Facts, Slim, wire};
use metes_policy::node::NO_ROUTE;

use super::{Address, AddressType, Node, network_condition};

pub(crate) type Stored = Slim<Recorded>;

/// A Node, and the signed copy of its stamp.
#[derive(Clone, Debug)]
pub(crate) struct Recorded {
    pub(crate) node: Node,
    pub(crate) record: Option<Box<str>>,
}

impl Facts for Recorded {
    type Full = core::Node;

    fn read(wire::Object { metadata, mut spec, status, .. }: wire::Object) -> Self {
        let says = |it: &wire::Condition, has_routes| network_condition(has_routes)[..2] == [&it.status, &it.reason];
        let address = |it: &wire::Address| {
            let kind = serde_json::from_value(it.kind.as_str().into());
            Address::new(kind.unwrap_or_else(|_| AddressType::Other(it.kind.clone())), &it.address)
        };
        spec.taints.shrink_to_fit();
        let node = Node {
            name: metadata.name,
            uid: metadata.uid,
            labels: metadata.labels.iter().map(|(key, value)| (key.into(), value.into())).collect(),
            annotations: metadata.annotations,
            provider_id: Some(spec.provider_id).filter(|id| !id.is_empty()),
            addresses: status.addresses.iter().map(address).collect(),
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|range| range.parse().ok()).collect(),
            ready: status.is_ready(),
            taints: spec.taints,
            has_routes: status
                .condition(NO_ROUTE.0)
                .and_then(|it| [true, false].into_iter().find(|has| says(it, *has))),
            mesh: None,
            terminating: metadata.deletion_timestamp.is_some(),
        };
        Self { node, record: status.stamp_record() }
    }
}
