//! `metes explain`.

use metes_testbed::{NewNode, NewService, NodeExt, ServiceExt};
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
    let losers = [
        "b: it does not allow this providerID",
        "low: its rules match, but its priority of 0",
        "talos: its rules do not match",
    ];
    assert_mentions(&text, &[&losers[..], &["providerID: \"alpha://1\"", "Next: metes assign node/w-1"]].concat());
    assert!(!text.contains('\x1b'));
    assert_mentions(
        &metes.ok(&["explain", "service/default/web"]).await,
        &["is Owned", "Step 1", "load balancer: b", "a: its rules do not"],
    );
}
