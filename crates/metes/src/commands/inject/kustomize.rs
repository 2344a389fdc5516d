//! `metes inject -o kustomize`.

use std::path::Path;

use anyhow::{Result, ensure};
use metes_api::Pattern;
use metes_policy::pattern;
use serde_json::{Value, json};

use super::rewrite::Rewritten;
use crate::report::yaml_documents;

/// Writes the vendor's unchanged objects, and a kustomization that patches them.
pub(super) fn write_overlay(folder: &Path, original: &[Value], rewritten: &Rewritten) -> Result<()> {
    const HEADER: &str = "# Written by metes inject.\n";
    // A ServiceAccount is replaced, not renamed, because kustomize would also rename User subjects of the same name.
    let is_service_account = |object: &Value| object["kind"] == "ServiceAccount";
    let patch = |(old, new): (&Value, &Value)| {
        let api_version = old["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        // A target's fields are regular expressions, in which an empty one matches anything.
        let name = pattern::regex(&[Pattern(old["metadata"]["name"].as_str().unwrap_or_default().into())]);
        let target = json!({"group": format!("({group})"), "version": version, "kind": old["kind"], "name": name, "namespace": old["metadata"]["namespace"]});
        let deletion =
            json!({"apiVersion": "v1", "kind": old["kind"], "metadata": {"name": "any"}, "$patch": "delete"});
        json!({"target": target, "patch": if is_service_account(old) { deletion } else { json!(json_patch::diff(old, new)) }.to_string()})
    };
    let changed = || original.iter().zip(&rewritten.objects).filter(|(old, new)| old != new);
    let patches: Vec<_> = changed().map(patch).collect();
    let accounts = changed().filter(|(old, _)| is_service_account(old)).map(|(_, new)| new.clone());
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
