//! The states and steps of the model of a Node.

use std::collections::BTreeMap;

use metes_api::keys::{CLAIMED_BY, IGNORE, OWNER, REQUESTED_CLASS, RIGHTS_PREFIX, STATE};
use metes_policy::{
    Classes, Sight, StampKey, node,
    rights::{self, Write},
};
use serde_json::json;
use stateright::Property;

use super::api::{Request, Stored};
use crate::{
    check::{Budget, Explorer, World},
    classes::{Account, Editions, deleted},
};

pub(super) const ONE_HOLDER: &str = "at most one class may delete it, and at most one edit it once it is initialized";
pub(super) const ONE_CLAIM: &str = "one claim wins";
pub(super) const STICKY: &str = "an initialized Node leaves its owner only by request";
pub(super) const NO_FOREIGN_DELETE: &str = "only the class that holds Lifecycle deletes it";
pub(super) const IN_VIEW: &str = "an accident takes no initialized Node out of its owner's view";

/// A protection that a control does without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Off {
    /// The controller adds rights, and takes none away.
    RightsRemoved,
    /// Gateways add no claim to a write, and nothing asks for one.
    ClaimLabel,
    /// The controller's writes name no version.
    ConditionalStamp,
    Guard,
    /// And a gateway's delete names no version.
    GuardAndConditionalDelete,
    /// No class is offered a Node that no rule settles.
    Discovery,
    /// The labels are the only record, as in release 0.1.
    SecondRecord,
}

pub(super) struct Setting {
    off: Option<Off>,
    editions: Vec<Classes>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct State {
    stored: Option<Stored>,
    /// The version that a controller is deciding on. It is dropped when a write on it could only conflict.
    read: Option<Stored>,
    editions: Editions,
    /// The accounts that have a machine of the Node's name.
    machines: [bool; 2],
    /// A request that each gateway has passed, and that has yet to reach the API server.
    passed: [Option<Request>; 2],
    /// The class that won the claim.
    claimant: Option<Account>,
    /// The owner that the controller last wrote.
    owner: Option<Account>,
    broken: Option<&'static str>,
    budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Read,
    Stamp,
    Send(Account, Request),
    Arrive(Account),
    /// `None` names a class that does not exist.
    RequestClass(Option<Account>),
    ToggleIgnore,
    /// Somebody who knows nothing of metes drops each label whose key begins like this.
    DropLabels(&'static str),
    DropRecord,
    EditClasses(usize),
    StampByOutdatedClasses,
    /// The CCM or its gateway dies with a request on its way.
    Crash(Account),
}

/// Starts from a Node that has just joined, and that either cloud knows, or both. `b` is that class's controller type.
pub(super) fn explorer(b: &str, off: Option<Off>, budget: Budget) -> Explorer<State> {
    let discovery = if off == Some(Off::Discovery) { "Disabled" } else { "Enabled" };
    let class = |account: Account, priority: i32, delegations| {
        let nodes = json!({"providerIDs": ["alpha://*"], "discovery": discovery, "delegations": delegations});
        let kind = if account == Account::B { b } else { "Scoped" };
        account.with(json!({"priority": priority, "controller": {"type": kind}, "nodes": nodes}))
    };
    let [a, b] = Account::BOTH.map(|account| class(account, 0, json!([])));
    let editions = [
        [a.clone(), b.clone()],
        [a.clone(), class(Account::B, 9, json!([]))],
        [deleted(a), b.clone()],
        [class(Account::A, 0, json!([{"duty": "Lifecycle", "className": "b"}])), b],
    ];
    let start = |(machines, provider_id)| State {
        stored: Some(Stored { labels: BTreeMap::new(), provider_id, tainted: true, record: None }),
        read: None,
        editions: Editions::default(),
        machines,
        passed: [None; 2],
        claimant: None,
        owner: None,
        broken: None,
        budget,
    };
    let starts =
        [([true, true], None), ([true, false], None), ([false, true], None), ([true, false], Some(Account::A))];
    let key = (off != Some(Off::SecondRecord)).then(|| StampKey::new("key"));
    let editions = editions.iter().map(|classes| Classes::new(classes, None).with_key(key.clone())).collect();
    Explorer::new(Setting { off, editions }, starts.map(start).into())
}

impl Setting {
    fn changes(&self, node: &Stored, edition: usize) -> BTreeMap<String, Option<String>> {
        let mut changes = node::decide(&node.facts(), &self.editions[edition]).changes(&node.facts());
        if self.off == Some(Off::RightsRemoved) {
            changes.retain(|key, value| value.is_some() || !key.starts_with(RIGHTS_PREFIX));
        }
        changes
    }

    fn record(&self, node: &Stored, edition: usize) -> Option<String> {
        let labels = node.relabeled(self.changes(node, edition)).facts().labels;
        node.facts().next_record(&labels, &self.editions[edition])
    }

    fn would_write(&self, node: &Stored, edition: usize) -> bool {
        !self.changes(node, edition).is_empty() || self.record(node, edition).is_some()
    }

    fn has_gateway(&self, account: Account) -> bool {
        account.class(&self.editions[0]).is_scoped()
    }

    fn written(&self, node: &Stored, account: Account, request: Request) -> Stored {
        node.written(account, request, self.has_gateway(account) && self.off != Some(Off::ClaimLabel))
    }

    /// The check of the gateway and of the guard. Both may lag the classes, so the first edition stands for all.
    fn allows(&self, node: &Stored, account: Account, next: Option<&Stored>) -> bool {
        let (classes, next) = (&self.editions[0], next.map(Stored::shape));
        let write = next.as_ref().map_or(Write::Delete, Write::Update);
        match rights::check(account.class(classes), classes, "w-1", &node.shape(), write) {
            Err(denied) => denied.cause == rights::Cause::ClaimMissing && self.off == Some(Off::ClaimLabel),
            Ok(()) => true,
        }
    }

    fn allows_request(&self, node: &Stored, account: Account, request: Request) -> bool {
        self.allows(node, account, (request != Request::Delete).then(|| self.written(node, account, request)).as_ref())
    }

    fn admits(&self, node: &Stored, account: Account, request: Request) -> bool {
        matches!(self.off, Some(Off::Guard | Off::GuardAndConditionalDelete))
            || self.allows_request(node, account, request)
    }
}

impl State {
    fn store(&mut self, setting: &Setting, next: Option<Stored>) {
        if setting.off != Some(Off::ConditionalStamp) {
            self.read = None;
        }
        for (account, passed) in Account::BOTH.into_iter().zip(&mut self.passed) {
            let unconditional = *passed == Some(Request::Delete) && setting.off == Some(Off::GuardAndConditionalDelete);
            passed.take_if(|_| setting.has_gateway(account) && !unconditional);
        }
        self.stored = next;
    }

    /// Whether the owner's gateway shows the Node, even if it has just started.
    fn sight(&self, setting: &Setting) -> Option<Sight> {
        let classes = &setting.editions[self.editions.stored];
        Some(self.stored.as_ref()?.facts().sight(&self.owner?.class(classes).name, classes, None).0)
    }

    fn label(&mut self, setting: &Setting, key: &str, value: Option<&str>) {
        self.budget.edits -= 1;
        self.store(setting, self.stored.as_ref().map(|node| node.relabeled([(key.into(), value.map(Into::into))])));
    }

    fn stamp(&mut self, setting: &Setting, edition: usize) {
        let (Some(read), Some(old)) = (self.read.take(), &self.stored) else { return };
        let mut new = old.relabeled(setting.changes(&read, edition));
        new.record = setting.record(&read, edition).or(new.record);
        let former = std::mem::replace(&mut self.owner, new.owner());
        let requested = new.label(REQUESTED_CLASS).and_then(Account::named);
        if !old.tainted
            && former.is_some()
            && new.owner() != former
            && (requested.is_none() || new.owner() != requested)
        {
            self.broken = Some(STICKY);
        }
        self.store(setting, Some(new));
    }

    fn arrive(&mut self, setting: &Setting, account: Account) {
        let (Some(request), Some(old)) = (self.passed[account as usize].take(), &self.stored) else { return };
        if !setting.admits(old, account, request) {
            return;
        }
        let next = (request != Request::Delete).then(|| setting.written(old, account, request));
        if next.is_none() && !matches!(old.rights(account), Some("All" | "Lifecycle")) {
            self.broken = Some(NO_FOREIGN_DELETE);
        }
        if next.as_ref() != Some(old) {
            let by_claim = next.is_some() && matches!(old.rights(account), None | Some("Claim"));
            if by_claim && *self.claimant.get_or_insert(account) != account {
                self.broken = Some(ONE_CLAIM);
            }
            self.store(setting, next);
        }
    }

    /// The requests that would get past the gateway. A cache of any age could have led to each of them.
    fn requests(&self, setting: &Setting, node: &Stored, account: Account, wanted: &[Request]) -> Vec<Step> {
        let passes = |request: &&Request| match setting.has_gateway(account) {
            true => node.rights(account).is_some() && setting.allows_request(node, account, **request),
            false => setting.admits(node, account, **request),
        };
        let idle = wanted.iter().filter(|_| self.passed[account as usize].is_none());
        idle.filter(passes).map(|request| Step::Send(account, *request)).collect()
    }
}

impl World for State {
    type Setting = Setting;
    type Step = Step;

    fn work(&self, setting: &Setting) -> Vec<Step> {
        let Some(node) = &self.stored else { return Vec::new() };
        let mut steps = Vec::new();
        if self.read.is_some() {
            steps.push(Step::Stamp);
        } else if setting.would_write(node, self.editions.stored) {
            steps.push(Step::Read);
        }
        for account in Account::BOTH {
            steps.extend(self.passed[account as usize].map(|_| Step::Arrive(account)));
            if node.tainted && self.machines[account as usize] {
                steps.extend(self.requests(setting, node, account, &[Request::Initialize]));
            }
        }
        steps
    }

    fn disturbances(&self, setting: &Setting) -> Vec<Step> {
        let Some(node) = &self.stored else { return Vec::new() };
        let mut steps = Vec::new();
        for account in Account::BOTH {
            // An account without the machine takes it for gone; one with it may have lost its login.
            steps.extend(self.requests(setting, node, account, &[Request::Delete]));
            // A `Direct` CCM that claims in two steps leaves no mark between them.
            if node.provider_id.is_none() && self.machines[account as usize] && setting.has_gateway(account) {
                steps.extend(self.requests(setting, node, account, &[Request::SetProviderId]));
            }
            steps.extend(self.passed[account as usize].map(|_| Step::Crash(account)));
        }
        if self.budget.edits > 0 {
            steps.extend([Some(Account::A), Some(Account::B), None].map(Step::RequestClass));
            steps.push(Step::ToggleIgnore);
            // The gateway's and the controller's memory cover the loss of both records, and are not modeled.
            if !node.tainted && !setting.would_write(node, self.editions.stored) {
                steps.extend(
                    ["", RIGHTS_PREFIX, OWNER, CLAIMED_BY].map(Step::DropLabels).into_iter().chain([Step::DropRecord]),
                );
            }
            steps.extend((0..setting.editions.len()).filter(|it| *it != self.editions.stored).map(Step::EditClasses));
        }
        if self.budget.faults > 0 && self.editions.outdated.is_some_and(|old| setting.would_write(node, old)) {
            steps.push(Step::StampByOutdatedClasses);
        }
        steps
    }

    fn apply(&mut self, setting: &Setting, step: Step) {
        match step {
            Step::RequestClass(class) => {
                self.label(setting, REQUESTED_CLASS, Some(class.map_or("typo", Account::name)))
            }
            Step::ToggleIgnore => {
                let is_ignored = self.stored.as_ref().is_some_and(|node| node.label(IGNORE).is_some());
                self.label(setting, IGNORE, (!is_ignored).then_some("true"));
            }
            Step::DropLabels(_) | Step::DropRecord => {
                self.budget.edits -= 1;
                let (mut node, before) = (self.stored.clone().unwrap(), self.sight(setting));
                match step {
                    Step::DropLabels(prefix) => node.labels.retain(|key, _| !key.starts_with(prefix)),
                    _ => node.record = None,
                }
                self.store(setting, Some(node));
                if before == Some(Sight::Shown) && self.sight(setting) != before {
                    self.broken = Some(IN_VIEW);
                }
            }
            Step::EditClasses(edition) => {
                self.budget.edits -= 1;
                self.editions.edit(edition);
            }
            Step::Read => self.read = self.stored.clone(),
            Step::Stamp => self.stamp(setting, self.editions.stored),
            Step::StampByOutdatedClasses => {
                self.budget.faults -= 1;
                self.read = self.stored.clone();
                self.stamp(setting, self.editions.outdated.unwrap());
            }
            Step::Send(account, request) => self.passed[account as usize] = Some(request),
            Step::Arrive(account) => self.arrive(setting, account),
            Step::Crash(account) => self.passed[account as usize] = None,
        }
    }

    /// It is with the class that was requested; and with no edit at all, initialized by a class that has its machine.
    fn is_settled(&self, setting: &Setting) -> bool {
        let Some(node) = &self.stored else { return true };
        let requested = node.label(REQUESTED_CLASS).and_then(Account::named);
        let is_open = |account: &Account| !account.class(&setting.editions[self.editions.stored]).terminating;
        let has_machine = node.owner().is_some_and(|owner| self.machines[owner as usize]);
        let is_owned = node.label(STATE) == Some("Owned");
        let is_unedited =
            self.editions.outdated.is_none() && node.label(REQUESTED_CLASS).or(node.label(IGNORE)).is_none();
        let has_arrived = requested.filter(is_open).is_none_or(|requested| is_owned && node.owner() == Some(requested));
        let is_waiting = node.tainted && (is_unedited || (is_owned && has_machine));
        has_arrived && !is_waiting
    }

    fn properties() -> Vec<Property<Explorer<Self>>> {
        type P = Property<Explorer<State>>;
        vec![
            P::always(ONE_HOLDER, |model, state| {
                let both_may = |node: &Stored, next: Option<&Stored>| {
                    Account::BOTH.iter().all(|it| model.setting.allows(node, *it, next))
                };
                state.stored.as_ref().is_none_or(|node| {
                    let edited = node.relabeled([("zone".into(), Some("z".into()))]);
                    !both_may(node, None) && (node.tainted || !both_may(node, Some(&edited)))
                })
            }),
            P::always(ONE_CLAIM, |_, state| state.broken != Some(ONE_CLAIM)),
            P::always(IN_VIEW, |_, state| state.broken != Some(IN_VIEW)),
            P::always(STICKY, |_, state| state.broken != Some(STICKY)),
            P::always(NO_FOREIGN_DELETE, |_, state| state.broken != Some(NO_FOREIGN_DELETE)),
            P::sometimes("both claims are on their way", |_, state| state.passed == [Some(Request::Initialize); 2]),
            P::sometimes("it moves", |_, state| {
                state.claimant == Some(Account::A) && state.stored.as_ref().and_then(Stored::owner) == Some(Account::B)
            }),
            P::sometimes("it is deleted", |_, state| state.stored.is_none()),
        ]
    }
}
