//! A gateway's metrics. Each has the gateway's class as a label.

use std::time::Duration;

use http::{Method, StatusCode};
use metes_api::ClassName;
use metes_client::admin::latencies;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, histogram::Histogram},
    registry::Registry,
};

use crate::rejection::Rejection;

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    requests: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    refusals: Family<Labels<1>, Counter>,
    held: Family<Labels<1>, Counter>,
}

impl Metrics {
    pub(crate) fn new(class: &ClassName) -> (Self, Registry) {
        let (requests, refusals, held) = Default::default();
        let metrics = Self { requests, seconds: Family::new_with_constructor(latencies), refusals, held };
        let mut registry =
            Registry::with_prefix_and_labels("metes_gateway", [("class".into(), class.to_string().into())].into_iter());
        registry.register("requests", "The CCM's requests, by method and status code", metrics.requests.clone());
        let help = "Time from receiving a request until its response headers are ready";
        registry.register("request_duration_seconds", help, metrics.seconds.clone());
        registry.register("refusals", "Requests that the gateway itself refused, by reason", metrics.refusals.clone());
        registry.register("held_deletes", "Node deletions that the delete lock held, by cause", metrics.held.clone());
        // Start each series at 0, or an alert on `increase()` would miss its first count.
        for cause in ["GracePeriod", "Budget", "Paused"] {
            metrics.held.get_or_create(&[("cause", cause.into())]).inc_by(0);
        }
        (metrics, registry)
    }

    pub(crate) fn count(&self, method: &Method, status: StatusCode, took: Duration, refusal: Option<&Rejection>) {
        let known = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        let method = ("method", if known.contains(method) { method.to_string() } else { "other".into() });
        self.requests.get_or_create(&[method.clone(), ("code", status.as_str().into())]).inc();
        self.seconds.get_or_create(&[method]).observe(took.as_secs_f64());
        if let Some(reason) = refusal.and_then(Rejection::reason) {
            self.refusals.get_or_create(&[("reason", reason)]).inc();
        }
        if let Some(Rejection::Held(cause, _)) = refusal {
            self.held.get_or_create(&[("cause", (*cause).into())]).inc();
        }
    }
}
