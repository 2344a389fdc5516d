//! `metes explain`.

use metes_testbed::{NewNode, NewService};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn explain_gives_the_step_the_losers_and_the_duties() {
    let metes = metes().await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.create_service(NewService::named("web")).await;
    let delegating = json!({"priority": 1, "nodes": {"delegations": [{"duty": "Initialize", "className": "talos"}]}});
    let default = json!({"services": {"default": true}});
    let classes = [
        ("talos", json!({})),
        ("a", with(class_for("alpha"), delegating)),
        ("low", class_for("alpha")),
        ("b", with(class_for("beta"), default)),
    ];
    metes.ready_classes(&classes).await;

    let node: Value = serde_json::from_str(&metes.ok(&["explain", "node/w-1", "-o", "json"]).await).unwrap();
    assert_eq!((&node["step"], &node["owner"], &node["stamped"]), (&json!(7), &json!("a"), &json!(true)));
    assert_eq!((&node["duties"]["initialize"], &node["duties"]["lifecycle"]), (&json!(["talos"]), &json!(["a"])));
    let text = metes.ok(&["explain", "node/w-1"]).await;
    let loser = |class: &str| node["otherClasses"][class].as_str().unwrap().to_owned();
    let losers = ["b", "low", "talos"].map(loser);
    assert_mentions(&losers[0], &["spec.nodes.providerIDs"]);
    assert_mentions(&losers[1], &["priority", "0"]);
    assert_all_differ(&losers);
    assert_mentions(&text, &[&as_strs(&losers)[..], &["alpha://1", "alpha://*"]].concat());
    assert!(!text.contains('\x1b'));
    let service = json_output(&metes, &["explain", "service/default/web"]).await;
    assert_eq!((&service["state"], &service["step"]), (&json!("Owned"), &json!(1)));
    assert_eq!(service["duties"]["load balancer"], json!(["b"]));
    let text = metes.ok(&["explain", "service/default/web"]).await;
    assert_mentions(&text, &["Owned", service["otherClasses"]["a"].as_str().unwrap()]);
}

#[tokio::test]
async fn explain_says_how_a_settled_owner_was_chosen_and_what_is_in_the_way() {
    let world = world::World::start().await;
    let metes = &world.metes;
    let explain = async |words: &[&str]| json_output(metes, &[&["explain"], words].concat()).await;
    let (settled, rack) = (explain(&["node", "aws-1"]).await, explain(&["no/rack-1"]).await);
    assert_mentions(&settled["chosenBy"].to_string(), &["alpha://*", "spec.nodes.providerIDs"]);
    assert_mentions(&rack["chosenBy"].to_string(), &["spec.nodes.match[0]", "rack-*"]);
    let web = explain(&["svc/web", "-n", "default"]).await;
    assert_mentions(&web["chosenBy"].to_string(), &["metes.dev/class=aws"]);
    assert_eq!((&web["backends"], &web["findings"]), (&json!(["aws-1"]), &json!([])));
    assert!([&settled, &rack, &web].iter().all(|it| !it["next"].as_str().unwrap().contains("assign")));
    assert_mentions(&metes.fails(&["explain", "svc/web", "-n", "kube-system"]).await, &["not found"]);

    // A held deletion, with the time at which it ends.
    let strict = json!({"nodes": {"deletion": {"maxNodes": 0, "periodSeconds": 86400}}});
    metes.ready_classes(&[("aws", with(default_for("alpha"), strict))]).await;
    metes.join(NewNode::named("gone").provider_id("alpha://gone").untainted()).await;
    metes.event("Node", "gone", "DeletionHeld").await;
    let held = explain(&["node/gone"]).await;
    let end = held["waitingFor"][0].as_str().unwrap().rsplit(' ').next().unwrap().trim_end_matches('.');
    assert!(end.parse::<jiff::Timestamp>().unwrap() > jiff::Timestamp::now() + jiff::SignedDuration::from_hours(23));
    assert_eq!(held["next"], "kubectl delete node gone");
    assert_eq!(explain(&["node/aws-1"]).await["findings"], json!([]));

    // A terminating Service whose CCM fails.
    world.hetzner.set_failing(true).await;
    services(metes.admin()).delete("api", &Default::default()).await.unwrap();
    metes.event("Service", "api", "SyncLoadBalancerFailed").await;
    let text = metes.ok(&["explain", "service", "api", "--overdue-after=0s"]).await;
    assert_mentions(&text, &["terminating", STOCK_FINALIZER, "CleanupOverdue", "SyncLoadBalancerFailed"]);
    assert_mentions(explain(&["svc/api"]).await["next"].as_str().unwrap(), &["warnings"]);
    world::sh(metes, "kubectl create service clusterip held --tcp 80").await;
    patch_service(metes, "held", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    world::sh(metes, "kubectl delete service held --wait=false").await;
    metes_testbed::wait::for_("only the other tool's finalizer to remain", async || {
        explain(&["svc/held"]).await["next"].as_str().unwrap().contains("finalizers")
    })
    .await;
    label_node(metes, "gone", "metes.dev/ignore", Some("true")).await;
    assert_mentions(&metes.ok(&["explain", "svc/web"]).await, &["not backends: gone"]);

    let class = explain(&["class", "aws"]).await;
    assert_eq!((&class["services"], &class["next"]), (&json!(["default/web"]), &held["next"]));
    assert_mentions(&metes.ok(&["explain", "cloudclass/aws"]).await, &["Serving=True", "aws-1", "DeletionHeld"]);
    let status = json_output(metes, &["status", "--class=hetzner"]).await;
    assert_eq!(
        [&status["classes"], &status["nodes"], &status["attention"]].map(|it| it.as_array().unwrap().len()),
        [1, 1, 0]
    );
}
