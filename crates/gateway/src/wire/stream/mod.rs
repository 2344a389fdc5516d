//! Lists and watches, masked one object at a time as their bytes arrive.

mod json;
mod proto;
mod shard;

use bytes::Bytes;
pub(crate) use json::JsonStream;
pub(crate) use proto::{ProtoList, ProtoWatch};
pub(crate) use shard::Sharded;

use super::{
    Json, Malformed, Message, Proto, Result,
    field::{EXTENSION_RAW, OBJECT, TYPE},
};

/// client-go has the same limit on a frame.
const OBJECT_LIMIT: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// In a list, or in an ADDED event.
    Listed,
    Modified,
    Deleted,
}

/// What becomes of an object in a list or a watch.
pub(crate) enum Fate<M> {
    Unchanged,
    Masked,
    /// The object is sent masked, after a MODIFIED event that contains this one.
    Preceded(M),
    Omitted,
    /// A DELETED event that contains this tombstone is sent instead.
    Withdrawn(M),
}

pub(crate) trait Mask: Send + 'static {
    /// Changes `object` to what the CCM should see. Returns true if anything changed.
    fn apply<M: Message>(&self, object: &mut M) -> Result<bool>;

    /// As [`Self::apply`], for an object in a list or a watch.
    fn stream<M: Message>(&self, object: &mut M, arrival: Arrival) -> Result<Fate<M>>;
}

/// Transforms a body that arrives in chunks, which may be split at any byte.
pub(crate) trait Transcoder: Send + 'static {
    fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// Whether the body would be complete if it ended now.
    fn is_complete(&self) -> bool;
}

fn check_size(size: usize) -> Result<()> {
    if size <= OBJECT_LIMIT { Ok(()) } else { Err(Malformed("an object is larger than 16 MiB".into())) }
}

/// Masks a whole body with one object in it. A `Status` stays as it is.
pub(crate) fn object<M: Message>(body: Bytes, mask: &impl Mask) -> Result<Bytes> {
    if M::kind(body.clone())? == "Status" {
        return Ok(body);
    }
    let mut object = M::unwrap(body.clone())?;
    if mask.apply(&mut object)? { object.rewrap(body) } else { Ok(body) }
}

/// Masks one item of a list. Returns `None` if the item is omitted.
fn item<M: Message>(bytes: Bytes, mask: &impl Mask) -> Result<Option<Bytes>> {
    let mut object = M::parse(bytes.clone())?;
    Ok(match mask.stream(&mut object, Arrival::Listed)? {
        Fate::Unchanged => Some(bytes),
        Fate::Masked | Fate::Preceded(_) => Some(object.encode()),
        Fate::Omitted | Fate::Withdrawn(_) => None,
    })
}

/// How a format holds an object in a watch event.
trait Event: Message {
    fn body(&self) -> Result<Bytes>;
    fn set_body(&mut self, body: Bytes) -> Result<()>;
}

impl Event for Json {
    fn body(&self) -> Result<Bytes> {
        Ok(self.raw(OBJECT).cloned().unwrap_or_default())
    }

    fn set_body(&mut self, body: Bytes) -> Result<()> {
        self.set(OBJECT.0, body);
        Ok(())
    }
}

impl Event for Proto {
    fn body(&self) -> Result<Bytes> {
        Ok(self.child(OBJECT)?.bytes(EXTENSION_RAW)?.unwrap_or_default())
    }

    fn set_body(&mut self, body: Bytes) -> Result<()> {
        self.edit(OBJECT, |extension| extension.set_bytes(EXTENSION_RAW, &body))
    }
}

/// Masks one watch event, and calls `emit` for each of the zero to two resulting events.
fn event<M: Event>(frame: Bytes, mask: &impl Mask, mut emit: impl FnMut(&[u8])) -> Result<()> {
    let event = M::parse(frame.clone())?;
    let kind = event.string(TYPE)?;
    if kind == "BOOKMARK" || kind == "ERROR" {
        emit(&frame);
        return Ok(());
    }
    let body = event.body()?;
    let mut object = M::unwrap(body.clone())?;
    let holding = |kind: &str, object: &M| {
        let mut event = event.clone();
        event.set_text(TYPE, kind);
        event.set_body(object.rewrap(body.clone())?)?;
        Result::Ok(event.encode())
    };
    let arrival = match kind.as_str() {
        "ADDED" => Arrival::Listed,
        "DELETED" => Arrival::Deleted,
        _ => Arrival::Modified,
    };
    match mask.stream(&mut object, arrival)? {
        Fate::Unchanged => emit(&frame),
        Fate::Masked => emit(&holding(&kind, &object)?),
        Fate::Preceded(first) => {
            emit(&holding("MODIFIED", &first)?);
            emit(&holding(&kind, &object)?);
        }
        Fate::Omitted => {}
        Fate::Withdrawn(tombstone) => emit(&holding("DELETED", &tombstone)?),
    }
    Ok(())
}
