//! A Node's stamp, to and from its labels.

use std::collections::BTreeMap;

use metes_api::{ClassName, keys};

use crate::{Labels, rights::Rights};

/// A Node's ownership state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// One class owns the Node.
    Owned,
    /// The Node is offered for discovery.
    Pending,
    /// No class owns the Node, and it is offered to none.
    Unclaimed,
    /// A label hides the Node from every class.
    Ignored,
}

impl State {
    /// The value of the state label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Owned => "Owned",
            Self::Pending => "Pending",
            Self::Unclaimed => "Unclaimed",
            Self::Ignored => "Ignored",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        [Self::Owned, Self::Pending, Self::Unclaimed, Self::Ignored].into_iter().find(|state| state.as_str() == text)
    }
}

/// What a Node's labels say about its owner and each class's rights.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// `None` until the controller has seen the Node.
    pub state: Option<State>,
    /// The owner, which the Node keeps while it is ignored.
    pub owner: Option<ClassName>,
    /// The first class to initialize the Node.
    pub claimed_by: Option<ClassName>,
    /// The classes that see the Node, sorted by name, with their rights.
    pub rights: Vec<(ClassName, Rights)>,
    /// Another class whose `routeCIDRs` contain the Node's pod CIDR.
    pub route_kept_by: Option<ClassName>,
}

impl Stamp {
    /// Reads the stamp. A label with a value that metes does not write counts as absent.
    pub fn read<'a>(labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut stamp = Self::default();
        for (key, value) in labels {
            match key {
                keys::STATE => stamp.state = State::parse(value),
                keys::OWNER => stamp.owner = value.parse().ok(),
                keys::CLAIMED_BY => stamp.claimed_by = value.parse().ok(),
                keys::ROUTE_KEPT_BY => stamp.route_kept_by = value.parse().ok(),
                _ => {
                    let class = key.strip_prefix(keys::RIGHTS_PREFIX).and_then(|class| class.parse().ok());
                    stamp.rights.extend(class.and_then(|class| Some((class, Rights::parse(value)?))));
                }
            }
        }
        stamp.rights.sort();
        stamp
    }

    /// Replaces each class for which `heir` gives another. An heir that already has rights keeps the greater ones.
    pub(super) fn rename(&mut self, heir: impl Fn(&ClassName) -> Option<ClassName>) {
        let holders = self.rights.iter_mut().map(|(class, _)| class);
        for class in self.owner.iter_mut().chain(&mut self.claimed_by).chain(holders) {
            if let Some(heir) = heir(class) {
                *class = heir;
            }
        }
        self.rights.sort();
        self.rights.dedup_by(|later, first| later.0 == first.0);
    }

    /// The Node's state, as `metes status` and the metrics name it.
    pub fn state_name(&self) -> &'static str {
        self.state.map_or(crate::UNSTAMPED, State::as_str)
    }

    /// What `class` may do.
    pub fn rights_of(&self, class: &ClassName) -> Option<Rights> {
        self.rights.iter().find_map(|(holder, rights)| (holder == class).then_some(*rights))
    }

    /// Whether `class` owns the Node, and the Node is not ignored.
    pub fn is_owned_by(&self, class: &ClassName) -> bool {
        self.state == Some(State::Owned) && self.owner.as_ref() == Some(class)
    }

    /// Whether the Node's owner is certain, so that some class may delete the Node.
    pub fn is_settled(&self) -> bool {
        self.rights.iter().any(|(_, rights)| matches!(rights, Rights::All | Rights::Lifecycle))
    }

    /// Whether the controller could have written this stamp. If not, one of its labels was removed or overwritten.
    pub(super) fn is_complete(&self) -> bool {
        let count = |wanted: &[Rights]| self.rights.iter().filter(|(_, rights)| wanted.contains(rights)).count();
        let (observers, claims) = (count(&[Rights::Observe]), count(&[Rights::Claim]));
        match (self.state, &self.owner) {
            (Some(State::Owned), Some(owner)) => {
                self.rights_of(owner).is_some() && claims == 0 && count(&[Rights::All, Rights::Lifecycle]) <= 1
            }
            (Some(State::Pending), None) => claims > 0 && claims + observers == self.rights.len(),
            (Some(State::Unclaimed), None) => observers == self.rights.len(),
            (Some(State::Ignored), _) => self.rights.is_empty(),
            _ => false,
        }
    }

    /// The label changes that make `labels` hold exactly this stamp. `None` removes a label.
    pub fn changes(&self, labels: &Labels) -> BTreeMap<String, Option<String>> {
        let mut changes: BTreeMap<_, _> = labels
            .iter()
            .filter(|(key, _)| key.starts_with(keys::RIGHTS_PREFIX))
            .map(|(key, _)| (key.to_owned(), None))
            .collect();
        changes.extend(self.rights.iter().map(|(class, rights)| (keys::rights(class), Some(rights.as_str().into()))));
        changes.insert(keys::STATE.into(), self.state.map(|state| state.as_str().into()));
        changes.insert(keys::OWNER.into(), self.owner.as_ref().map(ToString::to_string));
        changes.insert(keys::CLAIMED_BY.into(), self.claimed_by.as_ref().map(ToString::to_string));
        changes.insert(keys::ROUTE_KEPT_BY.into(), self.route_kept_by.as_ref().map(ToString::to_string));
        let only = if let [(only, _)] = &self.rights[..] { Some(only.to_string()) } else { None };
        changes.insert(keys::SEEN_ONLY_BY.into(), only);
        changes.retain(|key, value| labels.get(key) != value.as_deref());
        changes
    }
}
