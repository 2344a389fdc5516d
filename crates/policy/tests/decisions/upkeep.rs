//! The labels and taints that classes keep on a Node, through any sequence of edits and moves.

use metes_api::{CloudClass, keys};
use metes_policy::{
    Labels,
    node::{self, Node},
};
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
    test_runner::RngSeed,
};
use serde_json::json;

use crate::{class, classes};

fn any_marks() -> impl Strategy<Value = std::collections::BTreeMap<&'static str, &'static str>> {
    btree_map(select(vec!["k", "l", "m"]), select(vec!["x", "y"]), 0..3)
}

fn any_class(name: &'static str) -> impl Strategy<Value = CloudClass> {
    (any_marks(), any_marks(), any_marks()).prop_map(move |(labels, foreign, taints)| {
        let taints = Vec::from_iter(
            taints.iter().map(|(key, value)| json!({"key": key, "value": value, "effect": "NoSchedule"})),
        );
        let mut class = class(name, json!({"nodes": {"labels": labels, "foreignLabels": foreign, "taints": taints}}));
        class.status.get_or_insert_default().nodes = 1;
        class
    })
}

fn without_stamp(labels: &Labels) -> Labels {
    labels.iter().filter(|(key, _)| !key.contains(keys::STAMP_PREFIX)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn one_round_settles_a_node_and_the_marks_of_others_outlast_every_edit_and_the_uninstall(
        (labels, taints) in (any_marks(), any_marks()),
        steps in vec(((any_class("a"), any_class("b")), select(vec!["a", "b"])), 1..5),
    ) {
        let taints = taints.into_iter().map(|(key, value)| (format!("{key}:NoSchedule"), value)).collect();
        let theirs = Node { name: "n".into(), labels: labels.into_iter().collect(), taints, ..Node::default() };
        let mut node = theirs.clone();
        for (objects, owner) in steps {
            let classes = classes(&<[_; 2]>::from(objects));
            node.labels = node.labels.changed(&[(keys::REQUESTED_CLASS.into(), Some(owner.into()))].into());
            node = node.settled(&node::decide(&node, &classes), &classes);
            let upkeep = node::decide(&node, &classes).upkeep(&node, &classes);
            prop_assert!(upkeep.is_empty(), "{upkeep:?}");
            for (all, kept) in [(&node.labels, &theirs.labels), (&node.taints, &theirs.taints)] {
                prop_assert!(kept.iter().all(|(key, value)| all.get(key) == Some(value)));
            }
        }
        let undo = node.without_upkeep();
        prop_assert_eq!(without_stamp(&node.labels.changed(&undo.labels)), theirs.labels);
        prop_assert_eq!(node.taints.changed(&undo.taints.marks), theirs.taints);
    }
}
