//! What `status`, `doctor` and `explain` report as JSON.

use metes_testbed::Metes;
use serde_json::Value;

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
    let is_it = |(kind, text): &(String, String)| kind == reason && parts.iter().all(|part| mentions(text, part));
    assert!(found.iter().any(is_it), "no {reason} with {parts:?} in {found:#?}");
}

/// Runs a command with `-o json`, and expects success.
pub(crate) async fn json_output(metes: &Metes, args: &[&str]) -> Value {
    serde_json::from_str(&metes.ok(&[args, &["-o", "json"]].concat()).await).unwrap()
}

/// The message with which `metes status` reports `object` for this reason, if it does.
pub(crate) async fn status_finding(metes: &Metes, object: &str, reason: &str) -> Option<String> {
    let status = json_output(metes, &["status"]).await;
    let found =
        status["attention"].as_array().unwrap().iter().find(|it| it["object"] == object && it["reason"] == reason);
    found.map(|it| it["message"].as_str().unwrap().to_owned())
}
