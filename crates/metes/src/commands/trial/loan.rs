//! Lends Nodes to a trial. The former owner is recorded on the Node, so that any later command can return it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use metes_api::{ClassName, Enforcement, keys};
use metes_client::{Slim, merge_patch};
use metes_policy::{
    Classes,
    node::{Node, Stamp, State},
};
use serde_json::json;

use crate::cluster::{Cluster, send, wait};

/// The Nodes that `selector` matches, if all of them can be lent.
pub(super) async fn choose(cluster: &Cluster, selector: &str, classes: &Classes) -> Result<Vec<Slim<Node>>> {
    const WHY: &str = "metes can keep a CCM away from a lent Node only if that CCM has a class";
    ensure!(
        classes.iter().any(|class| class.has_ccm() && class.is_ready() && !class.trial),
        "--nodes needs a Ready CloudClass for the production CCM, because {WHY}; create one (with controller.type: \
         Direct, the CCM needs no changes), or omit --nodes"
    );
    let nodes = cluster.list::<Node>(Some(selector)).await?;
    for node in &nodes {
        let (name, stamp) = (&node.facts.name, Stamp::read(node.facts.labels.iter()));
        ensure!(
            stamp.owner.is_none() || stamp.is_settled(),
            "cannot lend Node {name}, which is ignored or has no confirmed owner; see: metes explain node/{name}"
        );
        let owner =
            stamp.owner.filter(|_| stamp.state == Some(State::Owned)).and_then(|owner| classes.get(owner.as_str()));
        let owner = owner
            .with_context(|| format!("Node {name} has no owner, and {WHY}; assign the Node, or narrow --nodes"))?;
        let is_enforced = owner.is_scoped() || owner.spec.controller.enforcement == Enforcement::Enforce;
        ensure!(
            is_enforced,
            "class {} has enforcement: Audit, so its CCM could still change Node {name}; set it to Enforce first",
            owner.name
        );
        ensure!(
            owner.paused.is_none(),
            "class {0} is paused, so Node {name} cannot be lent; run: metes resume {0}",
            owner.name
        );
        ensure!(!owner.trial, "Node {name} is already lent to the trial {}; narrow --nodes", owner.name);
    }
    Ok(nodes)
}

/// The class that gets the Node back, if the Node is lent.
pub(super) fn lender(node: &Node) -> Option<&str> {
    node.labels.get(keys::LENT_BY)
}

/// Assigns the Node to `trial`, and records that it returns to `lender` afterwards.
pub(super) async fn record(cluster: &Cluster, node: &Slim<Node>, trial: &ClassName, lender: &str) -> Result<()> {
    let Slim { facts: Node { name, labels, .. }, metadata } = node;
    let labels = json!({keys::REQUESTED_CLASS: trial, keys::LENT_BY: lender, keys::LENT_REQUEST: labels.get(keys::REQUESTED_CLASS)});
    let patch = json!({"metadata": {"uid": metadata.uid, "labels": labels}});
    let recorded = send(merge_patch(&cluster.all::<Slim<Node>>(), name, patch)).await;
    recorded.map(drop).with_context(|| format!("cannot record the loan of Node {name}"))
}

pub(super) async fn lend(cluster: &Cluster, nodes: &[Slim<Node>], trial: &ClassName, limit: Duration) -> Result<()> {
    for node in nodes {
        let Node { name, labels, .. } = &node.facts;
        record(cluster, node, trial, labels.get(keys::OWNER).unwrap_or_default()).await?;
        tracing::info!(class = %trial, node = &**name, "borrowing the Node, which is removed from its owner's load balancers and routes for the trial");
    }
    let waiting = format!("{}={trial},{}!={trial}", keys::REQUESTED_CLASS, keys::OWNER);
    let stamped = async || Ok(cluster.list::<Node>(Some(&waiting)).await?.is_empty().then_some(()));
    wait::until(limit, "the controller to stamp the lent Nodes", stamped).await
}
