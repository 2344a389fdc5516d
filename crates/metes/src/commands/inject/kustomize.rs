//! `metes inject -o kustomize` and `-o patch`.

use std::path::Path;

use anyhow::{Result, ensure};
use metes_api::Pattern;
use metes_policy::pattern;
use serde_json::{Value, json};

use super::{Rewritten, find::name, patch};
use crate::{
    launch::workload::template_path,
    report::{Format, yaml_documents},
};

/// A ServiceAccount is replaced, not renamed, because kustomize would also rename User subjects of the same name.
fn is_replaced(old: &Value, new: &Value) -> bool {
    old["kind"] == "ServiceAccount" && old != new
}

fn target(object: &Value) -> Value {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    // A target's fields are regular expressions, in which an empty one matches anything.
    let is_plain = name(object).chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    let name = if is_plain { name(object).into() } else { pattern::regex(&[Pattern(name(object).into())]) };
    let mut target = json!({"group": if group.is_empty() { "()" } else { group }, "version": version, "kind": object["kind"], "name": name});
    json_patch::merge(&mut target, &json!({"namespace": object["metadata"]["namespace"]}));
    target
}

/// The `patches` of a kustomization that turns each old object into the new one.
pub(super) fn patches<'a>(objects: impl Iterator<Item = (&'a Value, &'a Value)>) -> Result<Vec<Value>> {
    let mut entries = Vec::new();
    for (old, new) in objects.filter(|(old, new)| old != new) {
        let patches = match template_path(old) {
            Some(_) => patch::of_workload(old, new),
            None if is_replaced(old, new) => {
                vec![json!({"apiVersion": "v1", "kind": old["kind"], "metadata": {"name": "any"}, "$patch": "delete"})]
            }
            None => vec![json!(json_patch::diff(old, new))],
        };
        for patch in patches {
            entries.push(json!({"target": target(old), "patch": Format::Yaml.render(&patch)?}));
        }
    }
    Ok(entries)
}

/// Writes the vendor's unchanged objects, and a kustomization that patches them.
pub(super) fn write_overlay(folder: &Path, original: &[Value], rewritten: &Rewritten) -> Result<()> {
    const HEADER: &str = "# Written by metes inject.\n";
    let pairs = || original.iter().zip(&rewritten.objects);
    let patches = patches(pairs())?;
    let accounts = pairs().filter(|(old, new)| is_replaced(old, new)).map(|(_, new)| new.clone());
    let added: Vec<_> = accounts.chain(rewritten.added.iter().cloned()).collect();
    let kustomization = json!({
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": ["vendor.yaml", "metes.yaml"],
        "patches": patches,
    });
    let files = [("kustomization.yaml", &[kustomization][..]), ("vendor.yaml", original), ("metes.yaml", &added)];
    for (file, _) in &files {
        let present = std::fs::read(folder.join(file)).unwrap_or(HEADER.into());
        ensure!(
            present.starts_with(HEADER.as_bytes()),
            "{file} already exists, and was not written by metes inject; choose another --folder"
        );
    }
    std::fs::create_dir_all(folder)?;
    files.iter().try_for_each(|(file, objects)| {
        Ok(std::fs::write(folder.join(file), HEADER.to_owned() + &yaml_documents(objects)?)?)
    })
}
