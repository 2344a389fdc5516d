//! The one list of what is wrong in a cluster. `status`, `doctor`, `explain`, the Events and the metric all show it.
//!
//! The list is a function of the cluster's present state, so a problem disappears with its cause.

mod classes;
mod handovers;
mod marks;
mod nodes;
mod services;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;
use metes_api::{ClassName, CloudClass};
use serde::Serialize;
use serde_json::Value;

pub use self::classes::{duty_fix, duty_words};
use crate::{
    Class, Classes, Finding, Labels, controllers::Skipped, delete_lock::Ledger, list, node::Node, service::Service,
};

/// The page that explains every reason, relative to the root of the repository.
const PAGE: &str = "docs/reference/findings.md";

/// The section of the manual that explains `reason`.
fn page(reason: &str) -> String {
    format!("{PAGE}#{}", reason.to_lowercase())
}

/// The text at the end of an Event's message that points to the manual.
pub fn see_page(reason: &str) -> String {
    format!(" (See {}.)", page(reason))
}

/// One thing that is wrong with one object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// The object as the commands name it, such as `node/w-1` or `cloudclass/aws`.
    pub object: String,
    /// One word in CamelCase, for programs.
    pub reason: String,
    /// What is wrong, and what that causes.
    pub message: String,
    /// The shell command that mends the problem and deletes no load balancer. A word in capitals is the user's choice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// The section of the manual that explains the reason.
    pub page: String,
    /// The class that the problem concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<ClassName>,
    /// Whether `doctor` fails for the problem. Some are harmless, such as an unowned Node that is in no cloud.
    #[serde(rename = "fault")]
    pub is_fault: bool,
}

impl Problem {
    /// A fault that concerns no class, and has no command that mends it.
    pub fn new(object: impl Into<String>, reason: &str, message: impl Into<String>) -> Self {
        let (object, message) = (object.into(), message.into());
        Self { object, reason: reason.into(), message, fix: None, page: page(reason), class: None, is_fault: true }
    }

    /// A fault of the class `name` itself.
    pub fn of_class(name: &ClassName, reason: &str, message: impl Into<String>) -> Self {
        Self::new(format!("cloudclass/{name}"), reason, message).in_class(Some(name))
    }

    /// Sets the class that the problem concerns.
    pub fn in_class(self, class: Option<&ClassName>) -> Self {
        Self { class: class.cloned(), ..self }
    }

    /// Sets the command that mends the problem, if there is one.
    pub fn with_fix(self, fix: impl Into<Option<String>>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// Makes the problem a fault only if `is_fault`.
    pub fn fault_if(self, is_fault: bool) -> Self {
        Self { is_fault, ..self }
    }

    /// Whether the problem's object is a Node or a Service.
    pub fn is_of_node_or_service(&self) -> bool {
        self.object.starts_with("node/") || self.object.starts_with("service/")
    }

    /// Whether the problem's object is one class, or all the classes.
    pub fn is_of_classes(&self) -> bool {
        self.object.starts_with("cloudclass")
    }

    fn from_finding(object: String, finding: Finding) -> Self {
        Self::new(object, finding.reason, finding.message)
    }
}

/// `text` as one word of a shell command.
pub fn quoted(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| "''".into(), Into::into)
}

/// The command that merges `spec` into the spec of the class `name`.
pub fn patch_class(name: impl std::fmt::Display, spec: Value) -> String {
    let patch = serde_json::json!({"spec": spec}).to_string();
    format!("kubectl patch cloudclass {name} --type merge -p {}", quoted(&patch))
}

/// The command that assigns `object` to one of `choices`. metes never guesses which, because only the user knows.
fn assign_to_one_of(object: &str, choices: &[&ClassName]) -> String {
    match choices {
        [] => "metes init".into(),
        _ => format!("metes assign {object} CLASS  # CLASS is one of: {}", list(choices)),
    }
}

fn resume(class: &ClassName) -> String {
    format!("metes resume {class}")
}

fn recreate(class: impl std::fmt::Display) -> String {
    format!("kubectl apply -f FILE  # FILE has the CloudClass {class}")
}

/// What a class's Leases say.
#[derive(Clone, Debug, Default)]
pub struct Signals {
    /// The work that the class's running CCM does not do.
    pub skipped: Vec<Skipped>,
    /// The class's recent deletions, or why they cannot be read.
    pub ledger: Option<Result<Ledger, String>>,
}

/// A cluster as it is now.
pub struct Cluster<'a> {
    /// The classes with their status.
    pub objects: Vec<&'a CloudClass>,
    /// The same classes, resolved.
    pub classes: &'a Classes,
    /// Every Node. `None` if the Nodes cannot be read.
    pub nodes: Option<Vec<&'a Node>>,
    /// Every Service that concerns metes, with its namespace's labels.
    pub services: Vec<(&'a Service, &'a Labels)>,
    /// What each class's Leases say.
    pub signals: BTreeMap<ClassName, Signals>,
    /// The Nodes with a ready endpoint, for each Service with `externalTrafficPolicy: Local`, by `NAMESPACE/NAME`.
    pub endpoints: &'a BTreeMap<String, BTreeSet<String>>,
    /// The Nodes that have a Lease. `None` if that is unknown.
    pub node_leases: Option<&'a BTreeSet<String>>,
    /// How long an object may wait for its CCM.
    pub patience: Duration,
    /// The present time.
    pub now: Timestamp,
}

/// What one class owns, by the controller's decisions.
#[derive(Default)]
struct Holdings<'a> {
    nodes: Vec<&'a Node>,
    backends: BTreeSet<&'a str>,
    services: Vec<&'a Service>,
    /// The owners of the objects that ask for this class, which has been handed over.
    heirs: BTreeSet<ClassName>,
}

type AllHoldings<'a> = BTreeMap<ClassName, Holdings<'a>>;

impl Cluster<'_> {
    /// Calls `each` for every problem. A large cluster can have too many to hold at once.
    pub fn for_each_problem(&self, mut each: impl FnMut(Problem)) {
        // Resuming would start the held moves of Services, and so replace their load balancers.
        let unsafe_fixes = Vec::from_iter(services::pauses_that_hold_moves(self).iter().map(resume));
        let mut report = |mut problem: Problem| {
            problem.fix.take_if(|fix| unsafe_fixes.contains(fix));
            each(problem);
        };
        let mut holdings = AllHoldings::new();
        nodes::check(self, &mut holdings, &mut report);
        services::check(self, &mut holdings, &mut report);
        classes::check(self, &holdings).into_iter().for_each(report);
    }

    /// Whether something has waited too long. The time counts from `since`, or from when `class` became `Ready`.
    fn is_overdue(&self, since: Option<Timestamp>, class: Option<&Class>) -> bool {
        let since = since.max(class.and_then(|class| class.ready_since));
        since.is_some_and(|since| {
            self.now.duration_since(since).try_into().is_ok_and(|it: Duration| it >= self.patience)
        })
    }

    fn note_displaced(&self, asked: &str, owner: &ClassName, holdings: &mut AllHoldings<'_>) {
        if let Some(class) = self.classes.get(asked).filter(|class| class.name != *owner) {
            holdings.entry(class.name.clone()).or_default().heirs.insert(owner.clone());
        }
    }

    fn skips(&self, class: &ClassName, work: Skipped) -> bool {
        self.signals.get(class).is_some_and(|signals| signals.skipped.contains(&work))
    }
}
