//! The two pins that keep a workload on one class's Nodes. Both admit a Node that metes has not labeled.
//!
//! The pin of `addOns` only says "not on a Node with this workload's label", and the controller decides which Nodes get
//! that label. So the pod template need not change, and no pod restarts, when the class is renamed or metes is removed.
//! The pin of `inject --add-on` must work without an entry in the class, so it names the class.

use metes_api::{AddOn, ClassName, PinReason, keys};
use serde_json::{Value, json};

use crate::{
    Class, Classes, list,
    node::{Node, State},
    placement::Placement,
    stable_hash,
};

/// The key of the Node label that keeps `add_on` off a Node.
pub fn label(add_on: &AddOn) -> String {
    format!("{}{:.50}-{:08x}", keys::NO_ADD_ON_PREFIX, add_on.name, stable_hash(&add_on.to_string()) >> 32)
}

/// The key of the label of the Nodes that count as those of `class`, although another class owns them.
pub(crate) fn also_of(class: &str) -> String {
    format!("{}{class}", keys::ALSO_OF_PREFIX)
}

/// Stands for every class in [`also_of`]. An `Unclaimed` Node with a providerID gets that label, because the class of
/// its cloud may not have been created yet.
pub(crate) const ANY_CLASS: &str = "ANY";

/// The pin of `inject --add-on`: a Node must meet all the requirements of any one entry.
pub fn class_pin(class: &ClassName) -> [Vec<Value>; 4] {
    let unowned = [State::Pending, State::Unclaimed, State::Ignored].map(State::as_str);
    [
        vec![json!({"key": keys::OWNER, "operator": "In", "values": [class]})],
        vec![json!({"key": also_of(class.as_str()), "operator": "Exists"})],
        vec![json!({"key": also_of(ANY_CLASS), "operator": "Exists"})],
        vec![
            json!({"key": keys::OWNER, "operator": "DoesNotExist"}),
            json!({"key": keys::STATE, "operator": "NotIn", "values": unowned}),
        ],
    ]
}

/// The class that the pin of `inject --add-on` names, if the workload has that pin.
pub fn injected_class(placement: &Placement) -> Option<&str> {
    placement.keys().filter_map(|key| key.strip_prefix(keys::ALSO_OF_PREFIX)).find(|name| *name != ANY_CLASS)
}

/// A message, if the pin of `inject --add-on` names a class that does not exist.
pub fn unknown_class(add_on: &AddOn, placement: &Placement, classes: &Classes) -> Option<String> {
    let name = injected_class(placement)?;
    classes.get(classes.current_name(name)).is_none().then(|| {
        format!(
            "The add-on {add_on} is pinned to class {name}, which does not exist, so it runs on no class's Nodes. \
             Create that class, or run `metes inject --add-on` again with the right --class."
        )
    })
}

/// A message, if the pin of `inject --add-on` leaves `add_on` with none of `nodes`, which have their stamps.
pub fn without_node(add_on: &AddOn, placement: &Placement, nodes: &[Node]) -> Option<String> {
    let name = injected_class(placement)?;
    nodes.iter().all(|node| !placement.fits(node)).then(|| {
        format!(
            "The add-on {add_on} is pinned to class {name}, and can run on no Node. Add a Node to the class, or \
             change the workload's nodeSelector, affinity or tolerations."
        )
    })
}

impl Class {
    /// Whether a workload with this placement has one of the two pins for this class.
    pub fn has_pin(&self, add_on: &AddOn, placement: &Placement) -> bool {
        let mut names = self.spec.former_names.iter().chain([&self.name]);
        placement.reads(&label(add_on)) || names.any(|name| placement.reads(&also_of(name.as_str())))
    }
}

/// Why an add-on is not kept off other Nodes.
pub type Obstacle = (PinReason, String);

/// Decides whether `add_on` may be kept off the Nodes that are not those of `class`. `placement` is `None` if the
/// workload does not exist. `nodes` yields every Node with its stamp.
pub fn check<'a>(
    add_on: &AddOn,
    placement: Option<&Placement>,
    class: &Class,
    classes: &Classes,
    nodes: impl Iterator<Item = &'a Node>,
) -> Result<(), Obstacle> {
    let (name, is_in_force) = (&class.name, class.pinned.contains(add_on));
    let rivals = classes.iter().filter(|it| it.spec.add_ons.contains(add_on) && !classes.are_one(it, name.as_str()));
    let rivals: Vec<_> = rivals.map(|it| &it.name).collect();
    if !rivals.is_empty() && !is_in_force {
        let message = format!(
            "Class {name} does not pin {add_on}, because class {} lists it too. A workload can belong to only one \
             class: remove it from one spec.addOns, and install a second copy for the other class.",
            list(rivals)
        );
        return Err((PinReason::AddOnConflict, message));
    }
    let Some(placement) = placement else {
        let message = format!(
            "The add-on {add_on} of class {name} does not exist. Install it, or correct its kind, namespace and name \
             in spec.addOns."
        );
        return Err((PinReason::AddOnMissing, message));
    };
    // A pin stays in force even if the class has lost its Nodes since.
    if is_in_force {
        return Ok(());
    }
    let mut other = None;
    for node in nodes.filter(|node| placement.fits(node)) {
        if node.home(classes).is_some_and(|home| classes.are_one(class, home)) {
            return Ok(());
        }
        other = other.or(Some(&node.name));
    }
    other.map_or(Ok(()), |other| {
        let message = format!(
            "Class {name} does not pin {add_on}, because the pin would leave that workload with no Node. It can run \
             on Node {other}, but on no Node of the class. Add a Node to the class, or change the workload's \
             nodeSelector, affinity or tolerations."
        );
        Err((PinReason::AddOnWithoutNode, message))
    })
}
