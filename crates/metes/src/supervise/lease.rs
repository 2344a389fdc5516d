//! Finds out whether a CCM may keep the Lease that its user chose for its leader election.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, api::ObjectMeta};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{code, describe, timed};
use metes_policy::controllers::LeaderLease;

use crate::{cluster::Cluster, install::service_account, launch::CommandLine};

pub(super) async fn may_keep(command: &CommandLine, cluster: &Cluster, class: &ClassName) -> bool {
    // A ServiceAccount that metes has created may write only its class's Lease.
    let is_limited = cluster.user == service_account::identity(class);
    let Some(lease) = command.lease().filter(|lease| *lease != LeaderLease::stock() && !is_limited) else {
        return false;
    };
    match reserve(cluster, &lease, class).await.map_err(|error| describe(&error)) {
        Ok(owner) => owner == class.as_str(),
        Err(error) => {
            tracing::warn!(lease = lease.name, error, "keeping the Lease, but cannot tell if another class uses it");
            true
        }
    }
}

/// The class that the Lease's annotation names. If it names no existing class, this first sets it to `class`.
async fn reserve(cluster: &Cluster, lease: &LeaderLease, class: &ClassName) -> kube::Result<String> {
    let (leases, name) = (cluster.namespaced::<Lease>(&lease.namespace), &lease.name);
    let mut conflicts = 0;
    loop {
        let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let mut lease = timed(leases.get_opt(name)).await?.unwrap_or(Lease { metadata, spec: None });
        if let Some(marked) = lease.annotations().get(keys::CLASS).and_then(|text| text.parse::<ClassName>().ok())
            && timed(cluster.all::<CloudClass>().get_opt(marked.as_str())).await?.is_some()
        {
            return Ok(marked.to_string());
        }
        lease.annotations_mut().insert(keys::CLASS.into(), class.to_string());
        let written = match lease.metadata.resource_version {
            Some(_) => timed(leases.replace(name, &Default::default(), &lease)).await,
            None => timed(leases.create(&Default::default(), &lease)).await,
        };
        match written {
            Err(error) if code(&error) == Some(409) && conflicts < 5 => conflicts += 1,
            written => return written.map(|_| class.to_string()),
        }
    }
}
