//! The Helm chart, the alerts and the dashboard, held against the binary.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use metes_testbed::{Cluster, Metes, NewNode, NodeExt, Process, helm, identity, promtool, wait};
use serde_json::{Value, json};
use tokio::process::Command;

const METES: &str = env!("CARGO_BIN_EXE_metes");
const CHART: &str = "charts/metes";
const IMAGE: &str = "example.com/metes:1";

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs in the workspace, with no cluster unless `args` has a `--kubeconfig`.
async fn run(program: impl AsRef<Path>, args: &[&str]) -> Output {
    let mut command = Command::new(program.as_ref());
    command.current_dir(workspace()).env("KUBECONFIG", "/dev/null").env_remove("METES_IMAGE");
    command.args(args).kill_on_drop(true).output().await.unwrap()
}

#[track_caller]
fn succeeded(output: Output) -> String {
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

async fn template(values: &Value, extra: &[&str]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let args = ["template", "metes", CHART, "--kube-version=1.30.0", "--values", file.path().to_str().unwrap()];
    run(helm().await, &[&args, extra].concat()).await
}

fn by_name(objects: &[Value]) -> BTreeMap<String, &Value> {
    let named: BTreeMap<_, _> =
        objects.iter().map(|it| (format!("{} {}", it["kind"], it["metadata"]["name"]), it)).collect();
    assert_eq!(named.len(), objects.len(), "an object occurs twice");
    named
}

#[tokio::test]
async fn the_chart_gives_the_objects_of_install() {
    let mut settings = vec![
        (json!({"workloads": false}), vec!["--no-workloads"]),
        (json!({"image": IMAGE}), vec!["--image", IMAGE]),
        (json!({"image": IMAGE, "replicas": 3}), vec!["--image", IMAGE, "--replicas=3"]),
    ];
    // Unquoted, YAML would take `1.10` and `true` for something other than text.
    for (image, server) in [
        (IMAGE, "10.0.0.1:6443"),
        (IMAGE, "[fd00::1]:6443"),
        (IMAGE, "https://api.example.com:443/"),
        ("1.10", "true:0443"),
    ] {
        settings.push((json!({"image": image, "apiServer": server}), vec!["--image", image, "--api-server", server]));
    }
    for (values, flags) in settings {
        let chart: Vec<Value> = serde_saphyr::from_multiple(&succeeded(template(&values, &[]).await)).unwrap();
        let list = succeeded(run(METES, &[&["install", "--dry-run", "-o", "json"], &flags[..]].concat()).await);
        let list: Value = serde_json::from_str(&list).unwrap();
        let (chart, install) = (by_name(&chart), by_name(list["items"].as_array().unwrap()));
        assert_eq!(Vec::from_iter(chart.keys()), Vec::from_iter(install.keys()), "with {values}");
        for (name, object) in install {
            let patch = json_patch::diff(chart[&name], object);
            assert!(patch.is_empty(), "with {values}, {name} of {CHART} needs this patch: {patch}");
        }
    }
}

#[tokio::test]
async fn the_chart_refuses_bad_values() {
    for (values, namespace, complaint) in [
        (json!({}), "kube-system", "set image"),
        (json!({"image": IMAGE, "replicas": 0}), "kube-system", "replicas"),
        (json!({"image": IMAGE, "apiServer": "10.0.0.1"}), "kube-system", "apiServer"),
        (json!({"image": IMAGE, "apiServer": "10.0.0.1:70000"}), "kube-system", "above 65535"),
        (json!({"image": IMAGE, "apiserver": "10.0.0.1:6443"}), "kube-system", "apiserver"),
        (json!({"image": IMAGE}), "metes-system", "put the release in another"),
    ] {
        let output = template(&values, &["--namespace", namespace]).await;
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && errors.contains(complaint), "{values} in {namespace}: {errors}");
    }
}

#[tokio::test]
async fn the_chart_passes_lint_and_has_the_binarys_version() {
    let image = format!("--set=image={IMAGE}");
    succeeded(run(helm().await, &["lint", "--strict", "--kube-version=1.30.0", CHART, &image]).await);
    let chart: Value = serde_saphyr::from_str(&succeeded(run(helm().await, &["show", "chart", CHART]).await)).unwrap();
    assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
}

#[tokio::test]
async fn helm_installs_upgrades_and_uninstalls() {
    let metes = Metes::new(METES, Cluster::fresh().await);
    let admin = format!("--kubeconfig={}", metes.admin_kubeconfig().display());
    let release = async |args: &[&str]| {
        succeeded(run(helm().await, &[args, &[&admin, "--namespace=kube-system"]].concat()).await)
    };
    let image = format!("--set=image={IMAGE}");
    assert!(release(&["install", "metes", CHART, &image]).await.contains("metes uninstall"));
    release(&["upgrade", "metes", CHART, &image, "--set=replicas=3"]).await;
    let replicas = ["get", "deployment/metes-controller", "-n", "metes-system", "-o", "jsonpath={.spec.replicas}"];
    assert_eq!(succeeded(metes.kubectl(&replicas, None).await), "3");

    // No kubelet runs the Deployment, so its controller runs here, with the rights that the chart gave it.
    let account = metes.kubeconfig_as("system:serviceaccount:metes-system:metes-controller", &[]);
    let controller = metes.spawn_with_health("controller", &account, &["controller"]);
    wait::for_("the controller to lead", async || metes.leader().await.is_some()).await;
    metes.ready_classes(&[("a", json!({"nodes": {"providerIDs": ["a://*"]}}))]).await;
    metes.create_node(NewNode::named("n").provider_id("a://n")).await;
    metes.node_owned("n", "a").await;
    controller.signal(metes_testbed::Signal::TERM);
    controller.wait().await;

    metes.ok(&["uninstall"]).await;
    release(&["uninstall", "metes"]).await;
    assert_eq!(metes.node("n").await.unwrap().owner(), None);
}

#[tokio::test]
async fn the_alerts_are_valid_and_fire_when_they_should() {
    succeeded(run(promtool().await, &["check", "rules", "monitoring/alerts.yaml"]).await);
    succeeded(run(promtool().await, &["test", "rules", "monitoring/alerts_test.yaml"]).await);
}

fn read(path: &str) -> String {
    fs::read_to_string(workspace().join(path)).unwrap()
}

#[tokio::test]
async fn the_dashboards_queries_parse() {
    let dashboard: Value = serde_json::from_str(&read("monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|it| it["targets"].as_array().unwrap());
    let queries = targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "5m"));
    let rules: Vec<_> =
        queries.enumerate().map(|(index, query)| json!({"record": format!("query{index}"), "expr": query})).collect();
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string()).unwrap();
    succeeded(run(promtool().await, &["check", "rules", file.path().to_str().unwrap()]).await);
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').filter(|word| word.starts_with("metes_")).collect()
}

/// The lines of `/metrics` that are samples.
async fn scrape(process: &Process) -> String {
    process.metrics().await.split_inclusive('\n').filter(|line| line.starts_with("metes_")).collect()
}

#[tokio::test]
async fn the_metrics_in_use_are_served() {
    let metes = Metes::start(METES, Cluster::shared().await).await;
    metes.ready_classes(&[("a", json!({"nodes": {"providerIDs": ["a://*"]}}))]).await;
    metes.create_node(NewNode::named("n").provider_id("a://n").ready()).await;
    metes.node_owned("n", "a").await;

    let (gateway, client) = metes.gateway("a").await;
    let nodes = Api::<Node>::all(client);
    // A family has no sample before its first count, so the gateway must refuse something.
    metes.heartbeat("n").await;
    nodes.delete("n", &Default::default()).await.unwrap_err();

    let inventory = metes.dir().join("inventory.yaml");
    std::fs::write(&inventory, "machines: []").unwrap();
    let args = ["ccm", "--class=a", "--secure-port=0", "--cloud-config", inventory.to_str().unwrap()];
    let ccm = metes.spawn_with_health("ccm", &metes.kubeconfig_as(&identity("a"), &[]), &args);

    // The gauges follow the cluster a moment later. These also hold the labels that the alerts select by.
    let samples = [
        r#"metes_objects{kind="Node",class="a",state="Owned"} 1"#,
        r#"metes_class_condition{class="a",condition="Ready"} 1"#,
        r#"metes_class_condition{class="a",condition="Programmed"} 1"#,
        r#"metes_class_condition{class="a",condition="Connected"} 1"#,
        r#"metes_gateway_held_deletes_total{class="a",cause="Budget"} 0"#,
        r#"metes_ccm_node_deletions_total{class="a",outcome="held"} 0"#,
        r#"metes_gateway_requests_total{class="a",method="DELETE",code="403"} 1"#,
    ];
    let served = wait::until(&format!("the samples {samples:#?}"), async || {
        Some(scrape(metes.controller()).await + &scrape(&gateway).await + &scrape(&ccm).await)
            .filter(|all| samples.iter().all(|it| all.contains(it)))
    })
    .await;
    for path in ["monitoring/alerts.yaml", "monitoring/dashboard.json"] {
        let text = read(path);
        let used = metric_names(&text);
        let missing = &used - &metric_names(&served);
        assert!(!used.is_empty() && missing.is_empty(), "{path} uses {missing:?}, which are not in:\n{served}");
    }
}
