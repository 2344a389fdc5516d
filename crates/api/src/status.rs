//! The status of a class.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AddOn, CloudClass};

/// The state of a class, as the controller last observed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CloudClassStatus {
    /// The number of Nodes that the class owns, including ignored ones.
    #[serde(default)]
    pub nodes: u32,
    /// The number of Nodes that are offered to the class for discovery.
    #[serde(default)]
    pub pending_nodes: u32,
    /// The number of Services that the class owns, including those that it is releasing.
    #[serde(default)]
    pub services: u32,
    /// The pods of the class's CCM that run without a gateway, as NAMESPACE/NAME. While one of them may lead, the
    /// class's gateways keep their own CCMs from leading.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub pods_without_gateway: Vec<String>,
    /// The add-ons that are kept off other Nodes. An add-on is listed once it exists and can run on one of the class's
    /// Nodes, and stays listed if the class then loses its Nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub add_ons: Vec<AddOn>,
    /// Accepted: the class does not conflict with an older class. Programmed: the guard is in force for the class.
    /// Synced: every object has been stamped. Ready: those three have all been true, so the gateway serves the CCM.
    /// Connected: the class's gateway is running. RoutesAllowed: no other class's routes can overlap with this class's.
    /// Injecting: new pods of the CCM get their gateway at admission. Serving: the CCM itself is watching the cluster.
    /// Paused: no Node of the class is deleted, and nothing moves to or from the class. Pinned: the class's add-ons
    /// run only on its Nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The conditions of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    /// The class is valid, and does not conflict with an older class.
    Accepted,
    /// A dry-run write has shown that the guard is in force for the class.
    Programmed,
    /// Every object has been stamped.
    Synced,
    /// The heartbeat of the class's gateway is recent.
    Connected,
    /// No other class's routes can overlap with this class's. Present only if the class enables routes.
    RoutesAllowed,
    /// `Accepted`, `Programmed` and `Synced` have all been true at once. A later edit does not reset it.
    Ready,
}

/// The reason of a class's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// `Accepted` is true.
    Accepted,
    /// `Accepted` is false: an older class, or the controller itself, has one of the class's identities.
    IdentityConflict,
    /// `Accepted` is false: a duty is delegated to a class that does not exist or has no CCM.
    InvalidDelegation,
    /// `Programmed` is true.
    Programmed,
    /// `Programmed` is false: the API server has not loaded the guard yet.
    Pending,
    /// `Programmed` is false: the guard, or the gateway's RBAC, could not be written.
    WriteFailed,
    /// `Synced` is true.
    Synced,
    /// `Synced` is false: some objects have yet to be stamped.
    Stamping,
    /// `Synced` is false: objects that existed before the class must be assigned first.
    AdoptionRequired,
    /// `Connected` is true.
    Connected,
    /// `Connected` is false: no gateway has renewed its Lease lately.
    NoHeartbeat,
    /// `Connected` is false: the `metes try` that made the class has ended without cleaning up.
    Abandoned,
    /// `RoutesAllowed` is true.
    RoutesAllowed,
    /// `RoutesAllowed` is false: another class may use the same range in the same route table.
    RouteConflict,
    /// `Ready` is true. While `Ready` is false, it has the reason of the first false condition.
    Ready,
}

impl fmt::Display for ConditionType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl CloudClass {
    /// The condition of this type, once the controller has written it.
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.condition_named(&kind.to_string())
    }

    /// The condition whose type is `kind`, such as [`crate::SERVING`], once the controller has written it.
    pub fn condition_named(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// Whether the condition of this type is true.
    pub fn is(&self, kind: ConditionType) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}
