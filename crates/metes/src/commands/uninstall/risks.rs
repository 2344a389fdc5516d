//! Works out what becomes unsafe once metes is uninstalled.

use std::collections::BTreeSet;

use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, ConditionType, ControllerType};
use metes_policy::{list, node::Stamp};
use serde::Serialize;

use crate::cluster::Snapshot;

#[derive(Serialize)]
pub(super) struct Risk {
    /// Whether `uninstall` stops unless it is given `--force`.
    pub(super) blocks: bool,
    pub(super) message: String,
}

/// `legacy` has the heartbeat Leases of gateways from release 0.1, which cannot confirm that they have stopped.
/// `bindings` has the user's own ClusterRoleBindings to `metes:ccm`.
pub(super) fn risks(snapshot: &Snapshot, protections: &[String], legacy: &[String], bindings: &[String]) -> Vec<Risk> {
    let runs = |class: &&CloudClass| {
        class.spec.controller.kind == ControllerType::Direct || class.is(ConditionType::Connected)
    };
    let running: Vec<_> = snapshot.class_objects.iter().filter(runs).map(ResourceExt::name_any).collect();
    let connected = snapshot.class_objects.iter().filter(|class| class.is(ConditionType::Connected));
    let connected: Vec<_> = connected.map(ResourceExt::name_any).collect();
    let balanced: Vec<_> =
        snapshot.services.iter().filter(|service| service.stamp.is_some() && service.has_cleanup()).collect();
    let owners: BTreeSet<_> =
        balanced.iter().filter_map(|service| Some(service.stamp.as_ref()?.owner.as_str())).collect();
    // The one remaining CCM will serve every unclassed Service, but knows only its own cloud's load balancers.
    let remaining = running.first().map(String::as_str).or(owners.first().copied().filter(|_| owners.len() == 1));
    let is_kept = |owner: &ClassName| remaining == Some(owner.as_str());
    let leaks = balanced.iter().filter(|service| {
        service.finalizers.iter().any(|name| metes_policy::service::is_renamed(name))
            || service.stamp.as_ref().is_some_and(|stamp| stamp.is_releasing() || !is_kept(&stamp.owner))
    });
    let leaks: Vec<_> = leaks.map(|service| service.key()).collect();
    let exposed = snapshot.nodes.iter().filter(|node| !Stamp::read(node.labels.iter()).owner.iter().any(is_kept));
    let exposed: Vec<_> = exposed.map(|node| &node.name).collect();

    let mut found = Vec::new();
    let mut block = |message| found.push(Risk { blocks: true, message });
    if running.len() > 1 {
        block(format!(
            "The CCMs of {} are still running, and would delete each other's Nodes. Stop all but one. metes cannot \
             check the CCM of a Direct class, and counts it as running.",
            list(&running)
        ));
    }
    if !leaks.is_empty() {
        block(format!(
            "The load balancers of {} would leak. Delete those Services, or assign them to the CCM that keeps running.",
            list(leaks)
        ));
    }
    if !legacy.is_empty() {
        block(format!(
            "A gateway or native CCM of release 0.1 is still running ({}). That release cannot confirm that it has \
             stopped, and could delete load balancers once the stamps are gone. Stop that process, or upgrade it.",
            list(legacy)
        ));
    }
    let mut note = |message| found.push(Risk { blocks: false, message });
    if !exposed.is_empty() {
        let class = remaining.unwrap_or("any class");
        note(format!("The CCM of {class} could delete the Nodes {} whenever they are not Ready.", list(exposed)));
    }
    if !connected.is_empty() {
        note(format!(
            "The gateways of {} will stop serving. Afterwards, delete their workloads, and apply the vendor's own \
             manifest for the CCM that stays. `metes inject --undo` prints that manifest.",
            list(connected)
        ));
    }
    let marked = snapshot.nodes.iter().filter(|node| !node.without_upkeep().is_empty()).map(|node| &node.name);
    if marked.clone().next().is_some() {
        note(format!(
            "The Nodes {} will lose the labels, taints and mesh addresses that the classes kept on them. Pinned \
             add-ons keep their pods, and can then run on every Node.",
            list(marked)
        ));
    }
    let companions: Vec<_> = snapshot.classes.iter().flat_map(|class| &class.companions).collect();
    if !companions.is_empty() {
        note(format!(
            "The companions {} stop working until you restart them without their gateways.",
            list(companions)
        ));
    }
    if !protections.is_empty() {
        note(format!("The admission policies {} from `metes protect` will be deleted too.", list(protections)));
    }
    if !bindings.is_empty() {
        note(format!(
            "The ClusterRole metes:ccm will be deleted, but your ClusterRoleBindings {} refer to it. Delete them \
             afterwards, or they take effect again when metes is next installed.",
            list(bindings)
        ));
    }
    found
}
