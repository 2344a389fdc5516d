//! The conditions `Serving` and `Paused`. They have types of their own, because [`crate::ConditionType`] and
//! [`crate::Reason`] are exhaustive and can gain no variant.

use std::fmt;

/// The type of the condition that says whether the CCM itself is at work. Only a `Scoped` class has this condition.
pub const SERVING: &str = "Serving";

/// The type of the condition that says whether the class's Node deletions and moves are on hold.
pub const PAUSED: &str = "Paused";

/// The reason of the condition [`SERVING`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServingReason {
    /// True: the CCM is watching the cluster.
    Serving,
    /// False: the CCM stopped moments ago, as it does in a rollout.
    Interrupted,
    /// False: a gateway or a native CCM is running, but no CCM is watching the cluster.
    NotServing,
    /// False: no gateway or native CCM is running.
    NoHeartbeat,
    /// False: another class has replaced this one. `Ready` is then false for the same reason.
    HandedOver,
    /// Unknown: the gateway or native CCM is of release 0.1, which does not report this.
    NotReported,
}

/// The reason of the condition [`PAUSED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PauseReason {
    /// True: the class has the annotation [`crate::keys::PAUSED`].
    Paused,
    /// False: the class lacks that annotation.
    NotPaused,
}

impl fmt::Display for ServingReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl fmt::Display for PauseReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
