//! The route controller: maintains a route for each pod CIDR, and reports that in `NetworkUnavailable`.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, mpsc};

use super::{
    ROUTE, Runtime,
    route_plan::{Job, plan},
};
use crate::{Result, Routes, gates::WATCH_BASED_ROUTES, scope::Work};

/// How often watch-based reconciliation reads the route table while no Node changes. Upstream waits 12 to 24 hours.
const IDLE_PERIOD: Duration = Duration::from_hours(12);

struct Controller {
    runtime: Arc<Runtime>,
    routes: Arc<dyn Routes>,
    /// The ranges of unfinished jobs. A round skips these, instead of waiting for the previous round's slow calls.
    busy: Mutex<HashSet<IpNet>>,
    turns: Semaphore,
}

pub(super) async fn run(runtime: Arc<Runtime>, routes: Arc<dyn Routes>) {
    // Wait for the full list. With a partial one, the routes of the missing Nodes would be deleted.
    runtime.nodes().listed().await;
    let Runtime { options, metrics, .. } = &*runtime;
    let turns = Semaphore::new(options.concurrent_route_syncs.get().min(Semaphore::MAX_PERMITS));
    let controller = Controller { runtime: runtime.clone(), routes, busy: Mutex::default(), turns };
    let (planned, mut jobs) = mpsc::unbounded_channel();
    let changed = Arc::new(Notify::new());
    let listener = changed.clone();
    runtime.nodes().listen(move |_, _, _| listener.notify_one());
    let rounds = async {
        let mut refusal = None;
        loop {
            // This round covers the changes so far.
            changed.notified().now_or_never();
            let mut is_settled = false;
            let now = controller.check().err().map(|why| why.to_string());
            match &now {
                Some(why) if now != refusal => {
                    tracing::warn!(class = options.class(), reason = why, "the route controller may not run")
                }
                Some(_) => {}
                None => match controller.round().await {
                    Ok((jobs, settled)) => {
                        is_settled = settled;
                        jobs.into_iter().for_each(|job| drop(planned.send(job)));
                    }
                    Err(error) => metrics.finished(ROUTE[0], None, Some(&error), true),
                },
            }
            refusal = now;
            tokio::time::sleep(options.route_reconciliation_period).await;
            if is_settled && options.has_gate(WATCH_BASED_ROUTES) {
                let _ = tokio::time::timeout(IDLE_PERIOD, changed.notified()).await;
            }
        }
    };
    let work = async {
        let mut running = FuturesUnordered::new();
        loop {
            metrics.waiting(ROUTE[0], running.len());
            tokio::select! {
                Some(job) = jobs.recv() => running.push(controller.finish(job)),
                Some((ranges, outcome)) = running.next() => {
                    let error = outcome.err().map(|error| error.context(ranges));
                    metrics.finished(ROUTE[0], None, error.as_ref(), true);
                }
            }
        }
    };
    tokio::join!(rounds, work, runtime.on_resync(|| changed.notify_one()));
}

impl Controller {
    /// Whether the route controller may run now.
    fn check(&self) -> Result<()> {
        let Some(serving) = self.runtime.scope.serving()? else { return Ok(()) };
        let ranges: Vec<_> = self.runtime.options.cluster_cidr.iter().map(ToString::to_string).collect();
        Ok(metes_policy::routes::check(&serving.class, Some(&ranges.join(",")))?)
    }

    /// The jobs to start, and whether the routes were right with no job under way.
    async fn round(&self) -> Result<(Vec<Job>, bool)> {
        let Runtime { cloud, scope, options, .. } = &*self.runtime;
        // Take this before listing: the list may or may not reflect a job that finishes while it is read.
        let mut skipped = self.busy.lock().clone();
        let table = cloud.call("list_routes", self.routes.list()).await?;
        let nodes = self.runtime.nodes().select(|node| !node.pod_cidrs.is_empty() && scope.spares_route(node));
        let nodes: Vec<_> = nodes.into_iter().map(|node| (node.clone(), scope.may(Work::Route, &node))).collect();
        let mut jobs = plan(table, &nodes, &options.cluster_cidr);
        let is_settled = jobs.is_empty() && skipped.is_empty();
        jobs.retain(|job| {
            let is_free = job.ranges().iter().all(|range| !skipped.contains(range));
            skipped.extend(job.ranges().into_iter().filter(|_| is_free));
            is_free
        });
        self.busy.lock().extend(jobs.iter().flat_map(Job::ranges));
        Ok((jobs, is_settled))
    }

    async fn finish(&self, job: Job) -> (String, Result<()>) {
        let ranges = job.ranges();
        let outcome = match self.turns.acquire().await {
            Ok(_turn) => Box::pin(self.execute(job)).await,
            Err(closed) => Err(closed.into()),
        };
        ranges.iter().for_each(|range| _ = self.busy.lock().remove(range));
        (metes_policy::list(ranges), outcome)
    }

    async fn execute(&self, job: Job) -> Result<()> {
        let Runtime { api, cloud, events, .. } = &*self.runtime;
        self.check()?;
        let mut outcome = Ok(());
        for route in &job.deletions {
            outcome = outcome.and(cloud.call("delete_route", self.routes.delete(route)).await);
        }
        let Some((node, missing)) = job.node else { return outcome };
        let mut has_routes = true;
        for range in missing {
            if let Err(error) = cloud.call("create_route", self.routes.create(range, &node)).await {
                let error = error.context(format!("cannot create the route for {range}"));
                events.failure(node.subject(), "FailedToCreateRoute", &error);
                (has_routes, outcome) = (false, Err(error));
            }
        }
        let set_condition = |node: &mut crate::Node| {
            node.has_routes = Some(has_routes);
            Ok(())
        };
        api.edit_node(node, set_condition).await?;
        outcome
    }
}
