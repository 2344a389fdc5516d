//! Handovers and pauses.

use metes_api::{CloudClass, keys};
use metes_policy::{
    Classes, Labels,
    node::{self, Node},
    routes,
    service::decide,
};
use serde_json::json;

use crate::{class, classes, services::service};

fn annotated(mut class: CloudClass, key: &str, value: &str) -> CloudClass {
    class.metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
    class
}

fn outcome(words: &str, classes: &Classes) -> String {
    let stamp = decide(&service(words), &Labels::default(), classes).stamp;
    stamp.map_or("-".into(), |stamp| format!("{} {}", stamp.owner, stamp.phase.reason()))
}

fn owned_by_old(more: &[(&str, &str)]) -> Node {
    let rights = format!("{}old", keys::RIGHTS_PREFIX);
    let stamp = [(keys::STATE, "Owned"), (keys::OWNER, "old"), (keys::CLAIMED_BY, "old"), (&rights, "All")];
    Node { labels: stamp.iter().chain(more).copied().collect(), ..Node::default() }
}

#[test]
fn nodes_change_owner_before_services_and_no_step_releases_a_load_balancer() {
    let new = class("new", json!({"formerNames": ["old"]}));
    for (step, node_owner, service_owner) in [
        (Some(""), "old", "old"),
        (Some("Nodes"), "new", "old"),
        (Some("Services"), "new", "new"),
        (None, "new", "new"),
    ] {
        let old = step.map(|step| annotated(class("old", json!({})), keys::HANDOVER, step));
        let classes = classes(&Vec::from_iter(old.into_iter().chain([new.clone()])));
        for request in ["", "label=old", "label=new", "class=metes.dev/old", "approved=old"] {
            let words = format!("owner=old finalizer address {request}");
            assert_eq!(outcome(&words, &classes), format!("{service_owner} Owned"), "{step:?}: {request}");
        }
        for labels in [&[][..], &[(keys::REQUESTED_CLASS, "old")], &[(keys::REQUESTED_CLASS, "new")]] {
            let stamp = node::decide(&owned_by_old(labels), &classes).stamp;
            assert!(stamp.is_settled() && stamp.owner.unwrap().as_str() == node_owner, "{step:?}: {labels:?}");
        }
        assert_eq!(outcome("class=metes.dev/old", &classes), "new Owned");
    }
}

#[test]
fn a_former_name_in_two_classes_or_in_a_cycle_moves_nothing() {
    let listing = |name, former| class(name, json!({"formerNames": [former]}));
    let copied = classes(&[listing("copy", "old"), listing("new", "old")]);
    assert_eq!(outcome("owner=new finalizer address class=metes.dev/old", &copied), "new Owned");
    let cycle = classes(&[listing("new", "old"), listing("old", "new")]);
    for owner in ["old", "new"] {
        for asked in ["old", "new"] {
            assert_eq!(outcome(&format!("owner={owner} finalizer label={asked}"), &cycle), format!("{owner} Owned"));
        }
    }
    let chain = classes(&[listing("a-third", "new"), listing("new", "old")]);
    assert_eq!(outcome("class=metes.dev/old", &chain), "a-third Owned");
}

#[test]
fn delegations_and_observers_follow_a_former_name() {
    let rack =
        json!({"controller": {"type": "None"}, "nodes": {"delegations": [{"duty": "Lifecycle", "className": "old"}]}});
    let observer = json!({"nodes": {"observe": {"classes": ["old"]}}});
    let classes =
        classes(&[class("new", json!({"formerNames": ["old"]})), class("rack", rack), class("vip", observer)]);
    let holders = |node: &Node| {
        let rights = node::decide(node, &classes).stamp.rights;
        Vec::from_iter(rights.iter().map(|(class, rights)| format!("{class}={}", rights.as_str())))
    };
    assert_eq!(holders(&owned_by_old(&[])), ["new=All", "vip=Observe"]);
    let in_rack = Node { labels: [(keys::REQUESTED_CLASS, "rack")].into_iter().collect(), ..Node::default() };
    assert_eq!(holders(&in_rack), ["new=Lifecycle", "rack=Initialize"]);
}

#[test]
fn a_pause_holds_a_move_until_the_load_balancer_is_gone() {
    let paused = annotated(class("paused", json!({"services": {"default": true}})), keys::PAUSED, "");
    let classes = classes(&[paused, class("x", json!({}))]);
    for (words, expected) in [
        ("owner=paused finalizer label=x", "paused Owned"),
        ("owner=x finalizer label=paused", "x Owned"),
        ("releasing=paused finalizer label=x", "paused Owned"),
        ("cleaned=paused label=x", "paused CleanedUp"),
        ("", "paused Owned"),
    ] {
        assert_eq!(outcome(words, &classes), expected, "{words}");
    }
}

fn with_routes(name: &str, range: &str, former_names: &[&str]) -> CloudClass {
    class(name, json!({"formerNames": former_names, "controller": {"routes": "Enabled", "routeCIDRs": [range]}}))
}

#[test]
fn the_routes_go_to_the_successor_and_not_to_an_older_class_that_waits_for_them() {
    let old = annotated(with_routes("a-old", "10.1.0.0/16", &[]), keys::HANDOVER, "Services");
    let classes =
        classes(&[old, with_routes("b-waiting", "10.1.0.0/16", &[]), with_routes("new", "10.1.0.0/16", &["a-old"])]);
    let allowed = classes.iter().filter(|class| routes::check(class, None).is_ok());
    assert_eq!(Vec::from_iter(allowed.map(|class| class.name.as_str())), ["new"]);
}

#[test]
fn a_route_in_another_classs_range_is_kept_at_every_step() {
    let node = Node { pod_cidrs: ["10.2.0.0/24".parse().unwrap()].into(), ..owned_by_old(&[]) };
    for step in ["", "Nodes", "Services"] {
        let mut old = annotated(with_routes("old", "10.1.0.0/16", &[]), keys::HANDOVER, step);
        let conditions = &mut old.status.as_mut().unwrap().conditions;
        conditions.push(conditions[0].clone());
        conditions[2].type_ = "RoutesAllowed".into();
        let classes =
            classes(&[old, with_routes("new", "10.1.0.0/16", &["old"]), with_routes("x", "10.2.0.0/16", &[])]);
        assert_eq!(node::decide(&node, &classes).stamp.route_kept_by, Some("x".parse().unwrap()), "{step}");
    }
}
