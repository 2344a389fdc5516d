//! The gateway's own errors, as a Kubernetes `Status`.

use http::{Response, StatusCode};
use metes_client::DeleteError;
use metes_policy::{
    delete_lock::Hold,
    rights::{Cause, Denied},
};
use serde_json::json;

use crate::{
    response::{Body, status_response},
    wire::Malformed,
};

#[derive(Debug)]
pub(crate) enum Rejection {
    /// The gateway's own error. It never has `Retry-After`, on which client-go would stall a whole controller.
    Own(StatusCode, String),
    /// A write to a Node that the rights table does not allow.
    Denied(Denied),
    /// A deletion that the delete lock refuses, with the cause as a metric label and the message.
    Held(&'static str, String),
    /// The API server's error response, to pass on unchanged.
    Upstream(Box<Response<Body>>),
}

pub(crate) type Result<T> = std::result::Result<T, Rejection>;

impl Rejection {
    pub(crate) fn new(status: StatusCode, message: impl std::fmt::Display) -> Self {
        Self::Own(status, format!("metes: {message}"))
    }

    /// Uses the API server's wording for a Node that does not exist.
    pub(crate) fn hidden_node(name: &str) -> Self {
        Self::Own(StatusCode::NOT_FOUND, format!("nodes {name:?} not found"))
    }

    pub(crate) fn conflict(name: &str) -> Self {
        Self::new(StatusCode::CONFLICT, format!("{name} has been modified; apply your changes to the latest version"))
    }

    pub(crate) fn bad_upstream(error: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("the gateway cannot process the API server's response: {error}"))
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Own(status, _) => *status,
            Self::Denied(_) | Self::Held(..) => StatusCode::FORBIDDEN,
            Self::Upstream(response) => response.status(),
        }
    }

    /// The gateway's message, or `None` if the response is the API server's.
    pub(crate) fn message(&self) -> Option<String> {
        match self {
            Self::Own(_, message) | Self::Held(_, message) => Some(message.clone()),
            Self::Denied(denied) => Some(denied.to_string()),
            Self::Upstream(_) => None,
        }
    }

    /// The `reason` label of the refusals metric, or `None` if the response is the API server's.
    pub(crate) fn reason(&self) -> Option<String> {
        match self {
            Self::Own(status, _) => Some(status_reason(*status)),
            Self::Denied(Denied { cause: Cause::ProviderId { .. }, .. }) => Some("ProviderID".into()),
            Self::Denied(denied) => Some(format!("MayNot{:?}", denied.cause.action())),
            Self::Held(..) => Some("DeleteLock".into()),
            Self::Upstream(_) => None,
        }
    }

    pub(crate) fn by_delete_lock(name: &str, error: &DeleteError) -> Self {
        let message = format!("metes: the deletion of Node {name} is held by the delete lock: {error}");
        match error {
            DeleteError::Held(Hold::Grace { .. }) => Self::Held("GracePeriod", message),
            DeleteError::Held(Hold::Budget { .. }) => Self::Held("Budget", message),
            DeleteError::Held(Hold::Paused(_)) => Self::Held("Paused", message),
            DeleteError::Api(_) | DeleteError::Damaged(_) => Self::Own(StatusCode::SERVICE_UNAVAILABLE, message),
        }
    }

    pub(crate) fn into_response(self) -> Response<Body> {
        let (status, message) = (self.status(), self.message());
        if let Self::Upstream(response) = self {
            return *response;
        }
        let body =
            json!({"status": "Failure", "message": message, "reason": status_reason(status), "code": status.as_u16()});
        status_response(status, body)
    }
}

fn status_reason(status: StatusCode) -> String {
    match status {
        StatusCode::PAYLOAD_TOO_LARGE => "RequestEntityTooLarge".into(),
        StatusCode::UNPROCESSABLE_ENTITY => "Invalid".into(),
        StatusCode::BAD_GATEWAY | StatusCode::INTERNAL_SERVER_ERROR => "InternalError".into(),
        other => other.canonical_reason().unwrap_or_default().replace(' ', ""),
    }
}

impl From<Denied> for Rejection {
    fn from(denied: Denied) -> Self {
        Self::Denied(denied)
    }
}

impl From<Malformed> for Rejection {
    fn from(error: Malformed) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("the request's body is malformed: {error}"))
    }
}
