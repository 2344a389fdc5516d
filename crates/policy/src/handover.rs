//! Handovers and pauses: which class a former name means, and when an object must stay with its owner.
//!
//! A handover has three steps. First the new class lists the old one in `formerNames`, which stops the old CCM. Then the
//! Nodes change owner. The Services follow only once the new CCM has seen every Node, because that CCM would otherwise
//! remove backends and routes.

use std::collections::BTreeMap;

use metes_api::{ClassName, CloudClass, keys};

use crate::{Class, Classes};

/// Which objects of a replaced class go to its successor. Each step includes the earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// The Nodes, the duties on other classes' Nodes, and the identities that both classes list.
    Nodes,
    /// The Services, and the right to manage routes.
    Services,
}

impl Step {
    /// The value of the annotation [`keys::HANDOVER`].
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nodes => "Nodes",
            Self::Services => "Services",
        }
    }

    pub(crate) fn of(object: &CloudClass) -> Option<Self> {
        let value = object.metadata.annotations.as_ref()?.get(keys::HANDOVER)?;
        [Self::Nodes, Self::Services].into_iter().find(|step| step.as_str() == value)
    }
}

/// Why an object stays with its owner, although it would otherwise move.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Freeze {
    /// This class, which is the owner or the next owner, is paused.
    #[error("class {0} is paused, and nothing moves to or from a paused class")]
    Paused(ClassName),
    /// The owner is being handed over to this class.
    #[error("its owner is being handed over to class {0}")]
    Handover(ClassName),
}

/// The class that each former name now means. `objects` are oldest first.
pub(crate) fn successors(objects: &[&CloudClass]) -> BTreeMap<ClassName, ClassName> {
    let mut successors = BTreeMap::<ClassName, ClassName>::new();
    for object in objects {
        let Some(name) = object.metadata.name.as_deref().and_then(|name| name.parse::<ClassName>().ok()) else {
            continue;
        };
        for former in &object.spec.former_names {
            let current = successors.get(&name).unwrap_or(&name).clone();
            // The oldest class keeps a name, so that a copy of its manifest takes nothing from it.
            if *former != current && !successors.contains_key(former) {
                successors.values_mut().filter(|it| *it == former).for_each(|it| *it = current.clone());
                successors.insert(former.clone(), current);
            }
        }
    }
    successors
}

impl Class {
    /// Whether another class has replaced this one, so that its CCM must not run.
    pub fn is_replaced(&self) -> bool {
        self.successor.is_some() || self.handover.is_some()
    }
}

impl Classes {
    /// The class that has replaced the class `name`, which need not exist any more.
    pub fn successor(&self, name: &str) -> Option<&ClassName> {
        self.successors.get(name)
    }

    /// The class that `name` means today.
    pub fn current_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.successor(name).map_or(name, ClassName::as_str)
    }

    /// Whether `name` is the name of `class`, or one of the two has replaced the other.
    pub fn are_one(&self, class: &Class, name: &str) -> bool {
        self.current_name(class.name.as_str()) == self.current_name(name)
    }

    /// The class that `name` means on an object of `owner`. A former name of the owner never asks for a move.
    pub(crate) fn meaning<'a>(&'a self, name: &'a str, owner: Option<&ClassName>) -> &'a str {
        let owner = owner.and_then(|owner| self.get(owner.as_str()));
        let listing = owner.filter(|it| it.spec.former_names.iter().any(|former| former.as_str() == name));
        self.current_name(listing.map_or(name, |owner| owner.name.as_str()))
    }

    /// The class that takes over from `name`, if the handover has reached `step`. A class that is gone has finished it.
    pub(crate) fn heir(&self, name: &ClassName, step: Step) -> Option<&ClassName> {
        let successor = self.successor(name.as_str())?;
        let has_reached = self.get(name.as_str()).is_none_or(|class| class.handover >= Some(step));
        (has_reached && self.paused_among([name, successor]).is_none()).then_some(successor)
    }

    /// The first of these classes that is paused.
    pub fn paused_among<'a>(&self, names: impl IntoIterator<Item = &'a ClassName>) -> Option<&ClassName> {
        let mut classes = names.into_iter().filter_map(|name| self.get(name.as_str()));
        classes.find(|class| class.paused.is_some()).map(|class| &class.name)
    }

    /// Why no object may go from `owner` to `next` now, if anything prevents that.
    pub(crate) fn freeze(&self, owner: &ClassName, next: Option<&ClassName>) -> Option<Freeze> {
        let paused = self.paused_among(std::iter::once(owner).chain(next)).cloned().map(Freeze::Paused);
        paused.or_else(|| self.successor(owner.as_str()).cloned().map(Freeze::Handover))
    }

    /// Whether a handover to `name` is waiting for that class's CCM to see its new Nodes.
    pub fn is_receiving_nodes(&self, name: &ClassName) -> bool {
        self.iter().any(|class| class.successor.as_ref() == Some(name) && class.handover == Some(Step::Nodes))
    }
}
