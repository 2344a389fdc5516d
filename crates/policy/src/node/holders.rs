//! The rights that each class gets on a Node, once the Node's owner is chosen.

use metes_api::{ClassName, Duty, ForeignNodes, Switch};

use super::{Stamp, State};
use crate::{
    Class, Classes,
    rights::{Action, Grant, Rights},
};

/// The rights on a Node of `owner`. The owner has them all, except for the duties that it delegates.
///
/// With `in_doubt`, the Node may belong to another class, so no class gets `Lifecycle`.
pub(super) fn of_owned(owner: &Class, in_doubt: bool) -> Vec<(ClassName, Rights)> {
    let initializes = owner.holder(Duty::Initialize);
    let deletes = Some(owner.holder(Duty::Lifecycle)).filter(|_| !in_doubt);
    let mut classes = vec![&owner.name, initializes, owner.holder(Duty::Lifecycle)];
    classes.sort();
    classes.dedup();
    let column = |class| match (class == initializes, Some(class) == deletes) {
        (true, true) => Rights::All,
        (true, false) => Rights::Initialize,
        (false, true) => Rights::Lifecycle,
        (false, false) => Rights::Observe,
    };
    classes.into_iter().map(|class| (class.clone(), column(class))).collect()
}

/// Adds the classes that observe the Node and have no other rights on it.
///
/// A class that is being deleted goes on observing, since its load balancers still need their backends.
pub(super) fn add_observers(
    rights: &mut Vec<(ClassName, Rights)>,
    state: State,
    owner: Option<&ClassName>,
    route_kept_by: Option<&ClassName>,
    classes: &Classes,
) {
    let owner = owner.map(|owner| classes.current_name(owner.as_str()));
    let covers = |name: &String| name == "*" || owner == Some(classes.current_name(name));
    for class in classes.iter().filter(|_| state != State::Ignored) {
        let observes = class.spec.nodes.observe.as_ref().is_some_and(|observe| observe.classes.iter().any(covers));
        if (observes || route_kept_by == Some(&class.name)) && rights.iter().all(|(holder, _)| *holder != class.name) {
            rights.push((class.name.clone(), Rights::Observe));
        }
    }
    rights.sort();
}

/// Whether the Node needs the label that keeps it out of a `Direct` CCM's load balancers.
///
/// The label affects every `Direct` CCM, so a Node that an excluding class owns never gets it.
pub(super) fn is_excluded(state: State, owner: Option<&ClassName>, classes: &Classes) -> bool {
    let mut excluders =
        classes.iter().filter(|class| class.spec.services.foreign_nodes == ForeignNodes::Exclude).peekable();
    excluders.peek().is_some() && excluders.all(|class| state != State::Owned || Some(&class.name) != owner)
}

/// Whether the Node has an owner, but no CCM may remove its shutdown taint.
pub(super) fn no_ccm_clears_shutdown(stamp: &Stamp, classes: &Classes) -> bool {
    let columns = Action::ClearShutdown.columns(Grant::Yes);
    let may_lift = |(class, rights): &(ClassName, Rights)| {
        columns.contains(rights) && classes.get(class.as_str()).is_some_and(Class::has_ccm)
    };
    stamp.owner.is_some() && !stamp.rights.iter().any(may_lift)
}

/// Whether no CCM manages the route to a Node of `owner`. A `Direct` CCM may manage routes whatever its class says.
pub(super) fn no_ccm_routes(state: State, owner: &Class) -> bool {
    state == State::Ignored
        || !owner.has_ccm()
        || (owner.is_scoped() && owner.spec.controller.routes == Switch::Disabled)
}
