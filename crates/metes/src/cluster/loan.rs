//! Returns the Nodes that were lent to a trial.

use anyhow::{Context, Result};
use metes_api::{ClassName, keys};
use metes_client::{Slim, merge_patch};
use metes_policy::node::{Node, moves};
use serde_json::json;

use super::{Cluster, ignore_not_found, list};

/// Restores each lent Node's former owner, and returns the number of Nodes.
///
/// This works without a controller, and after the trial's class is gone. The controller restores the rights later.
pub(crate) async fn give_back(cluster: &Cluster, trial: &ClassName) -> Result<usize> {
    let api = cluster.all::<Slim<Node>>();
    let lent = format!("{}={trial},{}", keys::REQUESTED_CLASS, keys::LENT_BY);
    let nodes = list(api.clone(), Some(&lent)).await.context("cannot list the lent Nodes")?;
    for Slim { facts: Node { name, labels, .. }, .. } in &nodes {
        let owner = labels.get(keys::LENT_BY).filter(|it| !it.is_empty());
        let labels = json!({
            keys::REQUESTED_CLASS: labels.get(keys::LENT_REQUEST), keys::OWNER: owner, keys::rights(trial): "Observe",
            keys::LENT_BY: null, keys::LENT_REQUEST: null, keys::MOVES: moves(labels).saturating_add(1).to_string(),
        });
        let returned = ignore_not_found(merge_patch(&api, name, json!({"metadata": {"labels": labels}}))).await;
        returned.with_context(|| format!("cannot return Node {name} to its owner"))?;
        tracing::info!(class = owner, node = &**name, "gave the Node back to its owner");
    }
    Ok(nodes.len())
}
