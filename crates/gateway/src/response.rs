//! The bodies of the gateway's responses.

use bytes::Bytes;
use http::{Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use serde_json::{Value, json};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;

pub(crate) fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(BoxError::from).boxed_unsync()
}

/// A response whose body is a `Status` with these fields.
pub(crate) fn status_response(status: StatusCode, mut fields: Value) -> Response<Body> {
    (fields["apiVersion"], fields["kind"], fields["metadata"]) = ("v1".into(), "Status".into(), json!({}));
    json_response(status, &fields)
}

/// Always JSON: client-go decodes by the content type, whatever it asked for.
pub(crate) fn json_response(status: StatusCode, body: &Value) -> Response<Body> {
    let mut response = Response::new(full(body.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static("application/json"));
    response
}
