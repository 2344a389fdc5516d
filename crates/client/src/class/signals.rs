//! What a class's Leases say about its CCM.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use metes_api::{ClassName, keys};
use metes_policy::{delete_lock::Ledger, findings::Signals};

use super::{delete_lock::read_ledger, heartbeat::Heartbeat};

/// The contents of a class's heartbeat Lease or deletions Lease. The part that the Lease does not hold is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClassLease {
    /// The processes that serve the class.
    pub heartbeat: Heartbeat,
    /// The class's recent deletions, or why they cannot be read.
    pub ledger: Option<Result<Ledger, String>>,
}

impl ClassLease {
    /// Reads either kind of Lease.
    pub fn read(lease: &Lease) -> Self {
        Self { heartbeat: Heartbeat::read(lease), ledger: read_ledger(lease).map_err(|it| it.to_string()).transpose() }
    }

    /// What the Leases of `class` say. `named` gives the Lease of a name.
    pub fn signals<'a>(class: &ClassName, named: impl Fn(&str) -> Option<&'a Self>, now: Timestamp) -> Signals {
        let serving = named(&keys::heartbeat_lease(class)).and_then(|lease| lease.heartbeat.serving(now));
        Signals {
            skipped: serving.map(|process| process.activity.skipped.clone()).unwrap_or_default(),
            ledger: named(&keys::deletions_lease(class)).and_then(|lease| lease.ledger.clone()),
        }
    }
}
