//! A class's heartbeat Lease. Each gateway or native CCM that serves the class renews it, and keeps an annotation of its
//! own there. Removing that annotation is how the process acknowledges that it has stopped serving.

use std::{convert::Infallible, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use metes_api::{ClassName, keys};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::serving::ServingState;
use crate::{describe, timed};

/// How often the Lease is renewed.
pub const PERIOD: Duration = Duration::from_secs(10);
/// Three missed renewals, and some room for clocks that differ.
const VALIDITY: SignedDuration = SignedDuration::from_secs(40);
/// How long a silent gateway's annotation counts for its CCM, which outlives it and can take a minute to reconnect.
const CCM_VALIDITY: SignedDuration = SignedDuration::from_mins(2);
/// Follows the time in a gateway's annotation once its CCM has watched Services.
const WATCHES: &str = " watches-services";

/// Whether a process that last renewed the Lease at `time` may still be serving.
pub fn is_fresh(time: Timestamp, now: Timestamp) -> bool {
    now.duration_since(time) < VALIDITY
}

/// One gateway or native CCM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// Its host and its process ID.
    pub name: String,
    /// When it last renewed the Lease.
    pub renewed: Timestamp,
    watches_services: bool,
}

/// What a heartbeat Lease says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    /// When any process last renewed it.
    pub renewed: Option<Timestamp>,
    /// The processes that have not said that they have stopped.
    pub processes: Vec<Process>,
}

impl Heartbeat {
    /// Reads `lease`. An annotation that no process wrote is passed over.
    pub fn read(lease: &Lease) -> Self {
        let process = |(key, value): (&String, &String)| {
            let (name, time) = (key.strip_prefix(keys::GATEWAY_PREFIX)?, value.strip_suffix(WATCHES));
            let renewed = time.unwrap_or(value).parse().ok()?;
            Some(Process { name: name.into(), renewed, watches_services: time.is_some() })
        };
        let renewed = lease.spec.as_ref().and_then(|spec| Some(spec.renew_time.as_ref()?.0));
        Self { renewed, processes: lease.annotations().iter().filter_map(process).collect() }
    }

    /// Whether a CCM that may still be running has watched Services through a gateway.
    pub fn watches_services(&self, now: Timestamp) -> bool {
        self.processes.iter().any(|it| it.watches_services && now.duration_since(it.renewed) < CCM_VALIDITY)
    }

    /// Whether a process renews it that keeps no annotation, as those of release 0.1 do.
    pub fn has_unnamed_process(&self, now: Timestamp) -> bool {
        self.renewed.is_some_and(|time| is_fresh(time, now) && self.processes.iter().all(|it| it.renewed != time))
    }
}

/// The key of this process's annotation. The random part tells apart the pods on one host's network.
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

/// The patch that renews the Lease for this process, and removes what killed processes have left on it.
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

/// Renews the class's Lease while `state` is good, and says so when it no longer is. `watching` tells whether the CCM
/// has watched Services.
pub async fn beat(
    client: Client,
    class: ClassName,
    mut state: watch::Receiver<ServingState>,
    mut watching: watch::Receiver<bool>,
) -> Infallible {
    let (leases, name) = (Api::<Lease>::namespaced(client, keys::NAMESPACE), keys::heartbeat_lease(&class));
    let (own, mut last) = (own_key(), Heartbeat::default());
    let write = async |patch: Value| {
        let written = timed(leases.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await;
        written.inspect_err(|error| tracing::warn!("the heartbeat failed: {}", describe(error))).ok()
    };
    loop {
        let _ = state.wait_for(Result::is_ok).await;
        let watches_services = *watching.borrow_and_update();
        if let Some(lease) = write(renewal(&own, watches_services, &last, Timestamp::now())).await {
            last = Heartbeat::read(&lease);
        }
        let has_stopped = tokio::select! {
            () = tokio::time::sleep(PERIOD) => false,
            true = async { watching.wait_for(|now| *now != watches_services).await.is_ok() } => false,
            true = async { state.wait_for(Result::is_err).await.is_ok() } => true,
        };
        if has_stopped {
            write(json!({"metadata": {"annotations": {&own: null}}, "spec": {"renewTime": null}})).await;
        }
    }
}
