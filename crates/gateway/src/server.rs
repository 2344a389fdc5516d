//! Accepts a CCM's connections, and authenticates and dispatches each request.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use metes_policy::service::Viewer;
use tokio::task::JoinSet;

use crate::{
    call::{Call, Shared},
    companion,
    endpoint::Endpoint,
    leader::Leader,
    rejection::{Rejection, Result},
    response::{Body, BoxError},
    route::{Query, Route, route},
    token,
    upstream::{Upstream, content_type},
    wire::Format,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most bytes that one connection buffers.
const CONNECTION_BUFFER: usize = 128 << 10;
/// The API server's own limit.
const BODY_LIMIT: usize = 3 << 20;
/// An oversized body is drained up to this size, because a client that is cut off never sees the `Status`.
const DRAIN_LIMIT: usize = 64 << 20;

pub(crate) async fn serve(endpoint: Endpoint, shared: Arc<Shared>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let stream = match endpoint.listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(class = %shared.class, %error, "cannot accept a connection from the CCM");
                tokio::time::sleep(metes_client::backoff(0)).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        let (tls, shared) = (endpoint.tls.clone(), shared.clone());
        connections.spawn(async move {
            stream.set_nodelay(true)?;
            let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
            let answer = service_fn(|request| async { Ok::<_, Infallible>(answer(&shared, request).await) });
            let mut server = http1::Builder::new();
            server.max_buf_size(CONNECTION_BUFFER).serve_connection(TokioIo::new(stream), answer).await?;
            Ok::<(), BoxError>(())
        });
    }
}

async fn answer(shared: &Shared, request: Request<Incoming>) -> Response<Body> {
    let (head, body) = request.into_parts();
    let began = std::time::Instant::now();
    let outcome = dispatch(shared, &head, body).await;
    let (status, refusal) = (outcome.as_ref().map_or_else(Rejection::status, Response::status), outcome.as_ref().err());
    shared.metrics.count(&head.method, status, began.elapsed(), refusal);
    tracing::debug!(class = %shared.class, method = %head.method, uri = %head.uri, status = status.as_u16(), error = refusal.and_then(Rejection::message), "answered a request");
    outcome.unwrap_or_else(Rejection::into_response)
}

async fn dispatch(shared: &Shared, head: &http::request::Parts, body: Incoming) -> Result<Response<Body>> {
    let account = token::authenticate(&head.headers, &shared.token)?;
    let body = read_body(body).await?;
    let serving = shared.state.borrow().clone().map_err(|why| Rejection::new(StatusCode::SERVICE_UNAVAILABLE, why))?;
    let upstream = Upstream::new(&shared.client, &shared.memory.recent, &head.headers);
    let content_type = content_type(&head.headers);
    let uri = head.uri.path_and_query().map_or("/", |it| it.as_str());
    let route = route(head.uri.path())?;
    if matches!(route, Route::Lease(..)) && head.method == Method::PUT {
        shared.watches.note_renewal();
    }
    let target = match route {
        Route::Guarded(target) => target,
        Route::Token(account) if head.method == Method::POST && token::is_for_api_server(content_type, &body)? => {
            return Ok(token::grant(&shared.token, &account));
        }
        Route::Lease(namespace, name)
            if let Some(leader) = &shared.leader
                && leader.is_for_election(&head.method, &namespace, &name) =>
        {
            let uri = leader.redirect(&shared.client, &serving).await?;
            let uri = format!("{uri}?{}", head.uri.query().unwrap_or_default());
            return Leader::checked(upstream.pass(head.method.clone(), &uri, body).await?);
        }
        Route::Balancing(resource) if serving.viewer == Viewer::Balancer => {
            return companion::Request { shared, serving: &serving, upstream, head, body }.serve(resource).await;
        }
        Route::Token(_) | Route::Lease(..) | Route::Balancing(_) | Route::Other => {
            let upstream = match account {
                Some(account) => shared.accounts.act_as(account, &shared.client, upstream).await?,
                None => upstream,
            };
            return upstream.pass(head.method.clone(), uri, body).await;
        }
    };
    let accept = head.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let query = Query::parse(head.uri.query());
    // A metadata-only client accepts whole objects in a list, but cannot decode them in a watch.
    let watches_metadata = query.flag("watch") && accept.contains("as=PartialObjectMetadata");
    let accept = Format::accepted(accept).filter(|_| !watches_metadata).ok_or_else(|| {
        let message = "the gateway serves Nodes and Services only as whole objects, in JSON or protobuf";
        Rejection::new(StatusCode::NOT_ACCEPTABLE, message)
    })?;
    let call = Call { shared, serving, upstream, target, query, accept, content_type, body };
    match (&head.method, &call.target.name) {
        (&Method::GET, None) => call.list_or_watch().await,
        (&Method::GET, Some(_)) => call.get().await,
        (&Method::POST, None) => call.post().await,
        (&Method::PUT | &Method::PATCH, Some(_)) => call.update(&head.method).await,
        (&Method::DELETE, None) => call.delete_collection().await,
        (&Method::DELETE, Some(_)) if !call.target.status => call.delete().await,
        (method, _) => {
            Err(Rejection::new(StatusCode::METHOD_NOT_ALLOWED, format!("{method} is not supported on this path")))
        }
    }
}

async fn read_body(mut body: Incoming) -> Result<Bytes> {
    let (mut bytes, mut size) = (Vec::new(), 0);
    while size <= DRAIN_LIMIT
        && let Some(frame) = body.frame().await
    {
        let data =
            frame.map_err(|error| Rejection::new(StatusCode::BAD_REQUEST, error))?.into_data().unwrap_or_default();
        size += data.len();
        if size <= BODY_LIMIT {
            bytes.extend_from_slice(&data);
        }
    }
    if size > BODY_LIMIT {
        return Err(Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, "the request's body is over the limit of 3 MiB"));
    }
    Ok(bytes.into())
}
