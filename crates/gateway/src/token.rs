//! The token exchange for `--use-service-account-credentials`.
//!
//! Such a CCM requests a ServiceAccount token for each controller, and then sends that token to the gateway. It is
//! given the gateway's own token, so that every request still reaches the API server under the class's identity.

use bytes::Bytes;
use http::{Response, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{
    rejection::Result,
    response::{Body, json_response},
    wire::{
        Json, Message, Proto,
        field::{AUDIENCES, SPEC},
    },
    write::Object,
};

const LIFETIME: SignedDuration = SignedDuration::from_hours(1);

/// A request with audiences is for another service, such as a cloud's workload identity, and needs a real token.
pub(crate) fn is_for_api_server(content_type: &str, body: &Bytes) -> Result<bool> {
    Ok(match Object::parse(content_type, body.clone())? {
        Object::Json(body) => Json::unwrap(body)?.child(SPEC)?.texts(AUDIENCES)?.is_empty(),
        Object::Proto(body) => Proto::unwrap(body)?.child(SPEC)?.texts(AUDIENCES)?.is_empty(),
    })
}

pub(crate) fn grant(token: &str) -> Response<Body> {
    let expiry = Timestamp::now().checked_add(LIFETIME).unwrap_or(Timestamp::MAX);
    let granted = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "metadata": {},
        // client-go reads the lifetime from here, and panics without it.
        "spec": {"audiences": [], "expirationSeconds": LIFETIME.as_secs()},
        "status": {"token": token, "expirationTimestamp": format!("{expiry:.0}")},
    });
    json_response(StatusCode::CREATED, &granted)
}
