//! Vendors' own manifests, which are not part of this project.

use std::path::Path;

use serde_json::{Value, json};

use super::{offline::with_patch, *};

const KINDS: [&str; 4] = ["Deployment", "DaemonSet", "StatefulSet", "Pod"];

/// The output of `metes inject`, or its refusal. Prints the notes.
async fn rewrite(metes: &Metes, manifest: &str, flags: &[&str]) -> Result<(String, String), String> {
    let output = metes.cli_with_input(&[&["inject", IMAGE, "--namespace=kube-system"], flags].concat(), manifest).await;
    let [objects, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok((objects, errors)) } else { Err(errors) }
}

fn injected_workload(objects: &[Value]) -> &Value {
    let has_gateway =
        |it: &&Value| KINDS.iter().any(|kind| it["kind"] == *kind) && gateway_of(&pod_of(it, "p")).is_some();
    objects.iter().find(has_gateway).unwrap()
}

/// Creates the workload's namespace and ServiceAccount, unless an earlier manifest has the same.
async fn prepare(metes: &Metes, workload: &Value) {
    let namespace = workload["metadata"]["namespace"].as_str().unwrap_or("kube-system");
    let pod = pod_of(workload, "p")["spec"].take();
    let account = pod["serviceAccountName"].as_str().or(pod["serviceAccount"].as_str()).unwrap_or("default");
    let create = async |path: &str, name: &str| {
        send(&metes.admin(), "POST", path, JSON, json!({"metadata": {"name": name}})).await
    };
    create("/api/v1/namespaces", namespace).await;
    create(&format!("/api/v1/namespaces/{namespace}/serviceaccounts"), account).await;
}

/// Checks that admission, the offline rewrite and the patch give the same pod. Returns a description of the result.
async fn check_in_place(metes: &Metes, manifest: &str) -> Result<String, String> {
    let flags = ["--class=vendor", "--in-place"];
    let (rewritten, notes) = rewrite(metes, manifest, &flags).await?;
    let objects = documents(&rewritten);
    let workload = injected_workload(&objects);
    let is_same = |it: &Value| it["kind"] == workload["kind"] && it["metadata"]["name"] == workload["metadata"]["name"];
    let undone = documents(&rewrite(metes, &rewritten, &["--undo"]).await?.0);
    let original = undone.iter().find(|it| is_same(it)).unwrap();
    prepare(metes, workload).await;
    let spec = with(objects[0]["spec"].clone(), json!({"controller": {"injection": "Enabled"}}));
    metes.apply_class("vendor", spec.clone()).await;
    metes.condition("vendor", "Injecting", "Injecting").await;

    let offline = admitted(metes, &pod_of(workload, "p")).await;
    let patch = rewrite(metes, manifest, &[&flags[..], &["-o", "patch"]].concat()).await?.0;
    let patched = with_patch(metes, &original.to_string(), &patch).await.unwrap();
    for (way, other) in [("admission", original), ("the patch", &patched[0])] {
        let difference = json_patch::diff(&admitted(metes, &pod_of(other, "p")).await, &offline);
        if !difference.is_empty() {
            return Ok(format!("WRONG: {way} differs: {difference}"));
        }
    }
    let ccm = offline["spec"]["containers"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["env"].to_string().contains("127.0.0.1"))
        .unwrap();
    Ok(format!("{} {} {}\n{spec}\n{notes}", ccm["image"], ccm["command"], ccm["args"]))
}

/// Checks that the API server accepts the built-in objects and the pod of a renamed install.
async fn check_renaming(metes: &Metes, manifest: &str) -> Result<String, String> {
    let (rewritten, notes) = rewrite(metes, manifest, &["--class=second"]).await?;
    let mut objects = documents(&rewritten);
    let workload = injected_workload(&objects).clone();
    prepare(metes, &workload).await;
    let pod = admitted(metes, &pod_of(&workload, "p")).await;
    let is_known =
        |version: &str| !version.contains('.') || version.contains(".k8s.io/v1") || version.starts_with("metes.dev");
    objects.retain(|it| {
        it["metadata"]["annotations"]["metes.dev/undo"].is_string() && is_known(it["apiVersion"].as_str().unwrap())
    });
    for object in objects {
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("kube-system");
        let args = ["apply", "--dry-run=server", "--validate=strict", "--namespace", namespace, "-f", "-"];
        let output = metes.kubectl(&args, Some(&object.to_string())).await;
        // A mistake that the vendor's own object has too is not the rewrite's.
        let original = async || rewrite(metes, &object.to_string(), &["--undo"]).await.unwrap().0;
        if !output.status.success() && metes.kubectl(&args, Some(&original().await)).await.stderr != output.stderr {
            return Ok(format!("WRONG: {}", String::from_utf8_lossy(&output.stderr)));
        }
    }
    let ccm = pod["spec"]["containers"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["env"].to_string().contains("127.0.0.1"))
        .unwrap();
    Ok(format!("{} {}\n{notes}", ccm["command"], ccm["args"]))
}

/// No test can tell whether a class suits its vendor, so this prints each result for a person to read.
#[tokio::test]
#[ignore = "vendors' files are not part of this project; set METES_TEST_MANIFESTS to a folder of them"]
async fn each_manifest_gets_the_same_gateway_in_every_way_or_is_refused() {
    let folder = std::env::var_os("METES_TEST_MANIFESTS").expect("set METES_TEST_MANIFESTS to a folder of manifests");
    let mut files: Vec<_> = Path::new(&folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.extension().is_some_and(|it| it == "yaml"));
    files.sort();
    assert!(!files.is_empty(), "the folder has no .yaml file");
    let (metes, mut wrong) = (injecting_metes(&[]).await, Vec::new());
    for path in &files {
        let manifest = std::fs::read_to_string(path).unwrap();
        println!("== {}", path.file_name().unwrap().display());
        for (way, outcome) in [
            ("in place", check_in_place(&metes, &manifest).await),
            ("renamed", check_renaming(&metes, &manifest).await),
        ] {
            println!("{way}: {}", outcome.clone().unwrap_or_else(|refusal| format!("REFUSED: {refusal}")).trim_end());
            wrong.extend(outcome.is_ok_and(|text| text.starts_with("WRONG")).then_some(path));
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}
