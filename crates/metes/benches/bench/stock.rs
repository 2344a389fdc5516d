//! A stock CCM behind a gateway, beside the same CCM alone.

use std::{path::Path, time::Instant};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::WatchEvent};
use metes_testbed::{Cloud, Cluster, NewNode, NodeExt, identity};

use crate::{
    controller::patiently,
    fleet::{Fleet, STOCK, class_for, installed},
    load, progress,
    report::{Goal, Report, interleave, megabytes},
    sidecar::Sidecar,
};

const STARTS: usize = 3;
const JOINS: usize = 150;
const ALONE: &str = "the CCM alone";
/// The library's default, in place of the testbed's.
const FLAGS: [&str; 1] = ["--node-monitor-period=5s"];

/// The peak once it has its caches and has looked up every Node that it sees. Alone it does no harm here, since every
/// Node is Ready and every Service has a `loadBalancerClass`.
pub(crate) async fn memory(Fleet { cloud, metes, binary, nodes }: &Fleet, report: &mut Report) {
    progress("starting a stock CCM");
    let direct = metes.kubeconfig_as(&identity(STOCK), &[]);
    let start = async |who: usize| {
        let gateway = if who == 0 { Some(Sidecar::start(binary, metes, STOCK).await) } else { None };
        let calls = cloud.calls().await.len() + [nodes / 10, *nodes][who];
        let ccm = cloud.run_ccm(gateway.as_ref().map_or(&direct, |it| &it.kubeconfig), &[FLAGS[0], "--v=2"]);
        for kind in ["Node", "Service"] {
            ccm.wait_for_log(&format!(r#""Caches populated" type="*v1.{kind}""#)).await;
        }
        patiently("the CCM to look up its Nodes", async || cloud.calls().await.len() >= calls).await;
        megabytes(ccm.peak_rss_kib() + gateway.map_or(0, |it| it.process.peak_rss_kib()))
    };
    let [own, peer] = interleave(STARTS, start).await;
    let what = format!("Stock CCM and gateway, memory, owning {} of {nodes} Nodes", nodes / 10);
    report.samples(&what, "MB", &own, Some((ALONE, &peer)), Goal::Times(0.6));
}

/// From the create to the event that shows the Node initialized. The peer has a cluster of its own, without metes.
pub(crate) async fn joins(binary: &Path, report: &mut Report) {
    progress(&format!("joining {JOINS} Nodes to a stock CCM"));
    let (mut metes, plain) = tokio::join!(installed(binary), Cluster::fresh());
    metes.start_controller(&[]).await;
    metes.ready_classes(&[(STOCK, class_for("alpha"))]).await;
    plain.grant_ccm(&identity(STOCK)).await;
    let gateway = Sidecar::start(binary, &metes, STOCK).await;

    let mut sides = Vec::new();
    for (cluster, kubeconfig) in [(&*metes, &gateway.kubeconfig), (&plain, &plain.kubeconfig_as(&identity(STOCK), &[]))]
    {
        let cloud = Cloud::start(cluster, "alpha", STOCK).await;
        let ccm = cloud.run_ccm(kubeconfig, &FLAGS);
        let events = Api::<Node>::all(cluster.admin()).watch(&Default::default(), "0").await.unwrap().boxed();
        sides.push((cluster.admin(), cloud, events, ccm));
    }
    let mut number = 0;
    let mut join = async |who: usize| {
        let (admin, cloud, events, _) = &mut sides[who];
        number += 1;
        let name = format!("node-{number}");
        let node = NewNode::named(&name).provider_id(cloud.add_machine(&name).await.provider_id).realistic().ready();
        let node = serde_json::to_vec(&node.build()).unwrap();
        let began = Instant::now();
        load::create(admin, "/api/v1/nodes", node).await;
        loop {
            let event = events.try_next().await.unwrap().expect("the watch has ended");
            if matches!(event, WatchEvent::Modified(node) if node.name_any() == name && node.is_initialized()) {
                return began.elapsed().as_secs_f64() * 1e3;
            }
        }
    };
    // The first waits for the CCM to start.
    interleave::<2>(1, &mut join).await;
    let [own, peer] = interleave(JOINS, join).await;
    report.samples("Stock CCM, join to initialized", "ms", &own, Some((ALONE, &peer)), Goal::Plus(20.0));
}
