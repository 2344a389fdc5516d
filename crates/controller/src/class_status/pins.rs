//! The condition `Pinned`, and the add-ons that are kept off other Nodes.

use metes_api::{AddOn, PinReason};
use metes_policy::{Class, Classes, add_ons, node::Node};

use super::conditions::Assessment;
use crate::add_ons::Observation;

#[derive(Default)]
pub(crate) struct Pins {
    pub(super) in_force: Vec<AddOn>,
    /// `None` if the class has no add-ons.
    pub(super) condition: Option<Assessment>,
}

/// `None` until every add-on of the class has been read. `nodes` yields every Node.
pub(super) fn assess<'a, I: Iterator<Item = &'a Node>>(
    class: &Class,
    classes: &Classes,
    seen: &Observation,
    nodes: impl Fn() -> I,
) -> Option<Pins> {
    let (mut in_force, mut obstacles) = (Vec::new(), Vec::new());
    for add_on in &class.spec.add_ons {
        let unpinned = |cause: &str| (PinReason::AddOnNotPinned, format!("The add-on {add_on} is not pinned. {cause}"));
        let read = seen.workloads.get(add_on)?.as_ref();
        let read = read.map_err(|error| unpinned(&format!("The controller cannot read it: {error}")));
        let checked = read.and_then(|it| add_ons::check(add_on, it.as_ref(), class, classes, nodes()).map(|()| it));
        in_force.extend((checked.is_ok() || class.pinned.contains(add_on)).then(|| add_on.clone()));
        obstacles.extend(match checked {
            Ok(Some(placement)) if class.has_pin(add_on, placement) => None,
            Ok(_) => Some(unpinned(
                seen.obstacle.as_deref().unwrap_or("The API server has yet to load the admission policy."),
            )),
            Err(obstacle) => Some(obstacle),
        });
    }
    let condition = match obstacles.first() {
        Some((reason, _)) => Assessment::no(
            reason,
            obstacles.iter().map(|(_, message)| format!("{message:.1500}")).collect::<Vec<_>>().join(" "),
        ),
        None => Assessment::yes(PinReason::Pinned, "The class's add-ons run only on its Nodes."),
    };
    Some(Pins { in_force, condition: (!class.spec.add_ons.is_empty()).then_some(condition) })
}
