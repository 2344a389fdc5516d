//! The guard, whose only judge is a real API server.

use kube::Client;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt, identity, wait};
use serde_json::{Value, json};

use crate::support::*;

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
        attempt(&rogue, write, false).await.refused_by_guard();
        // The control: the same rights under a name that no class has.
        attempt(&metes.client_as("unguarded", &[]), write, true).await.ok();
    }
    let message = attempt(&rogue, &attempts[0], false).await.refused_by_guard();
    assert_mentions(&message, &[Action::Delete.phrase(), "of-b", "All", "Lifecycle"]);
    assert!(mentions(&message.replace("of-b", ""), "b"), "it does not name the owner: {message}");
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
        assert_mentions(&set(near_miss).await.refused_by_guard(), &[&format!("{pattern:?}")]);
    }
    send(&ccm, "DELETE", "/api/v1/nodes/other", JSON, json!({})).await.refused_by_guard();
    send(&metes.admin(), "DELETE", "/api/v1/nodes/other", JSON, json!({})).await.ok();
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

/// A guard that reads its variables by type crashes such an API server within a few policies.
#[tokio::test]
#[ignore = "only an API server before 1.34 has the race; run with METES_TEST_KUBERNETES=1.30.3"]
async fn the_api_server_survives_compiling_policies_while_the_guard_judges() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.node_owned("w-1", "a").await;
    let (admin, ccm) = (metes.admin(), metes.client_as(&metes_testbed::identity("a"), &[]));

    let write = async || loop {
        send(&ccm, "PATCH", "/api/v1/nodes/w-1?dryRun=All", MERGE, json!({"metadata": {"labels": {"a": "b"}}}))
            .await
            .ok();
    };
    let compile = async {
        for name in (0..10).map(|number| format!("large{number}")) {
            let variables = (0..4000).map(|number| json!({"name": format!("{name}x{number}"), "expression": "1"}));
            let rule = json!({
                "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"],
                "resourceNames": [name],
            });
            let policy = json!({
                "matchConstraints": {"resourceRules": [rule]},
                "variables": variables.collect::<Value>(),
                "validations": [{"expression": "false"}],
            });
            let binding = json!({"policyName": name, "validationActions": ["Deny"]});
            for (kind, spec) in [("policies", policy), ("policybindings", binding)] {
                let path = format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{kind}");
                send(&admin, "POST", &path, JSON, json!({"metadata": {"name": name}, "spec": spec})).await.ok();
            }
            let (path, probe) =
                ("/api/v1/namespaces/default/configmaps?dryRun=All", json!({"metadata": {"name": name}}));
            wait::for_("it to be compiled", async || send(&admin, "POST", path, JSON, probe.clone()).await.code == 422)
                .await;
        }
    };
    tokio::select! {
        () = compile => {}
        _ = futures::future::join3(write(), write(), write()) => {}
    }
}

#[tokio::test]
async fn a_node_field_that_the_guard_does_not_name_needs_the_right_to_describe() {
    let metes = metes().await;
    split_duties(&metes).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").realistic()).await;
    metes.node_owned("w-1", "a").await;
    let write = async |class: &str, subresource: &str, patch: &Value| {
        let path = format!("/api/v1/nodes/w-1{subresource}?dryRun=All");
        send(&metes.client_as(&identity(class), &[]), "PATCH", &path, MERGE, patch.clone()).await
    };
    for (subresource, patch) in [
        ("/status", json!({"status": {"phase": "Terminated"}})),
        ("/status", json!({"status": {"images": null}})),
        ("/status", json!({"status": {"nodeInfo": {"kubeletVersion": "v0"}}})),
        ("", json!({"metadata": {"generateName": "w-"}})),
        ("", json!({"spec": {"unschedulable": true}})),
    ] {
        write("starter", subresource, &patch).await.ok();
        for class in ["a", "checker"] {
            assert_mentions(
                &write(class, subresource, &patch).await.refused_by_guard(),
                &[Action::Describe.phrase(), &Action::Describe.needs()],
            );
        }
    }
}

#[tokio::test]
async fn a_ccm_may_drop_the_stamp_condition_but_not_add_or_change_it() {
    let mut metes = metes().await;
    let shared = "system:serviceaccount:kube-system:node-controller";
    let controller = json!({"controller": {"type": "Direct", "identities": [identity("a"), shared]}});
    metes.ready_classes(&[("a", with(class_for("alpha"), controller))]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.node_owned("w-1", "a").await;
    metes.grant_admin(shared).await;
    let ccms = [rogue(&mut metes).await, metes.client_as(shared, &[])];

    let (path, dry_run) = ("/api/v1/nodes/w-1/status", "/api/v1/nodes/w-1/status?dryRun=All");
    let condition =
        |kind, message| json!({"status": {"conditions": [{"type": kind, "status": "True", "message": message}]}});
    let no_conditions = json!({"status": {"conditions": null}});
    for stored in [no_conditions.clone(), condition("metes.dev/Stamp", "signed")] {
        send(&metes.admin(), "PATCH", path, MERGE, stored).await.ok();
        for ccm in &ccms {
            let forged = send(ccm, "PATCH", dry_run, STRATEGIC, condition("metes.dev/Stamp", "forged")).await;
            assert_mentions(&forged.refused_by_guard(), &[Action::Restamp.phrase()]);
            send(ccm, "PATCH", dry_run, STRATEGIC, condition("VendorHealthy", "")).await.ok();
            send(ccm, "PATCH", dry_run, MERGE, no_conditions.clone()).await.ok();
        }
    }
}
