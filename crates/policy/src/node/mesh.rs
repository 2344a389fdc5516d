//! A kubelet's `--node-ip` that the cloud does not know, such as the address of a VPN.
//!
//! The controller copies an address that is within `nodes.kubeletAddresses` into a label. Gateways and the runtime hide
//! the labeled addresses from the CCM, and put them back in front of the addresses that the CCM writes.

use std::net::IpAddr;

use ipnet::IpNet;
use metes_api::{ClassName, Duty, keys};

use super::only_observes;
use crate::{Class, Classes, Labels, list, marks::Changes, rights::Rights};

/// The type of one of a Node's addresses, and the address.
pub type Address = (String, String);

const INTERNAL: &str = "InternalIP";

fn parse(text: Option<&str>) -> Vec<IpAddr> {
    text.into_iter().flat_map(|text| text.split(',')).filter_map(|ip| ip.trim().parse().ok()).collect()
}

fn join(ips: impl Iterator<Item = IpAddr>) -> Option<String> {
    Some(ips.map(|ip| ip.to_string()).collect::<Vec<_>>().join(",")).filter(|text| !text.is_empty())
}

fn is_among(ips: &[IpAddr], address: &str) -> bool {
    address.parse().is_ok_and(|ip| ips.contains(&ip))
}

/// A label's value cannot have a colon, or begin or end with a dash.
fn label_of(ip: &IpAddr) -> (String, Option<String>) {
    let [v4, v6] = keys::MESH_ADDRESSES;
    match ip {
        IpAddr::V4(ip) => (v4.into(), Some(ip.to_string())),
        IpAddr::V6(ip) => (v6.into(), Some(ip.segments().map(|part| format!("{part:x}")).join("-"))),
    }
}

fn labeled(labels: &Labels) -> Vec<IpAddr> {
    keys::MESH_ADDRESSES.iter().filter_map(|key| labels.get(key)?.replace('-', ":").parse().ok()).collect()
}

impl Class {
    fn accepts(&self, ip: &IpAddr) -> bool {
        self.spec.nodes.kubelet_addresses.iter().any(|range| range.parse().is_ok_and(|it: IpNet| it.contains(ip)))
    }
}

/// The addresses of one Node that are hidden from its CCM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mesh {
    hidden: Vec<IpAddr>,
    provided: Vec<IpAddr>,
}

impl Mesh {
    /// What is hidden from the CCM of `class`, if anything. `annotations` has the values of [`keys::PROVIDED_NODE_IP`]
    /// and [`keys::KNOWN_TO_CLOUD`].
    pub fn of(labels: &Labels, annotations: [Option<&str>; 2], class: &ClassName, classes: &Classes) -> Option<Self> {
        let (mut hidden, [provided, known]) = (labeled(labels), annotations.map(parse));
        hidden.retain(|ip| !known.contains(ip));
        let rights = labels.get(&keys::rights(class));
        // An observer is in another network, from which the VPN may be the only way to the Node.
        if only_observes(class, rights, labels.get(keys::OWNER)) {
            return None;
        }
        // During discovery, the address may be within the ranges of only another candidate class.
        if Rights::parse(rights?)? == Rights::Claim {
            hidden
                .retain(|ip| classes.iter().any(|owner| owner.holder(Duty::Initialize) == class && owner.accepts(ip)));
        }
        (!hidden.is_empty()).then_some(Self { hidden, provided })
    }

    /// Whether the CCM is not shown this address.
    pub fn hides(&self, address: &str) -> bool {
        is_among(&self.hidden, address)
    }

    /// The value of [`keys::PROVIDED_NODE_IP`] that the CCM is shown.
    pub fn shown_node_ip(&self) -> Option<String> {
        join(self.provided.iter().copied().filter(|ip| !self.hidden.contains(ip)))
    }

    /// The addresses to store when the CCM writes `cloud`, and the value for [`keys::KNOWN_TO_CLOUD`] if one is needed.
    pub fn with(&self, cloud: Vec<Address>) -> (Vec<Address>, Option<String>) {
        let is_known = |ip: &IpAddr| cloud.iter().any(|(_, address)| address.parse() == Ok(*ip));
        let (known, unknown): (Vec<_>, Vec<_>) = self.hidden.iter().copied().partition(is_known);
        let mut all: Vec<_> = unknown.iter().map(|ip| (INTERNAL.into(), ip.to_string())).chain(cloud).collect();
        // The order of a dual-stack --node-ip says which family is the Node's first.
        all.sort_by_key(|(_, address): &Address| {
            self.provided.iter().position(|ip| address.parse() == Ok(*ip)).unwrap_or(usize::MAX)
        });
        (all, join(known.into_iter()))
    }
}

/// A Node's `--node-ip` and its addresses. The controller keeps them only for a Node that has that flag or a mesh label.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeIp {
    provided: Vec<IpAddr>,
    known: Vec<IpAddr>,
    addresses: Vec<Address>,
}

impl NodeIp {
    /// `annotations` is as for [`Mesh::of`].
    pub fn read(
        labels: &Labels,
        annotations: [Option<&str>; 2],
        addresses: impl Iterator<Item = Address>,
    ) -> Option<Box<Self>> {
        let [provided, known] = annotations.map(parse);
        (!provided.is_empty() || !labeled(labels).is_empty())
            .then(|| Box::new(Self { provided, known, addresses: addresses.collect() }))
    }

    /// The label changes, and the new addresses if they change, for a Node that belongs to one of `owners`.
    pub(super) fn upkeep(&self, labels: &Labels, is_new: bool, owners: &[&Class]) -> (Changes, Option<Vec<Address>>) {
        let (mut before, mut wanted) = (labeled(labels), self.provided.clone());
        // A CCM that was shown the address, and has written it, has it from the cloud.
        let is_the_clouds = |ip: &IpAddr| {
            let is_listed = self.addresses.iter().any(|(_, address)| address.parse() == Ok(*ip));
            self.known.contains(ip) || (is_listed && !is_new && !before.contains(ip))
        };
        wanted.retain(|ip| owners.iter().any(|owner| owner.accepts(ip)) && !is_the_clouds(ip));
        wanted.dedup_by_key(|ip| ip.is_ipv4());
        wanted.truncate(2);
        let mut changes: Changes = keys::MESH_ADDRESSES.map(|key| (key.into(), None)).into();
        changes.extend(wanted.iter().map(label_of));
        changes.retain(|key, value| labels.get(key) != value.as_deref());

        before.retain(|ip| !self.known.contains(ip));
        let mut cloud = self.addresses.clone();
        cloud.retain(|(_, address)| !is_among(&before, address));
        // Until the CCM has written an address, the kubelet's own is all that the Node has.
        if is_new || (before.is_empty() && wanted.is_empty()) || !cloud.iter().any(|(kind, _)| kind.ends_with("IP")) {
            return (changes, None);
        }
        let (addresses, _) = Mesh { hidden: wanted, provided: self.provided.clone() }.with(cloud);
        (changes, (addresses != self.addresses).then_some(addresses))
    }

    /// Why the CCM of one of `owners` may be refusing to initialize the Node, if the `--node-ip` can be the cause.
    pub fn refusal(&self, owners: &[&Class]) -> Option<String> {
        owners.iter().find(|owner| !owner.is_direct())?;
        let ip = self.provided.iter().find(|ip| !self.known.contains(ip) && !owners.iter().any(|it| it.accepts(ip)))?;
        let ranges: Vec<_> = owners.iter().flat_map(|owner| &owner.spec.nodes.kubelet_addresses).collect();
        let ranges = if ranges.is_empty() { "none".into() } else { list(ranges) };
        Some(format!(
            "The kubelet's --node-ip {ip} is outside spec.nodes.kubeletAddresses of class {} (ranges: {ranges}), so \
             the CCM refuses the Node unless the cloud lists that address. If the address is a VPN's, add its range \
             to that field.",
            list(owners.iter().map(|owner| &owner.name))
        ))
    }
}
