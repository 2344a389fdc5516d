//! Finds owners for the Nodes that joined during a trial, which have no former owner to return to.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use metes_api::{ClassName, keys};
use metes_client::Slim;
use metes_policy::{
    Classes,
    node::{Node, Stamp, State, Why, decide},
};

use super::loan;
use crate::cluster::{Cluster, send};

/// The class that gets a new Node if several classes match the Node equally.
///
/// If the trial borrowed from only one class and its CCM found the Node's machine, that class's CCM would too.
fn next_owner<'a>(joiner: &Node, trial: &ClassName, lenders: &BTreeSet<&'a str>, classes: &Classes) -> Option<&'a str> {
    let lender = *lenders.first().filter(|_| lenders.len() == 1)?;
    let was_found = !joiner.uninitialized && joiner.labels.get(keys::CLAIMED_BY) == Some(trial.as_str());
    let Why::Tie(tied) = decide(joiner, classes).why else { return None };
    (was_found && tied.iter().any(|class| class.as_str() == lender)).then_some(lender)
}

/// Marks each new Node as lent by its [`next_owner`], if it has one, so that `give_back` hands it to that class.
///
/// Returns the names of all the Nodes that joined during the trial.
pub(super) async fn hand_over(cluster: &Cluster, trial: &ClassName) -> Result<Vec<String>> {
    let owned = cluster.list::<Node>(Some(&format!("{}={trial}", keys::OWNER))).await?;
    let lenders: BTreeSet<_> = owned.iter().filter_map(|node| loan::lender(&node.facts)).collect();
    let joiners: Vec<_> = owned.iter().filter(|node| loan::lender(&node.facts).is_none()).collect();

    // Decide as if the trial had already ended.
    let mut objects = cluster.classes().await?;
    for class in objects.iter_mut().filter(|class| class.name_any() == trial.as_str()) {
        class.metadata.deletion_timestamp = Some(Time(Timestamp::now()));
    }
    let classes = Classes::new(&objects, None);
    for joiner in &joiners {
        if let Some(next_owner) = next_owner(&joiner.facts, trial, &lenders, &classes) {
            loan::record(cluster, joiner, trial, next_owner).await?;
        }
    }
    Ok(joiners.iter().map(|node| node.name_any()).collect())
}

/// Warns about each new Node that has no confirmed owner. The controller must have updated their stamps.
pub(super) async fn report(cluster: &Cluster, joiners: &[String]) -> Result<()> {
    let nodes = cluster.all::<Slim<Node>>();
    for name in joiners {
        let node = send(nodes.get_opt(name)).await;
        let Some(node) = node.with_context(|| format!("cannot read Node {name}"))? else { continue };
        let stamp = Stamp::read(node.facts.labels.iter());
        match &stamp.owner {
            _ if stamp.state == Some(State::Ignored) || stamp.is_settled() => {}
            Some(owner) => tracing::warn!(
                "Node {name} joined during the trial and went to class {owner}. Another class matches the Node too, \
                 so no CCM may delete it until you confirm its owner: metes assign node/{name} {owner}"
            ),
            None => tracing::warn!(
                "Node {name} joined during the trial and now has no owner, so no load balancer uses the Node and no \
                 CCM deletes it. Assign it to the class that has its machine: metes assign node/{name} CLASS"
            ),
        }
    }
    Ok(())
}
