//! Explains a Service.

use std::collections::{BTreeMap, BTreeSet};

use metes_api::{ClassName, keys};
use metes_client::Slim;
use metes_policy::{
    Class, list, node,
    service::{Service, Stamp},
};

use super::{
    object::{Explanation, chosen_by, label_values, warnings},
    obstacles::{Waiting, next},
};
use crate::{
    cluster::{Cluster, Snapshot},
    findings::Survey,
};

fn backends(owner: &Class, snapshot: &Snapshot) -> Vec<String> {
    let is_backend = |it: &&node::Node| node::decide(it, &snapshot.classes).is_backend_of(owner, it);
    snapshot.nodes.iter().filter(is_backend).map(|node| node.name.to_string()).collect()
}

fn left_out<'a>(backends: &[String], owner: &ClassName, snapshot: &'a Snapshot) -> Vec<&'a str> {
    let backends: BTreeSet<_> = backends.iter().map(String::as_str).collect();
    let owned = snapshot.nodes.iter().filter(|node| node.labels.get(keys::OWNER) == Some(owner.as_str()));
    owned.map(|node| &*node.name).filter(|name| !backends.contains(name)).collect()
}

/// What the owner's CCM has yet to do for the Service, if anything.
fn work(service: &Service, stamp: &Stamp) -> Option<String> {
    let work = if stamp.is_releasing() {
        "delete the load balancer, so that the Service can move"
    } else if service.terminating && service.has_cleanup() {
        "delete the load balancer, because the Service is terminating"
    } else if !service.is_load_balancer && service.has_cleanup() {
        "delete the load balancer, because the Service's type has changed"
    } else if service.wants_load_balancer() && !service.has_address {
        "create the load balancer"
    } else {
        return None;
    };
    Some(format!("the CCM of class {} to {work}.", stamp.owner))
}

pub(super) async fn explain(cluster: &Cluster, stored: &Slim<Service>, survey: &Survey) -> Explanation {
    let (service, snapshot, classes) = (&stored.facts, &survey.snapshot, &survey.snapshot.classes);
    let (object, namespace, decision) =
        (service.reference(), snapshot.namespace_of(service), snapshot.decide(service, classes));
    let (finding, stamped) = (decision.finding(service), decision.stamp == service.stamp);
    let owner = decision.stamp.as_ref().map(|stamp| &stamp.owner);
    let class = owner.and_then(|owner| classes.get(owner.as_str()));

    let work = decision.stamp.as_ref().and_then(|stamp| work(service, stamp));
    let for_ccms = Vec::from_iter(owner.filter(|_| work.is_some()));
    let waiting =
        Waiting { object: &object, for_controller: !stamped, for_ccms, owner, owners_reasons: vec!["NoBackends"] };
    let findings = waiting.obstacles(&survey.problems);
    let finalizers =
        service.terminating.then(|| format!("the removal of its finalizers: {}.", list(&service.finalizers)));

    let mut evidence: BTreeMap<_, _> = label_values(&service.labels, &[keys::CLASS]).collect();
    evidence.extend(service.class.iter().map(|class| ("loadBalancerClass".into(), class.to_string())));
    evidence.insert("has an address".into(), service.has_address.to_string());
    evidence.insert("has a cleanup finalizer".into(), service.has_cleanup().to_string());
    let is_late = work.is_some() || (service.wants_load_balancer() && !service.has_address);
    let warnings = if is_late { warnings(cluster, &stored.metadata).await } else { BTreeMap::new() };
    let backends = class.filter(|it| it.has_ccm() && !snapshot.nodes.is_empty()).map(|it| backends(it, snapshot));
    let left_out = backends.as_ref().zip(owner).map(|(backends, owner)| left_out(backends, owner, snapshot));
    evidence.extend(
        left_out.filter(|it| !it.is_empty()).map(|it| ("the owner's Nodes that are not backends".into(), list(it))),
    );
    Explanation {
        state: decision.state(),
        owner: owner.cloned(),
        stamped,
        step: decision.step(service),
        reason: finding.reason,
        needs_attention: finding.needs_attention || findings.iter().any(|it| it.object == object),
        message: finding.message,
        chosen_by: chosen_by(class.map(|class| service.ties_to(class, namespace, classes))),
        evidence,
        other_classes: decision.losers(service, namespace, classes).into_iter().collect(),
        duties: [("load balancer", owner.into_iter().cloned().collect())].into(),
        backends,
        next: match service.terminating && work.is_none() && findings.is_empty() {
            true => {
                "check the controllers that added those finalizers; the Service is deleted once they are gone".into()
            }
            false => next(&findings, !stamped || work.is_some(), !warnings.is_empty()),
        },
        warnings,
        waiting_for: work.into_iter().chain(finalizers).collect(),
        findings,
        object,
    }
}
