//! Predicts the effect of an assignment, with the same decision functions that the controller uses.

use std::collections::BTreeSet;

use metes_api::{ClassName, Moves, keys};
use metes_policy::{
    Class, Classes, list,
    node::{self, Node},
    rights::{Action, Grant},
    service::{self, Service},
};

use crate::cluster::Snapshot;

pub(super) struct Effect {
    pub(super) text: String,
    /// Whether a load balancer that is in use is deleted, or loses its last backend.
    pub(super) stops_traffic: bool,
}

/// The effect on one object, or the reason why the object cannot be assigned.
pub(super) type Forecast = Result<Effect, String>;

fn harmless(text: String) -> Effect {
    Effect { text, stops_traffic: false }
}

fn with_request(node: &Node, class: &ClassName) -> Node {
    Node { labels: node.labels.with(keys::REQUESTED_CLASS, Some(class.as_str())), ..node.clone() }
}

/// The classes in whose load balancers the Node is a backend.
fn balanced_by(node: &Node, classes: &Classes) -> BTreeSet<ClassName> {
    let decision = node::decide(node, classes);
    classes.iter().filter(|class| decision.is_backend_of(class, node)).map(|class| class.name.clone()).collect()
}

fn served_by(class: &ClassName, cluster: &Snapshot) -> Vec<String> {
    let is_served = |it: &&Service| it.has_address && it.stamp.as_ref().is_some_and(|stamp| stamp.owner == *class);
    cluster.services.iter().filter(is_served).map(Service::reference).collect()
}

/// The classes that still have backends after the Nodes in `moved` have gone to `class`.
pub(super) fn with_backends(moved: &BTreeSet<&str>, class: &ClassName, cluster: &Snapshot) -> BTreeSet<ClassName> {
    let after = |node: &Node| match moved.contains(&*node.name) {
        true => balanced_by(&with_request(node, class), &cluster.classes),
        false => balanced_by(node, &cluster.classes),
    };
    cluster.nodes.iter().flat_map(after).collect()
}

/// A clause that says which CCM may delete or initialize a Node with this stamp.
fn duties(stamp: &node::Stamp, owner: &ClassName, classes: &Classes) -> String {
    let holder = |action: Action| {
        let holders = stamp.rights.iter().filter(|(_, rights)| action.columns(Grant::Yes).contains(rights));
        holders.map(|(class, _)| class).find(|class| classes.get(class.as_str()).is_some_and(Class::has_ccm))
    };
    let deletes = "may delete the Node if it is not Ready and the CCM's cloud has no such machine";
    match (holder(Action::Delete), holder(Action::Initialize)) {
        (Some(deleter), _) if deleter == owner => format!("whose CCM {deletes}"),
        (Some(deleter), _) => format!("which delegates Lifecycle, so the CCM of {deleter} {deletes}"),
        (None, Some(initializer)) => {
            format!("so the CCM of {initializer} initializes the Node, and no CCM deletes it")
        }
        (None, None) => "so no CCM will change or delete the Node".into(),
    }
}

/// `with_backends` is the result of [`with_backends`] for the whole assignment.
pub(super) fn for_node(
    node: &Node,
    class: &Class,
    cluster: &Snapshot,
    with_backends: &BTreeSet<ClassName>,
) -> Forecast {
    let (name, classes) = (&class.name, &cluster.classes);
    if class.trial {
        return Err(format!("class {name} is a trial; use `metes try --nodes`, which returns the Nodes afterwards"));
    }
    let asked = with_request(node, name);
    let decision = node::decide(&asked, classes);
    match decision.why {
        node::Why::RequestRefused(refusal) => {
            let id = node.provider_id.as_ref().map(|id| format!(" (providerID: {id:?})")).unwrap_or_default();
            return Err(format!("class {name} {refusal}{id}"));
        }
        node::Why::Held(freeze) => return Err(freeze.to_string()),
        node::Why::Ignored(label) => return Err(format!("the Node is ignored; remove its label {label} first")),
        _ => {}
    }
    let owner = node::Stamp::read(decision.restored.as_ref().unwrap_or(&node.labels).iter()).owner;
    if owner.as_ref() == Some(name) {
        return Ok(harmless(format!("stays with {name}, and is now assigned to it explicitly")));
    }
    if let Some(other) = &decision.stamp.route_kept_by {
        return Err(format!(
            "the Node's pod CIDR {} is within the controller.routeCIDRs of class {other}, which shares a route table \
             with {name}; register the Node again with a pod CIDR in the range of {name}",
            list(&node.pod_cidrs)
        ));
    }
    let left: Vec<_> = balanced_by(node, classes).difference(&balanced_by(&asked, classes)).cloned().collect();
    let goes = format!("goes to {name}, {}", duties(&decision.stamp, name, classes));
    let mut effect = harmless(match owner {
        Some(owner) if left.contains(&owner) => format!("leaves {owner} and its load balancers, and {goes}"),
        Some(owner) if decision.stamp.rights_of(&owner).is_some() => {
            format!("leaves {owner}, whose CCM still sees the Node, and {goes}")
        }
        Some(owner) => format!("leaves {owner}, and {goes}"),
        None => goes,
    });
    let upkeep = decision.upkeep(&asked, classes);
    let taints: Vec<_> = upkeep.taints.marks.iter().filter(|(_, value)| value.is_some()).map(|(id, _)| id).collect();
    if !taints.is_empty() {
        let evicts = taints.iter().any(|id| id.ends_with(":NoExecute"));
        let harm = if evicts { ", and so loses the pods that lack a toleration" } else { "" };
        effect.text += &format!(". The Node gets the taint {}{harm}", list(taints));
    }
    let barred = classes.iter().flat_map(|class| &class.pinned);
    let barred: Vec<_> =
        barred.filter(|it| matches!(upkeep.labels.get(&metes_policy::add_ons::label(it)), Some(Some(_)))).collect();
    if !barred.is_empty() {
        effect.text += &format!(". The Node can no longer run {}", list(barred));
    }
    for class in left.iter().filter(|class| !with_backends.contains(*class)) {
        let services = served_by(class, cluster);
        if !services.is_empty() {
            effect.text += &format!(". Class {class} is left with no Nodes, so traffic to {} stops", list(services));
            effect.stops_traffic = true;
        }
    }
    Ok(effect)
}

/// The Service after the assignment. The approval is a status condition, which namespace editors cannot write.
pub(super) fn assigned(service: &Service, name: &ClassName, cluster: &Snapshot) -> Service {
    let decision = cluster.decide(service, &cluster.classes);
    let owner = decision.stamp.map(|stamp| stamp.owner);
    let mut classes = owner.iter().chain([name]).filter_map(|class| cluster.classes.get(class.as_str()));
    let needs_approval = service.approved.is_some()
        || matches!(decision.why, service::Why::NotRestored(..))
        || classes.any(|it| it.spec.services.moves == Moves::RequireApproval);
    Service {
        labels: service.labels.with(keys::CLASS, Some(name.as_str())),
        approved: needs_approval.then(|| name.clone()),
        ..service.clone()
    }
}

/// `with_backends` is `None` if the user may not list Nodes.
pub(super) fn for_service(
    service: &Service,
    class: &Class,
    cluster: &Snapshot,
    with_backends: Option<&BTreeSet<ClassName>>,
) -> Forecast {
    let name = &class.name;
    if let Some(given) = service.class.as_deref()
        && given.strip_prefix(keys::LOAD_BALANCER_CLASS_PREFIX).map(|it| cluster.classes.current_name(it))
            != Some(name.as_str())
        && !class.lists(given)
    {
        let listing = format!(
            "if a controller of class {name} serves that value, list it in spec.services.loadBalancerClasses; otherwise "
        );
        let listing = if given.starts_with(keys::LOAD_BALANCER_CLASS_PREFIX) { "" } else { &listing };
        return Err(format!(
            "the immutable loadBalancerClass {given:?} decides the owner; {listing}recreate the Service"
        ));
    }
    let asked = assigned(service, name, cluster);
    let decision = cluster.decide(&asked, &cluster.classes);
    let owner = decision.stamp.as_ref().map(|stamp| &stamp.owner);
    let mut effect = match (&decision.why, owner) {
        (service::Why::NoLoadBalancer, _) => return Err("the Service is terminating, or not a LoadBalancer".into()),
        (service::Why::Held(freeze), _) => return Err(freeze.to_string()),
        (service::Why::Refused(_, refusal), _) => return Err(format!("class {name} {refusal}")),
        (service::Why::Moving(_), Some(owner)) if service.has_load_balancer() => Effect {
            text: format!(
                "{owner} deletes its load balancer, then {name} creates a new one: the address changes, and traffic \
                 stops in between"
            ),
            stops_traffic: true,
        },
        (service::Why::Moving(_), _) => harmless(format!("goes to {name}")),
        (_, owner) if owner != Some(name) => {
            return Err(format!("class {name} cannot own this Service. {}", decision.finding(&asked).message));
        }
        (service::Why::Kept | service::Why::Restored, _) => return Ok(harmless(format!("stays with {name}"))),
        _ if service.may_have_load_balancer() => harmless(format!(
            "goes to {name}. If the existing load balancer is in that class's cloud, the address stays. Otherwise the \
             address changes, and the old load balancer leaks"
        )),
        _ => harmless(format!("goes to {name}")),
    };
    let own = cluster.services.iter().filter(|it| it.stamp.as_ref().is_some_and(|stamp| stamp.owner == *name));
    if let Some(original) = service.original(own) {
        effect.text += &format!(
            ". An annotation on this Service has the ID of the load balancer of {}. The CCM of {name} may take over \
             that load balancer, and delete it when either Service is deleted",
            original.reference()
        );
        effect.stops_traffic = true;
    }
    if class.is_scoped() && with_backends.is_some_and(|classes| !classes.contains(name)) {
        effect.text +=
            &format!(". Class {name} has no Nodes that take traffic, so the load balancer will have no backends");
        effect.stops_traffic |= service.has_address;
    }
    Ok(effect)
}
