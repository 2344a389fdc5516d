//! What `status`, `doctor` and `explain` report as JSON.

use metes_testbed::{Metes, wait};
use serde_json::Value;

use crate::support::*;

/// What `doctor` finds with these flags. Each finding must point to a section that the manual has.
pub(crate) async fn doctor(metes: &Metes, flags: &[&str]) -> Vec<Value> {
    let output = metes.cli(&[&["doctor", "-o", "json"], flags].concat()).await;
    let found: Vec<Value> = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(output.status.success(), found.is_empty());
    for finding in &found {
        let (file, anchor) = finding["page"].as_str().unwrap().split_once('#').unwrap();
        let page = std::fs::read_to_string(metes_testbed::manual::root().join(file)).unwrap().to_lowercase();
        assert!(page.contains(&format!("\n### {anchor}\n")), "the manual does not explain {finding}");
    }
    found
}

pub(crate) async fn doctor_findings(metes: &Metes) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let found = doctor(metes, &[]).await.into_iter();
    found.map(|it| (text(&it["reason"]), format!("{}: {}", text(&it["object"]), text(&it["message"])))).collect()
}

/// Runs `doctor` until its findings are as `wanted`. A failure shows the last findings.
pub(crate) async fn doctor_until(
    metes: &Metes,
    flags: &[&str],
    what: &str,
    wanted: impl Fn(&[Value]) -> bool,
) -> Vec<Value> {
    let mut last = Vec::new();
    wait::until(what, async || {
        let found = doctor(metes, flags).await;
        if std::mem::replace(&mut last, found.clone()) != found {
            println!("{what}: doctor finds {}", Value::from(found.clone()));
        }
        // Each run costs the API server a hundred requests, so leave it time for the work that is awaited.
        if !wanted(&found) {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        }
        wanted(&found).then_some(found)
    })
    .await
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
