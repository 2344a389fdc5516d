//! `install`, `status` and `assign`.

use kube::ResourceExt;
use metes_testbed::{Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn install_prints_what_it_applies_and_can_be_repeated() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let manifest = metes.ok(&["install", "--no-workloads", "--dry-run"]).await;
    assert!(metes.writes().iter().all(|write| write.user != "admin"));
    let user = metes.kubeconfig_as("somebody", &[]);
    let refused = metes.fails(&["install", "--no-workloads", "--kubeconfig", user.to_str().unwrap()]).await;
    assert_mentions(&refused, &["nothing was changed", "create namespaces", "cluster administrator"]);

    for _ in 0..2 {
        metes.ok(&["install", "--no-workloads"]).await;
    }
    assert_eq!(
        kubectl(&metes, &["diff", "--server-side", "--field-manager=metes", "-f", "-"], Some(&manifest)).await,
        ""
    );
}

/// Classes `a` and `b`, two Nodes and a Service of `a`'s, and a Node and a Service of nobody's.
async fn mixed() -> Metes {
    let metes = metes().await;
    for name in ["w-1", "w-2"] {
        metes.join(NewNode::named(name).provider_id(format!("alpha://{name}")).label("pool", "x").untainted()).await;
    }
    metes.join(NewNode::named("stray").untainted().ready()).await;
    metes.create_service(NewService::named("classed").class("metes.dev/a")).await;
    metes.create_service(NewService::named("web").label("team", "x")).await;
    metes.ready_classes(&[("a", class_for("alpha")), ("b", json!({})), ("beta", class_for("beta"))]).await;
    metes
}

#[tokio::test]
async fn status_shows_owners_and_what_needs_attention() {
    let mut metes = mixed().await;
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_mentions(
        &words(metes.ok(&["status"]).await),
        &["a Scoped yes no 2 1", "Nodes: 2 Owned, 1 Unclaimed", "metes assign node/stray", "metes run --class a"],
    );
    assert_mentions(&words(metes.ok(&["status", "--all"]).await), &["w-1 Owned a", "default/web Unclaimed -"]);

    metes.stop_controller().await;
    metes.join(NewNode::named("late")).await;
    let report: Value = serde_json::from_str(&metes.ok(&["status", "-o", "json"]).await).unwrap();
    assert_eq!(
        report["classes"][0],
        json!({"name": "a", "type": "Scoped", "ready": true, "connected": false, "nodes": 2, "services": 1})
    );
    assert_eq!(report["nodes"][0], json!({"name": "late", "state": "Unstamped", "owner": null}));
    assert_eq!(
        report["services"][0],
        json!({"namespace": "default", "name": "classed", "state": "Owned", "owner": "a"})
    );
    assert_eq!(
        (&report["attention"][0]["object"], &report["attention"][0]["reason"]),
        (&json!("controller"), &json!("NotRunning"))
    );
    assert_eq!(serde_saphyr::from_str::<Value>(&metes.ok(&["status", "-o", "yaml"]).await).unwrap(), report);
}

#[tokio::test]
async fn assign_forecasts_moves_and_waits() {
    let mut metes = mixed().await;
    let forecast = metes.ok(&["assign", "nodes", "-l", "pool=x", "b", "--dry-run"]).await;
    assert_mentions(&forecast, &["node/w-1: leaves a and its load balancers", "node/w-2"]);
    assert_eq!(metes.node("w-1").await.unwrap().stamp("requested-class"), None);

    assert_eq!(metes.ok(&["assign", "nodes", "-l", "pool=x", "b"]).await, forecast);
    let owners: Vec<_> = metes.nodes().await.iter().map(|node| node.owner().map(str::to_owned)).collect();
    assert_eq!(owners, [None, Some("b".into()), Some("b".into())]);
    let lines: Value =
        serde_json::from_str(&metes.ok(&["assign", "services", "-l", "team", "b", "-o", "json"]).await).unwrap();
    assert_eq!(lines, json!([{"object": "service/default/web", "effect": "goes to b"}]));
    assert_eq!(metes.service("default", "web").await.unwrap().stamp(), Some(("b", "Owned")));

    metes.stop_controller().await;
    let late = metes.fails(&["assign", "node/stray", "a", "--timeout=200ms"]).await;
    assert_mentions(&late, &["node/stray still waits for the controller", "the request stands"]);
}

#[tokio::test]
async fn assign_changes_nothing_unless_everything_can_go() {
    let metes = mixed().await;
    let before = metes.nodes().await;
    for (args, expected) in [
        (&["node/stray", "node/w-1", "beta"][..], &["nothing was changed", "node/w-1", "spec.nodes.providerIDs"][..]),
        (&["node/stray", "service/default/classed", "b"], &["loadBalancerClass \"metes.dev/a\""]),
        (&["node/stray", "node/absent", "b"], &["\"absent\" not found"]),
        (&["node/stray", "c"], &["no CloudClass c"]),
        (&["service/web", "b"], &["service/NAMESPACE/NAME"]),
        (&["node/..?x", "b"], &["is not a Kubernetes name"]),
        (&["nodes", "b"], &["--selector"]),
        (&["nodes", "-l", "pool=none", "b"], &["matches the selector"]),
        (&["nodes", "-l", "a\"&limit=1\n", "b"], &["cannot list the nodes"]),
    ] {
        assert_mentions(&metes.fails(&[&["assign"], args].concat()).await, expected);
    }
    let versions = |nodes: Vec<k8s_openapi::api::core::v1::Node>| {
        nodes.iter().map(ResourceExt::resource_version).collect::<Vec<_>>()
    };
    assert_eq!(versions(metes.nodes().await), versions(before));
}
