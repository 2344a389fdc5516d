//! A class's add-ons, and the condition `Pinned`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A workload that runs only on one class's Nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AddOn {
    /// The workload's kind: DaemonSet, Deployment or StatefulSet.
    pub kind: AddOnKind,
    /// The workload's namespace.
    #[schemars(length(max = 63), regex(pattern = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub namespace: String,
    /// The workload's name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

/// A kind of workload that can be pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum AddOnKind {
    /// A DaemonSet.
    DaemonSet,
    /// A Deployment.
    Deployment,
    /// A StatefulSet.
    StatefulSet,
}

impl AddOn {
    /// The workload of this kind, namespace and name.
    pub fn new(kind: AddOnKind, namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }
}

/// Writes the workload as the commands name it, such as `daemonset/kube-system/ebs-csi-node`.
impl fmt::Display for AddOn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}/{}", format!("{:?}", self.kind).to_lowercase(), self.namespace, self.name)
    }
}

/// The type of the condition that says whether the class's add-ons run only on its Nodes. Only a class with `addOns`
/// has this condition.
pub const PINNED: &str = "Pinned";

/// The reason of the condition [`PINNED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PinReason {
    /// True: every add-on is pinned.
    Pinned,
    /// False: another class lists one of the add-ons too.
    AddOnConflict,
    /// False: one of the add-ons does not exist.
    AddOnMissing,
    /// False: one of the add-ons can run on none of the class's Nodes.
    AddOnWithoutNode,
    /// False: the pod template of one of the add-ons lacks the pin.
    AddOnNotPinned,
}

impl fmt::Display for PinReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
