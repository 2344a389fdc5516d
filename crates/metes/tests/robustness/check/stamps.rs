//! Invariant 6 says that a missing record is never a release. So the checker judges each version of an object by the stamp
//! that it would have if there had been no accident: a Node's protected labels, or a Service's owner condition.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::history::Version;
use super::object::{OWNER, Object, STAMP};
use crate::accounts::{Account, CONTROLLER, OWNER_AT_BACKUP, REMOVER, STRANGER};

/// Label keys with their values, or condition types with their reasons.
type Stamp = BTreeMap<String, String>;

fn read(resource: &str, object: &Object) -> Stamp {
    if resource == "nodes" {
        object.labels().filter(|(key, _)| key.contains(STAMP)).map(|(key, value)| (key.into(), value.into())).collect()
    } else {
        object.owner_condition().map(|(owner, reason)| (format!("{OWNER}{owner}"), reason.into())).into_iter().collect()
    }
}

fn write(resource: &str, object: &Object, stamp: &Stamp) -> Object {
    let mut whole = Value::clone(&object.0);
    if resource == "nodes" {
        let others = object.labels().filter(|(key, _)| !key.contains(STAMP));
        whole["metadata"]["labels"] = others.chain(stamp.iter().map(|(key, value)| (&**key, &**value))).collect();
    } else {
        let others =
            object.list("/status/conditions").iter().filter(|it| !it["type"].as_str().unwrap().starts_with(OWNER));
        let own = stamp.iter().map(|(kind, reason)| json!({"type": kind, "reason": reason}));
        whole["status"]["conditions"] = others.cloned().chain(own).collect();
    }
    Object(whole.into())
}

pub(super) fn undo_accidents(resource: &str, versions: &mut [Version]) {
    if !["nodes", "services"].contains(&resource) {
        return;
    }
    // A restored Service has no status, and is still the Service of its owner.
    let restored = versions[0].stored.at("/metadata/annotations")[OWNER_AT_BACKUP].as_str();
    let mut meant: Stamp = restored.map(|owner| (format!("{OWNER}{owner}"), "Owned".into())).into_iter().collect();
    let (mut last, mut is_guessed, mut is_unstamped) = (Stamp::new(), false, false);
    let mut had_label = false;
    let state = format!("{STAMP}state");
    for version in versions {
        let stored = read(resource, &version.stored);
        // A webhook strips the stamp in somebody else's write.
        let is_stripped = last.contains_key(&state) && !stored.contains_key(&state);
        // An accident that changes nothing is answered with the controller's version, and so seems to be its author too.
        let is_by_controller = version.authors.iter().any(|user| user.starts_with(CONTROLLER));
        // After an accident to a Service's condition, a release or a cleanup removes only the owner label.
        let has_label = version.stored.has_owner_label();
        let is_by_ccm = !version.is_by(STRANGER) && version.authors.iter().any(|user| Account::of_user(user).is_some());
        let is_label_released = had_label && !has_label && (is_by_controller || is_by_ccm);
        had_label = has_label;
        if stored == last && !is_label_released {
        } else if version.is_by(REMOVER) {
            (meant, is_unstamped) = (stored.clone(), true);
        } else if (version.is_by(STRANGER) && !is_by_controller) || is_stripped {
            // The owner label does not say that a release had begun, so the controller begins that release again.
            meant.values_mut().filter(|reason| *reason == "Releasing").for_each(|reason| *reason = "Owned".into());
            is_guessed |= version.follows_gap;
        } else if resource == "services" || is_by_controller {
            meant = stored.clone();
        } else {
            // A claim or a request changes one label, and leaves any damage to the others as it is.
            meant.retain(|key, _| stored.contains_key(key) || !last.contains_key(key));
            meant.extend(stored.clone().into_iter().filter(|(key, value)| last.get(key) != Some(value)));
        }
        // If the write before an accident is unknown, so is the stamp that the accident has destroyed.
        version.follows_gap |= is_guessed;
        version.is_damaged = meant != stored;
        is_guessed &= version.is_damaged;
        if version.is_damaged {
            version.object = write(resource, &version.stored, &meant);
        }
        is_unstamped &= version.object.owner().is_none();
        (version.is_unstamped, last) = (is_unstamped, stored);
    }
}

#[test]
fn a_release_counts_although_an_accident_has_taken_the_condition() {
    let version = |author: &str, labels: Value, conditions: Value| {
        let stored = Object(json!({"metadata": {"labels": labels}, "status": {"conditions": conditions}}).into());
        let (authors, now) = (vec![author.into()], jiff::Timestamp::now());
        let (is_damaged, is_unstamped, is_end, follows_gap) = Default::default();
        let object = stored.clone();
        Version { object, stored, is_damaged, is_unstamped, is_end, authors, received: now, answered: now, follows_gap }
    };
    let owner_after_label_removal_by = |author: &str| {
        let label = json!({format!("{OWNER}a"): "proof"});
        let mut versions = [
            version(CONTROLLER, label.clone(), json!([{"type": format!("{OWNER}a"), "reason": "Owned"}])),
            version(STRANGER, label, json!([])),
            version(author, json!({}), json!([])),
        ];
        undo_accidents("services", &mut versions);
        versions[2].object.owner().map(String::from)
    };
    assert_eq!(owner_after_label_removal_by(CONTROLLER), None);
    assert_eq!(owner_after_label_removal_by(&metes_testbed::identity("a")), None);
    assert_eq!(owner_after_label_removal_by(STRANGER).as_deref(), Some("a"));
}
