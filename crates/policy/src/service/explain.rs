//! A Service decision in words.

use metes_api::keys;

use super::{Decision, Phase, Service, Why};
use crate::{Finding, Ineligible, list};

impl Decision {
    /// Why `service` stands as it does, and what to do if that is not well.
    pub fn finding(&self, service: &Service) -> Finding {
        let assign = format!("metes assign {} CLASS", service.reference());
        let owner = self.stamp.as_ref().map_or("", |stamp| stamp.owner.as_str());
        let owned = |cause: &str| Finding::normal("Owned", format!("Owned by class {owner}: {cause}."));
        let unowned = |message| Finding::warning("Unclaimed", message);
        match &self.why {
            Why::NoLoadBalancer => Finding::normal("Released", "It has no load balancer, and needs none.".into()),
            Why::Kept => owned("a Service keeps its owner"),
            Why::Restored => Finding::normal(
                "StampRestored",
                format!("The Service had lost its owner condition. Its label names class {owner}, which keeps it."),
            ),
            Why::NotRestored(class, refusal) => Finding::warning(
                "OwnerMissing",
                format!(
                    "The label {} says that this Service was class {class}'s, which {refusal}. The Service waits for \
                     that class. Restore or correct the class, or run: {assign}",
                    keys::owner_condition(class)
                ),
            ),
            Why::Abandoned(class) => Finding::warning(
                "LoadBalancerAbandoned",
                format!(
                    "Class {class} has no CCM any more, so nothing has deleted the load balancer of {}. Delete it in \
                     that class's cloud.",
                    service.reference()
                ),
            ),
            Why::Adopted => owned("that class has adoptExisting, and its rules match"),
            Why::Copy { annotation, original } => Finding::warning(
                "RequestRefused",
                format!(
                    "The annotation {annotation} names the load balancer of {original}. A CCM in the same account would \
                     take that load balancer over, and delete it with this Service, so no class serves this Service. \
                     Remove the annotation, or give it another value."
                ),
            ),
            Why::Waiting(class, refusal) => unowned(format!(
                "The rules of class {class} match this Service, but that class {refusal}, so the Service waits. Restore \
                 that class, or run: {assign}"
            )),
            Why::Moving(target) if self.stamp.as_ref().is_some_and(|stamp| stamp.phase == Phase::CleanedUp) => {
                let message = format!(
                    "Moving to {target}: class {owner} has deleted its load balancer. The move goes on once the gateway \
                     of {owner} has taken the Service out of its CCM's cache, for which both must be running."
                );
                Finding::normal("Releasing", message)
            }
            Why::Refused(name, Ineligible::NeedsApproval) => Finding::warning(
                "ApprovalRequired",
                format!(
                    "The label {} asks for class {name}, but class {owner} keeps this Service: a move deletes its load \
                     balancer, and spec.services.moves: RequireApproval forbids that for a label alone. Set the label \
                     to {owner}, or approve the move: metes assign {} {name}",
                    keys::CLASS,
                    service.reference()
                ),
            ),
            Why::Classed => owned("its loadBalancerClass names that class"),
            Why::Labelled if service.approved.is_some() => owned("`metes assign` has sent it to that class"),
            Why::Labelled => owned(&format!("its label {} names that class", keys::CLASS)),
            Why::Matched => owned("that class's rules match it best"),
            Why::Default => owned("that is the default class"),
            Why::Moving(target) => Finding::normal(
                "Releasing",
                format!("Moving to {target}: class {owner} removes its load balancer first, so the address changes."),
            ),
            Why::TrialEnded => {
                Finding::normal("Releasing", format!("The trial {owner} has ended, and removes its load balancer."))
            }
            Why::Foreign => Finding::normal("Foreign", "Its loadBalancerClass belongs to another controller.".into()),
            Why::OwnerMissing => Finding::warning(
                "OwnerMissing",
                format!("Its owner, class {owner}, is gone. Create the class again, or run: {assign}"),
            ),
            Why::Refused(name, refusal) => {
                let outcome =
                    if owner.is_empty() { "No class has it".into() } else { format!("It stays with {owner}") };
                let fix = if service.class.is_some() { "correct the class or the loadBalancerClass" } else { &assign };
                let message = format!("It asks for class {name:?}, which {refusal}. {outcome}. Fix: {fix}");
                Finding::warning("RequestRefused", message)
            }
            Why::Preexisting(_) => unowned(format!(
                "It already has a load balancer, and a wrong guess at whose would change its address. Name the class \
                 that made it: {assign}"
            )),
            Why::Tie(tied) => unowned(format!(
                "The classes {} match it equally. Raise the priority of one, or run: {assign}",
                list(tied)
            )),
            Why::NoMatch => unowned(format!(
                "No class matches it, so it gets no load balancer. Set services.default on a class, or run: {assign}"
            )),
        }
    }
}
