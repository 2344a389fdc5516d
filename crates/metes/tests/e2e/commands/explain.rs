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
    assert_mentions(&text, &[&as_strs(&losers)[..], &["alpha://1", "metes assign node/w-1"]].concat());
    assert!(!text.contains('\x1b'));
    let service = json_output(&metes, &["explain", "service/default/web"]).await;
    assert_eq!((&service["state"], &service["step"]), (&json!("Owned"), &json!(1)));
    assert_eq!(service["duties"]["load balancer"], json!(["b"]));
    let text = metes.ok(&["explain", "service/default/web"]).await;
    assert_mentions(&text, &["Owned", service["otherClasses"]["a"].as_str().unwrap()]);
}
