//! Publishes the cluster's problems as a metric and as Events.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use metes_client::{ClassLease, Note, Subject, endpoints};
use metes_policy::{
    Finding,
    findings::{Cluster, Problem, see_page},
    stable_hash,
};
use tokio::time::Instant;

use super::Engine;
use crate::{WRITE_REFUSED, inspection::Request, metrics::FindingCounts, ownership::Object};

/// The longest time between two reports. Each report decides every object again, which takes time in a large cluster.
const PERIOD: Duration = Duration::from_secs(15);
/// Events expire after an hour, so a lasting problem is recorded again this often.
pub(super) const EVENT_PERIOD_SECONDS: i64 = 1800;
/// The most Events that one report sends. The others follow in the next reports.
const EVENTS_PER_REPORT: usize = 100;

/// For each problem in the last report, the period in which its Event was recorded, if it was.
pub(super) type Recorded = BTreeMap<u64, Option<i64>>;

/// The warning, with the section of the manual that explains it.
pub(super) fn with_page(finding: Finding) -> Finding {
    Finding { message: finding.message + &see_page(finding.reason), ..finding }
}

fn warning(problem: &Problem) -> Note {
    let fix = problem.fix.as_ref().filter(|fix| !problem.message.contains(*fix)).map(|fix| format!(" Fix: {fix}"));
    let message = format!("{}{}", problem.message, fix.unwrap_or_default());
    Note { reason: problem.reason.clone(), message: message + &see_page(&problem.reason), is_warning: true }
}

impl Engine {
    fn for_each_problem(&self, mut each: impl FnMut(Problem)) {
        let (inspection, now) = (self.wiring.inspection.borrow(), Timestamp::now());
        let (mut nodes, mut services, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (_, entry) in self.objects.iter() {
            match &entry.object {
                Object::Node(node) => nodes.push(node),
                Object::Service(it) => services.extend(self.namespaces.get(&it.namespace).map(|labels| (it, labels))),
            }
            // The Event that quotes the refusal is recorded with the write.
            refused.extend(entry.attempts.is_stuck.then(|| Problem::new(entry.reference(), WRITE_REFUSED, "")));
        }
        let signals = |name| ClassLease::signals(name, |lease| self.leases.get(lease), now);
        let cluster = Cluster {
            objects: self.class_objects.values().collect(),
            classes: &self.classes,
            nodes: Some(nodes),
            services,
            signals: self.classes.iter().map(|class| (class.name.clone(), signals(&class.name))).collect(),
            endpoints: &inspection.endpoints,
            node_leases: None,
            patience: self.wiring.pending_warning,
            now,
        };
        refused.into_iter().chain(inspection.problems.iter().cloned()).for_each(&mut each);
        cluster.for_each_problem(each);
    }

    fn record(&self, problem: &Problem, occasion: &str) {
        let key = problem.object.strip_prefix("node/").or(problem.object.strip_prefix("service/"));
        let events = &self.wiring.events;
        if let Some(entry) = key.and_then(|key| self.objects.get(key)) {
            return events.record(entry.subject(), warning(problem), occasion);
        }
        // A problem that belongs to no one class, such as a CCM without a class, puts every class at risk.
        let is_concerned = |name: &str| problem.class.as_ref().is_none_or(|class| class.as_str() == name);
        for class in self.class_objects.values().filter(|class| is_concerned(&class.name_any())) {
            let (name, mut warning) = (class.name_any(), warning(problem));
            if !problem.is_of_classes() {
                warning.message.insert_str(0, &format!("{}: ", problem.object));
            }
            events.record_on_class(
                Subject { namespace: None, name, uid: class.uid().unwrap_or_default() },
                warning,
                occasion,
            );
        }
    }

    /// Counts every problem. Records each fault that was in the previous report too, so that a passing state causes no Event.
    fn publish_problems(&mut self) {
        let period = Timestamp::now().as_second() / EVENT_PERIOD_SECONDS;
        let (earlier, mut present) = (&self.recorded, Recorded::new());
        let (mut counts, mut budget) = (FindingCounts::new(), EVENTS_PER_REPORT);
        self.for_each_problem(|problem| {
            *counts.entry((problem.reason.clone(), problem.class.clone(), problem.is_fault)).or_default() += 1;
            if !problem.is_fault || problem.reason == WRITE_REFUSED {
                return;
            }
            let id = stable_hash(&format!("{} {}", problem.object, problem.reason));
            let key = problem.object.split_once('/').map_or("", |(_, key)| key);
            let recorded = match earlier.get(&id) {
                None if self.objects.get(key).is_some_and(|entry| entry.has_warned_of(&problem.message)) => {
                    Some(period)
                }
                None => None,
                Some(recorded) if *recorded == Some(period) || budget == 0 => *recorded,
                Some(_) => {
                    self.record(&problem, &period.to_string());
                    budget -= 1;
                    Some(period)
                }
            };
            present.insert(id, recorded);
        });
        self.recorded = present;
        self.wiring.metrics.set_findings(counts);
    }

    pub(super) fn report(&mut self, leads: bool) {
        if !leads {
            self.wiring.metrics.set_findings(FindingCounts::new());
            self.wiring.inspect.send_replace(None);
        } else if self.report_at <= Instant::now() {
            self.report_at = Instant::now() + self.report_period();
            self.publish_problems();
            let local_services = endpoints::local_names(self.objects.services());
            let classes = self.class_objects.values().cloned().collect();
            self.wiring.inspect.send_replace(Some(Request { classes, local_services }));
        }
    }

    pub(super) fn report_period(&self) -> Duration {
        self.wiring.pending_warning.clamp(crate::SHORTEST_PERIOD, PERIOD)
    }
}
