//! Finds the objects in a JSON list or watch.

use bytes::Bytes;

use super::{Mask, Transcoder, check_size, event, item};
use crate::wire::{
    Json, Malformed, Result,
    scan::{Carry, Marks},
};

pub(crate) struct JsonStream<K> {
    mask: K,
    is_watch: bool,
    /// Whether any object has begun. An empty body is a valid watch, but not a valid list.
    began: bool,
    depth: usize,
    carry: Carry,
    /// Inside an array that is a member of the outermost object. A list has only one: its items.
    in_items: bool,
    /// Whether an item of that array has been passed on, so that the next needs a comma.
    has_item: bool,
    object: Option<Vec<u8>>,
}

impl<K: Mask> JsonStream<K> {
    pub(crate) fn new(mask: K, is_watch: bool) -> Self {
        Self {
            mask,
            is_watch,
            began: false,
            depth: 0,
            carry: Carry::default(),
            in_items: false,
            has_item: false,
            object: None,
        }
    }

    fn at_object_level(&self) -> bool {
        if self.is_watch { self.depth == 0 } else { self.depth == 2 && self.in_items }
    }

    fn emit(&mut self, object: Bytes, out: &mut Vec<u8>) -> Result<()> {
        if !self.is_watch {
            if let Some(item) = item::<Json>(object, &self.mask)? {
                out.extend(std::mem::replace(&mut self.has_item, true).then_some(b','));
                out.extend_from_slice(&item);
            }
            return Ok(());
        }
        event::<Json>(object, &self.mask, |frame| {
            out.extend_from_slice(frame);
            out.push(b'\n');
        })
    }

    /// Appends `bytes` to the current object, or else passes them on. Separators between objects are dropped and
    /// written anew, because items may be omitted.
    fn take(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let is_between_objects = self.at_object_level();
        match &mut self.object {
            Some(object) => object.extend_from_slice(bytes),
            None if self.is_watch || is_between_objects => {}
            None => out.extend_from_slice(bytes),
        }
        check_size(self.object.as_ref().map_or(0, Vec::len))
    }
}

impl<K: Mask> Transcoder for JsonStream<K> {
    fn push(&mut self, chunk: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (mut marks, mut taken) = (Marks::new(chunk, self.carry), 0);
        while let Some(index) = marks.next(false) {
            match chunk[index] {
                byte @ (b'{' | b'[') => {
                    if self.at_object_level() {
                        self.take(&chunk[taken..index], out)?;
                        (taken, self.object) = (index, Some(Vec::new()));
                    } else if self.depth == 1 {
                        self.take(&chunk[taken..=index], out)?;
                        (taken, self.in_items, self.has_item) = (index + 1, byte == b'[', false);
                    }
                    (self.began, self.depth) = (true, self.depth + 1);
                }
                _ => {
                    if !self.is_watch && self.at_object_level() {
                        taken = index;
                    }
                    self.depth =
                        self.depth.checked_sub(1).ok_or_else(|| Malformed("JSON: unmatched closing bracket".into()))?;
                    if self.at_object_level() {
                        self.take(&chunk[taken..=index], out)?;
                        taken = index + 1;
                        let object = self.object.take().unwrap_or_default();
                        self.emit(object.into(), out)?;
                    }
                }
            }
        }
        self.carry = marks.carry;
        self.take(&chunk[taken..], out)
    }

    fn is_complete(&self) -> bool {
        self.depth == 0 && (self.began || self.is_watch)
    }
}
