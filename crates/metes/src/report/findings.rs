//! What needs attention in the stamps and the classes. `status` shows it, and `doctor` begins with it.

use jiff::Timestamp;
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, ConditionType, keys};
use metes_client::{is_held, read_ledger};
use metes_controller::WRITE_REFUSED;
use metes_policy::{
    list,
    node::{self, Node, PENDING_WARNING},
    service::Service,
};
use serde::Serialize;

use crate::cluster::{
    background::{Background, may_be_orphan},
    snapshot::Snapshot,
};

/// How many findings of one reason the short form prints.
pub(crate) const SHOWN: usize = 5;
/// The patch that says that a class has no CCM any more.
const GIVE_UP: &str = r#"{"spec":{"controller":{"type":"None","identities":null}}}"#;

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) object: String,
    pub(crate) reason: String,
    /// What is wrong, and its fix.
    pub(crate) message: String,
    /// If not, it may be as it should: a Node of no cloud can rightly have no owner.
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

/// An object whose owner has not done its work. That is no fault of metes.
fn unserved(object: String, owner: &ClassName, lack: &str) -> Finding {
    let message = format!("Class {owner} has it, but it {lack}. For its CCM's warnings, run: metes explain {object}");
    Finding { is_fault: false, ..Finding::new(object, "Unserved", message) }
}

fn of_node(node: &Node, snapshot: &Snapshot, background: &Background, now: Timestamp) -> Option<Finding> {
    let (decision, object) = (node::decide(node, &snapshot.classes), || format!("node/{}", node.name));
    if decision.why == node::Why::NoMatch && may_be_orphan(node) && !background.node_leases.contains(&*node.name) {
        let name = &node.name;
        let message = format!(
            "It has no providerID, Lease or owner, so no CCM will delete it. If its machine is gone: kubectl delete node {name}"
        );
        return Some(Finding::new(object(), "Orphan", message));
    }
    let is_old = is_old(node.created, now);
    let finding = decision.finding_at(node, &snapshot.classes, PENDING_WARNING, now);
    let Some(finding) = finding.if_actionable(&snapshot.classes) else {
        let owner = decision.stamp.owner.as_ref().filter(|_| is_old && node.uninitialized)?;
        return Some(unserved(object(), owner, "is not initialised"));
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
    let stamp =
        decision.stamp.filter(|it| !it.is_releasing() && is_old(snapshot.unaddressed.get(&object).copied(), now))?;
    Some(unserved(object, &stamp.owner, "has no address"))
}

/// What keeps a deleted class, and the ways to end that.
fn terminating(class: &CloudClass, snapshot: &Snapshot) -> String {
    let name = class.name_any();
    let is_own = |service: &&Service| service.stamp.as_ref().is_some_and(|stamp| stamp.owner.as_str() == name);
    let services: Vec<_> = snapshot.services.iter().filter(is_own).map(Service::reference).collect();
    let mut message =
        String::from("The class is deleted once what it owns is gone, or assigned elsewhere with `metes assign`.");
    if !services.is_empty() {
        message += &format!(
            " It owns {}. If its CCM is gone for good, this lets deleted Services go and leaves their load balancers in the \
             cloud: kubectl patch cloudclass {name} --type merge -p '{GIVE_UP}'",
            list(services)
        );
    }
    message
}

fn of_class(class: &CloudClass, snapshot: &Snapshot, background: &Background, now: Timestamp) -> Vec<(String, String)> {
    use ConditionType::{Accepted, Connected, Programmed, RoutesAllowed, Synced};
    let unmet = [Accepted, Programmed, Synced, RoutesAllowed, Connected].into_iter().filter(|kind| !class.is(*kind));
    let mut found: Vec<_> =
        unmet.filter_map(|kind| class.condition(kind)).map(|it| (it.reason.clone(), it.message.clone())).collect();
    if class.metadata.deletion_timestamp.is_some() {
        found.push(("Terminating".into(), terminating(class, snapshot)));
    }
    let ledger =
        class.name_any().parse().ok().and_then(|name| background.lease(&keys::deletions_lease(&name))).map(read_ledger);
    let held = match ledger {
        Some(Ok(Some(ledger))) if !ledger.held.is_empty() && ledger.is_current(&class.spec.nodes.deletion, now) => {
            Some(format!(
                "Its CCM has used this period's {} deletions, and asked for more: {}. If the machines are really gone, wait or raise \
             spec.nodes.deletion.maxNodes; if not, check the CCM's credentials.",
                ledger.spent,
                list(&ledger.held)
            ))
        }
        Some(Err(error)) => Some(error.to_string()),
        _ => None,
    };
    found.extend(held.map(|message| ("DeletionHeld".into(), message)));
    found
}

/// What concerns the controller or a whole class comes first, since it explains much of the rest.
pub(crate) fn collect(snapshot: &Snapshot, background: &Background, now: Timestamp) -> Vec<Finding> {
    let mut found = Vec::new();
    if !background.lease(metes_controller::LEASE).is_some_and(|lease| is_held(lease, now)) {
        let message = "No controller is running, so new Nodes and Services wait. See `kubectl get pods -n metes-system`, or run `metes controller`.";
        found.push(Finding::new("controller", "NotRunning", message));
    }
    found.extend(
        snapshot.classes.doubt_about_defaults().map(|message| Finding::new("cloudclasses", "SeveralDefaults", message)),
    );
    for class in &snapshot.class_objects {
        let object = format!("cloudclass/{}", class.name_any());
        found.extend(
            of_class(class, snapshot, background, now)
                .into_iter()
                .map(|(reason, message)| Finding::new(&object, &reason, message)),
        );
    }
    let nodes = snapshot.nodes.iter().map(|node| (&node.uid, format!("node/{}", node.name)));
    for (uid, object) in nodes.chain(snapshot.services.iter().map(|it| (&it.uid, it.reference()))) {
        found.extend(background.refusals.get(&**uid).map(|message| Finding::new(object, WRITE_REFUSED, message)));
    }
    found.extend(snapshot.nodes.iter().filter_map(|node| of_node(node, snapshot, background, now)));
    found.extend(snapshot.services.iter().filter_map(|service| of_service(service, snapshot, now)));
    found
}

/// The findings, with at most `limit` for each reason, so that one common trouble does not bury the others.
pub(crate) fn text(found: &[Finding], limit: usize) -> String {
    let mut reasons: Vec<_> = Vec::new();
    found.iter().for_each(|item| reasons.extend((!reasons.contains(&&item.reason)).then_some(&item.reason)));
    let mut text = String::new();
    for reason in reasons {
        let mut alike = found.iter().filter(|item| item.reason == *reason);
        text.extend(
            alike.by_ref().take(limit).map(|item| {
                format!("  {}: {}\n", crate::report::output::Tone::Warning.paint(&item.object), item.message)
            }),
        );
        text.extend(
            Some(alike.count())
                .filter(|more| *more > 0)
                .map(|more| format!("  and {more} more that are {reason}; --all lists them\n")),
        );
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
        let shown = |now| text(&collect(&snapshot, &Background::default(), now), 5);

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
            let found = collect(&snapshot, &Background::default(), now).into_iter();
            found.filter(|it| it.reason == "Unserved" && !it.is_fault).map(|it| it.object).collect::<Vec<_>>()
        };
        assert!(unserved(created).is_empty());
        assert_eq!(unserved(created + PENDING_WARNING), ["node/stuck", "service/n/stuck"]);
    }
}
