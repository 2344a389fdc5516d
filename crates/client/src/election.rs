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

/// How long the others wait for a Lease that does not change.
const DURATION: Duration = Duration::from_secs(15);
/// How long the leader acts on one renewal.
const VALIDITY: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);

/// Whether somebody has renewed `lease` in time, for a reader that sees it only once and so must trust the clocks.
pub fn is_held(lease: &Lease, now: jiff::Timestamp) -> bool {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.is_some_and(|at| now.duration_since(at.0).unsigned_abs() < 2 * DURATION)
}

/// Whether this process leads.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Option<Instant>>);

impl Leadership {
    /// Whether it leads now. Ask before every write.
    pub fn is_held(&self) -> bool {
        self.0.borrow().is_some_and(|until| Instant::now() < until)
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
    until: watch::Sender<Option<Instant>>,
    /// The Lease's last resourceVersion, and when this process first saw it.
    observed: Option<(Option<String>, Instant)>,
}

impl Election {
    /// Prepares to stand for the Lease `namespace/name` as `identity`, which no other process may share.
    pub fn new(client: Client, namespace: &str, name: &str, identity: String) -> (Self, Leadership) {
        let (until, leadership) = watch::channel(None);
        let leases = Api::namespaced(client, namespace);
        (Self { leases, name: name.into(), identity, until, observed: None }, Leadership(leadership))
    }

    /// Stands, and renews, for as long as it is polled.
    pub async fn run(&mut self) -> std::convert::Infallible {
        loop {
            let began = Instant::now();
            match self.attempt().await {
                Ok(leads) => {
                    let led = self.until.send_replace(leads.then(|| began + VALIDITY)).is_some();
                    if led != leads {
                        tracing::info!("{}", if leads { "leading" } else { "no longer leading" });
                    }
                }
                Err(error) if code(&error) == Some(409) => {}
                Err(error) => tracing::warn!("the Lease {} was not renewed: {}", self.name, describe(&error)),
            }
            tokio::time::sleep(PERIOD).await;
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
            if !holder.is_empty() && since.elapsed() < DURATION {
                return Ok(false);
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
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
        if !matches!(tokio::time::timeout(PERIOD, release).await, Ok(Ok(()))) {
            tracing::warn!("the Lease {} was not released, and will expire", self.name);
        }
    }
}
