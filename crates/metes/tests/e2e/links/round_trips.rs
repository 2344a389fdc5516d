//! A gateway checks a write against its last copy of the object, and reads again wherever that copy could mislead it.

use kube::{Client, ResourceExt};
use metes_testbed::{Metes, NewNode, NewService, Process, ServiceExt, identity};
use serde_json::{Value, json};

use crate::support::*;

const NODE: &str = "/api/v1/nodes/w-1";
const SERVICE: &str = "/api/v1/namespaces/default/services/web";

/// Class `a` owns a Node and a Service. The controller has stopped, so they change only when the test changes them.
async fn gateway() -> (Metes, Process, Client) {
    let mut metes = metes().await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    metes.grant_admin(&identity("a")).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").realistic()).await;
    metes.create_service(NewService::named("web")).await;
    metes.node_owned("w-1", "a").await;
    metes.service_where("web", "owned", |it| it.stamp().is_some()).await;
    let (process, client) = metes.gateway("a").await;
    metes.stop_controller().await;
    (metes, process, client)
}

/// How many single Nodes and Services the API server has been asked for.
async fn reads(metes: &Metes) -> u32 {
    let of = async |resource| api_server_metric(metes, "apiserver_request_total", &[r#"verb="GET""#, resource]).await;
    of(r#"resource="nodes""#).await + of(r#"resource="services""#).await
}

async fn patch(ccm: &Client, path: &str, accept: &str, patch: Value) -> Reply {
    request(ccm, "PATCH", path, &[("content-type", STRATEGIC), ("accept", accept)], patch.to_string().into()).await
}

#[tokio::test]
async fn a_stock_ccms_writes_to_objects_that_it_has_listed_need_no_read() {
    let (metes, _gateway, ccm) = gateway().await;
    for list in ["/api/v1/nodes?limit=500", "/api/v1/services?limit=500"] {
        assert_eq!(request(&ccm, "GET", list, &[("accept", PROTOBUF)], Vec::new()).await.code, 200);
    }
    let before = reads(&metes).await;
    for (path, change) in [
        (format!("{NODE}/status"), json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]}})),
        (format!("{SERVICE}/status"), json!({"metadata": {"finalizers": [STOCK_FINALIZER]}})),
        (format!("{SERVICE}/status"), json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}})),
    ] {
        let reply = patch(&ccm, &path, PROTOBUF, change).await;
        assert_eq!(reply.code, 200, "{}", reply.text());
    }
    let node = patch(&ccm, NODE, JSON, labels("patched", Some(""))).await.ok();
    send(&ccm, "PUT", NODE, JSON, with(node, labels("put", Some("")))).await.ok();
    assert_eq!(reads(&metes).await, before);

    let (node, service) = (metes.node("w-1").await.unwrap(), metes.service("default", "web").await.unwrap());
    assert!(["patched", "put"].iter().all(|key| node.labels().contains_key(*key)));
    assert_eq!((service.address(), service.finalizers()), (Some("192.0.2.1"), &[STOCK_FINALIZER.to_owned()][..]));
}

#[tokio::test]
async fn neither_a_refusal_nor_an_answer_rests_on_a_stale_copy() {
    let (metes, _gateway, ccm) = gateway().await;

    // Against the copy, this patch would change a label that only an administrator may set. It no longer does.
    get(&ccm, NODE).await.ok();
    label_node(&metes, "w-1", REQUESTED_CLASS, Some("a")).await;
    patch(&ccm, NODE, JSON, labels(REQUESTED_CLASS, Some("a"))).await.ok();

    // Against the copy, this patch would change nothing. Now it would, and the gateway itself refuses it.
    label_node(&metes, "w-1", REQUESTED_CLASS, None).await;
    assert!(!is_from_guard(&patch(&ccm, NODE, JSON, labels(REQUESTED_CLASS, Some("a"))).await.refused(403)));

    // The CCM has named no version, so it must not see the conflict.
    label_node(&metes, "w-1", "other", Some("writer")).await;
    assert_eq!(patch(&ccm, NODE, JSON, labels("own", Some(""))).await.ok()["metadata"]["labels"]["other"], "writer");

    // The Node has lost its stamp.
    let lost =
        json!({format!("{STAMP}/owner"): null, format!("{STAMP}/state"): null, format!("rights.{STAMP}/a"): null});
    patch_node(&metes, "w-1", json!({"metadata": {"labels": lost}})).await;
    patch(&ccm, NODE, JSON, labels("late", Some(""))).await.refused(503);
    assert!(!metes.node("w-1").await.unwrap().labels().contains_key("late"));

    // An update would create a Service that no longer exists.
    let service = get(&ccm, SERVICE).await.ok();
    patch_service(&metes, "web", json!({"metadata": {"finalizers": null}})).await;
    services(metes.admin()).delete("web", &Default::default()).await.unwrap();
    for metadata in [json!({}), json!({"uid": null, "resourceVersion": null})] {
        send(&ccm, "PUT", SERVICE, JSON, with(service.clone(), json!({"metadata": metadata}))).await.refused(404);
    }
    assert!(metes.service("default", "web").await.is_none());
}

#[tokio::test]
async fn neither_a_dry_run_nor_a_field_that_the_copy_lacks_makes_a_write_look_needless() {
    let (metes, _gateway, ccm) = gateway().await;
    let finalizer = |name: &str| json!({"metadata": {"finalizers": [name]}});
    // A dry run's response has the stored resourceVersion, and other content.
    patch(&ccm, &format!("{SERVICE}?dryRun=All"), JSON, labels("tried", Some(""))).await.ok();
    patch(&ccm, &format!("{SERVICE}?dryRun=All"), JSON, finalizer("example.com/one")).await.ok();
    patch(&ccm, SERVICE, JSON, with(finalizer("example.com/one"), labels("tried", Some("")))).await.ok();
    let service = metes.service("default", "web").await.unwrap();
    assert!(service.labels().contains_key("tried") && service.finalizers().contains(&"example.com/one".into()));

    patch(&ccm, SERVICE, JSON, json!({"spec": {"externalIPs": ["192.0.2.7"]}})).await.ok();
    patch(&ccm, SERVICE, JSON, with(json!({"spec": {"externalIPs": null}}), finalizer("example.com/two"))).await.ok();
    assert_eq!(metes.service("default", "web").await.unwrap().spec.unwrap().external_ips, None);
}
