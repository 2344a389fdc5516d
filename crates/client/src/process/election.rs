//! Leader election on a Lease.
//!
//! Every write is conditional on the resourceVersion, and expiry is measured on the local monotonic clock, as in
//! client-go. kube-lease-manager does neither, and stays leader while the API server is unreachable.

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use metes_api::keys;
use tokio::{sync::watch, time::Instant};

use crate::{code, describe, jitter, timed};

/// The durations that govern an election.
#[derive(Clone, Copy)]
pub struct Timing {
    /// How long a standby waits for an unchanged Lease before taking it over.
    pub duration: Duration,
    /// How long the leader keeps acting after its last renewal.
    pub validity: Duration,
    /// How often each process tries to acquire or renew the Lease.
    pub period: Duration,
}

/// The durations that client-go uses.
pub const DEFAULT_TIMING: Timing =
    Timing { duration: Duration::from_secs(15), validity: Duration::from_secs(10), period: Duration::from_secs(2) };

/// A unique identity for this process in an election.
pub fn process_identity() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().as_nanosecond())
}

/// Whether `lease` was renewed recently. This trusts the clocks, so it is only for readers that do not watch.
pub fn is_held(lease: &Lease, now: jiff::Timestamp) -> bool {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.is_some_and(|at| now.duration_since(at.0).unsigned_abs() < 2 * DEFAULT_TIMING.duration)
}

/// Whether this process leads.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Option<Instant>>);

impl Leadership {
    /// Returns once [`Self::is_held`] is no longer `held`.
    pub async fn differs_from(&mut self, held: bool) {
        while self.is_held() == held {
            self.changed().await;
        }
    }

    /// Whether this process leads now. Check this before every write.
    pub fn is_held(&self) -> bool {
        self.until().is_some()
    }

    fn until(&self) -> Option<Instant> {
        self.0.borrow().filter(|until| Instant::now() < *until)
    }

    /// Returns once this process leads.
    pub async fn won(&mut self) {
        while !self.is_held() {
            self.changed().await;
        }
    }

    /// Returns once this process no longer leads, which includes failing to renew the Lease in time.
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

struct Candidate {
    identity: String,
    timing: Timing,
    /// The Lease's last resourceVersion, and when this process first saw it.
    observed: Option<(Option<String>, Instant)>,
}

impl Candidate {
    /// The Lease to write in order to lead, or `None` while another process holds it. `clock` is the monotonic time.
    fn claim(&mut self, mut lease: Lease, clock: Instant, now: jiff::Timestamp) -> Option<Lease> {
        let version = &lease.metadata.resource_version;
        let since = match &self.observed {
            Some((seen, since)) if seen == version => *since,
            _ => self.observed.insert((version.clone(), clock)).1,
        };
        lease.annotations_mut().insert(keys::VERSION.into(), env!("CARGO_PKG_VERSION").into());
        let spec = lease.spec.get_or_insert_default();
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder != self.identity {
            // The holder may have been given a longer lease duration than this process.
            let promised = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).try_into().unwrap_or(0));
            if !holder.is_empty() && clock - since < self.timing.duration.max(promised) {
                return None;
            }
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(MicroTime(now));
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.lease_duration_seconds = self.timing.duration.as_millis().div_ceil(1000).try_into().ok();
        spec.renew_time = Some(MicroTime(now));
        Some(lease)
    }
}

/// One process's part in an election.
pub struct Election {
    leases: Api<Lease>,
    name: String,
    candidate: Candidate,
    until: watch::Sender<Option<Instant>>,
}

impl Election {
    /// Prepares to compete for the Lease `namespace/name` as `identity`, which no other process may share.
    pub fn new(client: Client, namespace: &str, name: &str, identity: String, timing: Timing) -> (Self, Leadership) {
        let (until, leadership) = watch::channel(None);
        let (leases, candidate) = (Api::namespaced(client, namespace), Candidate { identity, timing, observed: None });
        (Self { leases, name: name.into(), candidate, until }, Leadership(leadership))
    }

    /// Acquires and renews the Lease for as long as it is polled.
    pub async fn run(&mut self) -> std::convert::Infallible {
        let Timing { validity, period, .. } = self.candidate.timing;
        loop {
            let (began, mut wait) = (Instant::now(), period);
            match self.attempt().await {
                Ok(leads) => {
                    if self.until.send_replace(leads.then(|| began + validity)).is_some() != leads {
                        let change = if leads { "became the leader" } else { "is no longer the leader" };
                        tracing::info!(lease = self.name, "this process {change}");
                    }
                }
                Err(error) if code(&error) == Some(409) => {}
                Err(error) => {
                    tracing::warn!(lease = self.name, error = describe(&error), "cannot acquire or renew the Lease");
                    // After a dead connection has been noticed, the leader has only seconds left to renew.
                    if self.until.borrow().is_some_and(|until| Instant::now() < until) {
                        wait = period / 4;
                    }
                }
            }
            tokio::time::sleep(jitter(wait)).await;
        }
    }

    async fn attempt(&mut self) -> kube::Result<bool> {
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let lease = timed(self.leases.get_opt(&self.name)).await?.unwrap_or(Lease { metadata, spec: None });
        let Some(lease) = self.candidate.claim(lease, Instant::now(), jiff::Timestamp::now()) else { return Ok(false) };
        match lease.metadata.resource_version {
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
            if spec.holder_identity.take_if(|holder| *holder == self.candidate.identity).is_some() {
                spec.renew_time = None;
                self.leases.replace(&self.name, &Default::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(tokio::time::timeout(DEFAULT_TIMING.period, release).await, Ok(Ok(()))) {
            tracing::warn!(lease = self.name, "cannot release the Lease; the next leader must wait for it to expire");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Shows one candidate a Lease at each `(second, resourceVersion, holder, leaseDurationSeconds)`, and returns the
    /// `leaseTransitions` of each Lease that it would write.
    fn claims<const N: usize>(reads: [(u64, &str, &str, i32); N]) -> [Option<i32>; N] {
        let (mut candidate, start) =
            (Candidate { identity: "me".into(), timing: DEFAULT_TIMING, observed: None }, Instant::now());
        reads.map(|(second, version, holder, duration)| {
            let spec = json!({
                "holderIdentity": holder, "leaseDurationSeconds": duration, "leaseTransitions": 3,
                "renewTime": "2000-01-01T00:00:00.000000Z",
            });
            let lease =
                serde_json::from_value(json!({"metadata": {"resourceVersion": version}, "spec": spec})).unwrap();
            let written = candidate.claim(lease, start + Duration::from_secs(second), jiff::Timestamp::now())?;
            assert_eq!(written.resource_version().as_deref(), Some(version));
            let spec = written.spec.unwrap();
            assert_eq!(spec.holder_identity.as_deref(), Some("me"));
            spec.lease_transitions
        })
    }

    #[test]
    fn a_lease_is_taken_only_after_it_has_not_changed_for_its_duration_on_the_local_clock() {
        let reads = [(0, "1", "other", 15), (14, "2", "other", 15), (28, "2", "other", 15), (29, "2", "other", 15)];
        assert_eq!(claims(reads), [None, None, None, Some(4)]);
    }

    #[test]
    fn the_longer_of_the_two_lease_durations_counts() {
        assert_eq!(claims([0, 59, 60].map(|second| (second, "1", "other", 60))), [None, None, Some(4)]);
        assert_eq!(claims([0, 14, 15].map(|second| (second, "1", "other", -1))), [None, None, Some(4)]);
    }

    #[test]
    fn a_released_lease_is_taken_at_once_and_a_renewal_is_no_transition() {
        assert_eq!(claims([(0, "1", "", 15), (2, "2", "me", 15)]), [Some(4), Some(3)]);
    }

    #[test]
    fn leadership_ends_when_no_renewal_comes_in_time() {
        let holds = |until| Leadership(watch::channel(until).1).is_held();
        let now = Instant::now();
        assert_eq!([Some(now + Duration::from_hours(1)), Some(now), None].map(holds), [true, false, false]);
    }
}
