//! Whether the classes' labels, taints and pins are in place.

use metes_api::{CloudClass, PINNED, PinReason};
use serde_json::json;

use super::{Cluster, Problem, patch_class, quoted};
use crate::{
    Class, Classes,
    node::{Decision, Node},
};

pub(super) fn disputes(classes: &Classes) -> impl Iterator<Item = Problem> {
    classes.disputes().iter().map(|dispute| {
        let fix = patch_class(&dispute.class, json!({"nodes": {"foreignLabels": {&dispute.key: null}}}));
        Problem::of_class(&dispute.class, "LabelConflict", dispute.to_string()).with_fix(fix)
    })
}

pub(super) fn of_class(object: &CloudClass, class: &Class) -> Vec<Problem> {
    let unpinned = object.condition_named(PINNED).filter(|it| it.status != "True");
    let unpinned = unpinned.map(|it| Problem::of_class(&class.name, &it.reason, &it.message));
    let withheld = class.withholds_foreign_labels().filter(|_| class.is_ready());
    let withheld =
        withheld.map(|message| Problem::of_class(&class.name, &PinReason::AddOnWithoutNode.to_string(), message));
    unpinned.into_iter().chain(withheld).collect()
}

/// A label or a taint to which somebody else has given another value than a class wants.
pub(super) fn overruled(decision: &Decision, node: &Node, cluster: &Cluster<'_>) -> Option<Problem> {
    let mut specs = cluster.classes.iter().map(|class| &class.spec.nodes);
    if specs.all(|it| it.labels.is_empty() && it.foreign_labels.is_empty() && it.taints.is_empty()) {
        return None;
    }
    let key = decision.upkeep(node, cluster.classes).overruled.into_iter().next()?;
    let kind = if key.contains(':') { "taint" } else { "label" };
    let message = format!(
        "A class wants the {kind} {key} on this Node with another value than the Node has. metes never changes a \
         {kind} that somebody else set. Remove the Node's {kind}, and metes sets the class's value."
    );
    let fix = format!("kubectl {kind} node {} {}", node.name, quoted(&format!("{key}-")));
    Some(Problem::new(node.reference(), "ValueOverruled", message).with_fix(fix))
}
