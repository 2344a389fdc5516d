//! The result of choosing a Node's owner.

use std::collections::BTreeMap;

use metes_api::{ClassName, MinimumEvidence, keys};

use super::{ATTESTATION_LABELS, Node, Stamp, State, is_backend, is_excluded_by_choice, moves, only_spares_route};
use crate::{Class, Ineligible, Labels, handover::Freeze, rights::Rights};

/// What should be on a Node, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The stamp that the Node should have.
    pub stamp: Stamp,
    /// The step that decided.
    pub why: Why,
    /// A problem that the Node has although it has an owner.
    pub doubt: Option<Doubt>,
    /// The owner's `minimumEvidence`, if the Node does not meet it. The owner keeps all its rights.
    pub(super) short_of: Option<MinimumEvidence>,
    /// Whether the Node's labels hold an attestation of another Node, or for a class that no longer exists.
    pub(super) void_attestation: bool,
    /// Whether metes itself should remove the uninitialized taint.
    pub lift_taint: bool,
    /// Whether to keep the Node out of a `Direct` CCM's load balancers.
    pub exclude: bool,
    /// Whether to remove a former owner's shutdown taint, because the Node is Ready and no CCM may remove it.
    pub lift_shutdown: bool,
    /// Whether to clear a former owner's `NetworkUnavailable`, because no CCM will create the missing route.
    pub clear_no_route: bool,
    /// The labels that the decision used, if they had to be restored from the Node's second record.
    pub restored: Option<Labels>,
}

/// The step that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    /// Steps 1 and 3: the Node has this ignore label.
    Ignored(&'static str),
    /// Step 2: the `requested-class` label names the owner.
    Requested,
    /// Step 2: the `requested-class` label names a class that cannot own the Node.
    RequestRefused(Ineligible),
    /// Step 2: the owner has accepted the Node's evidence.
    Attested,
    /// Step 2: the class that accepted the Node's evidence cannot own the Node.
    AttestedButIneligible(Ineligible),
    /// Step 4: the Node keeps its owner.
    Kept,
    /// Step 4: the Node has passed from this class to the class that replaces it.
    HandedOver(ClassName),
    /// Step 4: a later step would move the Node, but the Node must stay with its owner for now.
    Held(Freeze),
    /// Step 5: the `cloud-provider` label names the owner or its provider.
    Provider,
    /// Step 5: the `cloud-provider` label names no eligible class.
    UnknownProvider,
    /// Step 6: the owner's CCM initialized the Node.
    Claimed,
    /// Step 4: the owner adopts the existing Nodes that its rules match.
    Adopted,
    /// Step 7: the owner's rules match best.
    Matched,
    /// Step 8: the Node is offered for discovery.
    Offered,
    /// Step 9: these classes match equally.
    Tie(Vec<ClassName>),
    /// Step 9: these classes match only by values that the kubelet reports, and require more evidence.
    Unproven(Vec<ClassName>),
    /// Step 9: no rule matches.
    NoMatch,
}

/// What is wrong with an owned Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The Node belongs to its owner only by rules, and the rules of these classes now match too.
    Contested(Vec<ClassName>),
    /// The owner's CloudClass no longer exists.
    OwnerMissing,
}

impl Decision {
    /// Whether the Node falls short of the `minimumEvidence` of its owner, or of the classes that match it.
    pub fn lacks_evidence(&self) -> bool {
        self.short_of.is_some() || matches!(self.why, Why::Unproven(_))
    }

    /// The classes that may have been serving this Node. If one of their CCMs started without the Node, it would remove
    /// the Node from its load balancers and routes.
    pub fn contenders(&self, node: &Node) -> Vec<ClassName> {
        match (&self.why, &self.doubt) {
            _ if node.uninitialized => Vec::new(),
            (Why::Tie(tied), _) => tied.clone(),
            (_, Some(Doubt::Contested(rivals))) => rivals.iter().chain(&self.stamp.owner).cloned().collect(),
            _ => Vec::new(),
        }
    }

    /// Whether the CCM of `class` uses the Node as a load balancer backend, once this decision is stamped on it.
    pub fn is_backend_of(&self, class: &Class, node: &Node) -> bool {
        let rights = self.stamp.rights_of(&class.name).map(Rights::as_str);
        let is_only_routed = self.stamp.route_kept_by.as_ref() == Some(&class.name)
            && only_spares_route(rights, class.spec.nodes.observe.is_some());
        // A Direct CCM sees every Node, and only the exclusion label keeps one out of its load balancers.
        let is_offered = if class.is_direct() { !self.exclude } else { rights.is_some() && !is_only_routed };
        is_offered
            && !is_excluded_by_choice(node.labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS))
            && is_backend(self.stamp.state.map(State::as_str), node.uninitialized, true)
    }

    /// The label changes to make on `node`. `None` removes a label.
    pub fn changes(&self, node: &Node) -> BTreeMap<String, Option<String>> {
        match &self.restored {
            Some(restored) => node.labels.changes_to(&restored.changed(&self.changes_from(restored))),
            None => self.changes_from(&node.labels),
        }
    }

    fn changes_from(&self, labels: &Labels) -> BTreeMap<String, Option<String>> {
        let mut changes = self.stamp.changes(labels);
        if changes.contains_key(keys::OWNER) && labels.get(keys::OWNER).is_some() {
            changes.insert(keys::MOVES.into(), Some(moves(labels).saturating_add(1).to_string()));
        }
        let void = ATTESTATION_LABELS.iter().filter(|key| self.void_attestation && labels.get(key).is_some());
        changes.extend(void.map(|key| (key.to_string(), None)));
        // If the label has any other value, somebody else set it, so it is left alone.
        let exclusion = match (labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS), self.exclude) {
            (None, true) => Some(keys::EXCLUDED_BY_METES.into()),
            (Some(keys::EXCLUDED_BY_METES), false) => None,
            _ => return changes,
        };
        changes.insert(keys::EXCLUDE_FROM_LOAD_BALANCERS.into(), exclusion);
        changes
    }
}
