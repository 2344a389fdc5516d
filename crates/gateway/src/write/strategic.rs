//! Strategic merge, for the lists of Nodes and Services.
//!
//! It only foresees what a patch will do, so that the gateway can judge it. The API server applies the patch itself.

use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";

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

pub(super) fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else {
        *target = patch.clone();
        return;
    };
    let mut fields = match target.take() {
        Value::Object(fields) if !patch.contains_key(DIRECTIVE) => fields,
        _ => Map::new(),
    };
    if let Some(Value::Array(kept)) = patch.get("$retainKeys") {
        fields.retain(|name, _| kept.iter().any(|key| key == name));
    }
    for (name, value) in patch.iter().filter(|_| patch.get(DIRECTIVE).is_none_or(|directive| directive != "delete")) {
        match (name.strip_prefix("$deleteFromPrimitiveList/"), value, merge_key(name)) {
            (Some(list), Value::Array(unwanted), _) => {
                if let Some(Value::Array(items)) = fields.get_mut(list) {
                    items.retain(|item| !unwanted.contains(item));
                }
            }
            _ if name.starts_with('$') => {}
            (_, Value::Null, _) => drop(fields.remove(name)),
            (_, Value::Array(changes), Some(key)) => {
                merge_list(fields.entry(name).or_insert(Value::Null), changes, key)
            }
            _ => merge(fields.entry(name).or_insert(Value::Null), value),
        }
    }
    fields.retain(|_, value| value.as_array().is_none_or(|items| !items.is_empty()));
    *target = Value::Object(fields);
}

fn merge_list(target: &mut Value, changes: &[Value], key: Option<&str>) {
    let replaces = |change: &Value| change[DIRECTIVE] == "replace";
    if changes.iter().any(replaces) {
        *target = changes.iter().filter(|change| !replaces(change)).cloned().collect();
        return;
    }
    let mut items = match target.take() {
        Value::Array(items) => items,
        _ => Vec::new(),
    };
    for change in changes {
        let is_same = |item: &Value| key.map_or_else(|| item == change, |key| item[key] == change[key]);
        if change[DIRECTIVE] == "delete" {
            items.retain(|item| !is_same(item));
        } else if let Some(item) = items.iter_mut().find(|item| is_same(item)) {
            merge(item, change);
        } else {
            items.push(change.clone());
        }
    }
    *target = Value::Array(items);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_foresees_the_patches_of_a_stock_ccm() {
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
