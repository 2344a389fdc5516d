//! Get, list and watch.

use std::io::{Read, Seek, Write};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use metes_api::keys;

use crate::{
    call::Call,
    mask::{View, node},
    refusal::{Refusal, Result},
    route::{Kind, Query},
    upstream::{Answer, Body, BoxError, format_of, full},
    wire::{
        self, Format, Json, Message, Proto,
        stream::{JsonStream, Mask, ProtoList, ProtoWatch, Transcoder},
    },
};

/// A protobuf list larger than this waits in a file.
const IN_MEMORY: usize = 256 << 10;

impl Call<'_> {
    pub(crate) fn view(&self) -> View {
        View { kind: self.target.kind, class: self.shared.class.clone() }
    }

    pub(crate) async fn get(&self) -> Result<Response<Body>> {
        let answer = self.upstream.call(Method::GET, &self.target, &self.query, self.accept, None).await?;
        if self.target.kind == Kind::Node {
            let class = &self.shared.class;
            let visible = match format_of(&answer.head.headers)? {
                Format::Json => Json::unwrap(answer.body.clone()).and_then(|it| node::is_visible(&it, class)),
                Format::Protobuf => Proto::unwrap(answer.body.clone()).and_then(|it| node::is_visible(&it, class)),
            };
            if !visible.map_err(Refusal::bad_upstream)? {
                return Err(Refusal::hidden_node(&self.target.display()));
            }
        }
        self.masked(answer)
    }

    /// An answer with one object in it, or a `Status`, as the CCM is to see it.
    pub(crate) fn masked(&self, answer: Answer) -> Result<Response<Body>> {
        fn mask<M: Message>(body: Bytes, view: &View) -> wire::Result<Bytes> {
            if M::kind(body.clone())? == "Status" {
                return Ok(body);
            }
            let mut object = M::unwrap(body.clone())?;
            if view.apply(&mut object)? { object.rewrap(body) } else { Ok(body) }
        }
        let body = match format_of(&answer.head.headers)? {
            Format::Json => mask::<Json>(answer.body, &self.view()),
            Format::Protobuf => mask::<Proto>(answer.body, &self.view()),
        };
        Ok(Response::from_parts(answer.head, full(body.map_err(Refusal::bad_upstream)?)))
    }

    /// The query with the selector for the class's Nodes. The API server filters, so paging and bookmarks stay its own.
    pub(crate) fn scoped_query(&self) -> Result<Query> {
        if self.target.kind == Kind::Service {
            return Ok(self.query.clone());
        }
        let mut selector = keys::rights(&self.shared.class);
        if let Some(theirs) = self.query.get("labelSelector").filter(|theirs| !theirs.trim().is_empty()) {
            if theirs.contains(keys::EXCLUDE_FROM_LOAD_BALANCERS) {
                let message = format!("{} is masked, so a selector cannot use it", keys::EXCLUDE_FROM_LOAD_BALANCERS);
                return Err(Refusal::new(StatusCode::BAD_REQUEST, message));
            }
            selector.extend([",", theirs]);
        }
        Ok(self.query.clone().with("labelSelector", Some(&selector)))
    }

    pub(crate) async fn list_or_watch(&self) -> Result<Response<Body>> {
        let response = self.upstream.send(Method::GET, &self.target, &self.scoped_query()?, self.accept, None).await?;
        let (head, body) = response.into_parts();
        let body = match (format_of(&head.headers)?, self.query.flag("watch")) {
            (Format::Json, false) => boxed(transcode(body, JsonStream::new(self.view(), false))),
            (Format::Json, true) => self.watch(transcode(body, JsonStream::new(self.view(), true))),
            (Format::Protobuf, true) => self.watch(transcode(body, ProtoWatch::new(self.view()))),
            (Format::Protobuf, false) => self.spool(body).await.map_err(Refusal::bad_upstream)?,
        };
        Ok(Response::from_parts(head, body))
    }

    /// Ends between two events when the gateway stops serving.
    fn watch(&self, events: impl Stream<Item = Chunk> + Send + 'static) -> Body {
        if self.target.kind == Kind::Service {
            self.shared.watching.send_replace(true);
        }
        let mut standing = self.shared.standing.clone();
        boxed(events.take_until(async move { _ = standing.wait_for(|standing| standing.is_err()).await }))
    }

    async fn spool(&self, mut body: Body) -> std::result::Result<Body, BoxError> {
        let mut list = ProtoList::new(self.view());
        let mut file = tempfile::spooled_tempfile_in(IN_MEMORY, &self.shared.scratch);
        let mut piece = Vec::new();
        while let Some(frame) = body.frame().await {
            list.push(frame?.data_ref().map_or(&[], |data| data), &mut piece)?;
            file.write_all(&piece).map_err(|error| format!("writing to {}: {error}", self.shared.scratch.display()))?;
            piece.clear();
        }
        if !list.is_complete() {
            return Err("the list is cut short".into());
        }
        file.rewind()?;
        let rest = std::iter::from_fn(move || {
            let mut piece = Vec::with_capacity(64 << 10);
            match Read::by_ref(&mut file).take(64 << 10).read_to_end(&mut piece) {
                Ok(0) => None,
                outcome => Some(outcome.map(|_| piece).map_err(BoxError::from)),
            }
        });
        Ok(boxed(stream::iter(std::iter::once(Ok(list.head())).chain(rest))))
    }
}

type Chunk = std::result::Result<Vec<u8>, BoxError>;

fn boxed(chunks: impl Stream<Item = Chunk> + Send + 'static) -> Body {
    StreamBody::new(chunks.map_ok(|chunk| Frame::data(Bytes::from(chunk)))).boxed_unsync()
}

/// An error breaks the connection, so that a CCM never takes part of a list for all of it.
fn transcode(body: Body, transcoder: impl Transcoder) -> impl Stream<Item = Chunk> + Send {
    stream::try_unfold((body, transcoder), async |(mut body, mut transcoder)| {
        let mut out = Vec::new();
        while out.is_empty() {
            match body.frame().await {
                Some(frame) => transcoder.push(frame?.data_ref().map_or(&[], |data| data), &mut out)?,
                None if transcoder.is_complete() => return Ok(None),
                None => return Err("the API server's answer is cut short".into()),
            }
        }
        Ok(Some((out, (body, transcoder))))
    })
}
