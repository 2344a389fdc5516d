//! Connects to the cluster, reads its state, and waits for changes.

pub(crate) mod assign;
mod connect;
mod diagnostics;
pub(crate) mod heartbeat;
pub(crate) mod loan;
mod request;
mod snapshot;
pub(crate) mod target;
pub(crate) mod wait;
pub(crate) mod workloads;

pub(crate) use connect::{Cluster, Connection, find_class};
pub(crate) use diagnostics::Diagnostics;
pub(crate) use request::{api_error, for_each, ignore_not_found, send};
pub(crate) use snapshot::{Snapshot, Writers, list};
