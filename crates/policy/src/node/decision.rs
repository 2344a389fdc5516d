//! The outcome of the steps that give a Node its owner.

use std::collections::BTreeMap;

use metes_api::{ClassName, MinimumEvidence, keys};

use super::{ATTESTATION_LABELS, Node, Stamp, State, is_backend, is_excluded_by_choice, moves, only_spares_route};
use crate::{Class, Ineligible, Labels, rights::Rights};

/// What should be on a Node, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The stamp that it should have.
    pub stamp: Stamp,
    /// The step that decided.
    pub why: Why,
    /// What is wrong although it has an owner.
    pub doubt: Option<Doubt>,
    /// The level that its owner demands, if the Node falls short of it. That takes no right away.
    pub short_of: Option<MinimumEvidence>,
    /// Whether its labels hold an attestation that was another Node's, or is for a class that is gone.
    pub void_attestation: bool,
    /// Whether metes itself should lift the uninitialized taint.
    pub lift_taint: bool,
    /// Whether it should be kept out of a `Direct` CCM's load balancers.
    pub exclude: bool,
    /// Whether a former owner's shutdown taint should go, since the Node is Ready and no CCM may lift the taint.
    pub lift_shutdown: bool,
    /// Whether a former owner's `NetworkUnavailable` should go, since no CCM will make the route that it waits for.
    pub clear_no_route: bool,
    /// The labels that were decided on, if they had to be restored from the Node's second record.
    pub restored: Option<Labels>,
}

/// The step that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    /// Steps 1 and 3: it has this label.
    Ignored(&'static str),
    /// Step 2: its `requested-class` label.
    Requested,
    /// Step 2: its `requested-class` label names a class that cannot have it.
    RequestRefused(Ineligible),
    /// Step 2: this class has accepted its evidence.
    Attested,
    /// Step 2: the class that has accepted its evidence cannot have it.
    AttestedInVain(Ineligible),
    /// Step 4: it had this owner.
    Kept,
    /// Step 5: its `cloud-provider` label.
    Provider,
    /// Step 5: its `cloud-provider` label names no class.
    UnknownProvider,
    /// Step 6: this class initialised it.
    Claimed,
    /// Step 4: this class adopts the existing Nodes that its rules match.
    Adopted,
    /// Step 7: this class's rules.
    Matched,
    /// Step 8: it is offered for discovery.
    Offered,
    /// Step 9: these classes have an equal case.
    Tie(Vec<ClassName>),
    /// Step 9: its own word points to these classes, which demand more.
    Unproven(Vec<ClassName>),
    /// Step 9: no rule matches.
    NoMatch,
}

/// What is wrong with an owned Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Only rules speak for its owner, and they now speak for these classes as well.
    Contested(Vec<ClassName>),
    /// Its owner's class is gone.
    OwnerMissing,
}

impl Decision {
    /// The classes of which each may be the one that has served this Node so far. Starting without the Node would take it
    /// out of such a class's load balancers and routes.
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

    /// The labels to set on `node`, and with `None` to remove.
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
        // Any other value of the label is somebody else's.
        let exclusion = match (labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS), self.exclude) {
            (None, true) => Some(keys::EXCLUDED_BY_METES.into()),
            (Some(keys::EXCLUDED_BY_METES), false) => None,
            _ => return changes,
        };
        changes.insert(keys::EXCLUDE_FROM_LOAD_BALANCERS.into(), exclusion);
        changes
    }
}
