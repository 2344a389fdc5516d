//! Explains a Node.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use metes_api::{ClassName, keys};
use metes_attest::Report;
use metes_client::{Slim, read_ledger};
use metes_policy::{
    Class, delete_lock, list,
    node::{self, IGNORE_LABELS, Node, State},
    rights::{Action, Grant, Rights},
    routes,
};

use super::{
    object::{Explanation, chosen_by, label_values, warnings},
    obstacles::{Waiting, next},
};
use crate::{
    cluster::{Cluster, send},
    findings::{Patience, Survey},
};

/// The result of the Node's attestation, as the controller has recorded it.
fn attestation(node: &Node, annotations: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let (report, presented) = (Report::read(node, annotations), annotations.get(keys::EVIDENCE));
    let is_unverified = node.attested().is_none()
        && presented
            .is_some_and(|it| report.as_ref().is_none_or(|report| report.evidence != Some(metes_attest::digest(it))));
    let summary = match &report {
        _ if is_unverified => "The Node has presented evidence that the controller has not verified yet.",
        Some(report) => &report.message,
        None if node.labels.get(keys::ATTESTATION_DIGEST).is_some() => "The attestation report has been altered.",
        None => return Vec::new(),
    };
    let facts = report.iter().flat_map(|report| &report.facts).flat_map(|facts| facts.iter());
    let facts = facts.map(|(name, value)| (format!("attested {name}"), format!("{value:?}")));
    facts.chain([("attestation".into(), summary.into())]).collect()
}

fn evidence(Slim { facts: node, metadata }: &Slim<Node>) -> BTreeMap<String, String> {
    let mut evidence: BTreeMap<_, _> =
        label_values(&node.labels, &[keys::REQUESTED_CLASS, keys::CLOUD_PROVIDER, keys::CLAIMED_BY]).collect();
    evidence.extend(label_values(&node.labels, &IGNORE_LABELS));
    evidence.extend(label_values(&node.labels, &[keys::ATTESTED_CLASS, keys::ATTESTATION_REFUSED]));
    evidence.extend(attestation(node, metadata.annotations.as_ref().unwrap_or(&BTreeMap::new())));
    evidence.insert("providerID".into(), node.provider_id.as_deref().map_or("none".into(), |id| format!("{id:?}")));
    evidence.insert("initialised".into(), (!node.uninitialized).to_string());
    evidence
}

/// What keeps a Node that is not Ready from being deleted, and whether that is the budget.
async fn deletion(
    cluster: &Cluster,
    node: &Node,
    deleter: Option<&Class>,
    owner: &ClassName,
    survey: &Survey,
) -> (String, bool) {
    let Some(Class { name, spec, .. }) = deleter.filter(|class| class.has_ccm()) else {
        return ("its kubelet. The Node is not Ready, and no CCM may delete it.".into(), false);
    };
    let (rules, now) = (&spec.nodes.deletion, Timestamp::now());
    let lease = send(cluster.namespaced::<Lease>(keys::NODE_LEASE_NAMESPACE).get_opt(&node.name)).await;
    let renewed = lease.ok().flatten().and_then(|lease| Some(lease.spec?.renew_time?.0));
    let grace_end = delete_lock::grace_end(rules, node.created.unwrap_or(now), renewed);
    let ledger = survey.diagnostics.lease(&keys::deletions_lease(name)).and_then(|it| read_ledger(it).ok().flatten());
    let held = ledger.filter(|it| it.is_current(rules, now) && it.held.iter().any(|held| **held == *node.name));
    let paused =
        survey.snapshot.classes.paused_among([owner, name]).or(held.as_ref().filter(|it| it.pauses).map(|_| name));
    let end = match (paused, &held) {
        (Some(class), _) => format!(", but only after class {class} is resumed"),
        (_, Some(ledger)) => format!(". The CCM has tried, but its budget is spent until {:.0}", ledger.end(rules)),
        _ if now < grace_end && !deleter.is_some_and(Class::is_direct) => {
            format!(", but not before the grace period ends at {grace_end:.0}")
        }
        _ => String::new(),
    };
    let text = format!(
        "its kubelet. The Node is not Ready, so the CCM of class {name} deletes it if the machine is gone{end}."
    );
    (text, held.is_some())
}

pub(super) async fn explain(
    cluster: &Cluster,
    stored: &Slim<Node>,
    survey: &Survey,
    patience: Patience,
) -> Explanation {
    let (node, classes) = (&stored.facts, &survey.snapshot.classes);
    let (object, decision) = (node.reference(), node::decide(node, classes));
    let (stamp, stamped) = (&decision.stamp, decision.changes(node).is_empty());
    let finding = decision.finding_at(node, classes, patience.get(), Timestamp::now());
    let holders = |columns: Vec<Rights>| -> Vec<_> {
        stamp.rights.iter().filter(|(_, rights)| columns.contains(rights)).map(|it| it.0.clone()).collect()
    };
    let initializers = holders([Grant::Yes, Grant::Unclaimed].map(|grant| Action::Initialize.columns(grant)).concat());
    let deleters = holders(Action::Delete.columns(Grant::Yes));

    let owner = stamp.owner.as_ref();
    let mut waiting =
        Waiting { object: &object, for_controller: !stamped, for_ccms: Vec::new(), owner, owners_reasons: Vec::new() };
    let mut waiting_for = Vec::new();
    if node.uninitialized && !initializers.is_empty() {
        let owners: Vec<_> =
            owner.and_then(|it| classes.get(it.as_str())).into_iter().chain(decision.candidates(classes)).collect();
        let doubt =
            node.node_ip.as_ref().and_then(|ip| ip.refusal(&owners)).map(|it| format!(" {it}")).unwrap_or_default();
        waiting_for.push(format!("the CCM of {} to initialize the Node.{doubt}", list(&initializers)));
        waiting.for_ccms.extend(&initializers);
    }
    if let Some(owner) = owner.filter(|_| !node.ready) {
        let deleter = deleters.first().and_then(|name| classes.get(name.as_str()));
        let (text, is_held) = deletion(cluster, node, deleter, owner, survey).await;
        waiting_for.push(text);
        waiting.for_ccms.extend(&deleters);
        waiting.owner = classes.paused_among([owner]).or(deleters.first());
        waiting.owners_reasons.extend(is_held.then_some("DeletionHeld").into_iter().chain(["Paused"]));
    }
    let findings = waiting.obstacles(&survey.problems);
    let is_waiting = !stamped || !waiting.for_ccms.is_empty();

    let has_routes = |name: &&ClassName| classes.get(name.as_str()).is_some_and(|it| routes::check(it, None).is_ok());
    let duties = [
        ("initialize", initializers.clone()),
        ("lifecycle", deleters.clone()),
        ("observe", holders(vec![Rights::Observe])),
        ("routes", stamp.owner.iter().filter(has_routes).cloned().collect()),
    ];
    let is_late = node.uninitialized || node.lacks_route;
    let warnings = if is_late { warnings(cluster, &stored.metadata).await } else { BTreeMap::new() };
    Explanation {
        state: stamp.state.map_or("", State::as_str),
        owner: stamp.owner.clone(),
        stamped,
        step: decision.step(),
        reason: finding.reason,
        needs_attention: finding.needs_attention || findings.iter().any(|it| it.object == object),
        message: finding.message,
        chosen_by: chosen_by(owner.and_then(|it| classes.get(it.as_str())).map(|it| node.ties_to(it, classes))),
        evidence: evidence(stored),
        other_classes: decision.losers(node, classes).into_iter().collect(),
        duties: duties.into(),
        backends: None,
        waiting_for,
        next: next(&findings, is_waiting, !warnings.is_empty()),
        warnings,
        findings,
        object,
    }
}
