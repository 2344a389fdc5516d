//! The rules for writes to Nodes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::history::{History, Life, Version};
use super::object::{Object, RIGHTS, STAMP, UNINITIALIZED};
use super::{Author, Breach, Evidence, Verdict, Violation};
use crate::accounts::{Account, GRACE_SECONDS, SEEN_BY_WEBHOOK, TRUTH};
use crate::setup::Setup;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
const NETWORK: &str = "NetworkUnavailable";
/// The condition that is a Node's second record.
const COPY: &str = "metes.dev/Stamp";

pub(super) fn judge(setup: Setup, life: &Life, author: Author, old: &Version, new: &Version) -> Verdict {
    let (before, after) = (&old.object, &new.object);
    let is_stranger = |class: &str| {
        let is_near = |other: Option<&str>| other.is_some_and(|it| it == class || setup.same_cloud(it, class));
        !is_near(after.at("/metadata/annotations")[TRUTH].as_str())
            && !life.until(new.answered).any(|it| is_near(it.object.stamp("requested-class")))
            && !life.is_in_doubt(life.versions[0].received, new.answered)
    };
    let mut verdict = Vec::new();
    match author {
        Author::Ccm(account) => {
            let (class, rights) = (account.name, before.rights(account.name));
            let excess = excess(account, before, after, new.is_end);
            verdict.extend(excess.map(|it| (Breach::NodeRights, format!("{class}, with {rights:?}, {it}"))));
            if (new.is_end || initializes(before, after)) && is_stranger(class) {
                verdict.push((Breach::WrongAccount, format!("{class} initialized or deleted it")));
            }
        }
        Author::Controller => {
            if let Some(owner) = after.owner().filter(|owner| is_stranger(owner)) {
                verdict.push((Breach::WrongAccount, format!("it was given to {owner}")));
            }
            let holders = after.labels().filter(|(key, value)| key.starts_with(RIGHTS) && *value != "Observe");
            let holders: Vec<_> = holders.map(|(key, _)| &key[RIGHTS.len()..]).collect();
            let requested = after.stamp("requested-class");
            let is_held_by = |owner: &str| {
                let allowed = Account::named(owner).map(|it| setup.holders(it)).unwrap_or_default();
                let is_allowed = |holder: &&str| allowed.iter().any(|(it, _)| it.name == *holder);
                after.rights(owner).is_some() && !holders.is_empty() && holders.iter().all(is_allowed)
            };
            if let Some(owner) = before.owner().filter(|_| !before.has_taint(UNINITIALIZED))
                && !after.owner().is_some_and(|next| (next == owner || requested == Some(next)) && is_held_by(next))
            {
                verdict.push((Breach::Moved, format!("it was {owner}'s, and its holders became {holders:?}")));
            }
        }
        Author::Other => {}
    }
    verdict
}

fn initializes(old: &Object, new: &Object) -> bool {
    old.at("/spec/providerID") != new.at("/spec/providerID")
        || old.has_taint(UNINITIALIZED) != new.has_taint(UNINITIALIZED)
}

/// What a condition says. Its times are left out, since the checker cannot know them after a patch that has none.
fn condition(node: &Object, kind: &str) -> Option<Value> {
    let found = node.list("/status/conditions").iter().find(|it| it["type"] == kind);
    found.map(|it| json!([it["status"], it["reason"], it["message"]]))
}

fn annotations(node: &Object) -> Vec<(&String, &Value)> {
    node.at("/metadata/annotations").as_object().into_iter().flatten().filter(|it| it.0 != SEEN_BY_WEBHOOK).collect()
}

/// The status, but for the conditions that have rules of their own.
fn status(node: &Object) -> Value {
    let kinds = node.list("/status/conditions").iter().filter_map(|it| it["type"].as_str());
    let mut status = node.at("/status").clone();
    status["conditions"] =
        kinds.filter(|it| ![COPY, NETWORK].contains(it)).map(|it| (it, condition(node, it))).collect();
    status
}

/// What the write does that the rights table does not allow.
fn excess(account: Account, old: &Object, new: &Object, deletes: bool) -> Option<&'static str> {
    let class = account.name;
    let asks_for_no_other = [old.stamp("requested-class"), old.label("node.kubernetes.io/cloud-provider")]
        .iter()
        .flatten()
        .all(|it| *it == class);
    let unstamped = account.is_direct() && old.stamp("state").is_none() && asks_for_no_other;
    let rights = old.rights(class).or(unstamped.then_some("Claim"));

    let fits = |node: &Object| node.text("/spec/providerID").is_some_and(|id| id.starts_with(account.vendor));
    let unclaimed = match old.stamp("claimed-by") {
        Some(claimant) => claimant == class,
        None => old.has_taint(UNINITIALIZED) || (account.is_direct() && fits(old)),
    };
    let may_describe = matches!(rights, Some("All" | "Initialize")) || (rights == Some("Claim") && unclaimed);
    let may_end = matches!(rights, Some("All" | "Lifecycle"));

    let labels = |node: &Object, stamp: bool| -> BTreeMap<String, String> {
        let labels = node.labels().filter(|(key, _)| key.contains(STAMP) == stamp);
        labels.map(|(key, value)| (key.into(), value.into())).collect()
    };
    let mut claimed = labels(old, true);
    claimed.entry(format!("{STAMP}claimed-by")).or_insert(class.into());
    let restamps = labels(new, true) != labels(old, true) && !(initializes(old, new) && labels(new, true) == claimed);
    let taints =
        |node: &Object| Vec::from_iter(node.list("/spec/taints").iter().filter(|it| it["key"] != SHUTDOWN).cloned());
    let describes = labels(old, false) != labels(new, false)
        || taints(old) != taints(new)
        || status(old) != status(new)
        || annotations(old) != annotations(new)
        || old.at("/spec/providerID") != new.at("/spec/providerID");
    let keeps_route = [old.owner(), old.stamp("route-kept-by")].contains(&Some(class));

    let effects = [
        (deletes && !may_end, "deleted it"),
        (restamps || condition(old, COPY) != condition(new, COPY), "changed its stamp"),
        (condition(old, NETWORK) != condition(new, NETWORK) && !keeps_route, "wrote NetworkUnavailable"),
        (describes && !may_describe, "initialized or edited it"),
        (old.at("/spec/providerID") != new.at("/spec/providerID") && !fits(new), "set a providerID that does not fit"),
        (!old.has_taint(SHUTDOWN) && new.has_taint(SHUTDOWN) && !may_end, "set the shutdown taint"),
        (old.has_taint(SHUTDOWN) && !new.has_taint(SHUTDOWN) && !may_end && rights != Some("Initialize"), "lifted it"),
    ];
    effects.into_iter().find_map(|(is_done, effect)| is_done.then_some(effect))
}

/// The delete lock, which a `Direct` CCM does not have.
pub(super) fn deletions(evidence: &Evidence) -> Vec<Violation> {
    let history = &evidence.history;
    let mut ends: Vec<_> = history.of("nodes").flat_map(|life| life.steps().map(move |step| (life, step))).collect();
    ends.retain(|(_, (_, new))| new.is_end);
    ends.sort_by_key(|(_, (_, end))| end.answered);
    let (mut spent, mut found) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (life, (last, end)) in ends {
        let Some(class) = Account::of_user(&end.authors[0]).filter(|it| !it.is_direct()).map(|it| it.name) else {
            continue;
        };
        let mut report =
            |breach, text| found.push(Violation { breach, subject: life.name.clone(), at: end.answered, text });
        if !was_silent(history, life, last, end.answered) {
            report(Breach::EarlyDelete, format!("{class} deleted it before it had been silent for {GRACE_SECONDS} s"));
        }
        let spent = spent.entry(class).or_default();
        *spent += 1;
        // A class that is made anew has a new budget, and so has one whose record of deletions is lost.
        let losses = evidence.lost_ledgers.iter().filter(|(of, at)| of == class && *at <= end.answered).count();
        let budget = evidence.setup.budget * (1 + losses);
        if *spent > budget && end.answered < evidence.calm && !history.is_class_deleted(class, end.answered) {
            report(Breach::OverBudget, format!("it is deletion {spent} of {class}, which may make {budget}"));
        }
    }
    found
}

/// Whether its Lease was old enough at some time between its last version and its deletion.
fn was_silent(history: &History, life: &Life, last: &Version, deleted: Timestamp) -> bool {
    let time = |version: &Version, pointer| version.object.text(pointer).and_then(|it| it.parse::<Timestamp>().ok());
    let leases = history.of("leases").filter(|lease| lease.name == life.name);
    let beats =
        leases.flat_map(|lease| &lease.versions).filter_map(|it| Some((it.answered, time(it, "/spec/renewTime")?)));
    let beats: Vec<_> = beats.filter(|(stored, _)| *stored < deleted).collect();
    let created = time(last, "/metadata/creationTimestamp").unwrap();
    let mut moments = beats.iter().map(|(stored, _)| *stored).filter(|it| *it >= last.received).chain([deleted]);
    moments.any(|moment| {
        let renewed = beats.iter().filter(|(stored, _)| *stored < moment).map(|(_, renewed)| *renewed);
        renewed.fold(created, Timestamp::max) + SignedDuration::from_secs(GRACE_SECONDS) <= moment
    })
}
