//! What becomes unsafe once metes is gone.

use std::collections::BTreeSet;

use kube::ResourceExt;
use metes_api::{CloudClass, ConditionType, ControllerType, keys};
use metes_policy::{list, node::Stamp};
use serde::Serialize;

use crate::cluster::snapshot::Snapshot;

#[derive(Serialize)]
pub(super) struct Risk {
    /// Whether it takes `--force`.
    pub(super) blocks: bool,
    pub(super) message: String,
}

/// `unanswering`: the heartbeat Leases of the gateways that cannot acknowledge their stop.
pub(super) fn risks(snapshot: &Snapshot, protections: &[String], unanswering: &[String]) -> Vec<Risk> {
    let runs = |class: &&CloudClass| {
        class.spec.controller.kind == ControllerType::Direct || class.is(ConditionType::Connected)
    };
    let running: Vec<_> = snapshot.class_objects.iter().filter(runs).map(ResourceExt::name_any).collect();
    let gated: Vec<_> = snapshot
        .class_objects
        .iter()
        .filter(|class| class.is(ConditionType::Connected))
        .map(ResourceExt::name_any)
        .collect();
    let balanced: Vec<_> =
        snapshot.services.iter().filter(|service| service.stamp.is_some() && service.has_cleanup()).collect();
    let owners: BTreeSet<_> =
        balanced.iter().filter_map(|service| Some(service.stamp.as_ref()?.owner.as_str())).collect();
    // The one CCM that is left serves every unclassed Service, and knows only its own cloud's load balancers.
    let heir = running.first().map(String::as_str).or(owners.first().copied().filter(|_| owners.len() == 1));
    let leaks = balanced.iter().filter(|service| {
        service.finalizers.iter().any(|name| name == keys::CLEANUP_FINALIZER)
            || service.stamp.as_ref().is_some_and(|stamp| stamp.is_releasing() || Some(stamp.owner.as_str()) != heir)
    });
    let leaks: Vec<_> = leaks.map(|service| format!("{}/{}", service.namespace, service.name)).collect();
    let is_foreign = |owner: Option<&str>| heir.is_none_or(|heir| owner != Some(heir));
    let exposed = snapshot
        .nodes
        .iter()
        .filter(|node| is_foreign(Stamp::read(node.labels.iter()).owner.as_ref().map(|it| it.as_str())));
    let exposed: Vec<_> = exposed.map(|node| &node.name).collect();

    let risk = |applies: bool, blocks, message: String| applies.then_some(Risk { blocks, message });
    let found = [
        risk(
            running.len() > 1,
            true,
            format!(
                "The CCMs of {} still run (a Direct one is taken to), and would delete each other's Nodes. Stop all but one.",
                list(&running)
            ),
        ),
        risk(
            !leaks.is_empty(),
            true,
            format!(
                "The load balancers of {} would leak. Delete those Services, or assign them to the CCM that stays.",
                list(&leaks)
            ),
        ),
        risk(
            !unanswering.is_empty(),
            true,
            format!(
                "A gateway or native CCM of release 0.1 renews {}. It cannot confirm that it has stopped, and would have \
                 load balancers deleted if it missed the uninstall. Stop it or upgrade it.",
                list(unanswering)
            ),
        ),
        risk(
            !exposed.is_empty(),
            false,
            format!(
                "The CCM of {} could delete the Nodes {} whenever they are not Ready.",
                heir.unwrap_or("any class"),
                list(&exposed)
            ),
        ),
        risk(
            !gated.is_empty(),
            false,
            format!(
                "The gateways of {} stop serving. Start a CCM that stays without one: metes inject --undo",
                list(&gated)
            ),
        ),
        risk(!protections.is_empty(), false, format!("The policies {} of `metes protect` go too.", list(protections))),
    ];
    found.into_iter().flatten().collect()
}
