//! Leader election on a Lease.
//!
//! Every write is conditional on the resourceVersion, and expiry is measured on the local monotonic clock, as in
//! client-go. kube-lease-manager does neither, and stays leader while the API server is unreachable.

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, api::ObjectMeta};
use metes_api::keys;
use tokio::{sync::watch, time::Instant};

use crate::{code, describe, timed};

/// The times of an election.
#[derive(Clone, Copy)]
pub struct Timing {
    /// How long the others wait for a Lease that does not change.
    pub duration: Duration,
    /// How long the leader acts on one renewal.
    pub validity: Duration,
    /// How often each tries.
    pub period: Duration,
}

const USUAL: Timing =
    Timing { duration: Duration::from_secs(15), validity: Duration::from_secs(10), period: Duration::from_secs(2) };

/// A name for this process in an election, which no other has.
pub fn process_identity() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().as_nanosecond())
}

/// Whether somebody has renewed `lease` in time, for a reader that sees it only once and so must trust the clocks.
pub fn is_held(lease: &Lease, now: jiff::Timestamp) -> bool {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.is_some_and(|at| now.duration_since(at.0).unsigned_abs() < 2 * USUAL.duration)
}

/// Whether this process leads.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Option<Instant>>);

impl Leadership {
    /// Whether it leads now. Ask before every write.
    pub fn is_held(&self) -> bool {
        self.until().is_some()
    }

    fn until(&self) -> Option<Instant> {
        self.0.borrow().filter(|until| Instant::now() < *until)
    }

    /// Returns once it leads.
    pub async fn won(&mut self) {
        while !self.is_held() {
            self.changed().await;
        }
    }

    /// Returns once it does not lead, even if that is only because no renewal came in time.
    pub async fn lost(&mut self) {
        while let Some(until) = self.until() {
            let _ = tokio::time::timeout_at(until, self.changed()).await;
        }
    }

    /// Returns after the next renewal or loss.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// One process's part in an election.
pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    timing: Timing,
    until: watch::Sender<Option<Instant>>,
    /// The Lease's last resourceVersion, and when this process first saw it.
    observed: Option<(Option<String>, Instant)>,
}

impl Election {
    /// Prepares to stand for the Lease `namespace/name` as `identity`, which no other process may share.
    pub fn new(client: Client, namespace: &str, name: &str, identity: String) -> (Self, Leadership) {
        let (until, leadership) = watch::channel(None);
        let leases = Api::namespaced(client, namespace);
        (Self { leases, name: name.into(), identity, timing: USUAL, until, observed: None }, Leadership(leadership))
    }

    /// With other times than 15, 10 and 2 s.
    pub fn with_timing(self, timing: Timing) -> Self {
        Self { timing, ..self }
    }

    /// Stands, and renews, for as long as it is polled.
    pub async fn run(&mut self) -> std::convert::Infallible {
        loop {
            let began = Instant::now();
            match self.attempt().await {
                Ok(leads) => {
                    let led = self.until.send_replace(leads.then(|| began + self.timing.validity)).is_some();
                    if led != leads {
                        tracing::info!("{}", if leads { "leading" } else { "no longer leading" });
                    }
                }
                Err(error) if code(&error) == Some(409) => {}
                Err(error) => tracing::warn!("the Lease {} was not renewed: {}", self.name, describe(&error)),
            }
            tokio::time::sleep(self.timing.period).await;
        }
    }

    async fn attempt(&mut self) -> kube::Result<bool> {
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = timed(self.leases.get_opt(&self.name)).await?.unwrap_or(Lease { metadata, spec: None });
        let version = lease.metadata.resource_version.clone();
        let since = match &self.observed {
            Some((seen, since)) if *seen == version => *since,
            _ => self.observed.insert((version.clone(), Instant::now())).1,
        };
        lease
            .metadata
            .annotations
            .get_or_insert_default()
            .insert(keys::VERSION.into(), env!("CARGO_PKG_VERSION").into());
        let spec = lease.spec.get_or_insert_default();
        let now = MicroTime(jiff::Timestamp::now());
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            // The holder may have been given longer times than this process.
            let promised = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0));
            if !holder.is_empty() && since.elapsed() < self.timing.duration.max(promised) {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = self.timing.duration.as_millis().div_ceil(1000).try_into().ok();
        spec.renew_time = Some(now);
        match version {
            Some(_) => timed(self.leases.replace(&self.name, &Default::default(), &lease)).await?,
            None => timed(self.leases.create(&Default::default(), &lease)).await?,
        };
        Ok(true)
    }

    /// Gives the Lease up, so that a successor need not wait for it to expire.
    pub async fn resign(self) {
        self.until.send_replace(None);
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take_if(|holder| *holder == self.identity).is_some() {
                spec.renew_time = None;
                self.leases.replace(&self.name, &Default::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(tokio::time::timeout(USUAL.period, release).await, Ok(Ok(()))) {
            tracing::warn!("the Lease {} was not released, and will expire", self.name);
        }
    }
}
