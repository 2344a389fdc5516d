//! The steps for Nodes.

use metes_api::keys::{ALIBABA_EXCLUDE_NODE, CLAIMED_BY, CLOUD_PROVIDER, EXCLUDE_NODE, IGNORE, OWNER, REQUESTED_CLASS};
use metes_policy::{
    Classes,
    node::{Node, decide},
};
use serde_json::json;

use crate::{class, classes, terminating};

const TAINTED: bool = true;
const INITIALISED: bool = false;

fn cluster() -> Classes {
    let account = |patterns: &str| json!({"controller": {"provider": "aws"}, "nodes": {"providerIDs": [patterns]}});
    classes(&[
        class("eu", account("aws://*")),
        class("us", account("aws://*-us")),
        class("pve", json!({"controller": {"provider": "proxmox"}, "nodes": {"providerIDs": ["pve://*"]}})),
        class(
            "k3s",
            json!({"nodes": {"discovery": "Disabled", "providerIDs": ["k3s://*"], "match": [{"name": "bm-*"}]}}),
        ),
        class(
            "gpu",
            json!({"priority": 1, "controller": {"type": "None"}, "nodes": {"match": [
                {"name": "*-gpu", "labelSelector": {"matchLabels": {"rack": "1"}}},
            ]}}),
        ),
        terminating(class("old", json!({"nodes": {"providerIDs": ["old://*"]}}))),
    ])
}

fn node(name: &str, id: &str, uninitialized: bool, labels: &[(&str, &str)]) -> Node {
    let provider_id = (!id.is_empty()).then(|| id.into());
    Node { name: name.into(), labels: labels.iter().copied().collect(), provider_id, uninitialized, ..Node::default() }
}

#[test]
fn the_first_step_that_applies_decides() {
    for (node, expected) in [
        // Steps 1 to 3.
        (node("n", "", TAINTED, &[(EXCLUDE_NODE, ""), (REQUESTED_CLASS, "eu"), (OWNER, "us")]), "Ignored us []"),
        (node("n", "", INITIALISED, &[(REQUESTED_CLASS, "eu"), (OWNER, "us"), (IGNORE, "")]), "Owned eu [eu=All]"),
        (node("n", "", TAINTED, &[(REQUESTED_CLASS, "typo"), (OWNER, "us")]), "Owned us [us=All] !"),
        (node("n", "pve://1", TAINTED, &[(REQUESTED_CLASS, "eu")]), "Unclaimed - [] !"),
        (node("n", "", TAINTED, &[(REQUESTED_CLASS, "old")]), "Unclaimed - [] !"),
        (node("n", "pve://1", INITIALISED, &[(IGNORE, "true"), (OWNER, "pve")]), "Ignored pve []"),
        (node("n", "pve://1", INITIALISED, &[(IGNORE, "false")]), "Owned pve [pve=All]"),
        (node("n", "pve://1", INITIALISED, &[(ALIBABA_EXCLUDE_NODE, "false")]), "Ignored - []"),
        // Step 4, and the doubts about it.
        (node("n", "else://1", INITIALISED, &[(OWNER, "pve")]), "Owned pve [pve=All]"),
        (node("n", "else://1", TAINTED, &[(OWNER, "pve")]), "Unclaimed - [] !"),
        (node("n", "old://1", TAINTED, &[(OWNER, "old")]), "Owned old [old=All]"),
        (node("n", "aws://1-us", INITIALISED, &[(OWNER, "eu")]), "Owned eu [eu=Initialize] !"),
        (node("n", "aws://1-us", INITIALISED, &[(OWNER, "eu"), (CLAIMED_BY, "eu")]), "Owned eu [eu=All]"),
        (node("n", "pve://1", INITIALISED, &[(OWNER, "eu"), (CLOUD_PROVIDER, "pve")]), "Owned eu [eu=Initialize] !"),
        (node("n", "", INITIALISED, &[(OWNER, "gone")]), "Owned gone [gone=Initialize] !"),
        // Step 5.
        (node("bm-1", "", TAINTED, &[(CLOUD_PROVIDER, "us")]), "Owned us [us=All]"),
        (node("n", "", TAINTED, &[(CLOUD_PROVIDER, "proxmox")]), "Owned pve [pve=All]"),
        (node("bm-1", "", TAINTED, &[(CLOUD_PROVIDER, "aws")]), "Pending - [eu=Claim us=Claim]"),
        (node("n", "aws://1", TAINTED, &[(CLOUD_PROVIDER, "aws")]), "Owned eu [eu=All]"),
        (node("n", "pve://1", TAINTED, &[(CLOUD_PROVIDER, "gce")]), "Unclaimed - [] !"),
        // Steps 6 and 7.
        (node("bm-1", "", INITIALISED, &[(CLAIMED_BY, "us")]), "Owned us [us=All]"),
        (node("bm-1", "", TAINTED, &[]), "Owned k3s [k3s=All]"),
        (node("bm-1", "pve://1", TAINTED, &[]), "Owned pve [pve=All]"),
        (node("bm-gpu", "", TAINTED, &[("rack", "1")]), "Owned gpu [gpu=All]"),
        (node("bm-gpu", "", TAINTED, &[("rack", "2")]), "Owned k3s [k3s=All]"),
        // Steps 8 and 9.
        (node("n", "aws://1-us", TAINTED, &[]), "Pending - [eu=Claim us=Claim]"),
        (node("n", "", TAINTED, &[]), "Pending - [eu=Claim pve=Claim us=Claim]"),
        (node("n", "aws://1-us", INITIALISED, &[]), "Unclaimed - [] !"),
        (node("n", "k3s://n", TAINTED, &[]), "Unclaimed - [] !"),
        (node("n", "old://1", TAINTED, &[]), "Unclaimed - [] !"),
        (node("n", "", INITIALISED, &[]), "Unclaimed - [] !"),
    ] {
        let decision = decide(&node, &cluster());
        let stamp = &decision.stamp;
        let rights: Vec<_> =
            stamp.rights.iter().map(|(class, rights)| format!("{class}={}", rights.as_str())).collect();
        let owner = stamp.owner.as_ref().map_or("-", |owner| owner.as_str());
        let warning = if decision.finding(&node).needs_attention { " !" } else { "" };
        let got = format!("{} {owner} [{}]{warning}", stamp.state.unwrap().as_str(), rights.join(" "));
        assert_eq!(got, expected, "{node:?}");
    }
}

#[test]
fn a_void_claim_does_not_block_discovery() {
    let node = node("n", "", TAINTED, &[(CLAIMED_BY, "gone")]);
    assert_eq!(decide(&node, &cluster()).stamp.changes(&node.labels)[CLAIMED_BY], None);
}

#[test]
fn only_an_initialised_node_that_ties_holds_its_classes_back() {
    let blocked = |node: Node| decide(&node, &cluster()).awaits_adoption_by(&node).len();
    assert_eq!(blocked(node("n", "aws://1-us", INITIALISED, &[])), 2);
    assert_eq!(blocked(node("n", "aws://1-us", TAINTED, &[])), 0);
    assert_eq!(blocked(node("n", "", INITIALISED, &[])), 0);
}
