//! The labels that store a Node's attestation, and the choice of the class that gets an attested Node.

use metes_api::{ClassName, keys};

use super::{Node, decide::Case};
use crate::{
    Class, Classes, Ineligible,
    classes::{highest, names},
};

/// The labels in which the controller stores the result of verifying a Node's evidence.
pub const ATTESTATION_LABELS: [&str; 5] = [
    keys::ATTESTED_CLASS,
    keys::ATTESTED_UID,
    keys::ATTESTED_INSTANCE,
    keys::ATTESTATION_REFUSED,
    keys::ATTESTATION_DIGEST,
];

impl Node {
    /// The class that accepted this Node's evidence. Labels that were copied from an earlier Node prove nothing.
    pub fn attested(&self) -> Option<&str> {
        self.labels.get(keys::ATTESTED_CLASS).filter(|_| self.labels.get(keys::ATTESTED_UID) == Some(&self.uid))
    }
}

/// Whether `class` could own `node` after accepting the Node's evidence.
pub fn may_attest(node: &Node, classes: &Classes, class: &Class) -> Result<(), Ineligible> {
    Case::new(node, classes).possible(class)
}

/// Whether a bootstrap token, which the Node did not present itself, may give the Node to `class`. Without this check,
/// a new attestor would take running Nodes from other classes.
pub fn may_attest_unasked(node: &Node, class: &Class) -> Result<(), Ineligible> {
    let is_another = |key| node.labels.get(key).map(|name| name != class.name.as_str());
    let is_settled = !node.uninitialized && is_another(keys::REQUESTED_CLASS).or(is_another(keys::OWNER)) == Some(true);
    if is_settled { Err(Ineligible::Settled) } else { Ok(()) }
}

/// Chooses among the classes that accept a Node's evidence: the requested class, else the current owner, else the class
/// with the highest priority. The error lists the classes that tie.
pub fn attest_among<'a>(node: &Node, accepting: &[&'a Class]) -> Result<&'a Class, Vec<ClassName>> {
    let named_by = |key| accepting.iter().copied().find(|class| node.labels.get(key) == Some(class.name.as_str()));
    match (named_by(keys::REQUESTED_CLASS).or_else(|| named_by(keys::OWNER)), &highest(accepting.iter().copied())[..]) {
        (Some(class), _) | (None, &[class]) => Ok(class),
        (None, tied) => Err(names(tied)),
    }
}
