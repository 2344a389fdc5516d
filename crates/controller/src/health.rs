//! `/healthz` and `/readyz`.

use std::{convert::Infallible, time::Duration};

use http::{Request, Response, StatusCode};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::watch};

/// A standby is ready too, once its caches are full: a rollout would otherwise wait for ever.
pub(crate) async fn serve(listener: Option<TcpListener>, ready: watch::Receiver<bool>) -> Infallible {
    let Some(listener) = listener else { return std::future::pending().await };
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(metes_client::backoff(0)).await;
            continue;
        };
        let ready = ready.clone();
        let answer = service_fn(move |request: Request<Incoming>| {
            let (status, text) = match request.uri().path() {
                "/readyz" if !*ready.borrow() => (StatusCode::SERVICE_UNAVAILABLE, "still reading the cluster\n"),
                "/healthz" | "/readyz" => (StatusCode::OK, "ok\n"),
                _ => (StatusCode::NOT_FOUND, "not found\n"),
            };
            std::future::ready(Response::builder().status(status).body(text.to_owned()))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
        tokio::spawn(tokio::time::timeout(Duration::from_secs(10), connection));
    }
}
