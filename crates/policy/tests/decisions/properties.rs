//! What holds for any classes and any object.

use metes_api::{CloudClass, keys};
use metes_policy::{
    Labels,
    node::{self, Node},
    rights::Rights,
    service::{self, Phase, Service, Stamp},
};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use serde_json::json;

use crate::{class, classes, terminating};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

fn any_class(name: &'static str) -> impl Strategy<Value = CloudClass> {
    let selector = select(vec![json!({}), json!({"matchLabels": {"k": "a"}})]);
    let level = select(vec!["SelfReported", "SelfReported", "SelfReported", "Provisioned", "Attested"]);
    let nodes =
        (vec(select(vec!["x://*", "y://*", "*1"]), 0..2), option::of(select(vec!["*", "n-1"])), any::<bool>(), level);
    let services = (option::of(selector.clone()), any::<bool>(), option::of(selector));
    let controller = (select(vec![name, name, name, "shared"]), select(vec!["a", "p"]));
    (0..2, controller, nodes, services, 0..8).prop_map(move |(priority, controller, nodes, services, oddity)| {
        let spec = json!({
            "priority": priority,
            "controller": {"identities": [controller.0], "provider": controller.1},
            "nodes": {
                "providerIDs": nodes.0,
                "match": nodes.1.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
                "discovery": if nodes.2 { "Enabled" } else { "Disabled" },
                "minimumEvidence": nodes.3,
            },
            "services": {
                "match": services.0.iter().map(|selector| json!({"labelSelector": selector})).collect::<Vec<_>>(),
                "default": services.1,
                "allowedNamespaces": services.2,
            },
        });
        match oddity {
            0 => terminating(class(name, spec)),
            1 => CloudClass { status: None, ..class(name, spec) },
            _ => class(name, spec),
        }
    })
}

/// Classes, and the same in another order. `e` never exists.
fn any_classes() -> impl Strategy<Value = (Vec<CloudClass>, Vec<CloudClass>)> {
    NAMES[..4]
        .iter()
        .copied()
        .map(any_class)
        .collect::<Vec<_>>()
        .prop_flat_map(|all| (Just(all.clone()), Just(all).prop_shuffle()))
}

fn any_labels(keys: &[&'static str]) -> impl Strategy<Value = Labels> + use<> {
    btree_map(select(keys.to_vec()), select([&NAMES[..], &["p"]].concat()), 0..3).prop_map(Labels::from_iter)
}

fn any_node() -> impl Strategy<Value = Node> {
    let labels =
        [keys::OWNER, keys::OWNER, keys::CLAIMED_BY, keys::REQUESTED_CLASS, keys::CLOUD_PROVIDER, keys::IGNORE];
    (select(vec!["n-1", "n-2"]), any_labels(&labels), option::of(select(vec!["x://1", "y://2"])), any::<bool>())
        .prop_map(|(name, labels, id, uninitialized)| Node {
            name: name.into(),
            labels,
            provider_id: id.map(Into::into),
            uninitialized,
            ..Node::default()
        })
}

fn any_service() -> impl Strategy<Value = Service> {
    let class = option::weighted(0.3, select(vec!["metes.dev/a", "metes.dev/e", "other"]));
    let finalizers = || proptest::sample::subsequence(vec![keys::STOCK_FINALIZER, keys::CLEANUP_FINALIZER], 0..2);
    let stamp = option::of((select(&NAMES[..]), select(vec![Phase::Owned, Phase::Releasing, Phase::CleanedUp])));
    (any_labels(&["k", keys::CLASS]), class, any::<[bool; 3]>(), finalizers(), finalizers(), stamp).prop_map(
        |(labels, class, [is_load_balancer, has_address, terminating], finalizers, owed, stamp)| Service {
            labels,
            is_load_balancer,
            class: class.filter(|_| is_load_balancer).map(Into::into),
            has_address: has_address && is_load_balancer,
            terminating,
            finalizers: finalizers.into_iter().map(Into::into).collect(),
            owed: owed.into_iter().filter(|_| stamp.is_some()).map(Into::into).collect(),
            stamp: stamp.map(|(owner, phase)| Stamp { owner: owner.parse().unwrap(), phase }),
            ..Service::default()
        },
    )
}

fn stamped(node: &Node, stamp: &node::Stamp) -> Node {
    let changes = stamp.changes(&node.labels);
    Node {
        labels: changes.iter().fold(node.labels.clone(), |labels, (key, value)| labels.with(key, value.as_deref())),
        ..node.clone()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2048, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_order_of_classes_decides_nothing((one, other) in any_classes(), node in any_node(), service in any_service()) {
        let (one, other, namespace) = (classes(&one), classes(&other), &service.labels);
        prop_assert_eq!(node::decide(&node, &one), node::decide(&node, &other));
        prop_assert_eq!(service::decide(&service, namespace, &one), service::decide(&service, namespace, &other));
    }

    #[test]
    fn a_stamped_node_comes_to_rest_with_at_most_one_class_that_may_delete_it((all, _) in any_classes(), node in any_node()) {
        let (all, mut node) = (classes(&all), node);
        for _ in 0..2 {
            let stamp = node::decide(&node, &all).stamp;
            prop_assert!(stamp.rights.iter().filter(|(_, rights)| matches!(rights, Rights::All | Rights::Lifecycle)).count() <= 1);
            node = stamped(&node, &stamp);
        }
        prop_assert_eq!(stamped(&node, &node::decide(&node, &all).stamp), node);
    }

    #[test]
    fn no_edit_of_classes_moves_an_initialized_node_that_asks_for_nothing((all, _) in any_classes(), node in any_node()) {
        let labels = node.labels.with(keys::REQUESTED_CLASS, None).with(keys::OWNER, Some("a"));
        let owner = node::decide(&Node { labels, uninitialized: false, ..node }, &classes(&all)).stamp.owner;
        prop_assert_eq!(owner, "a".parse().ok());
    }

    #[test]
    fn a_node_that_only_speaks_for_itself_gives_a_class_that_demands_evidence_no_right((all, _) in any_classes(), node in any_node()) {
        let (all, labels) = (classes(&all), node.labels.with(keys::REQUESTED_CLASS, None).with(keys::OWNER, None));
        for (class, _) in node::decide(&Node { labels, ..node }, &all).stamp.rights {
            prop_assert!(!all.get(class.as_str()).unwrap().demands_evidence());
        }
    }

    #[test]
    fn a_node_gets_back_whichever_protected_labels_it_loses((all, _) in any_classes(), node in any_node(), lost in any::<u16>()) {
        let (all, mut node) = (classes(&all), Node { uninitialized: false, ..node });
        for _ in 0..2 {
            node.labels = node.labels.changed(&node::decide(&node, &all).changes(&node));
        }
        node.record = node.next_record(&node.labels, &all).map(Into::into);
        // A person may remove a request on purpose, so that label alone does not come back.
        let is_stamp = |key: &str| key.contains("node-restriction.kubernetes.io/") && key != keys::REQUESTED_CLASS;
        let kept = node.labels.iter().enumerate().filter(|(index, (key, _))| !is_stamp(key) || lost >> index & 1 == 0);
        let damaged = Node { labels: kept.map(|(_, label)| label).collect(), ..node.clone() };
        prop_assert_eq!(damaged.labels.changed(&node::decide(&damaged, &all).changes(&damaged)), node.labels);
    }

    #[test]
    fn a_stamped_service_comes_to_rest((all, _) in any_classes(), service in any_service()) {
        let all = classes(&all);
        let step = |service: &Service| service::decide(service, &service.labels, &all).applied_to(service, &all);
        let settled = step(&step(&service));
        prop_assert_eq!(step(&settled), settled);
    }
}
