//! Keeps the TargetGroupBindings and IngressClasses of two AWS Load Balancer Controllers apart, by the label
//! `metes.dev/class`.
//!
//! Each controller reconciles every binding that it sees. It removes the finalizer of one whose target group is in
//! another account, and deletes those that have the name of a Service that it cleans up. It also serves the Ingresses of
//! every IngressClass of its kind, whatever its `--ingress-class`.

use futures::StreamExt;
use http::{Method, Response, StatusCode};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use metes_api::keys;
use metes_client::serving::Serving;
use serde_json::{Value, json};

use super::Request;
use crate::{
    rejection::{Rejection, Result},
    response::Body,
    route::Query,
    wire::Malformed,
};

/// An object with no label is shown to all, because a controller revokes the firewall rules of a binding that it loses.
fn selector(Serving { class, classes, .. }: &Serving) -> Option<String> {
    let others = classes.iter().filter(|other| !classes.are_one(class, other.name.as_str()));
    let names = others.flat_map(|other| other.spec.former_names.iter().chain([&other.name]));
    let names: Vec<_> = names.map(|name| name.as_str()).filter(|name| !classes.are_one(class, name)).collect();
    (!names.is_empty()).then(|| format!("{} notin ({})", keys::CLASS, names.join(",")))
}

pub(super) async fn list_or_watch(request: Request<'_>, query: Query) -> Result<Response<Body>> {
    let (own, is_watch) = (selector(request.serving), query.flag("watch"));
    request.shared.selectors.lock().admit(request.head.uri.path(), &query, own.clone())?;
    let response = request.forward(&query.selecting(own.as_deref()), Default::default()).await?;
    if !is_watch {
        return Ok(response);
    }
    let mut state = request.shared.state.clone();
    let is_outdated =
        async move { _ = state.wait_for(|now| now.as_ref().map_or(true, |now| selector(now) != own)).await };
    Ok(response.map(|body| StreamBody::new(BodyStream::new(body).take_until(is_outdated)).boxed_unsync()))
}

/// Labels a new binding, and keeps that label when the controller patches away the labels that it does not know.
pub(super) async fn write(request: Request<'_>, query: Query) -> Result<Response<Body>> {
    let mut body: Value = serde_json::from_slice(&request.body).map_err(Malformed::from)?;
    let labels = body.pointer("/metadata/labels");
    let drops_label = labels.is_some_and(|all| all.is_null() || all.get(keys::CLASS).is_some_and(Value::is_null));
    if request.head.method == Method::POST || drops_label {
        if !body.is_object() {
            return Err(Rejection::new(StatusCode::BAD_REQUEST, "expected a JSON object"));
        }
        json_patch::merge(&mut body, &json!({"metadata": {"labels": {keys::CLASS: request.serving.class.name}}}));
    }
    request.forward(&query, body.to_string().into()).await
}
