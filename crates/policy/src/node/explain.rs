//! A Node decision in words.

use std::time::Duration;

use jiff::Timestamp;
use metes_api::{ClassName, MinimumEvidence, keys};

use super::{Decision, Doubt, Node, State, Why};
use crate::{Classes, Finding, Ineligible, list, rights::Rights};

const ATTEST: &str = "run `metes attest` on its machine, or join it anew with that class's bootstrap token";

impl Decision {
    /// Why `node` stands as it does, and what to do if that is not well.
    pub fn finding(&self, node: &Node) -> Finding {
        after_refusal(self.outcome(node), node)
    }

    fn outcome(&self, node: &Node) -> Finding {
        let assign = assign_command(node);
        let label = |key| node.labels.get(key).unwrap_or_default();
        let owner = self.stamp.owner.as_ref().map_or("", |owner| owner.as_str());
        let owned = |cause: &str| Finding::normal("Owned", format!("Owned by class {owner}: {cause}."));
        let refused = |how: &str, key, refusal: &Ineligible| {
            let outcome = if owner.is_empty() { "No class has it".into() } else { format!("It stays with {owner}") };
            let fix = if *refusal == Ineligible::NotAttested { ATTEST } else { &assign };
            let message = format!("It {how} class {:?}, which {refusal}. {outcome}. Fix: {fix}", label(key));
            Finding::warning("RequestRefused", message)
        };
        match (&self.why, &self.doubt) {
            (Why::RequestRefused(refusal), _) => refused("asks for", keys::REQUESTED_CLASS, refusal),
            (Why::AttestedInVain(refusal), _) => refused("is attested for", keys::ATTESTED_CLASS, refusal),
            (_, Some(Doubt::Contested(rivals))) => Finding::warning(
                "Contested",
                format!(
                    "Class {owner} has it by its rules alone, and those of {} match too. Nobody may delete it until \
                     you run: {assign}",
                    list(rivals)
                ),
            ),
            (_, Some(Doubt::OwnerMissing)) => Finding::warning(
                "OwnerMissing",
                format!("Its owner, class {owner}, is gone. Create the class again, or run: {assign}"),
            ),
            _ if let Some(level) = self.short_of => Finding::warning(
                "Unproven",
                format!(
                    "It falls short of the minimumEvidence of class {owner}, {level:?}, and stays only since it was \
                     that class's before. If it belongs there: {}",
                    if level == MinimumEvidence::Attested { ATTEST } else { &assign }
                ),
            ),
            _ if let Some(other) = &self.stamp.route_kept_by => Finding::warning(
                "StrayPodCIDR",
                format!(
                    "Class {owner} owns this Node, but its pod CIDR ({}) lies in the controller.routeCIDRs of class \
                     {other}, which shares the route table. metes shows the Node to {other} too, so that the route is \
                     not deleted. Join the Node again with a pod CIDR in the range of {owner}, or run: {assign}",
                    list(&node.pod_cidrs)
                ),
            ),
            (Why::Kept | Why::Requested | Why::Attested, _) if self.restored.is_some() => Finding::normal(
                "StampRestored",
                format!(
                    "The ownership labels were removed or changed. They are restored, and class {owner} keeps the Node."
                ),
            ),
            (Why::Adopted, _) => owned("that class has adoptExisting, and its rules match"),
            (Why::Ignored(key), _) => Finding::normal("Ignored", format!("No CCM sees it: it has the label {key}.")),
            (Why::Requested, _) => owned("its requested-class label names that class"),
            (Why::Attested, _) => owned("that class has accepted its evidence"),
            (Why::Kept, _) => owned("an initialised Node keeps its owner"),
            (Why::Provider, _) => {
                owned(&format!("its label {} is {}", keys::CLOUD_PROVIDER, label(keys::CLOUD_PROVIDER)))
            }
            (Why::Claimed, _) => owned("that class's CCM found it in its cloud"),
            (Why::Matched, _) => owned("that class's rules match it best"),
            (Why::Offered, _) => Finding::normal(
                "Pending",
                format!("Offered to {}: the first CCM to find it in its cloud will own it.", list(self.claimants())),
            ),
            (Why::UnknownProvider, _) => Finding::warning(
                "Unclaimed",
                format!(
                    "Its label {} is {:?}, and no class with that name or controller.provider can have it. Correct \
                     the label, or run: {assign}",
                    keys::CLOUD_PROVIDER,
                    label(keys::CLOUD_PROVIDER)
                ),
            ),
            (Why::Tie(tied), _) => Finding::warning(
                "Unclaimed",
                format!("The classes {} match it equally. Raise the priority of one, or run: {assign}", list(tied)),
            ),
            (Why::Unproven(classes), _) => Finding::warning(
                "Unclaimed",
                format!(
                    "Only its own word speaks for {}, where spec.nodes.minimumEvidence demands more. If it belongs \
                     there, {ATTEST}; for Provisioned it is enough to run: {assign}",
                    list(classes)
                ),
            ),
            (Why::NoMatch, _) => Finding::warning(
                "Unclaimed",
                format!("No class matches it, so no CCM will touch it. Add a rule for it to a class, or run: {assign}"),
            ),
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
            Some(Duration::ZERO) => self.overdue(node),
            _ => self.finding(node),
        }
    }

    fn overdue(&self, node: &Node) -> Finding {
        let finding = Finding::warning(
            "PendingOverdue",
            format!(
                "No CCM has found it yet (asked: {}), so it stays tainted. If it is in one of those clouds, read that \
                 CCM's log. If it is in none, match it with a class that has controller.type: None and \
                 nodes.uninitializedTaint: Remove, or run: {}",
                list(self.claimants()),
                assign_command(node)
            ),
        );
        after_refusal(finding, node)
    }

    fn claimants(&self) -> impl Iterator<Item = &ClassName> {
        self.stamp.rights.iter().filter(|(_, rights)| *rights == Rights::Claim).map(|(class, _)| class)
    }
}

/// Evidence that was refused is the likely cause of whatever is wrong, so it is said first.
fn after_refusal(mut finding: Finding, node: &Node) -> Finding {
    if let Some(reason) = node.labels.get(keys::ATTESTATION_REFUSED).filter(|_| finding.needs_attention) {
        finding.message.insert_str(0, &format!("Its evidence was refused ({reason}): correct that first. "));
    }
    finding
}

fn assign_command(node: &Node) -> String {
    format!("metes assign node/{} CLASS", node.name)
}
