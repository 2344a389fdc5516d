//! A Service decision in words.

use metes_api::keys;

use super::{Decision, Service, Why};
use crate::{Finding, list};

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
            Why::Classed => owned("its loadBalancerClass names that class"),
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
