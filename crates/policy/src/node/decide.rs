//! The steps that choose a Node's owner, numbered as in `docs/concepts/ownership.md`.

use metes_api::{ClassName, Duty, MinimumEvidence, UninitializedTaint, keys};

use super::{Decision, Doubt, Node, Stamp, State, Why, holders};
use crate::{
    Class, Classes, Conflict, Ineligible,
    classes::{highest, names},
    handover::Step,
    marks, pattern,
    rights::Rights,
    routes,
};

/// A label that a CCM sets when it initializes a Node, and a kubelet does not.
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// Decides who owns `node`. The first step that applies decides.
pub fn decide(node: &Node, classes: &Classes) -> Decision {
    match node.restored_labels(classes) {
        Some(labels) => {
            Decision { restored: Some(labels.clone()), ..unless_frozen(&Node { labels, ..node.clone() }, classes) }
        }
        None => unless_frozen(node, classes),
    }
}

/// A class whose `nodes.match` selects the Node as `claimant` would initialize it, if the claimant's does not.
///
/// Two CCMs of one account both find a machine. A label that tells their classes apart, such as the region, is known
/// only from the claim itself. Refusing that claim leaves the Node to the other CCM, which must still find the machine.
pub fn better_claimant<'a>(claimed: &Node, claimant: &Class, classes: &'a Classes) -> Option<&'a Class> {
    let case = Case::new(claimed, classes);
    let selects = |class: &Class| !class.spec.nodes.matches.is_empty() && case.matches(class);
    let is_candidate = |class: &&Class| case.present.rights_of(&class.name) == Some(Rights::Claim);
    let is_mismatch = !claimant.spec.nodes.matches.is_empty() && !selects(claimant);
    classes.iter().filter(is_candidate).find(|class| is_mismatch && selects(class) && case.eligible(class).is_ok())
}

fn unless_frozen(node: &Node, classes: &Classes) -> Decision {
    let mut case = Case::new(node, classes);
    let decision = by_steps(&mut case);
    let Some(owner) = &case.present.owner else { return decision };
    if decision.stamp.owner.as_ref() != Some(owner) {
        let freeze = classes.freeze(owner, decision.stamp.owner.as_ref());
        return freeze.map_or(decision, |freeze| case.kept(owner, Why::Held(freeze)));
    }
    match node.labels.get(keys::OWNER).filter(|stamped| *stamped != owner.as_str()).and_then(|it| it.parse().ok()) {
        Some(former) if decision.why == Why::Kept => Decision { why: Why::HandedOver(former), ..decision },
        _ => decision,
    }
}

fn by_steps(case: &mut Case<'_>) -> Decision {
    let (node, classes) = (case.node, case.classes);
    let label = |key| node.labels.get(key);

    if label(keys::EXCLUDE_NODE).is_some() {
        return case.ignored(keys::EXCLUDE_NODE);
    }
    if let Some(requested) = case.named_by(keys::REQUESTED_CLASS) {
        return case.by_name(requested, Why::Requested, Why::RequestRefused);
    }
    if let Some(attested) = case.attested {
        return case.by_name(attested, Why::Attested, Why::AttestedButIneligible);
    }
    // If the owner requires evidence, no label that a kubelet can write takes the Node from that owner.
    if let Some(owner) = case.owner().filter(|owner| owner.demands_evidence()) {
        return case.kept(&owner.name, Why::Kept);
    }
    if label(keys::IGNORE).is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
        return case.ignored(keys::IGNORE);
    }
    if label(keys::ALIBABA_EXCLUDE_NODE).is_some() {
        return case.ignored(keys::ALIBABA_EXCLUDE_NODE);
    }
    if let Some(adopter) = case.adopter() {
        // The claim confirms the owner, so that a second account that is added later does not contest the Node.
        case.present.claimed_by = Some(adopter.name.clone());
        return case.kept(&adopter.name, Why::Adopted);
    }
    if let (Some(owner), false) = (&case.present.owner, node.uninitialized) {
        return case.kept(owner, Why::Kept);
    }
    let candidates = classes.iter().filter(|class| case.eligible(class).is_ok());
    match case.by_rules(candidates.collect(), case.present.claimed_by.as_ref()) {
        // Priority cannot tell which of two adopting classes has been running this machine.
        RuleMatch::One(class, Why::Matched) if class.spec.adopt_existing && case.adopters().len() > 1 => {
            case.unclaimed(Why::Tie(names(&case.adopters())))
        }
        RuleMatch::One(class, why) => case.kept(&class.name, why),
        RuleMatch::UnknownProvider => case.unclaimed(case.unproven().unwrap_or(Why::UnknownProvider)),
        RuleMatch::Tie(tied) => case.offered(&tied).unwrap_or_else(|| case.unclaimed(Why::Tie(names(&tied)))),
        RuleMatch::NoMatch(all) => {
            case.offered(&all).unwrap_or_else(|| case.unclaimed(case.unproven().unwrap_or(Why::NoMatch)))
        }
    }
}

/// Whether the label is in the domain that the NodeRestriction admission plugin forbids kubelets to write.
fn is_restricted(key: &str) -> bool {
    let below = key.split_once('/').and_then(|(domain, _)| domain.strip_suffix("node-restriction.kubernetes.io"));
    below.is_some_and(|below| below.is_empty() || below.ends_with('.'))
}

enum RuleMatch<'a> {
    One(&'a Class, Why),
    UnknownProvider,
    Tie(Vec<&'a Class>),
    /// Holds the classes that are eligible for the Node.
    NoMatch(Vec<&'a Class>),
}

pub(super) struct Case<'a> {
    node: &'a Node,
    classes: &'a Classes,
    present: Stamp,
    attested: Option<&'a str>,
}

impl<'a> Case<'a> {
    pub(super) fn new(node: &'a Node, classes: &'a Classes) -> Self {
        let mut present = Stamp::read(node.labels.iter());
        present.rename(|name| classes.heir(name, Step::Nodes).cloned());
        // A new class with the same name must not inherit a Node that the deleted class attested but never owned.
        let is_current = |class: &&str| classes.get(class).is_some() || node.labels.get(keys::OWNER) == Some(class);
        let attested = node.attested().map(|name| classes.meaning(name, present.owner.as_ref())).filter(is_current);
        let mut case = Self { node, classes, present, attested };
        // An ended trial gives up its Nodes as if it had never owned them.
        for class in [&mut case.present.owner, &mut case.present.claimed_by] {
            class.take_if(|name| classes.get(name.as_str()).is_some_and(Class::is_ended_trial));
        }
        if case.present.claimed_by.is_none() {
            case.present.claimed_by = case.direct_claimant().map(|class| class.name.clone());
        }
        case
    }

    /// The class that the Node's label `key` names, by the name that the class has today.
    pub(super) fn named_by(&self, key: &str) -> Option<&'a str> {
        Some(self.classes.meaning(self.node.labels.get(key)?, self.present.owner.as_ref()))
    }

    /// The `Direct` class that must have initialized the Node. It has no gateway to record its claim.
    fn direct_claimant(&self) -> Option<&'a Class> {
        let node = self.node;
        if node.uninitialized || node.provider_id.is_none() || node.labels.get(INSTANCE_TYPE).is_none() {
            return None;
        }
        let fitting = || self.classes.iter().filter(|class| class.has_ccm() && self.eligible(class).is_ok());
        let had_the_right = |class: &Class| match self.present.state {
            Some(State::Pending) => self.present.rights_of(&class.name) == Some(Rights::Claim),
            // Safe only if the guard has restricted every other CCM since the Node was created.
            None => {
                class.discovers() && fitting().all(|class| class.ready_since.is_some_and(|it| Some(it) <= node.created))
            }
            Some(_) => false,
        };
        let mut claimants = fitting().filter(|class| class.is_direct() && had_the_right(class));
        claimants.next().filter(|class| claimants.next().is_none() && !class.spec.nodes.provider_ids.is_empty())
    }

    /// The classes with `adoptExisting` whose rules match the Node, if the Node is initialized and has no claim.
    fn adopters(&self) -> Vec<&'a Class> {
        let is_existing = !self.node.uninitialized && self.present.claimed_by.is_none();
        let matches = |class: &&'a Class| {
            self.eligible(class).is_ok() && matches!(self.by_rules(vec![class], None), RuleMatch::One(..))
        };
        self.classes.iter().filter(|class| is_existing && class.spec.adopt_existing).filter(matches).collect()
    }

    /// The class that adopts the Node now. No class adopts a Node that another class owns.
    fn adopter(&self) -> Option<&'a Class> {
        let is_free_for = |class: &Class| self.present.owner.as_ref().is_none_or(|owner| *owner == class.name);
        match self.adopters()[..] {
            [only] if only.is_adopting && is_free_for(only) => Some(only),
            _ => None,
        }
    }

    fn owner(&self) -> Option<&'a Class> {
        self.classes.get(self.present.owner.as_ref()?.as_str())
    }

    /// Step 2: gives the Node to the class `name` if that class is eligible. Otherwise the owner does not change.
    fn by_name(&self, name: &str, why: Why, refused: fn(Ineligible) -> Why) -> Decision {
        let class = self.classes.get(name).ok_or(Ineligible::Missing);
        match (class.and_then(|class| self.eligible(class).map(|()| class)), &self.present.owner) {
            (Ok(class), _) => self.owned(&class.name, why, None),
            (Err(refusal), Some(owner)) => self.kept(owner, refused(refusal)),
            (Err(refusal), None) => self.unclaimed(refused(refusal)),
        }
    }

    /// The strongest evidence that the Node belongs to `class`.
    fn evidence(&self, class: &Class) -> MinimumEvidence {
        if self.attested == Some(class.name.as_str()) {
            MinimumEvidence::Attested
        } else if self.named_by(keys::REQUESTED_CLASS) == Some(class.name.as_str()) {
            MinimumEvidence::Provisioned
        } else {
            MinimumEvidence::SelfReported
        }
    }

    fn unmet_evidence(&self, class: &Class) -> Option<MinimumEvidence> {
        Some(class.spec.nodes.minimum_evidence).filter(|demanded| self.evidence(class) < *demanded)
    }

    /// The reason to report if the Node would match a class but for that class's `minimumEvidence`.
    fn unproven(&self) -> Option<Why> {
        let possible = self.classes.iter().filter(|class| class.demands_evidence() && self.possible(class).is_ok());
        match self.by_rules(possible.collect(), None) {
            RuleMatch::One(class, _) => Some(Why::Unproven(names(&[class]))),
            RuleMatch::Tie(tied) => Some(Why::Unproven(names(&tied))),
            RuleMatch::UnknownProvider | RuleMatch::NoMatch(_) => None,
        }
    }

    pub(super) fn eligible(&self, class: &Class) -> Result<(), Ineligible> {
        self.possible(class)?;
        match self.unmet_evidence(class).filter(|_| self.present.owner.as_ref() != Some(&class.name)) {
            Some(MinimumEvidence::Attested) => Err(Ineligible::NotAttested),
            Some(_) => Err(Ineligible::NotProvisioned),
            None => Ok(()),
        }
    }

    /// Whether `class` could own the Node, ignoring `minimumEvidence`.
    pub(super) fn possible(&self, class: &Class) -> Result<(), Ineligible> {
        let is_holder =
            [&self.present.owner, &self.present.claimed_by].iter().any(|it| it.as_ref() == Some(&class.name));
        if !is_holder {
            class.open()?;
        }
        self.fits(class)
    }

    pub(super) fn fits(&self, class: &Class) -> Result<(), Ineligible> {
        let fits = |class: &Class| {
            self.node.provider_id.as_ref().is_none_or(|id| pattern::allows(&class.spec.nodes.provider_ids, id))
        };
        if !fits(class) {
            Err(Ineligible::ProviderId)
        } else if !self.classes.get(class.holder(Duty::Lifecycle).as_str()).is_none_or(fits) {
            Err(Ineligible::DelegateProviderId)
        } else {
            Ok(())
        }
    }

    pub(super) fn matches(&self, class: &Class) -> bool {
        let rules = &class.spec.nodes;
        if rules.matches.is_empty() {
            return !rules.provider_ids.is_empty() && self.node.provider_id.is_some();
        }
        self.matching_rule(class).is_some()
    }

    /// The position of the first entry of the class's `nodes.match` that selects the Node.
    pub(super) fn matching_rule(&self, class: &Class) -> Option<usize> {
        let labels = &self.node.labels;
        // A label that a class has added must not choose the owner, or two classes could pass a Node back and forth.
        let added = || marks::keep(keys::ADDED_LABEL_PREFIX, "", labels, labels, &[]).marks;
        class.spec.nodes.matches.iter().position(|entry| {
            entry.name.as_ref().is_none_or(|name| pattern::matches(name, &self.node.name))
                && entry.label_selector.as_ref().is_none_or(|selector| match added() {
                    added if added.is_empty() => labels.satisfy(Some(selector)),
                    added => labels.changed(&added).satisfy(Some(selector)),
                })
        })
    }

    fn by_rules(&self, mut candidates: Vec<&'a Class>, claimant: Option<&ClassName>) -> RuleMatch<'a> {
        let provider = self.node.labels.get(keys::CLOUD_PROVIDER);
        if let Some(provider) = provider {
            let named = self.classes.current_name(provider);
            if let Some(class) = candidates.iter().find(|class| class.name.as_str() == named) {
                return RuleMatch::One(class, Why::Provider);
            }
            candidates.retain(|class| class.spec.controller.provider.as_deref() == Some(provider));
            match candidates[..] {
                [] => return RuleMatch::UnknownProvider,
                [only] => return RuleMatch::One(only, Why::Provider),
                _ => {}
            }
        }
        let mut matching: Vec<_> = candidates.iter().copied().filter(|class| self.matches(class)).collect();
        if let Some(claimant) = claimant {
            let delegates = |class: &&Class| class.name != *claimant && class.holder(Duty::Initialize) == claimant;
            if matching.iter().any(delegates) {
                matching.retain(delegates);
            } else if let Some(class) = candidates.iter().find(|class| class.name == *claimant) {
                return RuleMatch::One(class, Why::Claimed);
            }
        }
        let best = highest(matching);
        match best[..] {
            [only] => RuleMatch::One(only, Why::Matched),
            [] if provider.is_some() => RuleMatch::Tie(candidates),
            [] => RuleMatch::NoMatch(candidates),
            _ => RuleMatch::Tie(best),
        }
    }

    /// Gives the Node to `owner`. If another class may have the machine, the Node is contested and cannot be deleted.
    fn kept(&self, owner: &ClassName, why: Why) -> Decision {
        let Some(class) = self.classes.get(owner.as_str()) else {
            return self.owned(owner, why, Some(Doubt::OwnerMissing));
        };
        // Any class but a trial may have the machine, even one that takes no new Nodes or still waits for evidence.
        let accounts = self.classes.iter().filter(|it| !it.trial && it.successor.is_none() && self.fits(it).is_ok());
        // If the owner requires evidence, labels that a kubelet can write must not make the Node contested.
        let restricted = class.demands_evidence().then(|| {
            let labels = self.node.labels.iter().filter(|(key, _)| is_restricted(key)).collect();
            Node { labels, ..self.node.clone() }
        });
        let by_rules_only = Case { node: restricted.as_ref().unwrap_or(self.node), present: Stamp::default(), ..*self };
        let mut rivals = match by_rules_only.by_rules(accounts.collect(), None) {
            _ if class.trial || self.present.claimed_by.as_ref() == Some(owner) => Vec::new(),
            _ if self.evidence(class) == MinimumEvidence::Attested => Vec::new(),
            RuleMatch::One(class, _) => vec![class],
            RuleMatch::Tie(tied) => tied,
            RuleMatch::UnknownProvider | RuleMatch::NoMatch(_) => Vec::new(),
        };
        let is_delegate =
            |rival: &Class| [Duty::Initialize, Duty::Lifecycle].iter().any(|duty| *class.holder(*duty) == rival.name);
        rivals.retain(|rival| rival.name.as_str() != self.classes.current_name(owner.as_str()) && !is_delegate(rival));
        self.owned(owner, why, (!rivals.is_empty()).then(|| Doubt::Contested(names(&rivals))))
    }

    fn owned(&self, owner: &ClassName, why: Why, doubt: Option<Doubt>) -> Decision {
        let class = self.classes.get(owner.as_str());
        let rights = match class {
            // A class that is recreated under this name must not inherit the right to delete before it is evaluated.
            None => vec![(owner.clone(), Rights::Initialize)],
            // A broken delegation must neither take a duty from its holder nor return it to the owner.
            Some(Class { conflict: Some(Conflict::Delegation { .. }), .. })
                if doubt.is_none() && self.present.is_owned_by(owner) =>
            {
                let stays = |(class, rights): &&(ClassName, Rights)| class == owner || *rights != Rights::Observe;
                self.present.rights.iter().filter(stays).cloned().collect()
            }
            Some(class) => holders::of_owned(class, doubt.is_some()),
        };
        let removes = |class: &Class| class.spec.nodes.uninitialized_taint == UninitializedTaint::Remove;
        Decision {
            lift_taint: self.node.uninitialized && class.is_some_and(removes),
            doubt,
            short_of: class.and_then(|class| self.unmet_evidence(class)),
            ..self.decision(State::Owned, Some(owner.clone()), rights, why)
        }
    }

    fn offered(&self, candidates: &[&Class]) -> Option<Decision> {
        let searching = candidates.iter().filter(|class| class.wants_discovery());
        let discoverers = searching.filter_map(|class| self.classes.get(class.holder(Duty::Initialize).as_str()));
        let mut rights: Vec<_> =
            discoverers.filter(|it| it.discovers()).map(|it| (it.name.clone(), Rights::Claim)).collect();
        rights.sort();
        rights.dedup();
        (self.node.uninitialized && !rights.is_empty()).then(|| {
            let mut decision = self.decision(State::Pending, None, rights, Why::Offered);
            // Drop a claim by a class that is not a candidate, because it would block every candidate's claim.
            let Stamp { claimed_by, rights, .. } = &mut decision.stamp;
            claimed_by.take_if(|claimant| !rights.contains(&(claimant.clone(), Rights::Claim)));
            decision
        })
    }

    fn ignored(&self, label: &'static str) -> Decision {
        self.decision(State::Ignored, self.present.owner.clone(), Vec::new(), Why::Ignored(label))
    }

    fn unclaimed(&self, why: Why) -> Decision {
        self.decision(State::Unclaimed, None, Vec::new(), why)
    }

    fn decision(
        &self,
        state: State,
        owner: Option<ClassName>,
        mut rights: Vec<(ClassName, Rights)>,
        why: Why,
    ) -> Decision {
        let class = owner.as_ref().and_then(|owner| self.classes.get(owner.as_str()));
        let routed_by = class.filter(|_| state == State::Owned);
        let route_kept_by = routed_by.and_then(|owner| routes::stray_in(&self.node.pod_cidrs, owner, self.classes));
        let route_kept_by = route_kept_by.map(|class| class.name.clone());
        holders::add_observers(&mut rights, state, owner.as_ref(), route_kept_by.as_ref(), self.classes);
        let exclude = holders::is_excluded(state, owner.as_ref(), self.classes);
        let stamp =
            Stamp { state: Some(state), owner, claimed_by: self.present.claimed_by.clone(), rights, route_kept_by };
        let void_attestation = self.attested.is_none() && self.node.labels.get(keys::ATTESTED_CLASS).is_some();
        Decision {
            lift_shutdown: self.node.shut_down
                && self.node.ready
                && holders::no_ccm_clears_shutdown(&stamp, self.classes),
            clear_no_route: self.node.lacks_route && class.is_some_and(|owner| holders::no_ccm_routes(state, owner)),
            stamp,
            why,
            doubt: None,
            short_of: None,
            void_attestation,
            lift_taint: false,
            exclude,
            restored: None,
        }
    }
}
