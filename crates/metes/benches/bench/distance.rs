//! metes at the far end of a slow link.

use std::{path::Path, process::Command, time::Duration};

use futures::{StreamExt, stream};
use metes_testbed::{Cloud, Metes, Process, identity};

use crate::{
    controller::patiently,
    fleet::{CONCURRENCY, STOCK, class_for, installed, working_node},
    load::{self, milliseconds},
    progress,
    report::{Goal, Report, interleave},
    sidecar::Sidecar,
    wire::{Speed, Wire},
};

pub(crate) const NODES: usize = 2000;
const ROUND_TRIP: Duration = Duration::from_millis(80);
const ROUNDS: usize = 3;
const PATCHES: usize = 30;

/// A cluster whose Nodes all belong to one stock CCM.
pub(crate) struct OneCloud {
    cloud: Cloud,
    metes: Metes,
    nodes: usize,
}

impl OneCloud {
    pub(crate) async fn create(binary: &Path, nodes: usize) -> Self {
        progress(&format!("creating {nodes} Nodes of one class"));
        let mut metes = installed(binary).await;
        let (cloud, admin) = (Cloud::start(&metes, "alpha", STOCK).await, metes.admin());
        let create = async |number: usize| {
            let machine = cloud.add_machine(&format!("node-{number}")).await;
            let node = working_node(number, &machine.provider_id, &machine.address).build();
            load::create(&admin, "/api/v1/nodes", serde_json::to_vec(&node).unwrap()).await;
        };
        stream::iter(0..nodes).for_each_concurrent(CONCURRENCY, create).await;
        metes.start_controller(&[]).await;
        metes.apply_class(STOCK, class_for("alpha")).await;
        let owned = async || metes.classes().get(STOCK).await.unwrap().data["status"]["nodes"] == nodes;
        patiently("every Node to be stamped", owned).await;
        metes.condition(STOCK, "Ready", "Ready").await;
        Self { cloud, metes, nodes }
    }

    /// The bytes on the link from the start of the gateway, if any, until the CCM has filled its caches.
    pub(crate) async fn bytes_for_a_start(&self, binary: &Path, report: &mut Report) {
        progress("counting the bytes of a stock CCM's start");
        let Self { cloud, metes, nodes } = self;
        // Before 1.37, the API server compresses only plain lists.
        let minor = metes.admin().apiserver_version().await.unwrap().minor;
        let streams = minor.trim_end_matches('+').parse::<u32>().unwrap() >= 37;
        let start = async |who: usize| {
            let wire = Wire::start(metes, Speed::default()).await;
            let direct = wire.kubeconfig_as(metes, &identity(STOCK), &[]);
            let gateway =
                if who == 0 { Some(Sidecar::with_kubeconfig(binary, metes, STOCK, &direct).await) } else { None };
            let line = cloud.ccm_command();
            let mut command = Command::new(&line[0]);
            command.args(&line[1..]).env("KUBE_FEATURE_WatchListClient", streams.to_string());
            // The cloud-node controller would go on to label every Node, which is no part of a start.
            command.args(["--leader-elect=false", "--secure-port=0", "--controllers=service", "--v=2", "--kubeconfig"]);
            command.arg(gateway.as_ref().map_or(&direct, |it| &it.kubeconfig));
            let ccm = Process::spawn("ccm", command, metes.dir());
            for kind in ["Node", "Service"] {
                ccm.wait_for_log(&format!(r#""Caches populated" type="*v1.{kind}""#)).await;
            }
            wire.bytes() as f64 / 1e6
        };
        let [own, peer] = interleave(ROUNDS, start).await;
        let lists = if streams { "streaming" } else { "plain" };
        let what = format!("Stock CCM, bytes for its start with {nodes} Nodes, {lists} lists");
        report.samples(&what, "MB", &own, Some(("the CCM alone", &peer)), Goal::Times(0.25));
    }

    pub(crate) async fn slow_status(&self, report: &mut Report) {
        progress("running status at 4 Mbit/s");
        let Self { metes, nodes, .. } = self;
        let wire = Wire::start(metes, Speed { round_trip: ROUND_TRIP, bits_per_second: Some(4e6) }).await;
        let flag = format!("--kubeconfig={}", wire.kubeconfig_as(metes, "admin", &["system:masters"]).display());
        let mut run = async |who: usize| {
            let command = async {
                let output = match who {
                    0 => metes.cli(&["status", &flag]).await,
                    _ => metes.kubectl(&["get", "nodes,services", "-A", &flag], None).await,
                };
                assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            };
            milliseconds(command).await / 1e3
        };
        // The first fills kubectl's discovery cache.
        run(1).await;
        let [own, peer] = interleave(ROUNDS, &mut run).await;
        let what = format!("`status`, {nodes} Nodes at 80 ms and 4 Mbit/s");
        report.samples(&what, "s", &own, Some(("`kubectl get`", &peer)), Goal::Times(1.0));
    }
}

pub(crate) async fn far_patches(binary: &Path, report: &mut Report) {
    let OneCloud { metes, .. } = &OneCloud::create(binary, PATCHES).await;
    progress("patching at a round trip of 80 ms");
    let wire = Wire::start(metes, Speed { round_trip: ROUND_TRIP, bits_per_second: None }).await;
    let kubeconfig = wire.kubeconfig_as(metes, &identity(STOCK), &[]);
    let gateway = Sidecar::with_kubeconfig(binary, metes, STOCK, &kubeconfig).await;
    let clients = [&gateway.client, &load::client(&kubeconfig).await];
    for (what, goal) in [("a Node that it has not seen lately", Goal::None), ("a Node", Goal::Times(1.2))] {
        // Each has its own half of the Nodes, so that neither outdates what the other has seen.
        let mut next = [0, PATCHES / 2];
        let patch = async |who: usize| {
            next[who] += 1;
            milliseconds(load::report_status(clients[who], &format!("node-{}", next[who] - 1))).await
        };
        let [own, peer] = interleave(PATCHES / 2, patch).await;
        report.samples(&format!("Gateway, PATCH at 80 ms of {what}"), "ms", &own, Some(("direct", &peer)), goal);
        // As the CCM's informer does.
        load::get(clients[0], "/api/v1/nodes?limit=500", load::PROTOBUF).await;
    }
}
