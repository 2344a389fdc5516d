//! What `status`, `doctor` and `explain` report as JSON.

use metes_testbed::{Metes, NodeExt, ServiceExt};
use serde_json::{Value, json};

use crate::support::*;

pub(crate) async fn doctor_findings(metes: &Metes) -> Vec<(String, String)> {
    let output = metes.cli(&["doctor", "-o", "json"]).await;
    let found: Vec<Value> = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(output.status.success(), found.is_empty());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    found.iter().map(|it| (text(&it["reason"]), format!("{}: {}", text(&it["object"]), text(&it["message"])))).collect()
}

#[track_caller]
pub(crate) fn assert_found(found: &[(String, String)], reason: &str, parts: &[&str]) {
    let is_it = |(kind, text): &(String, String)| kind == reason && parts.iter().all(|part| text.contains(part));
    assert!(found.iter().any(is_it), "no {reason} with {parts:?} in {found:#?}");
}
