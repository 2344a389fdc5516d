//! The rules that several parts of metes share: routes, duties, backends and overdue Nodes.

use std::time::Duration;

use jiff::Timestamp;
use metes_api::{Duty, keys};
use metes_policy::{
    node::{Node, decide},
    rights::{Action, Grant, Rights},
    routes::{self, NoRoutes},
};
use serde_json::{Value, json};

use crate::{class, classes, services::service};

fn routing(provider: &str, table: Option<&str>, ranges: &[&str]) -> Value {
    json!({"controller": {"routes": "Enabled", "provider": provider, "routeTable": table, "routeCIDRs": ranges}})
}

#[test]
fn a_second_class_gets_routes_only_if_its_provider_table_or_range_differs() {
    for (second, is_allowed) in [
        (routing("gce", Some("one"), &[]), true),
        (routing("aws", Some("two"), &[]), true),
        (routing("aws", Some("one"), &["10.2.0.0/16"]), true),
        (routing("aws", Some("one"), &["10.1.7.0/24"]), false),
        (routing("aws", Some("one"), &["10.0.0.0/8"]), false),
        (routing("aws", None, &[]), false),
        (routing("aws", None, &["10.2.0.0/16", "nonsense"]), false),
    ] {
        let both = classes(&[class("a", routing("aws", Some("one"), &["10.1.0.0/16"])), class("b", second.clone())]);
        let allowed = ["a", "b"].map(|name| routes::check(both.get(name).unwrap(), None).is_ok());
        assert_eq!(allowed, [true, is_allowed], "{second}");
    }
}

#[test]
fn a_ccms_range_must_lie_within_what_its_class_declares() {
    let all = classes(&[class("a", routing("aws", None, &["10.1.0.0/16"])), class("off", json!({}))]);
    let check = |name, range| routes::check(all.get(name).unwrap(), Some(range));
    assert_eq!(check("a", "10.1.0.0/17"), Ok(()));
    assert!(matches!(check("a", "10.1.0.0/16,10.2.0.0/16"), Err(NoRoutes::Outside(_))));
    assert_eq!(check("off", "10.1.0.0/16"), Err(NoRoutes::Disabled));
}

#[test]
fn a_class_has_the_duties_that_it_keeps_and_those_that_are_delegated_to_it() {
    let observing = json!({"nodes": {"discovery": "Disabled", "observe": {"classes": ["*"]}}});
    let all = classes(&[
        class("owner", json!({"nodes": {"delegations": [{"duty": "Lifecycle", "className": "delegate"}]}})),
        class("delegate", observing.clone()),
        class("observer", observing),
    ]);
    let duties =
        |name: &str| [Duty::Initialize, Duty::Lifecycle].map(|duty| all.has_duty(&name.parse().unwrap(), duty));
    assert_eq!(["owner", "delegate", "observer"].map(duties), [[true, false], [false, true], [false, false]]);
    assert_eq!(Action::Delete.columns(Grant::Yes), [Rights::All, Rights::Lifecycle]);
}

#[test]
fn a_node_is_a_backend_of_the_classes_that_see_it_once_it_is_initialized() {
    let all = classes(&[
        class("owner", json!({"nodes": {"providerIDs": ["a://*"]}})),
        class("observer", json!({"nodes": {"discovery": "Disabled", "observe": {"classes": ["owner"]}}})),
        class("other", json!({"nodes": {"providerIDs": ["b://*"]}})),
    ]);
    for (uninitialized, exclusion, expected) in [
        (false, None, &["observer", "owner"][..]),
        (false, Some("false"), &["observer", "owner"]),
        (false, Some(keys::EXCLUDED_BY_METES), &["observer", "owner"]),
        (false, Some(""), &[]),
        (true, None, &[]),
    ] {
        let labels = exclusion.map(|value| (keys::EXCLUDE_FROM_LOAD_BALANCERS, value)).into_iter().collect();
        let node = Node { provider_id: Some("a://1".into()), uninitialized, labels, ..Node::default() };
        let decision = decide(&node, &all);
        let users: Vec<_> =
            all.iter().filter(|it| decision.is_backend_of(it, &node)).map(|it| it.name.as_str()).collect();
        assert_eq!(users, expected, "{node:?}");
        let owners: Vec<_> = all.iter().filter(|it| decision.stamp.is_owned_by(&it.name)).collect();
        assert_eq!(owners, [all.get("owner").unwrap()]);
    }
}

#[test]
fn a_pending_node_is_overdue_counting_from_its_creation_or_its_classes_readiness() {
    let all = classes(&[class("a", json!({}))]);
    let ready = all.get("a").unwrap().ready_since.unwrap().as_second();
    let at = |seconds: i64| Timestamp::from_second(ready + seconds).unwrap();
    let left = |(created, now, uninitialized)| {
        let node = Node { created: Some(at(created)), uninitialized, ..Node::default() };
        decide(&node, &all).until_overdue(&node, &all, Duration::from_secs(120), at(now)).map(|left| left.as_secs())
    };
    let cases = [(-1000, 20, true), (50, 100, true), (50, 170, true), (50, 0, true), (50, 170, false)];
    assert_eq!(cases.map(left), [Some(100), Some(70), Some(0), Some(120), None]);
}

#[test]
fn only_an_owners_finalizers_stand_for_a_load_balancer_and_only_its_cleanup_counts() {
    let mut held = service("");
    held.finalizers.push("example.com/backup".into());
    assert_eq!([held, service("finalizer"), service("owed")].map(|it| it.has_cleanup()), [false, true, true]);
    let is_cleaned_up = |words| service(words).is_cleaned_up_by(&"x".parse().unwrap());
    assert_eq!(["cleaned=x", "cleaned=y", "releasing=x"].map(is_cleaned_up), [true, false, false]);
}
