//! Predicts what other classes lose by lending Nodes to a trial, before anything is changed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use metes_api::keys;
use metes_client::Slim;
use metes_policy::{
    Classes, list,
    node::{Decision, Node, decide},
    service::Service,
};

use super::Args;
use crate::{cluster::Cluster, report::confirm};

/// Logs what the trial would borrow, and asks for confirmation if a class would lose all its Nodes or backends.
/// `classes` must include the trial's.
pub(super) async fn approve(args: &Args, cluster: &Cluster, classes: &Classes, to_lend: &[Slim<Node>]) -> Result<()> {
    if to_lend.is_empty() {
        tracing::info!("--nodes matches no Node yet, so the trial gets only the Nodes that join with those labels");
        return Ok(());
    }
    let (trial, nodes, services) = (&args.name, cluster.facts::<Node>().await?, cluster.facts::<Service>().await?);
    let lent_names: BTreeSet<_> = to_lend.iter().map(|node| &node.facts.name).collect();
    let is_lent = |node: &Node| lent_names.contains(&node.name);
    let decide_if_lent = |node: &Node| {
        let labels = node.labels.with(keys::REQUESTED_CLASS, Some(trial.as_str()));
        decide(&Node { labels, ..node.clone() }, classes)
    };
    let before: Vec<_> = nodes.iter().map(|node| (node, decide(node, classes))).collect();
    let after: Vec<_> = (before.iter())
        .map(|(node, decision)| (*node, if is_lent(node) { decide_if_lent(node) } else { decision.clone() }))
        .collect();

    let mut lent = BTreeMap::<&str, Vec<&str>>::new();
    for node in nodes.iter().filter(|node| is_lent(node)) {
        lent.entry(node.labels.get(keys::OWNER).unwrap_or_default()).or_default().push(&node.name);
    }
    for (lender, names) in lent {
        let owned = nodes.iter().filter(|node| node.labels.get(keys::OWNER) == Some(lender)).count();
        tracing::info!("--nodes borrows {} of the {owned} Nodes of class {lender}: {}", names.len(), list(&names));
    }

    let mut harms = Vec::new();
    for class in classes.iter().filter(|class| class.name != *trial) {
        let name = &class.name;
        let has_node = |state: &[(&Node, Decision)]| state.iter().any(|(_, it)| it.stamp.is_owned_by(name));
        if has_node(&before) && !has_node(&after) {
            harms.push(format!("class {name} would have no Nodes until the trial ends"));
        }
        let has_backend = |state: &[(&Node, Decision)]| state.iter().any(|(node, it)| it.is_backend_of(class, node));
        let is_served = |it: &&Service| it.stamp.as_ref().is_some_and(|it| it.owner == *name) && it.has_load_balancer();
        let served: Vec<_> = services.iter().filter(is_served).map(Service::reference).collect();
        if !served.is_empty() && has_backend(&before) && !has_backend(&after) {
            harms.push(format!(
                "the load balancers of class {name} would have no backends until the trial ends, so no traffic would \
                 reach {}",
                list(served)
            ));
        }
    }
    harms.iter().for_each(|harm| tracing::warn!("{harm}. To avoid that, narrow --nodes"));
    ensure!(
        harms.is_empty() || args.yes || confirm("Borrow these Nodes anyway?")?,
        "nothing was changed. Narrow --nodes, or pass --yes to borrow those Nodes"
    );
    Ok(())
}
