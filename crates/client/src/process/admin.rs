//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    borrow::Borrow,
    convert::Infallible,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::{encoding::text::encode, metrics::histogram::Histogram, registry::Registry};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::watch,
};

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A histogram with buckets from 1 ms to 10 s.
pub fn latencies() -> Histogram {
    Histogram::new([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0])
}

/// A metric that every process exports, because a leak of tasks shows in none of the kernel's counters.
fn task_count() -> String {
    let count = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    format!("# HELP metes_tasks Tasks that are alive.\n# TYPE metes_tasks gauge\nmetes_tasks {count}\n")
}

/// Listens on `address`. As in Go, `0.0.0.0` and `[::]` both mean every address of each IP family that the host has,
/// because a kubelet probes the pod's first address, and a manifest cannot know its family.
pub async fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    if !address.ip().is_unspecified() {
        return TcpListener::bind(address).await;
    }
    match TcpListener::bind((Ipv6Addr::UNSPECIFIED, address.port())).await.and_then(TcpListener::into_std) {
        // With the sysctl net.ipv6.bindv6only, one socket serves one family, so the given family wins.
        #[expect(deprecated, reason = "only the setter is useless on a bound socket")]
        Ok(listener) if address.is_ipv6() || !listener.only_v6()? => TcpListener::from_std(listener),
        unusable => {
            drop(unusable);
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
    }
}

/// Serves plain HTTP on `listener`. Without a listener, it does nothing and never returns.
pub async fn serve(
    listener: Option<impl Borrow<TcpListener>>,
    ready: watch::Receiver<bool>,
    metrics: Arc<Registry>,
) -> Infallible {
    serve_over(listener, |stream| std::future::ready(Ok(stream)), ready, metrics).await
}

/// Like [`serve`], but passes each connection through `wrap`, for example to add TLS.
pub async fn serve_over<Io, Wrapped>(
    listener: Option<impl Borrow<TcpListener>>,
    wrap: impl Fn(TcpStream) -> Wrapped,
    ready: watch::Receiver<bool>,
    metrics: Arc<Registry>,
) -> Infallible
where
    Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    Wrapped: Future<Output = std::io::Result<Io>> + Send + 'static,
{
    let Some(listener) = listener else { return std::future::pending().await };
    loop {
        let Ok((stream, _)) = listener.borrow().accept().await else {
            tokio::time::sleep(crate::backoff(0)).await;
            continue;
        };
        let (ready, metrics) = (ready.clone(), metrics.clone());
        let answer = service_fn(move |request: Request<Incoming>| {
            let mut text = task_count();
            let (status, kind, text) = match request.uri().path() {
                "/readyz" if !*watch::Receiver::borrow(&ready) => {
                    (StatusCode::SERVICE_UNAVAILABLE, TEXT, "not ready; see the log for the cause\n".into())
                }
                "/healthz" | "/readyz" => (StatusCode::OK, TEXT, "ok\n".into()),
                "/metrics" if encode(&mut text, &metrics).is_ok() => (StatusCode::OK, OPEN_METRICS, text),
                _ => (StatusCode::NOT_FOUND, TEXT, "not found\n".into()),
            };
            std::future::ready(Response::builder().status(status).header(CONTENT_TYPE, kind).body(text))
        });
        let stream = wrap(stream);
        let connection = async move {
            let stream = TokioIo::new(stream.await.ok()?);
            http1::Builder::new().keep_alive(false).serve_connection(stream, answer).await.ok()
        };
        tokio::spawn(tokio::time::timeout(Duration::from_secs(10), connection));
    }
}
