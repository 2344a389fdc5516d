//! Parses the body of a write, in each format that the API server accepts.

use bytes::Bytes;
use http::StatusCode;
use serde_json::{Map, Value};

use super::{operations::apply_operations, strategic};
use crate::{
    rejection::{Rejection, Result},
    wire::{Format, Json, Malformed, media_type},
};

pub(super) const MERGE: &str = "application/merge-patch+json";
pub(super) const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub(super) const APPLY: &str = "application/apply-patch+yaml";
const JSON_PATCH: &str = "application/json-patch+json";

/// A whole object.
#[derive(Clone)]
pub(crate) enum Object {
    Json(Bytes),
    Proto(Bytes),
}

fn unsupported(content_type: &str) -> Rejection {
    let message = format!("the gateway does not support the content type {content_type:?} for this request");
    Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}

/// Parsing removes duplicate keys, so the API server cannot pick a different duplicate than the gateway did.
fn json(body: &[u8]) -> Result<Value> {
    Ok(serde_json::from_slice(body).map_err(Malformed::from)?)
}

fn yaml(body: &[u8]) -> Result<Value> {
    json(body).or_else(|_| Ok(serde_saphyr::from_slice(body).map_err(|error| Malformed(format!("YAML: {error}")))?))
}

fn object(value: Value) -> Result<Value> {
    if value.is_object() { Ok(value) } else { Err(Malformed("expected a JSON object".into()).into()) }
}

impl Object {
    pub(crate) fn parse(content_type: &str, body: Bytes) -> Result<Self> {
        let value = match (Format::of(content_type), media_type(content_type)) {
            (Some(Format::Protobuf), _) => return Ok(Self::Proto(body)),
            (Some(Format::Json), _) | (_, "") => json(&body)?,
            (_, "application/yaml") => yaml(&body)?,
            _ => return Err(unsupported(content_type)),
        };
        Ok(Self::Json(object(value)?.to_string().into()))
    }
}

pub(super) enum Patch {
    /// A partial object, with its media type.
    Partial(&'static str, Value),
    Operations(json_patch::Patch),
}

/// A patch, with the CCM's view of the object before and after it.
pub(super) struct Patched {
    pub(super) media_type: &'static str,
    pub(super) patch: Value,
    pub(super) before: Value,
    pub(super) after: Value,
}

impl Patch {
    pub(super) fn parse(content_type: &str, body: &[u8]) -> Result<Self> {
        Ok(match media_type(content_type) {
            MERGE => Self::Partial(MERGE, object(json(body)?)?),
            STRATEGIC => {
                let patch = object(json(body)?)?;
                strategic::check(&patch)?;
                Self::Partial(STRATEGIC, patch)
            }
            APPLY => Self::Partial(APPLY, object(yaml(body)?)?),
            JSON_PATCH => Self::Operations(serde_json::from_slice(body).map_err(Malformed::from)?),
            _ => return Err(unsupported(content_type)),
        })
    }

    pub(super) fn on(&self, view: &Json) -> Result<Patched> {
        let before = view.to_value()?;
        let mut after = before.clone();
        let (media_type, patch) = match self {
            Self::Partial(MERGE, patch) => {
                json_patch::merge(&mut after, patch);
                (MERGE, patch.clone())
            }
            Self::Partial(media_type, patch) => {
                strategic::merge(&mut after, patch);
                (*media_type, patch.clone())
            }
            // Its paths and tests refer to the masked view, so only its effect can be forwarded.
            Self::Operations(operations) => {
                apply_operations(&mut after, operations)?;
                after = object(after)?;
                (MERGE, difference(&before, &after))
            }
        };
        Ok(Patched { media_type, patch, before, after })
    }
}

/// The merge patch that turns `before` into `after`.
fn difference(before: &Value, after: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (before, after) else { return after.clone() };
    let removed = before.keys().filter(|name| !after.contains_key(*name)).map(|name| (name.clone(), Value::Null));
    let changed = (after.iter().filter(|(name, value)| before.get(*name) != Some(value)))
        .map(|(name, value)| (name.clone(), difference(before.get(name).unwrap_or(&Value::Null), value)));
    Value::Object(removed.chain(changed).collect::<Map<_, _>>())
}
