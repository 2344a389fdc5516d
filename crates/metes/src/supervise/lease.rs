//! Finds out whether a CCM may keep the Lease that its user chose for its leader election.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{code, describe, timed};
use metes_policy::controllers::LeaderLease;

use crate::{cluster::connect::Cluster, install::service_account, launch::command_line::CommandLine};

pub(super) async fn may_keep(command: &CommandLine, cluster: &Cluster, class: &ClassName) -> bool {
    // A ServiceAccount that metes has made may write only its class's Lease.
    let is_limited = cluster.user == service_account::identity(class);
    let Some(lease) = command.lease().filter(|lease| *lease != LeaderLease::stock() && !is_limited) else {
        return false;
    };
    holder(&cluster.client, &lease, class).await.map(|holder| holder == class.as_str()).unwrap_or_else(|error| {
        tracing::warn!(
            lease = lease.name,
            error = describe(&error),
            "cannot tell whether another class uses the Lease"
        );
        true
    })
}

/// The class whose mark the Lease has, after putting `class`'s on it if it has no living class's.
async fn holder(
    client: &Client,
    LeaderLease { namespace, name }: &LeaderLease,
    class: &ClassName,
) -> kube::Result<String> {
    let leases = Api::<Lease>::namespaced(client.clone(), namespace);
    let mut conflicts = 0;
    loop {
        let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
        let mut lease = timed(leases.get_opt(name)).await?.unwrap_or(Lease { metadata, spec: None });
        if let Some(marked) = lease.annotations().get(keys::CLASS).and_then(|text| text.parse::<ClassName>().ok())
            && timed(Api::<CloudClass>::all(client.clone()).get_opt(marked.as_str())).await?.is_some()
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
