//! A second implementation of the masks, on decoded objects and without any of the wire code.

use metes_api::{ClassName, keys};
use metes_policy::service::{Role, Service};
use serde_json::{Value, json};

use super::go::Event;
use crate::route::Kind;

pub(super) fn class() -> ClassName {
    "a".parse().unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn node(stored: &Value) -> Value {
    let label = |key: &str| text(&stored["metadata"]["labels"][key]);
    let is_backend = label(keys::STATE) != "Pending"
        && items(&stored["spec"]["taints"]).all(|taint| taint["key"] != keys::UNINITIALIZED_TAINT)
        && items(&stored["status"]["addresses"]).any(|it| it["type"] == "InternalIP" || it["type"] == "ExternalIP");
    let alias = text(&stored["metadata"]["annotations"]["provider-id.metes.dev/a"]);

    let mut seen = stored.clone();
    let mut change = |patch| json_patch::merge(&mut seen, &patch);
    if !is_backend {
        change(json!({"metadata": {"labels": {keys::EXCLUDE_FROM_LOAD_BALANCERS: "metes-not-ready"}}}));
    } else if label(keys::EXCLUDE_FROM_LOAD_BALANCERS) == "metes" {
        change(json!({"metadata": {"labels": {keys::EXCLUDE_FROM_LOAD_BALANCERS: null}}}));
    }
    if label(&keys::rights(&class())) == "Observe" && !alias.is_empty() {
        change(json!({"spec": {"providerID": alias}}));
    }
    if label(keys::OWNER) != "a" && items(&stored["spec"]["podCIDRs"]).count() > 0 {
        change(json!({"spec": {"podCIDR": null, "podCIDRs": null}}));
    }
    let conditions = seen.pointer_mut("/status/conditions").and_then(Value::as_array_mut);
    let ready = conditions.and_then(|all| all.iter_mut().find(|it| it["type"] == "Ready"));
    if let Some(ready) = ready.filter(|it| label(keys::STATE) == "Pending" && it["status"] != "True") {
        json_patch::merge(ready, &json!({"status": "True", "reason": "metes-pending"}));
    }
    seen
}

fn facts(stored: &Value) -> Service {
    let mut facts = Service {
        is_load_balancer: stored["spec"]["type"] == "LoadBalancer",
        class: stored["spec"]["loadBalancerClass"].as_str().map(Into::into),
        has_address: items(&stored["status"]["loadBalancer"]["ingress"]).count() > 0,
        finalizers: items(&stored["metadata"]["finalizers"]).map(|it| text(it).into()).collect(),
        ..Service::default()
    };
    for condition in items(&stored["status"]["conditions"]) {
        facts.read_condition(text(&condition["type"]), text(&condition["reason"]), text(&condition["message"]));
    }
    facts
}

fn service(stored: &Value) -> Value {
    let facts = facts(stored);
    let view = facts.view(facts.role(&class()));
    let mut seen = stored.clone();
    let mut change = |patch| json_patch::merge(&mut seen, &patch);
    change(json!({"metadata": {"finalizers": view.finalizers}}));
    if facts.is_load_balancer && !view.is_load_balancer {
        change(json!({"spec": {"type": "ClusterIP"}}));
    }
    if view.class != facts.class {
        change(json!({"spec": {"loadBalancerClass": view.class}}));
    }
    if !view.shows_address {
        change(json!({"status": {"loadBalancer": {"ingress": null}}}));
    }
    seen
}

/// The events as class `a` should see them.
pub(super) fn seen(kind: Kind, events: &[Event]) -> Vec<Event> {
    let mut seen = Vec::new();
    for event @ Event { r#type, object } in events {
        if r#type == "BOOKMARK" || r#type == "ERROR" {
            seen.push(event.clone());
            continue;
        }
        let masked = if kind == Kind::Node { node(object) } else { service(object) };
        let facts = facts(object);
        if kind == Kind::Service && r#type == "DELETED" && facts.lost_finalizer() && facts.role(&class()) == Role::Owned
        {
            let mut last = masked.clone();
            last["metadata"]["deletionTimestamp"] = object["metadata"]["creationTimestamp"].clone();
            seen.push(Event { r#type: "MODIFIED".into(), object: last });
        }
        seen.push(Event { r#type: r#type.clone(), object: masked });
    }
    seen
}
