//! The CloudClass API: validation, conflicts, status and deletion.

use metes_testbed::CONTROLLER_USER;
use metes_testbed::{Cloud, NewNode, NewService, NodeExt, ServiceExt, identity, wait};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn an_invalid_class_is_refused_with_the_field_and_the_reason() {
    let metes = metes().await;
    let selector = |requirement| json!({"services": {"allowedNamespaces": {"matchExpressions": [requirement]}}});
    let delegating = |to: &[&str]| json!({"nodes": {"delegations": to.iter().map(|to| json!({"duty": "Lifecycle", "className": to})).collect::<Vec<_>>()}});
    let create = async |name: &str, change| {
        let spec = with(json!({"controller": {"identities": ["u"]}}), change);
        let class =
            json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": name}, "spec": spec});
        let path = "/apis/metes.dev/v1alpha1/cloudclasses?fieldValidation=Strict&dryRun=All";
        send(&metes.admin(), "POST", path, JSON, class).await
    };
    // The control: each class below is one change away from a valid one.
    create("a", delegating(&["b"])).await.ok();
    for (name, change, expected) in [
        ("a.b", json!({}), ["metadata.name", "63"]),
        ("a", json!({"controller": null}), ["spec.controller", "Required"]),
        ("a", json!({"controller": {"identities": null}}), ["spec.controller.identities", "None"]),
        ("a", json!({"controller": {"type": "None"}}), ["spec.controller.identities", "Scoped"]),
        ("a", json!({"controller": {"type": "scoped"}}), ["spec.controller.type", "\"Scoped\""]),
        ("a", json!({"controller": {"identities": ["u", "u"]}}), ["spec.controller.identities[1]", "Duplicate"]),
        (
            "a",
            json!({"controller": {"identities": ["system:node:n"]}}),
            ["spec.controller.identities", "ServiceAccount"],
        ),
        ("a", json!({"nodes": {"providerIDs": [""]}}), ["spec.nodes.providerIDs[0]", "at least 1"]),
        ("a", json!({"nodes": {"providerIDs": vec!["x"; 17]}}), ["spec.nodes.providerIDs", "at most 16"]),
        ("a", json!({"nodes": {"providerIds": ["x"]}}), ["spec.nodes.providerIds", "unknown field"]),
        ("a", json!({"nodes": {"match": [{}]}}), ["spec.nodes.match[0]", "labelSelector"]),
        ("a", json!({"nodes": {"uninitializedTaint": "Remove"}}), ["spec.nodes.uninitializedTaint", "controller.type"]),
        ("a", json!({"nodes": {"deletion": {"maxNodes": "3"}}}), ["spec.nodes.deletion.maxNodes", "1000000"]),
        ("a", json!({"nodes": {"deletion": {"maxNodes": "101%"}}}), ["spec.nodes.deletion.maxNodes", "100%"]),
        ("a", json!({"nodes": {"deletion": {"maxNodes": -1}}}), ["spec.nodes.deletion.maxNodes", "1000000"]),
        ("a", json!({"nodes": {"deletion": {"gracePeriodSeconds": -1}}}), ["gracePeriodSeconds", "or equal to 0"]),
        ("a", json!({"nodes": {"deletion": {"periodSeconds": 0}}}), ["periodSeconds", "or equal to 1"]),
        ("a", json!({"controller": {"identities": ["system:kube-controller-manager"]}}), ["identities", "Direct"]),
        ("a", json!({"controller": {"routeCIDRs": ["10.0.0.0"]}}), ["spec.controller.routeCIDRs[0]", "cidr"]),
        ("a", delegating(&["a"]), ["spec.nodes.delegations", "Invalid value"]),
        ("a", delegating(&["b", "c"]), ["spec.nodes.delegations", "Invalid value"]),
        ("a", json!({"nodes": {"observe": {"classes": ["b*"]}}}), ["spec.nodes.observe.classes[0]", "should match"]),
        ("a", json!({"services": {"foreignNodes": "Exclude"}}), ["spec.services.foreignNodes", "Direct"]),
        ("a", json!({"services": {"loadBalancerClasses": ["metes.dev/b"]}}), ["loadBalancerClasses", "Invalid value"]),
        ("a", json!({"services": {"match": [{}]}}), ["spec.services.match[0]", "services.default"]),
        ("a", selector(json!({"key": "k", "operator": "In"})), ["matchExpressions[0].values", "NotIn"]),
        ("a", selector(json!({"key": "a b", "operator": "Exists"})), ["matchExpressions[0].key", "should match"]),
    ] {
        let reply = create(name, change).await;
        assert!(matches!(reply.code, 400 | 422), "{expected:?}: {}", reply.text());
        assert_mentions(reply.json()["message"].as_str().unwrap(), &expected);
    }
}

#[tokio::test]
async fn kubectl_shows_defaults_counts_and_docs() {
    let metes = metes().await;
    metes
        .ready_classes(&[("a", json!({"controller": {"provider": "alpha"}, "nodes": {"providerIDs": ["alpha://*"]}}))])
        .await;
    let spec = &metes.classes().get("a").await.unwrap().data["spec"];
    assert_eq!(
        spec["nodes"]["deletion"],
        json!({"gracePeriodSeconds": 120, "maxNodes": "20%", "periodSeconds": 600, "whenExhausted": "Wait"})
    );
    assert_eq!((&spec["controller"]["type"], &spec["nodes"]["discovery"]), (&json!("Scoped"), &json!("Enabled")));

    metes.join(NewNode::named("owned").provider_id("alpha://1")).await;
    for name in ["pending-1", "pending-2"] {
        metes.join(NewNode::named(name)).await;
    }
    metes.create_service(NewService::named("web").class("metes.dev/a")).await;
    let shows = async |expected: &str| {
        wait::for_(expected, async || {
            let table = kubectl(&metes, &["get", "cloudclasses"], None).await;
            let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
            words.starts_with(&format!(
                "NAME TYPE PROVIDER READY CONNECTED NODES PENDING SERVICES AGE SERVING PAUSED {expected} "
            ))
        })
        .await;
    };
    shows("a Scoped alpha True False 1 2 1").await;
    let _gateway = metes.gateway("a").await;
    shows("a Scoped alpha True True 1 2 1").await;

    let explained = wait::until("the CRD's schema to be published", async || {
        let output = metes.kubectl(&["explain", "cloudclass.spec.nodes"], None).await;
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    });
    let crd = get(&metes.admin(), "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/cloudclasses.metes.dev")
        .await
        .ok();
    let spec = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let description = spec["properties"]["nodes"]["properties"]["providerIDs"]["description"].as_str().unwrap();
    let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_mentions(&unwrapped(&explained.await), &["providerIDs", &unwrapped(description), "Enabled, Disabled"]);
}

#[tokio::test]
async fn of_two_classes_with_one_identity_the_older_keeps_working() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "older").await;
    metes.ready_classes(&[("older", class_for("alpha"))]).await;
    let ccm = metes.run("older", &cloud, &[]);
    let same = json!({"priority": 9, "controller": {"identities": [identity("older")]}});
    metes.apply_class("newer", with(class_for("alpha"), same)).await;

    assert_mentions(
        &metes.condition("newer", "Accepted", "IdentityConflict").await,
        &[&identity("older"), "ServiceAccount"],
    );
    metes.condition("newer", "Ready", "IdentityConflict").await;
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "older").await;

    // The newer class may still be another account's, so the older may not delete what it has not found itself.
    metes.join(NewNode::named("of-newer").provider_id("alpha://other")).await;
    wait_until_gateway_refuses(&ccm, "older", "MayNotDelete").await;
    cloud.remove_machine("w-1").await;
    wait::for_("the older to delete its own", async || metes.node("w-1").await.is_none()).await;

    metes.apply_class("self", json!({"controller": {"identities": [CONTROLLER_USER]}})).await;
    assert_mentions(&metes.condition("self", "Accepted", "IdentityConflict").await, &[CONTROLLER_USER]);
    join_machine(&metes, &cloud, "w-2").await;
    metes.node_initialized("w-2", "older").await;
}

#[tokio::test]
async fn editing_or_deleting_a_class_moves_nothing_and_it_works_until_it_is_empty() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", with(class_for("alpha"), json!({"services": {"default": true}})))]).await;
    let _ccm = metes.run("a", &cloud, &[]);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;
    metes.create_service(NewService::named("web")).await;
    cloud.balances("web", &["w-1"]).await;

    metes
        .ready_classes(&[
            ("a", class_for("beta")),
            ("b", with(class_for("alpha"), json!({"services": {"default": true}}))),
        ])
        .await;
    metes.classes().delete("a", &Default::default()).await.unwrap();
    metes.create_service(NewService::named("late").class("metes.dev/a")).await;
    assert_mentions(&metes.event("Service", "late", "RequestRefused").await, &[&Ineligible::Terminating.to_string()]);
    assert_eq!(metes.node("w-1").await.unwrap().rights("a"), Some("All"));
    assert_eq!(metes.service("default", "web").await.unwrap().stamp(), Some(("a", "Owned")));

    cloud.remove_machine("w-1").await;
    cloud.balances("web", &[]).await;
    metes.join(NewNode::named("foreign").untainted()).await;
    let direct = metes.client_as(&identity("a"), &[]);
    send(&direct, "DELETE", "/api/v1/nodes/foreign", JSON, json!({})).await.refused_by_guard();

    services(metes.admin()).delete("web", &Default::default()).await.unwrap();
    wait::for_("the class to go", async || metes.classes().get_opt("a").await.unwrap().is_none()).await;
    assert_eq!(cloud.load_balancers().await, []);
    let binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/metes:gateway:a";
    wait::for_("its rights to go", async || get(&metes.admin(), binding).await.code == 404).await;
}
