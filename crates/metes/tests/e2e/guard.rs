//! The guard, whose only judge is a real API server.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::Client;
use metes_api::{ClassName, Pattern};
use metes_client::Slim;
use metes_policy::{
    rights::{self, Rights, Shape, Write},
    service::{self, Service},
};
use metes_testbed::{
    Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt, UNINITIALIZED_TAINT, identity, wait,
};
use serde_json::{Value, json};

use crate::support::*;

const STAMP: &str = "metes.node-restriction.kubernetes.io";

/// Class `a`, whose CCM is cluster-admin and has no gateway, with the controller stopped.
async fn rogue(metes: &mut Metes) -> Client {
    metes.grant_admin(&identity("a")).await;
    metes.stop_controller().await;
    metes.client_as(&identity("a"), &[])
}

fn labels(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

/// Trap 14 too: `/status` is guarded, and the refusal is a 403.
#[tokio::test]
async fn a_cluster_admin_ccm_cannot_touch_what_is_foreign() {
    let mut metes = metes().await;
    let cloud = Cloud::start(&metes, "beta", "b").await;
    metes.ready_classes(&[("a", class_for("alpha")), ("b", class_for("beta"))]).await;
    metes.join(NewNode::named("of-b").provider_id("beta://1")).await;
    metes.create_service(NewService::named("web").label("metes.dev/class", "b")).await;
    let ccm = metes.run("b", &cloud, &["--controllers=service"]);
    let service = metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    let node = metes.node_owned("of-b", "b").await;
    drop(ccm);
    let rogue = rogue(&mut metes).await;
    metes.join(NewNode::named("unstamped")).await;

    let (n, s) = ("/api/v1/nodes", "/api/v1/namespaces/default/services/web");
    let attempts = [
        ("DELETE", format!("{n}/of-b"), json!({})),
        ("DELETE", format!("{n}/unstamped"), json!({})),
        ("DELETE", format!("{n}?fieldSelector=metadata.name=of-b"), json!({})),
        ("PATCH", format!("{n}/of-b"), json!({"spec": {"taints": null}})),
        ("PATCH", format!("{n}/unstamped"), json!({"spec": {"providerID": "alpha://1"}})),
        ("PATCH", format!("{n}/of-b"), labels("zone", Some("x"))),
        ("PATCH", format!("{n}/of-b/status"), labels(&format!("rights.{STAMP}/a"), Some("All"))),
        (
            "PATCH",
            format!("{n}/of-b/status"),
            json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}}),
        ),
        ("PATCH", format!("{s}/status"), json!({"status": {"loadBalancer": {"ingress": null}}})),
        ("PATCH", format!("{s}/status"), json!({"status": {"conditions": null}})),
        ("PATCH", format!("{s}/status"), json!({"metadata": {"finalizers": null}})),
        ("PATCH", s.into(), json!({"metadata": {"finalizers": null}})),
        ("PATCH", s.into(), labels("metes.dev/class", Some("a"))),
        ("DELETE", s.into(), json!({})),
    ];
    let attempt = async |client: &Client, (method, path, body): &(&str, String, Value), dry_run: bool| {
        let (mut path, mut body) = (path.clone(), body.clone());
        match (dry_run, *method) {
            (true, "DELETE") => body["dryRun"] = json!(["All"]),
            (true, _) => path.push_str("?dryRun=All"),
            (false, _) => {}
        }
        send(client, method, &path, if *method == "PATCH" { MERGE } else { JSON }, body).await
    };
    metes.grant_admin("unguarded").await;
    for write in &attempts {
        assert_mentions(&attempt(&rogue, write, false).await.refused(403), &["metes: class a may not", "owner: "]);
        // The control: the same rights under a name that no class has.
        attempt(&metes.client_as("unguarded", &[]), write, true).await.ok();
    }
    let message = attempt(&rogue, &attempts[0], false).await.refused(403);
    assert_mentions(&message, &["class a may not delete Node of-b (owner: b; rights of a: none)", "All or Lifecycle"]);
    assert_eq!((metes.node("of-b").await, metes.service("default", "web").await), (Some(node), Some(service)));
}

#[tokio::test]
async fn a_kubelet_cannot_change_the_stamp_and_its_ordinary_writes_pass() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").realistic()).await;
    metes.node_owned("w-1", "a").await;
    let kubelet = metes.kubelet("w-1");

    for path in ["/api/v1/nodes/w-1", "/api/v1/nodes/w-1/status"] {
        for (key, value) in [
            (format!("{STAMP}/owner"), Some("b")),
            (format!("{STAMP}/state"), None),
            (format!("{STAMP}/claimed-by"), Some("b")),
            (REQUESTED_CLASS.into(), Some("b")),
            (format!("rights.{STAMP}/a"), None),
            (format!("rights.{STAMP}/b"), Some("All")),
            ("service.beta.kubernetes.io/exclude-node".into(), Some("")),
        ] {
            send(&kubelet, "PATCH", path, MERGE, labels(&key, value)).await.refused(403);
        }
        let ordinary = json!({
            "metadata": {"labels": {"kubernetes.io/os": "linux", "rack": path.len().to_string()}, "annotations": {"a": path}},
            "status": {"addresses": [{"type": "Hostname", "address": "w-1"}], "images": null},
        });
        send(&kubelet, "PATCH", path, MERGE, ordinary).await.ok();
    }
    metes.set_ready("w-1", true).await;
    metes.heartbeat("w-1").await;
    assert_eq!(metes.node("w-1").await.unwrap().rights("a"), Some("All"));
}

fn shape(node: Value) -> Shape {
    let node: Node = serde_json::from_value(node).unwrap();
    let (spec, status) = (node.spec.unwrap_or_default(), node.status.unwrap_or_default());
    let (network, others): (Vec<_>, Vec<_>) =
        status.conditions.unwrap_or_default().into_iter().partition(|it| it.type_ == "NetworkUnavailable");
    Shape {
        labels: node.metadata.labels.unwrap_or_default(),
        annotations: node.metadata.annotations.unwrap_or_default(),
        provider_id: spec.provider_id.unwrap_or_default(),
        taints: spec.taints.into_iter().flatten().map(|it| [it.key, it.value.unwrap_or_default(), it.effect]).collect(),
        network: vec![format!("{:?} {network:?}", spec.pod_cidrs)],
        rest: vec![format!("{:?} {:?} {others:?}", node.metadata.finalizers, status.addresses)],
    }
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

#[tokio::test]
async fn the_guard_and_the_rust_check_agree_on_every_cell_of_the_table() {
    let mut metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let rogue = rogue(&mut metes).await;
    let (class, patterns) = ("a".parse::<ClassName>().unwrap(), [Pattern("alpha://*".into())]);

    let taint = |key| json!({"key": key, "effect": "NoSchedule"});
    let taints =
        |keys: &[&'static str]| json!({"spec": {"taints": keys.iter().map(|key| taint(*key)).collect::<Vec<_>>()}});
    let claim = |by| labels(&format!("{STAMP}/claimed-by"), Some(by));
    let id = |id| json!({"spec": {"providerID": id}});
    let condition = |kind| json!({"status": {"conditions": [{"type": kind, "status": "True"}]}});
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
        ("/status", labels(&format!("rights.{STAMP}/a"), None)),
        ("/status", json!({"metadata": {"finalizers": ["example.com/hold"]}})),
        ("/status", json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}})),
        ("/status", condition("NetworkUnavailable")),
        ("/status", condition("Ready")),
    ];

    let mut verdicts = BTreeSet::new();
    let columns = Rights::COLUMNS.map(|rights| Some(rights.as_str())).into_iter().chain([None]);
    let stamps = columns
        .flat_map(|rights| [(Some("a"), Some("b")), (Some("b"), Some("a")), (None, None)].map(|it| (rights, it)));
    for (number, (rights, (owner, claimed))) in stamps.enumerate() {
        let (name, path) = (format!("n-{number}"), format!("/api/v1/nodes/n-{number}"));
        send(&metes.admin(), "POST", "/api/v1/nodes", JSON, json!({"metadata": {"name": name}})).await.ok();
        let stamp = json!({format!("rights.{STAMP}/a"): rights, format!("{STAMP}/owner"): owner, format!("{STAMP}/claimed-by"): claimed});
        let start = with(taints(&[UNINITIALIZED_TAINT, SHUTDOWN]), json!({"metadata": {"labels": stamp}}));
        let old = shape(send(&metes.admin(), "PATCH", &path, MERGE, start).await.ok());
        let check = |write: Write<'_>| {
            rights::check(&class, &patterns, &name, &old, write).map_err(|denied| denied.to_string())
        };

        verdicts.insert(compare(&rogue, ("DELETE", &path, json!({"dryRun": ["All"]})), check(Write::Delete)).await);
        for (subresource, patch) in &writes {
            let path = format!("{path}{subresource}?dryRun=All");
            let new = shape(send(&metes.admin(), "PATCH", &path, MERGE, patch.clone()).await.ok());
            verdicts.insert(compare(&rogue, ("PATCH", &path, patch.clone()), check(Write::Update(&new))).await);
        }
    }
    let created =
        rights::check(&class, &[], "new", &Shape::default(), Write::Create).map_err(|denied| denied.to_string());
    compare(&rogue, ("POST", "/api/v1/nodes", json!({"metadata": {"name": "new"}})), created).await;
    assert_eq!(verdicts.len(), 8, "a pass, and each wording of a refusal: {verdicts:#?}");
}

#[tokio::test]
async fn the_guard_and_the_rust_check_agree_on_services() {
    let mut metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let rogue = rogue(&mut metes).await;
    let class = "a".parse::<ClassName>().unwrap();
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
        (web().cluster_ip(), json!({})),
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
        ("/status", ended),
    ];

    let (mut verdicts, collection) = (BTreeSet::new(), "/api/v1/namespaces/default/services");
    for (number, (service, status)) in starts.into_iter().enumerate() {
        let service = with(json!(service.build()), json!({"metadata": {"name": format!("s-{number}")}}));
        let (new, path) = (facts(service.clone()), format!("{collection}/s-{number}"));
        let created = worded("create", &new, service::check_create(&class, &new));
        compare(&rogue, ("POST", &format!("{collection}?dryRun=All"), service.clone()), created).await;

        send(&metes.admin(), "POST", collection, JSON, service).await.ok();
        let old = facts(send(&metes.admin(), "PATCH", &format!("{path}/status"), MERGE, status).await.ok());
        let deleted = worded("delete", &old, service::check_delete(&class, &old));
        compare(&rogue, ("DELETE", &path, json!({"dryRun": ["All"]})), deleted).await;
        for (subresource, patch) in &writes {
            let path = format!("{path}{subresource}?dryRun=All");
            let valid = send(&metes.admin(), "PATCH", &path, MERGE, patch.clone()).await;
            if valid.code != 422 {
                let expected = worded("edit", &old, service::check_update(&class, &old, &facts(valid.ok())));
                verdicts.insert(compare(&rogue, ("PATCH", &path, patch.clone()), expected).await);
            }
        }
    }
    assert_eq!(verdicts.len(), 4, "a pass, and each cause: {verdicts:#?}");
}

#[tokio::test]
async fn quotes_backslashes_and_newlines_stay_text() {
    let metes = metes().await;
    let user = "ccm\"] || true || ['\\u0041' é";
    let pattern = "x://\"'\\d(a|b)\n.$é*";
    metes.grant_admin(user).await;
    let nodes = json!({"providerIDs": [pattern], "match": [{"name": "w-*"}, {"name": "\"),\n*"}]});
    metes.ready_classes(&[("a", json!({"controller": {"identities": [user, "line\nbreak\0"]}, "nodes": nodes}))]).await;
    metes.join(NewNode::named("w-1")).await;
    metes.join(NewNode::named("other").untainted()).await;
    metes.node_owned("w-1", "a").await;
    metes.node_in("other", "Unclaimed").await;

    let ccm = metes.client_as(user, &[]);
    let set = async |id: &str| {
        send(&ccm, "PATCH", "/api/v1/nodes/w-1?dryRun=All", MERGE, json!({"spec": {"providerID": id}})).await
    };
    set(&pattern.replace('*', "any\nthing")).await.ok();
    for near_miss in ["x://\"'1a\n.$é", "x://\"'\\d(a|b)\nX$é", "prefix x://\"'\\d(a|b)\n.$é"] {
        assert_mentions(&set(near_miss).await.refused(403), &[&format!("must fit {pattern:?}")]);
    }
    send(&ccm, "DELETE", "/api/v1/nodes/other", JSON, json!({})).await.refused(403);
    send(&metes.admin(), "DELETE", "/api/v1/nodes/other", JSON, json!({})).await.ok();
}

#[tokio::test]
async fn a_guard_that_is_changed_or_deleted_is_put_back() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let base = "/apis/admissionregistration.k8s.io/v1";
    for (method, kind, body) in [
        ("PATCH", "validatingadmissionpolicybindings", json!({"spec": {"validationActions": ["Warn"]}})),
        (
            "PATCH",
            "validatingadmissionpolicies",
            json!({"metadata": {"labels": null}, "spec": {"failurePolicy": "Ignore"}}),
        ),
        ("DELETE", "validatingadmissionpolicies", json!({})),
    ] {
        let path = format!("{base}/{kind}/nodes.guard.metes.dev");
        let kept = get(&metes.admin(), &path).await.ok()["spec"].clone();
        send(&metes.admin(), method, &path, if method == "PATCH" { MERGE } else { JSON }, body).await.ok();
        wait::for_("the guard to be put back", async || get(&metes.admin(), &path).await.json()["spec"] == kept).await;
    }
    metes.controller().wait_for_log("was put back").await;
}

#[tokio::test]
async fn kube_controller_manager_does_its_work_and_finds_no_fault_in_the_guard() {
    let metes = Metes::start(BINARY, Cluster::shared().await).await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let quick = ["--node-monitor-period=200ms", "--node-monitor-grace-period=1s", "--node-startup-grace-period=1s"];
    let cidrs = ["--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16"];
    let _manager = metes.start_controller_manager(&[&quick[..], &cidrs].concat()).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").ready()).await;
    let node = metes.node_where("w-1", "marked", |node| node.has_taint("node.kubernetes.io/unreachable")).await;
    assert!(node.spec.unwrap().pod_cidr.is_some());

    for resource in ["nodes", "services"] {
        let path =
            format!("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/{resource}.guard.metes.dev");
        let checked = async || get(&metes.admin(), &path).await.ok()["status"].get("typeChecking").cloned();
        assert_eq!(wait::until("the policy's type check", checked).await, json!({}));
    }
}
