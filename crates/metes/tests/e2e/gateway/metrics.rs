//! What a gateway and the controller count and log.

use metes_testbed::{NewNode, identity, wait};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn metrics_count_what_happened_and_json_logs_hold_no_token() {
    let metes = metes().await;
    let limits = json!({"nodes": {"deletion": {"maxNodes": 0}}});
    metes.ready_classes(&[("a", with(class_for("alpha"), limits))]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.node_owned("w-1", "a").await;
    let file = metes.dir().join("kubeconfig");
    let args = ["gateway", "--class=a", "--log-format=json", "--write-kubeconfig", file.to_str().unwrap()];
    let gateway = metes.spawn_with_health("gateway", &metes.kubeconfig_as(&identity("a"), &[]), &args);
    gateway.wait_until_ready().await;
    for args in [
        &["delete", "node", "w-1"][..],
        &["label", "node", "w-1", "metes.dev/ignore=x"],
        &["create", "token", "any", "--v=0"],
    ] {
        metes.kubectl(&[&["--kubeconfig", file.to_str().unwrap()], args].concat(), None).await;
    }

    let refusals = [
        "held_deletes_total{class=\"a\",cause=\"Budget\"} 1",
        "refusals_total{class=\"a\",reason=\"MayNotRestamp\"} 1",
    ];
    assert_mentions(
        &gateway.metrics().await,
        &[&refusals[..], &["request_duration_seconds_count{class=\"a\",method=\"DELETE\"} 1"]].concat(),
    );
    let counted = async || {
        Some(metes.controller().metrics().await)
            .filter(|text| text.contains("metes_objects{kind=\"Node\",class=\"a\",state=\"Owned\"} 1"))
    };
    assert_mentions(
        &wait::until("the Node to be counted", counted).await,
        &["metes_stamp_duration_seconds_count 1", "metes_leader 1"],
    );

    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let log = gateway.log();
    assert!(log.contains("/token") && !log.contains(kubeconfig["users"][0]["user"]["token"].as_str().unwrap()));
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["message"].is_string()))
    );
}
