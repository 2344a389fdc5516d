//! The guard's CEL and the Rust check give the same verdict in the same words, on a real API server.

use std::collections::BTreeSet;

use kube::{Api, Client};
use metes_api::CloudClass;
use metes_client::Slim;
use metes_policy::{
    Classes,
    rights::{self, Rights, Shape, Write},
    service::{self, Service},
};
use metes_testbed::{Metes, NewService, UNINITIALIZED_TAINT};
use serde_json::{Value, json};

use crate::support::*;

/// Class `a` of this type, whose CCM is the rogue, and a class `b` whose providerIDs are narrower.
async fn start(kind: &str) -> (Metes, Client, Classes) {
    let mut metes = metes().await;
    let more = json!({
        "controller": {"type": kind, "provider": "alpha"},
        "nodes": {"observe": {"classes": ["b"], "annotationPrefixes": ["bgp.example/", "\"'"]}},
        "services": {"default": true},
    });
    metes
        .ready_classes(&[
            ("a", with(class_for("alpha"), more)),
            ("b", json!({"nodes": {"providerIDs": ["alpha://b*"]}})),
        ])
        .await;
    let rogue = rogue(&mut metes).await;
    let classes =
        Classes::new(&Api::<CloudClass>::all(metes.admin()).list(&Default::default()).await.unwrap().items, None);
    (metes, rogue, classes)
}

fn shape(node: Value) -> Shape {
    metes_gateway::node_shape(&node).unwrap()
}

/// Sends a write as the rogue in a dry run, and checks the guard's verdict, word for word, against `expected`.
async fn compare(rogue: &Client, (method, path, body): (&str, &str, Value), expected: Result<(), String>) -> String {
    let reply = send(rogue, method, path, if method == "PATCH" { MERGE } else { JSON }, body.clone()).await;
    match &expected {
        Ok(()) => assert!(reply.code < 300, "{method} {path} {body}: {}", reply.text()),
        Err(message) => {
            assert!(reply.code == 403 && reply.refused(403).ends_with(message), "{body}: {message} / {}", reply.text())
        }
    }
    expected.err().map(|message| message.rsplit("): ").next().unwrap().to_owned()).unwrap_or_default()
}

/// Returns the different verdicts.
async fn compare_nodes(kind: &str) -> BTreeSet<String> {
    let (metes, rogue, classes) = start(kind).await;
    let class = classes.get("a").unwrap();

    let taint = |key| json!({"key": key, "effect": "NoSchedule"});
    let taints =
        |keys: &[&'static str]| json!({"spec": {"taints": keys.iter().map(|key| taint(*key)).collect::<Vec<_>>()}});
    let claim = |by| labels(&format!("{STAMP}/claimed-by"), Some(by));
    let id = |id| json!({"spec": {"providerID": id}});
    let condition = |kind| json!({"status": {"conditions": [{"type": kind, "status": "True"}]}});
    let annotation = |key: &str| json!({"metadata": {"annotations": {key: "v"}}});
    let writes = [
        ("", json!({})),
        ("", id("alpha://1")),
        ("", id("beta://1")),
        ("", with(id("alpha://1"), claim("a"))),
        ("", with(id("alpha://1"), claim("b"))),
        ("", claim("a")),
        ("", taints(&[SHUTDOWN])),
        ("", with(taints(&[SHUTDOWN]), claim("a"))),
        ("", taints(&[UNINITIALIZED_TAINT])),
        ("", taints(&[UNINITIALIZED_TAINT, SHUTDOWN, "other"])),
        ("", json!({"spec": {"taints": [taint(UNINITIALIZED_TAINT), {"key": SHUTDOWN, "effect": "NoExecute"}]}})),
        ("", json!({"spec": {"podCIDR": "10.244.0.0/24", "podCIDRs": ["10.244.0.0/24"]}})),
        ("", labels("zone", Some("x"))),
        ("", labels(REQUESTED_CLASS, Some("a"))),
        ("", labels("metes.dev/ignore", Some(""))),
        ("", json!({"metadata": {"annotations": {"k": "v"}}})),
        ("", json!({"metadata": {"annotations": {"bgp.example/peer": "v"}}})),
        ("", json!({"metadata": {"annotations": {"bgp.example/peer": "v", "kept": null}}})),
        ("/status", json!({"metadata": {"annotations": {"metes.dev/evidence": ""}}})),
        ("", json!({"metadata": {"annotations": {"metes.dev/evidence": null}}})),
        ("/status", labels(&format!("rights.{STAMP}/a"), None)),
        ("/status", json!({"metadata": {"finalizers": ["example.com/hold"]}})),
        ("/status", json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}})),
        ("/status", condition("NetworkUnavailable")),
        ("/status", condition("Ready")),
        ("", with(taints(&[UNINITIALIZED_TAINT]), annotation("k"))),
        ("", with(taints(&[UNINITIALIZED_TAINT]), annotation("provider-id.metes.dev/b"))),
        ("/status", with(condition("NetworkUnavailable"), annotation("k"))),
    ];

    let mut verdicts = BTreeSet::new();
    let stamped = |rights: Option<&str>, owner: Option<&str>, claimed: Option<&str>| {
        let stamp = json!({
            format!("{STAMP}/state"): "Owned",
            format!("rights.{STAMP}/a"): rights,
            format!("{STAMP}/owner"): owner,
            format!("{STAMP}/claimed-by"): claimed,
        });
        json!({"metadata": {"labels": stamp}})
    };
    let columns = Rights::COLUMNS.map(|rights| Some(rights.as_str())).into_iter().chain([None]);
    let holders = [(Some("a"), Some("b")), (Some("b"), Some("a")), (None, None)];
    let mut starts: Vec<_> =
        columns.flat_map(|rights| holders.map(|(owner, claimed)| stamped(rights, owner, claimed))).collect();
    starts.extend([
        with(stamped(Some("Initialize"), Some("b"), None), labels(&format!("rights.{STAMP}/b"), Some("Lifecycle"))),
        with(stamped(Some("Claim"), None, None), taints(&[SHUTDOWN])),
        with(stamped(Some("Claim"), None, None), with(taints(&[SHUTDOWN]), id("alpha://1"))),
        with(stamped(Some("All"), Some("a"), None), json!({"metadata": {"annotations": {"metes.dev/evidence": "x"}}})),
        json!({}),
        labels("node.kubernetes.io/cloud-provider", Some("alpha")),
        labels("node.kubernetes.io/cloud-provider", Some("b")),
        labels(REQUESTED_CLASS, Some("b")),
        labels("metes.dev/ignore", Some("")),
        condition("metes.dev/Stamp"),
    ]);
    for (number, start) in starts.into_iter().enumerate() {
        let (name, path) = (format!("n-{number}"), format!("/api/v1/nodes/n-{number}"));
        let bare = json!({"metadata": {"name": name, "annotations": {"kept": ""}}});
        send(&metes.admin(), "POST", "/api/v1/nodes", JSON, bare).await.ok();
        let start = with(taints(&[UNINITIALIZED_TAINT, SHUTDOWN]), start);
        send(&metes.admin(), "PATCH", &path, MERGE, start.clone()).await.ok();
        let status = json!({"status": start.get("status").unwrap_or(&json!({}))});
        let old = shape(send(&metes.admin(), "PATCH", &format!("{path}/status"), MERGE, status).await.ok());
        let check =
            |write: Write<'_>| rights::check(class, &classes, &name, &old, write).map_err(|denied| denied.to_string());

        verdicts.insert(compare(&rogue, ("DELETE", &path, json!({"dryRun": ["All"]})), check(Write::Delete)).await);
        for (subresource, patch) in &writes {
            let path = format!("{path}{subresource}?dryRun=All");
            let valid = send(&metes.admin(), "PATCH", &path, MERGE, patch.clone()).await;
            if valid.code != 422 {
                verdicts.insert(
                    compare(&rogue, ("PATCH", &path, patch.clone()), check(Write::Update(&shape(valid.ok())))).await,
                );
            }
        }
    }
    let created =
        rights::check(class, &classes, "new", &Shape::default(), Write::Create).map_err(|denied| denied.to_string());
    compare(&rogue, ("POST", "/api/v1/nodes", json!({"metadata": {"name": "new"}})), created).await;
    verdicts
}

async fn compare_services(kind: &str) -> BTreeSet<String> {
    let (metes, rogue, classes) = start(kind).await;
    let class = classes.get("a").unwrap();
    let facts = |object| serde_json::from_value::<Slim<Service>>(object).unwrap().facts;
    let worded = |verb, old: &Service, verdict: Result<(), service::Cause>| {
        let owner = old.stamp.as_ref().map_or("none", |stamp| stamp.owner.as_str());
        verdict.map_err(|cause| service::refusal("a", verb, &format!("default/{}", old.name), owner, cause))
    };

    let stamp = |owner: &str, reason| {
        let kind = format!("owner.metes.dev/{owner}");
        let condition = json!({"type": kind, "status": "True", "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        json!({"status": {"conditions": [condition]}})
    };
    let finalizer = json!({"metadata": {"finalizers": [STOCK_FINALIZER]}});
    let ended = json!({"metadata": {"finalizers": null}, "status": {"conditions": null}});
    let owned = &stamp("a", "Owned")["status"]["conditions"][0];
    let approval = with(
        owned.clone(),
        json!({"type": metes_api::keys::MOVE_APPROVED_CONDITION, "reason": "Assigned", "message": "b"}),
    );
    let web = || NewService::named("x");
    let starts = [
        (web(), json!({})),
        (web().label("metes.dev/class", "a"), json!({})),
        (web().label("metes.dev/class", "a"), finalizer.clone()),
        (web().class("metes.dev/a"), json!({})),
        (web().class("metes.dev/b"), json!({})),
        (web().label("metes.dev/class", "b"), with(stamp("a", "Releasing"), finalizer.clone())),
        (web(), with(stamp("a", "Owned"), finalizer.clone())),
        (web(), with(stamp("b", "Owned"), finalizer.clone())),
        (web().label("metes.dev/class", "b"), stamp("a", "CleanedUp")),
        (web().label("owner.metes.dev/a", "1"), with(stamp("a", "Owned"), finalizer.clone())),
        (web().label("owner.metes.dev/a", "1"), finalizer.clone()),
        (web().label("owner.metes.dev/b", "1"), finalizer.clone()),
        (web().cluster_ip(), json!({})),
        (web().cluster_ip(), json!({"metadata": {"finalizers": ["gke.networking.io/l4-ilb-v2"]}})),
        (web().cluster_ip(), finalizer.clone()),
        (web().cluster_ip(), with(stamp("a", "Owned"), finalizer.clone())),
    ];
    let writes = [
        ("", json!({"metadata": {"annotations": {"k": "v"}}})),
        ("", labels("metes.dev/class", Some("a"))),
        ("", labels("metes.dev/class", Some("c"))),
        ("", labels("metes.dev/class", None)),
        ("", json!({"spec": {"type": "LoadBalancer"}})),
        ("", json!({"spec": {"type": "ClusterIP"}})),
        ("/status", finalizer.clone()),
        ("/status", json!({"metadata": {"finalizers": null}})),
        ("/status", json!({"status": {"conditions": null}})),
        ("/status", json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}})),
        ("/status", stamp("a", "Owned")),
        ("/status", with(ended.clone(), stamp("a", "CleanedUp"))),
        ("/status", ended),
        ("", labels("owner.metes.dev/a", Some("2"))),
        ("", labels("owner.metes.dev/a", None)),
        ("/status", json!({"status": {"conditions": [owned, approval]}})),
    ];

    let (mut verdicts, collection) = (BTreeSet::new(), "/api/v1/namespaces/default/services");
    for (number, (service, status)) in starts.into_iter().enumerate() {
        let service = with(json!(service.build()), json!({"metadata": {"name": format!("s-{number}")}}));
        let (new, path) = (facts(service.clone()), format!("{collection}/s-{number}"));
        let created = worded("create", &new, service::check_create(&class.name, &new));
        compare(&rogue, ("POST", &format!("{collection}?dryRun=All"), service.clone()), created).await;

        send(&metes.admin(), "POST", collection, JSON, service).await.ok();
        let old = facts(send(&metes.admin(), "PATCH", &format!("{path}/status"), MERGE, status).await.ok());
        let deleted = worded("delete", &old, service::check_delete(&class.name, &old));
        compare(&rogue, ("DELETE", &path, json!({"dryRun": ["All"]})), deleted).await;
        for (subresource, patch) in &writes {
            let path = format!("{path}{subresource}?dryRun=All");
            let valid = send(&metes.admin(), "PATCH", &path, MERGE, patch.clone()).await;
            if valid.code != 422 {
                let expected = worded("edit", &old, service::check_update(class, &old, &facts(valid.ok())));
                verdicts.insert(compare(&rogue, ("PATCH", &path, patch.clone()), expected).await);
            }
        }
    }
    verdicts
}

#[tokio::test]
async fn on_every_cell_of_the_table() {
    assert_eq!(compare_nodes("Scoped").await.len(), 10, "a pass, and each wording of a refusal");
}

#[tokio::test]
async fn on_every_cell_for_a_direct_class() {
    assert_eq!(compare_nodes("Direct").await.len(), 9, "the same, but that it needs no claim");
}

#[tokio::test]
async fn on_services() {
    for kind in ["Scoped", "Direct"] {
        assert_eq!(compare_services(kind).await.len(), 5, "a pass, and each cause");
    }
}
