//! The controller's memory, and how soon it stamps.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
};
use metes_testbed::{Metes, wait};
use serde_json::json;

use crate::{
    CLASS, node,
    report::{Report, megabytes, quantile},
};

const JOINS: u32 = 1000;
const JOIN_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) async fn stamp_everything(metes: &mut Metes, nodes: usize, report: &mut Report) {
    eprintln!("stamping them");
    let class = json!({"nodes": {"providerIDs": ["alpha://*"]}, "services": {"default": true}});
    metes.apply_class(CLASS, class).await;
    let began = Instant::now();
    metes.start_controller(&[]).await;
    let counted = async || {
        let status = metes.classes().get(CLASS).await.unwrap().data["status"].take();
        (status["nodes"] == nodes && status["services"] == 2 * nodes).then_some(())
    };
    wait::within(Duration::from_secs(3600), "everything to be stamped", counted).await;
    metes.condition(CLASS, "Ready", "Ready").await;
    report.add("Controller, first stamp of every object", "s", began.elapsed().as_secs_f64(), None, "");
    report.add("Controller, peak memory", "MB", megabytes(metes.controller().peak_rss_kib()), None, "40 MB");

    // The Events of that first stamp would otherwise compete with what is measured next.
    metes.start_controller(&[]).await;
    metes.create_node(node("caught-up")).await;
    metes.node_owned("caught-up", CLASS).await;
}

/// Times each Node from its create request to the watch event with its stamp. The peer is the event before: the Node
/// itself, which is the soonest that any controller could know of it.
pub(crate) async fn joins(metes: &Metes, report: &mut Report) {
    eprintln!("joining {JOINS} Nodes");
    let api = Api::<Node>::all(metes.admin());
    let version = api.list_metadata(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version.unwrap();
    let mut events = api.watch_metadata(&WatchParams::default(), &version).await.unwrap().boxed();

    let start = tokio::time::Instant::now();
    let join = async |number: u32| {
        let name = format!("joined-{number}");
        let node = node(&name).build();
        tokio::time::sleep_until(start + JOIN_INTERVAL * number).await;
        let sent = Instant::now();
        api.create(&Default::default(), &node).await.unwrap();
        (name, sent)
    };
    let observe = async {
        let (mut added, mut stamped) = (HashMap::new(), HashMap::new());
        while stamped.len() < JOINS as usize {
            match events.try_next().await.unwrap().expect("the watch ended") {
                WatchEvent::Added(node) => drop(added.insert(node.name_any(), Instant::now())),
                WatchEvent::Modified(node) if node.labels().values().any(|value| value == CLASS) => {
                    stamped.entry(node.name_any()).or_insert_with(Instant::now);
                }
                _ => {}
            }
        }
        (added, stamped)
    };
    let (sent, (added, stamped)) =
        tokio::join!(stream::iter(0..JOINS).map(join).buffer_unordered(64).collect::<Vec<_>>(), observe);

    let since_sent = |seen: &HashMap<String, Instant>| -> Vec<f64> {
        sent.iter().map(|(name, sent)| (seen[name] - *sent).as_secs_f64() * 1e3).collect()
    };
    for (name, fraction, goal) in [("p50", 0.5, ""), ("p99", 0.99, "100 ms")] {
        let peer = Some(("create to watch event", quantile(&since_sent(&added), fraction)));
        report.add(
            &format!("Create to stamp at 100 joins/s, {name}"),
            "ms",
            quantile(&since_sent(&stamped), fraction),
            peer,
            goal,
        );
    }
}
