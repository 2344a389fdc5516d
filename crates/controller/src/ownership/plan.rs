//! Plans the write that one Node or Service needs, as a pure function of the object and the classes.

use std::time::Duration;

use jiff::Timestamp;
use metes_api::{ClassName, keys};
use metes_attest::Verdict;
use metes_client::replacing_addresses;
use metes_policy::{
    Classes, Finding, Labels,
    node::{self, NO_ROUTE, Node},
    service::{self, Service, Why},
};
use serde_json::json;

use crate::writes::Write;

/// How often a Service that waits for its former owner's gateway is written again, in case the gateway missed it.
const REMINDER_PERIOD: Duration = Duration::from_secs(5);
/// How often a Service that is refused as a copy is requeued. Changes to the other Services do not requeue it.
const COPY_PERIOD: Duration = Duration::from_secs(10);

pub(crate) enum Step {
    /// The object needs a write. The Event is recorded once the write is stored.
    Write(Write, Option<Finding>),
    /// The object needs no write, but may deserve a warning.
    UpToDate(Option<Finding>),
}

pub(crate) struct Plan {
    pub(crate) step: Step,
    pub(crate) owner: Option<ClassName>,
    /// The classes that may have served the object so far, but are not its confirmed owner. For a Node that needs a
    /// write, also the classes that would see the Node for the first time.
    pub(crate) contenders: Box<[ClassName]>,
    /// When to reconcile the object again, even if nothing changes.
    pub(crate) requeue_after: Option<Duration>,
}

/// Whether to record `verdict`. A refused bootstrap token is not recorded on a Node that already has a valid owner.
pub(crate) fn should_record(verdict: &Verdict, node: &Node, classes: &Classes) -> bool {
    let has_valid_owner = || {
        let decision = node::decide(node, classes);
        decision.stamp.owner.is_some() && !decision.finding(node).needs_attention
    };
    !verdict.labels(node).is_empty() && (verdict.outcome.is_ok() || verdict.evidence.is_some() || !has_valid_owner())
}

/// `pending_warning` is how long a Node may be `Pending`. `verdict` is recorded in the same write as the stamp.
pub(crate) fn for_node(
    stored: &Node,
    verdict: Option<&Verdict>,
    classes: &Classes,
    pending_warning: Duration,
    now: Timestamp,
) -> Plan {
    let verdict = verdict.filter(|verdict| should_record(verdict, stored, classes));
    let mut changes = verdict.map(|verdict| verdict.labels(stored)).unwrap_or_default();
    let judged = verdict.map(|_| Node { labels: stored.labels.changed(&changes), ..stored.clone() });
    let node = judged.as_ref().unwrap_or(stored);
    let decision = node::decide(node, classes);
    changes.extend(decision.changes(node));
    let mut upkeep = decision.upkeep(node, classes);
    let changes_stamp = changes.keys().any(|key| key != keys::SEEN_ONLY_BY);
    changes.append(&mut upkeep.labels);
    let until_overdue = decision.until_overdue(node, classes, pending_warning, now);
    let finding = decision.finding_at(node, classes, pending_warning, now);

    let mut conditions = Vec::new();
    conditions.extend(node.next_record(&stored.labels.changed(&changes), classes).map(|record| {
        json!({
            "type": keys::STAMP_CONDITION, "status": "True", "reason": "Recorded", "message": record,
            "lastTransitionTime": format!("{now:.0}"),
        })
    }));
    conditions.extend(decision.clear_no_route.then(|| json!({"type": NO_ROUTE.0, "$patch": "delete"})));
    // The stamp lets a CCM make the Node schedulable, so a new Node gets its taints first.
    let taints_go_first = node.uninitialized && upkeep.changes_taints() && decision.restored.is_none();
    let lifted = [(keys::UNINITIALIZED_TAINT, decision.lift_taint), (keys::SHUTDOWN_TAINT, decision.lift_shutdown)];
    let is_lifted = |id: &str| id.split_once(':').is_some_and(|(key, _)| lifted.contains(&(key, true)));

    let (name, mut contenders) = (node.name.clone(), decision.contenders(node));
    let step = if taints_go_first {
        Step::Write(Write::NodeTaints { name, changes: upkeep.taints }, None)
    } else if !changes.is_empty() || !conditions.is_empty() || upkeep.addresses.is_some() {
        let is_unseen = |class: &ClassName| !node.uninitialized && stored.labels.get(&keys::rights(class)).is_none();
        contenders.extend(decision.stamp.rights.iter().map(|(class, _)| class.clone()).filter(is_unseen));
        let event = unless_warning(finding).filter(|_| changes_stamp);
        let mut patch = json!({"metadata": {"labels": changes}});
        if let Some(verdict) = verdict {
            patch["metadata"]["annotations"] = json!(verdict.annotations());
        }
        if !conditions.is_empty() {
            patch["status"]["conditions"] = conditions.into();
        }
        if let Some(addresses) = &upkeep.addresses {
            patch["status"]["addresses"] = replacing_addresses(addresses);
        }
        Step::Write(Write::Node { name, patch }, event)
    } else if upkeep.changes_taints() || decision.lift_taint || decision.lift_shutdown {
        upkeep.taints.marks.extend(node.taints.iter().filter(|(id, _)| is_lifted(id)).map(|(id, _)| (id.into(), None)));
        Step::Write(Write::NodeTaints { name, changes: upkeep.taints }, None)
    } else {
        Step::UpToDate(finding.if_actionable(classes))
    };
    Plan {
        step,
        owner: decision.stamp.owner,
        contenders: contenders.into(),
        requeue_after: until_overdue.filter(|wait| !wait.is_zero()),
    }
}

/// `earlier` is the Service as it was before it lost its conditions. `waited` is how long it has been `CleanedUp`
/// without a write. `services` yields every Service in the cluster.
pub(crate) fn for_service<'a>(
    stored: &Service,
    namespace: &Labels,
    earlier: Option<&Service>,
    waited: Option<Duration>,
    services: impl Iterator<Item = &'a Service>,
    classes: &Classes,
    now: Timestamp,
) -> Plan {
    let remembered = earlier.and_then(|earlier| stored.with_conditions_of(earlier, classes));
    let service = remembered.as_ref().unwrap_or(stored);
    let mut decision = service::decide(service, namespace, classes).unless_copy(service, classes, services);
    if remembered.is_some() && decision.why == Why::Kept {
        decision.why = Why::Restored;
    }
    let next = decision.applied_to(service, classes);
    // A reminder is sent only while the owner's gateway watches Services. When a gateway starts, every object is checked.
    let is_watched = |stamp: &service::Stamp| classes.get(stamp.owner.as_str()).is_some_and(|it| it.watches_services);
    let waited = waited.filter(|_| stored.stamp.as_ref().is_some_and(is_watched));
    let until_reminder = waited.map(|waited| REMINDER_PERIOD.saturating_sub(waited));
    let write = |patch| Write::Service {
        namespace: stored.namespace.clone(),
        name: stored.name.clone(),
        patch,
        abandons: matches!(decision.why, Why::Abandoned(_)),
    };
    let step = if next != *stored {
        let event = match decision.finding(service) {
            finding if matches!(decision.why, Why::Abandoned(_)) => Some(finding),
            finding if next.stamp != stored.stamp => unless_warning(finding),
            _ => (stored.lost_finalizer() && !next.lost_finalizer()).then(finalizer_restored),
        };
        Step::Write(write(stored.patch_to(&next, now)), event)
    } else if until_reminder == Some(Duration::ZERO) {
        // Rewrite the same condition with a new time, so that the gateway gets a watch event.
        Step::Write(write(Service { stamp: None, ..stored.clone() }.patch_to(stored, now)), None)
    } else {
        Step::UpToDate(decision.finding(service).if_actionable(classes))
    };
    let requeue_after = until_reminder.or(matches!(decision.why, Why::Copy { .. }).then_some(COPY_PERIOD));
    let owner = decision.stamp.as_ref().map(|stamp| stamp.owner.clone());
    Plan { step, owner, contenders: decision.possible_makers(service).into(), requeue_after }
}

/// Warnings are recorded once the object is up to date, so they are not attached to a write.
fn unless_warning(finding: Finding) -> Option<Finding> {
    (!finding.needs_attention).then_some(finding)
}

fn finalizer_restored() -> Finding {
    let message =
        "The cleanup finalizer was removed while the load balancer still existed, so metes restored it.".into();
    Finding { reason: "FinalizerRestored", message, needs_attention: false }
}
