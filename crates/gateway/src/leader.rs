//! Moves a CCM's leader election to its class's own Lease, without a change to the CCM's flags.
//!
//! Most CCMs use the same Lease by default, so only one of them would ever run. A Lease that the gateway was not told
//! about stays as it is, because it may belong to a second election within the CCM.

use http::{Method, Response, StatusCode};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use metes_api::ClassName;
use metes_client::{describe, serving::Serving, timed};
use metes_policy::controllers::LeaderLease;

use crate::{
    rejection::{Rejection, Result},
    response::Body,
};

/// How long a CCM without a gateway counts as the leader after its last renewal. A standby takes over well within this
/// time. The limit matters only if the pod is dead but not deleted, or if no controller runs to report its deletion.
const PREDECESSOR_SILENCE: SignedDuration = SignedDuration::from_secs(60);

pub(crate) struct Leader {
    own: LeaderLease,
    /// The Leases with which the CCM may lead when it has no gateway.
    vendors: Vec<LeaderLease>,
}

fn unavailable(message: String) -> Rejection {
    Rejection::new(StatusCode::SERVICE_UNAVAILABLE, message)
}

fn may_be_held(lease: &Lease, now: Timestamp) -> bool {
    let spec = lease.spec.as_ref().filter(|it| it.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty()));
    spec.and_then(|it| it.renew_time.as_ref()).is_some_and(|at| now.duration_since(at.0) < PREDECESSOR_SILENCE)
}

impl Leader {
    pub(crate) fn new(class: &ClassName, mut vendors: Vec<LeaderLease>) -> Self {
        let own = LeaderLease::of_class(class);
        vendors.retain(|lease| *lease != own);
        Self { own, vendors }
    }

    /// Whether this request belongs to the CCM's election.
    pub(crate) fn is_for_election(&self, method: &Method, namespace: &str, name: &str) -> bool {
        // client-go renews in the namespace that it has asked for, under the name that it was answered with.
        let is_it = |lease: &LeaderLease| lease.namespace == namespace && (lease.name == name || self.own.name == name);
        [Method::GET, Method::PUT].contains(method) && self.vendors.iter().chain([&self.own]).any(is_it)
    }

    /// The path of the class's Lease. Fails while a pod of the class that has no gateway may lead with its own Lease.
    pub(crate) async fn redirect(&self, client: &Client, serving: &Serving) -> Result<String> {
        for LeaderLease { namespace, name } in &self.vendors {
            let Some(pod) = &serving.pod_without_gateway else { break };
            let lease = timed(Api::<Lease>::namespaced(client.clone(), namespace).get_opt(name)).await;
            let lease = lease.map_err(|error| {
                unavailable(format!("cannot read the Lease {namespace}/{name}: {}", describe(&error)))
            })?;
            if lease.is_some_and(|lease| may_be_held(&lease, Timestamp::now())) {
                return Err(unavailable(format!(
                    "this CCM may not lead yet, because the pod {pod} of the same class runs without a gateway and may \
                     hold the Lease {namespace}/{name}; that pod must end first"
                )));
            }
        }
        Ok(format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{}", self.own.namespace, self.own.name))
    }

    /// After a 404, the CCM would create the Lease that it has asked for, and lead with that.
    pub(crate) fn checked(response: Response<Body>) -> Result<Response<Body>> {
        if response.status() == StatusCode::NOT_FOUND {
            return Err(unavailable("the class's Lease is missing; the metes controller creates it".into()));
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_ccms_own_election_is_moved() {
        let leader = Leader::new(&"a".parse().unwrap(), vec![LeaderLease::stock()]);
        for (namespace, name, is_moved) in [
            ("kube-system", "endpoint-slice-listener", false),
            ("kube-system", "cloud-controller-manager", true),
            ("kube-system", "a.leader", true),
            ("metes-system", "a.leader", true),
            ("other", "cloud-controller-manager", false),
        ] {
            assert_eq!(leader.is_for_election(&Method::GET, namespace, name), is_moved, "{namespace}/{name}");
        }
    }
}
