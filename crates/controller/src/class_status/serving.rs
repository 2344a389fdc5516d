//! The conditions `Connected` and `Serving`, from the class's heartbeat.

use std::time::Duration;

use jiff::Timestamp;
use metes_api::{CloudClass, Reason, SERVING, ServingReason};
use metes_client::heartbeat::{self, Heartbeat};
use metes_policy::Class;

use super::conditions::Assessment;

/// What the controller knows about the processes that serve one class.
#[derive(Clone, Copy)]
pub(crate) struct Pulse<'a> {
    pub(crate) heartbeat: &'a Heartbeat,
    /// How long a CCM that has stopped counts as merely interrupted.
    pub(crate) grace: Duration,
    pub(crate) now: Timestamp,
}

impl Pulse<'_> {
    /// Whether the class belongs to a `metes try` that sends no heartbeats, although its class is `Ready`.
    pub(super) fn is_silent_trial(&self, class: &Class) -> bool {
        class.trial && self.heartbeat.renewed.or(class.ready_since).is_some_and(|at| !heartbeat::is_fresh(at, self.now))
    }

    pub(super) fn connected(&self, class: &Class) -> Assessment {
        let name = &class.name;
        if class.abandoned || self.is_silent_trial(class) {
            let fix = format!("metes try --name {name} --cleanup -- CCM");
            Assessment::no(
                Reason::Abandoned,
                format!("The trial ended without cleaning up. To finish the cleanup, run: {fix}"),
            )
        } else if self.heartbeat.fresh(self.now).is_some() {
            Assessment::yes(Reason::Connected, "A gateway or native CCM is running for this class.")
        } else {
            let message = format!(
                "No gateway or native CCM is running for this class, so nothing serves its Nodes and Services. \
                 Check its pods (kubectl get pods -A -l metes.dev/class={name}), or start the CCM again with \
                 `metes run --class {name}` and the flags that it had before."
            );
            Assessment::no(Reason::NoHeartbeat, message)
        }
    }

    /// Whether the CCM was serving until moments ago. A heartbeat that has expired has already had its time.
    fn is_interrupted(&self, object: &CloudClass) -> bool {
        let has_expired = self.heartbeat.renewed.is_some() && self.heartbeat.fresh(self.now).is_none();
        let earlier = object.condition_named(SERVING).filter(|_| !has_expired);
        earlier.is_some_and(|it| {
            let lasted = self.now.duration_since(it.last_transition_time.0).unsigned_abs();
            it.status == "True" || (it.reason == ServingReason::Interrupted.to_string() && lasted < self.grace)
        })
    }

    pub(super) fn serving(&self, object: &CloudClass, class: &Class) -> Assessment {
        if class.is_replaced() {
            Assessment::no(ServingReason::HandedOver, "Another class has replaced this class.")
        } else if self.heartbeat.serving(self.now).is_some() {
            Assessment::yes(ServingReason::Serving, "The CCM is watching its Nodes and Services.")
        } else if self.heartbeat.has_unnamed_process(self.now) {
            let message = "The gateway or native CCM is of release 0.1, which does not report whether its CCM works.";
            Assessment { status: "Unknown", ..Assessment::no(ServingReason::NotReported, message) }
        } else if self.is_interrupted(object) {
            Assessment::no(ServingReason::Interrupted, "The CCM has just stopped. That is normal during a rollout.")
        } else if self.heartbeat.fresh(self.now).is_some() {
            let message = format!(
                "The class's gateway is running, but no CCM is watching the cluster through it, so nothing serves the \
                 class's Nodes and Services. The CCM is crashing, is frozen, or waits for its leader Lease. Read its \
                 log: kubectl logs --namespace NAMESPACE --selector metes.dev/class={} --all-containers",
                class.name
            );
            Assessment::no(ServingReason::NotServing, message)
        } else {
            Assessment::no(ServingReason::NoHeartbeat, "No gateway or native CCM is running for this class.")
        }
    }
}
