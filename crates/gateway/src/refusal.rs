//! The gateway's own errors, as a Kubernetes `Status`.

use http::{Response, StatusCode, header::CONTENT_TYPE};
use metes_client::DeleteError;
use metes_policy::rights::Denied;
use serde_json::{Value, json};

use crate::{
    upstream::{Body, full},
    wire::Malformed,
};

/// Why a request ends without success.
#[derive(Debug)]
pub(crate) enum Refusal {
    /// The gateway's answer. It never has `Retry-After`, on which client-go would stall a whole controller.
    Own(StatusCode, String),
    /// A write to a Node that the rights table does not allow.
    Denied(Denied),
    /// The API server's answer, to pass on.
    Upstream(Box<Response<Body>>),
}

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

impl Refusal {
    pub(crate) fn new(status: StatusCode, message: impl std::fmt::Display) -> Self {
        Self::Own(status, format!("metes: {message}"))
    }

    /// `message` is a refusal from `metes_policy`, in the guard's own words.
    pub(crate) fn forbidden(message: String) -> Self {
        Self::Own(StatusCode::FORBIDDEN, message)
    }

    /// Worded as for a Node that does not exist.
    pub(crate) fn hidden_node(name: &str) -> Self {
        Self::Own(StatusCode::NOT_FOUND, format!("nodes {name:?} not found"))
    }

    pub(crate) fn conflict(name: &str) -> Self {
        Self::new(StatusCode::CONFLICT, format!("{name} has been modified; apply your changes to the latest version"))
    }

    pub(crate) fn unreachable(error: &kube::Error) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("the API server failed: {}", metes_client::describe(error)))
    }

    pub(crate) fn bad_upstream(error: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("the API server's answer could not be masked: {error}"))
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Own(status, _) => *status,
            Self::Denied(_) => StatusCode::FORBIDDEN,
            Self::Upstream(response) => response.status(),
        }
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let (status, message) = match self {
            Self::Own(status, message) => (status, message),
            Self::Denied(denied) => (StatusCode::FORBIDDEN, denied.to_string()),
            Self::Upstream(response) => return *response,
        };
        let reason = match status {
            StatusCode::PAYLOAD_TOO_LARGE => "RequestEntityTooLarge".into(),
            StatusCode::UNPROCESSABLE_ENTITY => "Invalid".into(),
            StatusCode::BAD_GATEWAY | StatusCode::INTERNAL_SERVER_ERROR => "InternalError".into(),
            other => other.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        let fields = json!({"status": "Failure", "message": message, "reason": reason, "code": status.as_u16()});
        status_response(status, fields)
    }
}

/// A `Status` with these further fields.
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

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::Denied(denied)
    }
}

impl From<Malformed> for Refusal {
    fn from(error: Malformed) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("the request's body is malformed: {error}"))
    }
}

impl Refusal {
    pub(crate) fn by_delete_lock(name: &str, error: &DeleteError) -> Self {
        let status = match error {
            DeleteError::Held(_) => StatusCode::FORBIDDEN,
            DeleteError::Api(_) | DeleteError::Damaged(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, format!("the deletion of Node {name} is held: {error}"))
    }
}
