//! The steps for Nodes.

use metes_api::keys::{
    ALIBABA_EXCLUDE_NODE, ATTESTED_CLASS, ATTESTED_UID, CLAIMED_BY, CLOUD_PROVIDER, EXCLUDE_NODE, IGNORE, OWNER,
    REQUESTED_CLASS,
};
use metes_policy::{
    Classes,
    node::{Node, decide},
};
use serde_json::json;

use crate::{class, classes, terminating};

const TAINTED: bool = true;
const INITIALIZED: bool = false;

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
        (node("n", "", INITIALIZED, &[(REQUESTED_CLASS, "eu"), (OWNER, "us"), (IGNORE, "")]), "Owned eu [eu=All]"),
        (node("n", "", TAINTED, &[(REQUESTED_CLASS, "typo"), (OWNER, "us")]), "Owned us [us=All] !"),
        (node("n", "pve://1", TAINTED, &[(REQUESTED_CLASS, "eu")]), "Unclaimed - [] !"),
        (node("n", "", TAINTED, &[(REQUESTED_CLASS, "old")]), "Unclaimed - [] !"),
        (node("n", "pve://1", INITIALIZED, &[(IGNORE, "true"), (OWNER, "pve")]), "Ignored pve []"),
        (node("n", "pve://1", INITIALIZED, &[(IGNORE, "false")]), "Owned pve [pve=All]"),
        (node("n", "pve://1", INITIALIZED, &[(ALIBABA_EXCLUDE_NODE, "false")]), "Ignored - []"),
        // Step 4, and the doubts about it.
        (node("n", "else://1", INITIALIZED, &[(OWNER, "pve")]), "Owned pve [pve=All]"),
        (node("n", "else://1", TAINTED, &[(OWNER, "pve")]), "Unclaimed - [] !"),
        (node("n", "old://1", TAINTED, &[(OWNER, "old")]), "Owned old [old=All]"),
        (node("n", "aws://1-us", INITIALIZED, &[(OWNER, "eu")]), "Owned eu [eu=Initialize] !"),
        (node("n", "aws://1-us", INITIALIZED, &[(OWNER, "eu"), (CLAIMED_BY, "eu")]), "Owned eu [eu=All]"),
        (node("n", "pve://1", INITIALIZED, &[(OWNER, "eu"), (CLOUD_PROVIDER, "pve")]), "Owned eu [eu=Initialize] !"),
        (node("n", "", INITIALIZED, &[(OWNER, "gone")]), "Owned gone [gone=Initialize] !"),
        // Step 5.
        (node("bm-1", "", TAINTED, &[(CLOUD_PROVIDER, "us")]), "Owned us [us=All]"),
        (node("n", "", TAINTED, &[(CLOUD_PROVIDER, "proxmox")]), "Owned pve [pve=All]"),
        (node("bm-1", "", TAINTED, &[(CLOUD_PROVIDER, "aws")]), "Pending - [eu=Claim us=Claim]"),
        (node("n", "aws://1", TAINTED, &[(CLOUD_PROVIDER, "aws")]), "Owned eu [eu=All]"),
        (node("n", "pve://1", TAINTED, &[(CLOUD_PROVIDER, "gce")]), "Unclaimed - [] !"),
        // Steps 6 and 7.
        (node("bm-1", "", INITIALIZED, &[(CLAIMED_BY, "us")]), "Owned us [us=All]"),
        (node("bm-1", "", TAINTED, &[]), "Owned k3s [k3s=All]"),
        (node("bm-1", "pve://1", TAINTED, &[]), "Owned pve [pve=All]"),
        (node("bm-gpu", "", TAINTED, &[("rack", "1")]), "Owned gpu [gpu=All]"),
        (node("bm-gpu", "", TAINTED, &[("rack", "2")]), "Owned k3s [k3s=All]"),
        // Steps 8 and 9.
        (node("n", "aws://1-us", TAINTED, &[]), "Pending - [eu=Claim us=Claim]"),
        (node("n", "", TAINTED, &[]), "Pending - [eu=Claim pve=Claim us=Claim]"),
        (node("n", "aws://1-us", INITIALIZED, &[]), "Unclaimed - [] !"),
        (node("n", "k3s://n", TAINTED, &[]), "Unclaimed - [] !"),
        (node("n", "old://1", TAINTED, &[]), "Unclaimed - [] !"),
        (node("n", "", INITIALIZED, &[]), "Unclaimed - [] !"),
    ] {
        assert_eq!(outcome(&node, &cluster()), expected, "{node:?}");
    }
}

/// The state, the owner, the rights, and `!` for a warning.
fn outcome(node: &Node, classes: &Classes) -> String {
    let decision = decide(node, classes);
    let stamp = &decision.stamp;
    let rights: Vec<_> = stamp.rights.iter().map(|(class, rights)| format!("{class}={}", rights.as_str())).collect();
    let owner = stamp.owner.as_ref().map_or("-", |owner| owner.as_str());
    let warning = if decision.finding(node).needs_attention { " !" } else { "" };
    format!("{} {owner} [{}]{warning}", stamp.state.unwrap().as_str(), rights.join(" "))
}

#[test]
fn a_class_gets_only_the_nodes_whose_evidence_is_enough_and_keeps_those_that_it_has() {
    let level = |level, id| json!({"nodes": {"minimumEvidence": level, "providerIDs": [id]}});
    let classes = classes(&[
        class("word", level("SelfReported", "*://w*")),
        class("label", level("Provisioned", "l://*")),
        class("proof", level("Attested", "p://*")),
    ]);
    let attested = |class, more: &[_]| [&[(ATTESTED_CLASS, class), (ATTESTED_UID, "uid")], more].concat();
    for (id, uninitialized, labels, expected) in [
        // Its own word: a providerID, a label, a claim, or discovery.
        ("l://1", TAINTED, vec![], "Unclaimed - [] !"),
        ("p://1", INITIALIZED, vec![(CLOUD_PROVIDER, "proof")], "Unclaimed - [] !"),
        ("l://1", INITIALIZED, vec![(CLAIMED_BY, "label")], "Unclaimed - [] !"),
        ("", TAINTED, vec![], "Pending - [word=Claim]"),
        // A request, and an attestation.
        ("", TAINTED, vec![(REQUESTED_CLASS, "label")], "Owned label [label=All]"),
        ("", TAINTED, vec![(REQUESTED_CLASS, "proof")], "Unclaimed - [] !"),
        ("", TAINTED, attested("label", &[]), "Owned label [label=All]"),
        ("", TAINTED, attested("proof", &[(IGNORE, ""), (CLOUD_PROVIDER, "word")]), "Owned proof [proof=All]"),
        ("", INITIALIZED, attested("proof", &[(OWNER, "word")]), "Owned proof [proof=All]"),
        ("", TAINTED, attested("proof", &[(REQUESTED_CLASS, "label")]), "Owned label [label=All]"),
        ("", TAINTED, attested("label", &[(REQUESTED_CLASS, "proof")]), "Unclaimed - [] !"),
        ("", TAINTED, attested("proof", &[(EXCLUDE_NODE, ""), (OWNER, "proof")]), "Ignored proof []"),
        // A providerID that it sets later takes it nowhere.
        ("x://w", TAINTED, attested("proof", &[]), "Unclaimed - [] !"),
        ("x://w", TAINTED, attested("proof", &[(OWNER, "proof")]), "Owned proof [proof=All] !"),
        // Its labels do not contest it. Its providerID does.
        ("l://w", INITIALIZED, vec![(OWNER, "label"), (CLOUD_PROVIDER, "label")], "Owned label [label=Initialize] !"),
        ("", INITIALIZED, vec![(OWNER, "label"), (CLOUD_PROVIDER, "word")], "Owned label [label=All] !"),
        ("", INITIALIZED, vec![(OWNER, "proof"), (CLOUD_PROVIDER, "word")], "Owned proof [proof=All] !"),
        // Void attestations.
        ("p://1", TAINTED, vec![(ATTESTED_CLASS, "proof"), (ATTESTED_UID, "earlier")], "Unclaimed - [] !"),
        ("x://w", TAINTED, attested("gone", &[]), "Owned word [word=All]"),
        // What it had before the level was raised.
        ("p://1", TAINTED, vec![(OWNER, "proof")], "Owned proof [proof=All] !"),
        ("p://1", INITIALIZED, vec![(OWNER, "proof"), (REQUESTED_CLASS, "proof")], "Owned proof [proof=All] !"),
        ("l://1", INITIALIZED, vec![(OWNER, "label"), (IGNORE, "")], "Owned label [label=All] !"),
        // A machine that has yet to attest must not be deleted by another account whose rules match too.
        ("p://w", TAINTED, vec![], "Owned word [word=Initialize] !"),
        ("p://w", INITIALIZED, vec![(CLAIMED_BY, "word")], "Owned word [word=All]"),
    ] {
        let node = Node { uid: "uid".into(), ..node("n", id, uninitialized, &labels) };
        assert_eq!(outcome(&node, &classes), expected, "{node:?}");
    }
}

#[test]
fn a_void_claim_does_not_block_discovery() {
    let node = node("n", "", TAINTED, &[(CLAIMED_BY, "gone")]);
    assert_eq!(decide(&node, &cluster()).stamp.changes(&node.labels)[CLAIMED_BY], None);
}

#[test]
fn only_an_initialized_node_that_ties_holds_its_classes_back() {
    let blocked = |node: Node| decide(&node, &cluster()).contenders(&node).len();
    assert_eq!(blocked(node("n", "aws://1-us", INITIALIZED, &[])), 2);
    assert_eq!(blocked(node("n", "aws://1-us", TAINTED, &[])), 0);
    assert_eq!(blocked(node("n", "", INITIALIZED, &[])), 0);
}
