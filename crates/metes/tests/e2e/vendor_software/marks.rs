//! `nodes.labels`, `nodes.taints`, `nodes.foreignLabels`, and the inventory's taints.

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::WatchEvent};
use metes_testbed::{Cloud, NodeExt, UNINITIALIZED_TAINT, wait};

use super::*;
use crate::support::inventory::{Mount, metal_class};

/// Waits until the Node's labels and taints under `example.com` are exactly these.
async fn has(metes: &Metes, name: &str, wanted: &[&str]) {
    let marks = |node: &Node| {
        let labels = node.labels().iter().map(|(key, value)| format!("{key}={value}"));
        let taints = node.spec.iter().flat_map(|it| it.taints.iter().flatten());
        let taints = taints.map(|it| format!("{}={}:{}", it.key, it.value.as_deref().unwrap_or_default(), it.effect));
        let mut all: Vec<_> =
            labels.chain(taints).filter_map(|it| Some(it.strip_prefix("example.com/")?.to_owned())).collect();
        all.sort();
        all
    };
    metes.node_where(name, &format!("marked with {wanted:?}"), |node| marks(node) == wanted).await;
}

fn taint(name: &str, value: &str, effect: &str) -> Value {
    json!({"key": format!("example.com/{name}"), "value": value, "effect": effect})
}

#[tokio::test]
async fn marks_follow_the_owner_and_are_undone_but_those_of_others_stay() {
    let mut metes = metes().await;
    for (name, class) in [("a-1", "a"), ("a-2", "a"), ("b-1", "b")] {
        own_node(&metes, name, class).await;
    }
    metes.join(NewNode::named("rack").untainted()).await;
    // Somebody has set one label and one taint as the class wants them, and one label to another value.
    let theirs = json!({"example.com/site": "cloud", "example.com/tier": "gold"});
    patch_node(
        &metes,
        "a-2",
        json!({"metadata": {"labels": theirs}, "spec": {"taints": [taint("far", "", "NoSchedule")]}}),
    )
    .await;
    let others = ["far=:NoSchedule", "site=cloud", "tier=gold"];
    let marks = json!({"nodes": {
        "labels": {"example.com/site": "cloud", "example.com/tier": "basic"},
        "taints": [taint("far", "", "NoSchedule")],
        "foreignLabels": {"example.com/skip": "true"},
    }});
    metes.ready_classes(&[("a", with(class_for("alpha"), marks.clone())), ("b", class_for("alpha"))]).await;
    let own = ["far=:NoSchedule", "site=cloud", "tier=basic"];
    has(&metes, "a-1", &own).await;
    for name in ["b-1", "rack"] {
        has(&metes, name, &["skip=true"]).await;
    }
    assert_found(&doctor_findings(&metes).await, "ValueOverruled", &["node/a-2", "example.com/tier"]);

    kubectl(&metes, &["label", "node", "a-1", "example.com/site-"], None).await;
    kubectl(&metes, &["taint", "node", "a-1", "example.com/far-"], None).await;
    has(&metes, "a-1", &own).await;
    metes.ok(&["assign", "node/a-1", "b"]).await;
    has(&metes, "a-1", &["skip=true"]).await;
    assert_mentions(&metes.ok(&["assign", "node/a-1", "a"]).await, &["example.com/far:NoSchedule"]);
    patch_class(&metes, "a", json!({"nodes": {"taints": [taint("far", "very", "NoSchedule")]}})).await.ok();
    has(&metes, "a-1", &["far=very:NoSchedule", "site=cloud", "tier=basic"]).await;

    let is_undone = async |metes: &Metes| {
        for (name, left) in [("a-1", &[][..]), ("b-1", &[]), ("rack", &[]), ("a-2", &others)] {
            has(metes, name, left).await;
        }
        wait::for_("the records to go", async || !json!(metes.nodes().await).to_string().contains("/added-")).await;
    };
    patch_class(&metes, "a", json!({"nodes": {"labels": null, "taints": null, "foreignLabels": null}})).await.ok();
    is_undone(&metes).await;
    patch_class(&metes, "a", marks).await.ok();
    has(&metes, "a-1", &own).await;
    has(&metes, "rack", &["skip=true"]).await;
    uninstall(&mut metes).await;
    is_undone(&metes).await;
}

#[tokio::test]
async fn a_new_node_is_never_schedulable_without_its_taint() {
    let metes = metes().await;
    let (near, far) = tokio::join!(Cloud::start(&metes, "alpha", "near"), Cloud::start(&metes, "alpha", "far"));
    let tainted = with(class_for("alpha"), json!({"nodes": {"taints": [taint("far", "", "NoExecute")]}}));
    metes.ready_classes(&[("near", class_for("alpha")), ("far", tainted)]).await;
    let _ccms = (metes.run("near", &near, &[]), metes.run("far", &far, &[]));
    let nodes = Api::<Node>::all(metes.admin());
    let start = nodes.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    for (cloud, name) in [(&near, "near-1"), (&far, "far-1")] {
        cloud.add_machine(name).await;
        metes.join(NewNode::named(name)).await;
    }
    metes.node_initialized("near-1", "near").await;
    has(&metes, "near-1", &[]).await;
    has(&metes, "far-1", &["far=:NoExecute"]).await;
    label_node(&metes, "far-1", "last", Some("version")).await;

    let mut versions = nodes.watch(&Default::default(), &start).await.unwrap().boxed();
    while let Some(event) = versions.try_next().await.unwrap() {
        let (WatchEvent::Added(node) | WatchEvent::Modified(node)) = event else { continue };
        let taints = json!(node.spec)["taints"].to_string();
        match &*node.name_any() {
            "far-1" => assert!(node.has_taint(UNINITIALIZED_TAINT) || node.has_taint("example.com/far"), "{taints}"),
            _ => assert!(!taints.contains("NoExecute"), "another class's taint would have evicted pods: {taints}"),
        }
        if node.labels().contains_key("last") {
            break;
        }
    }
}

#[tokio::test]
async fn a_disputed_label_or_a_reserved_key_is_named_and_changes_nothing() {
    let metes = metes().await;
    own_node(&metes, "a-1", "a").await;
    own_node(&metes, "b-1", "b").await;
    metes.join(NewNode::named("rack").untainted()).await;
    let foreign = |labels: Value| with(class_for("alpha"), json!({"nodes": {"foreignLabels": labels}}));
    let a = foreign(json!({"example.com/skip": "yes"}));
    metes
        .ready_classes(&[("a", a), ("b", class_for("alpha")), ("empty", foreign(json!({"example.com/none": "x"})))])
        .await;
    has(&metes, "rack", &["skip=yes"]).await;

    metes.apply_class("b", foreign(json!({"example.com/skip": "no", "example.com/witness": "b"}))).await;
    has(&metes, "rack", &["skip=yes", "witness=b"]).await;
    has(&metes, "a-1", &["witness=b"]).await;
    let found = doctor_findings(&metes).await;
    assert_found(&found, "LabelConflict", &["example.com/skip", "a", "b", "spec.nodes.foreignLabels"]);
    assert_found(&found, "AddOnWithoutNode", &["cloudclass/empty", "spec.nodes.foreignLabels"]);

    for (key, is_allowed) in [
        ("kubernetes.io/hostname", false),
        ("topology.kubernetes.io/zone", false),
        (UNINITIALIZED_TAINT, false),
        ("metes.node-restriction.kubernetes.io/owner", false),
        ("rights.metes.node-restriction.kubernetes.io/a", false),
        ("metes.dev/class", false),
        ("node-role.kubernetes.io/control-plane", false),
        ("ToBeDeletedByClusterAutoscaler", false),
        ("node-role.kubernetes.io/edge", true),
        ("acme.node-restriction.kubernetes.io/site", true),
        ("notkubernetes.io/x", true),
    ] {
        assert_eq!(metes_api::is_reserved_key(key), !is_allowed, "{key}");
        let label = json!({key: "x"});
        for (field, value) in [
            ("labels", label.clone()),
            ("foreignLabels", label),
            ("taints", json!([{"key": key, "effect": "NoSchedule"}])),
        ] {
            let path = "/apis/metes.dev/v1alpha1/cloudclasses/a?dryRun=All";
            let reply = send(&metes.admin(), "PATCH", path, MERGE, json!({"spec": {"nodes": {field: value}}})).await;
            match is_allowed {
                true => drop(reply.ok()),
                false => assert_mentions(&reply.refused(422), &[&format!("spec.nodes.{field}"), key, "reserved"]),
            }
        }
    }
}

#[tokio::test]
async fn the_inventory_keeps_its_taints_and_leaves_those_of_others() {
    let mut metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    let file = |taints: Value| {
        json!({"machines": [{"name": "m", "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}], "taints": taints}]}).to_string()
    };
    let mount = Mount::new(&metes, &file(json!([taint("gpu", "a100", "NoSchedule")])));
    let ccm = mount.serve(&metes, &[]);
    metes.join(NewNode::named("m")).await;
    assert!(metes.node_initialized("m", "metal").await.has_taint("example.com/gpu"));

    kubectl(&metes, &["taint", "node", "m", "example.com/theirs=x:NoSchedule"], None).await;
    mount.write(&file(json!([taint("slow", "", "PreferNoSchedule"), taint("theirs", "x", "NoSchedule")])));
    has(&metes, "m", &["slow=:PreferNoSchedule", "theirs=x:NoSchedule"]).await;
    mount.write(&file(json!([])));
    has(&metes, "m", &["theirs=x:NoSchedule"]).await;

    // A taint passes from the class to the file.
    patch_class(&metes, "metal", json!({"nodes": {"taints": [taint("gpu", "class", "NoSchedule")]}})).await.ok();
    has(&metes, "m", &["gpu=class:NoSchedule", "theirs=x:NoSchedule"]).await;
    mount.write(&file(json!([taint("gpu", "", "NoSchedule"), taint("witness", "", "NoSchedule")])));
    has(&metes, "m", &["gpu=class:NoSchedule", "theirs=x:NoSchedule", "witness=:NoSchedule"]).await;
    patch_class(&metes, "metal", json!({"nodes": {"taints": null}})).await.ok();
    has(&metes, "m", &["gpu=:NoSchedule", "theirs=x:NoSchedule", "witness=:NoSchedule"]).await;
    drop(ccm);
    uninstall(&mut metes).await;
    has(&metes, "m", &["theirs=x:NoSchedule"]).await;
}
