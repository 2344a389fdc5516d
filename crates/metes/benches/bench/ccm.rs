//! The native CCM beside the stock one, and the inventory's file.

use std::{fmt::Write, path::Path, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::ListParams};
use metes_testbed::{Cloud, Cluster, NewNode, NodeExt, Process, native_ccm, run_native, wait};
use serde_json::json;

use crate::{
    load::{Watch, milliseconds},
    progress,
    report::{Goal, Report, interleave, megabytes},
    usage::cpu_seconds,
};

const NODES: usize = 1000;
const ROUNDS: usize = 3;
/// Requests in flight: as many as the native CCM has.
const WORKERS: usize = 16;
const USUAL: [&str; 3] = ["--node-monitor-period=5s", "--kube-api-qps=20", "--kube-api-burst=30"];
const UNLIMITED: [&str; 2] = ["--node-monitor-period=5s", "--kube-api-qps=-1"];

struct Bed {
    cloud: Cloud,
    cluster: Cluster,
}

/// What it cost to initialize every Node.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    megabytes: f64,
    requests_per_node: f64,
}

fn names() -> impl Iterator<Item = String> {
    (0..NODES).map(|number| format!("node-{number}"))
}

impl Bed {
    async fn start() -> Self {
        let cluster = Cluster::fresh().await;
        let cloud = Cloud::start(&cluster, "alpha", "bench").await;
        for name in names() {
            cloud.add_machine(&name).await;
        }
        cluster.grant_ccm("ccm").await;
        Self { cloud, cluster }
    }

    fn nodes(&self) -> Api<Node> {
        Api::all(self.cluster.admin())
    }

    async fn ccm(&self, is_native: bool, flags: &[&str]) -> Process {
        let kubeconfig = self.cluster.kubeconfig_as("ccm", &[]);
        if is_native {
            run_native(&self.cluster, &self.cloud, &kubeconfig, flags).await
        } else {
            self.cloud.run_ccm(&kubeconfig, flags)
        }
    }

    /// Makes the Nodes anew, and watches from there on.
    async fn populate(&self, node: impl Fn(NewNode) -> NewNode) -> Watch {
        self.nodes().delete_collection(&Default::default(), &Default::default()).await.unwrap();
        let create = async |name: String| drop(self.cluster.create_node(node(NewNode::named(&name).realistic())).await);
        stream::iter(names()).for_each_concurrent(WORKERS, create).await;
        let version =
            self.nodes().list_metadata(&ListParams::default().limit(1)).await.unwrap().metadata.resource_version;
        Watch::open(&self.cluster.admin(), &format!("watch=true&resourceVersion={}", version.unwrap())).await
    }

    /// The requests about Nodes and Events so far, reads included, by the API server's own count.
    async fn requests(&self) -> f64 {
        let metrics = self.cluster.admin().request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await;
        let is_counted = |line: &&str| {
            line.starts_with("apiserver_request_total{")
                && [r#"resource="nodes""#, r#"resource="events""#].iter().any(|label| line.contains(label))
        };
        metrics
            .unwrap()
            .lines()
            .filter(is_counted)
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// From the start of the process until each Node has had its two writes.
    async fn initialize(&self, is_native: bool, flags: &[&str]) -> Cost {
        let mut watch = self.populate(NewNode::ready).await;
        let (before, mut ccm) = (self.requests().await, None);
        let taken = milliseconds(async {
            ccm = Some(self.ccm(is_native, flags).await);
            watch.events(2 * NODES).await;
        });
        let seconds = taken.await / 1e3;
        let ccm = ccm.unwrap();
        let (cpu_seconds, megabytes) = (cpu_seconds(ccm.pid()), megabytes(ccm.peak_rss_kib()));
        drop(ccm);
        let requests_per_node = (self.requests().await - before) / NODES as f64;
        assert!(self.cluster.nodes().await.iter().all(NodeExt::is_initialized));
        Cost { seconds, cpu_seconds, megabytes, requests_per_node }
    }

    /// The same two writes for each Node, with no CCM: as fast as the API server can take them.
    async fn bare_writes(&self) -> f64 {
        let mut watch = self.populate(NewNode::ready).await;
        let keys = ["node.kubernetes.io/instance-type", "topology.kubernetes.io/region", "topology.kubernetes.io/zone"];
        let labels: serde_json::Map<_, _> = keys
            .iter()
            .flat_map(|key| [key.to_string(), format!("beta.{key}")])
            .map(|key| (key, "bench".into()))
            .collect();
        let client = self.cluster.client_as("ccm", &[]);
        let write = async |name: String| {
            let spec = json!({"metadata": {"labels": labels}, "spec": {"providerID": format!("alpha://{name}"), "taints": []}});
            let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.1"}]}});
            for (part, patch) in [("", spec), ("/status", status)] {
                let request = http::Request::patch(format!("/api/v1/nodes/{name}{part}"))
                    .header("content-type", "application/merge-patch+json")
                    .header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
                client.request_text(request.body(patch.to_string().into()).unwrap()).await.unwrap();
            }
        };
        let all =
            futures::future::join(stream::iter(names()).for_each_concurrent(WORKERS, write), watch.events(2 * NODES));
        let seconds = milliseconds(all).await / 1e3;
        assert!(self.cluster.nodes().await.iter().all(NodeExt::is_initialized));
        seconds
    }

    /// No Node is Ready, and each call to the cloud takes 50 ms.
    async fn make_silent(&self) {
        self.populate(NewNode::untainted).await;
        self.cloud.set_latency(Duration::from_millis(50)).await;
    }

    /// From the first question about a silent Node until the cloud has been asked about each.
    async fn lifecycle_round(&self, is_native: bool, flags: &[&str]) -> f64 {
        let asked = async || self.cloud.calls().await.iter().filter(|call| call.op == "InstanceExists").count();
        let before = asked().await;
        let _ccm = self.ccm(is_native, &[&["--controllers=cloud-node-lifecycle", USUAL[0]], flags].concat()).await;
        wait::for_("the round to begin", async || asked().await > before).await;
        let round = wait::within(Duration::from_secs(600), "the round to end", async || {
            (asked().await >= before + NODES).then_some(())
        });
        milliseconds(round).await / 1e3
    }
}

pub(crate) async fn beside_upstream(report: &mut Report) {
    native_ccm().await;
    let (bed, slow) = tokio::join!(Bed::start(), Bed::start());
    progress("the native CCM, the stock one with its limits lifted, and bare writes");
    let (mut native, mut tuned) = (Vec::new(), Vec::new());
    let workers = format!("--concurrent-node-syncs={WORKERS}");
    let sample = async |contestant| match contestant {
        0 => native.push_mut(bed.initialize(true, &UNLIMITED).await).seconds,
        1 => tuned.push_mut(bed.initialize(false, &[&UNLIMITED[..], &[&workers]].concat()).await).seconds,
        _ => bed.bare_writes().await,
    };
    let [own, lifted, bare] = interleave(ROUNDS, sample).await;
    let what = "Native CCM, initializing 1,000 Nodes";
    report.samples(what, "s", &own, Some(("stock, limits lifted", &lifted)), Goal::Times(0.667));
    report.samples(what, "s", &own, Some(("its two writes a Node, with no CCM", &bare)), Goal::None);
    let mut compare = |part: &str, unit, of: fn(&Cost) -> f64, goal| {
        let [own, stock] = [&native, &tuned].map(|costs| costs.iter().map(of).collect::<Vec<_>>());
        report.samples(&format!("{what}, {part}"), unit, &own, Some(("stock, limits lifted", &stock)), goal);
    };
    compare("peak memory", "MB", |cost| cost.megabytes, Goal::Times(0.2));
    compare("CPU", "s", |cost| cost.cpu_seconds, Goal::None);
    compare("requests a Node by then", "", |cost| cost.requests_per_node, Goal::None);

    progress("lifecycle rounds, and the stock CCM with its default flags");
    slow.make_silent().await;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(slow.lifecycle_round(true, &[]).await);
    }
    // Each waits nearly all the time, for its rate limit or for the cloud, so they can share the minutes.
    let (usual, stock_round) = tokio::join!(bed.initialize(false, &USUAL), slow.lifecycle_round(false, &[]));
    let peer = Some(("stock, default flags", &[usual.seconds][..]));
    report.samples(&format!("{what}, beside default flags"), "s", &own, peer, Goal::Times(0.05));
    let requests: Vec<_> = native.iter().map(|cost| cost.requests_per_node).collect();
    let peer = Some(("stock, default flags", &[usual.requests_per_node][..]));
    report.samples(&format!("{what}, requests a Node by then"), "", &requests, peer, Goal::None);
    let what = "Native CCM, lifecycle round of 1,000 silent Nodes, cloud at 50 ms";
    report.samples(what, "s", &rounds, Some(("stock", &[stock_round])), Goal::Times(0.05));
}

/// Both CCMs have the native one's default number of workers.
pub(crate) async fn lifecycle_beside_tuned(report: &mut Report) {
    native_ccm().await;
    progress("lifecycle rounds, beside a stock CCM with as many workers");
    let bed = Bed::start().await;
    bed.make_silent().await;
    let round = async |who| bed.lifecycle_round(who == 0, &["--concurrent-node-lifecycle-syncs=32"]).await;
    let [own, peer] = interleave(ROUNDS, round).await;
    let what = "Native CCM, lifecycle round of 1,000 silent Nodes, beside as many workers";
    report.samples(what, "s", &own, Some(("stock, 32 workers", &peer)), Goal::Times(1.0));
}

/// "Every field" is as in the manual's example.
pub(crate) async fn inventory(binary: &Path, report: &mut Report) {
    let mut text = "addressPools:\n- {name: public, addresses: [192.0.2.16/28]}\nmachines:\n".to_owned();
    for number in 0..50_000 {
        let (rack, slot) = (number / 250, number % 250);
        write!(
            text,
            "- name: rack{rack}-{slot}\n  providerID: metal://rack{rack}-{slot}\n  instanceType: r650\n  region: fra\n  \
             zone: fra-1\n  addresses: [{{type: InternalIP, address: 10.1.{rack}.{slot}}}]\n  labels: {{rack: \"{rack}\"}}\n  \
             state: Running\n  bgp: {{localASN: 65000, peers: [{{address: 10.0.0.1, asn: 65530}}]}}\n"
        )
        .unwrap();
    }
    let is_extra = |line: &&str| {
        ["instanceType", "region", "labels", "state", "bgp"].iter().any(|key| line.trim().starts_with(key))
    };
    let plain: String = text.split_inclusive('\n').filter(|line| !is_extra(line)).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (what, text, expected) in [
        ("Inventory, 50,000 machines with ID, zone and address", plain, "50000 Running"),
        ("Inventory, 50,000 machines with every field", text.clone(), "50000 Running"),
        ("Inventory, refusing a file over 64 MiB", text.repeat(6), "over the limit"),
    ] {
        std::fs::write(&file, text).unwrap();
        let check = async |_| {
            let mut command = tokio::process::Command::new(binary);
            command.args(["ccm", "--check", "--cloud-config"]).arg(file.path());
            milliseconds(async {
                let output = command.output().await.unwrap();
                assert!(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).contains(expected));
            })
            .await
        };
        let [samples] = interleave(5, check).await;
        report.samples(what, "ms", &samples, None, Goal::AtMost(1000.0));
    }
}
