//! The health checks and metrics that a process of metes serves.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{Port, Process, wait};

/// The status code and body of a plain HTTP request to a port on loopback, if anything answers there.
pub async fn http_get(port: u16, path: &str) -> Option<(u16, String)> {
    http_get_at((Ipv4Addr::LOCALHOST, port).into(), path).await
}

pub(crate) async fn http_get_at(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.ok()?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
    stream.read_to_string(&mut reply).await.ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.into()))
}

impl Port {
    /// The flag that makes metes serve its health on this port. Give the port to [`Process::with_health_port`].
    pub fn health_flag(&self) -> String {
        format!("--health-address=127.0.0.1:{}", self.number())
    }
}

impl Process {
    /// The status code of a health check such as `/readyz`, or `None` while nothing listens.
    pub async fn health(&self, path: &str) -> Option<u16> {
        Some(http_get(self.health_port(), path).await?.0)
    }

    /// Waits until the process answers `/healthz`.
    pub async fn wait_until_live(&self) {
        self.wait_for_page("/healthz").await;
    }

    /// Waits until the process passes `/readyz`.
    pub async fn wait_until_ready(&self) {
        self.wait_for_page("/readyz").await;
    }

    /// The text of `/metrics`, once the process serves it.
    pub async fn metrics(&self) -> String {
        self.wait_for_page("/metrics").await
    }

    /// The value of one series, or the sum of all series of a bare name. It is `None` if there is no such sample.
    pub async fn metric(&self, series: &str) -> Option<u64> {
        let value = |line: &str| {
            let rest = line.strip_prefix(series).filter(|rest| rest.starts_with([' ', '{']))?;
            rest.rsplit(' ').next()?.parse::<u64>().ok()
        };
        self.metrics().await.lines().filter_map(value).reduce(|sum, value| sum + value)
    }

    /// Waits until [`Self::metric`] has a value for which `holds` is true.
    pub async fn wait_for_metric(&self, series: &str, holds: impl Fn(u64) -> bool) {
        wait::for_(&format!("the metric {series}"), async || self.metric(series).await.is_some_and(&holds)).await;
    }

    async fn wait_for_page(&self, path: &str) -> String {
        wait::until(&format!("process {} to serve {path}", self.pid()), async || {
            self.assert_running();
            http_get(self.health_port(), path).await.filter(|(code, _)| *code == 200).map(|(_, body)| body)
        })
        .await
    }
}
