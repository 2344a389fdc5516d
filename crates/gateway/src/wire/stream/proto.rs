//! Finds the objects in a protobuf list or watch.

use bytes::{Buf, BytesMut};

use super::{Mask, Transcoder, check_size, event, item};
use crate::wire::{
    Malformed, Proto, Result,
    field::{ENVELOPE_RAW, ITEMS},
    proto::{self, MAGIC},
};

/// A protobuf watch: a sequence of frames, each prefixed with its length in four bytes.
pub(crate) struct ProtoWatch<K> {
    mask: K,
    buffer: BytesMut,
}

impl<K: Mask> ProtoWatch<K> {
    pub(crate) fn new(mask: K) -> Self {
        Self { mask, buffer: BytesMut::new() }
    }
}

impl<K: Mask> Transcoder for ProtoWatch<K> {
    fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.buffer.extend_from_slice(chunk);
        while let Some(length) = self.buffer.first_chunk().map(|prefix| u32::from_be_bytes(*prefix) as usize) {
            check_size(length)?;
            if self.buffer.len() < 4 + length {
                break;
            }
            self.buffer.advance(4);
            event::<Proto>(self.buffer.split_to(length).freeze(), &self.mask, |frame| {
                out.extend_from_slice(&(frame.len() as u32).to_be_bytes());
                out.extend_from_slice(frame);
            })?;
        }
        Ok(())
    }

    fn is_complete(&self) -> bool {
        self.buffer.is_empty()
    }
}

/// A protobuf list. The envelope begins with the list's length, which masking changes. So [`Transcoder::push`] yields
/// the items first, and [`Self::head`] then returns the bytes to send before them.
pub(crate) struct ProtoList<K> {
    mask: K,
    buffer: BytesMut,
    /// The envelope up to the list.
    head: Vec<u8>,
    /// How much of the list has yet to be read, once it has begun.
    remaining: Option<usize>,
    length: u64,
}

impl<K: Mask> ProtoList<K> {
    pub(crate) fn new(mask: K) -> Self {
        Self { mask, buffer: BytesMut::new(), head: Vec::new(), remaining: None, length: 0 }
    }

    /// The bytes to send before everything that `push` yielded.
    pub(crate) fn head(mut self) -> Vec<u8> {
        proto::put_header(ENVELOPE_RAW, self.length, &mut self.head);
        self.head
    }
}

impl<K: Mask> Transcoder for ProtoList<K> {
    fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.buffer.extend_from_slice(chunk);
        if self.head.is_empty() {
            match self.buffer.get(..MAGIC.len()) {
                None => return Ok(()),
                Some(MAGIC) => self.head = self.buffer.split_to(MAGIC.len()).to_vec(),
                Some(_) => return Err(Malformed("protobuf: the list lacks the magic bytes".into())),
            }
        }
        while let Some(header) = proto::header(&self.buffer)? {
            let in_envelope = self.remaining.unwrap_or(0) == 0;
            if let Some(start) = header.payload.filter(|_| in_envelope && header.number == ENVELOPE_RAW.1) {
                if self.remaining.is_some() {
                    return Err(Malformed("protobuf: the envelope contains two lists".into()));
                }
                self.remaining = Some(header.end - start);
                self.buffer.advance(start);
                continue;
            }
            check_size(header.end)?;
            if self.buffer.len() < header.end {
                break;
            }
            let field = self.buffer.split_to(header.end).freeze();
            match self.remaining {
                None => self.head.extend_from_slice(&field),
                Some(0) => out.extend_from_slice(&field),
                Some(remaining) => {
                    let left = remaining.checked_sub(field.len());
                    self.remaining = Some(left.ok_or_else(|| Malformed("protobuf: an item overruns its list".into()))?);
                    let before = out.len();
                    match header.payload.filter(|_| header.number == ITEMS.1) {
                        Some(start) => {
                            if let Some(item) = item::<Proto>(field.slice(start..), &self.mask)? {
                                proto::put_header(ITEMS, item.len() as u64, out);
                                out.extend_from_slice(&item);
                            }
                        }
                        None => out.extend_from_slice(&field),
                    }
                    self.length += (out.len() - before) as u64;
                }
            }
        }
        Ok(())
    }

    fn is_complete(&self) -> bool {
        self.remaining == Some(0) && self.buffer.is_empty()
    }
}
