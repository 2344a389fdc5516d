//! Picks the problems that keep one object waiting, and the step to take next.

use metes_api::ClassName;
use metes_policy::findings::Problem;

/// The reasons for which a class's CCM does none of its work, or not all of it.
const STOP_A_CCM: [&str; 16] = [
    "IdentityConflict",
    "InvalidDelegation",
    "Pending",
    "WriteFailed",
    "Stamping",
    "AdoptionRequired",
    "HandoverUnfinished",
    "MissingRights",
    "WrongIdentity",
    "WrongFlags",
    "DutyNotPerformed",
    "RouteConflict",
    "RolloutStuck",
    "NoHeartbeat",
    "NotServing",
    "Abandoned",
];

/// The reasons that only say that a CCM is late. Any problem of that CCM is the better explanation.
const SYMPTOMS: [&str; 5] = ["Unserved", "CleanupOverdue", "PendingOverdue", "NoAddress", "NoRoute"];

/// What one object is waiting for.
pub(super) struct Waiting<'a> {
    pub(super) object: &'a str,
    pub(super) for_controller: bool,
    /// The classes whose CCMs have work to do on the object.
    pub(super) for_ccms: Vec<&'a ClassName>,
    /// The owner, and the further reasons of the owner's problems that concern the object.
    pub(super) owner: Option<&'a ClassName>,
    pub(super) owners_reasons: Vec<&'static str>,
}

impl Waiting<'_> {
    /// The object's own problems and those that keep it waiting, with causes before symptoms.
    pub(super) fn obstacles(&self, all: &[Problem]) -> Vec<Problem> {
        let rank = |it: &Problem| match it.class.as_ref() {
            _ if it.object == self.object => Some(if SYMPTOMS.contains(&&*it.reason) { 4 } else { 1 }),
            _ if it.is_of_node_or_service() => None,
            None => (self.for_controller && it.reason == "NotRunning").then_some(0),
            Some(class) if self.for_ccms.contains(&class) && STOP_A_CCM.contains(&&*it.reason) => {
                Some(if it.fix.is_some() { 2 } else { 3 })
            }
            Some(class) => {
                let is_relevant = it.reason == "HandoverUnfinished" || self.owners_reasons.contains(&&*it.reason);
                (Some(class) == self.owner && is_relevant).then_some(2)
            }
        };
        let mut ranked: Vec<_> = all.iter().filter_map(|problem| Some((rank(problem)?, problem))).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, problem)| problem.clone()).collect()
    }
}

/// The fix for the first of `problems`, or where to read about a problem that no one command mends.
pub(super) fn next(problems: &[Problem], is_waiting: bool, has_warnings: bool) -> String {
    match problems.first() {
        Some(Problem { fix: Some(fix), .. }) => fix.clone(),
        Some(Problem { page, .. }) => format!("follow {page}"),
        None if has_warnings => "remove the cause of the warnings above; the CCM then tries again by itself".into(),
        None if is_waiting => "wait, because metes sees nothing in the way".into(),
        None => "nothing needs to be done".into(),
    }
}
