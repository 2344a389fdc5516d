//! The steps that choose a Service's owner, numbered as in `docs/concepts/ownership.md`.

use metes_api::{ClassName, Moves, keys};

use super::{Decision, Phase, Service, Stamp, Why};
use crate::{
    Class, Classes, Ineligible, Labels,
    classes::{highest, names},
    handover::{Freeze, Step},
};

fn owned(class: &Class, why: Why) -> Decision {
    Decision { stamp: Some(Stamp { owner: class.name.clone(), phase: Phase::Owned }), why, direct: class.is_direct() }
}

fn one_of(best: &[&Class], why: Why) -> Option<Decision> {
    match best {
        [] => None,
        [only] => Some(owned(only, why)),
        _ => Some(Decision::nobody(Why::Tie(names(best)))),
    }
}

/// Decides who owns `service`. `namespace` holds its namespace's labels. The first step that applies decides.
pub fn decide(service: &Service, namespace: &Labels, classes: &Classes) -> Decision {
    let service = &*service.with_companion_owed(classes);
    if !service.wants_load_balancer() && !service.has_cleanup() {
        return Decision::nobody(Why::NoLoadBalancer);
    }
    let case = Case { service, namespace, classes };
    let by_owner = service.stamp.as_ref().map_or_else(|| case.by_record(), |stamp| case.by_owner(stamp));
    by_owner
        .or_else(|| case.by_class())
        .or_else(|| case.by_direct_default())
        .or_else(|| case.by_label())
        .unwrap_or_else(|| case.by_rules())
}

pub(super) struct Case<'a> {
    pub(super) service: &'a Service,
    pub(super) namespace: &'a Labels,
    pub(super) classes: &'a Classes,
}

impl<'a> Case<'a> {
    /// The class that `name` means on this Service, by the name that the class has today.
    pub(super) fn meaning(&self, name: &'a str) -> &'a str {
        self.classes.meaning(name, self.service.stamp.as_ref().map(|stamp| &stamp.owner))
    }

    fn metes_class(&self) -> Option<&'a str> {
        self.service.metes_class().map(|name| self.meaning(name))
    }

    fn requested(&self) -> Option<&'a str> {
        self.service.requested().map(|name| self.meaning(name))
    }

    pub(super) fn allows_namespace(&self, class: &Class) -> bool {
        self.namespace.satisfy(class.spec.services.allowed_namespaces.as_ref())
    }

    pub(super) fn eligible(&self, class: &Class) -> Result<(), Ineligible> {
        class.open()?;
        if !self.allows_namespace(class) {
            Err(Ineligible::Namespace)
        } else if class.is_direct() && self.service.metes_class().is_some() {
            Err(Ineligible::Direct)
        } else if class.trial && self.service.metes_class().is_none() {
            Err(Ineligible::Trial)
        } else {
            Ok(())
        }
    }

    /// Whether the Service has one of the class's `loadBalancerClasses`.
    fn is_listed_by(&self, class: &Class) -> bool {
        self.service.class.as_deref().is_some_and(|given| class.lists(given))
    }

    /// Whether the Service still has the vendor's `loadBalancerClass` under which `owner` serves it.
    ///
    /// That field changes only with the Service's type, which clears the address. So if the Service has an address and
    /// the owner does not list the value, the CloudClass was edited. The exception is a Service with only the stock
    /// finalizer: a stock CCM serves no vendor's class, so that address is the next owner's.
    fn has_kept_vendors_class(&self, owner: &ClassName) -> bool {
        let service = self.service;
        let is_listed = self.classes.get(owner.as_str()).is_some_and(|owner| self.is_listed_by(owner));
        service.class.is_some()
            && service.metes_class().is_none()
            && (is_listed || (service.has_address && !service.has_only_stock_cleanup()))
    }

    fn candidates(&self) -> impl Iterator<Item = &'a Class> {
        self.classes.iter().filter(|class| self.eligible(class).is_ok())
    }

    fn named(&self, name: &str, why: Why) -> Decision {
        let class = self.classes.get(name).ok_or(Ineligible::Missing);
        match class.and_then(|class| self.eligible(class).map(|()| class)) {
            Ok(class) => owned(class, why),
            Err(refusal) => Decision::nobody(Why::Refused(name.into(), refusal)),
        }
    }

    /// Step 1, for a Service that has lost its owner condition, or has been restored from a backup.
    fn by_record(&self) -> Option<Decision> {
        let (service, mut record) = (self.service, self.service.record(self.classes)?);
        if !record.is_proof {
            record.owner = self.classes.heir(&record.owner, Step::Services).cloned().unwrap_or(record.owner);
            let names_another = |decision: Option<Decision>| {
                decision.is_some_and(|it| it.stamp.is_none_or(|stamp| stamp.owner != record.owner))
            };
            let class = self.classes.get(record.owner.as_str()).ok_or(Ineligible::Missing);
            let could_serve = |class: &Class| match service.class {
                Some(_) => service.metes_class().is_some() || self.is_listed_by(class),
                None => !names_another(self.by_direct_default()),
            };
            // A `metes.dev/` loadBalancerClass outranks the owner label, unless the labeled class has yet to clean up.
            let is_decided = |named| named == record.owner.as_str() || !service.has_cleanup();
            if self.metes_class().is_some_and(is_decided) || class.is_ok_and(|class| !could_serve(class)) {
                return None;
            }
            // A restore may bring the Service back before its class. Until then only `metes assign` moves the Service,
            // because its class label may be a request that was refused earlier.
            if let Err(refusal) = class.and_then(|class| self.eligible(class)) {
                let is_reassigned = service.approved.as_ref().is_some_and(|class| *class != record.owner);
                return (!is_reassigned).then(|| Decision::nobody(Why::NotRestored(record.owner, refusal)));
            }
        }
        let decision = self.by_owner(&Stamp { owner: record.owner, phase: Phase::Owned })?;
        Some(if decision.why == Why::Kept { Decision { why: Why::Restored, ..decision } } else { decision })
    }

    /// Whether the move to `next` would delete a load balancer only because of a label, and needs approval.
    fn lacks_approval(&self, stamp: &Stamp, next: &str) -> bool {
        let service = self.service;
        // The target class counts too. Otherwise an old label in git would undo each approved move.
        let requires = |name| self.classes.get(name).is_some_and(|it| it.spec.services.moves == Moves::RequireApproval);
        let is_by_label = service.class.is_none() || self.has_kept_vendors_class(&stamp.owner);
        (requires(stamp.owner.as_str()) || requires(next))
            && is_by_label
            && !stamp.is_releasing()
            && service.wants_load_balancer()
            && service.has_load_balancer()
            && service.approved.is_none()
    }

    /// Step 1. `None` if the owner releases the Service and has nothing to clean up first.
    fn by_owner(&self, stamp: &Stamp) -> Option<Decision> {
        if let Some(heir) = self.classes.heir(&stamp.owner, Step::Services) {
            let decision = self.by_owner(&Stamp { owner: heir.clone(), phase: stamp.phase })?;
            let why = if decision.why == Why::Kept { Why::HandedOver(stamp.owner.clone()) } else { decision.why };
            return Some(Decision { why, ..decision });
        }
        let (service, owner) = (self.service, self.classes.get(stamp.owner.as_str()));
        if owner.is_some_and(|owner| owner.terminating && !owner.has_ccm()) && !service.wants_load_balancer() {
            return Some(Decision::nobody(Why::Abandoned(stamp.owner.clone())));
        }
        let stays = |phase, why| {
            let stamp = Some(Stamp { owner: stamp.owner.clone(), phase });
            Some(Decision { stamp, why, direct: owner.is_some_and(Class::is_direct) })
        };
        if let Some(successor) = self.classes.successor(stamp.owner.as_str()) {
            return stays(stamp.phase, Why::Held(Freeze::Handover(successor.clone())));
        }
        let kept = || stays(Phase::Owned, if owner.is_some() { Why::Kept } else { Why::OwnerMissing });
        let refused = |name: &str, refusal| stays(Phase::Owned, Why::Refused(name.into(), refusal));
        let asked = self.metes_class().or(self.requested());
        let has_other_class = service.class.is_some() && service.metes_class().is_none();

        let why = match self.by_class().or_else(|| self.by_label()) {
            _ if owner.is_some_and(Class::is_ended_trial) => Why::TrialEnded,
            _ if !has_other_class && asked == Some(stamp.owner.as_str()) => {
                let overruled = service.labels.get(keys::CLASS).filter(|label| Some(self.meaning(label)) != asked);
                return match overruled.filter(|_| service.class.is_none()) {
                    Some(label) => refused(label, Ineligible::NeedsApproval),
                    None => kept(),
                };
            }
            Some(next)
                if self.has_kept_vendors_class(&stamp.owner)
                    && !stamp.is_releasing()
                    && next.stamp.as_ref().is_none_or(|next| asked != Some(next.owner.as_str())) =>
            {
                return kept();
            }
            Some(Decision { why: Why::Foreign, .. }) => Why::Moving(service.class.clone().unwrap_or_default()),
            Some(Decision { why: Why::Refused(name, refusal), .. }) => return refused(&name, refusal),
            Some(Decision { stamp: Some(next), direct, .. }) if next.owner != stamp.owner => {
                let name = next.owner.as_str();
                if service.class.is_none() && (direct || owner.is_some_and(Class::is_direct)) {
                    return refused(name, Ineligible::Direct);
                }
                if !self.classes.get(name).is_some_and(Class::has_ccm) {
                    return refused(name, Ineligible::NoCcm);
                }
                if !self.classes.get(name).is_some_and(Class::is_ready) {
                    return refused(name, Ineligible::NotReady);
                }
                if self.lacks_approval(stamp, name) {
                    return refused(name, Ineligible::NeedsApproval);
                }
                // Once the load balancer is gone, holding the move would only prolong the outage.
                if let Some(freeze) = self.classes.freeze(&stamp.owner, Some(&next.owner))
                    && stamp.phase != Phase::CleanedUp
                {
                    return stays(Phase::Owned, Why::Held(freeze));
                }
                Why::Moving(name.into())
            }
            _ => return kept(),
        };
        let has_successor = matches!(&why, Why::Moving(next) if self.classes.get(next).is_some());
        let was_shown = || service.stamp.is_some() || service.record(self.classes).is_some_and(|it| it.is_proof);
        match owner {
            Some(owner) if owner.is_scoped() && stamp.phase == Phase::CleanedUp => {
                stays(Phase::CleanedUp, why).filter(|_| has_successor)
            }
            Some(owner) if owner.is_scoped() && service.has_load_balancer() => stays(Phase::Releasing, why),
            // A CCM that failed to add its finalizer retries, and deletes the load balancer if the Service is gone.
            Some(owner) if owner.watches_services && has_successor && was_shown() => stays(Phase::Releasing, why),
            // A Direct CCM sees the change of class itself, and has finished once its finalizer is gone.
            Some(owner) if owner.is_direct() && service.has_cleanup() => kept(),
            _ => None,
        }
    }

    /// Step 2.
    fn by_class(&self) -> Option<Decision> {
        if let Some(name) = self.metes_class() {
            return Some(self.named(name, Why::Classed));
        }
        self.service.class.as_ref()?;
        let listing: Vec<_> = self.candidates().filter(|it| self.is_listed_by(it)).collect();
        // If two accounts of the vendor list the value, the class label chooses between them.
        let labeled = listing.iter().find(|it| self.requested() == Some(it.name.as_str()));
        let best = labeled.map_or_else(|| highest(listing.iter().copied()), |class| vec![*class]);
        Some(one_of(&best, Why::Classed).unwrap_or(Decision::nobody(Why::Foreign)))
    }

    /// Replaces steps 3 to 5, because a `Direct` default CCM serves the Service whatever metes decides.
    fn by_direct_default(&self) -> Option<Decision> {
        // Only a CCM behind a gateway can remove this finalizer, and a Direct CCM has nothing to serve here.
        if !self.service.wants_load_balancer() && self.service.finalizers.iter().any(|it| super::is_renamed(it)) {
            return None;
        }
        let mut decision =
            one_of(&highest(self.candidates().filter(|it| it.is_direct() && it.spec.services.default)), Why::Default)?;
        if let (Some(asked), Some(stamp)) = (self.service.labels.get(keys::CLASS), &decision.stamp)
            && self.meaning(asked) != stamp.owner.as_str()
        {
            decision.why = Why::Refused(asked.into(), Ineligible::Direct);
        }
        Some(decision)
    }

    /// Step 3.
    fn by_label(&self) -> Option<Decision> {
        self.requested().map(|name| self.named(name, Why::Labeled))
    }

    pub(super) fn matches(&self, class: &Class) -> bool {
        self.matching_rule(class).is_some()
    }

    /// The position of the first entry of the class's `services.match` that selects the Service.
    pub(super) fn matching_rule(&self, class: &Class) -> Option<usize> {
        class.spec.services.matches.iter().position(|entry| {
            self.namespace.satisfy(entry.namespace_selector.as_ref())
                && self.service.labels.satisfy(entry.label_selector.as_ref())
        })
    }

    /// Steps 4 and 5.
    fn by_rules(&self) -> Decision {
        let matches = |class: &&Class| self.matches(class);
        let is_default = |class: &&Class| class.spec.services.default;
        if self.service.may_have_load_balancer() {
            let matching: Vec<_> = self.candidates().filter(|class| matches(class) || is_default(class)).collect();
            return match matching.iter().filter(|class| class.spec.adopt_existing).collect::<Vec<_>>()[..] {
                [only] if only.is_adopting => owned(only, Why::Adopted),
                _ => Decision::nobody(Why::Preexisting(names(&matching))),
            };
        }
        let best = highest(self.candidates().filter(matches));
        // Ownership is sticky, so a class that is briefly unavailable must not lose new Services to another account.
        let lasting = || self.classes.iter().filter(|it| !it.trial && !it.is_replaced() && self.allows_namespace(it));
        let waiting_for = |class: &Class| Some(Why::Waiting(class.name.clone(), class.open().err()?));
        let outranks = |class: &&Class| best.iter().all(|open| open.spec.priority < class.spec.priority);
        if let Some(waiting) = lasting().filter(matches).filter(outranks).find_map(waiting_for) {
            return Decision::nobody(waiting);
        }
        one_of(&best, Why::Matched)
            .or_else(|| one_of(&highest(self.candidates().filter(is_default)), Why::Default))
            .unwrap_or_else(|| {
                Decision::nobody(lasting().filter(is_default).find_map(waiting_for).unwrap_or(Why::NoMatch))
            })
    }
}
