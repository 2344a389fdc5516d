//! Once a Node has its owner: which class may do what to it, and which others see it.

use metes_api::{ClassName, Duty, ForeignNodes};

use super::State;
use crate::{Class, Classes, rights::Rights};

/// The rights on a Node that `owner` has, which are its own but for what it delegates.
///
/// `in_doubt`: the Node may be another's, so nobody gets `Lifecycle`.
pub(super) fn of_owned(owner: &Class, in_doubt: bool) -> Vec<(ClassName, Rights)> {
    let initialises = owner.holder(Duty::Initialize);
    let deletes = Some(owner.holder(Duty::Lifecycle)).filter(|_| !in_doubt);
    let mut classes = vec![&owner.name, initialises, owner.holder(Duty::Lifecycle)];
    classes.sort();
    classes.dedup();
    let column = |class| match (class == initialises, Some(class) == deletes) {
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
    classes: &Classes,
) {
    let covers = |name: &String| name == "*" || owner.is_some_and(|owner| owner.as_str() == name);
    for class in classes.iter().filter(|_| state != State::Ignored) {
        let observes = class.spec.nodes.observe.as_ref().is_some_and(|observe| observe.classes.iter().any(covers));
        if observes && rights.iter().all(|(holder, _)| *holder != class.name) {
            rights.push((class.name.clone(), Rights::Observe));
        }
    }
    rights.sort();
}

/// Whether the Node must be kept out of a `Direct` CCM's backends with a stored label.
///
/// The one label holds for every such CCM, so a Node that one of them owns never gets it.
pub(super) fn is_excluded(state: State, owner: Option<&ClassName>, classes: &Classes) -> bool {
    let mut excluders =
        classes.iter().filter(|class| class.spec.services.foreign_nodes == ForeignNodes::Exclude).peekable();
    excluders.peek().is_some() && excluders.all(|class| state != State::Owned || Some(&class.name) != owner)
}
