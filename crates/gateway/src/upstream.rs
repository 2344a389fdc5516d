//! Requests to the API server on a CCM's behalf.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT},
};
use http_body_util::BodyExt;

use crate::{
    mask::Recent,
    rejection::{Rejection, Result},
    response::{Body, BoxError},
    route::{Query, Target},
    wire::{Field, Format, Json, Message, Proto, field::METADATA},
};

/// The headers that are forwarded. Credentials and `Impersonate-*` must not be. The client asks for compression itself.
const PASSED: [&str; 6] = ["user-agent", "accept", "content-type", "audit-id", "traceparent", "if-none-match"];

/// Makes the API server requests that are needed to serve one request from the CCM.
pub(crate) struct Upstream<'a> {
    client: &'a kube::Client,
    recent: &'a Recent,
    headers: HeaderMap,
}

pub(crate) struct Answer {
    pub(crate) head: http::response::Parts,
    pub(crate) body: Bytes,
}

pub(crate) fn content_type(headers: &HeaderMap) -> &str {
    headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub(crate) fn format_of(headers: &HeaderMap) -> Result<Format> {
    Format::of(content_type(headers)).ok_or_else(|| Rejection::bad_upstream("the body is neither JSON nor protobuf"))
}

impl Answer {
    pub(crate) fn metadata(&self, field: Field) -> Result<String> {
        let body = self.body.clone();
        match format_of(&self.head.headers)? {
            Format::Json => Json::unwrap(body).and_then(|object| object.child(METADATA)?.string(field)),
            Format::Protobuf => Proto::unwrap(body).and_then(|object| object.child(METADATA)?.string(field)),
        }
        .map_err(Rejection::bad_upstream)
    }
}

impl<'a> Upstream<'a> {
    pub(crate) fn new(client: &'a kube::Client, recent: &'a Recent, incoming: &HeaderMap) -> Self {
        let passed = incoming.iter().filter(|(name, _)| PASSED.contains(&name.as_str()));
        Self { client, recent, headers: passed.map(|(name, value)| (name.clone(), value.clone())).collect() }
    }

    /// The same requests with another bearer token. `client` must have no credentials of its own.
    pub(crate) fn with_credentials(mut self, client: &'a kube::Client, authorization: HeaderValue) -> Self {
        self.headers.insert(AUTHORIZATION, authorization);
        Self { client, ..self }
    }

    async fn request(&self, method: Method, uri: &str, headers: HeaderMap, body: Bytes) -> Result<Response<Body>> {
        let mut request = Request::new(kube::client::Body::from(body));
        *request.method_mut() = method;
        *request.uri_mut() = uri.parse().map_err(|error| Rejection::new(StatusCode::BAD_REQUEST, error))?;
        *request.headers_mut() = headers;
        let failed = |error| {
            let message = format!("the request to the API server failed: {}", metes_client::describe(&error));
            Rejection::new(StatusCode::SERVICE_UNAVAILABLE, message)
        };
        let response = self.client.send(request).await.map_err(failed)?;
        let mut response = response.map(|body| body.map_err(BoxError::from).boxed_unsync());
        *response.version_mut() = http::Version::HTTP_11;
        for hop_by_hop in ["connection", "keep-alive", "transfer-encoding"] {
            response.headers_mut().remove(hop_by_hop);
        }
        Ok(response)
    }

    /// The field manager that the API server derives from the CCM's user agent.
    pub(crate) fn default_manager(&self) -> &str {
        let agent = self.headers.get(USER_AGENT).and_then(|value| value.to_str().ok()).unwrap_or_default();
        agent.split('/').next().unwrap_or_default()
    }

    pub(crate) async fn pass(&self, method: Method, uri: &str, body: Bytes) -> Result<Response<Body>> {
        self.request(method, uri, self.headers.clone(), body).await
    }

    /// Sends a request about Nodes or Services. An unsuccessful response becomes [`Rejection::Upstream`].
    pub(crate) async fn send(
        &self,
        method: Method,
        target: &Target,
        query: &Query,
        accept: Format,
        body: Option<(&'static str, Bytes)>,
    ) -> Result<Response<Body>> {
        let mut headers = self.headers.clone();
        headers.insert(ACCEPT, HeaderValue::from_static(accept.media_type()));
        match &body {
            Some((content_type, _)) => headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type)),
            None => headers.remove(CONTENT_TYPE),
        };
        let uri = format!("{}?{}", target.path(), query.encode());
        let mut response = self.request(method, &uri, headers, body.unwrap_or_default().1).await?;
        if !response.status().is_success() {
            return Err(Rejection::Upstream(Box::new(response)));
        }
        response.headers_mut().remove(CONTENT_LENGTH);
        Ok(response)
    }

    /// Like [`Self::send`], but reads the whole body. If that is a stored object, it is kept for the next write.
    pub(crate) async fn call(
        &self,
        method: Method,
        target: &Target,
        query: &Query,
        accept: Format,
        body: Option<(&'static str, Bytes)>,
    ) -> Result<Answer> {
        let is_stored = target.name.is_some() && method != Method::DELETE && query.get("dryRun").is_none();
        let (head, body) = self.send(method, target, query, accept, body).await?.into_parts();
        let body = body.collect().await.map_err(Rejection::bad_upstream)?.to_bytes();
        if is_stored {
            match format_of(&head.headers)? {
                Format::Json => Json::unwrap(body.clone()).and_then(|it| self.recent.keep(target.kind, &it)),
                Format::Protobuf => Proto::unwrap(body.clone()).and_then(|it| self.recent.keep(target.kind, &it)),
            }
            .map_err(Rejection::bad_upstream)?;
        }
        Ok(Answer { head, body })
    }

    pub(crate) async fn stored(&self, target: &Target) -> Result<Json> {
        let answer = self.call(Method::GET, &target.with_status(false), &Query::default(), Format::Json, None).await?;
        Json::parse(answer.body).map_err(Rejection::bad_upstream)
    }
}
