//! A class's heartbeat Lease. Each gateway or native CCM that serves the class renews the Lease and keeps its own
//! annotation on it. A process removes its annotation to acknowledge that it has stopped serving.

use std::{convert::Infallible, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt};
use metes_api::{ClassName, keys};
use serde_json::{Value, json};
use tokio::sync::watch;

pub use super::activity::{Activity, Reporter};
use super::serving::{ServingState, User};
use crate::{describe, merge_patch, timed};

/// How often the Lease is renewed.
pub const PERIOD: Duration = Duration::from_secs(10);
/// How long a renewal stays fresh. This allows for three missed renewals and some clock skew.
pub const VALIDITY: Duration = Duration::from_secs(40);
/// How long a CCM is assumed to run after its gateway's last renewal. A CCM can take a minute to reconnect.
const CCM_VALIDITY: SignedDuration = SignedDuration::from_mins(2);
/// How often the Lease is renewed while a handover waits for this class's CCM to see its new Nodes.
const HANDOVER_PERIOD: Duration = Duration::from_millis(500);

/// Whether a process that last renewed the Lease at `time` may still be serving.
pub fn is_fresh(time: Timestamp, now: Timestamp) -> bool {
    now.duration_since(time).as_secs_f64() < VALIDITY.as_secs_f64()
}

/// One gateway or native CCM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// The host name and process ID.
    pub name: String,
    /// When it last renewed the Lease.
    pub renewed: Timestamp,
    /// What its CCM was doing then.
    pub activity: Activity,
    /// The resourceVersion up to which its CCM had been sent its Nodes.
    pub nodes_at: u64,
}

impl Process {
    /// Whether the process's CCM may still be working from its caches.
    pub fn may_be_working(&self, now: Timestamp) -> bool {
        (self.activity.watches_services || self.activity.is_serving) && now.duration_since(self.renewed) < CCM_VALIDITY
    }
}

/// The contents of a heartbeat Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    /// When any process last renewed the Lease.
    pub renewed: Option<Timestamp>,
    /// The processes that have not acknowledged that they have stopped.
    pub processes: Vec<Process>,
    /// The same for the gateways of companions, which say nothing about the class's CCM.
    pub companions: Vec<Process>,
}

impl Heartbeat {
    /// Reads `lease`, ignoring malformed annotations.
    pub fn read(lease: &Lease) -> Self {
        let process = |prefix: &str, (key, value): (&String, &String)| {
            let (name, words) = (key.strip_prefix(prefix)?, Vec::from_iter(value.split(' ')));
            let (activity, nodes_at) = Activity::parse(&words);
            Some(Process { name: name.into(), renewed: words.first()?.parse().ok()?, activity, nodes_at })
        };
        let [processes, companions] = [keys::GATEWAY_PREFIX, keys::COMPANION_PREFIX]
            .map(|prefix| lease.annotations().iter().filter_map(|it| process(prefix, it)).collect::<Vec<_>>());
        // A process that stops clears `renewTime`, although another replica may still be serving.
        let renewed = lease.spec.as_ref().and_then(|spec| Some(spec.renew_time.as_ref()?.0));
        Self { renewed: renewed.or(processes.iter().map(|process| process.renewed).max()), processes, companions }
    }

    /// Every process, including the gateways of companions.
    pub fn everyone(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().chain(&self.companions)
    }

    /// The last renewal, if it is still fresh.
    pub fn fresh(&self, now: Timestamp) -> Option<Timestamp> {
        self.renewed.filter(|time| is_fresh(*time, now))
    }

    /// Whether a CCM that may still be running has watched Services through a gateway.
    pub fn watches_services(&self, now: Timestamp) -> bool {
        self.processes.iter().any(|it| it.activity.watches_services && it.may_be_working(now))
    }

    /// A process whose CCM is watching the cluster now.
    pub fn serving(&self, now: Timestamp) -> Option<&Process> {
        self.processes
            .iter()
            .filter(|it| it.activity.is_serving && is_fresh(it.renewed, now))
            .max_by_key(|it| it.renewed)
    }

    /// Whether the Lease is renewed by a process that keeps no annotation on it, such as a gateway of release 0.1.
    pub fn has_unnamed_process(&self, now: Timestamp) -> bool {
        self.fresh(now).is_some_and(|time| self.processes.iter().all(|it| it.renewed != time))
    }
}

/// The key of this process's annotation. The random suffix distinguishes hostNetwork pods on one host.
fn own_key(prefix: &str) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let host: String = host.chars().filter(|it| it.is_ascii_alphanumeric() || *it == '-').take(40).collect();
    let (host, random) = (host.trim_start_matches('-'), Timestamp::now().subsec_nanosecond() & 0xffff);
    format!("{prefix}{host}{}{}.{random:04x}", if host.is_empty() { "" } else { "." }, std::process::id())
}

/// The patch that renews the Lease for this process and removes the annotations of processes that were killed.
fn renewal(own: &str, words: &str, last: &Heartbeat, now: Timestamp) -> Value {
    let mut annotations = json!({keys::VERSION: env!("CARGO_PKG_VERSION")});
    for (prefix, all) in [(keys::GATEWAY_PREFIX, &last.processes), (keys::COMPANION_PREFIX, &last.companions)] {
        for dead in all.iter().filter(|it| now.duration_since(it.renewed) > 2 * CCM_VALIDITY) {
            annotations[format!("{prefix}{}", dead.name)] = Value::Null;
        }
    }
    let time = json!(MicroTime(now));
    annotations[own] = format!("{} {words}", time.as_str().unwrap_or_default()).into();
    json!({"metadata": {"annotations": annotations}, "spec": {"renewTime": time}})
}

/// Writes this process's heartbeats for one class.
#[derive(Clone)]
pub struct Renewer {
    leases: Api<Lease>,
    class: ClassName,
    own: String,
}

impl Renewer {
    /// Creates a renewer. Nothing is written until it runs.
    pub fn new(client: Client, class: ClassName, user: &User) -> Self {
        let prefix = if let User::Companion(_) = user { keys::COMPANION_PREFIX } else { keys::GATEWAY_PREFIX };
        Self { leases: Api::namespaced(client, keys::NAMESPACE), class, own: own_key(prefix) }
    }

    async fn write(&self, mut patch: Value) -> Option<Lease> {
        // The Lease's own time says that the CCM has a gateway.
        if self.own.starts_with(keys::COMPANION_PREFIX) {
            patch["spec"] = json!({});
        }
        let name = keys::heartbeat_lease(&self.class);
        let written = timed(merge_patch(&self.leases, &name, patch)).await;
        let class = self.class.as_str();
        let warn = |error: &_| tracing::warn!(class, error = describe(error), "cannot update the heartbeat Lease");
        written.inspect_err(warn).ok()
    }

    /// Acknowledges that this process has stopped serving.
    pub async fn resign(&self) {
        self.write(json!({"metadata": {"annotations": {&self.own: null}}, "spec": {"renewTime": null}})).await;
    }

    /// Renews the Lease while `state` allows serving, and resigns when it no longer does.
    pub async fn run(self, mut state: watch::Receiver<ServingState>, reporter: Reporter) -> Infallible {
        let (mut last, mut activity) = (Heartbeat::default(), reporter.subscribe());
        let is_awaited =
            |state: &ServingState| state.as_ref().is_ok_and(|it| it.classes.is_receiving_nodes(&self.class));
        loop {
            let _ = state.wait_for(Result::is_ok).await;
            activity.mark_unchanged();
            let hurries = is_awaited(&state.borrow());
            if let Some(lease) = self.write(renewal(&self.own, &reporter.words(), &last, Timestamp::now())).await {
                last = Heartbeat::read(&lease);
            }
            tokio::select! {
                () = tokio::time::sleep(if hurries { HANDOVER_PERIOD } else { PERIOD }) => {}
                Ok(()) = activity.changed() => {}
                true = async { state.wait_for(|now| now.is_err() || is_awaited(now) != hurries).await.is_ok() } => {}
            }
            if state.borrow().is_err() {
                self.resign().await;
            }
        }
    }
}
