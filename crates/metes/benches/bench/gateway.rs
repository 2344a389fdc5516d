//! The gateway's time beside no proxy, and its CPU and memory beside `kubectl proxy`.

use kube::Client;
use metes_testbed::{Process, identity};

use crate::{
    fleet::{Fleet, SAMPLE, WIDE},
    load::{self, JSON, PROTOBUF, STREAMING_LIST, Watch, milliseconds},
    progress,
    report::{Goal, Report, interleave, megabytes, quantile},
    sidecar::Sidecar,
    usage::cpu_for_each,
};

const GETS: usize = 3000;
const LISTS: usize = 9;
/// CPU time is sampled so many times, over so many requests or events.
const BLOCKS: usize = 7;
const BLOCK: usize = 60;
const PROXY: &str = "`kubectl proxy`";

pub(crate) async fn beside_its_peers(fleet: &Fleet, report: &mut Report) {
    progress("reading through the gateway");
    let gateway = Sidecar::uncompressed(&fleet.binary, &fleet.metes, WIDE).await;
    let (proxy, through_proxy) = fleet.metes.kubectl_proxy().await;
    // As the same user, since an admin skips authorization and queueing.
    let direct = fleet.metes.client_as(&identity(WIDE), &[]);
    let clients = [&gateway.client, &direct, &through_proxy];
    // The proxy's own ratio shows what a second hop costs on this machine.
    let mut add = |what: &str, [own, direct, proxy]: [Vec<f64>; 3], goal| {
        let peer = format!("direct; ×{:.2} by {PROXY}", quantile(&proxy, 0.5) / quantile(&direct, 0.5));
        report.samples(&format!("Gateway, {what}"), "ms", &own, Some((&peer, &direct)), Goal::Times(goal));
    };

    let path = format!("/api/v1/nodes/{SAMPLE}");
    let get = async |who: usize| milliseconds(load::get(clients[who], &path, PROTOBUF)).await;
    add("GET of a Node", interleave(GETS, get).await, 1.15);

    for (plural, count) in [("Nodes", fleet.nodes), ("Services", 2 * fleet.nodes)] {
        let path = format!("/api/v1/{}", plural.to_lowercase());
        for (format, accept) in [("protobuf", PROTOBUF), ("JSON", JSON)] {
            add(&format!("list of {count} {plural}, {format}"), lists(clients, &path, accept, LISTS).await, 1.1);
        }
    }
    // The bookmark that ends it is an event too.
    let stream = async |who: usize| Watch::open(clients[who], STREAMING_LIST).await.events(fleet.nodes + 1).await;
    let times = interleave(LISTS, async |who| milliseconds(stream(who)).await).await;
    add(&format!("streaming list of {} Nodes", fleet.nodes), times, 1.1);

    // By default, the gateway has the API server compress lists. On loopback that only costs time.
    let usual = Sidecar::start(&fleet.binary, &fleet.metes, WIDE).await;
    let [own, peer] = lists([&usual.client, &direct], "/api/v1/nodes", PROTOBUF, LISTS).await;
    let what = format!("Gateway, list of {} Nodes, protobuf, compressed", fleet.nodes);
    report.samples(&what, "ms", &own, Some(("direct, not compressed", &peer)), Goal::None);
    // Its peak memory is to cover all that a CCM's informers do.
    load::get(&usual.client, "/api/v1/services?resourceVersion=0", PROTOBUF).await;
    Watch::open(&usual.client, STREAMING_LIST).await.events(fleet.nodes + 1).await;

    cpu(fleet, [(&usual.process, &usual.client), (&proxy, &through_proxy)], report).await;
    let own = [megabytes(gateway.process.peak_rss_kib().max(usual.process.peak_rss_kib()))];
    let peer = [megabytes(proxy.peak_rss_kib())];
    // Both a quarter of the peer's and 15 MB.
    let goal = if peer[0] / 4.0 < 15.0 { Goal::Times(0.25) } else { Goal::AtMost(15.0) };
    report.samples("Gateway, peak memory", "MB", &own, Some((PROXY, &peer)), goal);
}

/// The milliseconds that a list takes by each client. The first has a gateway, and the second none.
pub(crate) async fn lists<const N: usize>(
    clients: [&Client; N],
    path: &str,
    accept: &str,
    rounds: usize,
) -> [Vec<f64>; N] {
    let mut sizes = [0; N];
    let list =
        async |who: usize| milliseconds(async { sizes[who] = load::get(clients[who], path, accept).await }).await;
    let times = interleave(rounds, list).await;
    assert!(sizes[0].abs_diff(sizes[1]) < sizes[1] / 8, "masks do not explain the sizes of these lists: {sizes:?}");
    times
}

pub(crate) async fn cpu_alone(fleet: &Fleet, report: &mut Report) {
    let gateway = Sidecar::start(&fleet.binary, &fleet.metes, WIDE).await;
    let (proxy, through_proxy) = fleet.metes.kubectl_proxy().await;
    cpu(fleet, [(&gateway.process, &gateway.client), (&proxy, &through_proxy)], report).await;
}

async fn cpu(fleet: &Fleet, proxies: [(&Process, &Client); 2], report: &mut Report) {
    progress("counting the gateway's CPU time");
    let (pids, clients) = (proxies.map(|(process, _)| process.pid()), proxies.map(|(_, client)| client));
    let mut add = |what: &str, [own, peer]: [Vec<f64>; 2]| {
        report.samples(&format!("Gateway, CPU for {what}"), "µs", &own, Some((PROXY, &peer)), Goal::Times(0.5));
    };
    let path = format!("/api/v1/nodes/{SAMPLE}");
    add("a GET", blocks(pids, async |who| _ = load::get(clients[who], &path, PROTOBUF).await).await);
    add("a PATCH", blocks(pids, async |who| load::report_status(clients[who], SAMPLE).await).await);

    // One at a time, as they come in a cluster, and of a Node that is masked.
    let observed = ["node-1", "node-2"];
    let mut watches = [Watch::of_node(clients[0], observed[0]).await, Watch::of_node(clients[1], observed[1]).await];
    let admin = fleet.metes.admin();
    let event = async |who: usize| {
        load::report_status(&admin, observed[who]).await;
        watches[who].events(1).await;
    };
    add("a watch event", blocks(pids, event).await);
}

async fn blocks(pids: [u32; 2], mut once: impl AsyncFnMut(usize)) -> [Vec<f64>; 2] {
    interleave(BLOCKS, async |who| {
        let block = async {
            for _ in 0..BLOCK {
                once(who).await;
            }
        };
        cpu_for_each(pids[who], BLOCK, block).await
    })
    .await
}
