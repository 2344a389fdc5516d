//! The second records: what they restore, and what nobody can gain by forging one.

use metes_api::keys;
use metes_policy::{
    Classes, Labels, Sight, StampKey,
    node::{self, Node},
    service::{self, Service},
};
use serde_json::json;

use crate::{
    class, classes,
    services::{cluster, service},
    terminating,
};

fn settled(service: &Service, namespace: &Labels, classes: &Classes) -> Service {
    service::decide(service, namespace, classes).applied_to(service, classes)
}

fn owner(service: &Service) -> String {
    settled(service, &Labels::default(), &cluster()).stamp.map_or("-".into(), |stamp| stamp.owner.to_string())
}

fn with_record(words: &str) -> Service {
    settled(&Service { name: "web".into(), uid: "1".into(), ..service(words) }, &Labels::default(), &cluster())
}

fn without_conditions(service: &Service) -> Service {
    Service { stamp: None, owed: Vec::new(), ..service.clone() }
}

#[test]
fn each_record_of_a_service_restores_the_other() {
    let whole = with_record("owner=x finalizer address z");
    let unlabeled = Service { labels: whole.labels_with_owner(None), finalizers: Vec::new(), ..whole.clone() };
    assert_ne!(unlabeled.labels, whole.labels);
    for damaged in [without_conditions(&whole), unlabeled] {
        assert_eq!(settled(&damaged, &Labels::default(), &cluster()), whole);
    }
}

#[test]
fn a_condition_that_somebody_has_overwritten_is_written_anew() {
    let whole = with_record("owner=x finalizer address");
    for kind in ["owner.metes.dev/x", keys::CLEANUP_OWED_CONDITION, keys::MOVE_APPROVED_CONDITION] {
        let mut damaged = without_conditions(&whole);
        damaged.read_condition(kind, "Checked", "y");
        assert_eq!(settled(&damaged, &Labels::default(), &cluster()), whole, "{kind}");
        assert!(damaged.patch_to(&whole, jiff::Timestamp::UNIX_EPOCH).to_string().contains(kind), "{kind}");
    }
}

#[test]
fn a_gateway_does_not_take_its_own_release_for_an_accident() {
    let class = "x".parse().unwrap();
    let sight = |words| {
        let mut service = service(words);
        service.remember_owner(&class);
        service.sight(&class)
    };
    let expected = [Sight::Shown, Sight::Shown, Sight::Undecided, Sight::Hidden];
    assert_eq!(["address", "finalizer", "label=y", "terminating"].map(sight), expected);
}

#[test]
fn a_restored_service_returns_to_its_owner_and_a_copy_is_a_new_service() {
    let restored = |words| Service { uid: "2".into(), has_address: false, ..without_conditions(&with_record(words)) };
    assert_eq!(owner(&restored("owner=x finalizer z")), "x");
    assert_eq!(owner(&restored("owner=gone finalizer z")), "-", "the class may be restored later");
    assert_eq!(owner(&Service { name: "copy".into(), ..restored("owner=x finalizer z") }), "z");
}

#[test]
fn a_restored_service_waits_for_its_class_whatever_label_git_has_left_on_it() {
    let restored = Service { uid: "2".into(), ..without_conditions(&with_record("owner=gone finalizer")) };
    let stale = Service { labels: restored.labels.with(keys::CLASS, Some("x")), ..restored };
    assert_eq!(settled(&stale, &Labels::default(), &cluster()), stale);
    assert_eq!(owner(&Service { approved: "x".parse().ok(), ..stale }), "x");
}

#[test]
fn a_service_that_was_saved_with_a_mistyped_class_returns_to_the_class_that_has_its_load_balancer() {
    let saved = with_record("owner=x finalizer class=metes.dev/typo");
    assert_eq!(owner(&Service { uid: "2".into(), ..without_conditions(&saved) }), "x");
}

#[test]
fn a_service_with_a_vendors_class_keeps_its_owner_when_it_loses_its_address() {
    let listing = |priority: i32, moves| json!({"priority": priority, "services": {"loadBalancerClasses": ["example.com/nlb"], "moves": moves}});
    let stamp = |words: &str, first| {
        let classes = classes(&[first, class("b", listing(9, "Automatic"))]);
        let service = service(&format!("owner=a owed class=example.com/nlb {words}"));
        service::decide(&service, &Labels::default(), &classes).stamp.map(|it| (it.owner.to_string(), it.state()))
    };
    let (kept, released) = (Some(("a".to_owned(), "Owned")), Some(("a".to_owned(), "Releasing")));
    assert_eq!(stamp("", class("a", listing(0, "Automatic"))), kept);
    assert_eq!(stamp("", terminating(class("a", listing(0, "Automatic")))), kept);
    assert_eq!(stamp("label=b", class("a", listing(0, "RequireApproval"))), kept);
    assert_eq!(stamp("label=b", class("a", listing(0, "Automatic"))), released);
}

#[test]
fn an_owner_label_gets_an_editor_nothing_that_the_class_label_would_not() {
    let genuine = with_record("owner=paid finalizer address");
    assert_eq!(owner(&without_conditions(&genuine)), "paid");
    let on_another_object = Service { uid: "2".into(), ..without_conditions(&genuine) };
    let put_back_later = Service { has_address: false, ..without_conditions(&genuine) };
    let on_a_plain_service = Service { is_load_balancer: false, ..put_back_later.clone() };
    for mut forged in [on_another_object, put_back_later, on_a_plain_service] {
        assert_eq!(owner(&forged), "-");
        forged.restore_stamp(&cluster());
        assert_eq!(forged.sight(&"paid".parse().unwrap()), Sight::Undecided);
    }
}

#[test]
fn a_class_adopts_load_balancers_only_until_it_is_ready_and_only_with_no_rival() {
    let adopting = |name, is_ready: bool| {
        let mut object = class(name, json!({"adoptExisting": true, "services": {"default": true}}));
        object.status.take_if(|_| !is_ready);
        object
    };
    let adopts =
        |objects: &[_]| settled(&service("finalizer address"), &Labels::default(), &classes(objects)).stamp.is_some();
    assert!(adopts(&[adopting("a", false)]));
    assert!(!adopts(&[adopting("a", true)]));
    assert!(!adopts(&[adopting("a", false), adopting("b", false)]));
}

fn accounts() -> Classes {
    let account = |priority: i32| json!({"priority": priority, "nodes": {"providerIDs": ["aws://*"]}});
    classes(&[class("a", account(0)), class("b", account(9))])
}

fn node_of_a(classes: &Classes) -> Node {
    let labels = [(keys::OWNER, "a"), (keys::CLAIMED_BY, "a")].into_iter().collect();
    stamped(Node { uid: "1".into(), provider_id: Some("aws://1".into()), labels, ..Node::default() }, classes)
}

fn stamped(mut node: Node, classes: &Classes) -> Node {
    node.labels = node.labels.changed(&node::decide(&node, classes).changes(&node));
    Node { record: node.next_record(&node.labels, classes).map(Into::into).or(node.record), ..node }
}

#[test]
fn a_node_without_labels_keeps_its_owner_unless_the_record_is_forged() {
    let wiped = Node { labels: Labels::default(), ..node_of_a(&accounts()) };
    let outcome = |node: &Node| {
        let sight = node.sight(&"a".parse().unwrap(), &accounts(), None).0;
        (node::decide(node, &accounts()).stamp.owner.unwrap().to_string(), sight)
    };
    assert_eq!(outcome(&wiped), ("a".into(), Sight::Shown));
    let by_another_key = node_of_a(&accounts().with_key(Some(StampKey::new("guess")))).record;
    let edited = wiped.record.as_ref().map(|record| record.replace("=All", "=Observe").into());
    for forged in [
        Node { record: by_another_key, ..wiped.clone() },
        Node { record: edited, ..wiped.clone() },
        Node { uid: "2".into(), ..wiped.clone() },
    ] {
        assert_eq!(outcome(&forged), ("b".into(), Sight::Undecided), "{forged:?}");
    }
}

#[test]
fn a_joining_node_without_labels_keeps_the_class_that_its_kubelet_named() {
    let (classes, labels) = (accounts(), [(keys::CLOUD_PROVIDER, "a")].into_iter().collect());
    let joining = Node { provider_id: Some("aws://1".into()), uninitialized: true, labels, ..Node::default() };
    let bare = Node { labels: Labels::default(), ..stamped(joining, &classes) };
    assert_eq!(node::decide(&bare, &classes).stamp.owner.unwrap().as_str(), "a");
}

#[test]
fn a_record_from_before_a_move_does_not_undo_the_move() {
    let (classes, before) = (accounts(), node_of_a(&accounts()));
    let requesting = |node: Node, class| Node { labels: node.labels.with(keys::REQUESTED_CLASS, class), ..node };
    let moved = stamped(requesting(stamped(requesting(before.clone(), Some("b")), &classes), None), &classes);
    let owner = |node: &Node| node::decide(node, &classes).stamp.owner.unwrap().to_string();
    assert_eq!(owner(&Node { record: before.record, ..moved.clone() }), "b");
    assert_eq!(owner(&Node { labels: before.labels, ..moved }), "b", "nor do the labels from before it");
}

#[test]
fn a_cleanup_that_only_a_gateway_can_finish_never_goes_to_a_direct_class() {
    let direct = class("managed", json!({"controller": {"type": "Direct"}, "services": {"default": true}}));
    let classes = classes(&[direct, class("x", json!({}))]);
    let served = settled(&Service { uid: "1".into(), ..service("class=metes.dev/x") }, &Labels::default(), &classes);
    let finalizers = vec![keys::CLEANUP_FINALIZER.into()];
    let restored =
        Service { uid: "2".into(), class: None, is_load_balancer: false, finalizers, ..without_conditions(&served) };
    let owner =
        |service: &Service| service::decide(service, &Labels::default(), &classes).stamp.map(|it| it.owner.to_string());
    assert_eq!(owner(&restored).as_deref(), Some("x"));
    assert_eq!(owner(&Service { labels: Labels::default(), ..restored }), None);
}
