//! The node lifecycle controller: taints the Nodes of stopped machines, and deletes those of machines that are gone.

use std::sync::Arc;

use metes_api::keys::{self, SHUTDOWN_TAINT};
use metes_client::{DeleteError, DeleteLock, wire::Taint};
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
    let (queue, period) = (Arc::<Queue>::default(), runtime.options.node_monitor_period);
    let changes = queue.clone();
    runtime.nodes().listen(move |key, _, new| match new {
        // Wait one period: most joining Nodes become Ready soon, and a cloud may not list a new machine at once.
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
        queue.work(limit, &runtime.metrics, LIFECYCLE[0], |key| controller.reconcile(key)),
        runtime.on_resync(sweep),
    );
}

/// Adds or removes the shutdown taint. As upstream, a restarted machine keeps it until its Node is Ready.
fn mark(node: &mut Node, is_stopped: bool) {
    if node.ready {
        node.lift_taint(SHUTDOWN_TAINT);
    } else if is_stopped && !node.has_taint(SHUTDOWN_TAINT) {
        node.taints.push(Taint { key: SHUTDOWN_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() });
    }
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Result<RequeueAfter> {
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
        // Retry a failure after the normal period, so that a failing cloud is not called more often than a healthy one.
        let retry_next_period = |error: crate::Error| {
            let wait = error.retry_after.unwrap_or(options.node_monitor_period);
            error.retry_after(wait)
        };
        match self.machines.existence(&node.object).await.map_err(retry_next_period)? {
            Existence::Running | Existence::NotMine => {}
            Existence::Stopped => drop(set(true).await.map_err(retry_next_period)?),
            Existence::Gone => {
                let wait = self.delete(&node).await.map_err(retry_next_period).inspect_err(|error| {
                    self.runtime.metrics.deletion("error");
                    self.runtime.events.failure(node.subject(), "DeletingNodeFailed", error);
                })?;
                return Ok(wait.max(Some(options.node_monitor_period)));
            }
        }
        Ok(Some(options.node_monitor_period))
    }

    /// Deletes the Node that the cloud was `asked` about, if it is still the same Node and still not Ready. If the
    /// delete budget is used up, returns how long to wait.
    async fn delete(&self, asked: &Seen<Node>) -> Result<RequeueAfter> {
        let Runtime { api, scope, events, metrics, options, .. } = &*self.runtime;
        let class = options.class();
        let Some((node, created)) = api.get_node(&asked.name).await? else { return Ok(None) };
        if (&node.uid, &node.provider_id) != (&asked.uid, &asked.provider_id) || node.ready {
            return Ok(None);
        }
        scope.admit_deletion(&node)?;
        if let (Some(lock), Some(serving)) = (&self.lock, scope.serving()?) {
            let owner = node.label(keys::OWNER).and_then(|owner| owner.parse().ok());
            match Box::pin(lock.admit(&serving, owner.as_ref(), node.candidate(created), false)).await {
                Err(DeleteError::Held(hold)) => {
                    tracing::debug!(class, node = node.name, reason = %hold, "the Node may not be deleted yet");
                    metrics.deletion(if matches!(hold, Hold::Grace { .. }) { "early" } else { "held" });
                    // Wait for the budget, or each Node wrongly reported gone would cost three requests per period.
                    let Hold::Budget { until, .. } = hold else { return Ok(None) };
                    return Ok(until.duration_since(jiff::Timestamp::now()).try_into().ok());
                }
                verdict => verdict?,
            }
        }
        if api.delete_node(&node).await? {
            tracing::info!(class, node = node.name, "deleted the Node, because its machine no longer exists");
            metrics.deletion("deleted");
            let message = "The CCM deleted this Node, because its machine no longer exists in the cloud.";
            events.normal(node.subject(), "DeletingNode", message, "");
        }
        Ok(None)
    }
}
