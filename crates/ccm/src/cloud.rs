//! Calls the provider with a timeout, catching panics and recording metrics. Calls about Nodes can be batched.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use metes_client::Leadership;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use crate::{Error, Existence, Instances, Machine, Node, Result, metrics::Metrics};

const BATCH_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Cloud {
    pub(crate) timeout: Duration,
    pub(crate) metrics: Metrics,
    pub(crate) leadership: Option<Leadership>,
}

impl Cloud {
    /// Fails if leader election is on and this process is not the leader.
    pub(crate) fn check_leader(&self) -> Result<()> {
        let leads = self.leadership.as_ref().is_none_or(Leadership::is_held);
        if leads { Ok(()) } else { Err(Error::new("this CCM is no longer the leader")) }
    }

    pub(crate) async fn call<T>(&self, operation: &'static str, call: BoxFuture<'_, Result<T>>) -> Result<T> {
        self.check_leader()?;
        let began = Instant::now();
        let outcome = match tokio::time::timeout(self.timeout, AssertUnwindSafe(call).catch_unwind()).await {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(_)) => Err(Error::new(format!("the provider panicked in {operation}"))),
            Err(_) => Err(Error::new(format!(
                "the provider's {operation} timed out after {:?} (--cloud-timeout)",
                self.timeout
            ))),
        };
        self.metrics.cloud_call(operation, began.elapsed(), outcome.is_err());
        outcome
    }
}

type Question<T> = (Arc<Node>, oneshot::Sender<Result<Option<T>>>);
type AskAll<T> = for<'a> fn(&'a dyn Instances, &'a [Arc<Node>]) -> BoxFuture<'a, Result<HashMap<String, T>>>;

/// Combines requests about single Nodes into batched calls.
struct Batches<T>(mpsc::UnboundedSender<Question<T>>);

impl<T: Send + 'static> Batches<T> {
    /// The channel is unbounded, because the controllers' concurrency limits already bound the open requests.
    fn start(cloud: &Cloud, instances: &Arc<dyn Instances>, operation: &'static str, ask_all: AskAll<T>) -> Self {
        let (sender, mut questions) = mpsc::unbounded_channel::<Question<T>>();
        let (cloud, instances, size) = (cloud.clone(), instances.clone(), instances.batch_size());
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while questions.recv_many(&mut batch, size).await > 0 {
                if batch.len() < size {
                    tokio::time::sleep(BATCH_DELAY).await;
                    batch.extend(std::iter::from_fn(|| questions.try_recv().ok()).take(size - batch.len()));
                }
                let (nodes, askers): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                let (cloud, instances) = (cloud.clone(), instances.clone());
                tokio::spawn(async move {
                    let mut answers = cloud.call(operation, ask_all(&*instances, &nodes)).await;
                    for (node, asker) in nodes.iter().zip(askers) {
                        let _ = asker.send(answers.as_mut().map(|all| all.remove(&node.name)).map_err(|it| it.clone()));
                    }
                });
            }
        });
        Self(sender)
    }

    async fn ask(&self, node: &Arc<Node>) -> Result<Option<T>> {
        let (asker, answer) = oneshot::channel();
        let _ = self.0.send((node.clone(), asker));
        answer.await?
    }
}

/// Calls a provider's [`Instances`], in batches if the provider supports them.
pub(crate) struct Machines {
    cloud: Cloud,
    instances: Arc<dyn Instances>,
    batches: Option<(Batches<Machine>, Batches<Existence>)>,
}

impl Machines {
    pub(crate) fn new(cloud: Cloud, instances: Arc<dyn Instances>) -> Self {
        let batches = (instances.batch_size() > 1).then(|| {
            (
                Batches::start(&cloud, &instances, "describe", |it, nodes| it.describe_all(nodes)),
                Batches::start(&cloud, &instances, "existence", |it, nodes| it.existence_of_all(nodes)),
            )
        });
        Self { cloud, instances, batches }
    }

    /// How many Nodes can be reconciled at once with `calls` concurrent calls.
    pub(crate) fn nodes_for(&self, calls: usize) -> usize {
        calls.saturating_mul(self.instances.batch_size().max(1))
    }

    pub(crate) async fn describe(&self, node: &Arc<Node>) -> Result<Option<Machine>> {
        match &self.batches {
            Some((batches, _)) => batches.ask(node).await,
            None => self.cloud.call("describe", self.instances.describe(node)).await,
        }
    }

    pub(crate) async fn existence(&self, node: &Arc<Node>) -> Result<Existence> {
        match &self.batches {
            Some((_, batches)) => Ok(batches.ask(node).await?.unwrap_or(Existence::NotMine)),
            None => self.cloud.call("existence", self.instances.existence(node)).await,
        }
    }
}
