//! The node controller: initialises Nodes, and keeps their addresses up to date.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{NODE, Runtime, describe};
use crate::{
    Error, Machine, Node, Result,
    cloud::Machines,
    queue::{Queue, RequeueAfter},
    scope::Work,
    store::{Key, Seen},
};

/// The bounds of the wait before the cloud is asked again about a new Node that it did not know.
const LOOK_AGAIN: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(60));

/// When, and of what, the cloud was last asked.
struct Asked {
    at: Instant,
    question: Question,
}

/// What an answer depends on.
#[derive(PartialEq)]
struct Question {
    uid: String,
    provided_ips: Option<String>,
    refreshes: u64,
}

struct Controller {
    runtime: Arc<Runtime>,
    machines: Arc<Machines>,
    /// For an initialised Node the last answer, and for a new one the first that knew nothing.
    asked: Mutex<HashMap<Key, Asked>>,
}

pub(super) async fn run(runtime: Arc<Runtime>, machines: Arc<Machines>) {
    runtime.nodes().listed().await;
    let queue = Queue::new();
    let changes = queue.clone();
    runtime.nodes().listen(move |key, _, new| changes.add(key, new.is_some_and(|node| !node.is_initialized())));
    let limit = machines.nodes_for(runtime.options.concurrent_node_syncs.get());
    let controller = Controller { runtime: runtime.clone(), machines, asked: Mutex::default() };
    tokio::join!(
        queue.work(limit, runtime.metrics.of(NODE[0]), |key| controller.step(key)),
        runtime.on_resync(|| runtime.nodes().visit(|key, node| queue.add(key, !node.is_initialized()))),
    );
}

impl Controller {
    async fn step(&self, key: Key) -> Result<RequeueAfter> {
        let Runtime { scope, events, .. } = &*self.runtime;
        let is_ours =
            |node: &Seen<Node>| scope.may(if node.is_initialized() { Work::Describe } else { Work::Initialize }, node);
        let Some(node) = self.runtime.nodes().get(&key).filter(is_ours) else {
            self.asked.lock().remove(&key);
            return Ok(None);
        };
        let provided_ips = node.annotations.get(describe::PROVIDED_IPS).cloned();
        let question = Question { uid: node.uid.clone(), provided_ips, refreshes: self.runtime.refreshes() };
        let (subject, must_know) = (node.subject(), scope.must_know(&node));
        let report = |error: &Error| events.failure(subject.clone(), "InitializationFailed", error);
        if node.is_initialized() {
            // An outage of the cloud is not worth an Event on every Node.
            let report_named = |error: &Error| error.reason.into_iter().for_each(|_| report(error));
            return self.keep(key, node, question).await.inspect_err(report_named);
        }
        // Where the Node is only offered, this cloud's trouble is no news about it.
        match self.machines.describe(&node.object).await {
            Err(error) if !must_know => Err(error),
            Err(error) => Err(error).inspect_err(report),
            Ok(machine) => self.initialize(key, node, machine, question).await.inspect_err(report),
        }
    }

    async fn initialize(
        &self,
        key: Key,
        node: Seen<Node>,
        machine: Option<Machine>,
        question: Question,
    ) -> Result<RequeueAfter> {
        let Runtime { api, scope, events, .. } = &*self.runtime;
        let Some(machine) = machine else {
            if scope.must_know(&node) {
                let message =
                    "Its CCM knows no such machine, so it stays uninitialised. Check its name and providerID.";
                events.warning(node.subject(), "MachineNotFound", message);
            }
            // A cloud may list a new machine only after a while, and the longer that is, the less likely.
            let mut asked = self.asked.lock();
            let first = asked.remove(&key).filter(|it| it.question == question).map_or_else(Instant::now, |it| it.at);
            asked.insert(key, Asked { at: first, question });
            return Ok(Some(first.elapsed().clamp(LOOK_AGAIN.0, LOOK_AGAIN.1)));
        };
        self.asked.lock().remove(&key);
        // Another CCM may have been faster, and then this answer is about another machine.
        let mut is_open = false;
        let plan = |now: &mut Node| {
            is_open = !now.is_initialized() && now.provider_id == node.provider_id;
            if is_open { describe::initialize(now, &machine) } else { Ok(()) }
        };
        let Some(new) = api.edit_node(node.clone(), plan).await?.filter(|_| is_open) else { return Ok(None) };
        tracing::debug!(node = new.name, "initialized the Node");
        let subject = new.subject();
        let again = self.apply(key, new, Some(&machine), question).await;
        events.normal(subject, "Synced", "Its CCM has initialised it.", "");
        again
    }

    /// The cloud is asked once a period, however often the Node changes.
    async fn keep(&self, key: Key, node: Seen<Node>, question: Question) -> Result<RequeueAfter> {
        let promote = |node: &mut Node| {
            let lagging: Vec<_> = describe::lagging_labels(node).collect();
            node.labels.extend(lagging);
            Ok(())
        };
        let Some(node) = self.runtime.api.edit_node(node, promote).await? else { return Ok(None) };
        let period = self.runtime.options.node_status_update_frequency;
        let age = self.asked.lock().get(&key).filter(|it| it.question == question).map(|it| it.at.elapsed());
        if let Some(rest) = age.and_then(|age| period.checked_sub(age)) {
            return Ok(Some(rest));
        }
        let machine = self.machines.describe(&node.object).await?;
        self.apply(key, node, machine.as_ref(), question).await
    }

    /// Writes an answer to an initialised Node.
    async fn apply(
        &self,
        key: Key,
        node: Seen<Node>,
        machine: Option<&Machine>,
        question: Question,
    ) -> Result<RequeueAfter> {
        if let Some(machine) = machine {
            // Labels can be written through /status, so this is one write at most.
            let plan = |node: &mut Node| {
                if machine.keeps_labels {
                    describe::label(node, machine);
                }
                describe::address(node, machine)
            };
            self.runtime.api.edit_node(node, plan).await?;
        }
        self.asked.lock().insert(key, Asked { at: Instant::now(), question });
        Ok(Some(self.runtime.options.node_status_update_frequency))
    }
}
