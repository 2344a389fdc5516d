//! The status of a class.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::CloudClass;

/// What the controller has seen of a class.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CloudClassStatus {
    /// How many Nodes it owns, ignored ones included.
    #[serde(default)]
    pub nodes: u32,
    /// How many Nodes are offered to it for discovery.
    #[serde(default)]
    pub pending_nodes: u32,
    /// How many Services it owns, those that it is releasing included.
    #[serde(default)]
    pub services: u32,
    /// Accepted: in no conflict with an older class. Programmed: the guard is in force for it. Synced: every object has
    /// been stamped. Ready: these three have held together, so its gateway serves. Connected: its gateway is running.
    /// RoutesAllowed: no other class's routes can overlap with its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The conditions of a class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    /// It is valid, and in no conflict with an older class.
    Accepted,
    /// A dry-run write has shown the guard to be in force for it.
    Programmed,
    /// Every object has been stamped.
    Synced,
    /// Its gateway's heartbeat is fresh.
    Connected,
    /// No other class's routes can overlap with its own. Only where it has routes enabled.
    RoutesAllowed,
    /// `Accepted`, `Programmed` and `Synced` have held together. A later edit does not drop it.
    Ready,
}

/// Why a condition of a class is as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// `Accepted` is true.
    Accepted,
    /// `Accepted` is false: an older class, or the controller itself, has one of its identities.
    IdentityConflict,
    /// `Accepted` is false: it delegates a duty to a class that does not exist, or has no CCM.
    InvalidDelegation,
    /// `Programmed` is true.
    Programmed,
    /// `Programmed` is false: the API server has not loaded the guard yet.
    Pending,
    /// `Programmed` is false: the guard, or the gateway's rights, could not be written.
    WriteFailed,
    /// `Synced` is true.
    Synced,
    /// `Synced` is false: some objects have yet to be stamped.
    Stamping,
    /// `Synced` is false: something that was there before the class must be assigned first.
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
    /// `Ready` is true. While it is false, it has the reason of the first condition that is.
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
        let kind = kind.to_string();
        self.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == kind)
    }

    /// Whether the condition of this type is true.
    pub fn is(&self, kind: ConditionType) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}
