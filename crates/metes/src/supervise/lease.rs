//! A Lease for the CCM's leader election that no other class's CCM uses. Of two with one Lease, the second idles.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{code, describe, timed};

use crate::{cluster::connect::Cluster, install::service_account, launch::command_line::CommandLine};

const NAME: &str = "leader-elect-resource-name";
const NAMESPACE: &str = "leader-elect-resource-namespace";
const STOCK: (&str, &str) = ("kube-system", "cloud-controller-manager");

pub(super) async fn make_own(command: &mut CommandLine, cluster: &Cluster, class: &ClassName) {
    if command.is_off("leader-elect") {
        return;
    }
    let given = (command.get(NAMESPACE).unwrap_or(STOCK.0), command.get(NAME).unwrap_or(STOCK.1));
    let why = if given == STOCK {
        "every CCM has that Lease by default".to_owned()
    } else if cluster.user == service_account::identity(class) {
        "the class's ServiceAccount has a right to no other Lease".to_owned()
    } else {
        match holder(&cluster.client, given, class).await {
            Ok(holder) if holder == class.as_str() => return,
            Ok(holder) => format!("class {holder} uses that Lease"),
            Err(error) => {
                tracing::warn!("cannot tell whether another class uses the Lease {}: {}", given.1, describe(&error));
                return;
            }
        }
    };
    command.set(NAMESPACE, keys::NAMESPACE, &why);
    command.set(NAME, &keys::leader_lease(class), &why);
}

/// The class whose mark the Lease has, after putting `class`'s on it if it has no living class's.
async fn holder(client: &Client, (namespace, name): (&str, &str), class: &ClassName) -> kube::Result<String> {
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
