//! Who owns a Node, and what other classes see of it.

mod attested;
mod decide;
mod decision;
mod explain;
mod holders;
pub mod mesh;
mod origin;
mod record;
mod stamp;
mod upkeep;

pub use attested::{ATTESTATION_LABELS, attest_among, may_attest, may_attest_unasked};
pub use decide::{better_claimant, decide};
pub use decision::{Decision, Doubt, Why};
use metes_api::keys;
pub use record::{moves, selector};
pub use stamp::{Stamp, State};
pub use upkeep::Upkeep;

use crate::Labels;

/// Whether this value of the `exclude-from-external-load-balancers` label keeps a Node out of its own class's load
/// balancers. The value that metes sets affects only a `Direct` CCM.
pub fn is_excluded_by_choice(value: Option<&str>) -> bool {
    value.is_some_and(|value| value != keys::EXCLUDED_BY_METES && !crate::is_false(value))
}

/// The fields of a Node that the decision reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Its name.
    pub name: Box<str>,
    /// Its UID, to which an attestation is bound.
    pub uid: Box<str>,
    /// When it was created.
    pub created: Option<jiff::Timestamp>,
    /// Its labels, the stamp included.
    pub labels: Labels,
    /// Its providerID, once it has one.
    pub provider_id: Option<Box<str>>,
    /// Whether it has the uninitialized taint.
    pub uninitialized: bool,
    /// The value of each of its taints, by [`crate::marks::taint_id`].
    pub taints: Labels,
    /// Its kubelet's `--node-ip`, with its addresses.
    pub node_ip: Option<Box<mesh::NodeIp>>,
    /// Whether its `Ready` condition is true. This never affects the choice of owner.
    pub ready: bool,
    /// Whether it has the shutdown taint.
    pub shut_down: bool,
    /// Whether a route controller has set `NetworkUnavailable`, because it could not create a route.
    pub lacks_route: bool,
    /// Whether its status has no IP address.
    pub lacks_address: bool,
    /// Its pod CIDRs.
    pub pod_cidrs: Box<[ipnet::IpNet]>,
    /// The message of its condition `metes.dev/Stamp`.
    pub record: Option<Box<str>>,
}

impl Node {
    /// The Node as the commands name it.
    pub fn reference(&self) -> String {
        format!("node/{}", self.name)
    }

    /// Whether the Node may be left over from a machine that is gone, with no CCM to delete it.
    pub fn may_be_orphan(&self) -> bool {
        !self.ready && self.provider_id.is_none() && self.labels.get(keys::STATE) == Some(State::Unclaimed.as_str())
    }
}

/// Whether a CCM may take this Node as a load balancer backend.
///
/// A Node gets its providerID before its addresses, and a CCM updates its backends only when the providerID changes.
/// Holding the Node back until it has an IP address makes the CCM update them once the Node is usable.
pub fn is_backend(state_label: Option<&str>, uninitialized: bool, has_ip_address: bool) -> bool {
    state_label != Some(State::Pending.as_str()) && !uninitialized && has_ip_address
}

/// For the class in a Node's `route-kept-by` label: whether it sees the Node only so that its CCM does not delete the
/// route. Such a Node is not that class's backend. `rights` is the value of the class's rights label.
pub fn only_spares_route(rights: Option<&str>, observes: bool) -> bool {
    !observes && rights == Some(crate::rights::Rights::Observe.as_str())
}

/// Whether a Node with this rights label for `class`, and this owner, is another class's and is only shown to `class`.
pub fn only_observes(class: &metes_api::ClassName, rights: Option<&str>, owner: Option<&str>) -> bool {
    rights == Some(crate::rights::Rights::Observe.as_str()) && owner != Some(class.as_str())
}

impl Node {
    /// Whether the pods on the Node may be the targets of a companion of `class`. `None` if the Node has no record.
    pub fn hosts_targets_of(&self, class: &crate::Class, classes: &crate::Classes) -> Option<bool> {
        let (sight, restored) = self.sight(&class.name, classes, None);
        let labels = restored.as_ref().unwrap_or(&self.labels);
        let is_own = !only_observes(&class.name, labels.get(&keys::rights(&class.name)), labels.get(keys::OWNER));
        (sight != crate::Sight::Undecided).then_some(sight == crate::Sight::Shown && is_own)
    }
}

/// The key of the annotation whose value `class` sees as the providerID. `rights` is the value of its rights label. A
/// kubelet can write the annotation, so it counts only for a class that can neither change nor delete the Node.
pub fn alias_key(class: &metes_api::ClassName, rights: Option<&str>) -> Option<String> {
    (rights == Some(crate::rights::Rights::Observe.as_str()))
        .then(|| format!("{}{class}", keys::PROVIDER_ID_ALIAS_PREFIX))
}

/// How long a Node may be `Pending` before metes warns, unless the controller has `--pending-warning`.
pub const PENDING_WARNING: std::time::Duration = std::time::Duration::from_secs(120);

/// The condition that a route controller writes, and its reason while the Node has no route.
pub const NO_ROUTE: (&str, &str) = ("NetworkUnavailable", "NoRouteCreated");

/// The labels that hide a Node from every CCM.
pub const IGNORE_LABELS: [&str; 3] = [keys::EXCLUDE_NODE, keys::IGNORE, keys::ALIBABA_EXCLUDE_NODE];
