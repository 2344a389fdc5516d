//! A Node's verified attestation: where it is kept, and which class gets it.

use metes_api::{ClassName, keys};

use super::{Node, decide::Case};
use crate::{
    Class, Classes, Ineligible,
    classes::{highest, names},
};

/// The labels in which the controller keeps what came of a Node's evidence.
pub const ATTESTATION_LABELS: [&str; 5] = [
    keys::ATTESTED_CLASS,
    keys::ATTESTED_UID,
    keys::ATTESTED_INSTANCE,
    keys::ATTESTATION_REFUSED,
    keys::ATTESTATION_DIGEST,
];

impl Node {
    /// The class that has accepted its evidence. Labels that were copied from an earlier Node prove nothing.
    pub fn attested(&self) -> Option<&str> {
        self.labels.get(keys::ATTESTED_CLASS).filter(|_| self.labels.get(keys::ATTESTED_UID) == Some(&self.uid))
    }
}

/// Whether `class` could have `node` once it has accepted its evidence.
pub fn may_attest(node: &Node, classes: &Classes, class: &Class) -> Result<(), Ineligible> {
    Case::new(node, classes).possible(class)
}

/// Whether evidence that the Node did not present itself may give it to `class`. Otherwise a new attestor would take
/// running Nodes from other classes.
pub fn may_attest_unasked(node: &Node, class: &Class) -> Result<(), Ineligible> {
    let is_another = |key| node.labels.get(key).map(|name| name != class.name.as_str());
    let is_settled = !node.uninitialized && is_another(keys::REQUESTED_CLASS).or(is_another(keys::OWNER)) == Some(true);
    if is_settled { Err(Ineligible::Settled) } else { Ok(()) }
}

/// Which of the classes that accept a Node's evidence gets it: the one that it is assigned to, else its owner, else that
/// of the highest priority. The error has those that tie.
pub fn attest_among<'a>(node: &Node, accepting: &[&'a Class]) -> Result<&'a Class, Vec<ClassName>> {
    let named_by = |key| accepting.iter().copied().find(|class| node.labels.get(key) == Some(class.name.as_str()));
    match (named_by(keys::REQUESTED_CLASS).or_else(|| named_by(keys::OWNER)), &highest(accepting.iter().copied())[..]) {
        (Some(class), _) | (None, &[class]) => Ok(class),
        (None, tied) => Err(names(tied)),
    }
}
