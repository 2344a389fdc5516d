//! A JSON object kept as raw members, so that bulky values such as a Node's images are never parsed.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Field, Format, Malformed, Message, Result, field::KIND, scan::split};

/// Each member's name and value, in order. Names are normalized by [`quoted`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Json(Vec<[Bytes; 2]>);

impl From<serde_json::Error> for Malformed {
    fn from(error: serde_json::Error) -> Self {
        Self(format!("JSON: {error}"))
    }
}

/// Normalizes the escapes in a member's quoted name, so that names can be compared as bytes.
fn quoted(text: &Bytes, name: &[u8]) -> Result<Bytes> {
    match name {
        [b'"', inner @ .., b'"'] if inner.iter().all(|byte| *byte != b'\\') => Ok(text.slice_ref(name)),
        _ => Ok(encoded(serde_json::from_slice::<String>(name)?)),
    }
}

/// Whether the quoted `name` is that of `field`.
fn names(name: &[u8], field: Field) -> bool {
    name.get(1..name.len() - 1) == Some(field.0.as_bytes())
}

fn parts<'a>(text: &'a [u8], brackets: [u8; 2], what: &str) -> Result<Vec<&'a [u8]>> {
    let mut parts = Vec::with_capacity(32);
    let is_whole = split(text, brackets, |part| parts.push(part)).is_some();
    if is_whole { Ok(parts) } else { Err(Malformed(format!("JSON: expected {what}"))) }
}

fn encoded(value: impl Into<Value>) -> Bytes {
    value.into().to_string().into()
}

impl Json {
    pub(crate) fn from_value(value: &Value) -> Result<Self> {
        Self::parse(value.to_string().into())
    }

    pub(crate) fn to_value(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&self.encode())?)
    }

    pub(super) fn raw(&self, field: Field) -> Option<&Bytes> {
        self.0.iter().rfind(|[name, _]| names(name, field)).map(|[_, value]| value).filter(|value| *value != "null")
    }

    fn read<T: DeserializeOwned + Default>(&self, field: Field) -> Result<T> {
        let value = self.raw(field).map(|raw| serde_json::from_slice(raw)).transpose();
        Ok(value.map_err(|error| Malformed(format!("{}: {error}", field.0)))?.unwrap_or_default())
    }

    pub(super) fn set(&mut self, name: &str, value: Bytes) {
        let name = encoded(name);
        match self.0.iter_mut().rfind(|[present, _]| *present == name) {
            Some([_, present]) => *present = value,
            None => self.0.push([name, value]),
        }
    }
}

impl Message for Json {
    const FORMAT: Format = Format::Json;

    fn parse(bytes: Bytes) -> Result<Self> {
        let parts = parts(&bytes, *b"{}", "an object")?;
        let (pairs, []) = parts.as_chunks() else { return Err(Malformed("JSON: a member has no value".into())) };
        let mut members = Vec::with_capacity(pairs.len());
        for [name, value] in pairs {
            members.push([quoted(&bytes, name)?, bytes.slice_ref(value)]);
        }
        Ok(Self(members))
    }

    fn encode(&self) -> Bytes {
        let mut out =
            Vec::with_capacity(self.0.iter().map(|[name, value]| name.len() + value.len() + 2).sum::<usize>() + 2);
        out.push(b'{');
        for (index, [name, value]) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            out.extend_from_slice(name);
            out.push(b':');
            out.extend_from_slice(value);
        }
        out.push(b'}');
        out.into()
    }

    fn unwrap(body: Bytes) -> Result<Self> {
        Self::parse(body)
    }

    fn rewrap(&self, _: Bytes) -> Result<Bytes> {
        Ok(self.encode())
    }

    fn kind(body: Bytes) -> Result<String> {
        Self::parse(body)?.string(KIND)
    }

    fn has(&self, field: Field) -> bool {
        self.raw(field).is_some()
    }

    fn clear(&mut self, field: Field) {
        self.0.retain(|[name, _]| !names(name, field));
    }

    fn blank(&mut self, field: Field) {
        self.clear(field);
    }

    fn copy(&mut self, from: Field, to: Field) -> Result<()> {
        self.set(to.0, self.raw(from).cloned().unwrap_or("null".into()));
        Ok(())
    }

    fn text(&self, field: Field) -> Result<Option<String>> {
        self.read(field)
    }

    fn set_text(&mut self, field: Field, text: &str) {
        self.set(field.0, encoded(text));
    }

    fn texts(&self, field: Field) -> Result<Vec<String>> {
        self.read(field)
    }

    fn set_texts(&mut self, field: Field, texts: &[String]) {
        if texts.is_empty() { self.clear(field) } else { self.set(field.0, encoded(texts)) }
    }

    fn child(&self, field: Field) -> Result<Self> {
        self.raw(field).map_or(Ok(Self::default()), |raw| Self::parse(raw.clone()))
    }

    fn set_child(&mut self, field: Field, child: &Self) {
        self.set(field.0, child.encode());
    }

    fn children(&self, field: Field) -> Result<Vec<Self>> {
        let Some(raw) = self.raw(field) else { return Ok(Vec::new()) };
        parts(raw, *b"[]", "an array")?.into_iter().map(|item| Self::parse(raw.slice_ref(item))).collect()
    }

    fn set_children(&mut self, field: Field, children: &[Self]) {
        let items = children.iter().map(Self::encode).collect::<Vec<_>>().join(&b',');
        self.set(field.0, [b"[", &items[..], b"]"].concat().into());
    }

    /// In a patch an entry can be null. Such an entry is omitted.
    fn map(&self, field: Field) -> Result<BTreeMap<String, String>> {
        let entries: BTreeMap<String, Option<String>> = self.read(field)?;
        Ok(entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    fn entries<const N: usize>(&self, field: Field, keys: [&str; N]) -> Result<[Option<String>; N]> {
        let mut entries = self.map(field)?;
        Ok(keys.map(|key| entries.remove(key)))
    }

    fn set_entry(&mut self, field: Field, key: &str, value: Option<&str>) -> Result<()> {
        let mut entries = self.child(field)?;
        match value {
            Some(value) => entries.set(key, encoded(value)),
            None => {
                let key = encoded(key);
                entries.0.retain(|[name, _]| *name != key);
            }
        }
        if entries.0.is_empty() {
            self.clear(field);
        } else {
            self.set_child(field, &entries);
        }
        Ok(())
    }
}
