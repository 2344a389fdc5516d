//! The node lifecycle controller: taints the Nodes of stopped machines, and deletes those of machines that are gone.

use std::sync::Arc;

use metes_api::keys::SHUTDOWN_TAINT;
use metes_client::wire::Taint;
use metes_client::{DeleteError, DeleteLock};
use metes_policy::delete_lock::Hold;

use super::{LIFECYCLE, Runtime};
use crate::{
    Existence, Node, Result,
    cloud::Machines,
    queue::{Queue, RequeueAfter},
    scope::Work,
    store::{Key, Seen},
};

struct Controller {
    runtime: Arc<Runtime>,
    machines: Arc<Machines>,
    lock: Option<DeleteLock>,
}

pub(super) async fn run(runtime: Arc<Runtime>, machines: Arc<Machines>) {
    runtime.nodes().listed().await;
    let (queue, period) = (Queue::new(), runtime.options.node_monitor_period);
    let changes = queue.clone();
    runtime.nodes().listen(move |key, _, new| match new {
        // Most Nodes that join are Ready soon, and a cloud may not list a new machine at once.
        Some(node) if !node.ready => changes.add_after(key, period),
        Some(node) if node.has_taint(SHUTDOWN_TAINT) => changes.add(key, true),
        _ => {}
    });
    let sweep = || {
        runtime.nodes().visit(|key, node| {
            if !node.ready || node.has_taint(SHUTDOWN_TAINT) {
                queue.add(key, false);
            }
        });
    };
    sweep();
    let limit = machines.nodes_for(runtime.options.concurrent_node_lifecycle_syncs.get());
    let lock = |class| DeleteLock::new(runtime.cluster.client(), class, runtime.events.recorder.clone());
    let controller = Controller { runtime: runtime.clone(), machines, lock: runtime.options.class.clone().map(lock) };
    tokio::join!(
        queue.work(limit, runtime.metrics.of(LIFECYCLE[0]), |key| controller.step(key)),
        runtime.on_resync(sweep),
    );
}

/// Sets or lifts the shutdown taint. As upstream, it stays on a machine that runs again until its Node is Ready.
fn mark(node: &mut Node, is_stopped: bool) {
    if node.ready {
        node.lift_taint(SHUTDOWN_TAINT);
    } else if is_stopped && !node.has_taint(SHUTDOWN_TAINT) {
        node.taints.push(Taint { key: SHUTDOWN_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() });
    }
}

impl Controller {
    async fn step(&self, key: Key) -> Result<RequeueAfter> {
        let Runtime { api, scope, options, .. } = &*self.runtime;
        let Some(node) = self.runtime.nodes().get(&key) else { return Ok(None) };
        let set = |is_stopped| {
            api.edit_node(node.clone(), move |node| {
                mark(node, is_stopped);
                Ok(())
            })
        };
        if node.ready {
            if scope.may(Work::ClearShutdown, &node) {
                set(false).await?;
            }
            return Ok(None);
        }
        if node.terminating || !scope.may(Work::Lifecycle, &node) {
            return Ok(None);
        }
        // A cloud that fails is not asked more often than one that answers.
        let patiently = |error: crate::Error| {
            let wait = error.retry_after.unwrap_or(options.node_monitor_period);
            error.retry_after(wait)
        };
        match self.machines.existence(&node.object).await.map_err(patiently)? {
            Existence::Running | Existence::NotMine => {}
            Existence::Stopped => drop(set(true).await.map_err(patiently)?),
            Existence::Gone => {
                let wait = self.delete(&node).await.map_err(patiently).inspect_err(|error| {
                    self.runtime.metrics.deletion("error");
                    self.runtime.events.failure(node.subject(), "DeletingNodeFailed", error);
                })?;
                return Ok(wait.max(Some(options.node_monitor_period)));
            }
        }
        Ok(Some(options.node_monitor_period))
    }

    /// Deletes the Node that the cloud was `asked` about, if it still is that Node and silent. If the budget holds it,
    /// says for how long.
    async fn delete(&self, asked: &Seen<Node>) -> Result<RequeueAfter> {
        let Runtime { api, scope, events, metrics, .. } = &*self.runtime;
        let Some((node, created)) = api.get_node(&asked.name).await? else { return Ok(None) };
        if (&node.uid, &node.provider_id) != (&asked.uid, &asked.provider_id) || node.ready {
            return Ok(None);
        }
        scope.admit_deletion(&node)?;
        if let (Some(lock), Some(serving)) = (&self.lock, scope.serving()?) {
            match Box::pin(lock.admit(&serving.class.spec.nodes.deletion, node.candidate(created), false)).await {
                Err(DeleteError::Held(hold)) => {
                    tracing::debug!(node = node.name, reason = %hold, "the Node may not be deleted yet");
                    metrics.deletion(if matches!(hold, Hold::Budget { .. }) { "held" } else { "early" });
                    // A cloud that is wrong about every Node must not cost three requests for each, every period.
                    let Hold::Budget { until, .. } = hold else { return Ok(None) };
                    return Ok(until.duration_since(jiff::Timestamp::now()).try_into().ok());
                }
                verdict => verdict?,
            }
        }
        if api.delete_node(&node).await? {
            tracing::info!(
                class = self.runtime.options.class(),
                node = node.name,
                "deleted the Node, because its machine is gone"
            );
            metrics.deletion("deleted");
            events.normal(node.subject(), "DeletingNode", "Its CCM has deleted it, since its machine is gone.", "");
        }
        Ok(None)
    }
}
