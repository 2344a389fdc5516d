//! Kubernetes' two wire formats, edited in place, so that unknown fields pass through byte for byte.

pub(crate) mod field;
mod json;
mod proto;
mod scan;
pub(crate) mod stream;

use std::collections::BTreeMap;

use bytes::Bytes;
pub(crate) use field::Field;
pub(crate) use json::Json;
pub(crate) use proto::Proto;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Malformed(pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, Malformed>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Protobuf,
}

/// The media type of a `Content-Type` header, without its parameters.
pub(crate) fn media_type(header: &str) -> &str {
    header.split(';').next().unwrap_or_default().trim()
}

impl Format {
    pub(crate) fn media_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Protobuf => "application/vnd.kubernetes.protobuf",
        }
    }

    pub(crate) fn of(content_type: &str) -> Option<Self> {
        [Self::Json, Self::Protobuf]
            .into_iter()
            .find(|it| it.media_type().eq_ignore_ascii_case(media_type(content_type)))
    }

    /// The first format in an `Accept` header that holds whole objects. Tables and metadata cannot be masked.
    pub(crate) fn accepted(accept: &str) -> Option<Self> {
        let whole = |range: &&str| !range.split(';').any(|parameter| parameter.trim().starts_with("as="));
        accept.split(',').filter(whole).find_map(|range| match media_type(range) {
            "" | "*/*" | "application/*" => Some(Self::Json),
            other => Self::of(other),
        })
    }
}

/// One level of an object, in either format. The masks are written once, against this trait.
pub(crate) trait Message: Clone + Default {
    const FORMAT: Format;

    /// Reads an object that is part of another, such as an item of a list.
    fn parse(bytes: Bytes) -> Result<Self>;
    fn encode(&self) -> Bytes;
    /// Reads the object from a whole HTTP body.
    fn unwrap(body: Bytes) -> Result<Self>;
    /// Encodes this object as a whole HTTP body, reusing the envelope of `original`.
    fn rewrap(&self, original: Bytes) -> Result<Bytes>;
    fn kind(body: Bytes) -> Result<String>;

    fn has(&self, field: Field) -> bool;
    fn clear(&mut self, field: Field);
    /// Empties a non-optional string as Go does: the field is omitted from JSON, but kept in protobuf.
    fn blank(&mut self, field: Field);
    fn copy(&mut self, from: Field, to: Field) -> Result<()>;
    fn text(&self, field: Field) -> Result<Option<String>>;
    fn set_text(&mut self, field: Field, text: &str);
    fn texts(&self, field: Field) -> Result<Vec<String>>;
    /// An empty slice removes the field.
    fn set_texts(&mut self, field: Field, texts: &[String]);
    /// Returns an empty message if the field is absent.
    fn child(&self, field: Field) -> Result<Self>;
    fn set_child(&mut self, field: Field, child: &Self);
    fn children(&self, field: Field) -> Result<Vec<Self>>;
    fn set_children(&mut self, field: Field, children: &[Self]);
    fn map(&self, field: Field) -> Result<BTreeMap<String, String>>;
    /// The values that a map has for these keys.
    fn entries<const N: usize>(&self, field: Field, keys: [&str; N]) -> Result<[Option<String>; N]>;
    /// Sets or removes one entry of a map, and leaves the others as they are.
    fn set_entry(&mut self, field: Field, key: &str, value: Option<&str>) -> Result<()>;

    /// Returns an empty string if the field is absent. For most fields, protobuf does not distinguish the two.
    fn string(&self, field: Field) -> Result<String> {
        Ok(self.text(field)?.unwrap_or_default())
    }

    fn edit(&mut self, field: Field, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut child = self.child(field)?;
        change(&mut child);
        self.set_child(field, &child);
        Ok(())
    }

    fn set_label(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let mut metadata = self.child(field::METADATA)?;
        metadata.set_entry(field::LABELS, key, value)?;
        self.set_child(field::METADATA, &metadata);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_objects_are_accepted() {
        for (accept, format) in [
            ("", Some(Format::Json)),
            ("application/vnd.kubernetes.protobuf, */*", Some(Format::Protobuf)),
            ("application/json;as=Table;v=v1;g=meta.k8s.io,application/json", Some(Format::Json)),
            ("application/cbor, application/json;q=0.9", Some(Format::Json)),
            ("application/vnd.kubernetes.protobuf; as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", None),
            ("application/yaml", None),
        ] {
            assert_eq!(Format::accepted(accept), format, "{accept}");
        }
    }
}
