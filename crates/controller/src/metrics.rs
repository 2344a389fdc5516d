//! The controller's metrics. Only the leader exports the gauges, so that a sum over replicas is correct.

use kube::ResourceExt;
use metes_api::{ClassName, CloudClass};
use metes_attest::{Reason, Verdict};
use metes_client::admin::latencies;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

/// The number of findings, by reason, class and whether they are faults.
pub(crate) type FindingCounts = std::collections::BTreeMap<(String, Option<ClassName>, bool), i64>;

type Labels<const N: usize> = [(&'static str, String); N];

/// Anyone who can write a class's status can put any text in a condition, and label values are not escaped.
fn label_value(text: &str) -> String {
    text.chars().filter(char::is_ascii_alphanumeric).collect()
}

pub(crate) struct Metrics {
    objects: Family<Labels<3>, Gauge>,
    conditions: Family<Labels<2>, Gauge>,
    findings: Family<Labels<3>, Gauge>,
    attestations: Family<Labels<1>, Counter>,
    leader: Gauge,
    pub(crate) stamp_seconds: Histogram,
    pub(crate) write_errors: Counter,
}

impl Metrics {
    pub(crate) fn new(registry: &mut Registry) -> Self {
        let (objects, conditions, findings, attestations, leader, write_errors) = Default::default();
        let metrics =
            Self { objects, conditions, findings, attestations, leader, stamp_seconds: latencies(), write_errors };
        let help = "Nodes and LoadBalancer Services, by owner and state";
        registry.register("metes_objects", help, metrics.objects.clone());
        let help = "Whether a condition of a class is true";
        registry.register("metes_class_condition", help, metrics.conditions.clone());
        let help = "What metes status lists under Needs attention, by reason";
        registry.register("metes_findings", help, metrics.findings.clone());
        registry.register("metes_leader", "Whether this controller is the leader", metrics.leader.clone());
        let help = "Time from observing a change to an object until its stamp is written";
        registry.register("metes_stamp_duration_seconds", help, metrics.stamp_seconds.clone());
        registry.register("metes_write_errors", "Writes that failed and will be retried", metrics.write_errors.clone());
        let help = "Verifications of Nodes' evidence, by result: Accepted, or the reason for the refusal";
        registry.register("metes_attestations", help, metrics.attestations.clone());
        // Start each series at 0, or `increase()` would miss its first count.
        for result in Reason::ALL.iter().map(ToString::to_string).chain([Verdict::ACCEPTED.into()]) {
            metrics.attestations.get_or_create(&[("result", result)]).inc_by(0);
        }
        metrics
    }

    pub(crate) fn count(&self, verdict: &Verdict) {
        self.attestations.get_or_create(&[("result", verdict.result())]).inc();
    }

    pub(crate) fn set_findings(&self, counts: FindingCounts) {
        self.findings.clear();
        for ((reason, class, is_fault), count) in counts {
            let class = class.as_ref().map(ToString::to_string).unwrap_or_default();
            let labels = [("reason", label_value(&reason)), ("class", class), ("fault", is_fault.to_string())];
            self.findings.get_or_create(&labels).set(count);
        }
    }

    /// Recomputes the gauges. `objects` yields each object's kind, owner and state.
    pub(crate) fn update<'a>(
        &self,
        leads: bool,
        objects: impl Iterator<Item = (&'static str, Option<ClassName>, &'static str)>,
        classes: impl Iterator<Item = &'a CloudClass>,
    ) {
        self.leader.set(leads.into());
        self.objects.clear();
        self.conditions.clear();
        if !leads {
            return;
        }
        let mut counts = std::collections::BTreeMap::<_, i64>::new();
        objects.for_each(|object| *counts.entry(object).or_default() += 1);
        for ((kind, owner, state), count) in counts {
            let class = owner.map(|owner| owner.to_string()).unwrap_or_default();
            self.objects.get_or_create(&[("kind", kind.into()), ("class", class), ("state", state.into())]).set(count);
        }
        for class in classes {
            for condition in
                class.status.iter().flat_map(|status| &status.conditions).filter(|it| it.status != "Unknown")
            {
                self.conditions
                    .get_or_create(&[("class", class.name_any()), ("condition", label_value(&condition.type_))])
                    .set((condition.status == "True").into());
            }
        }
    }
}
