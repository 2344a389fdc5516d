//! The node controller: initializes Nodes, and keeps their addresses up to date.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{NODE, Runtime, describe};
use crate::{
    Error, Machine, Node, Result,
    cloud::Machines,
    queue::{Queue, RequeueAfter},
    scope::Work,
    store::{Cached, Key, Seen},
};

/// The shortest and longest wait before looking up a new Node again that the cloud did not find.
const LOOKUP_BACKOFF: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(60));

/// The inputs of a lookup. If they change, the result is stale.
#[derive(PartialEq)]
struct Inputs {
    uid: String,
    provided_ips: Option<String>,
    /// The records of the class's taints. If one goes, the machine's own taint of that key may have to replace it.
    class_taints: Vec<String>,
    refreshes: u64,
}

struct Controller {
    runtime: Arc<Runtime>,
    machines: Arc<Machines>,
    /// When the cloud was last asked about an initialized Node, or first found no machine for a new Node.
    lookups: Mutex<HashMap<Key, (Instant, Inputs)>>,
}

pub(super) async fn run(runtime: Arc<Runtime>, machines: Arc<Machines>) {
    runtime.nodes().listed().await;
    let queue = Arc::<Queue>::default();
    let changes = queue.clone();
    runtime.nodes().listen(move |key, _, new| changes.add(key, new.is_some_and(|node| !node.is_initialized())));
    let limit = machines.nodes_for(runtime.options.concurrent_node_syncs.get());
    let controller = Controller { runtime: runtime.clone(), machines, lookups: Mutex::default() };
    tokio::join!(
        queue.work(limit, &runtime.metrics, NODE[0], |key| controller.reconcile(key)),
        runtime.on_resync(|| runtime.nodes().visit(|key, node| queue.add(key, !node.is_initialized()))),
    );
}

impl Controller {
    async fn reconcile(&self, key: Key) -> Result<RequeueAfter> {
        let Runtime { scope, events, .. } = &*self.runtime;
        let is_ours =
            |node: &Seen<Node>| scope.may(if node.is_initialized() { Work::Describe } else { Work::Initialize }, node);
        let Some(node) = self.runtime.nodes().get(&key).filter(is_ours) else {
            self.lookups.lock().remove(&key);
            return Ok(None);
        };
        let provided_ips = node.annotations.get(metes_api::keys::PROVIDED_NODE_IP).cloned();
        let class_taints =
            node.labels.keys().filter(|key| key.starts_with(metes_api::keys::ADDED_TAINT_PREFIX)).cloned().collect();
        let inputs = Inputs { uid: node.uid.clone(), provided_ips, class_taints, refreshes: self.runtime.refreshes() };
        let (subject, must_know) = (node.subject(), scope.must_know(&node));
        let report = |error: &Error| events.failure(subject.clone(), "InitializationFailed", error);
        if node.is_initialized() {
            // Only errors with their own reason get an Event, so that a cloud outage does not cause one on every Node.
            let report_named = |error: &Error| error.reason.into_iter().for_each(|_| report(error));
            return self.update(node, inputs).await.inspect_err(report_named);
        }
        // During discovery the Node may belong to another cloud, so an error from this one gets no Event.
        match self.machines.describe(&node.object).await {
            Err(error) if !must_know => Err(error),
            Err(error) => Err(error).inspect_err(report),
            Ok(machine) => self.initialize(node, machine, inputs).await.inspect_err(report),
        }
    }

    async fn initialize(&self, node: Seen<Node>, machine: Option<Machine>, inputs: Inputs) -> Result<RequeueAfter> {
        let Runtime { api, scope, events, options, .. } = &*self.runtime;
        let key = node.key();
        let Some(machine) = machine else {
            if scope.must_know(&node) {
                let message = "The CCM found no machine for this Node in its cloud, so the Node stays \
                               uninitialized. Check the Node's name and providerID.";
                events.warning(node.subject(), "MachineNotFound", message);
            }
            // A cloud may list a new machine only after a delay. Back off, since that gets less likely over time.
            let mut lookups = self.lookups.lock();
            let first = lookups.remove(&key).filter(|(_, was)| *was == inputs).map_or_else(Instant::now, |(at, _)| at);
            lookups.insert(key, (first, inputs));
            return Ok(Some(first.elapsed().clamp(LOOKUP_BACKOFF.0, LOOKUP_BACKOFF.1)));
        };
        self.lookups.lock().remove(&key);
        // If another CCM has initialized the Node in the meantime, this result may describe a different machine.
        let mut is_unchanged = false;
        let plan = |now: &mut Node| {
            is_unchanged = !now.is_initialized() && now.provider_id == node.provider_id;
            if is_unchanged {
                describe::initialize(now, &machine)?;
                describe::taint(now, &machine, options.class());
            }
            Ok(())
        };
        let Some(new) = api.edit_node(node.clone(), plan).await?.filter(|_| is_unchanged) else { return Ok(None) };
        tracing::debug!(class = options.class(), node = new.name, "initialized the Node");
        let subject = new.subject();
        let again = self.apply(new, Some(&machine), inputs).await;
        events.normal(subject, "Synced", "The CCM has initialized this Node.", "");
        again
    }

    /// Updates an initialized Node. The cloud is asked only once per period, however often the Node changes.
    async fn update(&self, node: Seen<Node>, inputs: Inputs) -> Result<RequeueAfter> {
        let promote = |node: &mut Node| {
            let lagging: Vec<_> = describe::lagging_labels(node).collect();
            node.labels.extend(lagging);
            Ok(())
        };
        let Some(node) = self.runtime.api.edit_node(node, promote).await? else { return Ok(None) };
        let period = self.runtime.options.node_status_update_frequency;
        let age = self.lookups.lock().get(&*node.name).filter(|(_, was)| *was == inputs).map(|(at, _)| at.elapsed());
        if let Some(rest) = age.and_then(|age| period.checked_sub(age)) {
            return Ok(Some(rest));
        }
        let machine = self.machines.describe(&node.object).await?;
        self.apply(node, machine.as_ref(), inputs).await
    }

    /// Writes the result of a lookup to an initialized Node.
    async fn apply(&self, node: Seen<Node>, machine: Option<&Machine>, inputs: Inputs) -> Result<RequeueAfter> {
        let key = node.key();
        if let Some(machine) = machine {
            let taint = |node: &mut Node| {
                describe::taint(node, machine, self.runtime.options.class());
                Ok(())
            };
            let Some(node) = self.runtime.api.edit_node(node, taint).await? else { return Ok(None) };
            // Labels can be written through /status, so this is one write at most.
            let plan = |node: &mut Node| {
                if machine.keeps_labels {
                    describe::label(node, machine);
                } else if self.runtime.options.has_gate(crate::gates::LABEL_RECONCILIATION) {
                    describe::add_extra_labels(node, machine, true);
                }
                describe::address(node, machine)
            };
            self.runtime.api.edit_node(node, plan).await?;
        }
        self.lookups.lock().insert(key, (Instant::now(), inputs));
        Ok(Some(self.runtime.options.node_status_update_frequency))
    }
}
