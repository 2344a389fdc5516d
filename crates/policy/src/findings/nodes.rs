//! Whether each Node has a sensible owner, and has what that owner should have given it.

use ipnet::IpNet;
use metes_api::{Duty, UninitializedTaint, keys};
use serde_json::json;

use super::{AllHoldings, Cluster, Problem, assign_to_one_of, marks, patch_class, recreate, resume};
use crate::{
    Class, Ineligible,
    controllers::Skipped,
    handover::Freeze,
    node::{self, Decision, Doubt, IGNORE_LABELS, Node, State, Why},
    routes,
};

/// The command for a decision that needs attention.
fn fix(decision: &Decision, node: &Node, cluster: &Cluster<'_>) -> Option<String> {
    let (object, owner) = (node.reference(), decision.stamp.owner.as_ref());
    let choices = node.assignable_to(cluster.classes);
    match (&decision.why, &decision.doubt, owner) {
        (Why::Held(Freeze::Paused(class)), ..) => Some(resume(class)),
        (_, Some(Doubt::OwnerMissing), Some(owner)) => Some(recreate(owner)),
        (Why::RequestRefused(Ineligible::NotAttested), ..) => None,
        (Why::RequestRefused(_), ..) => Some(format!("metes assign {object} --clear")),
        (_, Some(Doubt::Contested(_)), _) => Some(assign_to_one_of(&object, &choices)),
        // Only evidence from the machine, or a new pod CIDR, helps a Node that its owner could not be asked for.
        (_, _, Some(owner)) => {
            (decision.lacks_evidence() && !matches!(decision.why, Why::Requested) && choices.contains(&owner))
                .then(|| format!("metes assign {object} {owner}"))
        }
        (Why::Unproven(_) | Why::AttestedButIneligible(_), ..) if choices.is_empty() => None,
        _ => Some(assign_to_one_of(&object, &choices)),
    }
}

/// A problem with the choice of the owner.
fn of_decision(decision: &Decision, node: &Node, cluster: &Cluster<'_>) -> Option<Problem> {
    let finding = decision.finding_at(node, cluster.classes, cluster.patience, cluster.now);
    let is_unmatched = decision.why == Why::NoMatch;
    if is_unmatched && node.may_be_orphan() && cluster.node_leases.is_some_and(|all| !all.contains(&*node.name)) {
        let delete = format!("kubectl delete node {}", node.name);
        let message = format!(
            "This Node has no providerID, Lease or owner, so no CCM will delete it. If its machine is gone, run: {delete}"
        );
        return Some(Problem::new(node.reference(), "Orphan", message).with_fix(delete));
    }
    // A machine that is in no cloud needs no class, unless its kubelet waits for a CCM.
    let is_fault = !is_unmatched || (node.uninitialized && cluster.is_overdue(node.created, None));
    let problem = Problem::from_finding(node.reference(), finding.if_actionable(cluster.classes)?);
    Some(problem.with_fix(fix(decision, node, cluster)).fault_if(is_fault))
}

/// No CCM sees an ignored Node, so nothing removes its uninitialized taint.
fn ignored_too_early(decision: &Decision, node: &Node, cluster: &Cluster<'_>) -> Option<Problem> {
    let is_stuck = decision.stamp.state == Some(State::Ignored) && node.uninitialized;
    let key = IGNORE_LABELS.into_iter().find(|key| is_stuck && node.labels.get(key).is_some())?;
    cluster.is_overdue(node.created, None).then(|| {
        let message = format!(
            "The label {key} hides the Node from every class, so nothing removes the Node's uninitialized taint. \
             Remove the label. If no CCM should see the Node, give it a class that has no CCM."
        );
        Problem::new(node.reference(), "Unserved", message).with_fix(format!("kubectl label node {} {key}-", node.name))
    })
}

/// The owner was right once, but no longer allows the Node's providerID.
fn mismatch(node: &Node, owner: &Class, cluster: &Cluster<'_>) -> Option<Problem> {
    let (refusal, id) = (node.fits(owner, cluster.classes).err()?, node.provider_id.as_deref()?);
    let message = format!(
        "Class {} owns the Node, but the class {refusal} ({id:?}). If the machine is in another cloud, the CCM will \
         delete the Node when it is not Ready, so assign the Node to its own class. Otherwise correct the patterns.",
        owner.name
    );
    let limiting = if refusal == Ineligible::ProviderId { &owner.name } else { owner.holder(Duty::Lifecycle) };
    let present = cluster.classes.get(limiting.as_str())?.spec.nodes.provider_ids.iter().map(|it| it.0.as_str());
    let patterns: Vec<_> = present.chain(["PATTERN"]).collect();
    let mut choices = node.assignable_to(cluster.classes);
    choices.retain(|name| cluster.classes.get(name.as_str()).is_some_and(|it| !it.spec.nodes.provider_ids.is_empty()));
    let fix = match choices[..] {
        [] => patch_class(limiting, json!({"nodes": {"providerIDs": patterns}})),
        ref choices => assign_to_one_of(&node.reference(), choices),
    };
    Some(Problem::new(node.reference(), "OwnerMismatch", message).with_fix(fix))
}

/// What the Node still lacks, long after it has joined.
fn unserved(node: &Node, owner: &Class, cluster: &Cluster<'_>) -> Option<Problem> {
    let initializer = cluster.classes.get(owner.holder(Duty::Initialize).as_str())?;
    if !cluster.is_overdue(node.created, Some(initializer)) {
        return None;
    }
    let (object, name) = (node.reference(), &initializer.name);
    let problem = |reason, message: String| Problem::new(&object, reason, message);
    let describes =
        initializer.has_ccm() && !owner.spec.nodes.provider_ids.is_empty() && !cluster.skips(name, Skipped::Initialize);
    if node.uninitialized && !initializer.has_ccm() && owner.spec.nodes.uninitialized_taint == UninitializedTaint::Keep
    {
        let message = format!("Class {name} has no CCM, so nothing removes the Node's uninitialized taint.");
        let fix = patch_class(&owner.name, json!({"nodes": {"uninitializedTaint": "Remove"}}));
        Some(problem("Unserved", message).with_fix(fix))
    } else if node.uninitialized {
        let doubt = node.node_ip.as_ref().and_then(|ip| ip.refusal(&[owner])).map(|it| it + " ").unwrap_or_default();
        let message = format!(
            "The CCM of class {name} has not initialized the Node. {doubt}Read that CCM's log, and the Node's warnings \
             in: metes explain {object}"
        );
        Some(problem("Unserved", message))
    } else if describes && node.provider_id.is_none() {
        let message = format!(
            "The Node has no providerID, so the CCM of class {name} has never initialized it. Its kubelet probably \
             lacks --cloud-provider=external. If the machine is in that cloud, the taint makes the CCM initialize the \
             Node. Otherwise assign the Node to its own class, before the CCM deletes it."
        );
        let fix = format!("kubectl taint node {} {}=true:NoSchedule", node.name, keys::UNINITIALIZED_TAINT);
        Some(problem("NoProviderID", message).with_fix(fix))
    } else if describes && node.lacks_address {
        let message = format!(
            "The CCM of class {name} has given the Node no IP address, so the Node cannot be a load balancer's backend. Read \
             that CCM's log. A --node-ip that the cloud does not know is the usual cause, and spec.nodes.kubeletAddresses \
             allows one."
        );
        Some(problem("NoAddress", message))
    } else if node.lacks_route && owner.has_ccm() && (owner.is_direct() || routes::check(owner, None).is_ok()) {
        let message = format!(
            "The CCM of class {} cannot create the route to the Node, so no pod is scheduled there. Read that CCM's \
             log. A full route table is the usual cause.",
            owner.name
        );
        Some(problem("NoRoute", message))
    } else {
        None
    }
}

/// The Nodes whose pod CIDR overlaps with an older Node's.
fn overlaps(nodes: &[&Node]) -> Vec<Problem> {
    let ranges = nodes.iter().flat_map(|node| node.pod_cidrs.iter().map(move |range| (range.trunc(), *node)));
    let mut ranges: Vec<_> = ranges.collect();
    // In this order, a range is followed by the ranges that it contains.
    ranges.sort_by_key(|(range, node)| (*range, node.created));
    let (mut widest, mut found) = (None::<(IpNet, &Node)>, Vec::new());
    for (range, node) in ranges {
        let Some((_, first)) = widest.filter(|(outer, _)| outer.contains(&range)) else {
            widest = Some((range, node));
            continue;
        };
        let (older, newer) = if node.created < first.created { (node, first) } else { (first, node) };
        let message = format!(
            "This Node and Node {} both have the pod addresses {range}. A CCM that allocates pod CIDRs cannot see other \
             classes' Nodes, so give each such CCM its own --cluster-cidr. A pod CIDR cannot be changed: drain and \
             delete this Node, and restart its kubelet.",
            older.name
        );
        let fix = format!("kubectl drain {0} --ignore-daemonsets && kubectl delete node {0}", newer.name);
        let owner = node::Stamp::read(newer.labels.iter()).owner;
        found.push(Problem::new(newer.reference(), "DuplicatePodCIDR", message).with_fix(fix).in_class(owner.as_ref()));
    }
    found
}

pub(super) fn check<'a>(cluster: &Cluster<'a>, holdings: &mut AllHoldings<'a>, mut report: impl FnMut(Problem)) {
    let nodes = cluster.nodes.as_deref().unwrap_or_default();
    for node in nodes.iter().copied() {
        let decision = node::decide(node, cluster.classes);
        let stamp = &decision.stamp;
        let mut of_node = of_decision(&decision, node, cluster).or_else(|| ignored_too_early(&decision, node, cluster));
        for class in cluster.classes.iter().filter(|it| it.is_direct() || stamp.rights_of(&it.name).is_some()) {
            if decision.is_backend_of(class, node) {
                holdings.entry(class.name.clone()).or_default().backends.insert(&node.name);
            }
        }
        if let (Why::RequestRefused(Ineligible::Replaced), Some(owner)) = (&decision.why, &stamp.owner) {
            cluster.note_displaced(node.labels.get(keys::REQUESTED_CLASS).unwrap_or_default(), owner, holdings);
        }
        if let Some(owner) = stamp.owner.as_ref().and_then(|owner| cluster.classes.get(owner.as_str())) {
            holdings.entry(owner.name.clone()).or_default().nodes.push(node);
            if stamp.state == Some(State::Owned) && of_node.is_none() {
                of_node = mismatch(node, owner, cluster).or_else(|| unserved(node, owner, cluster));
            }
        }
        let overruled = marks::overruled(&decision, node, cluster);
        of_node.into_iter().chain(overruled).for_each(|problem| report(problem.in_class(stamp.owner.as_ref())));
    }
    overlaps(nodes).into_iter().for_each(report);
}
