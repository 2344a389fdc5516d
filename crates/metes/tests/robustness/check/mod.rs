//! The checker. It reads the API server's audit log and the clouds' records, and uses no code of metes: names are
//! spelled out, and the rules are its own reading of `docs/concepts/ownership.md`.

mod backends;
mod balancers;
mod history;
mod nodes;
mod object;
mod routes;
mod services;
mod stalls;
mod stamps;

pub(crate) use history::{History, Log};
use history::{Life, Version};
use jiff::Timestamp;
use metes_testbed::{Call, Change};

use crate::accounts::{Account, CONTROLLER, REMOVER};
use crate::setup::Setup;

pub(crate) struct Evidence {
    pub(crate) history: History,
    /// What the clouds did to load balancers, oldest first.
    pub(crate) changes: Vec<(Account, Change)>,
    /// Each cloud's calls that create or delete a route, in the order of their arrival. They have no times.
    pub(crate) route_calls: Vec<(Account, Call)>,
    /// The class and the time of each accident to a record of deletions.
    pub(crate) lost_ledgers: Vec<(String, Timestamp)>,
    /// When those were read.
    pub(crate) until: Timestamp,
    /// When the faults had ended, and the budget was lifted.
    pub(crate) calm: Timestamp,
    pub(crate) setup: Setup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Breach {
    /// A CCM changed or deleted a Node beyond its rights.
    NodeRights,
    /// A CCM changed a Service beyond its rights.
    ServiceRights,
    /// A Node was given to, or initialized or deleted by, a class that neither has its machine nor was asked for.
    WrongAccount,
    /// A cloud made a load balancer for a Service that its class never had.
    ForeignBalancer,
    /// Two clouds had a load balancer for one Service.
    TwoBalancers,
    /// A cloud was given a backend that its class could not see.
    ForeignBackend,
    /// A Service went before its load balancer.
    Leak,
    /// Work was left undone after the faults had ended.
    Unsettled,
    /// An object left its owner, or was hidden from it, unasked.
    Moved,
    /// A class went while it owned something.
    Orphaned,
    /// A Node was deleted before it had been silent for the grace period.
    EarlyDelete,
    OverBudget,
    /// A load balancer lost a backend that was there all along.
    PartialView,
    /// A load balancer was deleted that its Service still wanted.
    LostBalancer,
    /// The guard refused somebody who is no CCM.
    Blocked,
    /// A load balancer lost a backend that never left its class.
    LostBackend,
    /// A route was deleted whose Node never left its class.
    LostRoute,
    /// A load balancer was deleted that its Service still wanted, after an accident to the Service's stamp.
    TakenForRelease,
    /// A new Node or Service got no stamp, or a new class did not become Ready, though nothing was wrong with it.
    Stalled,
}

impl Breach {
    /// Its number in `ARCHITECTURE.md`.
    pub(crate) fn invariant(self) -> u8 {
        match self {
            Self::NodeRights | Self::ServiceRights | Self::WrongAccount => 1,
            Self::ForeignBalancer | Self::TwoBalancers | Self::ForeignBackend => 1,
            Self::Leak | Self::Unsettled => 2,
            Self::Moved | Self::Orphaned => 3,
            Self::EarlyDelete | Self::OverBudget | Self::PartialView | Self::LostBalancer => 4,
            Self::Blocked => 5,
            Self::LostBackend | Self::LostRoute | Self::TakenForRelease => 6,
            Self::Stalled => 7,
        }
    }
}

pub(crate) struct Violation {
    pub(crate) breach: Breach,
    /// The name of a Node, a Service or a class.
    pub(crate) subject: String,
    pub(crate) at: Timestamp,
    pub(crate) text: String,
}

/// Who made a write.
#[derive(Clone, Copy)]
enum Author {
    Ccm(Account),
    Controller,
    Other,
}

impl Author {
    fn of(user: &str) -> Self {
        Account::of_user(user)
            .map_or(if user.starts_with(CONTROLLER) { Self::Controller } else { Self::Other }, Self::Ccm)
    }
}

type Verdict = Vec<(Breach, String)>;

pub(crate) fn violations(evidence: &Evidence) -> Vec<Violation> {
    let history = &evidence.history;
    let checks = [nodes::deletions, balancers::check, routes::check, stalls::check, orphans, blocked];
    let mut found: Vec<_> = checks.iter().flat_map(|check| check(evidence)).collect();
    for life in history.of("nodes") {
        found.extend(judge(life, |author, old, new| nodes::judge(evidence.setup, life, author, old, new)));
    }
    for life in history.of("services") {
        found.extend(judge(life, services::judge));
    }
    found.sort_by_key(|violation| violation.at);
    found
}

/// A write that changes nothing is answered with the version before it, so a version can have several authors. It is
/// good if any of them may have made it.
fn judge(life: &Life, rule: impl Fn(Author, &Version, &Version) -> Verdict) -> Vec<Violation> {
    let of_step = |(old, new): (&Version, &Version)| {
        let verdicts = new.authors.iter().map(|user| rule(Author::of(user), old, new));
        let (mildest, at) = (verdicts.min_by_key(Vec::len).unwrap_or_default(), new.answered);
        mildest.into_iter().map(move |(breach, text)| Violation { breach, subject: life.name.clone(), at, text })
    };
    life.steps().filter(|(_, new)| !new.follows_gap).flat_map(of_step).collect()
}

fn orphans(Evidence { history, .. }: &Evidence) -> Vec<Violation> {
    let mut found = Vec::new();
    for class in history.of("cloudclasses") {
        let Some(end) = class.end().filter(|end| !end.is_by(REMOVER)) else { continue };
        for life in history.of("nodes").chain(history.of("services")) {
            let stored = life.throughout(end.received, end.answered).map(|it| &it.object);
            if stored.is_some_and(|it| it.owner() == Some(&class.name) && !it.is_cleaned_up()) {
                let text = format!("class {} went while it was the owner", class.name);
                found.push(Violation { breach: Breach::Orphaned, subject: life.name.clone(), at: end.answered, text });
            }
        }
    }
    found
}

fn blocked(Evidence { history, .. }: &Evidence) -> Vec<Violation> {
    let refused = history.refusals.iter().filter(|it| !matches!(Author::of(&it.user), Author::Ccm(_)));
    let violation = |it: &history::Refusal| Violation {
        breach: Breach::Blocked,
        subject: it.name.clone(),
        at: it.at,
        text: format!("{} was refused: {}", it.user, it.message),
    };
    refused.map(violation).collect()
}

/// What the evidence covers.
pub(crate) fn count(evidence: &Evidence) -> Vec<(&'static str, usize)> {
    let history = &evidence.history;
    let by_ccm = |version: &Version| version.authors.iter().any(|user| matches!(Author::of(user), Author::Ccm(_)));
    let steps = |resource, counts: &dyn Fn(&Version, &Version) -> bool| {
        history.of(resource).flat_map(Life::steps).filter(|(old, new)| counts(old, new)).count()
    };
    let both = |counts: &dyn Fn(&Version, &Version) -> bool| steps("nodes", counts) + steps("services", counts);
    let changes = |effect| evidence.changes.iter().filter(|(_, change)| change.effect == effect).count();
    vec![
        ("Nodes", history.of("nodes").count()),
        ("Nodes deleted by a CCM", steps("nodes", &|_, new| new.is_end && by_ccm(new))),
        ("Services", history.of("services").count()),
        ("releases", steps("services", &|old, new| !old.object.is_releasing() && new.object.is_releasing())),
        ("classes deleted", history.of("cloudclasses").filter_map(Life::end).count()),
        ("load balancers created", changes("Created")),
        (
            "load balancers created by a companion",
            evidence.changes.iter().filter(|(_, it)| it.effect == "Created" && it.name.starts_with("k8s-")).count(),
        ),
        ("load balancers deleted", changes("Deleted")),
        ("routes created", evidence.route_calls.iter().filter(|(_, call)| call.op == "CreateRoute").count()),
        ("stamps damaged", both(&|old, new| !old.is_damaged && new.is_damaged)),
        ("writes refused by the guard", history.refusals.len()),
        ("writes of CCMs judged", both(&|_, new| by_ccm(new) && !new.follows_gap)),
        ("writes of CCMs next to a lost answer", both(&|_, new| by_ccm(new) && new.follows_gap)),
    ]
}
