//! The alerts and the dashboard.

use std::{collections::BTreeSet, fs};

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use metes_testbed::{Cluster, Metes, NewNode, Process, identity, promtool, wait};
use serde_json::{Value, json};

use crate::{METES, read, run, succeeded};

#[tokio::test]
async fn the_alerts_are_valid_and_fire_when_they_should() {
    succeeded(run(promtool().await, &["check", "rules", "monitoring/alerts.yaml"]).await);
    succeeded(run(promtool().await, &["test", "rules", "monitoring/alerts_test.yaml"]).await);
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
    let mut metes = Metes::start(METES, Cluster::shared().await).await;
    metes.start_controller(&["--pending-warning=1s"]).await;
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
    let args = [
        "ccm",
        "--class=a",
        "--controllers=cloud-node",
        "--secure-port=0",
        "--cloud-config",
        inventory.to_str().unwrap(),
    ];
    let ccm = metes.spawn_with_health("ccm", &metes.kubeconfig_as(&identity("a"), &[]), &args);

    // The gauges follow the cluster a moment later. These also hold the labels that the alerts select by.
    let samples = [
        r#"metes_objects{kind="Node",class="a",state="Owned"} 1"#,
        r#"metes_class_condition{class="a",condition="Ready"} 1"#,
        r#"metes_class_condition{class="a",condition="Programmed"} 1"#,
        r#"metes_class_condition{class="a",condition="Connected"} 1"#,
        r#"metes_class_condition{class="a",condition="Serving"}"#,
        r#"metes_findings{reason="DutyNotPerformed",class="a",fault="true"} 1"#,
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
