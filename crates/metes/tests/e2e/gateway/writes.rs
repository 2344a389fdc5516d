//! Every form of write, through a gateway.

use kube::{Client, ResourceExt};
use metes_testbed::{Metes, NewNode, NewService, NodeExt, Process, ServiceExt, UNINITIALIZED_TAINT, identity, wait};
use serde_json::{Value, json};

use crate::support::*;

const SERVICES: &str = "/api/v1/namespaces/default/services";

/// Classes `a` and `b`, and `a`'s gateway. Its CCM is cluster-admin, so that RBAC hides no fault.
async fn gateway() -> (Metes, Process, Client) {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha")), ("b", class_for("beta"))]).await;
    metes.grant_admin(&identity("a")).await;
    let (process, client) = metes.gateway("a").await;
    (metes, process, client)
}

/// Writes `change`, a merge patch, in this form to the object at `path`.
async fn write(ccm: &Client, form: &str, path: &str, change: Value) -> Reply {
    let seen = get(ccm, path).await.json();
    let wanted = with(seen.clone(), change.clone());
    match form {
        "PUT" => send(ccm, "PUT", path, JSON, wanted).await,
        JSON_PATCH => send(ccm, "PATCH", path, form, json!(json_patch::diff(&seen, &wanted))).await,
        APPLY => {
            let object =
                json!({"apiVersion": "v1", "kind": seen["kind"], "metadata": {"name": seen["metadata"]["name"]}});
            send(ccm, "PATCH", &format!("{path}?fieldManager=ccm&force=true"), form, with(object, change)).await
        }
        _ => send(ccm, "PATCH", path, form, change).await,
    }
}

const FORMS: [&str; 5] = ["PUT", MERGE, STRATEGIC, JSON_PATCH, APPLY];

/// Trap 11: a write echoes the mask.
#[tokio::test]
async fn every_form_makes_the_claim_and_stores_no_mask() {
    let (metes, _gateway, ccm) = gateway().await;
    for (number, form) in FORMS.into_iter().enumerate() {
        let (name, path) = (format!("w-{number}"), format!("/api/v1/nodes/w-{number}"));
        let stored_label = (number % 2 == 0).then_some("false");
        metes.join(stored_label.iter().fold(NewNode::named(&name), |node, value| node.label(EXCLUDED, *value))).await;
        metes.node_in(&name, "Pending").await;
        let mask = get(&ccm, &path).await.ok()["metadata"]["labels"][EXCLUDED].clone();
        assert!(mask.is_string() && mask != "false");

        let refused = write(&ccm, form, &path, json!({"spec": {"providerID": "beta://1"}})).await.refused(403);
        assert_mentions(&refused, &["alpha://*"]);
        write(&ccm, form, &path, json!({"metadata": {"labels": {"early": "label"}}})).await.ok();
        assert_eq!(metes.node(&name).await.unwrap().stamp("claimed-by"), None);

        let initialized =
            json!({"metadata": {"labels": {EXCLUDED: mask}}, "spec": {"providerID": "alpha://1", "taints": []}});
        let answer = write(&ccm, form, &path, initialized.clone()).await.ok();
        assert_eq!(answer["metadata"]["labels"][EXCLUDED], mask, "{form}: it has no address yet");
        metes.node_owned(&name, "a").await;
        write(&ccm, form, &path, initialized).await.ok();

        let node = metes.node(&name).await.unwrap();
        assert_eq!(node.labels().get(EXCLUDED).map(String::as_str), stored_label, "{form}");
        assert_eq!((node.stamp("claimed-by"), node.has_taint(UNINITIALIZED_TAINT)), (Some("a"), false), "{form}");
        let restamp = json!({"metadata": {"labels": {REQUESTED_CLASS: "b"}}});
        assert_mentions(&write(&ccm, form, &path, restamp).await.refused(403), &[Action::Restamp.phrase()]);
    }
}

/// Trap 8: the loser of a claim still sees the Node for a moment, and writes again.
#[tokio::test]
async fn a_second_claim_and_a_stale_version_are_refused() {
    let (mut metes, _gateway, a) = gateway().await;
    let (_other, b) = metes.gateway("b").await;
    metes.join(NewNode::named("w-1")).await;
    metes.node_in("w-1", "Pending").await;
    metes.stop_controller().await;
    let path = "/api/v1/nodes/w-1";
    let stale = get(&b, path).await.ok();

    write(&a, MERGE, path, json!({"spec": {"taints": null}})).await.ok();
    send(&b, "PUT", path, JSON, with(stale, json!({"spec": {"providerID": "beta://1"}}))).await.refused(409);
    assert_mentions(
        &write(&b, "PUT", path, json!({"spec": {"providerID": "beta://1"}})).await.refused(403),
        &[Action::Initialize.phrase(), &Action::Initialize.needs()],
    );
    write(
        &b,
        STRATEGIC,
        &format!("{path}/status"),
        json!({"status": {"addresses": [{"type": "Hostname", "address": "b"}]}}),
    )
    .await
    .refused(403);
}

#[tokio::test]
async fn writes_that_name_no_version_do_not_conflict() {
    let (metes, _gateway, ccm) = gateway().await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.node_owned("w-1", "a").await;
    let label = async |number: usize| {
        send(
            &ccm,
            "PATCH",
            "/api/v1/nodes/w-1",
            STRATEGIC,
            json!({"metadata": {"labels": {format!("l-{number}"): ""}}}),
        )
        .await
        .ok()
    };
    futures::future::join_all((0..6).map(label)).await;
    assert_eq!(metes.node("w-1").await.unwrap().labels().keys().filter(|key| key.starts_with("l-")).count(), 6);
}

#[tokio::test]
async fn every_form_carries_a_service_from_its_finalizer_to_the_end_of_cleanup() {
    let (mut metes, _gateway, ccm) = gateway().await;
    for number in 0..FORMS.len() {
        let name = format!("s-{number}");
        metes.create_service(NewService::named(&name).class("metes.dev/a")).await;
        metes.service_where(&name, "owned", |it| it.stamp().is_some()).await;
    }
    metes.stop_controller().await;

    for (number, form) in FORMS.into_iter().enumerate() {
        let (name, path) = (format!("s-{number}"), format!("{SERVICES}/s-{number}"));
        let stored = async || metes.service("default", &name).await.unwrap();
        let added = json!({"metadata": {"finalizers": [STOCK_FINALIZER], "annotations": {"id": "1"}}});
        let answer = write(&ccm, form, &path, added).await.ok();
        assert_eq!(
            (&answer["metadata"]["finalizers"], &answer["spec"]["loadBalancerClass"]),
            (&json!([STOCK_FINALIZER]), &Value::Null)
        );
        let service = stored().await;
        assert_eq!(
            (service.finalizers(), &*service.annotations()["id"]),
            (&["metes.dev/cleanup".to_owned()][..], "1"),
            "{form}"
        );
        assert_eq!(service.spec.unwrap().load_balancer_class.as_deref(), Some("metes.dev/a"));

        if form != APPLY {
            patch_service(
                &metes,
                &name,
                json!({"metadata": {"finalizers": ["metes.dev/cleanup", "vendor.example/old"]}}),
            )
            .await;
            let only_stock =
                json!({"finalizers": [STOCK_FINALIZER], "$deleteFromPrimitiveList/finalizers": ["vendor.example/old"]});
            let only_stock = if form == STRATEGIC { only_stock } else { json!({"finalizers": [STOCK_FINALIZER]}) };
            write(&ccm, form, &path, json!({"metadata": only_stock})).await.ok();
            assert_eq!(stored().await.finalizers(), ["metes.dev/cleanup"], "{form}: a vendor's own from before metes");
        }

        let removed = json!({"metadata": {"finalizers": null}});
        write(&ccm, form, &path, removed.clone()).await.refused(409);
        let retyped = json!({"metadata": {"finalizers": [STOCK_FINALIZER]}, "spec": {"type": "NodePort"}});
        assert_mentions(&write(&ccm, form, &path, retyped).await.refused(403), &[&name, "loadBalancerClass"]);

        // Trap 12: clearing the list must not drop a finalizer that came later.
        let released = json!({"metadata": {"finalizers": ["metes.dev/cleanup", "example.com/hold"]}, "spec": {"type": "ClusterIP"}});
        patch_service(&metes, &name, released).await;
        write(&ccm, form, &path, removed).await.ok();
        let service = stored().await;
        assert_eq!((service.finalizers(), service.stamp()), (&["example.com/hold".to_owned()][..], None), "{form}");
    }
}

#[tokio::test]
async fn cleanup_ends_in_one_write_and_a_releasing_view_is_never_stored() {
    let (mut metes, _gateway, ccm) = gateway().await;
    metes.create_service(NewService::named("web").label("metes.dev/class", "a")).await;
    metes.service_where("web", "owned", |it| it.stamp().is_some()).await;
    let (path, status) = (format!("{SERVICES}/web"), format!("{SERVICES}/web/status"));
    let served = json!({"metadata": {"finalizers": [STOCK_FINALIZER]}, "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}});
    write(&ccm, STRATEGIC, &status, served).await.ok();
    patch_service(&metes, "web", json!({"metadata": {"labels": {"metes.dev/class": "b"}}})).await;
    metes.service_where("web", "releasing", |it| it.stamp() == Some(("a", "Releasing"))).await;
    metes.stop_controller().await;

    for form in FORMS {
        let echo = json!({"metadata": {"annotations": {"form": form}}, "spec": {"type": "ClusterIP"}});
        assert_eq!(write(&ccm, form, &path, echo).await.ok()["spec"]["type"], "ClusterIP");
        let service = metes.service("default", "web").await.unwrap();
        assert_eq!((service.service_type(), &*service.annotations()["form"]), ("LoadBalancer", form));
    }

    let earlier = metes.writes().len();
    write(&ccm, STRATEGIC, &status, json!({"metadata": {"finalizers": null}})).await.ok();
    write(&ccm, STRATEGIC, &status, json!({"status": {"loadBalancer": {"ingress": null}}})).await.ok();
    let service = metes.service("default", "web").await.unwrap();
    assert_eq!((service.finalizers().len(), service.address(), service.stamp()), (0, None, Some(("a", "CleanedUp"))));
    let made = async || metes.writes()[earlier..].iter().filter(|write| write.resource == "services").count();
    assert_eq!(wait::until("the audit log", async || Some(made().await).filter(|count| *count > 0)).await, 1);

    for form in FORMS {
        let refused =
            write(&ccm, form, &status, json!({"metadata": {"finalizers": [STOCK_FINALIZER]}})).await.refused(403);
        assert_mentions(&refused, &["default/web"]);
    }
}

#[tokio::test]
async fn a_service_that_the_ccm_creates_is_its_own_and_a_node_is_refused() {
    let (metes, _gateway, ccm) = gateway().await;
    send(&ccm, "POST", SERVICES, JSON, json!(NewService::named("posted").build())).await.ok();
    let yaml = "apiVersion: v1\r\nkind: Service\r\nmetadata: {name: applied}\r\nspec: {type: LoadBalancer, ports: [{port: 80}]}\r\n";
    for _ in 0..2 {
        request(
            &ccm,
            "PATCH",
            &format!("{SERVICES}/applied?fieldManager=ccm"),
            &[("content-type", APPLY)],
            yaml.into(),
        )
        .await
        .ok();
    }
    for name in ["posted", "applied"] {
        let service = metes.service_where(name, "owned", |it| it.stamp() == Some(("a", "Owned"))).await;
        assert_eq!(service.labels()["metes.dev/class"], "a");
    }
    send(&ccm, "POST", SERVICES, JSON, json!(NewService::named("gift").class("metes.dev/b").build()))
        .await
        .refused(403);
    assert_mentions(
        &send(&ccm, "POST", "/api/v1/nodes", JSON, json!(NewNode::named("new").build())).await.refused(403),
        &[Action::Create.phrase()],
    );
}

#[tokio::test]
async fn delete_and_deletecollection_reach_only_the_classes_own() {
    let (metes, _gateway, ccm) = gateway().await;
    for (name, id, class) in [("a-1", "alpha://1", "a"), ("a-2", "alpha://2", "a"), ("b-1", "beta://1", "b")] {
        metes.join(NewNode::named(name).provider_id(id).label("name", name)).await;
        metes.create_service(NewService::named(name).class(format!("metes.dev/{class}")).label("test", "")).await;
        metes.node_owned(name, class).await;
        metes.service_where(name, "owned", |it| it.stamp().is_some()).await;
    }
    let delete = async |path: &str| request(&ccm, "DELETE", path, &[], Vec::new()).await;
    delete("/api/v1/nodes?limit=1").await.refused(400);
    delete("/api/v1/nodes?uid=an-earlier-one").await.refused(409);
    let nodes = async || metes.nodes().await.iter().map(ResourceExt::name_any).collect::<Vec<_>>();

    delete("/api/v1/nodes/b-1").await.refused(404);
    delete(&format!("{SERVICES}/b-1")).await.refused(403);
    delete("/api/v1/nodes?labelSelector=name!%3Da-2").await.ok();
    assert_eq!(nodes().await, ["a-2", "b-1"]);
    delete("/api/v1/nodes").await.ok();
    assert_eq!(nodes().await, ["b-1"]);

    delete(&format!("{SERVICES}?labelSelector=test")).await.ok();
    let left = services(metes.admin()).list(&kube::api::ListParams::default().labels("test")).await.unwrap();
    assert_eq!(left.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["b-1"]);
}

#[tokio::test]
async fn a_bad_body_gets_a_status_and_the_gateway_goes_on() {
    let (metes, gateway, ccm) = gateway().await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    let node = metes.node_owned("w-1", "a").await;
    let doubling: Vec<_> =
        (0..40).map(|n| json!({"op": "copy", "from": "/status", "path": format!("/status/{n}")})).collect();
    let laughs =
        (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    for (method, content_type, body, code) in [
        ("PUT", JSON, b"{\"metadata\":".to_vec(), 400),
        ("PUT", JSON, b"[]".to_vec(), 400),
        ("PUT", JSON, b"{\"metadata\": {\"labels\": 7}}".to_vec(), 400),
        ("PUT", JSON, "[".repeat(100_000).into(), 400),
        ("PUT", PROTOBUF, b"k8s\0\x12\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01".to_vec(), 400),
        ("PUT", PROTOBUF, Vec::new(), 400),
        ("PUT", "application/cbor", b"\xa0".to_vec(), 415),
        ("PUT", JSON, vec![b' '; (3 << 20) + 1], 413),
        ("PATCH", STRATEGIC, b"{\"spec\": {\"taints\": [1]}}".to_vec(), 400),
        ("PATCH", JSON_PATCH, b"{}".to_vec(), 400),
        ("PATCH", JSON_PATCH, b"[{\"op\": \"remove\", \"path\": \"/absent\"}]".to_vec(), 422),
        ("PATCH", JSON_PATCH, json!(doubling).to_string().into(), 413),
        ("PATCH", APPLY, laughs.into(), 400),
        ("PATCH", JSON, b"{}".to_vec(), 415),
        ("DELETE", JSON, b"\xff".to_vec(), 400),
    ] {
        let refusals = async || gateway.metric("metes_gateway_refusals_total").await.unwrap_or(0);
        let before = refusals().await;
        request(&ccm, method, "/api/v1/nodes/w-1", &[("content-type", content_type)], body).await.refused(code);
        assert_eq!(refusals().await, before + 1, "the gateway passed a bad {content_type} body on to the API server");
    }
    assert_eq!(
        get(&ccm, "/api/v1/nodes/w-1").await.ok()["metadata"]["resourceVersion"],
        node.resource_version().unwrap()
    );
    // What RFC 6902 refuses and the API server takes.
    let lenient = json!([
        {"op": "test", "path": "/metadata/labels/absent", "value": null},
        {"op": "replace", "path": "/metadata/labels/absent", "value": "set"},
    ]);
    for client in [&metes.admin(), &ccm] {
        let patched = send(client, "PATCH", "/api/v1/nodes/w-1?dryRun=All", JSON_PATCH, lenient.clone()).await.ok();
        assert_eq!(patched["metadata"]["labels"]["absent"], "set");
    }
}

#[tokio::test]
async fn a_token_for_another_audience_is_a_real_one() {
    let (metes, _gateway, ccm) = gateway().await;
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    send(&metes.admin(), "POST", accounts, JSON, json!({"metadata": {"name": "workload"}})).await;
    let token =
        async |spec| send(&ccm, "POST", &format!("{accounts}/workload/token"), JSON, json!({"spec": spec})).await.ok();
    let stand_in = metes.client_with_token(token(json!({})).await["status"]["token"].as_str().unwrap());
    assert_eq!(get(&stand_in, "/api").await.code, 401);
    assert!(token(json!({"audiences": ["sts"]})).await["status"]["token"].as_str().unwrap().starts_with("eyJ"));
}
