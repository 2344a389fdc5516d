//! Get, list and watch.

use futures::StreamExt;
use http::{Method, Response, StatusCode};
use metes_client::serving::Serving;
use metes_policy::{Sight, node, service::Viewer};

use crate::{
    call::Call,
    mask::{Reader, Scoped},
    pieces,
    rejection::{Rejection, Result},
    response::{Body, full},
    route::{Kind, Query, SHARD_SELECTOR},
    upstream::{Answer, format_of},
    wire::{
        Format, Json, Message, Proto,
        stream::{Mask, Sharded, object},
    },
};

impl Call<'_> {
    pub(crate) fn view(&self) -> Scoped {
        // An informer always gives a limit or a resourceVersion.
        let is_cache =
            self.query.flag("watch") || ["limit", "resourceVersion"].iter().any(|it| self.query.get(it).is_some());
        Scoped {
            kind: self.target.kind,
            reader: if is_cache { Reader::Cache } else { Reader::OneOff },
            serving: self.serving.clone(),
            state: self.shared.state.clone(),
            memory: self.shared.memory.clone(),
            withdrawn: self.shared.withdrawn.clone(),
        }
    }

    pub(crate) async fn get(&self) -> Result<Response<Body>> {
        let answer = self.upstream.call(Method::GET, &self.target, &self.query, self.accept, None).await?;
        if self.target.kind == Kind::Node {
            let seen = match format_of(&answer.head.headers)? {
                Format::Json => Json::unwrap(answer.body.clone()).and_then(|mut it| self.view().look(&mut it)),
                Format::Protobuf => Proto::unwrap(answer.body.clone()).and_then(|mut it| self.view().look(&mut it)),
            };
            if seen.map_err(Rejection::bad_upstream)?.sight != Sight::Shown {
                return Err(Rejection::hidden_node(&self.target.display()));
            }
        }
        self.masked(answer)
    }

    pub(crate) fn masked(&self, answer: Answer) -> Result<Response<Body>> {
        let body = match format_of(&answer.head.headers)? {
            Format::Json => object::<Json>(answer.body, &self.view()),
            Format::Protobuf => object::<Proto>(answer.body, &self.view()),
        };
        Ok(Response::from_parts(answer.head, full(body.map_err(Rejection::bad_upstream)?)))
    }

    pub(crate) fn scoped_query(&self) -> Result<Query> {
        let Serving { class, classes, .. } = &*self.serving;
        self.query.scoped(self.target.kind, node::selector(&class.name, classes).as_deref())
    }

    pub(crate) async fn list_or_watch(&self) -> Result<Response<Body>> {
        if !self.shared.fence.clone().opens().await {
            let class = &self.shared.class;
            let message = format!("the gateway cannot confirm with the API server that class {class} still exists");
            return Err(Rejection::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        let shard = self.query.get(SHARD_SELECTOR).filter(|_| self.query.flag("watch"));
        let watched = Sharded::new(self.view(), shard).map_err(|why| Rejection::new(StatusCode::BAD_REQUEST, why))?;
        let response = self.upstream.send(Method::GET, &self.target, &self.scoped_query()?, self.accept, None).await?;
        let (head, body) = response.into_parts();
        let body = match (format_of(&head.headers)?, self.query.flag("watch")) {
            (format, true) => self.watch(body, format, watched),
            (format, false) => pieces::list(body, format, self.view(), &self.shared.scratch).await?,
        };
        Ok(Response::from_parts(head, body))
    }

    /// Streams a watch. It ends cleanly, between two events, when the gateway stops serving.
    fn watch(&self, body: Body, format: Format, mask: impl Mask) -> Body {
        let reporter = &self.shared.memory.reporter;
        match (self.target.kind, self.query.get("resourceVersion")) {
            // No Service leaves a companion's cache, so no move waits for that.
            (Kind::Service, _) => {
                reporter.update(|activity| activity.watches_services = self.serving.viewer == Viewer::Ccm)
            }
            // The CCM got everything up to this version from an earlier gateway.
            (Kind::Node, Some(version)) if !self.query.flag("sendInitialEvents") => reporter.has_sent_nodes(version),
            (Kind::Node, _) => {}
        }
        let (mut state, fence, open) =
            (self.shared.state.clone(), self.shared.fence.clone(), self.shared.watches.open());
        let events = pieces::events(body, format, mask).take_while(move |_| {
            let _counted_until_the_stream_ends = &open;
            std::future::ready(fence.is_open())
        });
        pieces::boxed(events.take_until(async move { _ = state.wait_for(|state| state.is_err()).await }))
    }
}
