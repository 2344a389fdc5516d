//! Proposes an owner for each running Node and load balancer that the classes' rules leave without one.

use std::collections::BTreeMap;

use anyhow::Result;
use metes_policy::{list, node, service};
use serde_json::json;

use super::{Mode, Proposal};
use crate::{cluster::Writers, install::manifest};

const NO_CLOUD: &str = "on-premises";
/// The placeholder for a class that the user must fill in.
const UNKNOWN: &str = "CLASS";
const OBJECTS_PER_COMMAND: usize = 50;

pub(super) fn assign(proposal: &mut Proposal<'_>, writers: &Writers) -> Result<()> {
    let snapshot = proposal.snapshot;
    // If there is only one CCM, it has served every Service so far, so its class becomes the default.
    let has_one_ccm = proposal.manager_hints.len() == 1
        && !proposal.has_unknown_ccm
        && snapshot.classes.iter().all(|it| !it.has_ccm());
    let only_class = proposal.manager_hints.keys().next().filter(|_| has_one_ccm).cloned();
    if let Some(class) = &only_class {
        proposal.edit(class, &json!({"services": {"default": true}}));
    } else if !proposal.manager_hints.is_empty() && snapshot.classes.iter().all(|it| !it.spec.services.default) {
        let note = "No class is the default, so a new Service gets a load balancer only if it asks for a class. After \
                    the existing Services have their owners, set services.default: true in one class.";
        proposal.notes.push(note.into());
    }

    let (classes, mut wanted) = (proposal.resolved()?, BTreeMap::<String, Vec<String>>::new());
    for class in classes.iter() {
        let Some(conflict) = &class.conflict else { continue };
        let remedy = if proposal.mode == Mode::Renaming { " `metes inject` does that for you." } else { "" };
        proposal.notes.push(format!("Class {}: {conflict}.{remedy}", class.name));
    }
    let no_cloud = proposal.free_name(NO_CLOUD);
    for node in &snapshot.nodes {
        let decision = node::decide(node, &classes);
        let has_bare_id = node.provider_id.as_deref().is_some_and(|id| !id.contains("://"));
        let class = match (&decision.why, &proposal.classes_with_bare_ids[..]) {
            (node::Why::NoMatch, _) if node.uninitialized => continue,
            (node::Why::NoMatch, [class]) if has_bare_id => class,
            (node::Why::NoMatch, [_, _, ..]) if has_bare_id => UNKNOWN,
            (node::Why::NoMatch, _) => &no_cloud,
            (node::Why::Tie(_), _) => UNKNOWN,
            _ if decision.doubt.is_some() => UNKNOWN,
            _ => continue,
        };
        wanted.entry(class.into()).or_default().push(format!("node/{}", node.name));
    }
    if wanted.contains_key(&no_cloud) {
        proposal.classes.push(manifest::class(&no_cloud, json!({"controller": {"type": "None"}})));
    }
    for service in &snapshot.services {
        let decision = service::decide(service, snapshot.namespace_of(service), &classes);
        // An address without a cleanup finalizer was not written by a CCM.
        if matches!(decision.why, service::Why::Preexisting(_)) && service.has_cleanup() {
            let key = service.key();
            let wrote = |hint: &String| writers.get(&key).is_some_and(|manager| manager.contains(hint));
            let served: Vec<_> = proposal.manager_hints.iter().filter(|(_, hints)| hints.iter().any(wrote)).collect();
            let class = match (&only_class, &served[..]) {
                (Some(class), _) | (None, &[(class, _)]) => class.clone(),
                _ => UNKNOWN.into(),
            };
            wanted.entry(class).or_default().push(format!("service/{key}"));
        }
    }

    let mut commands = Vec::new();
    for (class, objects) in wanted {
        if class == UNKNOWN {
            let objects = list(&objects);
            proposal.notes.push(format!(
                "Cannot tell which CCM has served {objects}. Replace {UNKNOWN} below with that CCM's class."
            ));
        }
        commands.extend(
            objects.chunks(OBJECTS_PER_COMMAND).map(|chunk| format!("metes assign {} {class}", chunk.join(" "))),
        );
    }
    // Each object needs its owner before a CCM restarts behind its gateway.
    proposal.commands.splice(..0, commands);
    Ok(())
}
