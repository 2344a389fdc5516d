//! Large responses, and many at once.

use std::time::{Duration, Instant};

use futures::{StreamExt, future::join_all, stream};
use http_body_util::BodyExt;
use metes_testbed::{Metes, NewNode, identity};
use serde_json::Value;

use super::wire::{Speed, Wire};
use crate::support::*;

/// Enough for a list to pass the 128 KiB from which the API server compresses it.
const NODES: usize = 40;

async fn cluster_with_nodes() -> Metes {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let create = async |number| {
        let name = format!("w-{number}");
        metes.create_node(NewNode::named(&name).provider_id(format!("alpha://{number}")).realistic()).await;
        metes.node_owned(&name, "a").await;
    };
    stream::iter(0..NODES).for_each_concurrent(8, create).await;
    metes
}

/// Runs `metes status` over `wire`, and checks that it has found every Node.
async fn status(metes: &Metes, wire: &Wire, extra: &[&str]) {
    let kubeconfig = wire.kubeconfig_as(metes, "admin", &["system:masters"]);
    let args = [&["status", "-o", "json", "--kubeconfig", kubeconfig.to_str().unwrap()], extra].concat();
    let report: Value = serde_json::from_str(&metes.ok(&args).await).unwrap();
    assert_eq!(report["nodes"].as_array().unwrap().len(), NODES);
}

#[tokio::test]
async fn a_list_that_takes_longer_than_every_timeout_arrives_as_long_as_it_moves() {
    let metes = cluster_with_nodes().await;
    let size = get(&metes.admin(), "/api/v1/nodes").await.body.len();
    let speed = Speed { round_trip: Duration::from_millis(80), bits_per_second: Some(8.0 * size as f64 / 11.0) };
    let wire = Wire::start(&metes, speed).await;
    let began = Instant::now();
    status(&metes, &wire, &["--disable-compression"]).await;
    assert!(began.elapsed() > Duration::from_secs(11), "the link was too fast to show anything");
    assert!(wire.bytes() < 2 * size, "the list was sent twice");
}

#[tokio::test]
async fn commands_and_gateways_ask_for_compression() {
    let metes = cluster_with_nodes().await;
    let wire = Wire::start(&metes, Speed::default()).await;
    let direct = get(&metes.admin(), "/api/v1/nodes").await.body.len();
    status(&metes, &wire, &["--disable-compression"]).await;
    let plain = wire.bytes();
    status(&metes, &wire, &[]).await;
    let compressed = wire.bytes() - plain;
    assert!(compressed + direct * 2 / 3 < plain, "{compressed} of {plain} bytes, and the Nodes have {direct}");

    let gateway = metes.spawn_gateway("a", &wire.kubeconfig_as(&metes, &identity("a"), &[]));
    gateway.wait_until_ready().await;
    let ccm = metes.gateway_client("a").await;
    for format in [JSON, PROTOBUF] {
        let before = wire.bytes();
        let list = request(&ccm, "GET", "/api/v1/nodes", &[("accept", format)], Vec::new()).await;
        assert!(wire.bytes() - before < list.body.len() / 3, "{format}");
        assert_eq!((list.headers.get("content-encoding"), list.text().matches("alpha://").count()), (None, NODES));
    }

    // From Kubernetes 1.37, a streaming list is compressed too, and each later event is a gzip member of its own.
    if metes.streams_lists().await {
        let query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
        let watch = http::Request::get(format!("/api/v1/nodes?{query}")).body(Vec::new().into()).unwrap();
        let (mut events, mut text) = (ccm.send(watch).await.unwrap().into_body(), Vec::new());
        for awaited in ["initial-events-end", "first-change", "second-change"] {
            while !String::from_utf8_lossy(&text).contains(awaited) {
                let frame = tokio::time::timeout(Duration::from_secs(60), events.frame()).await.expect(awaited);
                text.extend(frame.unwrap().unwrap().into_data().unwrap());
            }
            let next = if awaited == "first-change" { "second-change" } else { "first-change" };
            label_node(&metes, "w-0", "example.com/change", Some(next)).await;
        }
    }
}

/// The API server allows 100 streams on one HTTP/2 connection.
#[tokio::test]
async fn a_ccm_may_keep_more_watches_open_than_one_connection_carries() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let (_gateway, ccm) = metes.gateway("a").await;
    let watch = || http::Request::get("/api/v1/nodes?watch=true").body(Vec::new().into()).unwrap();
    let opening = tokio::time::timeout(Duration::from_secs(60), join_all((0..110).map(|_| ccm.send(watch()))));
    let watches = opening.await.expect("some watches never began");
    assert!(watches.iter().all(|watch| watch.as_ref().unwrap().status().is_success()));
    get(&ccm, "/api/v1/nodes").await.ok();
}
