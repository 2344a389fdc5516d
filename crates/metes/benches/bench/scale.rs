//! The controller and the gateway as a cluster grows.

use std::path::Path;

use futures::{StreamExt, stream};
use kube::ResourceExt;
use metes_testbed::identity;

use crate::{
    controller::restart,
    fleet::{CONCURRENCY, SAMPLE, WIDE, class_for, installed, working_node},
    gateway::lists,
    load::{self, PROTOBUF, STREAMING_LIST, Watch},
    progress,
    report::{Goal, Report, megabytes},
    sidecar::Sidecar,
    usage::cpu_seconds,
};

const LISTS: usize = 5;

/// Nodes are created with their stamps, which halves the API server's work. One class owns them all.
pub(crate) async fn grow(binary: &Path, sizes: &[usize], report: &mut Report) {
    let mut metes = installed(binary).await;
    let node = |number| working_node(number, &format!("{WIDE}://{number}"), "192.0.2.1");
    metes.start_controller(&[]).await;
    metes.ready_classes(&[(WIDE, class_for(WIDE))]).await;
    metes.create_node(node(0)).await;
    let mut stamp = metes.node_owned(SAMPLE, WIDE).await.labels().clone();
    stamp.retain(|key, _| key.contains("metes."));
    let (admin, direct) = (metes.admin(), metes.client_as(&identity(WIDE), &[]));

    let mut present = 1;
    for &size in sizes {
        progress(&format!("growing to {size} Nodes"));
        metes.stop_controller().await;
        let create = async |number| {
            let node = stamp.iter().fold(node(number), |node, (key, value)| node.label(key, value)).build();
            load::create(&admin, "/api/v1/nodes", serde_json::to_vec(&node).unwrap()).await;
        };
        stream::iter(present..size).for_each_concurrent(CONCURRENCY, create).await;
        assert!(std::mem::replace(&mut present, size) < size, "--sizes must rise");

        let seconds = restart(&mut metes, WIDE).await;
        let mut add = |what, unit, value| report.add(&format!("{size} Nodes: {what}"), unit, value, None, "");
        add("controller, start until all is checked", "s", seconds);
        add("controller, CPU for that, a Node", "µs", cpu_seconds(metes.controller().pid()) * 1e6 / size as f64);
        add("controller, peak memory", "MB", megabytes(metes.controller().peak_rss_kib()));

        let gateway = Sidecar::uncompressed(binary, &metes, WIDE).await;
        let used = cpu_seconds(gateway.process.pid());
        let [own, peer] = lists([&gateway.client, &direct], "/api/v1/nodes", PROTOBUF, LISTS).await;
        let used = cpu_seconds(gateway.process.pid()) - used;
        Watch::open(&gateway.client, STREAMING_LIST).await.events(size + 1).await;
        add("gateway, CPU for a list, a Node", "µs", used * 1e6 / (LISTS * size) as f64);
        add("gateway, peak memory", "MB", megabytes(gateway.process.peak_rss_kib()));
        report.samples(&format!("{size} Nodes: gateway, list"), "ms", &own, Some(("direct", &peer)), Goal::None);
    }
}
