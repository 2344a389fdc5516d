//! Nodes that joined during a trial. They were borrowed from nobody, so no class is waiting to get them back.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, ResourceExt};
use metes_api::{ClassName, keys};
use metes_client::{Slim, timed};
use metes_policy::{
    Classes,
    node::{Node, Stamp, State, Why, decide},
};

use super::loan;
use crate::cluster::{
    connect::{Cluster, plain},
    snapshot::list,
};

/// The class that gets `joiner`, if the rules of `classes` leave that open and the trial settles it.
///
/// The build stood in for the CCM of its one lender. If the build found the Node's machine, that CCM would have too.
fn heir<'a>(joiner: &Node, trial: &ClassName, lenders: &BTreeSet<&'a str>, classes: &Classes) -> Option<&'a str> {
    let lender = *lenders.first().filter(|_| lenders.len() == 1)?;
    let was_found = !joiner.uninitialized && joiner.labels.get(keys::CLAIMED_BY) == Some(trial.as_str());
    let Why::Tie(tied) = decide(joiner, classes).why else { return None };
    (was_found && tied.iter().any(|class| class.as_str() == lender)).then_some(lender)
}

/// Makes each joiner that has an heir a Node on loan from that class, so that `give_back` hands it over.
///
/// Returns the names of all the joiners.
pub(super) async fn bequeath(cluster: &Cluster, trial: &ClassName) -> Result<Vec<String>> {
    let owned = list::<Node>(Api::all(cluster.client.clone()), Some(&format!("{}={trial}", keys::OWNER))).await?;
    let lenders: BTreeSet<_> = owned.iter().filter_map(|node| loan::lender(&node.facts)).collect();
    let joiners: Vec<_> = owned.iter().filter(|node| loan::lender(&node.facts).is_none()).collect();

    // The rules are asked as they will stand once the trial has ended.
    let mut objects = cluster.classes().await?;
    for class in objects.iter_mut().filter(|class| class.name_any() == trial.as_str()) {
        class.metadata.deletion_timestamp = Some(Time(Timestamp::now()));
    }
    let classes = Classes::new(&objects, None);
    for joiner in &joiners {
        if let Some(heir) = heir(&joiner.facts, trial, &lenders, &classes) {
            loan::record(cluster, joiner, trial, heir).await?;
        }
    }
    Ok(joiners.iter().map(|node| node.name_any()).collect())
}

/// Says what to do about each of `joiners` that no class fully owns. The controller must have stamped them anew.
pub(super) async fn report(cluster: &Cluster, joiners: &[String]) -> Result<()> {
    let nodes = Api::<Slim<Node>>::all(cluster.client.clone());
    for name in joiners {
        let node = timed(nodes.get_opt(name)).await.map_err(plain);
        let Some(node) = node.with_context(|| format!("cannot read Node {name}"))? else { continue };
        let stamp = Stamp::read(node.facts.labels.iter());
        match &stamp.owner {
            _ if stamp.state == Some(State::Ignored) || stamp.is_settled() => {}
            Some(owner) => tracing::warn!(
                "Node {name} joined during the trial and went to class {owner}. Another class matches the Node too, so \
                 no CCM may delete it until you confirm its owner: metes assign node/{name} {owner}"
            ),
            None => tracing::warn!(
                "Node {name} joined during the trial and now has no owner, so no load balancer uses the Node and no CCM \
                 deletes it. Give it to the class whose account has its machine: metes assign node/{name} CLASS"
            ),
        }
    }
    Ok(())
}
