//! What the chart renders, with no cluster.

use std::{collections::BTreeMap, fs, process::Output};

use metes_testbed::helm;
use serde_json::{Value, json};

use crate::{CHART, IMAGE, METES, read, run, succeeded};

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
        (
            json!({"image": {"repository": "example.com/metes"}}),
            vec![concat!("--image=example.com/metes:", env!("CARGO_PKG_VERSION"))],
        ),
        (
            json!({
                "image": {"repository": "example.com/metes", "tag": "1"},
                "imagePullSecrets": [{"name": "a"}, {"name": "007"}],
                "nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
                "extraTolerations": [{"key": "dedicated", "operator": "Exists"}],
                "openshift": true,
            }),
            vec![
                "--image",
                IMAGE,
                "--image-pull-secret=a",
                "--image-pull-secret=007",
                "--node-selector=node-role.kubernetes.io/control-plane=",
                "--tolerate=dedicated",
                "--openshift",
            ],
        ),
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
        (json!({"image": {"repository": IMAGE}}), "kube-system", "repository"),
        (json!({"image": {"repository": "metes", "tag": 1.1}}), "kube-system", "tag"),
        (json!({"image": IMAGE, "classes": {"AWS": {}}}), "kube-system", "AWS"),
        (json!({"image": IMAGE, "inventory": {"enabled": true}}), "kube-system", "inventory.config"),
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

async fn rendered(values: Value) -> Vec<Value> {
    serde_saphyr::from_multiple(&succeeded(template(&values, &[]).await)).unwrap()
}

#[track_caller]
fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap()
}

#[tokio::test]
async fn the_pod_values_reach_both_pods_as_text() {
    // Each of these would break or change a template that did not quote it.
    let awkward = "a: \"b\" # {{ .c }}\n- $1";
    let digest = format!("sha256:{}", "0".repeat(64));
    let affinity =
        json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]}});
    let objects = rendered(json!({
        "image": {"repository": "example.com:5000/metes", "tag": "1.10", "digest": digest, "pullPolicy": "Always"},
        "apiServer": "[fd00::1]:6443",
        "affinity": affinity,
        "tolerations": [],
        "extraTolerations": [{"key": "true", "operator": "Exists"}],
        "priorityClassName": "platform",
        "resources": {"requests": null, "limits": {"memory": "1Gi"}},
        "extraArgs": [awkward],
        "extraEnv": [{"name": "METES_LOG", "value": "debug"}],
        "podLabels": {"team": "007", "app.kubernetes.io/component": "other"},
        "podAnnotations": {"pod": awkward},
        "commonLabels": {"cost": "true", "app.kubernetes.io/name": "other"},
        "commonAnnotations": {"all": awkward},
        "crds": {"keep": false},
        "namespace": {"keep": false},
        "inventory": {"enabled": true, "config": awkward, "extraArgs": [awkward]},
    }))
    .await;
    for component in ["controller", "inventory"] {
        let pod = &find(&objects, "Deployment", &format!("metes-{component}"))["spec"]["template"];
        for (place, expected) in [
            ("/metadata/labels/app.kubernetes.io~1component", json!(component)),
            ("/metadata/labels/team", json!("007")),
            ("/metadata/annotations", json!({"all": awkward, "pod": awkward})),
            ("/spec/affinity", affinity.clone()),
            ("/spec/tolerations", json!([{"key": "true", "operator": "Exists"}])),
            ("/spec/priorityClassName", json!("platform")),
            ("/spec/containers/0/image", json!(format!("example.com:5000/metes:1.10@{digest}"))),
            ("/spec/containers/0/imagePullPolicy", json!("Always")),
            ("/spec/containers/0/env/0/value", json!("fd00::1")),
            ("/spec/containers/0/env/2/name", json!("METES_LOG")),
            ("/spec/containers/0/livenessProbe/httpGet/host", json!("127.0.0.1")),
        ] {
            assert_eq!(pod.pointer(place), Some(&expected), "{component}: {place}");
        }
        assert_eq!(pod["spec"]["containers"][0]["args"].as_array().unwrap().last().unwrap(), awkward);
    }
    let controller = &find(&objects, "Deployment", "metes-controller")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(controller["resources"], json!({"limits": {"memory": "1Gi"}}));
    assert_eq!(find(&objects, "ConfigMap", "metes-inventory")["data"]["inventory.yaml"], awkward);
    for object in &objects {
        let metadata = &object["metadata"];
        assert_ne!(object["kind"], "ResourceQuota");
        assert_eq!([&metadata["labels"]["cost"], &metadata["labels"]["app.kubernetes.io/name"]], ["true", "metes"]);
        assert_eq!(metadata["annotations"]["all"], awkward, "{metadata}");
        assert_eq!(metadata["annotations"]["helm.sh/resource-policy"] == "keep", object["kind"] == "CloudClass");
        // Argo CD would delete and create a hook at each sync.
        assert_eq!(metadata["annotations"]["helm.sh/hook"], Value::Null);
    }
}

#[tokio::test]
async fn the_monitoring_objects_hold_the_alerts_and_the_dashboard_and_select_the_pods() {
    let objects = rendered(json!({
        "image": IMAGE,
        "inventory": {"enabled": true, "config": {"machines": []}},
        "podMonitor": {"enabled": true, "interval": "15s", "labels": {"release": "prometheus"}},
        "prometheusRule": {"enabled": true},
        "dashboard": {"enabled": true, "namespace": "grafana"},
    }))
    .await;
    let alerts: Value = serde_saphyr::from_str(&read("monitoring/alerts.yaml")).unwrap();
    assert_eq!(find(&objects, "PrometheusRule", "metes")["spec"], alerts);
    let dashboard = find(&objects, "ConfigMap", "metes-dashboard");
    assert_eq!(dashboard["data"]["metes.json"], read("monitoring/dashboard.json"));
    assert_eq!(dashboard["metadata"]["namespace"], "grafana");

    let pod = |name| &find(&objects, "Deployment", name)["spec"]["template"];
    let monitor = |name| find(&objects, "PodMonitor", name);
    assert_eq!(
        monitor("metes-controller")["spec"]["selector"]["matchLabels"],
        pod("metes-controller")["metadata"]["labels"]
    );
    let key = monitor("metes-classes")["spec"]["selector"]["matchExpressions"][0]["key"].as_str().unwrap();
    assert_eq!(pod("metes-inventory")["metadata"]["labels"][key], "metal");
    for (name, deployment) in [("metes-controller", "metes-controller"), ("metes-classes", "metes-inventory")] {
        let port = &pod(deployment)["spec"]["containers"][0]["ports"][0]["name"];
        assert_eq!(monitor(name)["spec"]["podMetricsEndpoints"], json!([{"port": port, "interval": "15s"}]));
        assert_eq!(monitor(name)["metadata"]["labels"]["release"], "prometheus");
    }
}

#[test]
fn every_value_is_in_the_schema_and_the_manual() {
    let values: Value = serde_saphyr::from_str(&read("charts/metes/values.yaml")).unwrap();
    let schema: Value = serde_json::from_str(&read("charts/metes/values.schema.json")).unwrap();
    let manual = read("docs/reference/chart.md");
    for name in values.as_object().unwrap().keys().filter(|name| *name != "valuesRevision") {
        assert!(schema["properties"][name].is_object(), "{name}");
        // These are Kubernetes' own fields.
        let is_opaque = ["strategy", "affinity"].contains(&name.as_str());
        let parts = schema["properties"][name]["properties"].as_object().filter(|_| !is_opaque);
        let paths = parts.map_or(vec![name.clone()], |all| all.keys().map(|part| format!("{name}.{part}")).collect());
        for path in paths {
            assert!(manual.contains(&format!("`{path}`")), "docs/reference/chart.md lacks {path}");
        }
    }
}
