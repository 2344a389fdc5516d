//! What a companion that creates load balancers reads besides Nodes and Services, and must not see all of.

mod caches;
mod labeled;
mod targets;

use bytes::Bytes;
pub(crate) use caches::Caches;
use http::{Method, Response};
use metes_client::serving::Serving;
pub(crate) use targets::Targets;

use crate::{
    call::Shared,
    rejection::Result,
    response::Body,
    route::{Balancing, Query},
    upstream::Upstream,
};

/// One request of a companion.
pub(crate) struct Request<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) serving: &'a Serving,
    pub(crate) upstream: Upstream<'a>,
    pub(crate) head: &'a http::request::Parts,
    pub(crate) body: Bytes,
}

impl Request<'_> {
    pub(crate) async fn serve(self, resource: Balancing) -> Result<Response<Body>> {
        let query = Query::parse(self.head.uri.query());
        match (resource, &self.head.method) {
            (Balancing::EndpointSlices, &Method::GET) => targets::list_or_watch(self, query).await,
            (Balancing::Bindings | Balancing::IngressClasses, &Method::GET) => {
                labeled::list_or_watch(self, query).await
            }
            (Balancing::Bindings, &Method::POST) | (Balancing::Binding, &Method::PATCH) => {
                labeled::write(self, query).await
            }
            _ => self.forward(&query, self.body.clone()).await,
        }
    }

    async fn forward(&self, query: &Query, body: Bytes) -> Result<Response<Body>> {
        self.upstream
            .pass(self.head.method.clone(), &format!("{}?{}", self.head.uri.path(), query.encode()), body)
            .await
    }
}
