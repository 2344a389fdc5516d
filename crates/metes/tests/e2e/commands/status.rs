//! `metes status`.

use kube::ResourceExt;
use metes_testbed::{NewNode, NodeExt, ServiceExt};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn status_shows_owners_and_what_needs_attention() {
    let mut metes = cluster_with_mixed_owners().await;
    let squeezed = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_mentions(
        &squeezed(metes.ok(&["status"]).await),
        &["a Scoped yes no 2 1", "2 Owned", "1 Unclaimed", "metes assign node/stray", "metes run --class a"],
    );
    assert_mentions(&squeezed(metes.ok(&["status", "--all"]).await), &["w-1 Owned a", "default/web Unclaimed -"]);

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
