//! `metes status`.

use metes_testbed::NewService;
use metes_testbed::{NewNode, ServiceExt};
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
        json!({"name": "a", "type": "Scoped", "ready": true, "connected": false, "nodes": 2, "services": 1, "serving": false, "paused": false, "terminating": false})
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
async fn an_owned_service_with_no_address_after_two_minutes_is_reported_as_unserved() {
    let metes = metes().await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    for name in ["old", "young", "addressed"] {
        metes.create_service(NewService::named(name)).await;
        metes.service_where(name, "owned", |it| it.stamp() == Some(("a", "Owned"))).await;
    }
    let address = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}});
    send(&metes.admin(), "PATCH", "/api/v1/namespaces/default/services/addressed/status", MERGE, address).await.ok();
    // The time counts from the stamp, or from when the class became Ready.
    let earlier = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(2);
    let stamp = json!({"status": {"conditions": [{"type": "owner.metes.dev/a", "lastTransitionTime": earlier}]}});
    for name in ["old", "addressed"] {
        send(
            &metes.admin(),
            "PATCH",
            &format!("/api/v1/namespaces/default/services/{name}/status"),
            STRATEGIC,
            stamp.clone(),
        )
        .await
        .ok();
    }
    let ready = json!([{"op": "replace", "path": "/status/conditions/3/lastTransitionTime", "value": earlier}]);
    send(&metes.admin(), "PATCH", "/apis/metes.dev/v1alpha1/cloudclasses/a/status", JSON_PATCH, ready).await.ok();

    let status = json_output(&metes, &["status"]).await;
    let unserved: Vec<_> =
        status["attention"].as_array().unwrap().iter().filter(|it| it["reason"] == "Unserved").collect();
    assert_eq!(unserved.iter().map(|it| &it["object"]).collect::<Vec<_>>(), ["service/default/old"]);
    assert_mentions(unserved[0]["message"].as_str().unwrap(), &["metes explain service/default/old"]);
}
