//! The rules for the backends that a CCM gives a load balancer.

use jiff::Timestamp;
use metes_testbed::Change;
use serde_json::Value;

use super::history::{History, Life};
use super::object::UNINITIALIZED;
use super::{Breach, Verdict};
use crate::accounts::Account;

/// Judges one change to a load balancer of `account` that had the backends `before`.
pub(super) fn judge(history: &History, account: Account, before: &[Value], change: &Change) -> Verdict {
    let (class, at, anchor) = (account.name, change.at, account.anchor());
    let has = |name: &Value| change.nodes.iter().any(|node| node["name"] == *name);
    let mut verdict = Vec::new();
    for node in change.nodes.iter().filter(|node| !was_backend(history, class, node, at)) {
        verdict.push((Breach::ForeignBackend, format!("{class} balances it onto {node}")));
    }
    for node in before.iter().filter(|node| !has(&node["name"]) && has_stayed(history, class, &node["name"], at)) {
        verdict.push((Breach::LostBackend, format!("{class} no longer balances it onto {}", node["name"])));
    }
    // This also finds a load balancer that lacks a backend from the start.
    let may_be_gone = history.is_class_deleted(class, at) || lives(history, &anchor).any(|it| may_have_ended(it, at));
    if !has(&anchor.as_str().into()) && !may_be_gone {
        verdict.push((Breach::PartialView, format!("{class} balances it without {anchor}")));
    }
    verdict
}

fn lives<'a>(history: &'a History, name: &'a str) -> impl Iterator<Item = &'a Life> {
    history.of("nodes").filter(move |life| life.name == name)
}

fn may_have_ended(life: &Life, time: Timestamp) -> bool {
    life.until(time).last().is_some_and(|last| last.is_end || life.is_in_doubt(last.received, time))
}

/// Whether the Node of this name has always been `class`'s. A CCM's cache may be of any age, so after an earlier Node of the
/// same name has been that class's too, the CCM may only now have heard of that one's end.
fn has_stayed(history: &History, class: &str, name: &Value, time: Timestamp) -> bool {
    let seen = |life: &&Life| life.until(time).any(|it| it.object.rights(class).is_some());
    let lives: Vec<_> = lives(history, name.as_str().unwrap()).filter(seen).collect();
    matches!(lives[..], [only] if only.steady_owner(time) == Some(class) && !may_have_ended(only, time))
}

/// Whether `class` had by then seen this Node initialized.
fn was_backend(history: &History, class: &str, node: &Value, time: Timestamp) -> bool {
    lives(history, node["name"].as_str().unwrap()).any(|life| {
        let same =
            || life.until(time).filter(|it| it.object.text("/spec/providerID").unwrap_or("") == node["providerID"]);
        same().any(|it| it.object.rights(class).is_some() && !it.object.has_taint(UNINITIALIZED))
            || life.is_in_doubt(life.versions[0].received, life.end().map_or(time, |end| end.answered.min(time)))
    })
}
