//! Finds the Nodes, Services and classes that need attention, for `status` and `doctor`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, ConditionType, InjectionReason, keys};
use metes_client::{is_held, read_ledger};
use metes_controller::WRITE_REFUSED;
use metes_policy::{
    list,
    node::{self, Node, PENDING_WARNING},
    service::Service,
};
use serde::Serialize;

use super::Tone;
use crate::cluster::{Diagnostics, Snapshot, diagnostics::may_be_orphan};

const SHOWN: usize = 5;
/// The patch that declares that a class no longer has a CCM.
const NO_CCM_PATCH: &str = r#"{"spec":{"controller":{"type":"None","identities":null}}}"#;

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) object: String,
    pub(crate) reason: String,
    /// What is wrong, and its fix.
    pub(crate) message: String,
    /// Whether `doctor` reports this finding. Some are harmless, such as an unowned Node that is in no cloud.
    #[serde(skip)]
    pub(crate) is_fault: bool,
}

impl Finding {
    pub(crate) fn new(object: impl Into<String>, reason: &str, message: impl Into<String>) -> Self {
        Self { object: object.into(), reason: reason.into(), message: message.into(), is_fault: true }
    }
}

fn is_old(created: Option<Timestamp>, now: Timestamp) -> bool {
    created.is_some_and(|created| now.duration_since(created).unsigned_abs() >= PENDING_WARNING)
}

/// An object that its owner's CCM has not served yet. The cause is in that CCM, so `doctor` does not fail.
fn unserved(object: String, owner: &ClassName, missing: &str) -> Finding {
    let message = format!(
        "Class {owner} owns this object, but its CCM has not {missing} yet. To see the CCM's warnings, run: metes \
         explain {object}"
    );
    Finding { is_fault: false, ..Finding::new(object, "Unserved", message) }
}

fn of_node(node: &Node, snapshot: &Snapshot, diagnostics: &Diagnostics, now: Timestamp) -> Option<Finding> {
    let (decision, object) = (node::decide(node, &snapshot.classes), || format!("node/{}", node.name));
    if decision.why == node::Why::NoMatch && may_be_orphan(node) && !diagnostics.node_leases.contains(&*node.name) {
        let name = &node.name;
        let message = format!(
            "This Node has no providerID, Lease or owner, so no CCM will delete it. If its machine is gone, run: \
             kubectl delete node {name}"
        );
        return Some(Finding::new(object(), "Orphan", message));
    }
    let is_old = is_old(node.created, now);
    let finding = decision.finding_at(node, &snapshot.classes, PENDING_WARNING, now);
    let Some(finding) = finding.if_actionable(&snapshot.classes) else {
        let owner = decision.stamp.owner.as_ref().filter(|_| is_old && node.uninitialized)?;
        return Some(unserved(object(), owner, "initialized it"));
    };
    let is_fault = decision.why != node::Why::NoMatch || finding.reason != "Unclaimed";
    Some(Finding { is_fault, ..Finding::new(object(), finding.reason, finding.message) })
}

fn of_service(service: &Service, snapshot: &Snapshot, now: Timestamp) -> Option<Finding> {
    let decision = snapshot.decide(service, &snapshot.classes);
    let object = service.reference();
    if let Some(finding) = decision.finding(service).if_actionable(&snapshot.classes) {
        return Some(Finding::new(object, finding.reason, finding.message));
    }
    let is_overdue = is_old(snapshot.awaiting_address.get(&object).copied(), now);
    let stamp = decision.stamp.filter(|it| is_overdue && !it.is_releasing())?;
    Some(unserved(object, &stamp.owner, "given it an address"))
}

/// Explains why a terminating class still exists, and how to release it.
fn terminating(class: &CloudClass, snapshot: &Snapshot) -> String {
    let name = class.name_any();
    let is_own = |service: &&Service| service.stamp.as_ref().is_some_and(|stamp| stamp.owner.as_str() == name);
    let services: Vec<_> = snapshot.services.iter().filter(is_own).map(Service::reference).collect();
    let mut message =
        String::from("This class is terminating until its objects are deleted, or moved with `metes assign`.");
    if !services.is_empty() {
        message += &format!(
            " The class still owns {}. If its CCM is permanently gone, this command lets deleted Services disappear, \
             but leaves their load balancers in the cloud: kubectl patch cloudclass {name} --type merge -p \
             '{NO_CCM_PATCH}'",
            list(services)
        );
    }
    message
}

fn of_class(class: &CloudClass, snapshot: &Snapshot, diagnostics: &Diagnostics, now: Timestamp) -> Vec<Finding> {
    use ConditionType::{Accepted, Connected, Programmed, RoutesAllowed, Synced};
    let finding =
        |reason: &str, message: String| Finding::new(format!("cloudclass/{}", class.name_any()), reason, message);
    let unmet = [Accepted, Programmed, Synced, RoutesAllowed, Connected].into_iter().filter(|kind| !class.is(*kind));
    let conditions = unmet.filter_map(|kind| class.condition(kind));
    let mut found: Vec<_> = conditions.map(|it| finding(&it.reason, it.message.clone())).collect();
    let injecting = class.injecting().filter(|it| it.reason != InjectionReason::Injecting.to_string());
    let has_no_backends =
        class.spec.nodes.observe.is_none() && class.status.as_ref().is_some_and(|it| it.services > 0 && it.nodes == 0);
    let caution = "The class owns load balancers but no Node, so behind a gateway its CCM would remove all their \
                   backends. First correct nodes.providerIDs, or assign the Nodes. ";
    found.extend(
        injecting
            .map(|it| finding(&it.reason, format!("{}{}", if has_no_backends { caution } else { "" }, it.message))),
    );
    let pods = class.status.as_ref().map(|it| &it.pods_without_gateway).filter(|it| !it.is_empty());
    if let Some(pods) = pods.filter(|_| class.injecting().is_none()) {
        let message = format!(
            "These pods of the class's CCM have no gateway, and keep any pod that has one from leading: {}. Delete their \
             workload, or give it a gateway. If they belong to another cloud account, give them a class of their own.",
            list(pods)
        );
        found.push(finding("NoGateway", message));
    }
    if class.metadata.deletion_timestamp.is_some() {
        found.push(finding("Terminating", terminating(class, snapshot)));
    }
    let lease = class.name_any().parse().ok().and_then(|name| diagnostics.lease(&keys::deletions_lease(&name)));
    let held = match lease.map(read_ledger) {
        Some(Ok(Some(ledger))) if !ledger.held.is_empty() && ledger.is_current(&class.spec.nodes.deletion, now) => {
            format!(
                "The CCM has used its budget of {} deletions for this period, so metes is holding back the deletion \
                 of {}. If those machines are really gone, wait or raise spec.nodes.deletion.maxNodes. If they are \
                 not, check the CCM's credentials.",
                ledger.spent,
                list(&ledger.held)
            )
        }
        Some(Err(error)) => error.to_string(),
        _ => return found,
    };
    found.push(finding("DeletionHeld", held));
    found
}

/// Findings about the controller and the classes come first, because they often cause the others.
pub(crate) fn collect(snapshot: &Snapshot, diagnostics: &Diagnostics, now: Timestamp) -> Vec<Finding> {
    let mut found = Vec::new();
    if !diagnostics.lease(metes_controller::LEASE).is_some_and(|lease| is_held(lease, now)) {
        let message = "No controller is running, so new Nodes and Services get no owner. Check `kubectl get pods -n \
                       metes-system`, or run `metes controller`.";
        found.push(Finding::new("controller", "NotRunning", message));
    }
    if let Some(message) = snapshot.classes.doubt_about_defaults() {
        found.push(Finding::new("cloudclasses", "SeveralDefaults", message));
    }
    found.extend(snapshot.class_objects.iter().flat_map(|class| of_class(class, snapshot, diagnostics, now)));
    let nodes = snapshot.nodes.iter().map(|node| (&node.uid, format!("node/{}", node.name)));
    for (uid, object) in nodes.chain(snapshot.services.iter().map(|it| (&it.uid, it.reference()))) {
        let refusal = diagnostics.refused_writes.get(&**uid);
        found.extend(refusal.map(|message| Finding::new(object, WRITE_REFUSED, message)));
    }
    found.extend(snapshot.nodes.iter().filter_map(|node| of_node(node, snapshot, diagnostics, now)));
    found.extend(snapshot.services.iter().filter_map(|service| of_service(service, snapshot, now)));
    found
}

/// The findings, grouped by reason. Without `all`, each group is cut short so that it does not bury the others.
pub(crate) fn text(found: &[Finding], all: bool) -> String {
    let (mut text, mut seen) = (String::new(), BTreeSet::new());
    for reason in found.iter().map(|item| &item.reason).filter(|reason| seen.insert(*reason)) {
        let mut group = found.iter().filter(|item| item.reason == *reason);
        for item in group.by_ref().take(if all { usize::MAX } else { SHOWN }) {
            text += &format!("  {}: {}\n", Tone::Warning.paint(&item.object), item.message);
        }
        if let more @ 1.. = group.count() {
            text += &format!("  and {more} more that are {reason}; --all lists them\n");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use metes_policy::Classes;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pending_node_needs_attention_once_it_is_overdue_and_a_thousand_stay_legible() {
        let class = json!({"metadata": {"name": "pve"}, "spec": {"controller": {"identities": ["u"]}}});
        let class_objects: Vec<CloudClass> = vec![serde_json::from_value(class).unwrap()];
        let created = Timestamp::UNIX_EPOCH;
        let node = |number| Node {
            name: format!("n-{number}").into(),
            created: Some(created),
            uninitialized: true,
            ..Node::default()
        };
        let (classes, nodes) = (Classes::new(&class_objects, None), (0..1000).map(node).collect());
        let snapshot = Snapshot::new(class_objects, classes, nodes, Vec::new(), Default::default());
        let shown = |now| text(&collect(&snapshot, &Diagnostics::default(), now), false);

        assert!(!shown(created).contains("node/"));
        let overdue = shown(created + PENDING_WARNING);
        assert!(overdue.contains("metes assign node/n-0") && overdue.contains("995 more that are PendingOverdue"));
        assert_eq!(overdue.lines().count(), 7);
    }

    #[test]
    fn what_its_owner_has_not_served_needs_attention_once_it_is_overdue() {
        let spec = json!({"controller": {"identities": ["u"]}, "nodes": {"providerIDs": ["a://*"]}, "services": {"default": true}});
        let class = json!({"metadata": {"name": "a"}, "spec": spec});
        let class_objects: Vec<CloudClass> = vec![serde_json::from_value(class).unwrap()];
        let (classes, created) = (Classes::new(&class_objects, None), Timestamp::UNIX_EPOCH);
        let node = |name: &str, uninitialized| Node {
            name: name.into(),
            created: Some(created),
            provider_id: Some("a://1".into()),
            uninitialized,
            ..Node::default()
        };
        let service = |name: &str, ingress: serde_json::Value| {
            let metadata = json!({"namespace": "n", "name": name, "creationTimestamp": created});
            let status = json!({"loadBalancer": {"ingress": ingress}});
            serde_json::from_value(json!({"metadata": metadata, "spec": {"type": "LoadBalancer"}, "status": status}))
                .unwrap()
        };
        let services = vec![service("stuck", json!([])), service("done", json!([{"ip": "192.0.2.1"}]))];
        let nodes = vec![node("stuck", true), node("done", false)];
        let snapshot = Snapshot::new(class_objects, classes, nodes, services, Default::default());
        let unserved = |now| {
            let found = collect(&snapshot, &Diagnostics::default(), now).into_iter();
            found.filter(|it| it.reason == "Unserved" && !it.is_fault).map(|it| it.object).collect::<Vec<_>>()
        };
        assert!(unserved(created).is_empty());
        assert_eq!(unserved(created + PENDING_WARNING), ["node/stuck", "service/n/stuck"]);
    }
}
