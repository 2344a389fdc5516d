//! Runs the controllers for one term as the leader.

use std::{pin::pin, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use metes_client::{Election, Leadership, Timing, jitter, process_identity, timed};
use metes_policy::controllers::LeaderLease;

use crate::Error;

pub(crate) struct Candidate {
    election: Election,
    pub(crate) leadership: Leadership,
    leases: Api<Lease>,
    lease: String,
    identity: String,
    timing: Timing,
}

impl Candidate {
    pub(crate) fn new(client: Client, lease: LeaderLease, timing: Timing) -> Self {
        let (identity, leases) = (process_identity(), Api::namespaced(client.clone(), &lease.namespace));
        let (election, leadership) = Election::new(client, &lease.namespace, &lease.name, identity.clone(), timing);
        Self { election, leadership, leases, lease: lease.name, identity, timing }
    }

    /// Runs `controllers` once this process leads, and until it no longer does. `recovery` is how long the process may
    /// try to renew an overdue Lease. Meanwhile the controllers can neither write nor call the cloud.
    pub(crate) async fn lead(&mut self, controllers: impl Future<Output = Error>, recovery: Option<Duration>) -> Error {
        let mut controllers = pin!(controllers);
        loop {
            let term = async {
                self.leadership.won().await;
                tokio::select! {
                    error = &mut controllers => Some(error),
                    () = self.leadership.lost() => None,
                }
            };
            let crash = tokio::select! {
                crash = term => crash,
                never = self.election.run() => match never {},
            };
            if let Some(error) = crash {
                return error;
            }
            let has_recovered = match recovery {
                Some(deadline) => tokio::time::timeout(deadline, self.recover()).await == Ok(true),
                None => false,
            };
            if !has_recovered {
                // Its caches would be stale after another leader's term, so the process exits, as upstream does.
                return Error::new("this CCM lost its leader Lease, so it exits and must be restarted");
            }
        }
    }

    /// Renews the Lease, unless another process has held it since. The election alone would also take back a Lease
    /// that another leader has released.
    async fn recover(&mut self) -> bool {
        tracing::warn!(lease = self.lease, "the leader Lease was not renewed in time; pausing until it is");
        loop {
            let Ok(lease) = timed(self.leases.get_opt(&self.lease)).await else {
                tokio::time::sleep(jitter(self.timing.period)).await;
                continue;
            };
            if lease.and_then(|lease| lease.spec?.holder_identity).as_ref() != Some(&self.identity) {
                return false;
            }
            tokio::select! {
                () = self.leadership.won() => return true,
                never = self.election.run() => match never {},
                () = tokio::time::sleep(self.timing.validity) => {}
            }
        }
    }

    pub(crate) async fn resign(self) {
        self.election.resign().await;
    }
}
