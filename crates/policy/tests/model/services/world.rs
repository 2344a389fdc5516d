//! The states and steps of the model of a Service.

use metes_api::keys::{CLASS, LOAD_BALANCER_CLASS_PREFIX};
use metes_policy::{
    Classes, Labels, Sight, StampKey,
    service::{self, Phase, Role, Service},
};
use serde_json::json;
use stateright::Property;

use super::api::{self, Edit, Stored};
use crate::{
    check::{Budget, Explorer, World},
    classes::{Account, Editions, deleted},
    stock::{Call, Ccm, Shown},
};

pub(super) const ONE_WRITER: &str = "at most one class may write the address";
pub(super) const ONE_BALANCER: &str = "at most one cloud has a load balancer";
pub(super) const NO_LOSS: &str = "no load balancer is deleted unless somebody asked for that";
pub(super) const NO_LATE_DELETE: &str = "a former owner asks for no deletion once the next has a load balancer";

/// A protection, or an assumption, that a control does without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Off {
    /// Every class writes as the owner.
    WriteCheck,
    /// Every class sees the Service as its own.
    Mask,
    /// The controller stamps the next owner at once.
    Releasing,
    /// The controller's writes name no version.
    ConditionalStamp,
    /// An owner that is to release sees the Service as another's.
    ReleaseShown,
    /// An owner lets go for a class that does not exist.
    TypoCheck,
    /// A Service with no owner condition is shown as ClusterIP, as in release 0.1.
    SecondRecord,
    /// The next owner does not wait until the Service has left the former owner's cache.
    CleanedUp,
    /// Assumed: no call that a former owner has begun outlasts the start of the next owner's load balancer.
    PromptCalls,
    /// Assumed: a Service is not sent to another class in the same account by changing its type there and back.
    NoRetypeInOneAccount,
    /// Assumed: nobody deletes the Service between stripping its finalizer and the controller's putting it back.
    FinalizerBackBeforeDelete,
    /// Assumed: a CCM does not act on a cleanup's being called off after it has itself ended a later one.
    OneCleanupPerLag,
    /// Assumed: a restored Service is stamped before anybody changes its type.
    StampedBeforeRetype,
}

pub(super) struct Setting {
    off: Option<Off>,
    editions: [Classes; 2],
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct State {
    stored: Option<Stored>,
    /// The version that a controller is deciding on. It is dropped when a write on it could only conflict.
    read: Option<Stored>,
    editions: Editions,
    ccms: [Ccm; 2],
    balancers: [bool; 2],
    /// Whether an edit has given cause to delete a load balancer.
    asked: bool,
    lost: bool,
    retyped: bool,
    /// In one account, this deletion would have hit the next owner's load balancer.
    deleted_late: bool,
    budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Receive(Account),
    Relist(Account),
    Read,
    Stamp,
    Sync(Account),
    Call(Account, Call),
    /// The gateway removes the owner condition of a Service that it has withdrawn.
    LetGo(Account),
    /// The Service comes back from a backup, with a new UID and no status, to CCMs that start anew.
    Restore,
    Edit(Edit),
    DeleteClassB,
    StampByOutdatedClasses,
    CrashCcm(Account),
    /// The gateway or the cloud dies before the call takes effect.
    LoseCall(Account),
    /// It dies after.
    LoseAnswer(Account),
}

/// Starts from a Service of `a`'s, by label or by `loadBalancerClass`, that is new or already served.
pub(super) fn explorer(off: Option<Off>, budget: Budget) -> Explorer<State> {
    let (a, b) = (Account::A.with(json!({"services": {"default": true}})), Account::B.with(json!({})));
    let edition = |b| Classes::new([&a, &b], None).with_key(Some(StampKey::new("key"))).with_watchers(|_| true);
    let setting = Setting { off: None, editions: [b.clone(), deleted(b)].map(edition) };
    let mut starts = Vec::new();
    for class in [None, Some(Account::A)] {
        let service = Edit::ToLoadBalancer(class).applied_to(&Service::default());
        let mut state = State {
            ccms: Account::BOTH.map(|account| Ccm::start(setting.listed(&service, account))),
            stored: Some(Stored(service)),
            read: None,
            editions: Editions::default(),
            balancers: [false; 2],
            asked: false,
            lost: false,
            retyped: false,
            deleted_late: false,
            budget,
        };
        starts.push(state.clone());
        while let Some(step) = state.work(&setting).first() {
            state.apply(&setting, *step);
        }
        starts.push(state);
    }
    Explorer::new(Setting { off, ..setting }, starts)
}

impl Setting {
    /// The event that the CCM gets for this version, if any. An inner `None` takes the Service out of its cache.
    fn event(&self, service: &Service, account: Account) -> Option<Option<Shown>> {
        let (class, mut service) = (&account.class(&self.editions[0]).name, service.clone());
        if self.off != Some(Off::SecondRecord) {
            service.restore_stamp(&self.editions[0]);
        }
        let role = match (service.role(class), service.sight(class), self.off) {
            (Role::Foreign, _, Some(Off::Mask)) => Role::Owned,
            (Role::Foreign, Sight::Undecided, Some(Off::SecondRecord))
            | (Role::Releasing, _, Some(Off::ReleaseShown)) => Role::Foreign,
            (role, Sight::Shown, _) => role,
            (_, Sight::Hidden, _) => return Some(None),
            (_, Sight::Undecided, _) => return None,
        };
        Some(Some(api::shown(&service, role)))
    }

    fn listed(&self, service: &Service, account: Account) -> Option<Shown> {
        let as_foreign = || service.has_load_balancer().then(|| api::shown(service, Role::Foreign));
        self.event(service, account).unwrap_or_else(as_foreign)
    }

    fn patched(&self, service: &Service, account: Account, call: Call) -> Option<Service> {
        let owner = owner(service).filter(|_| self.off == Some(Off::WriteCheck));
        api::patched(owner.unwrap_or(account).class(&self.editions[0]), &self.editions[0], service, call)
    }

    fn assumes(&self, service: &Service, edit: Edit) -> bool {
        let next = edit.applied_to(service);
        let has_record = |it: &Service| it.stamp.is_some() || it.has_owner_label();
        let is_just_restored = service.uid.ends_with('+') && service.stamp.is_none() && service.has_cleanup();
        // The gateway's and the controller's memory cover the loss of both records, and are not modeled.
        (has_record(&next) || !has_record(service))
            && (edit != Edit::ToClusterIp || !is_just_restored || self.off == Some(Off::StampedBeforeRetype))
            && (edit != Edit::Delete || !service.lost_finalizer() || self.off == Some(Off::FinalizerBackBeforeDelete))
    }

    fn stamped(&self, service: &Service, edition: usize) -> Service {
        let classes = &self.editions[edition];
        let decide = |it: &Service| service::decide(it, &Labels::default(), classes).applied_to(it, classes);
        let mut next = decide(service);
        match (&mut next.stamp, self.off) {
            (Some(stamp), Some(Off::Releasing)) if stamp.is_releasing() => {
                decide(&Service { stamp: None, labels: next.labels_with_owner(None), ..next })
            }
            (Some(stamp), Some(Off::TypoCheck)) if service.labels.get(CLASS) == Some("typo") => {
                stamp.phase = Phase::Releasing;
                next
            }
            _ => next,
        }
    }
}

fn owner(service: &Service) -> Option<Account> {
    Account::named(service.stamp.as_ref()?.owner.as_str())
}

impl State {
    fn service(&self) -> Option<&Service> {
        self.stored.as_ref().map(|stored| &stored.0)
    }

    fn store(&mut self, setting: &Setting, next: Service) -> bool {
        let Some(old) = self.service().filter(|old| api::is_valid(old, &next)) else { return false };
        if *old != next && setting.off != Some(Off::ConditionalStamp) {
            self.read = None;
        }
        self.stored = (!next.terminating || !next.finalizers.is_empty()).then_some(Stored(next));
        for account in Account::BOTH {
            if let Some(event) = self.service().map_or(Some(None), |service| setting.event(service, account)) {
                self.ccms[account as usize].notify(event);
            }
        }
        true
    }

    fn stamp(&mut self, setting: &Setting, edition: usize) {
        if let (Some(Stored(read)), Some(stored)) = (self.read.take(), self.service()) {
            let Service { stamp, owed, finalizers, labels, .. } = setting.stamped(&read, edition);
            let labels = stored.labels.changed(&read.labels.changes_to(&labels));
            self.store(setting, Service { stamp, owed, finalizers, labels, ..stored.clone() });
        }
    }

    fn call(&mut self, setting: &Setting, account: Account) {
        let index = account as usize;
        let succeeded = match self.ccms[index].calls.pop_front().unwrap() {
            call @ (Call::EnsureBalancer | Call::DeleteBalancer) => {
                self.lost |= call == Call::DeleteBalancer && self.balancers[index] && !self.asked;
                let is_excused = self.retyped && setting.off != Some(Off::NoRetypeInOneAccount);
                self.deleted_late |= call == Call::DeleteBalancer && self.balancers[1 - index] && !is_excused;
                self.balancers[index] = call == Call::EnsureBalancer;
                true
            }
            call => match self.service() {
                Some(service) => setting.patched(service, account, call).is_some_and(|next| self.store(setting, next)),
                None => matches!(call, Call::SetAddress | Call::ClearAddress),
            },
        };
        if !succeeded {
            self.ccms[index].fail();
        }
    }

    fn would_write(&self, setting: &Setting, edition: usize) -> bool {
        self.service().is_some_and(|service| setting.stamped(service, edition) != *service)
    }
}

impl World for State {
    type Setting = Setting;
    type Step = Step;

    fn work(&self, setting: &Setting) -> Vec<Step> {
        let ccms = || Account::BOTH.into_iter().zip(&self.ccms);
        let mut steps: Vec<_> = ccms().filter(|(_, it)| !it.backlog.is_empty()).map(|it| Step::Receive(it.0)).collect();
        if self.read.is_some() {
            steps.push(Step::Stamp);
        } else if self.would_write(setting, self.editions.stored) {
            steps.push(Step::Read);
        }
        for (account, ccm) in ccms() {
            let is_deleting = ccm.calls.contains(&Call::DeleteBalancer) && setting.off != Some(Off::PromptCalls);
            let is_withdrawn = ccm.backlog.is_empty() || setting.off == Some(Off::CleanedUp);
            let class = &account.class(&setting.editions[0]).name;
            let is_cleaned_up = self.service().is_some_and(|it| it.is_cleaned_up_by(class));
            let is_done = is_cleaned_up && is_withdrawn && !is_deleting;
            steps.extend(is_done.then_some(Step::LetGo(account)));
            let waits = ccm.is_lapped(is_cleaned_up) && setting.off != Some(Off::OneCleanupPerLag);
            steps.extend((ccm.can_sync() && !waits).then_some(Step::Sync(account)));
            steps.extend(ccm.calls.front().map(|call| Step::Call(account, *call)));
        }
        steps
    }

    fn disturbances(&self, setting: &Setting) -> Vec<Step> {
        let mut steps = Vec::new();
        if let Some(service) = self.service().filter(|_| self.budget.edits > 0) {
            let edits = Edit::all(service).into_iter().filter(|edit| setting.assumes(service, *edit));
            steps.extend(edits.map(Step::Edit).chain((self.editions.stored == 0).then_some(Step::DeleteClassB)));
            steps.extend((!service.terminating && self.work(setting).is_empty()).then_some(Step::Restore));
        }
        for (account, ccm) in Account::BOTH.into_iter().zip(&self.ccms) {
            steps.extend((ccm.backlog.len() > 1).then_some(Step::Relist(account)));
            if self.budget.faults > 0 {
                steps.push(Step::CrashCcm(account));
                steps.extend(
                    ccm.calls.front().iter().flat_map(|_| [Step::LoseCall(account), Step::LoseAnswer(account)]),
                );
            }
        }
        if self.budget.faults > 0 && self.editions.outdated.is_some_and(|old| self.would_write(setting, old)) {
            steps.push(Step::StampByOutdatedClasses);
        }
        steps
    }

    fn apply(&mut self, setting: &Setting, step: Step) {
        match step {
            Step::Edit(_) | Step::DeleteClassB | Step::Restore => self.budget.edits -= 1,
            Step::StampByOutdatedClasses | Step::CrashCcm(_) | Step::LoseCall(_) | Step::LoseAnswer(_) => {
                self.budget.faults -= 1;
            }
            _ => {}
        }
        match step {
            Step::Receive(account) => self.ccms[account as usize].receive(false),
            Step::Relist(account) => self.ccms[account as usize].receive(true),
            Step::Read => self.read = self.stored.clone(),
            Step::Stamp => self.stamp(setting, self.editions.stored),
            Step::Sync(account) => self.ccms[account as usize].sync(),
            Step::Call(account, _) => self.call(setting, account),
            Step::Edit(edit) => {
                self.asked |= !matches!(edit, Edit::Label(None) | Edit::Replace | Edit::PatchConditions);
                self.retyped |= edit == Edit::ToClusterIp;
                self.store(setting, edit.applied_to(self.service().unwrap()));
            }
            Step::LetGo(_) => drop(self.store(setting, Service { stamp: None, ..self.service().unwrap().clone() })),
            Step::Restore => {
                let saved = Edit::PatchConditions.applied_to(self.service().unwrap());
                let restored = Service { uid: format!("{}+", saved.uid).into(), has_address: false, ..saved };
                self.ccms = Account::BOTH.map(|account| Ccm::start(setting.listed(&restored, account)));
                self.stored = Some(Stored(restored));
            }
            Step::DeleteClassB => self.editions.edit(1),
            Step::StampByOutdatedClasses => {
                self.read = self.stored.clone();
                self.stamp(setting, self.editions.outdated.unwrap());
            }
            Step::CrashCcm(account) => {
                self.ccms[account as usize] = Ccm::start(self.service().and_then(|it| setting.listed(it, account)));
            }
            Step::LoseCall(account) => self.ccms[account as usize].fail(),
            Step::LoseAnswer(account) => {
                self.call(setting, account);
                self.ccms[account as usize].fail();
            }
        }
    }

    /// The owner's cloud alone has a load balancer, and the owner is the class that is asked for, if that takes Services.
    /// A restored Service whose class is being deleted waits for a person.
    fn is_settled(&self, setting: &Setting) -> bool {
        let Some(service) = self.service() else { return self.balancers == [false; 2] };
        let decision = service::decide(service, &Labels::default(), &setting.editions[self.editions.stored]);
        if matches!(decision.why, service::Why::NotRestored(..)) {
            return true;
        }
        let classed = service.class.as_deref().and_then(|class| class.strip_prefix(LOAD_BALANCER_CLASS_PREFIX));
        let asked = classed.or(service.labels.get(CLASS)).and_then(Account::named);
        let due = asked.filter(|account| *account == Account::A || self.editions.stored == 0);
        let is_foreign = service.class.is_some() && classed.is_none();
        // With an address and no finalizer it could be a vendor's own, so the stamp stays. A stock CCM skips it.
        let owner = owner(service).filter(|_| !(is_foreign && service.has_address && service.finalizers.is_empty()));
        !service.terminating
            && service.stamp.as_ref().is_none_or(|stamp| !stamp.is_releasing())
            && self.balancers == Account::BOTH.map(|account| owner == Some(account))
            && service.finalizers.len() == usize::from(owner.is_some())
            && (owner.is_some() || is_foreign || !service.has_address)
            && if service.is_load_balancer && !is_foreign { due.is_none() || due == owner } else { owner.is_none() }
    }

    fn properties() -> Vec<Property<Explorer<Self>>> {
        type P = Property<Explorer<State>>;
        vec![
            P::always(ONE_WRITER, |model, state| {
                let may = |service, account| model.setting.patched(service, account, Call::SetAddress).is_some();
                let balanced = state.service().filter(|service| service.is_load_balancer);
                balanced.is_none_or(|service| !may(service, Account::A) || !may(service, Account::B))
            }),
            P::always(ONE_BALANCER, |_, state| state.balancers != [true; 2]),
            P::always(NO_LOSS, |_, state| !state.lost),
            P::always(NO_LATE_DELETE, |_, state| !state.deleted_late),
            P::sometimes("a release begins", |_, state| {
                state.service().is_some_and(|it| it.stamp.as_ref().is_some_and(|stamp| stamp.is_releasing()))
            }),
            P::sometimes("the other cloud takes over", |_, state| state.balancers == [false, true]),
        ]
    }
}
