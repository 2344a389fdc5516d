//! A Service decision in words, for Events, `metes status` and `metes explain`.

use metes_api::{ClassName, keys};

use super::{Decision, Phase, Service, Why, decide::Case};
use crate::{Class, Classes, Finding, Ineligible, Labels, handover::Freeze, list};

impl Decision {
    /// Why `service` is in its state, and how to fix that if it needs fixing.
    pub fn finding(&self, service: &Service) -> Finding {
        let reference = service.reference();
        let assign = format!("metes assign {reference} CLASS");
        let owner = self.stamp.as_ref().map_or("", |stamp| stamp.owner.as_str());
        let owned = |cause: &str| Finding::normal("Owned", format!("Class {owner} owns the Service, because {cause}."));
        let releasing = |message| Finding::normal("Releasing", message);
        let unowned = |message| Finding::warning("Unclaimed", message);
        match &self.why {
            Why::NoLoadBalancer => Finding::normal("Released", "The Service does not need a load balancer.".into()),
            Why::Kept => owned("a Service keeps its owner"),
            Why::Restored => Finding::normal(
                "StampRestored",
                format!("The Service lost its owner condition. metes restored class {owner} from the owner label."),
            ),
            Why::NotRestored(class, refusal) => Finding::warning(
                "OwnerMissing",
                format!(
                    "No class serves the Service for now. Its label {} names class {class} as its owner, but that class \
                     {refusal}. Restore or correct the class, or run: {assign}",
                    keys::owner_condition(class)
                ),
            ),
            Why::Abandoned(class) => Finding::warning(
                "LoadBalancerAbandoned",
                format!(
                    "Class {class} no longer has a CCM, so the load balancer of {reference} was not deleted. Delete \
                     the load balancer yourself in that class's cloud."
                ),
            ),
            Why::HandedOver(former) => owned(&format!("class {former} has been handed over to it")),
            Why::Held(freeze) => {
                let (reason, message) =
                    ("MoveHeld", format!("The Service stays with class {owner}, because {freeze}."));
                Finding { reason, message, needs_attention: matches!(freeze, Freeze::Paused(_)) }
            }
            Why::Adopted => owned("the class has adoptExisting and its rules match"),
            Why::Copy { annotation, original } => Finding::warning(
                "RequestRefused",
                format!(
                    "No class serves this Service, because its annotation {annotation} names the load balancer of \
                     {original}. A CCM in the same account would take over that load balancer, and delete it when this \
                     Service is deleted. Remove the annotation, or give it another value."
                ),
            ),
            Why::Waiting(class, refusal) => unowned(format!(
                "The Service would go to class {class}, but that class {refusal}, so the Service gets no load \
                 balancer for now. Restore the class, or run: {assign}"
            )),
            Why::Moving(target) if self.stamp.as_ref().is_some_and(|stamp| stamp.phase == Phase::CleanedUp) => {
                releasing(format!(
                    "The Service is moving to {target}, and class {owner} has deleted the old load balancer. The move \
                     continues once the gateway of {owner} has removed the Service from the CCM's cache. The gateway \
                     and the CCM must both be running for that."
                ))
            }
            Why::Refused(name, Ineligible::NeedsApproval) => Finding::warning(
                "ApprovalRequired",
                format!(
                    "The label {} requests class {name}, but the Service stays with class {owner}. A move deletes the \
                     load balancer, and spec.services.moves: RequireApproval does not let a label alone do that. Set \
                     the label to {owner}, or approve the move: metes assign {reference} {name}",
                    keys::CLASS
                ),
            ),
            Why::Classed => owned("the Service's loadBalancerClass selects that class"),
            Why::Labeled if service.approved.is_some() => owned("the Service was assigned to it with `metes assign`"),
            Why::Labeled => owned(&format!("the Service's label {} names that class", keys::CLASS)),
            Why::Matched => owned("the class's rules are the best match"),
            Why::Default => owned("that is the default class"),
            Why::Moving(target) => releasing(format!(
                "The Service is moving to {target}. Class {owner} deletes the old load balancer first, so the \
                 Service's address will change."
            )),
            Why::TrialEnded => {
                releasing(format!("The trial {owner} has ended. Its CCM is deleting the load balancer."))
            }
            Why::Foreign => {
                Finding::normal("Foreign", "A controller outside metes serves the Service's loadBalancerClass.".into())
            }
            Why::OwnerMissing => Finding::warning(
                "OwnerMissing",
                format!(
                    "The Service's owner, class {owner}, no longer exists. Create the class again to keep the load \
                     balancer. To get a new one in another class, run: {assign}"
                ),
            ),
            Why::Refused(name, refusal) => {
                let outcome =
                    if owner.is_empty() { "has no owner".into() } else { format!("stays with class {owner}") };
                let fix = if service.class.is_some() {
                    "Correct the class or the loadBalancerClass."
                } else if !owner.is_empty() {
                    &format!("Correct the class, or withdraw the request: metes assign {reference} {owner}")
                } else {
                    &format!("To fix this, run: {assign}")
                };
                let message = format!(
                    "The Service requests class {name:?}, but that class {refusal}. The Service {outcome}. {fix}"
                );
                Finding::warning("RequestRefused", message)
            }
            Why::Preexisting(_) => unowned(format!(
                "The Service already has a load balancer, but metes cannot tell which CCM created it, and a wrong \
                 guess would change its address. No CCM manages it until you name the class that created it: {assign}"
            )),
            Why::Tie(tied) => unowned(format!(
                "The classes {} match the Service equally, so it has no owner. Raise the priority of one, or run: \
                 {assign}",
                list(tied)
            )),
            Why::NoMatch => unowned(format!(
                "No class matches the Service, so it gets no load balancer. Set services.default on a class, or run: \
                 {assign}"
            )),
        }
    }

    /// The number of the step that decided, as in `docs/concepts/ownership.md`. 0 if the Service needs no owner.
    pub fn step(&self, service: &Service) -> u8 {
        match self.why {
            Why::NoLoadBalancer => 0,
            Why::Kept | Why::OwnerMissing | Why::Moving(_) | Why::TrialEnded => 1,
            Why::Restored | Why::NotRestored(..) | Why::Abandoned(_) | Why::HandedOver(_) | Why::Held(_) => 1,
            Why::Refused(..) if service.stamp.is_some() => 1,
            Why::Classed | Why::Foreign => 2,
            Why::Refused(..) | Why::Tie(_) | Why::Copy { .. } if service.class.is_some() => 2,
            Why::Labeled | Why::Refused(..) => 3,
            Why::Preexisting(_) | Why::Adopted => 4,
            Why::Matched | Why::Default | Why::Tie(_) | Why::NoMatch | Why::Waiting(..) | Why::Copy { .. } => 5,
        }
    }

    /// Each class except the owner, with the reason that it does not own `service`.
    pub fn losers(&self, service: &Service, namespace: &Labels, classes: &Classes) -> Vec<(ClassName, String)> {
        let case = Case { service, namespace, classes };
        let why = |class: &Class| match (case.eligible(class), case.matches(class), class.spec.services.default) {
            (Err(refusal), ..) => format!("the class {refusal}"),
            (_, false, false) => "its rules do not match, and it is not the default".into(),
            _ if matches!(&self.why, Why::Tie(tied) if tied.contains(&class.name)) => {
                "it ties with another class".into()
            }
            (_, false, true) if self.why == Why::Matched => "it is the default, but another class's rules match".into(),
            _ if self.step(service) == 5 => format!("its priority of {} is lower", class.spec.priority),
            _ => format!("it could take the Service, but step {} decided", self.step(service)),
        };
        let others = classes.iter().filter(|class| self.stamp.as_ref().is_none_or(|stamp| stamp.owner != class.name));
        others.map(|class| (class.name.clone(), why(class))).collect()
    }
}
