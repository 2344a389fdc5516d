//! The runtime's metrics.

use std::time::Duration;

use metes_api::ClassName;
use metes_client::admin::latencies;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::Error;

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub(crate) struct Metrics {
    cloud_calls: Family<Labels<2>, Counter>,
    cloud_seconds: Family<Labels<1>, Histogram>,
    api_requests: Family<Labels<1>, Counter>,
    syncs: Family<Labels<2>, Counter>,
    waiting: Family<Labels<1>, Gauge>,
    deletions: Family<Labels<1>, Counter>,
    pub(crate) leader: Gauge,
    class: Option<ClassName>,
}

fn outcome(failed: bool) -> (&'static str, &'static str) {
    ("outcome", if failed { "error" } else { "ok" })
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry, class: Option<&ClassName>) -> Self {
        let (cloud_calls, api_requests, syncs, waiting, deletions, leader) = Default::default();
        let cloud_seconds = Family::new_with_constructor(latencies as fn() -> Histogram);
        let all =
            Self { cloud_calls, cloud_seconds, api_requests, syncs, waiting, deletions, leader, class: class.cloned() };
        let own = registry.sub_registry_with_prefix("metes_ccm");
        own.register("cloud_calls", "Calls to the provider, by operation and outcome", all.cloud_calls.clone());
        own.register("cloud_call_duration_seconds", "Duration of calls to the provider", all.cloud_seconds.clone());
        own.register("api_requests", "Reads and writes of single Nodes and Services", all.api_requests.clone());
        own.register("syncs", "Reconciles, by controller and outcome", all.syncs.clone());
        own.register("queue_depth", "Objects that are waiting to be reconciled", all.waiting.clone());
        own.register("leader", "Whether this process runs the controllers", all.leader.clone());
        let of_class =
            own.sub_registry_with_labels(class.map(|name| ("class".into(), name.to_string().into())).into_iter());
        of_class.register("node_deletions", "Attempts to delete a Node whose machine is gone", all.deletions.clone());
        // Start the series at 0, or an alert on `increase()` would miss its first count.
        drop(all.deletions.get_or_create(&[("outcome", "held")]));
        all
    }

    pub(crate) fn cloud_call(&self, operation: &'static str, took: Duration, failed: bool) {
        self.cloud_calls.get_or_create(&[("operation", operation), outcome(failed)]).inc();
        self.cloud_seconds.get_or_create(&[("operation", operation)]).observe(took.as_secs_f64());
    }

    pub(crate) fn api_request(&self, verb: &'static str) {
        self.api_requests.get_or_create(&[("verb", verb)]).inc();
    }

    pub(crate) fn deletion(&self, outcome: &'static str) {
        self.deletions.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub(crate) fn waiting(&self, controller: &'static str, count: usize) {
        self.waiting.get_or_create(&[("controller", controller)]).set(count.try_into().unwrap_or(i64::MAX));
    }

    /// Counts one reconcile of the object `key`, and logs its error if `should_log`.
    pub(crate) fn finished(
        &self,
        controller: &'static str,
        key: Option<&str>,
        error: Option<&Error>,
        should_log: bool,
    ) {
        self.syncs.get_or_create(&[("controller", controller), outcome(error.is_some())]).inc();
        if let Some(error) = error.filter(|_| should_log) {
            let (node, service) = key.map(metes_client::log::node_or_service).unwrap_or_default();
            let class = self.class.as_ref().map(ClassName::as_str);
            tracing::warn!(class, controller, node, service, %error, "reconciling failed, and will be retried");
        }
    }
}
