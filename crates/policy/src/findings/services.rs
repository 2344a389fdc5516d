//! Whether each Service has a sensible owner, and has what that owner should have given it.

use std::collections::BTreeSet;

use metes_api::{ClassName, keys};
use serde_json::json;

use super::{AllHoldings, Cluster, Holdings, Problem, assign_to_one_of, patch_class, quoted, recreate};
use crate::{
    Class, Classes, Ineligible, Labels,
    controllers::Skipped,
    handover::Freeze,
    list,
    service::{self, Decision, Service, Why},
};

fn kubectl(verb: &str, service: &Service, rest: &str) -> String {
    format!("kubectl {verb} service {} --namespace {} {rest}", service.name, service.namespace)
}

/// The command for a decision that needs attention. It never moves a Service that has an owner.
fn fix(decision: &Decision, service: &Service, namespace: &Labels, cluster: &Cluster<'_>) -> Option<String> {
    let (object, owner) = (service.reference(), decision.stamp.as_ref().map(|stamp| &stamp.owner));
    match (&decision.why, owner) {
        // Bringing the named class back would move the Service to it.
        (Why::Refused(name, Ineligible::Missing), Some(owner)) if service.class.is_some() => {
            let known = &cluster.classes.get(owner.as_str())?.spec.former_names;
            let names: Vec<ClassName> = known.iter().cloned().chain([name.parse().ok()?]).collect();
            Some(patch_class(owner, json!({"formerNames": names})))
        }
        (Why::Refused(..) | Why::Held(_), Some(_)) if service.class.is_some() => None,
        (Why::OwnerMissing, Some(class)) | (Why::NotRestored(class, Ineligible::Missing), _) => Some(recreate(class)),
        (Why::Refused(class, Ineligible::Missing), _) if service.class.is_some() => Some(recreate(quoted(class))),
        (Why::Refused(class, Ineligible::Namespace), _) if service.class.is_some() => {
            allow_namespace(service, cluster.classes.get(class)?)
        }
        (Why::NotRestored(class, Ineligible::Namespace), _) => {
            allow_namespace(service, cluster.classes.get(class.as_str())?)
        }
        (Why::Refused(..), _) if service.class.is_some() => None,
        (Why::Abandoned(_) | Why::NotRestored(..), _) => None,
        (Why::Copy { annotation, .. }, _) => Some(kubectl("annotate", service, &quoted(&format!("{annotation}-")))),
        (_, Some(owner)) => Some(format!("metes assign {object} {owner}")),
        (_, None) => Some(assign_to_one_of(&object, &service.assignable_to(namespace, cluster.classes))),
    }
}

/// The command that gives the Service's namespace the labels that `class` asks for, if labels are all it asks for.
fn allow_namespace(service: &Service, class: &Class) -> Option<String> {
    let selector = class.spec.services.allowed_namespaces.as_ref().filter(|it| it.match_expressions.is_empty())?;
    if selector.match_labels.contains_key("kubernetes.io/metadata.name") {
        return None;
    }
    let labels: Vec<_> = selector.match_labels.iter().map(|(key, value)| quoted(&format!("{key}={value}"))).collect();
    Some(format!("kubectl label namespace {} --overwrite -- {}", service.namespace, labels.join(" ")))
}

/// A Service that no class takes, only because the default class does not allow its namespace.
fn barred_from_default(
    decision: &Decision,
    service: &Service,
    namespace: &Labels,
    classes: &Classes,
) -> Option<Problem> {
    let is_barring = |class: &&Class| class.spec.services.default && !service.is_allowed_in(class, namespace, classes);
    let class = classes.iter().filter(|_| decision.why == Why::NoMatch).find(is_barring)?;
    let message = format!(
        "No class matches the Service, and the default class {} does not allow the namespace {} in \
         spec.services.allowedNamespaces. Allow the namespace, or choose another class with `metes assign`.",
        class.name, service.namespace
    );
    Some(Problem::new(service.reference(), "Unclaimed", message).with_fix(allow_namespace(service, class)))
}

fn overruled(decision: &Decision, service: &Service, cluster: &Cluster<'_>) -> Option<Problem> {
    let label = service.overruled_label(decision.stamp.as_ref().map(|stamp| &stamp.owner), cluster.classes)?;
    let message = format!(
        "The label {} requests class {label}, but the loadBalancerClass {} decides. If you did not set that field, a \
         mutating webhook did. The field cannot be changed. To use class {label}, create a new Service with \
         loadBalancerClass: {}{label}. To keep this load balancer, remove the label.",
        keys::CLASS,
        service.class.as_deref()?,
        keys::LOAD_BALANCER_CLASS_PREFIX
    );
    let fix = kubectl("label", service, &format!("{}-", keys::CLASS));
    Some(Problem::new(service.reference(), "LabelOverruled", message).with_fix(fix))
}

/// A request for a class that is written where, or in a way that, metes does not read it.
fn ignored_request(decision: &Decision, service: &Service, classes: &Classes) -> Option<Problem> {
    let problem = |message: String| Problem::new(service.reference(), "RequestIgnored", message);
    if decision.why == Why::Foreign && service.wants_load_balancer() && !service.has_address {
        let value = service.class.as_deref()?;
        let meant = classes.get(classes.current_name(value.rsplit('/').next()?))?;
        return (value.starts_with("metes") || !value.contains('/')).then(|| {
            problem(format!(
                "The Service has no address, and metes leaves its loadBalancerClass {value} to another controller. If \
                 you meant class {0}, create the Service again with loadBalancerClass: {1}{0}",
                meant.name,
                keys::LOAD_BALANCER_CLASS_PREFIX
            ))
        });
    }
    let (wanted, owner) = (service.annotated_class.as_deref()?, decision.stamp.as_ref().map(|it| it.owner.as_str()));
    (service.wants_load_balancer() && Some(classes.current_name(wanted)) != owner).then(|| {
        let message = format!(
            "The annotation {0} names class {wanted:?}, but only a label with that key chooses a class. To use that \
             class, run `metes assign`, which replaces the load balancer. Otherwise remove the annotation.",
            keys::CLASS
        );
        problem(message).with_fix(kubectl("annotate", service, &format!("{}-", keys::CLASS)))
    })
}

fn mismatch(service: &Service, namespace: &Labels, owner: &Class, cluster: &Cluster<'_>) -> Option<Problem> {
    (service.wants_load_balancer() && !service.is_allowed_in(owner, namespace, cluster.classes)).then(|| {
        let message = format!(
            "Class {} keeps serving the Service, but its spec.services.allowedNamespaces no longer cover the namespace \
             {}. Allow the namespace again, or delete the Service.",
            owner.name, service.namespace
        );
        Problem::new(service.reference(), "OwnerMismatch", message).with_fix(allow_namespace(service, owner))
    })
}

/// What the owner has not done, long after it was asked to.
fn unserved(service: &Service, namespace: &Labels, owner: &Class, cluster: &Cluster<'_>) -> Option<Problem> {
    let (object, name) = (service.reference(), &owner.name);
    let is_releasing = service.stamp.as_ref().is_some_and(service::Stamp::is_releasing);
    let owes_cleanup = is_releasing || (!service.wants_load_balancer() && service.has_cleanup());
    let owes_address = service.wants_load_balancer() && !service.has_address;
    if !(owes_cleanup || owes_address) || !cluster.is_overdue(service.since, Some(owner)) {
        return None;
    }
    let advice = format!("Read that CCM's log, and the Service's warnings in: metes explain {object}");
    Some(if owes_cleanup {
        let message = format!("The Service waits for the CCM of class {name} to delete its load balancer. {advice}");
        // Nothing records when a Service's type was changed, so that cleanup may have only just begun.
        Problem::new(object, "CleanupOverdue", message).fault_if(is_releasing || service.terminating)
    } else if owner.has_ccm() {
        Problem::new(object, "Unserved", format!("The CCM of class {name} has given the Service no address. {advice}"))
    } else {
        let message = format!("Class {name} owns the Service, but has no CCM that could create a load balancer.");
        let choices = service.assignable_to(namespace, cluster.classes);
        let fix = (!choices.is_empty()).then(|| assign_to_one_of(&object, &choices));
        Problem::new(object, "Unserved", message).with_fix(fix)
    })
}

/// With `externalTrafficPolicy: Local`, only a backend that runs one of the Service's pods takes traffic.
fn no_local_backends(service: &Service, owner: &Class, owned: &Holdings<'_>, cluster: &Cluster<'_>) -> Option<Problem> {
    let hosts = cluster.endpoints.get(&service.key()).filter(|hosts| !hosts.is_empty())?;
    let is_relevant = service.is_local && service.has_address && !cluster.skips(&owner.name, Skipped::Backends);
    (is_relevant && !owned.backends.is_empty() && hosts.iter().all(|it| !owned.backends.contains(it.as_str()))).then(|| {
        let message = format!(
            "The Service has externalTrafficPolicy: Local, but its pods run only on {}, and class {} does not use those \
             Nodes as backends. So no request reaches a pod. Run a pod on one of the class's Nodes, or give up the \
             client's address with the policy Cluster.",
            list(hosts),
            owner.name
        );
        let fix = kubectl("patch", service, r#"-p '{"spec":{"externalTrafficPolicy":"Cluster"}}'"#);
        Problem::new(service.reference(), "NoBackends", message).with_fix(fix)
    })
}

/// The classes whose pause keeps a Service from moving.
pub(super) fn pauses_that_hold_moves(Cluster { services, classes, .. }: &Cluster<'_>) -> BTreeSet<ClassName> {
    if classes.iter().all(|class| class.paused.is_none()) {
        return BTreeSet::new();
    }
    let decisions = services.iter().map(|(service, namespace)| service::decide(service, namespace, classes).why);
    decisions.filter_map(|why| if let Why::Held(Freeze::Paused(class)) = why { Some(class) } else { None }).collect()
}

pub(super) fn check<'a>(cluster: &Cluster<'a>, holdings: &mut AllHoldings<'a>, mut report: impl FnMut(Problem)) {
    let classes = cluster.classes;
    for (service, namespace) in cluster.services.iter().copied() {
        let others = cluster.services.iter().map(|(other, _)| *other);
        let decision = service::decide(service, namespace, classes).unless_copy(service, classes, others);
        let name = decision.stamp.as_ref().map(|stamp| &stamp.owner);
        if let (Why::Refused(asked, Ineligible::Replaced), Some(owner)) = (&decision.why, name) {
            cluster.note_displaced(asked, owner, holdings);
        }
        let of_decision = decision.finding(service).if_actionable(classes).map(|finding| {
            Problem::from_finding(service.reference(), finding).with_fix(fix(&decision, service, namespace, cluster))
        });
        let mut of_service = vec![
            barred_from_default(&decision, service, namespace, classes)
                .or(of_decision)
                .or_else(|| overruled(&decision, service, cluster)),
            ignored_request(&decision, service, classes),
        ];
        if let Some(owner) = name.and_then(|name| classes.get(name.as_str())) {
            let owned = holdings.entry(owner.name.clone()).or_default();
            owned.services.push(service);
            of_service.extend([
                mismatch(service, namespace, owner, cluster),
                unserved(service, namespace, owner, cluster),
                no_local_backends(service, owner, owned, cluster),
            ]);
        }
        of_service.into_iter().flatten().for_each(|problem| report(problem.in_class(name)));
    }
}
