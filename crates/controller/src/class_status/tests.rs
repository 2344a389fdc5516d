//! The writes that a class gets, for objects that are fed to the index as watch events.

use jiff::{SignedDuration, Timestamp};
use kube::runtime::watcher::Event;
use metes_client::heartbeat::{Activity, Heartbeat, Process, VALIDITY};
use serde_json::{Value, json};

use super::*;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// Class `a`, which has its finalizer unless `more` says otherwise.
fn class(more: Value) -> CloudClass {
    let metadata = json!({"name": "a", "uid": "1", "creationTimestamp": NOW, "finalizers": [keys::CLASS_FINALIZER]});
    let mut object = json!({"metadata": metadata, "spec": {"controller": {"identities": ["ccm"]}}});
    json_patch::merge(&mut object, &more);
    serde_json::from_value(object).unwrap()
}

/// A Node for each state, on which class `a` has these rights.
fn nodes(stamps: &[(&str, &str)]) -> Index {
    let mut index = Index::default();
    for (number, (state, rights)) in stamps.iter().enumerate() {
        let mut labels = json!({keys::STATE: state, format!("{}a", keys::RIGHTS_PREFIX): rights});
        if *state == "Owned" {
            labels[keys::OWNER] = if *rights == "All" { "a" } else { "b" }.into();
        }
        let node = json!({"metadata": {"name": format!("n-{number}"), "labels": labels}});
        index.on_node(Event::Apply(serde_json::from_value(node).unwrap()));
    }
    index
}

fn next_write(object: &CloudClass, index: &Index, is_guarded: bool, heartbeat_age: i64) -> Option<Write> {
    let classes = Classes::new([object], None);
    let report =
        Report { in_force: guarded(object, &classes).into_iter().filter(|_| is_guarded).collect(), error: None };
    let heartbeat = heartbeat(NOW - SignedDuration::from_secs(heartbeat_age), true);
    let pulse = Pulse { heartbeat: &heartbeat, grace: VALIDITY, now: NOW };
    Survey::new(&classes, index, Some(report)).next_write(object, pulse, false)
}

fn heartbeat(renewed: Timestamp, is_serving: bool) -> Heartbeat {
    let activity = Activity { is_serving, ..Activity::default() };
    Heartbeat {
        renewed: Some(renewed),
        processes: vec![Process { name: "p".into(), renewed, activity, nodes_at: 0 }],
        ..Heartbeat::default()
    }
}

#[test]
fn a_ccm_that_stops_is_interrupted_at_first_and_then_not_serving() {
    let (mut object, index) = (class(json!({})), nodes(&[]));
    let mut reason_at = |second, heartbeat: &dyn Fn(Timestamp) -> Heartbeat| {
        let (classes, now) = (Classes::new([&object], None), NOW + SignedDuration::from_secs(second));
        let pulse = Pulse { heartbeat: &heartbeat(now), grace: VALIDITY, now };
        let write = Survey::new(&classes, &index, Some(Report::default())).next_write(&object, pulse, false);
        if let Some(Write::ClassStatus { status, .. }) = write {
            object.status = Some(serde_json::from_value(status).unwrap());
        }
        object.condition_named(metes_api::SERVING).unwrap().reason.clone()
    };
    let (idle, working) = (|now| heartbeat(now, false), |now| heartbeat(now, true));
    assert_eq!(reason_at(0, &idle), "NotServing");
    assert_eq!(reason_at(1, &working), "Serving");
    assert_eq!(
        [reason_at(2, &idle), reason_at(41, &idle), reason_at(42, &idle)],
        ["Interrupted", "Interrupted", "NotServing"]
    );
    assert_eq!(reason_at(50, &working), "Serving");
    assert_eq!(reason_at(90, &|_| working(NOW + SignedDuration::from_secs(50))), "NoHeartbeat");
    assert_eq!(reason_at(91, &|now| Heartbeat { renewed: Some(now), ..Heartbeat::default() }), "NotReported");
}

/// Stores the status that the class needs, and returns its conditions that are false, as `TYPE=REASON`.
fn unmet(object: &mut CloudClass, index: &Index, is_guarded: bool, heartbeat_age: i64) -> Vec<String> {
    if let Some(Write::ClassStatus { status, .. }) = next_write(object, index, is_guarded, heartbeat_age) {
        object.status = Some(serde_json::from_value(status).unwrap());
    }
    let conditions = object.status.as_ref().unwrap().conditions.iter();
    conditions
        .filter(|it| it.status == "False" && it.type_ != metes_api::PAUSED)
        .map(|it| format!("{}={}", it.type_, it.reason))
        .collect()
}

#[test]
fn a_class_becomes_ready_once_guarded_and_synced_and_then_stays_ready() {
    let (mut object, mut index) = (class(json!({})), nodes(&[("Owned", "All")]));
    index.resync_all();
    assert_eq!(unmet(&mut object, &index, false, 0), ["Programmed=Pending", "Synced=Stamping", "Ready=Pending"]);
    assert_eq!(unmet(&mut object, &index, true, 0), ["Synced=Stamping", "Ready=Stamping"]);
    index.settle("n-0");
    assert!(unmet(&mut object, &index, true, 39).is_empty());
    index.resync_all();
    assert_eq!(
        unmet(&mut object, &index, false, 40),
        ["Programmed=Pending", "Connected=NoHeartbeat", "Serving=NoHeartbeat"]
    );
}

#[test]
fn the_status_counts_owned_and_pending_nodes_and_is_written_once() {
    let mut object = class(json!({}));
    let index = nodes(&[
        ("Owned", "All"),
        ("Owned", "All"),
        ("Owned", "Lifecycle"),
        ("Pending", "Claim"),
        ("Pending", "Observe"),
    ]);
    unmet(&mut object, &index, true, 0);
    assert_eq!(object.status.as_ref().map(|status| (status.nodes, status.pending_nodes)), Some((2, 1)));
    assert!(next_write(&object, &index, true, 0).is_none());
}

#[test]
fn a_class_with_routes_waits_for_a_node_that_may_be_its_own() {
    let mut index = nodes(&[("Unclaimed", "Observe")]);
    index.get_mut("n-0").unwrap().contenders = ["a".parse().unwrap()].into();
    let mut routing = class(json!({"spec": {"controller": {"routes": "Enabled"}}}));
    assert_eq!(unmet(&mut routing, &index, true, 0), ["Synced=AdoptionRequired", "Ready=AdoptionRequired"]);
    assert!(unmet(&mut class(json!({})), &index, true, 0).is_empty());
}

#[test]
fn a_deleted_class_keeps_its_finalizer_while_it_has_a_duty_or_a_resync_runs() {
    let deleted = class(json!({"metadata": {"deletionTimestamp": NOW}}));
    let is_let_go = |index: &Index| matches!(next_write(&deleted, index, true, 0), Some(Write::ClassFinalizers { .. }));
    assert_eq!(["All", "Lifecycle", "Observe"].map(|it| is_let_go(&nodes(&[("Owned", it)]))), [false, false, true]);
    let mut resyncing = nodes(&[("Owned", "Observe")]);
    resyncing.resync_all();
    assert!(!is_let_go(&resyncing));
}

#[test]
fn only_a_running_trial_whose_heartbeat_has_expired_is_labeled_abandoned() {
    let is_labeled = |(label, heartbeat_age): (Option<&str>, i64)| {
        let mut object = class(json!({"metadata": {"labels": {keys::TRIAL: label}}}));
        unmet(&mut object, &nodes(&[]), true, heartbeat_age);
        matches!(next_write(&object, &nodes(&[]), true, heartbeat_age), Some(Write::AbandonTrial { .. }))
    };
    let cases = [(Some(keys::RUNNING), 40), (Some(keys::RUNNING), 39), (Some(keys::ABANDONED), 40), (None, 40)];
    assert_eq!(cases.map(is_labeled), [true, false, false, false]);
}
