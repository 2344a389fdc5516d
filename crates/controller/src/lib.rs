//! The metes controller: stamps each Node and Service with its owner, and maintains the guard.

mod add_ons;
mod attestation;
mod class_status;
mod engine;
mod guard;
mod injection;
mod inspection;
mod metrics;
mod ownership;
mod stamp_key;
mod wire;
mod writes;

use std::{sync::Arc, time::Duration};

pub use guard::{Policy, is_in_force as is_guard_in_force, protect, remove_managed};
pub use injection::{Injector, Mutation, PodRole, Target, served_version as injection_api_version};
pub use inspection::Inspector;
use kube::Client;
use metes_api::keys;
use metes_client::{DEFAULT_TIMING, Election, Recorder};
use tokio::{net::TcpListener, sync::watch};

/// Writes text into CEL as literals, for an [`Injector`].
pub mod cel {
    pub use crate::guard::cel::{list, string};
}

/// The Lease, in [`keys::NAMESPACE`], that the leading controller holds.
pub const LEASE: &str = "controller";

/// The source of the controller's Events.
pub const COMPONENT: &str = "metes-controller";

/// The reason of the Event that quotes why a Node or a Service cannot be stamped.
pub const WRITE_REFUSED: &str = "WriteRefused";

/// Periodic checks follow [`Options::pending_warning`], but never run more often than this.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

/// How the controller runs.
pub struct Options {
    /// The API user that the controller runs as.
    pub user: String,
    /// This process's unique identity in the leader election.
    pub identity: String,
    /// Where `/healthz`, `/readyz` and `/metrics` are served, if anywhere.
    pub health: Option<TcpListener>,
    /// How long a Node or a Service may wait for a CCM before that is reported.
    pub pending_warning: Duration,
    /// What the controller knows about CCMs' pods.
    pub injector: Arc<dyn Injector>,
    /// The further checks whose problems the controller reports, if any.
    pub inspector: Option<Inspector>,
}

/// Runs the controller until `shutdown` completes.
pub async fn run(client: Client, options: Options, shutdown: impl Future<Output = ()>) {
    let (mut election, leadership) =
        Election::new(client.clone(), keys::NAMESPACE, LEASE, options.identity, DEFAULT_TIMING);
    let (ready, is_ready) = watch::channel(false);
    let (wanted, is_wanted) = watch::channel(None::<Arc<[guard::Guarded]>>);
    let (report, reported) = watch::channel(None);
    let (targets, are_targets) = watch::channel(None);
    let (observe, observations) = watch::channel(Default::default());
    let (list_add_ons, listed_add_ons) = watch::channel(None);
    let (report_placements, placements) = watch::channel(Default::default());
    let (key, has_key) = watch::channel(None);
    let (inspect, requests) = watch::channel(None);
    let (inspected, inspection) = watch::channel(Default::default());
    let period = options.pending_warning.max(SHORTEST_PERIOD);
    let mut registry = prometheus_client::registry::Registry::default();
    let engine = engine::Engine::new(engine::Wiring {
        client: client.clone(),
        user: options.user,
        leadership: leadership.clone(),
        events: Recorder::start(client.clone(), COMPONENT),
        pending_warning: options.pending_warning,
        metrics: metrics::Metrics::new(&mut registry),
        ready,
        wanted,
        reported,
        targets,
        observations,
        add_ons: list_add_ons,
        placements,
        stamp_key: has_key,
        inspect,
        inspection,
    });
    tokio::select! {
        never = election.run() => match never {},
        never = engine.run() => match never {},
        never = stamp_key::run(client.clone(), leadership.clone(), key) => match never {},
        never = injection::run(client.clone(), options.injector, leadership.clone(), are_targets, observe) => match never {},
        never = add_ons::run(client.clone(), leadership.clone(), listed_add_ons, report_placements) => match never {},
        never = inspection::run(client.clone(), options.inspector, period, requests, inspected) => match never {},
        never = guard::reconcile::run(client, leadership, is_wanted, report) => match never {},
        // A standby is ready too once its caches have synced. Otherwise a rollout would wait forever.
        never = metes_client::admin::serve(options.health, is_ready, registry.into()) => match never {},
        () = shutdown => {}
    }
    election.resign().await;
}
