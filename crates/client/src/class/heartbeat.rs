//! A class's heartbeat Lease. Each gateway or native CCM that serves the class renews the Lease and keeps its own
//! annotation on it. A process removes its annotation to acknowledge that it has stopped serving.

use std::{convert::Infallible, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt};
use metes_api::{ClassName, keys};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::serving::ServingState;
use crate::{describe, merge_patch, timed};

/// How often the Lease is renewed.
pub const PERIOD: Duration = Duration::from_secs(10);
/// How long a renewal stays fresh. This allows for three missed renewals and some clock skew.
pub const VALIDITY: Duration = Duration::from_secs(40);
/// How long a CCM is assumed to run after its gateway's last renewal. A CCM can take a minute to reconnect.
const CCM_VALIDITY: SignedDuration = SignedDuration::from_mins(2);
/// Appended to the time in a gateway's annotation once its CCM has watched Services.
const WATCHES: &str = " watches-services";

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
    watches_services: bool,
}

/// The contents of a heartbeat Lease.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    /// When any process last renewed the Lease.
    pub renewed: Option<Timestamp>,
    /// The processes that have not acknowledged that they have stopped.
    pub processes: Vec<Process>,
}

impl Heartbeat {
    /// Reads `lease`, ignoring malformed annotations.
    pub fn read(lease: &Lease) -> Self {
        let process = |(key, value): (&String, &String)| {
            let (name, time) = (key.strip_prefix(keys::GATEWAY_PREFIX)?, value.strip_suffix(WATCHES));
            let renewed = time.unwrap_or(value).parse().ok()?;
            Some(Process { name: name.into(), renewed, watches_services: time.is_some() })
        };
        let processes: Vec<_> = lease.annotations().iter().filter_map(process).collect();
        // A process that stops clears `renewTime`, although another replica may still be serving.
        let renewed = lease.spec.as_ref().and_then(|spec| Some(spec.renew_time.as_ref()?.0));
        Self { renewed: renewed.or(processes.iter().map(|process| process.renewed).max()), processes }
    }

    /// The last renewal, if it is still fresh.
    pub fn fresh(&self, now: Timestamp) -> Option<Timestamp> {
        self.renewed.filter(|time| is_fresh(*time, now))
    }

    /// Whether a CCM that may still be running has watched Services through a gateway.
    pub fn watches_services(&self, now: Timestamp) -> bool {
        self.processes.iter().any(|it| it.watches_services && now.duration_since(it.renewed) < CCM_VALIDITY)
    }

    /// Whether the Lease is renewed by a process that keeps no annotation on it, such as a gateway of release 0.1.
    pub fn has_unnamed_process(&self, now: Timestamp) -> bool {
        self.fresh(now).is_some_and(|time| self.processes.iter().all(|it| it.renewed != time))
    }
}

/// The key of this process's annotation. The random suffix distinguishes hostNetwork pods on one host.
fn own_key() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let host: String = host.chars().filter(|it| it.is_ascii_alphanumeric() || *it == '-').take(40).collect();
    let (host, random) = (host.trim_start_matches('-'), Timestamp::now().subsec_nanosecond() & 0xffff);
    format!(
        "{}{host}{}{}.{random:04x}",
        keys::GATEWAY_PREFIX,
        if host.is_empty() { "" } else { "." },
        std::process::id()
    )
}

/// The patch that renews the Lease for this process and removes the annotations of processes that were killed.
fn renewal(own: &str, watches_services: bool, last: &Heartbeat, now: Timestamp) -> Value {
    let mut annotations = json!({keys::VERSION: env!("CARGO_PKG_VERSION")});
    for dead in last.processes.iter().filter(|it| now.duration_since(it.renewed) > 2 * CCM_VALIDITY) {
        annotations[format!("{}{}", keys::GATEWAY_PREFIX, dead.name)] = Value::Null;
    }
    let time = json!(MicroTime(now));
    annotations[own] =
        format!("{}{}", time.as_str().unwrap_or_default(), if watches_services { WATCHES } else { "" }).into();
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
    pub fn new(client: Client, class: ClassName) -> Self {
        Self { leases: Api::namespaced(client, keys::NAMESPACE), class, own: own_key() }
    }

    async fn write(&self, patch: Value) -> Option<Lease> {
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

    /// Renews the Lease while `state` allows serving, and resigns when it no longer does. `watching` tells whether the
    /// CCM has watched Services.
    pub async fn run(
        self,
        mut state: watch::Receiver<ServingState>,
        mut watching: watch::Receiver<bool>,
    ) -> Infallible {
        let mut last = Heartbeat::default();
        loop {
            let _ = state.wait_for(Result::is_ok).await;
            let watches_services = *watching.borrow_and_update();
            if let Some(lease) = self.write(renewal(&self.own, watches_services, &last, Timestamp::now())).await {
                last = Heartbeat::read(&lease);
            }
            let has_stopped = tokio::select! {
                () = tokio::time::sleep(PERIOD) => false,
                true = async { watching.wait_for(|now| *now != watches_services).await.is_ok() } => false,
                true = async { state.wait_for(Result::is_err).await.is_ok() } => true,
            };
            if has_stopped {
                self.resign().await;
            }
        }
    }
}
