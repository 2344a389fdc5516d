//! The result of choosing a Service's owner.

use metes_api::{ClassName, keys};

use super::{CLEANUP_FINALIZERS, COMPANION_FINALIZER, OWED_LIMIT, Phase, Service, Stamp, distinct};
use crate::{Classes, Ineligible, handover::Freeze};

/// What should be on a Service, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The stamp that the Service should have.
    pub stamp: Option<Stamp>,
    /// The step that decided.
    pub why: Why,
    /// Whether the owner is `Direct`. Without a gateway, a finalizer that the CCM removed looks like a lost one.
    pub(super) direct: bool,
}

/// The step that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    /// The Service needs no load balancer, and has none to clean up.
    NoLoadBalancer,
    /// Step 1: the Service keeps its owner.
    Kept,
    /// Step 1: the owner condition was lost, and the owner label names the owner.
    Restored,
    /// Step 1: the owner label names this former owner, which cannot own the Service now.
    NotRestored(ClassName, Ineligible),
    /// Step 1: the load balancer is due for deletion, but this owner no longer has a CCM to delete it.
    Abandoned(ClassName),
    /// Step 1: the owner's CloudClass no longer exists.
    OwnerMissing,
    /// Step 1: the owner is releasing the Service to this class or `loadBalancerClass`.
    Moving(Box<str>),
    /// Step 1: the Service has passed from this class to the class that replaces it, with its load balancer.
    HandedOver(ClassName),
    /// Step 1: the Service must stay with its owner for now.
    Held(Freeze),
    /// Step 1: the owner is a trial that has ended.
    TrialEnded,
    /// Steps 1 to 3: the Service requests this class, which cannot own it.
    Refused(Box<str>, Ineligible),
    /// Step 2: the `loadBalancerClass` selects the owner.
    Classed,
    /// Step 2: the `loadBalancerClass` belongs to no class.
    Foreign,
    /// Step 3: the class label, or an approved move, names the owner.
    Labeled,
    /// Step 4: the Service had a load balancer before it had an owner. The rules of these classes match it.
    Preexisting(Vec<ClassName>),
    /// Step 4: the owner adopts the existing load balancers that its rules match.
    Adopted,
    /// Steps 2 to 5: an annotation names the load balancer of another class's Service.
    Copy {
        /// The key of the annotation that both Services have.
        annotation: Box<str>,
        /// The other Service, as `service/NAMESPACE/NAME`.
        original: Box<str>,
    },
    /// Step 5: the class whose rules match best takes no new Services for now.
    Waiting(ClassName, Ineligible),
    /// Step 5: the owner's rules match best.
    Matched,
    /// Step 5, or in place of steps 3 to 5 for a `Direct` class: the default class.
    Default,
    /// Steps 2 and 5: these classes match equally.
    Tie(Vec<ClassName>),
    /// Step 5: no rule matches, and there is no default.
    NoMatch,
}

impl Decision {
    pub(super) fn nobody(why: Why) -> Self {
        Self { stamp: None, why, direct: false }
    }

    /// The Service's ownership state.
    pub fn state(&self) -> &'static str {
        match (&self.stamp, &self.why) {
            (Some(stamp), _) => stamp.state(),
            (None, Why::Foreign) => "Foreign",
            (None, Why::NoLoadBalancer | Why::Abandoned(_)) => "Released",
            (None, _) => "Unclaimed",
        }
    }

    /// The classes that may have created the load balancer of this unowned Service.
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
        // The approval lasts until the new load balancer exists, because a label alone can move a Service without one.
        let has_arrived = |class: &mut ClassName| {
            let is_there = |it: &Stamp| it.owner.as_str() == classes.current_name(class.as_str()) && !it.is_releasing();
            service.has_address && service.stamp.as_ref().is_some_and(is_there)
        };
        next.approved.take_if(|class| !service.wants_load_balancer() || has_arrived(class));
        let is_deleted_copy = service.terminating && matches!(self.why, Why::Copy { .. });
        if is_deleted_copy || matches!(self.why, Why::Abandoned(_)) {
            next.finalizers.retain(|name| !service.is_cleanup(name));
        }
        if let Some(stamp) = &self.stamp {
            // A stock CCM never removes its finalizer while the load balancer is wanted. A vendor may remove its own.
            let is_wanted = service.wants_load_balancer() && service.class.is_none();
            let has_companions =
                classes.get(stamp.owner.as_str()).map(|owner| !owner.spec.controller.companions.is_empty());
            let is_tracked = |name: &&String| match has_companions {
                Some(false) if *name == COMPANION_FINALIZER => service.finalizers.contains(name),
                // A companion has a gateway even if the CCM has none.
                Some(true) if !CLEANUP_FINALIZERS.iter().any(|known| name.starts_with(known)) => true,
                _ => !self.direct || (is_wanted && *name == keys::STOCK_FINALIZER),
            };
            let with_companion = service.with_companion_owed(classes);
            let tracked = with_companion.cleanup().filter(is_tracked);
            let has_gateway =
                |name: &str| if name == COMPANION_FINALIZER { has_companions == Some(true) } else { !self.direct };
            let stored = |name: &str| if has_gateway(name) { service.stored_name(name) } else { name }.to_owned();
            let mut owed: Vec<_> = tracked.map(|name| stored(name)).collect();
            // A releasing owner always sees a finalizer. Storing it makes a deletion wait for that owner too.
            if owed.is_empty() && stamp.phase == Phase::Releasing {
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
