//! A protobuf message as its raw fields. Generated code would drop the fields of a newer Kubernetes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{
    Field, Format, Malformed, Message, Result,
    field::{ENVELOPE_RAW, KEY, KIND, TYPE_META, VALUE},
};

/// The prefix of every protobuf body in Kubernetes.
pub(super) const MAGIC: &[u8] = b"k8s\0";
const LENGTH_DELIMITED: u64 = 2;

/// A sequence of complete fields, read in place, because a mask needs only a few of a Node's hundreds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Proto(Bytes);

#[derive(Clone, Copy)]
struct Raw<'a> {
    number: u32,
    /// The key and the value.
    bytes: &'a [u8],
    /// The value, if it is length-delimited.
    payload: Option<&'a [u8]>,
}

pub(super) struct Header {
    pub(super) number: u32,
    /// Where the value begins, if it is length-delimited.
    pub(super) payload: Option<usize>,
    pub(super) end: usize,
}

#[cold]
fn malformed(what: &str) -> Malformed {
    Malformed(format!("protobuf: {what}"))
}

/// The varint at the start of `bytes` and its length, or `None` if it is truncated.
#[inline]
fn varint(bytes: &[u8]) -> Result<Option<(u64, usize)>> {
    let mut value = 0;
    for (index, byte) in bytes.iter().enumerate() {
        if index == 10 {
            return Err(malformed("a varint is too long"));
        }
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            return Ok(Some((value, index + 1)));
        }
    }
    Ok(None)
}

fn put_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes what comes before a length-delimited value.
pub(super) fn put_header(field: Field, length: u64, out: &mut Vec<u8>) {
    put_varint(u64::from(field.1) << 3 | LENGTH_DELIMITED, out);
    put_varint(length, out);
}

/// The header of the field at the start of `bytes`, or `None` if it is cut short.
#[inline]
pub(super) fn header(bytes: &[u8]) -> Result<Option<Header>> {
    let Some((key, key_length)) = varint(bytes)? else { return Ok(None) };
    let number = u32::try_from(key >> 3)
        .ok()
        .filter(|number| *number > 0)
        .ok_or_else(|| malformed("a field number is invalid"))?;
    let scalar = |length| Header { number, payload: None, end: key_length + length };
    let next = || varint(bytes.get(key_length..).unwrap_or_default());
    match key & 7 {
        0 => Ok(next()?.map(|(_, length)| scalar(length))),
        1 => Ok(Some(scalar(8))),
        5 => Ok(Some(scalar(4))),
        LENGTH_DELIMITED => {
            let Some((size, length)) = next()? else { return Ok(None) };
            let start = key_length + length;
            let end = usize::try_from(size).ok().and_then(|size| size.checked_add(start));
            Ok(Some(Header { number, payload: Some(start), end: end.ok_or_else(|| malformed("a field is too long"))? }))
        }
        _ => Err(malformed("a field has an unknown wire type")),
    }
}

fn put(field: Field, value: &[u8], out: &mut Vec<u8>) {
    put_header(field, value.len() as u64, out);
    out.extend_from_slice(value);
}

/// Iterates over a message's fields, and stops at the first incomplete one.
struct Fields<'a>(&'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = Raw<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Raw<'a>> {
        let Header { number, payload, end } = match *self.0 {
            [] => return None,
            // Most fields have one byte for their key and one for their length.
            [key @ 8..0x80, length @ ..0x80, ..] if u64::from(key & 7) == LENGTH_DELIMITED => {
                Header { number: (key >> 3).into(), payload: Some(2), end: 2 + usize::from(length) }
            }
            _ => header(self.0).ok()??,
        };
        let bytes = self.0.split_off(..end)?;
        Some(Raw { number, bytes, payload: payload.map(|start| &bytes[start..]) })
    }
}

fn check(message: &[u8]) -> Result<()> {
    let mut fields = Fields(message);
    fields.by_ref().for_each(drop);
    if fields.0.is_empty() { Ok(()) } else { header(fields.0).and(Err(malformed("a field is truncated"))) }
}

/// `message` must have been checked.
fn values(message: &[u8], field: Field) -> impl Iterator<Item = Result<&[u8]>> {
    let found = Fields(message).filter(move |raw| raw.number == field.1);
    found.map(|raw| raw.payload.ok_or_else(|| malformed("a field has the wrong type")))
}

/// As in Go, the last value of a repeated field counts.
fn last(message: &[u8], field: Field) -> Result<Option<&[u8]>> {
    values(message, field).try_fold(None, |_, value| value.map(Some))
}

fn pair(entry: &[u8]) -> Result<(&[u8], &[u8])> {
    check(entry)?;
    Ok((last(entry, KEY)?.unwrap_or_default(), last(entry, VALUE)?.unwrap_or_default()))
}

/// Go accepts invalid UTF-8 in a string and the API server stores it, so it must not break a watch.
fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), Into::into)
}

impl Proto {
    pub(super) fn bytes(&self, field: Field) -> Result<Option<Bytes>> {
        Ok(last(&self.0, field)?.map(|value| self.0.slice_ref(value)))
    }

    pub(super) fn set_bytes(&mut self, field: Field, value: &[u8]) {
        self.replace(field, &[value]);
    }

    /// Keeps the order of field numbers, in which Go writes them.
    fn replace(&mut self, field: Field, mut values: &[&[u8]]) {
        let mut out = Vec::with_capacity(self.0.len() + values.iter().map(|value| value.len() + 8).sum::<usize>());
        for raw in Fields(&self.0).filter(|raw| raw.number != field.1) {
            if raw.number > field.1 {
                std::mem::take(&mut values).iter().for_each(|value| put(field, value, &mut out));
            }
            out.extend_from_slice(raw.bytes);
        }
        values.iter().for_each(|value| put(field, value, &mut out));
        self.0 = out.into();
    }

    fn envelope(body: &Bytes) -> Result<Self> {
        if !body.starts_with(MAGIC) {
            return Err(malformed("the body does not begin with Kubernetes' four magic bytes"));
        }
        Self::parse(body.slice(MAGIC.len()..))
    }
}

impl Message for Proto {
    const FORMAT: Format = Format::Protobuf;

    fn parse(bytes: Bytes) -> Result<Self> {
        check(&bytes)?;
        Ok(Self(bytes))
    }

    fn encode(&self) -> Bytes {
        self.0.clone()
    }

    fn unwrap(body: Bytes) -> Result<Self> {
        Self::parse(Self::envelope(&body)?.bytes(ENVELOPE_RAW)?.unwrap_or_default())
    }

    fn rewrap(&self, original: Bytes) -> Result<Bytes> {
        let mut envelope = Self::envelope(&original)?;
        envelope.set_bytes(ENVELOPE_RAW, &self.encode());
        Ok([MAGIC, &envelope.encode()].concat().into())
    }

    fn kind(body: Bytes) -> Result<String> {
        Self::envelope(&body)?.child(TYPE_META)?.string(KIND)
    }

    fn has(&self, field: Field) -> bool {
        Fields(&self.0).any(|raw| raw.number == field.1)
    }

    fn clear(&mut self, field: Field) {
        self.replace(field, &[]);
    }

    fn blank(&mut self, field: Field) {
        self.set_text(field, "");
    }

    fn copy(&mut self, from: Field, to: Field) -> Result<()> {
        self.set_bytes(to, &self.bytes(from)?.unwrap_or_default());
        Ok(())
    }

    fn text(&self, field: Field) -> Result<Option<String>> {
        Ok(last(&self.0, field)?.map(text))
    }

    fn set_text(&mut self, field: Field, text: &str) {
        self.set_bytes(field, text.as_bytes());
    }

    fn texts(&self, field: Field) -> Result<Vec<String>> {
        values(&self.0, field).map(|value| value.map(text)).collect()
    }

    fn set_texts(&mut self, field: Field, texts: &[String]) {
        self.replace(field, &texts.iter().map(String::as_bytes).collect::<Vec<_>>());
    }

    /// As in Go, repeated occurrences of a message field are merged.
    fn child(&self, field: Field) -> Result<Self> {
        let mut parts = values(&self.0, field);
        if let (Some(only), None) = (parts.next(), parts.next()) {
            return Self::parse(self.0.slice_ref(only?));
        }
        Ok(Self(self.children(field)?.into_iter().flat_map(|part| part.0).collect()))
    }

    fn set_child(&mut self, field: Field, child: &Self) {
        self.set_bytes(field, &child.encode());
    }

    fn children(&self, field: Field) -> Result<Vec<Self>> {
        values(&self.0, field).map(|value| Self::parse(self.0.slice_ref(value?))).collect()
    }

    fn set_children(&mut self, field: Field, children: &[Self]) {
        self.replace(field, &children.iter().map(|child| &child.0[..]).collect::<Vec<_>>());
    }

    fn map(&self, field: Field) -> Result<BTreeMap<String, String>> {
        values(&self.0, field).map(|entry| pair(entry?).map(|(key, value)| (text(key), text(value)))).collect()
    }

    fn entries<const N: usize>(&self, field: Field, keys: [&str; N]) -> Result<[Option<String>; N]> {
        let mut found = [None; N];
        for entry in values(&self.0, field) {
            let (key, value) = pair(entry?)?;
            if let Some(index) = keys.iter().position(|wanted| wanted.as_bytes() == key) {
                found[index] = Some(value);
            }
        }
        Ok(found.map(|value| value.map(text)))
    }

    fn set_entry(&mut self, field: Field, key: &str, value: Option<&str>) -> Result<()> {
        let (before, mut entries, mut new) = (self.0.clone(), BTreeMap::new(), Vec::new());
        for entry in values(&before, field) {
            let entry = entry?;
            entries.insert(pair(entry)?.0, entry);
        }
        entries.remove(key.as_bytes());
        if let Some(value) = value {
            put(KEY, key.as_bytes(), &mut new);
            put(VALUE, value.as_bytes(), &mut new);
            entries.insert(key.as_bytes(), &new);
        }
        self.replace(field, &entries.into_values().collect::<Vec<_>>());
        Ok(())
    }
}
