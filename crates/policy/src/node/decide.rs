//! The steps that give a Node its owner. `docs/ownership.md` has them under the same numbers.

use metes_api::{ClassName, Switch, UninitializedTaint, keys};

use super::{Node, Stamp, State};
use crate::{
    Class, Classes, Refusal,
    classes::{highest, names},
    pattern,
    rights::Rights,
};

/// What should be on a Node, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The stamp that it should have.
    pub stamp: Stamp,
    /// The step that decided.
    pub why: Why,
    /// What is wrong although it has an owner.
    pub doubt: Option<Doubt>,
    /// Whether metes itself should lift the uninitialized taint.
    pub lift_taint: bool,
}

/// The step that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    /// Steps 1 and 3: it has this label.
    Ignored(&'static str),
    /// Step 2: its `requested-class` label.
    Requested,
    /// Step 2: its `requested-class` label names a class that cannot have it.
    RequestRefused(Refusal),
    /// Step 4: it had this owner.
    Kept,
    /// Step 5: its `cloud-provider` label.
    Provider,
    /// Step 5: its `cloud-provider` label names no class.
    UnknownProvider,
    /// Step 6: this class initialised it.
    Claimed,
    /// Step 7: this class's rules.
    Matched,
    /// Step 8: it is offered for discovery.
    Offered,
    /// Step 9: these classes have an equal case.
    Tie(Vec<ClassName>),
    /// Step 9: no rule matches.
    NoMatch,
}

/// What is wrong with an owned Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Only rules speak for its owner, and they now speak for these classes as well.
    Contested(Vec<ClassName>),
    /// Its owner's class is gone.
    OwnerMissing,
}

impl Decision {
    /// The classes that must not start until this Node is assigned, since it may already be a backend of theirs.
    pub fn awaits_adoption_by(&self, node: &Node) -> &[ClassName] {
        match &self.why {
            Why::Tie(classes) if !node.uninitialized => classes,
            _ => &[],
        }
    }
}

/// Decides who has `node`. The first step that applies decides.
pub fn decide(node: &Node, classes: &Classes) -> Decision {
    let case = Case { node, classes, present: Stamp::read(node.labels.iter()) };
    let label = |key| node.labels.get(key);

    if label(keys::EXCLUDE_NODE).is_some() {
        return case.ignored(keys::EXCLUDE_NODE);
    }
    if let Some(requested) = label(keys::REQUESTED_CLASS) {
        return match (case.named(requested), &case.present.owner) {
            (Ok(class), _) => case.owned(&class.name, Why::Requested, None),
            (Err(refusal), Some(owner)) => case.kept(owner, Why::RequestRefused(refusal)),
            (Err(refusal), None) => case.unclaimed(Why::RequestRefused(refusal)),
        };
    }
    if label(keys::IGNORE).is_some_and(|value| !value.eq_ignore_ascii_case("false")) {
        return case.ignored(keys::IGNORE);
    }
    if label(keys::ALIBABA_EXCLUDE_NODE).is_some() {
        return case.ignored(keys::ALIBABA_EXCLUDE_NODE);
    }
    if let (Some(owner), false) = (&case.present.owner, node.uninitialized) {
        return case.kept(owner, Why::Kept);
    }
    match case.by_rules() {
        Ruling::One(class, why) => case.owned(&class.name, why, None),
        Ruling::UnknownProvider => case.unclaimed(Why::UnknownProvider),
        Ruling::Tie(tied) => case.offered(&tied).unwrap_or_else(|| case.unclaimed(Why::Tie(names(&tied)))),
        Ruling::NoMatch(all) => case.offered(&all).unwrap_or_else(|| case.unclaimed(Why::NoMatch)),
    }
}

/// The outcome of steps 5 to 7.
enum Ruling<'a> {
    One(&'a Class, Why),
    UnknownProvider,
    Tie(Vec<&'a Class>),
    /// With the classes that could have the Node.
    NoMatch(Vec<&'a Class>),
}

struct Case<'a> {
    node: &'a Node,
    classes: &'a Classes,
    present: Stamp,
}

impl<'a> Case<'a> {
    fn named(&self, name: &str) -> Result<&'a Class, Refusal> {
        let class = self.classes.get(name).ok_or(Refusal::Missing)?;
        self.eligible(class).map(|()| class)
    }

    fn eligible(&self, class: &Class) -> Result<(), Refusal> {
        let has_it = [&self.present.owner, &self.present.claimed_by].iter().any(|it| it.as_ref() == Some(&class.name));
        if !has_it {
            class.open()?;
        }
        match &self.node.provider_id {
            Some(id) if !pattern::allows(&class.spec.nodes.provider_ids, id) => Err(Refusal::ProviderId),
            _ => Ok(()),
        }
    }

    /// Whether the rules of an eligible class match.
    fn matches(&self, class: &Class) -> bool {
        let rules = &class.spec.nodes;
        if rules.matches.is_empty() {
            return !rules.provider_ids.is_empty() && self.node.provider_id.is_some();
        }
        rules.matches.iter().any(|entry| {
            entry.name.as_ref().is_none_or(|name| pattern::matches(name, &self.node.name))
                && self.node.labels.satisfy_any_given(entry.label_selector.as_ref())
        })
    }

    fn by_rules(&self) -> Ruling<'a> {
        let mut candidates: Vec<_> = self.classes.iter().filter(|class| self.eligible(class).is_ok()).collect();
        let provider = self.node.labels.get(keys::CLOUD_PROVIDER);
        if let Some(provider) = provider {
            if let Ok(class) = self.named(provider) {
                return Ruling::One(class, Why::Provider);
            }
            candidates.retain(|class| class.spec.controller.provider.as_deref() == Some(provider));
            match candidates[..] {
                [] => return Ruling::UnknownProvider,
                [only] => return Ruling::One(only, Why::Provider),
                _ => {}
            }
        }
        if let Some(claimant) = candidates.iter().find(|class| self.present.claimed_by.as_ref() == Some(&class.name)) {
            return Ruling::One(claimant, Why::Claimed);
        }
        let best = highest(candidates.iter().copied().filter(|class| self.matches(class)));
        match best[..] {
            [only] => Ruling::One(only, Why::Matched),
            [] if provider.is_some() => Ruling::Tie(candidates),
            [] => Ruling::NoMatch(candidates),
            _ => Ruling::Tie(best),
        }
    }

    fn kept(&self, owner: &ClassName, why: Why) -> Decision {
        let doubt = if self.classes.get(owner.as_str()).is_none() {
            Some(Doubt::OwnerMissing)
        } else if self.present.claimed_by.as_ref() == Some(owner) {
            None
        } else {
            let mut rivals = match self.by_rules() {
                Ruling::One(class, _) => vec![class.name.clone()],
                Ruling::Tie(tied) => names(&tied),
                Ruling::UnknownProvider | Ruling::NoMatch(_) => Vec::new(),
            };
            rivals.retain(|rival| rival != owner);
            (!rivals.is_empty()).then_some(Doubt::Contested(rivals))
        };
        self.owned(owner, why, doubt)
    }

    fn owned(&self, owner: &ClassName, why: Why, doubt: Option<Doubt>) -> Decision {
        let rights = match doubt {
            None => Rights::All,
            // A class that is made anew under the name must not inherit the right to delete before it is looked at.
            Some(Doubt::Contested(_) | Doubt::OwnerMissing) => Rights::Initialize,
        };
        let removes = |class: &Class| class.spec.nodes.uninitialized_taint == UninitializedTaint::Remove;
        Decision {
            lift_taint: self.node.uninitialized && self.classes.get(owner.as_str()).is_some_and(removes),
            doubt,
            ..self.decision(State::Owned, Some(owner.clone()), vec![(owner.clone(), rights)], why)
        }
    }

    fn offered(&self, candidates: &[&Class]) -> Option<Decision> {
        let discovers = |class: &&&Class| class.is_scoped() && class.spec.nodes.discovery == Switch::Enabled;
        let rights: Vec<_> = candidates.iter().filter(discovers).map(|it| (it.name.clone(), Rights::Claim)).collect();
        (self.node.uninitialized && !rights.is_empty()).then(|| {
            let mut decision = self.decision(State::Pending, None, rights, Why::Offered);
            // A claim that step 6 passed over is void, and would keep every candidate from making its own.
            decision.stamp.claimed_by = None;
            decision
        })
    }

    fn ignored(&self, label: &'static str) -> Decision {
        self.decision(State::Ignored, self.present.owner.clone(), Vec::new(), Why::Ignored(label))
    }

    fn unclaimed(&self, why: Why) -> Decision {
        self.decision(State::Unclaimed, None, Vec::new(), why)
    }

    fn decision(&self, state: State, owner: Option<ClassName>, rights: Vec<(ClassName, Rights)>, why: Why) -> Decision {
        let stamp = Stamp { state: Some(state), owner, claimed_by: self.present.claimed_by.clone(), rights };
        Decision { stamp, why, doubt: None, lift_taint: false }
    }
}
