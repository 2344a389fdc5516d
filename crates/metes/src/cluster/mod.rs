//! Connects to the cluster, reads its state, and waits for changes.

pub(crate) mod assign;
pub(crate) mod background;
pub(crate) mod connect;
pub(crate) mod heartbeat;
pub(crate) mod loan;
pub(crate) mod snapshot;
pub(crate) mod target;
pub(crate) mod wait;
pub(crate) mod workloads;
pub(crate) mod writers;
