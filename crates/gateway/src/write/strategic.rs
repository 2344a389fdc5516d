//! Strategic merge, for the lists of Nodes and Services.
//!
//! This only predicts a patch's result, so that the gateway can check it. The API server applies the patch itself.

use serde_json::{Map, Value};

use crate::wire::Malformed;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const DELETE_FROM_LIST: &str = "$deleteFromPrimitiveList/";

/// How the list in a field is merged: `Some(None)` as a set, `Some(key)` by that key, `None` not at all.
fn merge_key(field: &str) -> Option<Option<&'static str>> {
    match field {
        "finalizers" | "podCIDRs" => Some(None),
        "conditions" | "addresses" => Some(Some("type")),
        "ownerReferences" => Some(Some("uid")),
        "ports" => Some(Some("port")),
        _ => None,
    }
}

/// Refuses a patch whose result cannot be predicted. The API server misreads a delete-from-list directive that is not a
/// list of strings, and applies an addition and a deletion of the same item in no fixed order.
pub(super) fn check(patch: &Value) -> Result<(), Malformed> {
    let Value::Object(changes) = patch else { return patch.as_array().into_iter().flatten().try_for_each(check) };
    changes.iter().try_for_each(|(name, change)| {
        let Some(list) = name.strip_prefix(DELETE_FROM_LIST) else { return check(change) };
        let is_added = |item| patch[list].as_array().is_some_and(|added| added.contains(item));
        let is_plain = change.as_array().is_some_and(|items| items.iter().all(|it| it.is_string() && !is_added(it)));
        is_plain.then_some(()).ok_or_else(|| Malformed(format!("{name} must list strings that the patch does not add")))
    })
}

/// The value that a patch gives to a field that does not exist yet: the patch itself, minus anything with a directive.
fn literal(patch: &Value) -> Option<Value> {
    Some(match patch {
        Value::Null => return None,
        Value::Object(fields) if fields.contains_key(DIRECTIVE) => return None,
        Value::Object(fields) => fields.iter().filter_map(|(name, it)| Some((name.clone(), literal(it)?))).collect(),
        Value::Array(items) => items.iter().filter_map(literal).collect(),
        scalar => scalar.clone(),
    })
}

pub(super) fn merge(target: &mut Value, patch: &Value) {
    let (Value::Object(fields), Value::Object(changes)) = (target, patch) else { return };
    if let Some(directive) = changes.get(DIRECTIVE) {
        *fields = if directive == "delete" { Map::new() } else { changes.clone() };
        fields.remove(DIRECTIVE);
        return;
    }
    if let Some(Value::Array(kept)) = changes.get(RETAIN_KEYS) {
        fields.retain(|name, _| kept.iter().any(|key| key == name));
    }
    for (name, change) in changes {
        let deleted_from = name.strip_prefix(DELETE_FROM_LIST);
        match (fields.get_mut(deleted_from.unwrap_or(name)), change) {
            (Some(Value::Array(items)), Value::Array(unwanted)) if deleted_from.is_some() => {
                items.retain(|item| !unwanted.contains(item));
            }
            _ if deleted_from.is_some() || name == RETAIN_KEYS || name.starts_with("$setElementOrder/") => {}
            (Some(present @ Value::Object(_)), Value::Object(_)) => merge(present, change),
            (Some(Value::Array(items)), Value::Array(changes)) => match merge_key(name) {
                Some(key) => merge_list(items, changes, key),
                None => items.clone_from(changes),
            },
            _ => drop(fields.insert(name.clone(), literal(change).unwrap_or_default())),
        }
    }
    fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
}

fn merge_list(items: &mut Vec<Value>, changes: &[Value], key: Option<&str>) {
    let is_same = |one: &Value, other: &Value| key.map_or_else(|| one == other, |key| one[key] == other[key]);
    let (directives, changes): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.get(DIRECTIVE).is_some());
    if directives.iter().any(|directive| directive[DIRECTIVE] == "replace") {
        *items = changes.into_iter().cloned().collect();
        return;
    }
    items.retain(|item| !directives.iter().any(|deleted| is_same(item, deleted)));
    for change in changes {
        match items.iter_mut().find(|item| is_same(item, change)) {
            Some(item) => merge(item, change),
            None => items.push(change.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_patches_of_a_stock_ccm_are_predicted() {
        let ip = |address| json!({"type": "InternalIP", "address": address});
        for (before, patch, after) in [
            (json!({"finalizers": ["a"]}), json!({"finalizers": null}), json!({})),
            (
                json!({"finalizers": ["a"]}),
                json!({"$setElementOrder/finalizers": ["a", "b"], "finalizers": ["b"]}),
                json!({"finalizers": ["a", "b"]}),
            ),
            (
                json!({"finalizers": ["a", "b"]}),
                json!({"$deleteFromPrimitiveList/finalizers": ["a"]}),
                json!({"finalizers": ["b"]}),
            ),
            (json!({"taints": [{"key": "a"}]}), json!({"taints": [{"key": "b"}]}), json!({"taints": [{"key": "b"}]})),
            (
                json!({"addresses": [ip("1")]}),
                json!({"addresses": [ip("2"), ip("3"), {"$patch": "replace"}]}),
                json!({"addresses": [ip("2"), ip("3")]}),
            ),
            (
                json!({"conditions": [{"type": "A", "status": "True"}, {"type": "B"}]}),
                json!({"conditions": [{"type": "A", "reason": "R"}, {"type": "B", "$patch": "delete"}]}),
                json!({"conditions": [{"type": "A", "status": "True", "reason": "R"}]}),
            ),
            (
                json!({"labels": {"a": "1"}}),
                json!({"labels": {"$patch": "replace", "b": "2"}}),
                json!({"labels": {"b": "2"}}),
            ),
            (json!({"loadBalancer": {}}), json!({"loadBalancer": {"ingress": null}}), json!({"loadBalancer": {}})),
        ] {
            let mut merged = before;
            merge(&mut merged, &patch);
            assert_eq!(merged, after, "{patch}");
        }
    }
}
