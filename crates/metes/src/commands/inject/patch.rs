//! Writes the change of a workload as patches that name only what changes, so that they fit the vendor's next release.

use serde_json::{Map, Value, json};

use crate::launch::workload::items;

/// The field by which a strategic merge patch matches the items of a pod's list.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        _ => None,
    }
}

fn operation(op: &str, path: &str, value: &Value) -> Value {
    json!({"op": op, "path": path, "value": value})
}

/// Operations that remove single words, each after a test, and append the others.
fn edit_words(old: &[Value], new: &[Value], path: &str) -> Vec<Value> {
    let (mut operations, mut kept) = (Vec::new(), 0);
    for word in old {
        if new.get(kept) == Some(word) {
            kept += 1;
        } else {
            let place = format!("{path}/{kept}");
            operations.extend([operation("test", &place, word), json!({"op": "remove", "path": place})]);
        }
    }
    operations.extend(new.iter().skip(kept).map(|word| operation("add", &format!("{path}/-"), word)));
    operations
}

/// Returns the strategic merge patch from `old` to `new`, and adds to `operations` what such a patch cannot express.
fn diff(old: &Value, new: &Value, path: &str, operations: &mut Vec<Value>) -> Option<Value> {
    let field = path.rsplit('/').next().unwrap_or_default();
    match (new, merge_key(field)) {
        _ if old == new => None,
        (Value::Object(fields), _) if old.is_object() => {
            let removed = old.as_object().into_iter().flat_map(Map::keys).filter(|key| !fields.contains_key(*key));
            let mut patch: Map<_, _> = removed.map(|key| (key.clone(), Value::Null)).collect();
            for (key, value) in fields {
                let path = format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
                patch.extend(diff(&old[key], value, &path, operations).map(|part| (key.clone(), part)));
            }
            (!patch.is_empty()).then(|| patch.into())
        }
        (Value::Array(all), Some(key)) => {
            let mut patch = Vec::new();
            for item in all.iter().filter(|item| !items(old).contains(item)) {
                let Some(index) = items(old).iter().rposition(|it| it[key] == item[key]) else {
                    patch.push(item.clone());
                    continue;
                };
                let (place, mut inner) = (format!("{path}/{index}"), Vec::new());
                if let Some(mut part) = diff(&old[index], item, &place, &mut inner) {
                    part[key] = item[key].clone();
                    patch.push(part);
                }
                operations
                    .extend((!inner.is_empty()).then(|| operation("test", &format!("{place}/{key}"), &item[key])));
                operations.extend(inner);
            }
            (!patch.is_empty()).then(|| patch.into())
        }
        (Value::Array(words), _) if ["args", "command"].contains(&field) && old.is_array() => {
            operations.extend(edit_words(items(old), words, path));
            None
        }
        (Value::Array(_), _) if field == "ports" && items(old).is_empty() => Some(new.clone()),
        // A merge would replace the whole list, whatever the vendor has added. The test makes that an error instead.
        (Value::Array(_), _) => {
            operations.extend([operation("test", path, old), operation("add", path, new)]);
            None
        }
        _ if path == "/metadata/name" => {
            operations.push(operation("replace", path, new));
            None
        }
        _ => Some(new.clone()),
    }
}

/// A JSON Patch and a strategic merge patch, where each is needed. Their order matters, because a merge reorders lists.
pub(super) fn of_workload(old: &Value, new: &Value) -> Vec<Value> {
    let mut operations = Vec::new();
    let merge = diff(old, new, "", &mut operations).map(|mut patch| {
        let name = &old["metadata"]["name"];
        json_patch::merge(
            &mut patch,
            &json!({"apiVersion": old["apiVersion"], "kind": old["kind"], "metadata": {"name": name}}),
        );
        patch
    });
    (!operations.is_empty()).then(|| operations.into()).into_iter().chain(merge).collect()
}
