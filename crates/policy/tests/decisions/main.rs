//! The decisions, step by step and as properties.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod handover;
mod nodes;
mod properties;
mod records;
mod rules;
mod services;
mod upkeep;

use metes_api::CloudClass;
use metes_policy::{Classes, StampKey};
use serde_json::{Value, json};

/// A class that is `Ready`, with an identity of its own unless `spec` says otherwise.
fn class(name: &str, mut spec: Value) -> CloudClass {
    if spec["controller"]["type"] != "None" && spec["controller"]["identities"].is_null() {
        spec["controller"]["identities"] = json!([name]);
    }
    let since = "2026-01-01T00:00:00Z";
    let condition =
        |kind| json!({"type": kind, "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": since});
    let metadata = json!({"name": name, "creationTimestamp": since});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": {"conditions": [condition("Ready"), condition("Connected")]}})).unwrap()
}

fn terminating(mut class: CloudClass) -> CloudClass {
    class.metadata.deletion_timestamp = class.metadata.creation_timestamp.clone();
    class
}

fn classes(objects: &[CloudClass]) -> Classes {
    Classes::new(objects, None).with_key(Some(StampKey::new("key")))
}
