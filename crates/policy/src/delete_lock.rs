//! The delete lock. A CCM can be wrong about its own Nodes, so its deletions have a grace period and a budget.

use jiff::{SignedDuration, Timestamp};
use metes_api::{ClassName, Deletion, NodeBudget, WhenExhausted};
use serde::{Deserialize, Serialize};

use crate::Classes;

/// The taints by which the cluster autoscaler and Karpenter mark a Node whose machine they are about to remove.
const AUTOSCALER_TAINTS: [&str; 3] =
    [metes_api::keys::TO_BE_DELETED_TAINT, "karpenter.sh/disrupted", "karpenter.sh/disruption"];

/// Why a class with `whenExhausted: Pause` is paused.
pub const EXHAUSTED: &str = "the CCM tried to delete more Nodes than spec.nodes.deletion.maxNodes allows";

/// The smallest budget that a percentage gives, so that a small class can still lose a rack.
const LEAST_BY_PERCENT: u32 = 3;
/// Bounds the lists in a [`Ledger`], which is stored in an annotation.
const REMEMBERED: usize = 64;

/// A Node that its owner wants to delete.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The Node's name.
    pub name: String,
    /// The Node's UID.
    pub uid: String,
    /// When the Node was created.
    pub created: Timestamp,
    /// When the Node's Lease was last renewed.
    pub last_heartbeat: Option<Timestamp>,
    /// Whether an autoscaler has marked the Node for removal, or the Node is already being deleted.
    pub expected: bool,
}

impl Candidate {
    /// A Node whose Lease has not been read yet. Without a creation time, its grace period never ends.
    pub fn new<'a>(
        name: String,
        uid: String,
        created: Option<Timestamp>,
        terminating: bool,
        mut taints: impl Iterator<Item = &'a str>,
    ) -> Self {
        let expected = terminating || taints.any(|key| AUTOSCALER_TAINTS.contains(&key));
        Self { name, uid, created: created.unwrap_or(Timestamp::MAX), last_heartbeat: None, expected }
    }
}

/// A class's deletions in one period. It is stored in the cluster, so that a restart does not refill the budget.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// When the period began.
    pub since: Timestamp,
    /// How many Nodes the class had then. A percentage uses this number, so that deletions do not shrink the budget.
    pub nodes: u32,
    /// How many deletions were allowed.
    pub spent: u32,
    /// The UIDs of the latest deleted Nodes, so that a repeated request is not counted twice.
    #[serde(default)]
    pub deleted: Vec<String>,
    /// The names of the first Nodes whose deletion was held.
    #[serde(default)]
    pub held: Vec<String>,
    /// Whether the spent budget has paused the class. The period then lasts until `metes resume` removes the ledger.
    /// A gateway may not edit its class, so the controller copies this to the class's annotation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pauses: bool,
}

/// Why a deletion must wait.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hold {
    /// The Node's last heartbeat is more recent than the grace period.
    #[error("the Node's kubelet last reported less than {seconds} s ago (spec.nodes.deletion.gracePeriodSeconds)")]
    Grace {
        /// The grace period.
        seconds: u32,
    },
    /// The period's budget is spent.
    #[error(
        "the class has used its budget of {limit} deletions (spec.nodes.deletion.maxNodes) for this period, which ends \
         at {until:.0}"
    )]
    Budget {
        /// How many deletions a period allows.
        limit: u32,
        /// When the period ends.
        until: Timestamp,
    },
    /// This class is paused.
    #[error("class {0} is paused until you run `metes resume {0}`")]
    Paused(ClassName),
}

/// Whether `class` may delete a Node of `owner` at all. A pause of either class stops that.
pub fn check_pause(classes: &Classes, class: &ClassName, owner: Option<&ClassName>) -> Result<(), Hold> {
    classes.paused_among(owner.into_iter().chain([class])).map_or(Ok(()), |paused| Err(Hold::Paused(paused.clone())))
}

/// When the Node will have been silent for the grace period, unless its kubelet reports again.
pub fn grace_end(rules: &Deletion, created: Timestamp, last_heartbeat: Option<Timestamp>) -> Timestamp {
    // A Lease can outlive an earlier Node of the same name.
    after(last_heartbeat.map_or(created, |heartbeat| heartbeat.max(created)), rules.grace_period_seconds)
}

fn after(start: Timestamp, seconds: u32) -> Timestamp {
    start.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}

/// Whether the Node has been silent for the grace period.
pub fn check_grace(rules: &Deletion, node: &Candidate, now: Timestamp) -> Result<(), Hold> {
    let seconds = rules.grace_period_seconds;
    if seconds == 0 || grace_end(rules, node.created, node.last_heartbeat) <= now {
        Ok(())
    } else {
        Err(Hold::Grace { seconds })
    }
}

impl Ledger {
    /// Starts a period at `now`, for a class that has this number of Nodes.
    pub fn open(now: Timestamp, nodes: u32) -> Self {
        Self { since: now, nodes, spent: 0, deleted: Vec::new(), held: Vec::new(), pauses: false }
    }

    /// Whether the period is still running.
    pub fn is_current(&self, rules: &Deletion, now: Timestamp) -> bool {
        self.pauses || now < self.end(rules)
    }

    /// When the period ends, unless it has paused the class.
    pub fn end(&self, rules: &Deletion) -> Timestamp {
        after(self.since, rules.period_seconds)
    }

    /// Records the deletion of `node` by `class`, or that it was held.
    pub fn spend(&mut self, class: &ClassName, rules: &Deletion, node: &Candidate) -> Result<(), Hold> {
        if node.expected || self.deleted.contains(&node.uid) {
            return Ok(());
        }
        let limit = match rules.max_nodes {
            NodeBudget::Count(count) => count,
            NodeBudget::Percent(percent) => (self.nodes.saturating_mul(percent.into()) / 100).max(LEAST_BY_PERCENT),
        };
        if self.pauses || self.spent >= limit {
            if self.held.len() < REMEMBERED && !self.held.contains(&node.name) {
                self.held.push(node.name.clone());
            }
            self.pauses |= rules.when_exhausted == WhenExhausted::Pause;
            let until = self.end(rules);
            return Err(if self.pauses { Hold::Paused(class.clone()) } else { Hold::Budget { limit, until } });
        }
        self.spent += 1;
        self.held.retain(|name| *name != node.name);
        self.deleted.insert(0, node.uid.clone());
        self.deleted.truncate(REMEMBERED);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn node(number: u32) -> Candidate {
        let (name, uid) = (format!("n{number}"), format!("u{number}"));
        Candidate { name, uid, created: at(1000), last_heartbeat: None, expected: false }
    }

    fn class() -> ClassName {
        "a".parse().unwrap()
    }

    #[test]
    fn with_when_exhausted_pause_the_first_held_deletion_makes_the_period_last() {
        let mut rules = Deletion::default();
        (rules.max_nodes, rules.when_exhausted) = (NodeBudget::Count(1), WhenExhausted::Pause);
        let mut ledger = Ledger::open(at(0), 12);
        assert_eq!(ledger.spend(&class(), &rules, &node(0)), Ok(()));
        assert!(!ledger.is_current(&rules, at(600)));
        assert_eq!(ledger.spend(&class(), &rules, &node(1)), Err(Hold::Paused(class())));
        assert!(ledger.is_current(&rules, at(1_000_000)));
        // Only a person ends the pause. A new budget from git does not.
        assert_eq!(ledger.spend(&class(), &Deletion::default(), &node(1)), Err(Hold::Paused(class())));
    }

    fn allowed(max_nodes: NodeBudget, nodes: u32) -> usize {
        let mut rules = Deletion::default();
        rules.max_nodes = max_nodes;
        let mut ledger = Ledger::open(at(0), nodes);
        (0..nodes).filter(|number| ledger.spend(&class(), &rules, &node(*number)).is_ok()).count()
    }

    #[test]
    fn silence_counts_from_the_later_of_heartbeat_and_creation() {
        for (heartbeat, first_allowed) in [(None, 1120), (Some(5), 1120), (Some(2000), 2120)] {
            let node = Candidate { last_heartbeat: heartbeat.map(at), ..node(0) };
            let check = |now| check_grace(&Deletion::default(), &node, at(now));
            assert_eq!(check(first_allowed - 1), Err(Hold::Grace { seconds: 120 }));
            assert_eq!(check(first_allowed), Ok(()));
        }
    }

    #[test]
    fn a_percentage_is_at_least_three_and_a_count_is_exact() {
        assert_eq!(allowed(NodeBudget::Percent(20), 12), 3);
        assert_eq!(allowed(NodeBudget::Percent(20), 104), 20);
        assert_eq!(allowed(NodeBudget::Count(1), 12), 1);
        assert_eq!(allowed(NodeBudget::Count(0), 12), 0);
    }

    #[test]
    fn repeats_and_expected_removals_spend_nothing() {
        let (rules, mut ledger) = (Deletion::default(), Ledger::open(at(0), 12));
        for number in [0, 0, 1, 2, 0] {
            assert_eq!(ledger.spend(&class(), &rules, &node(number)), Ok(()));
        }
        assert_eq!(ledger.spend(&class(), &rules, &Candidate { expected: true, ..node(3) }), Ok(()));
        for _ in 0..2 {
            assert_eq!(ledger.spend(&class(), &rules, &node(4)), Err(Hold::Budget { limit: 3, until: at(600) }));
        }
        assert_eq!((ledger.spent, &ledger.held[..]), (3, &["n4".to_owned()][..]));
        assert!(ledger.is_current(&rules, at(599)) && !ledger.is_current(&rules, at(600)));
    }
}
