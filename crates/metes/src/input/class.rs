//! Validates the CloudClasses in a file against the CRD's schema, because the CRD may not be installed yet.

use anyhow::{Context, Result, anyhow, bail};
use kube::CustomResourceExt;
use metes_api::{ClassName, CloudClass, Nodes, is_reserved_key, keys};
use metes_yaml::Located;
use serde_json::{Value, json};

use super::Manifest;

fn nearest<'a>(word: &str, names: impl Iterator<Item = &'a str>) -> String {
    let likeness = |name: &&str| strsim::normalized_damerau_levenshtein(&word.to_lowercase(), &name.to_lowercase());
    let nearest = names.max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    nearest.map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

/// The error is the path of the first invalid field, and what is wrong with it.
fn check(value: &Value, schema: &Value, path: &mut Vec<String>) -> Result<(), (Vec<String>, String)> {
    let invalid = |path: &[String], problem| Err((path.to_vec(), problem));
    let beyond = |bound: &str, size: usize| schema[bound].as_u64().filter(|limit| size as u64 > *limit);
    let is_right_type = match schema["type"].as_str() {
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("integer") => value.is_i64(),
        Some("boolean") => value.is_boolean(),
        _ => true,
    };
    if !is_right_type && !value.is_null() {
        return invalid(path, format!("must be of type {}, not {value}", schema["type"].as_str().unwrap_or_default()));
    }
    let parts: Vec<(String, &Value, &Value)> = match value {
        Value::String(text) => {
            let allowed = || schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if allowed().next().is_some() && !allowed().any(|name| name == text) {
                return invalid(path, format!("cannot be {text:?}{}", nearest(text, allowed())));
            }
            return beyond("maxLength", text.chars().count())
                .map_or(Ok(()), |limit| invalid(path, format!("is longer than {limit} characters")));
        }
        Value::Array(items) => {
            items.iter().enumerate().map(|(index, item)| (index.to_string(), item, &schema["items"])).collect()
        }
        Value::Object(fields) => {
            let of = |name| schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            fields.iter().map(|(name, value)| (name.clone(), value, of(name))).collect()
        }
        _ => return Ok(()),
    };
    if let Some(limit) = beyond("maxItems", parts.len()) {
        return invalid(path, format!("has more than {limit} entries"));
    }
    for (name, part, part_schema) in parts {
        path.push(name.clone());
        if let (Value::Null, Some(known)) = (part_schema, schema["properties"].as_object()) {
            let hint = nearest(&name, known.keys().map(String::as_str));
            return invalid(path, format!("is not a field of a CloudClass{hint}"));
        }
        check(part, part_schema, path)?;
        path.pop();
    }
    Ok(())
}

/// The first reserved key of a label or a taint, with its field.
fn reserved_key(nodes: &Nodes) -> Option<(&'static str, &String)> {
    let labels = nodes.labels.keys().map(|key| ("labels", key));
    let foreign = nodes.foreign_labels.keys().map(|key| ("foreignLabels", key));
    labels.chain(foreign).chain(nodes.taints.iter().map(|it| ("taints", &it.key))).find(|(_, key)| is_reserved_key(key))
}

/// Drops the fields that are null, as the API server does.
fn without_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(without_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(without_nulls),
        _ => {}
    }
}

impl Manifest {
    /// The manifest's CloudClasses. Other objects are skipped.
    pub(crate) fn classes(&self) -> Result<Vec<CloudClass>> {
        let mut schema = json!(CloudClass::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
        for common in ["apiVersion", "kind", "metadata", "status"] {
            schema["properties"][common] = json!({});
        }
        let is_ours = |object: &&Value| {
            object["kind"] == "CloudClass"
                || object["apiVersion"].as_str().is_some_and(|it| it.starts_with("metes.dev/"))
        };
        let read = |object: &Value| {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            if (&object["apiVersion"], &object["kind"]) != (&json!(keys::API_VERSION), &json!("CloudClass")) {
                bail!("{}: {name} must have apiVersion: metes.dev/v1alpha1 and kind: CloudClass", self.name);
            }
            name.parse::<ClassName>().with_context(|| format!("{}: metadata.name", self.name))?;
            if let Err((path, problem)) = check(object, &schema, &mut Vec::new()) {
                let line = self.line_of(name, &path).map(|line| format!(":{line}")).unwrap_or_default();
                bail!("{}{line}: class {name}: {} {problem}", self.name, path.join("."));
            }
            let mut object = object.clone();
            without_nulls(&mut object);
            let class: CloudClass =
                serde_json::from_value(object).map_err(|error| anyhow!("{}: class {name}: {error}", self.name))?;
            if let Some((field, key)) = reserved_key(&class.spec.nodes) {
                bail!(
                    "{}: class {name}: the key {key} in spec.nodes.{field} is reserved for Kubernetes or metes; use a \
                     key of your own domain",
                    self.name
                );
            }
            Ok(class)
        };
        self.objects.iter().filter(is_ours).map(read).collect()
    }

    /// Parses the file again with line numbers. That is slow, so it is done only for an error.
    fn line_of(&self, class: &str, path: &[String]) -> Option<u64> {
        let documents = self.file.documents::<Located>().ok()?;
        let mut pending: Vec<_> = documents.iter().collect();
        while let Some(tree) = pending.pop() {
            let text = |path: &[&str]| tree.find(path).map(|(_, leaf)| leaf.text());
            if text(&["kind"]) == Some("CloudClass") && text(&["metadata", "name"]) == Some(class) {
                return tree.find(path).map(|(line, _)| line);
            }
            pending.extend(tree.parts());
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_names_the_file_the_line_and_the_nearest_right_word() {
        let head = "apiVersion: v1\nkind: Other\nmetadata: {name: a}\nnodes: 1\n---\napiVersion: metes.dev/v1alpha1\nkind: CloudClass\n\
                    metadata: {name: a}\nspec:\n  controller: {identities: [u]}\n";
        for (rest, expected) in [
            (
                "  nodes:\n    providerIds: [x]\n",
                "f:12: class a: spec.nodes.providerIds is not a field of a CloudClass; did you mean providerIDs?",
            ),
            (
                "  nodes:\n    match:\n    - name: a\n    - nmae: b\n",
                "f:14: class a: spec.nodes.match.1.nmae is not a field of a CloudClass; did you mean name?",
            ),
            (
                "  nodes: {discovery: disabled}\n",
                "f:11: class a: spec.nodes.discovery cannot be \"disabled\"; did you mean Disabled?",
            ),
            (
                "  nodes:\n    providerIDs: x\n",
                "f:12: class a: spec.nodes.providerIDs must be of type array, not \"x\"",
            ),
        ] {
            let manifest = Manifest::parse("f".into(), format!("{head}{rest}").as_bytes()).unwrap();
            assert_eq!(manifest.classes().unwrap_err().to_string(), expected);
        }
        assert_eq!(
            Manifest::parse("f".into(), format!("{head}  nodes:\n").as_bytes()).unwrap().classes().unwrap().len(),
            1
        );
    }
}
