//! The outcome of the steps that give a Service its owner.

use metes_api::{ClassName, keys};

use super::{OWED_LIMIT, Phase, Service, Stamp, distinct};
use crate::{Classes, Ineligible};

/// What should be on a Service, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The stamp that it should have.
    pub stamp: Option<Stamp>,
    /// The step that decided.
    pub why: Why,
    /// Whether its owner is `Direct`, and so removes its finalizers with no gateway to tell that from a loss.
    pub(super) direct: bool,
}

/// The step that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    /// It needs no load balancer, and has none to clean up.
    NoLoadBalancer,
    /// Step 1: it had this owner.
    Kept,
    /// Step 1: its owner condition was lost, and its label names this owner.
    Restored,
    /// Step 1: its label names this former owner, which cannot have it now.
    NotRestored(ClassName, Ineligible),
    /// Step 1: it is being deleted, and this owner has no CCM any more to delete its load balancer.
    Abandoned(ClassName),
    /// Step 1: its owner's class is gone.
    OwnerMissing,
    /// Step 1: its owner lets go, for this class or `loadBalancerClass`.
    Moving(Box<str>),
    /// Step 1: its owner is a trial that has ended.
    TrialEnded,
    /// Steps 1 to 3: it names this class, which cannot have it.
    Refused(Box<str>, Ineligible),
    /// Step 2: its `loadBalancerClass`.
    Classed,
    /// Step 2: its `loadBalancerClass` is no class's.
    Foreign,
    /// Step 3: its label.
    Labelled,
    /// Step 4: it has a load balancer from before. The rules of these classes match it.
    Preexisting(Vec<ClassName>),
    /// Step 4: this class adopts the existing load balancers that its rules match.
    Adopted,
    /// Steps 2 to 5: it names the load balancer of another class's Service.
    Copy {
        /// The key of the annotation that both have.
        annotation: Box<str>,
        /// The other Service, as the commands name it.
        original: Box<str>,
    },
    /// Step 5: the class whose rules match it best takes nothing new for now.
    Waiting(ClassName, Ineligible),
    /// Step 5: this class's rules.
    Matched,
    /// Step 5, or in place of steps 3 to 5 for a `Direct` class: the default class.
    Default,
    /// Steps 2 and 5: these classes have an equal case.
    Tie(Vec<ClassName>),
    /// Step 5: no rule matches, and there is no default.
    NoMatch,
}

impl Decision {
    pub(super) fn nobody(why: Why) -> Self {
        Self { stamp: None, why, direct: false }
    }

    /// Where the Service stands, in a word.
    pub fn state(&self) -> &'static str {
        match (&self.stamp, &self.why) {
            (Some(stamp), _) => stamp.state(),
            (None, Why::Foreign) => "Foreign",
            (None, Why::NoLoadBalancer | Why::Abandoned(_)) => "Released",
            (None, _) => "Unclaimed",
        }
    }

    /// The classes of which one may have made the load balancer of this Service, which has no owner.
    pub fn possible_makers(&self, service: &Service) -> &[ClassName] {
        match &self.why {
            Why::Preexisting(classes) | Why::Tie(classes) if service.has_cleanup() => classes,
            _ => &[],
        }
    }

    /// `service` as it should be stored: with both records of its owner, and with its owner's finalizers.
    pub fn applied_to(&self, service: &Service, classes: &Classes) -> Service {
        let mut next = Service { stamp: self.stamp.clone(), owed: Vec::new(), is_garbled: false, ..service.clone() };
        let keeps_label = match &self.stamp {
            Some(_) => false,
            None => matches!(self.why, Why::NotRestored(..)) || (service.wants_load_balancer() && service.is_copy()),
        };
        if let Some(key) = classes.key().filter(|_| !keeps_label) {
            let owner = self.stamp.as_ref().filter(|stamp| stamp.phase != Phase::CleanedUp).map(|stamp| &stamp.owner);
            next.labels = service.labels_with_owner(owner.map(|owner| service.owner_label(owner, key)).as_ref());
        }
        // The approval lasts until the new load balancer is there, since a label alone moves a Service that has none.
        let has_arrived = |class: &mut ClassName| {
            service.has_address && service.stamp.as_ref().is_some_and(|it| it.owner == *class && !it.is_releasing())
        };
        next.approved.take_if(|class| !service.wants_load_balancer() || has_arrived(class));
        let is_deleted_copy = service.terminating && matches!(self.why, Why::Copy { .. });
        if is_deleted_copy || matches!(self.why, Why::Abandoned(_)) {
            next.finalizers.retain(|name| !service.is_cleanup(name));
        }
        if self.stamp.is_some() {
            // While a Service wants its load balancer, the library never removes the stock finalizer. Vendors may theirs.
            let is_wanted = service.wants_load_balancer() && service.class.is_none();
            let tracked =
                service.cleanup().filter(|name| !self.direct || (is_wanted && *name == keys::STOCK_FINALIZER));
            let stored = service.stored_name(keys::STOCK_FINALIZER);
            let stored =
                |name: &str| if name == keys::STOCK_FINALIZER && !self.direct { stored } else { name }.to_owned();
            let mut owed: Vec<_> = tracked.map(|name| stored(name)).collect();
            // A releasing owner is always shown a finalizer. Storing it too makes a deletion of the Service wait for that owner.
            if owed.is_empty() && self.stamp.as_ref().is_some_and(|stamp| stamp.phase == Phase::Releasing) {
                owed.push(stored(keys::STOCK_FINALIZER));
            }
            next.owed = distinct(owed.iter().map(String::as_str));
            next.owed.truncate(OWED_LIMIT);
            if !service.terminating {
                next.finalizers = service.finalizers.iter().map(|name| stored(name)).collect();
                let lost: Vec<_> = next.owed.iter().filter(|owed| !next.finalizers.contains(owed)).cloned().collect();
                next.finalizers.extend(lost);
            }
        }
        next
    }
}
