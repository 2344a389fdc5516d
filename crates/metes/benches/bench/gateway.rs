//! The gateway's memory and speed on long lists.

use std::time::Instant;

use http_body_util::BodyExt;
use kube::Client;
use metes_testbed::Metes;

use crate::{
    CLASS,
    report::{Report, megabytes, quantile},
};

const ROUNDS: usize = 9;
const FORMATS: [(&str, &str); 2] = [("protobuf", "application/vnd.kubernetes.protobuf"), ("JSON", "application/json")];

/// Reads a whole answer, and returns its size and the milliseconds that took.
async fn fetch(client: &Client, path: &str, accept: &str) -> (usize, f64) {
    let began = Instant::now();
    let request = http::Request::get(path).header("accept", accept).body(Vec::new().into()).unwrap();
    let mut response = client.send(request).await.unwrap();
    assert!(response.status().is_success(), "{path}: {}", response.status());
    let mut size = 0;
    while let Some(frame) = response.body_mut().frame().await {
        size += frame.unwrap().data_ref().map_or(0, |data| data.len());
    }
    (size, began.elapsed().as_secs_f64() * 1e3)
}

pub(crate) async fn lists(metes: &Metes, nodes: usize, report: &mut Report) {
    eprintln!("listing through the gateway");
    let (gateway, through_gateway) = metes.gateway(CLASS).await;
    let (proxy, through_proxy) = metes.kubectl_proxy().await;
    for (plural, count) in [("Nodes", nodes), ("Services", 2 * nodes)] {
        let path = format!("/api/v1/{}", plural.to_lowercase());
        for (format, accept) in FORMATS {
            let (mut own, mut direct) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                let (whole, time) = fetch(&metes.admin(), &path, accept).await;
                direct.push(time);
                let (size, time) = fetch(&through_gateway, &path, accept).await;
                own.push(time);
                assert!(size.abs_diff(whole) < whole / 100, "the gateway's list has {size} bytes, not about {whole}");
            }
            fetch(&through_proxy, &path, accept).await;
            let peer = Some(("direct", quantile(&direct, 0.5)));
            report.add(&format!("Gateway, list of {count} {plural}, {format}"), "ms", quantile(&own, 0.5), peer, "");
        }
    }
    let peer = Some(("kubectl proxy", megabytes(proxy.peak_rss_kib())));
    report.add("Gateway, peak memory", "MB", megabytes(gateway.peak_rss_kib()), peer, "15 MB");
}
