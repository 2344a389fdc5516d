//! Decides whether the controller inside `try` or `run --hybrid-cloud` may run.
//!
//! Such a command is often of another version than the installed controller, and runs on a laptop or in CI. If it took
//! over while the installed controller restarts, it would rewrite the guard and the stamps of the whole cluster.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use metes_api::keys::NAMESPACE;
use metes_client::is_held;

use crate::install::deployment::NAME;

/// The suffix of an embedded controller's identity in leader election.
const EMBEDDED: &str = "_embedded";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Wait {
    #[error(
        "the Deployment {NAMESPACE}/{NAME} exists. If this command makes no progress, check that Deployment's pods: \
         kubectl get pods -n {NAMESPACE}"
    )]
    Installed,
    /// A `metes controller` of this name holds the Lease, or has held it since this command began.
    #[error("the standalone controller {0} has been leading. If it stops, start it again or restart this command")]
    Standalone(String),
    #[error("the controller of another command ({0}) is leading")]
    Embedded(String),
    #[error("it cannot tell whether a controller is installed: {0}")]
    Unknown(String),
}

/// The result of one poll of the cluster. Each error is the API server's message.
pub(crate) struct Observation {
    pub(crate) lease: Result<Option<Lease>, String>,
    pub(crate) has_deployment: Result<bool, String>,
    pub(crate) now: Timestamp,
}

/// What one embedded controller remembers of the election.
pub(crate) struct Takeover {
    /// The controller's identity in leader election.
    pub(crate) identity: String,
    standalone: Option<String>,
    /// Who held the Lease when it was last read.
    holder: Option<String>,
    is_running: bool,
}

impl Takeover {
    pub(crate) fn new(process_identity: &str) -> Self {
        Self { identity: format!("{process_identity}{EMBEDDED}"), standalone: None, holder: None, is_running: false }
    }

    /// Whether the controller may run until the next poll.
    pub(crate) fn decide(&mut self, observed: &Observation) -> Result<(), Wait> {
        if let Ok(lease) = &observed.lease {
            let held = lease.as_ref().filter(|lease| is_held(lease, observed.now));
            self.holder = held.and_then(|it| it.spec.as_ref()?.holder_identity.clone()).filter(|it| !it.is_empty());
        }
        if self.standalone.is_none() {
            self.standalone = self.holder.clone().filter(|holder| !holder.ends_with(EMBEDDED));
        }
        let error = observed.lease.as_ref().err().or(observed.has_deployment.as_ref().err());
        let verdict = match (&self.standalone, &self.holder, error) {
            _ if observed.has_deployment == Ok(true) => Err(Wait::Installed),
            (Some(standalone), ..) => Err(Wait::Standalone(standalone.clone())),
            // A leader keeps running when a request fails, because it takes over from nobody.
            (_, Some(holder), _) if *holder == self.identity && self.is_running => Ok(()),
            (.., Some(error)) => Err(Wait::Unknown(error.clone())),
            // A controller that lost the election stays as a standby. One that has not started waits, to save memory.
            (_, Some(holder), _) if *holder != self.identity && !self.is_running => Err(Wait::Embedded(holder.clone())),
            _ => Ok(()),
        };
        self.is_running = verdict.is_ok();
        verdict
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn observed(holder: Option<&str>, has_deployment: Result<bool, &str>) -> Observation {
        let now = Timestamp::UNIX_EPOCH;
        let spec = json!({"holderIdentity": holder, "renewTime": holder.map(|_| "1970-01-01T00:00:00.000000Z")});
        let lease = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        Observation { lease: Ok(Some(lease)), has_deployment: has_deployment.map_err(Into::into), now }
    }

    #[test]
    fn a_standalone_controller_is_never_replaced_but_an_embedded_one_is() {
        for (holder, afterwards) in [("other_embedded", Ok(())), ("other", Err(Wait::Standalone("other".into())))] {
            let mut takeover = Takeover::new("me");
            assert!(takeover.decide(&observed(Some(holder), Ok(false))).is_err());
            assert_eq!(takeover.decide(&observed(None, Ok(false))), afterwards);
        }
    }

    #[test]
    fn a_failed_request_stops_a_standby_but_not_the_leader() {
        for (holder, verdict) in [("me_embedded", Ok(())), ("other_embedded", Err(Wait::Unknown("down".into())))] {
            let mut takeover = Takeover::new("me");
            assert_eq!(takeover.decide(&observed(None, Ok(false))), Ok(()));
            assert_eq!(takeover.decide(&observed(Some(holder), Ok(false))), Ok(()));
            assert_eq!(
                takeover.decide(&Observation { lease: Err("down".into()), ..observed(None, Ok(false)) }),
                verdict
            );
        }
    }

    #[test]
    fn a_free_lease_is_not_taken_unless_the_deployment_is_known_to_be_absent() {
        let mut takeover = Takeover::new("me");
        assert_eq!(takeover.decide(&observed(None, Err("down"))), Err(Wait::Unknown("down".into())));
        assert_eq!(takeover.decide(&observed(None, Ok(true))), Err(Wait::Installed));
        assert_eq!(takeover.decide(&observed(None, Ok(false))), Ok(()));
    }
}
