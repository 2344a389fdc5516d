//! The Nodes that load balancers send traffic to.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use metes_api::keys;
use metes_policy::node::is_backend;

use crate::{Node, scope::Scope, store::Store};

/// As upstream, readiness and cordons are ignored, because a load balancer has its own health checks.
fn serves(scope: &Scope, node: &Node) -> bool {
    let is_excluded = match node.label(keys::EXCLUDE_FROM_LOAD_BALANCERS) {
        // metes sets this value only to keep a Direct class's CCM away from the Node.
        Some(keys::EXCLUDED_BY_METES) => !matches!(scope, Scope::Class(..)),
        value => metes_policy::node::is_excluded_by_choice(value),
    };
    let has_ip_address = node.addresses.iter().any(|address| address.ip().is_some());
    scope.includes(node)
        && !scope.only_spares_route(node)
        && is_backend(node.label(keys::STATE), !node.is_initialized(), has_ip_address)
        && !(is_excluded || node.terminating || node.has_taint(keys::TO_BE_DELETED_TAINT))
}

/// A hash of the fields of `node` that a load balancer uses, or `None` if it is not a backend.
pub(super) fn identity(scope: &Scope, node: &Node) -> Option<u64> {
    serves(scope, node).then(|| {
        let mut hasher = DefaultHasher::new();
        (&node.name, &node.provider_id).hash(&mut hasher);
        node.addresses.iter().for_each(|address| address.ip().hash(&mut hasher));
        hasher.finish()
    })
}

#[derive(Default)]
pub(super) struct Backends {
    /// Sorted by name.
    pub(super) nodes: Vec<Arc<Node>>,
    /// Equal for two sets that would configure a load balancer in the same way.
    pub(super) fingerprint: u64,
}

impl Backends {
    pub(super) fn of(scope: &Scope, all: &Store<Node>) -> Self {
        let mut nodes: Vec<_> = all.select(|node| serves(scope, node)).into_iter().map(|seen| seen.object).collect();
        nodes.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Self { fingerprint: nodes.iter().filter_map(|node| identity(scope, node)).fold(0, u64::wrapping_add), nodes }
    }
}
