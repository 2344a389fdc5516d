//! Finds a vendor's add-ons on Nodes that are not in that vendor's cloud.

use anyhow::Result;
use metes_policy::{
    Class, Classes, add_ons,
    findings::{Problem, patch_class},
    list,
    node::{Node, Stamp},
    placement::Placement,
};
use serde_json::{Value, json};

use crate::launch::{
    presets::{self, Vendor},
    workload::{as_add_on, label, pod_spec},
};

fn owner<'a>(node: &Node, classes: &'a Classes) -> Option<&'a Class> {
    classes.get(Stamp::read(node.labels.iter()).owner?.as_str())
}

fn is_of(vendor: &Vendor, node: &Node, classes: &Classes) -> bool {
    node.provider_id.as_deref().is_some_and(|id| vendor.writes(id))
        || owner(node, classes).is_some_and(|class| class.spec.controller.provider.as_ref() == Some(&vendor.provider))
}

fn stray(workload: &Value, vendor: &Vendor, nodes: &[Node], classes: &Classes) -> Option<Problem> {
    let (placement, add_on) = (Placement::read(pod_spec(workload)), as_add_on(workload)?);
    // Until a Node is initialized, nobody may know which cloud it is in.
    let running = nodes.iter().filter(|node| !node.uninitialized && placement.fits(node));
    let (own, foreign): (Vec<_>, Vec<_>) = running.partition(|node| is_of(vendor, node, classes));
    // The class's condition Pinned says why an add-on that it lists is not pinned.
    if own.is_empty() || foreign.is_empty() || classes.iter().any(|class| class.spec.add_ons.contains(&add_on)) {
        return None;
    }
    let first = owner(own[0], classes);
    let class =
        first.filter(|first| own.iter().all(|node| owner(node, classes).is_some_and(|it| it.name == first.name)));
    let fix = class.map(|class| {
        let mut labels = vendor.foreign_labels.clone();
        labels.retain(|key, _| placement.reads(key) && !class.spec.nodes.foreign_labels.contains_key(key));
        // An opt-out label restarts no pod, and works for a managed add-on too.
        match labels.is_empty() {
            true => patch_class(
                &class.name,
                json!({"addOns": class.spec.add_ons.iter().chain([&add_on]).collect::<Vec<_>>()}),
            ),
            false => patch_class(&class.name, json!({"nodes": {"foreignLabels": labels}})),
        }
    });
    let message = format!(
        "This add-on works only on the machines of {}, but also runs on {}, where it is likely to crash. List it in \
         spec.addOns of its class, or put its opt-out label into spec.nodes.foreignLabels.",
        vendor.provider,
        list(foreign.iter().map(|node| node.reference()))
    );
    Some(Problem::new(label(workload), "AddOnOnForeignNode", message).with_fix(fix).in_class(class.map(|it| &it.name)))
}

/// A class may have no Node for a while, so only a class that does not exist is reported.
fn pinned_to_nothing(workload: &Value, classes: &Classes) -> Option<Problem> {
    let message = add_ons::unknown_class(&as_add_on(workload)?, &Placement::read(pod_spec(workload)), classes)?;
    Some(Problem::new(label(workload), "UnknownClass", message))
}

pub(super) fn check(workloads: &[Value], nodes: &[Node], classes: &Classes) -> Result<Vec<Problem>> {
    let vendors = presets::all()?;
    let of_workload = |workload| stray(workload, vendors.iter().find(|it| it.has_add_on(workload))?, nodes, classes);
    Ok(workloads.iter().filter_map(|it| pinned_to_nothing(it, classes).or_else(|| of_workload(it))).collect())
}
