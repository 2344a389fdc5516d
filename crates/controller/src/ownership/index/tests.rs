//! The index, fed with watch events.

use serde_json::{Value, json};

use super::*;

fn read<F: metes_client::Facts>(name: &str, version: u32, more: Value) -> Slim<F> {
    let (namespace, name) = name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name));
    let metadata = json!({"namespace": namespace, "name": name, "uid": name, "resourceVersion": version.to_string()});
    let mut object = json!({"metadata": metadata});
    json_patch::merge(&mut object, &more);
    serde_json::from_value(object).unwrap()
}

fn node(name: &str, version: u32) -> Slim<Node> {
    read(name, version, json!({}))
}

fn service(name: &str, kind: &str) -> Slim<Service> {
    read(name, 1, json!({"spec": {"type": kind}}))
}

fn drain(index: &mut Index, kind: Kind) -> Vec<String> {
    std::iter::from_fn(|| index.pop(kind)).map(|key| key.to_string()).collect()
}

/// An index that has listed these Nodes and no Services, with an empty queue.
fn listed(names: &[&str]) -> Index {
    let mut index = Index::default();
    names.iter().for_each(|name| _ = index.on_node(Event::InitApply(node(name, 1))));
    index.on_node(Event::InitDone);
    assert!(!index.is_listed());
    index.on_service(Event::InitDone);
    assert_eq!(drain(&mut index, Kind::Node), names);
    index
}

#[test]
fn a_relist_drops_what_it_lacks_only_at_its_end_and_only_of_its_kind() {
    let mut index = listed(&["gone", "kept"]);
    index.on_service(Event::Apply(service("shop/web", "LoadBalancer")));
    index.on_node(Event::Init);
    index.on_node(Event::InitApply(node("kept", 1)));
    assert!(!index.is_listed() && index.node("gone").is_some());
    index.on_node(Event::InitDone);
    assert_eq!(index.iter().map(|(key, _)| &**key).collect::<Vec<_>>(), ["kept", "shop/web"]);
    assert!(index.is_listed() && !index.has_work(Kind::Node));
}

#[test]
fn a_version_that_changes_nothing_is_queued_only_after_a_write() {
    let mut index = listed(&["w-1"]);
    assert!(!index.on_node(Event::Apply(read("w-1", 2, json!({"metadata": {"annotations": {"a": "b"}}})))));
    assert_eq!(&*index.get("w-1").unwrap().version, "2");
    index.get_mut("w-1").unwrap().written = true;
    assert!(index.on_node(Event::Apply(node("w-1", 3))));
    assert_eq!(drain(&mut index, Kind::Node), ["w-1"]);
}

#[test]
fn a_lost_record_is_remembered_for_the_same_node_but_not_for_its_namesake() {
    let recorded = json!({"status": {"conditions": [{"type": metes_api::keys::STAMP_CONDITION, "message": "signed"}]}});
    let mut index = listed(&[]);
    index.on_node(Event::Apply(read("w-1", 1, recorded)));
    index.on_node(Event::Apply(node("w-1", 2)));
    assert_eq!(index.node("w-1").unwrap().record.as_deref(), Some("signed"));
    index.on_node(Event::Apply(read("w-1", 3, json!({"metadata": {"uid": "another"}}))));
    assert_eq!(index.node("w-1").unwrap().record, None);
}

#[test]
fn a_joining_node_goes_before_a_resync_which_ends_when_each_object_is_settled_or_gone() {
    let mut index = listed(&["a", "b"]);
    index.resync_all();
    index.on_node(Event::Apply(node("joining", 1)));
    assert_eq!(drain(&mut index, Kind::Node), ["joining", "a", "b"]);
    assert!(!index.settle("joining") && !index.settle("a"));
    assert_eq!(index.first_unsynced().map(|(key, _)| &**key), Some("b"));
    index.on_node(Event::Delete(node("b", 2)));
    assert!(index.first_unsynced().is_none());
}

#[test]
fn an_object_in_a_backoff_waits_for_its_timer_whatever_events_come() {
    let mut index = listed(&["w-1"]);
    index.get_mut("w-1").unwrap().backing_off = true;
    index.requeue_after("w-1".into(), Duration::from_hours(1));
    index.on_node(Event::Apply(read("w-1", 2, json!({"metadata": {"labels": {"a": "b"}}}))));
    index.fire_timers(Instant::now());
    assert!(drain(&mut index, Kind::Node).is_empty());
    index.fire_timers(index.next_timer().unwrap());
    assert_eq!((drain(&mut index, Kind::Node), index.next_timer()), (vec!["w-1".into()], None));
}

#[test]
fn a_namespaces_change_queues_only_its_own_load_balancers() {
    let mut index = listed(&[]);
    for (name, kind) in [("shop/web", "LoadBalancer"), ("shop/db", "ClusterIP"), ("shop-2/web", "LoadBalancer")] {
        index.on_service(Event::Apply(service(name, kind)));
    }
    assert_eq!(drain(&mut index, Kind::Service), ["shop/web", "shop-2/web"]);
    index.requeue_namespace("shop");
    assert_eq!(drain(&mut index, Kind::Service), ["shop/web"]);
}
