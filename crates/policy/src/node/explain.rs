//! A Node decision in words, for Events, `metes status` and `metes explain`.

use std::time::Duration;

use jiff::Timestamp;
use metes_api::{
    ClassName, MinimumEvidence,
    keys::{self, CLOUD_PROVIDER},
};

use super::{Decision, Doubt, Node, State, Why, decide::Case};
use crate::{Class, Classes, Finding, Ineligible, handover::Freeze, list, rights::Rights};

const ATTEST: &str = "run `metes attest` on the machine, or rejoin the Node with the class's bootstrap token";

impl Decision {
    /// Why `node` is in its state, and how to fix that if it needs fixing.
    pub fn finding(&self, node: &Node) -> Finding {
        after_refusal(self.outcome(node), node)
    }

    fn outcome(&self, node: &Node) -> Finding {
        let assign = assign_command(node);
        let label = |key| node.labels.get(key).unwrap_or_default();
        let provider = label(CLOUD_PROVIDER);
        let owner = self.stamp.owner.as_ref().map_or("", |owner| owner.as_str());
        let owned = |cause: &str| Finding::normal("Owned", format!("Class {owner} owns the Node, because {cause}."));
        let unclaimed = |message| Finding::warning("Unclaimed", message);
        let refused = |how: &str, key, refusal: &Ineligible| {
            let outcome = if owner.is_empty() { "has no owner".into() } else { format!("stays with class {owner}") };
            let fix = match refusal {
                Ineligible::NotAttested => ATTEST.into(),
                _ if key == keys::REQUESTED_CLASS => {
                    format!("correct the class, or run: metes assign node/{} --clear", node.name)
                }
                _ => format!("run: {assign}"),
            };
            let message = format!(
                "The Node {how} class {:?}, but that class {refusal}. The Node {outcome}. To fix this, {fix}",
                label(key)
            );
            Finding::warning("RequestRefused", message)
        };
        match (&self.why, &self.doubt) {
            (Why::RequestRefused(refusal), _) => refused("requests", keys::REQUESTED_CLASS, refusal),
            (Why::AttestedButIneligible(refusal), _) => refused("is attested for", keys::ATTESTED_CLASS, refusal),
            (Why::Held(freeze), _) => {
                let (reason, message) = ("MoveHeld", format!("The Node stays with class {owner}, because {freeze}."));
                Finding { reason, message, needs_attention: matches!(freeze, Freeze::Paused(_)) }
            }
            (_, Some(Doubt::Contested(rivals))) => Finding::warning(
                "Contested",
                format!(
                    "Class {owner} owns the Node only because its rules match, and the rules of {} match too. metes \
                     cannot tell which cloud has the machine, so no CCM may delete the Node until you run: {assign}",
                    list(rivals)
                ),
            ),
            (_, Some(Doubt::OwnerMissing)) => Finding::warning(
                "OwnerMissing",
                format!("The Node's owner, class {owner}, no longer exists. Recreate the class, or run: {assign}"),
            ),
            _ if let Some(level) = self.short_of => Finding::warning(
                "Unproven",
                format!(
                    "Class {owner} requires minimumEvidence: {level:?}, which the Node does not meet. The class keeps \
                     the Node only because it already owned it. If the Node belongs there, {}",
                    if level == MinimumEvidence::Attested { ATTEST.into() } else { format!("run: {assign}") }
                ),
            ),
            _ if let Some(other) = &self.stamp.route_kept_by => Finding::warning(
                "StrayPodCIDR",
                format!(
                    "Class {owner} owns the Node, but the Node's pod CIDR ({}) is in the controller.routeCIDRs of \
                     class {other}, which shares the route table. metes shows the Node to {other} too, so that its CCM \
                     does not delete the route. Rejoin the Node with a pod CIDR in the range of {owner}. If the \
                     machine belongs to another class, run: {assign}",
                    list(&node.pod_cidrs)
                ),
            ),
            (Why::Kept | Why::Requested | Why::Attested, _) if self.restored.is_some() => Finding::normal(
                "StampRestored",
                format!("The Node's ownership labels were removed or changed. metes restored class {owner} as owner."),
            ),
            (Why::HandedOver(former), _) => owned(&format!("class {former} has been handed over to it")),
            (Why::Adopted, _) => owned("the class has adoptExisting and its rules match"),
            (Why::Ignored(key), _) => {
                Finding::normal("Ignored", format!("The label {key} hides the Node from every CCM."))
            }
            (Why::Requested, _) => owned("the Node's requested-class label names that class"),
            (Why::Attested, _) => owned("the class has accepted the Node's evidence"),
            (Why::Kept, _) => owned("an initialized Node keeps its owner"),
            (Why::Provider, _) => owned(&format!("the Node has the label {CLOUD_PROVIDER}={provider}")),
            (Why::Claimed, _) => owned("the class's CCM found the machine in its cloud"),
            (Why::Matched, _) => owned("the class's rules are the best match"),
            (Why::Offered, _) => Finding::normal(
                "Pending",
                format!(
                    "The Node is offered to {}. The first class to find its machine will own the Node.",
                    list(self.claimants())
                ),
            ),
            (Why::UnknownProvider, _) => unclaimed(format!(
                "The Node's label {CLOUD_PROVIDER} is {provider:?}, but no class with that name or controller.provider \
                 can own the Node. Correct the label, or run: {assign}"
            )),
            (Why::Tie(tied), _) => unclaimed(format!(
                "The classes {} match the Node equally, so it has no owner. Raise the priority of one, or run: \
                 {assign}",
                list(tied)
            )),
            (Why::Unproven(classes), _) => unclaimed(format!(
                "The Node matches {} only by values that its kubelet reports, and spec.nodes.minimumEvidence requires \
                 more. If the Node belongs there, {ATTEST}. For Provisioned, it is enough to run: {assign}",
                list(classes)
            )),
            (Why::NoMatch, _) => unclaimed(format!(
                "No class matches the Node, so no CCM manages it. Add a matching rule to a class, or run: {assign}"
            )),
        }
    }

    /// How much longer the Node may stay `Pending`, which is zero once it is overdue. `None` for any other Node.
    ///
    /// The `limit` counts from the Node's creation, or from when the last class that may claim the Node became `Ready`.
    pub fn until_overdue(&self, node: &Node, classes: &Classes, limit: Duration, now: Timestamp) -> Option<Duration> {
        let ready = self.claimants().filter_map(|class| classes.get(class.as_str())?.ready_since);
        let since = ready.chain(node.created).max().filter(|_| self.stamp.state == Some(State::Pending))?;
        Some(limit.saturating_sub(now.duration_since(since).try_into().unwrap_or_default()))
    }

    /// As [`Self::finding`], but a Node that is overdue gets a warning.
    pub fn finding_at(&self, node: &Node, classes: &Classes, limit: Duration, now: Timestamp) -> Finding {
        match self.until_overdue(node, classes, limit, now) {
            Some(Duration::ZERO) => {
                let message = format!(
                    "The Node was offered to {}, but no CCM has found its machine, so the Node keeps the uninitialized \
                     taint. If the machine is in one of those clouds, read that CCM's log. If it is in no cloud, match \
                     the Node with a class that has controller.type: None and nodes.uninitializedTaint: Remove, or \
                     run: {}",
                    list(self.claimants()),
                    assign_command(node)
                );
                after_refusal(Finding::warning("PendingOverdue", message), node)
            }
            _ => self.finding(node),
        }
    }

    /// The number of the step that decided, as in `docs/concepts/ownership.md`.
    pub fn step(&self) -> u8 {
        match self.why {
            Why::Ignored(keys::EXCLUDE_NODE) => 1,
            Why::Requested | Why::RequestRefused(_) | Why::Attested | Why::AttestedButIneligible(_) => 2,
            Why::Ignored(_) => 3,
            Why::Kept | Why::Adopted | Why::HandedOver(_) | Why::Held(_) => 4,
            Why::Provider | Why::UnknownProvider => 5,
            Why::Claimed => 6,
            Why::Matched => 7,
            Why::Offered => 8,
            Why::Tie(_) | Why::Unproven(_) | Why::NoMatch => 9,
        }
    }

    /// Each class except the owner, with the reason that it does not own `node`.
    pub fn losers(&self, node: &Node, classes: &Classes) -> Vec<(ClassName, String)> {
        let case = Case::new(node, classes);
        let owner = self.stamp.owner.as_ref().and_then(|owner| classes.get(owner.as_str()));
        let why = |class: &Class| match (case.eligible(class), &self.why) {
            (Err(refusal), _) => format!("the class {refusal}"),
            (_, Why::Offered) if self.stamp.rights_of(&class.name) == Some(Rights::Claim) => {
                "the Node is offered to the class, but its CCM has not claimed the Node".into()
            }
            _ if !case.matches(class) => "its rules do not match".into(),
            (_, Why::Matched) if owner.is_some_and(|owner| owner.spec.priority > class.spec.priority) => {
                format!("its rules match, but its priority of {} is lower", class.spec.priority)
            }
            (_, Why::Tie(tied)) if tied.contains(&class.name) => "its rules tie with another class's".into(),
            _ => format!("its rules match, but step {} decided", self.step()),
        };
        let others = classes.iter().filter(|class| Some(&class.name) != self.stamp.owner.as_ref());
        others.map(|class| (class.name.clone(), why(class))).collect()
    }

    fn claimants(&self) -> impl Iterator<Item = &ClassName> {
        self.stamp.rights.iter().filter(|(_, rights)| *rights == Rights::Claim).map(|(class, _)| class)
    }
}

/// Refused evidence is the likely cause of any other problem, so the message mentions it first.
fn after_refusal(mut finding: Finding, node: &Node) -> Finding {
    if let Some(reason) = node.labels.get(keys::ATTESTATION_REFUSED).filter(|_| finding.needs_attention) {
        finding.message.insert_str(0, &format!("The Node's evidence was refused ({reason}); fix that first. "));
    }
    finding
}

fn assign_command(node: &Node) -> String {
    format!("metes assign node/{} CLASS", node.name)
}
