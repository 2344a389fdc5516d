//! Nodes that are lent to a trial. The terms are on the Node, so that any later command can give it back.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use metes_api::{ClassName, Enforcement, keys};
use metes_client::{Slim, timed};
use metes_policy::{
    Classes,
    node::{Node, Stamp, State},
};
use serde_json::json;

use crate::cluster::{
    connect::{Cluster, plain},
    snapshot::list,
    wait,
};

/// The Nodes that `selector` matches, if all of them can be lent.
pub(super) async fn choose(cluster: &Cluster, selector: &str, classes: &Classes) -> Result<Vec<Slim<Node>>> {
    const WHY: &str = "only a CCM that has a class can be kept off a lent Node";
    ensure!(
        classes.iter().any(|class| class.has_ccm() && class.is_ready() && !class.trial),
        "--nodes needs the production CCM to have a Ready CloudClass, since {WHY}; create one (controller.type: Direct \
         leaves the CCM as it is), or leave --nodes out"
    );
    let nodes = list::<Node>(Api::all(cluster.client.clone()), Some(selector)).await?;
    for node in &nodes {
        let (name, stamp) = (&node.facts.name, Stamp::read(node.facts.labels.iter()));
        ensure!(
            stamp.owner.is_none() || stamp.is_settled(),
            "Node {name} is ignored, or may be another account's; see: metes explain node/{name}"
        );
        let owner =
            stamp.owner.filter(|_| stamp.state == Some(State::Owned)).and_then(|owner| classes.get(owner.as_str()));
        let owner =
            owner.with_context(|| format!("Node {name} has no owner, and {WHY}; assign it, or narrow --nodes"))?;
        let is_held = owner.is_scoped() || owner.spec.controller.enforcement == Enforcement::Enforce;
        ensure!(
            is_held,
            "class {} has enforcement: Audit, so nothing would keep its CCM off Node {name}; enforce it first",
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

/// Asks for the Node to be `trial`'s, and records that it goes to `lender` afterwards.
pub(super) async fn record(cluster: &Cluster, node: &Slim<Node>, trial: &ClassName, lender: &str) -> Result<()> {
    let Slim { facts: Node { name, labels, .. }, metadata } = node;
    let labels = json!({keys::REQUESTED_CLASS: trial, keys::LENT_BY: lender, keys::LENT_REQUEST: labels.get(keys::REQUESTED_CLASS)});
    let patch = Patch::Merge(json!({"metadata": {"uid": metadata.uid, "labels": labels}}));
    let api = Api::<Slim<Node>>::all(cluster.client.clone());
    let recorded = timed(api.patch(name, &PatchParams::default(), &patch)).await;
    recorded.map(drop).map_err(plain).with_context(|| format!("cannot record the loan of Node {name}"))
}

pub(super) async fn lend(cluster: &Cluster, nodes: &[Slim<Node>], trial: &ClassName, limit: Duration) -> Result<()> {
    let api = Api::<Slim<Node>>::all(cluster.client.clone());
    for node in nodes {
        let Node { name, labels, .. } = &node.facts;
        record(cluster, node, trial, labels.get(keys::OWNER).unwrap_or_default()).await?;
        tracing::info!(class = %trial, node = &**name, "borrowing the Node, which leaves its owner's load balancers and routes until the trial ends");
    }
    let waiting = format!("{}={trial},{}!={trial}", keys::REQUESTED_CLASS, keys::OWNER);
    let stamped = async || Ok(list(api.clone(), Some(&waiting)).await?.is_empty().then_some(()));
    wait::until(limit, "the controller to stamp the lent Nodes", stamped).await
}
