//! Runs a provider's own controller for each Node.

use std::{collections::BTreeMap, sync::Arc};

use super::Runtime;
use crate::{
    Node, NodeController, Result,
    queue::{Queue, RequeueAfter},
    store::{Key, Seen},
};

pub(super) async fn run(runtime: Arc<Runtime>, name: &'static str, controller: Arc<dyn NodeController>) {
    runtime.nodes().listed().await;
    let queue = Arc::<Queue>::default();
    let changes = queue.clone();
    runtime.nodes().listen(move |key, _, _| changes.add(key, true));
    let step = |key| reconcile(&runtime, name, &*controller, key);
    tokio::join!(
        queue.work(runtime.options.concurrent_node_syncs.get(), &runtime.metrics, name, step),
        runtime.on_resync(|| runtime.nodes().visit(|key, _| queue.add(key, false))),
    );
}

async fn reconcile(
    runtime: &Runtime,
    name: &'static str,
    controller: &dyn NodeController,
    key: Key,
) -> Result<RequeueAfter> {
    let is_in_view = |node: &Seen<Node>| runtime.scope.includes(node) && runtime.scope.serving().is_ok();
    let Some(node) = runtime.nodes().get(&key).filter(is_in_view) else { return Ok(None) };
    let outcome = async {
        let change = runtime.cloud.call(name, controller.reconcile(&node)).await?;
        if let Some((reason, message)) = change.warning {
            runtime.events.warning(node.subject(), reason, message);
        }
        let plan = |node: &mut Node| {
            apply(&mut node.annotations, &change.annotations);
            apply(&mut node.labels, &change.labels);
            Ok(())
        };
        runtime.api.edit_node(node.clone(), plan).await
    };
    let report = |error: &_| runtime.events.failure(node.subject(), "NodeControllerFailed", error);
    outcome.await.map_err(|error| error.context(name)).inspect_err(report)?;
    Ok(Some(runtime.options.node_status_update_frequency))
}

fn apply(map: &mut BTreeMap<String, String>, changes: &BTreeMap<String, Option<String>>) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
}
