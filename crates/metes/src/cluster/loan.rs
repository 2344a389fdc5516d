//! Returns the Nodes that were lent to a trial.

use anyhow::{Context, Result};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use metes_api::{ClassName, keys};
use metes_client::{Slim, timed};
use metes_policy::node::{Node, moves};
use serde_json::json;

use super::{
    connect::{Cluster, unless_gone},
    snapshot::list,
};

/// Puts each Node's former owner back in one write, which needs no controller. The controller then restores its rights.
///
/// It works after the trial's class is gone too, and tells how many Nodes there were.
pub(crate) async fn give_back(cluster: &Cluster, trial: &ClassName) -> Result<usize> {
    let api = Api::<Slim<Node>>::all(cluster.client.clone());
    let lent = format!("{}={trial},{}", keys::REQUESTED_CLASS, keys::LENT_BY);
    let nodes = list(api.clone(), Some(&lent)).await.context("cannot list the lent Nodes")?;
    for Slim { facts: Node { name, labels, .. }, .. } in &nodes {
        let (owner, requested_class) =
            (labels.get(keys::LENT_BY).filter(|it| !it.is_empty()), labels.get(keys::LENT_REQUEST));
        let labels = json!({
            keys::REQUESTED_CLASS: requested_class, keys::OWNER: owner, keys::rights(trial): "Observe",
            keys::LENT_BY: null, keys::LENT_REQUEST: null, keys::MOVES: moves(labels).saturating_add(1).to_string(),
        });
        let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
        unless_gone(timed(api.patch(name, &PatchParams::default(), &patch)).await)
            .with_context(|| format!("cannot give Node {name} back"))?;
        tracing::info!(class = owner, node = &**name, "gave the Node back to its owner");
    }
    Ok(nodes.len())
}
