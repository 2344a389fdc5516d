//! Delegation of duties to other classes, and observation of other classes' Nodes.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ClassName;

/// One duty on a class's Nodes that another class's CCM performs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Delegation {
    /// Initialize: set the providerID, addresses and labels, and remove the uninitialized taint. Lifecycle: set the
    /// shutdown taint, and delete the Node.
    pub duty: Duty,
    /// The class whose CCM performs the duty.
    pub class_name: ClassName,
}

/// A part of a CCM's work on a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Duty {
    /// What the node controller does.
    Initialize,
    /// What the node lifecycle controller does.
    Lifecycle,
}

/// Other classes' Nodes that a class sees, and can use as load balancer backends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Observe {
    /// The classes whose Nodes the CCM sees. "*" means every Node that is not ignored, including Nodes with no owner.
    #[schemars(
        length(min = 1, max = 16),
        inner(length(max = 63), regex(pattern = r"^(\*|[a-z0-9]([-a-z0-9]*[a-z0-9])?)$"))
    )]
    pub classes: Vec<String>,
    /// The CCM may write annotations on observed Nodes if their keys have one of these prefixes, such as
    /// metal.equinix.com/.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 253)))]
    pub annotation_prefixes: Vec<String>,
}
