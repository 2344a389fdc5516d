//! A response's body, decompressed as it arrives.

use std::time::Duration;

use bytes::Bytes;
use http::{
    Response,
    header::{CONTENT_ENCODING, CONTENT_LENGTH},
};
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use tower::BoxError;

use super::{gzip::Gunzip, progress};

pub(super) type Answer = UnsyncBoxBody<Bytes, BoxError>;

struct Reader<H> {
    body: Incoming,
    gunzip: Option<Box<Gunzip>>,
    pause: Duration,
    _held: H,
}

/// The body fails if it stops for longer than `pause`. `held` is dropped when the body ends.
pub(super) fn decode(response: Response<Incoming>, pause: Duration, held: impl Send + 'static) -> Response<Answer> {
    let (mut head, body) = response.into_parts();
    let is_compressed = head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
    if is_compressed {
        head.headers.remove(CONTENT_ENCODING);
        head.headers.remove(CONTENT_LENGTH);
    }
    let reader = Reader { body, gunzip: is_compressed.then(Box::default), pause, _held: held };
    let frames = futures::stream::try_unfold(reader, |mut reader| async move {
        Ok(reader.next().await?.map(|data| (Frame::data(data), reader)))
    });
    Response::from_parts(head, StreamBody::new(frames).boxed_unsync())
}

impl<H> Reader<H> {
    async fn next(&mut self) -> Result<Option<Bytes>, BoxError> {
        loop {
            if let Some(gunzip) = &mut self.gunzip
                && let Some(piece) = gunzip.next()?
            {
                return Ok(Some(piece));
            }
            let frame = progress::step(self.pause, self.body.frame()).await?.transpose()?;
            match (frame.map(|frame| frame.into_data().unwrap_or_default()), &mut self.gunzip) {
                (data, None) => return Ok(data),
                (Some(data), Some(gunzip)) => gunzip.push(data),
                (None, Some(gunzip)) => return Ok(gunzip.finish().map(|()| None)?),
            }
        }
    }
}
