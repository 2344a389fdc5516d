//! Masks the body of a list or a watch as it arrives.

use std::{
    io::{Read, Seek, Write},
    path::Path,
};

use bytes::Bytes;
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    stream::{self, Fuse},
};
use http_body_util::{BodyDataStream, BodyExt, StreamBody};
use hyper::body::Frame;

use crate::{
    rejection::{Rejection, Result},
    response::{Body, BoxError},
    wire::{
        Format,
        stream::{JsonStream, Mask, ProtoList, ProtoWatch, Transcoder},
    },
};

/// A protobuf list larger than this is buffered in a file.
const IN_MEMORY: usize = 256 << 10;
/// How many bytes are sent in one write, if that many are available.
const PIECE: usize = 64 << 10;

/// Masks a list. A large protobuf list is buffered in the folder `scratch`, because it begins with its length.
pub(crate) async fn list(body: Body, format: Format, mask: impl Mask, scratch: &Path) -> Result<Body> {
    match format {
        Format::Json => Ok(boxed(Pieces::new(body, JsonStream::new(mask, false)).stream())),
        Format::Protobuf => spool(body, mask, scratch).await.map_err(Rejection::bad_upstream),
    }
}

/// Masks a watch. Each item is a whole number of events.
pub(crate) fn events(body: Body, format: Format, mask: impl Mask) -> impl Stream<Item = Chunk> + Send {
    match format {
        Format::Json => {
            Pieces { is_watch: true, ..Pieces::new(body, JsonStream::new(mask, true)) }.stream().left_stream()
        }
        Format::Protobuf => {
            Pieces { is_watch: true, ..Pieces::new(body, ProtoWatch::new(mask)) }.stream().right_stream()
        }
    }
}

async fn spool(body: Body, mask: impl Mask, scratch: &Path) -> std::result::Result<Body, BoxError> {
    let mut list = Pieces::new(body, ProtoList::new(mask));
    let mut file = tempfile::spooled_tempfile_in(IN_MEMORY, scratch);
    while let Some(piece) = list.next().await? {
        file.write_all(&piece).map_err(|error| format!("cannot write to {}: {error}", scratch.display()))?;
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

type Chunk = std::result::Result<Vec<u8>, BoxError>;

pub(crate) fn boxed(chunks: impl Stream<Item = Chunk> + Send + 'static) -> Body {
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
