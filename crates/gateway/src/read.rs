//! Get, list and watch.

use std::io::{Read, Seek, Write};

use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    stream::{self, Fuse},
};
use http::{Method, Response, StatusCode};
use http_body_util::{BodyDataStream, BodyExt, StreamBody};
use hyper::body::Frame;
use metes_client::serving::Serving;
use metes_policy::{Sight, node};

use crate::{
    call::Call,
    mask::{Reader, Scoped},
    rejection::{Rejection, Result},
    response::{Body, BoxError, full},
    route::{Kind, Query, SHARD_SELECTOR},
    upstream::{Answer, format_of},
    wire::{
        Format, Json, Message, Proto,
        stream::{JsonStream, ProtoList, ProtoWatch, Sharded, Transcoder, object},
    },
};

/// A protobuf list larger than this is buffered in a file.
const IN_MEMORY: usize = 256 << 10;
/// How many bytes are sent in one write, if that many are available.
const PIECE: usize = 64 << 10;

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
            (Format::Json, false) => boxed(Pieces::new(body, JsonStream::new(self.view(), false)).stream()),
            (Format::Json, true) => self.watch(body, JsonStream::new(watched, true)),
            (Format::Protobuf, true) => self.watch(body, ProtoWatch::new(watched)),
            (Format::Protobuf, false) => self.spool(body).await.map_err(Rejection::bad_upstream)?,
        };
        Ok(Response::from_parts(head, body))
    }

    /// Streams a watch. It ends cleanly, between two events, when the gateway stops serving.
    fn watch(&self, body: Body, transcoder: impl Transcoder) -> Body {
        let reporter = &self.shared.memory.reporter;
        match (self.target.kind, self.query.get("resourceVersion")) {
            (Kind::Service, _) => reporter.update(|activity| activity.watches_services = true),
            // The CCM got everything up to this version from an earlier gateway.
            (Kind::Node, Some(version)) if !self.query.flag("sendInitialEvents") => reporter.has_sent_nodes(version),
            (Kind::Node, _) => {}
        }
        let (mut state, fence, open) =
            (self.shared.state.clone(), self.shared.fence.clone(), self.shared.watches.open());
        let events = Pieces { is_watch: true, ..Pieces::new(body, transcoder) };
        let events = events.stream().take_while(move |_| {
            let _counted_until_the_stream_ends = &open;
            std::future::ready(fence.is_open())
        });
        boxed(events.take_until(async move { _ = state.wait_for(|state| state.is_err()).await }))
    }

    async fn spool(&self, body: Body) -> std::result::Result<Body, BoxError> {
        let mut list = Pieces::new(body, ProtoList::new(self.view()));
        let mut file = tempfile::spooled_tempfile_in(IN_MEMORY, &self.shared.scratch);
        while let Some(piece) = list.next().await? {
            file.write_all(&piece)
                .map_err(|error| format!("cannot write to {}: {error}", self.shared.scratch.display()))?;
        }
        file.rewind()?;
        let rest = std::iter::from_fn(move || {
            let mut piece = Vec::with_capacity(PIECE);
            match Read::by_ref(&mut file).take(PIECE as u64).read_to_end(&mut piece) {
                Ok(0) => None,
                outcome => Some(outcome.map(|_| piece).map_err(BoxError::from)),
            }
        });
        Ok(boxed(stream::iter(std::iter::once(Ok(list.transcoder.head())).chain(rest))))
    }
}

type Chunk = std::result::Result<Vec<u8>, BoxError>;

fn boxed(chunks: impl Stream<Item = Chunk> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(|chunk| Frame::data(Bytes::from(chunk)))).boxed_unsync()
}

/// A response body that is masked as it arrives.
struct Pieces<T> {
    frames: Fuse<BodyDataStream<Body>>,
    transcoder: T,
    /// Whether the client waits for each object, and not for the end of the body.
    is_watch: bool,
}

impl<T: Transcoder> Pieces<T> {
    fn new(body: Body, transcoder: T) -> Self {
        Self { frames: body.into_data_stream().fuse(), transcoder, is_watch: false }
    }

    /// Returns everything that has arrived so far, because one write per object would cost more than the masking.
    async fn next(&mut self) -> std::result::Result<Option<Vec<u8>>, BoxError> {
        let mut piece = Vec::new();
        while piece.len() < PIECE {
            let frame = if piece.is_empty() || !self.is_watch {
                self.frames.next().await
            } else {
                // The connection's task hands over one frame at a time.
                tokio::task::yield_now().await;
                let Some(frame) = self.frames.next().now_or_never() else { break };
                frame
            };
            match frame {
                Some(frame) => self.transcoder.push(&frame?, &mut piece)?,
                None if self.transcoder.is_complete() => break,
                None => return Err("the API server's response ended early".into()),
            }
        }
        Ok(Some(piece).filter(|piece| !piece.is_empty()))
    }

    /// An error aborts the connection, so that a CCM never mistakes a partial list for a complete one.
    fn stream(self) -> impl Stream<Item = Chunk> + Send {
        stream::try_unfold(self, async |mut pieces| Ok(pieces.next().await?.map(|piece| (piece, pieces))))
    }
}
