//! A protobuf message as its raw fields. Generated code would drop the fields of a newer Kubernetes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::{
    Field, Format, Malformed, Message, Result,
    field::{ENVELOPE_RAW, KEY, KIND, TYPE_META, VALUE},
};

/// What every whole body begins with.
pub(super) const MAGIC: &[u8] = b"k8s\0";
const LENGTH_DELIMITED: u64 = 2;

#[derive(Clone, Debug, Default)]
pub(crate) struct Proto(Vec<Raw>);

#[derive(Clone, Debug)]
struct Raw {
    number: u32,
    /// The key and the value.
    bytes: Bytes,
    /// Where the value begins, if it is length-delimited.
    payload: Option<usize>,
}

/// The start of a field.
pub(super) struct Header {
    pub(super) number: u32,
    /// Where the value begins, if it is length-delimited.
    pub(super) payload: Option<usize>,
    /// Where the field ends.
    pub(super) end: usize,
}

fn malformed(what: &str) -> Malformed {
    Malformed(format!("protobuf: {what}"))
}

/// The number at the start of `bytes` and its length, or `None` if it is cut short.
fn varint(bytes: &[u8]) -> Result<Option<(u64, usize)>> {
    let mut value = 0;
    for (index, byte) in bytes.iter().enumerate() {
        if index == 10 {
            return Err(malformed("a number is too long"));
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
pub(super) fn header(bytes: &[u8]) -> Result<Option<Header>> {
    let Some((key, key_length)) = varint(bytes)? else { return Ok(None) };
    let number =
        u32::try_from(key >> 3).ok().filter(|number| *number > 0).ok_or_else(|| malformed("a bad field number"))?;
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
        _ => Err(malformed("an unknown wire type")),
    }
}

impl Raw {
    fn new(field: Field, value: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(value.len() + 8);
        put_header(field, value.len() as u64, &mut bytes);
        let payload = Some(bytes.len());
        bytes.extend_from_slice(value);
        Self { number: field.1, bytes: bytes.into(), payload }
    }

    fn value(&self) -> Result<Bytes> {
        self.payload.map(|start| self.bytes.slice(start..)).ok_or_else(|| malformed("a field has the wrong type"))
    }
}

/// Go takes any bytes as a string, and the API server stores them, so they must not stop a watch.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Proto {
    fn values(&self, field: Field) -> impl DoubleEndedIterator<Item = Result<Bytes>> {
        self.0.iter().filter(move |raw| raw.number == field.1).map(Raw::value)
    }

    /// As in Go, the last of several counts.
    pub(super) fn bytes(&self, field: Field) -> Result<Option<Bytes>> {
        self.values(field).next_back().transpose()
    }

    pub(super) fn set_bytes(&mut self, field: Field, value: &[u8]) {
        self.replace(field, [Raw::new(field, value)]);
    }

    /// Keeps the order of field numbers, in which Go writes them.
    fn replace(&mut self, field: Field, values: impl IntoIterator<Item = Raw>) {
        self.clear(field);
        let at = self.0.iter().position(|raw| raw.number > field.1).unwrap_or(self.0.len());
        self.0.splice(at..at, values);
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

    fn parse(mut bytes: Bytes) -> Result<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let whole = header(&bytes)?.filter(|header| header.end <= bytes.len());
            let Header { number, payload, end } = whole.ok_or_else(|| malformed("a field is cut short"))?;
            fields.push(Raw { number, bytes: bytes.split_to(end), payload });
        }
        Ok(Self(fields))
    }

    fn encode(&self) -> Bytes {
        self.0.iter().map(|raw| &raw.bytes[..]).collect::<Vec<_>>().concat().into()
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
        self.0.iter().any(|raw| raw.number == field.1)
    }

    fn clear(&mut self, field: Field) {
        self.0.retain(|raw| raw.number != field.1);
    }

    fn copy(&mut self, from: Field, to: Field) -> Result<()> {
        self.set_bytes(to, &self.bytes(from)?.unwrap_or_default());
        Ok(())
    }

    fn text(&self, field: Field) -> Result<Option<String>> {
        Ok(self.bytes(field)?.as_deref().map(text))
    }

    fn set_text(&mut self, field: Field, text: &str) {
        self.set_bytes(field, text.as_bytes());
    }

    fn texts(&self, field: Field) -> Result<Vec<String>> {
        self.values(field).map(|value| Ok(text(&value?))).collect()
    }

    fn set_texts(&mut self, field: Field, texts: &[String]) {
        self.replace(field, texts.iter().map(|text| Raw::new(field, text.as_bytes())));
    }

    /// As in Go, several are merged.
    fn child(&self, field: Field) -> Result<Self> {
        Ok(Self(self.children(field)?.into_iter().flat_map(|part| part.0).collect()))
    }

    fn set_child(&mut self, field: Field, child: &Self) {
        self.set_bytes(field, &child.encode());
    }

    fn children(&self, field: Field) -> Result<Vec<Self>> {
        self.values(field).map(|value| Self::parse(value?)).collect()
    }

    fn map(&self, field: Field) -> Result<BTreeMap<String, String>> {
        self.children(field)?.iter().map(|entry| Ok((entry.string(KEY)?, entry.string(VALUE)?))).collect()
    }

    fn set_entry(&mut self, field: Field, key: &str, value: Option<&str>) -> Result<()> {
        let mut entries = BTreeMap::new();
        for raw in self.0.iter().filter(|raw| raw.number == field.1) {
            entries.insert(Self::parse(raw.value()?)?.bytes(KEY)?.unwrap_or_default(), raw.clone());
        }
        match value {
            Some(value) => {
                let entry = Self(vec![Raw::new(KEY, key.as_bytes()), Raw::new(VALUE, value.as_bytes())]);
                entries.insert(Bytes::copy_from_slice(key.as_bytes()), Raw::new(field, &entry.encode()))
            }
            None => entries.remove(key.as_bytes()),
        };
        self.replace(field, entries.into_values());
        Ok(())
    }
}
