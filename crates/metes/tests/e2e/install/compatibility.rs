//! What each release has stored and printed, in `tests/fixtures/VERSION`. Later ones must read it and print as much.

use std::path::{Path, PathBuf};

use metes_api::CloudClass;
use metes_testbed::{Cluster, Metes};
use serde_json::{Value, json};

use crate::support::*;

/// In an expected output, stands for words that are for people, and for what differs between runs.
const ANY_TEXT: &str = "*";

fn releases() -> Vec<PathBuf> {
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap();
    let folders: Vec<_> = folders.map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    folders
}

fn objects(file: &Path) -> Vec<Value> {
    serde_saphyr::from_multiple(&std::fs::read_to_string(file).unwrap()).unwrap()
}

/// Fields and items may be added, but none may go or change. An empty list says that there is nothing, so it stays empty.
fn includes(present: &Value, expected: &Value) -> bool {
    match (present, expected) {
        (Value::Object(present), Value::Object(expected)) => {
            expected.iter().all(|(key, expected)| present.get(key).is_some_and(|present| includes(present, expected)))
        }
        (Value::Array(present), Value::Array(expected)) if expected.is_empty() => present.is_empty(),
        (Value::Array(present), Value::Array(expected)) => {
            expected.iter().all(|expected| present.iter().any(|present| includes(present, expected)))
        }
        (Value::String(_), _) if expected == ANY_TEXT => true,
        _ => present == expected,
    }
}

#[test]
fn the_comparison_allows_additions_and_nothing_else() {
    let expected = json!({"none": [], "some": [{"name": "a", "message": ANY_TEXT}]});
    let present = json!({"none": [], "some": [{"name": "b"}, {"name": "a", "message": "any"}], "added": 1});
    assert!(includes(&present, &expected));
    for change in [json!({"none": ["x"]}), json!({"none": null}), json!({"some": []}), json!({"some": [{"name": "a"}]})]
    {
        assert!(!includes(&with(present.clone(), change.clone()), &expected), "{change}");
    }
}

fn without_prose(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, without_prose(value))).collect(),
        Value::Array(items) => items.into_iter().map(without_prose).collect(),
        Value::String(text) if text.contains(' ') => ANY_TEXT.into(),
        other => other,
    }
}

/// Stores an object as it is in the fixture, status included.
async fn store(metes: &Metes, object: &Value) {
    let (admin, meta) = (metes.admin(), &object["metadata"]);
    let (name, namespace) = (meta["name"].as_str().unwrap(), meta["namespace"].as_str().unwrap_or_default());
    let path = match object["kind"].as_str().unwrap() {
        "Node" => format!("/api/v1/nodes/{name}"),
        "Service" => format!("/api/v1/namespaces/{namespace}/services/{name}"),
        _ => format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}"),
    };
    let made = send(&admin, "PATCH", &format!("{path}?fieldManager=fixture"), APPLY, object.clone()).await.ok();
    let labels = meta["labels"].to_string().replace("OWN-UID", made["metadata"]["uid"].as_str().unwrap());
    if object["kind"] != "Lease" {
        let labels: Value = serde_json::from_str(&labels).unwrap();
        let rest = with(json!({"metadata": {"labels": labels}}), json!({"status": object["status"]}));
        send(&admin, "PATCH", &format!("{path}/status"), MERGE, rest).await.ok();
    }
}

#[tokio::test]
async fn what_a_release_has_stored_is_read_whole_and_its_output_is_still_given() {
    for release in releases() {
        let mut metes = Metes::start(BINARY, Cluster::fresh().await).await;
        let classes = objects(&release.join("classes.yaml"));
        kubectl(&metes, &["create", "--validate=strict", "-f", release.join("classes.yaml").to_str().unwrap()], None)
            .await;
        for class in &classes {
            let name = class["metadata"]["name"].as_str().unwrap();
            metes.condition(name, "Ready", "Ready").await;
            let read = json!(kube::Api::<CloudClass>::all(metes.admin()).get(name).await.unwrap());
            assert!(includes(&read, class), "{class} is read as {read}");
        }

        metes.stop_controller().await;
        for object in objects(&release.join("stamps.yaml")) {
            store(&metes, &object).await;
        }
        let stamped = async |metes: &Metes| -> Value {
            let stored = kubectl(metes, &["get", "nodes,services", "-A", "-o", "json"], None).await;
            let Value::Array(items) = serde_json::from_str::<Value>(&stored).unwrap()["items"].take() else { panic!() };
            items.into_iter().map(|item| with(item, json!({"metadata": {"resourceVersion": null}}))).collect()
        };
        let before = stamped(&metes).await;
        metes.start_controller(&[]).await;
        // The counts are written only once everything has been looked at.
        let is_counted = async || metes.classes().get("proven").await.unwrap().data["status"]["nodes"] == 1;
        metes_testbed::wait::for_("the controller's survey", is_counted).await;
        let after = stamped(&metes).await;
        assert!(
            includes(&after, &before),
            "a stamp may gain a second record, and loses nothing: {before:#} became {after:#}"
        );

        let file = release.join("outputs.json");
        let mut outputs: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
        let mut commands: Vec<_> = outputs.as_object_mut().unwrap().iter_mut().collect();
        // That one goes last, since it changes the cluster.
        commands.sort_by_key(|(command, _)| command.starts_with("assign"));
        let mut is_new = false;
        for (command, expected) in commands {
            let output = metes.shell(&format!("cd '{}'; metes {command}", release.display())).await;
            let text = String::from_utf8(output.stdout).unwrap();
            assert!(!text.is_empty(), "metes {command}: {}", String::from_utf8_lossy(&output.stderr));
            let present = serde_json::from_str(&text).unwrap_or(json!(text));
            // Only what a new release leaves as null is filled in. Nothing is ever rewritten.
            if expected.is_null() && std::env::var_os("METES_UPDATE").is_some() {
                (*expected, is_new) =
                    (if present.is_string() { present.clone() } else { without_prose(present.clone()) }, true);
            }
            // Output that is not JSON is for people, so only its figures must stay.
            let is_kept = match expected.as_str() {
                Some(earlier) => numbers(&text) == numbers(earlier),
                None => includes(&present, expected),
            };
            assert!(is_kept, "metes {command} of {} now gives {present:#}", release.display());
        }
        if is_new {
            std::fs::write(file, format!("{outputs:#}\n")).unwrap();
        }
    }
}
