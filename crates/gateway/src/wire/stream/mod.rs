//! Lists and watches, masked one object at a time as their bytes arrive.

mod json;
mod proto;

use bytes::Bytes;
pub(crate) use json::JsonStream;
pub(crate) use proto::{ProtoList, ProtoWatch};

use super::{
    Json, Malformed, Message, Proto, Result,
    field::{EXTENSION_RAW, OBJECT, TYPE},
};

/// client-go takes no larger frame either.
const OBJECT_LIMIT: usize = 16 << 20;

/// Where an object arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// In a list, or in an ADDED event.
    Listed,
    Modified,
    Deleted,
}

/// What becomes of an object in a list or a watch.
pub(crate) enum Fate<M> {
    /// It passes as it came.
    Unchanged,
    /// It passes, masked.
    Masked,
    /// It passes masked, and this goes before it as a MODIFIED event.
    Preceded(M),
    /// It is left out.
    Omitted,
    /// It becomes a DELETED event with this in it.
    Withdrawn(M),
}

/// What is done to each object.
pub(crate) trait Mask: Send + 'static {
    /// Changes `object` to what the CCM is to see, and tells whether that is any different.
    fn apply<M: Message>(&self, object: &mut M) -> Result<bool>;

    /// As [`Self::apply`], for an object in a list or a watch.
    fn stream<M: Message>(&self, object: &mut M, arrival: Arrival) -> Result<Fate<M>>;
}

/// Turns a body into another, in pieces that are cut anywhere.
pub(crate) trait Transcoder: Send + 'static {
    fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// Whether a body that ends here is whole.
    fn is_complete(&self) -> bool;

    /// Whether its reader waits for each object, and not for the end.
    fn is_watch(&self) -> bool;
}

fn check_size(size: usize) -> Result<()> {
    if size <= OBJECT_LIMIT { Ok(()) } else { Err(Malformed("an object is over 16 MiB".into())) }
}

/// Masks a whole body with one object in it. A `Status` stays as it is.
pub(crate) fn object<M: Message>(body: Bytes, mask: &impl Mask) -> Result<Bytes> {
    if M::kind(body.clone())? == "Status" {
        return Ok(body);
    }
    let mut object = M::unwrap(body.clone())?;
    if mask.apply(&mut object)? { object.rewrap(body) } else { Ok(body) }
}

/// What an item of a list becomes, unless it is left out.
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
        self.edit(OBJECT, |extension| {
            extension.set_bytes(EXTENSION_RAW, &body);
            Ok(())
        })
    }
}

/// Passes on what one watch event becomes.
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
