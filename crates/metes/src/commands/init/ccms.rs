//! Proposes a class for each CCM that has none.

use std::collections::BTreeSet;

use anyhow::Result;
use metes_api::{ControllerType, Duty};
use metes_policy::{list, node};
use serde_json::{Value, json};

use super::{
    Mode, Proposal, Traces,
    gateways::{self, Adopted},
};
use crate::launch::{
    performs,
    presets::{self, Vendor},
    workload::{Ccm, ccms, user},
};

/// Adds a class for a CCM that cannot be given a gateway. `ccm` says which CCM that is.
fn add_direct(proposal: &mut Proposal<'_>, vendor: Vendor, identities: Vec<String>, ccm: &str) {
    let mut spec = vendor.class_spec(&[]);
    let controller = json!({"type": ControllerType::Direct, "enforcement": "Audit", "identities": identities});
    json_patch::merge(&mut spec["controller"], &controller);
    let name = proposal.free_name(&vendor.provider);
    proposal.notes.push(format!(
        "Class {name} is for {ccm}. Its identities are a guess: confirm them in the audit log, and then set \
         enforcement: Enforce."
    ));
    proposal.add(&name, spec, vec![vendor.provider]);
}

/// The providerIDs of the running Nodes that no class matches, and that no other CCM is known to write.
fn unexplained_ids<'a>(proposal: &Proposal<'a>) -> Result<Vec<&'a str>> {
    let (known, classes) = (presets::all()?, proposal.resolved()?);
    let unmatched =
        proposal.snapshot.nodes.iter().filter(|node| node::decide(node, &classes).why == node::Why::NoMatch);
    let ids = unmatched.filter_map(|node| node.provider_id.as_deref());
    Ok(ids.filter(|id| !known.iter().any(|vendor| vendor.writes(id))).collect())
}

/// Holds the vendor's patterns against the cluster's Nodes. Returns the patterns that replace the vendor's, and whether
/// the class may lack Nodes that are its own.
fn provider_ids(
    proposal: &mut Proposal<'_>,
    name: &str,
    vendor: &Vendor,
    is_only_ccm: bool,
) -> Result<(Vec<String>, bool)> {
    let mut ids = proposal.snapshot.nodes.iter().filter_map(|node| node.provider_id.as_deref());
    if ids.any(|id| vendor.writes(id)) || (vendor.provider_ids.is_empty() && !vendor.has_bare_ids) {
        return Ok((Vec::new(), false));
    }
    let unexplained = unexplained_ids(proposal)?;
    let schemes: BTreeSet<_> = unexplained.iter().map(|id| id.split_once("://").map(|(scheme, _)| scheme)).collect();
    let (note, outcome) = match Vec::from_iter(schemes)[..] {
        [] if !vendor.is_guess => return Ok((Vec::new(), false)),
        [] => ("metes has no preset for this CCM, and no Node confirms the pattern.".into(), (Vec::new(), false)),
        [Some(scheme)] if is_only_ccm && !scheme.contains('*') => {
            (format!("They come from the Nodes, such as {}.", unexplained[0]), (vec![format!("{scheme}://*")], false))
        }
        _ => {
            if vendor.has_bare_ids || (is_only_ccm && unexplained.iter().any(|id| !id.contains("://"))) {
                proposal.classes_with_bare_ids.push(name.into());
            }
            (
                format!("They match no Node, but these providerIDs have no class: {}.", list(&unexplained)),
                (Vec::new(), true),
            )
        }
    };
    proposal.notes.push(format!("The providerIDs of class {name} are a guess. {note}"));
    Ok(outcome)
}

/// Adds a Direct class for each CCM that has Nodes and a Lease but no workload, as on a managed control plane.
fn add_managed(proposal: &mut Proposal<'_>, Traces { leases, bound_users }: &Traces) -> Result<()> {
    let (snapshot, classes) = (proposal.snapshot, proposal.resolved()?);
    let unmatched = snapshot.nodes.iter().filter(|node| node::decide(node, &classes).why == node::Why::NoMatch);
    let mut seen = BTreeSet::new();
    for id in unmatched.filter_map(|node| node.provider_id.as_deref()) {
        let is_new = seen.insert(id.split(['/', '.', '-']).next());
        let Some(vendor) = is_new.then(|| presets::by_provider_id(id)).transpose()?.flatten() else { continue };
        // Without a Lease there is no CCM, and the kubelets have set the providerIDs themselves.
        let has_spare_lease =
            leases.len() > proposal.classes.len() + snapshot.classes.iter().filter(|it| it.is_direct()).count();
        if has_spare_lease || leases.iter().any(|lease| lease.contains(&vendor.provider)) {
            let identities = vendor.hidden_identities(bound_users);
            add_direct(proposal, vendor, identities, "a CCM that has a Lease but no visible workload");
        }
    }
    Ok(())
}

/// Lets each CCM that initializes no Node delegate that duty, if exactly one CCM does only that for other clouds.
fn delegate(proposal: &mut Proposal<'_>, named: &[(String, &Ccm<'_>, Vendor)]) {
    let is_helper = |(_, ccm, vendor): &&(String, &Ccm<'_>, Vendor)| {
        let has_no_cloud = vendor.provider_ids.is_empty() && !vendor.has_bare_ids;
        vendor.instances
            && performs(&ccm.line, Duty::Initialize)
            && (has_no_cloud || !performs(&ccm.line, Duty::Lifecycle))
    };
    let helpers: Vec<_> = named.iter().filter(is_helper).map(|(name, ..)| name).collect();
    for (name, ccm, vendor) in named {
        if !vendor.instances || performs(&ccm.line, Duty::Initialize) || proposal.snapshot.classes.get(name).is_some() {
            continue;
        }
        let outcome = match helpers[..] {
            [helper] => {
                proposal
                    .edit(name, &json!({"nodes": {"delegations": [{"duty": Duty::Initialize, "className": helper}]}}));
                format!("The delegation to class {helper} is a guess, from that CCM's --controllers.")
            }
            _ => "Delegate Initialize to the class whose CCM does, or new Nodes stay tainted.".into(),
        };
        proposal.notes.push(format!("The CCM of class {name} initializes no Node. {outcome}"));
    }
}

pub(super) fn propose(proposal: &mut Proposal<'_>, workloads: &[Value], traces: &Traces) -> Result<()> {
    let (snapshot, mut named, mut adopted) = (proposal.snapshot, Vec::new(), Vec::new());
    let all = ccms(workloads, &snapshot.classes);
    let is_only_new = all.iter().filter(|ccm| ccm.class_in(&snapshot.classes).is_none()).count() == 1;
    for ccm in &all {
        let label = ccm.label();
        match (ccm.class_in(&snapshot.classes), ccm.vendor()?) {
            (Some(class), vendor) => named.extend(vendor.map(|vendor| (class.name.to_string(), ccm, vendor))),
            (None, None) => {
                proposal.has_unknown_ccm = true;
                proposal.notes.push(format!(
                    "{label} looks like a CCM of an unknown provider. Write its class yourself, or give its preset \
                     with --presets."
                ));
            }
            (None, Some(vendor)) if ccm.is_static() && !ccm.is_scoped() => {
                // Each control plane Node has a copy of the pod, and the first copy's class is for them all.
                if proposal.manager_hints.values().all(|hints| *hints != [&*vendor.provider]) {
                    let shared = ccm.identities().into_iter().skip(1);
                    let identities = vendor.hidden_identities(&traces.bound_users).into_iter().chain(shared).collect();
                    add_direct(proposal, vendor, identities, &format!("the static {label}"));
                }
            }
            (None, Some(vendor)) => {
                let name = proposal.free_name(&vendor.provider);
                let (patterns, may_lack_nodes) = provider_ids(proposal, &name, &vendor, is_only_new)?;
                let hints = ccm.line.program().into_iter().chain([&*vendor.provider]).map(Into::into).collect();
                proposal.add(&name, ccm.class_spec(&vendor, &patterns, &user(ccm.workload)), hints);
                // As the only CCM, one that asks no cloud has had every Node so far.
                if all.len() == 1 && vendor.instances && !vendor.discovers && vendor.provider_ids.is_empty() {
                    proposal.edit(&name, &json!({"nodes": {"match": [{"name": "*"}]}}));
                }
                adopted.push(Adopted { class: name.clone(), ccm, may_lack_nodes });
                if proposal.mode != Mode::Renaming {
                    proposal.notes.extend(vendor.caution.iter().map(|caution| format!("Class {name}: {caution}")));
                }
                named.push((name, ccm, vendor));
            }
        }
    }
    add_managed(proposal, traces)?;
    delegate(proposal, &named);
    gateways::propose(proposal, &adopted, &all)
}
