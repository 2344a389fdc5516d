//! Pins, as the real DaemonSet controller reads them.

use std::collections::BTreeMap;

use metes_testbed::{Cluster, Process, wait};

use super::*;

/// Classes `a` and `b` of one vendor with a Node each, a Node `rack` of nobody's, and the DaemonSet controller.
async fn two_accounts(metes: &Metes) -> Process {
    own_node(metes, "a-1", "a").await;
    own_node(metes, "b-1", "b").await;
    metes.join(NewNode::named("rack").untainted().ready().label("disk", "ssd")).await;
    metes.ready_classes(&[("a", class_for("alpha")), ("b", class_for("alpha"))]).await;
    metes.start_controller_manager(&["--controllers=daemonset-controller,serviceaccount-controller"]).await
}

async fn stored(metes: &Metes, name: &str) -> Value {
    get(&metes.admin(), &format!("/apis/apps/v1/namespaces/kube-system/daemonsets/{name}")).await.ok()
}

/// Waits until the DaemonSet has a pod of its present template for exactly these Nodes. Returns the pods by Node.
async fn runs_on(metes: &Metes, name: &str, nodes: &[&str]) -> BTreeMap<String, Value> {
    wait::until(&format!("{name} to run on {nodes:?}"), async || {
        let generation = stored(metes, name).await["metadata"]["generation"].to_string();
        let pods = get(&metes.admin(), &format!("/api/v1/pods?labelSelector=app={name}")).await.ok();
        let mut found = BTreeMap::new();
        for pod in pods["items"].as_array()? {
            let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
            let node = required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0].as_str()?;
            if pod["spec"]["nodeName"].is_null() {
                // No scheduler runs, and the DaemonSet controller reacts to a Node's labels only for a bound pod.
                let name = pod["metadata"]["name"].as_str()?;
                let (path, binding) = (
                    format!("/api/v1/namespaces/kube-system/pods/{name}/binding"),
                    json!({"metadata": {"name": name}, "target": {"name": node}}),
                );
                send(&metes.admin(), "POST", &path, JSON, binding).await;
                return None;
            }
            (pod["metadata"]["labels"]["pod-template-generation"] == *generation).then_some(())?;
            found.insert(node.to_owned(), pod["metadata"]["name"].clone());
        }
        found.keys().eq(nodes).then_some(found)
    })
    .await
}

#[tokio::test]
async fn an_add_on_follows_its_class_without_drift_and_keeps_its_pods_through_a_handover_and_the_uninstall() {
    let mut metes = injecting_metes(&[]).await;
    let _manager = two_accounts(&metes).await;
    let not_on = |key| json!({"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]});
    let by_name = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["rack"]}]});
    let charts = [daemon_set("csi-a", json!({})), daemon_set("csi-b", requiring(json!([not_on("disk"), by_name])))];
    let mut originals = Vec::new();
    for (chart, name) in charts.iter().zip(["csi-a", "csi-b"]) {
        apply(&metes, chart).await;
        runs_on(&metes, name, &["a-1", "b-1", "rack"]).await;
        originals.push(stored(&metes, name).await);
    }

    for class in ["a", "b"] {
        patch_class(&metes, class, add_ons(&[&format!("csi-{class}")])).await.ok();
        metes.condition(class, "Pinned", "Pinned").await;
    }
    let pod = runs_on(&metes, "csi-a", &["a-1"]).await.remove("a-1");
    runs_on(&metes, "csi-b", &["b-1"]).await;
    for (chart, name) in charts.iter().zip(["csi-a", "csi-b"]) {
        let pinned = stored(&metes, name).await["metadata"]["generation"].take();
        let diff = ["diff", "--server-side", "--field-manager=gitops", "-f", "-"];
        assert_eq!(kubectl(&metes, &diff, Some(&chart.to_string())).await, "");
        apply(&metes, chart).await;
        kubectl(&metes, &["replace", "-f", "-"], Some(&chart.to_string())).await;
        assert_eq!(stored(&metes, name).await["metadata"]["generation"], pinned);
    }

    assert_mentions(&metes.ok(&["assign", "node/b-1", "a"]).await, &["daemonset/kube-system/csi-b"]);
    runs_on(&metes, "csi-a", &["a-1", "b-1"]).await;
    runs_on(&metes, "csi-b", &[]).await;
    metes.ok(&["assign", "node/b-1", "b"]).await;
    patch_class(&metes, "b", json!({"addOns": null})).await.ok();
    wait::for_("the pin to go", async || stored(&metes, "csi-b").await["spec"] == originals[1]["spec"]).await;
    runs_on(&metes, "csi-b", &["a-1", "b-1", "rack"]).await;
    assert_eq!(stored(&metes, "csi-b").await["metadata"]["labels"], originals[1]["metadata"]["labels"]);

    let marks = json!({"labels": {"site": "x"}, "foreignLabels": {"skip": "x"}, "kubeletAddresses": ["100.64.0.0/10"]});
    patch_class(&metes, "a", json!({"nodes": marks, "controller": {"companions": ["lbc"]}})).await.ok();
    patch_class(&metes, "b", json!({"nodes": {"taints": [{"key": "far", "effect": "PreferNoSchedule"}]}})).await.ok();
    let fields = [
        "addOns",
        "nodes.labels",
        "nodes.foreignLabels",
        "nodes.taints",
        "nodes.kubeletAddresses",
        "controller.companions",
    ];
    assert_mentions(&metes.fails(&["handover", "a", "b", "--same-account"]).await, &fields);
    metes.ok(&["handover", "a", "renamed"]).await;
    metes.condition("renamed", "Pinned", "Pinned").await;
    assert_eq!(runs_on(&metes, "csi-a", &["a-1"]).await.remove("a-1"), pod);

    metes.stop_controller().await;
    apply(&metes, &charts[0]).await;
    own_node(&metes, "a-2", "renamed").await;
    assert_eq!(runs_on(&metes, "csi-a", &["a-1", "a-2"]).await.remove("a-1"), pod);

    uninstall(&mut metes).await;
    assert_eq!(runs_on(&metes, "csi-a", &["a-1", "a-2", "b-1", "rack"]).await.remove("a-1"), pod);
    assert!(!json!(metes.node("rack").await.unwrap().metadata.labels).to_string().contains("metes"));
}

#[tokio::test]
async fn a_pin_that_is_disputed_missing_or_without_a_node_is_reported_and_changes_nothing() {
    let mut metes = injecting_metes(&[]).await;
    let _manager = two_accounts(&metes).await;
    apply(&metes, &daemon_set("shared", json!({}))).await;
    apply(&metes, &daemon_set("on-ssd", json!({"nodeSelector": {"disk": "ssd"}}))).await;
    let pods = async |metes: &Metes| {
        [runs_on(metes, "shared", &["a-1", "b-1", "rack"]).await, runs_on(metes, "on-ssd", &["rack"]).await]
    };
    let before = pods(&metes).await;

    metes.stop_controller().await;
    for class in ["a", "b"] {
        patch_class(&metes, class, add_ons(&["shared"])).await.ok();
    }
    metes.start_controller(&[]).await;
    let conflict = metes.condition("a", "Pinned", "AddOnConflict").await;
    assert_mentions(&conflict, &["daemonset/kube-system/shared", "b", "spec.addOns"]);
    assert_found(&doctor_findings(&metes).await, "AddOnConflict", &["cloudclass/b"]);
    metes.stop_controller().await;
    patch_class(&metes, "a", add_ons(&["late"])).await.ok();
    patch_class(&metes, "b", add_ons(&["on-ssd"])).await.ok();
    metes.start_controller(&[]).await;
    assert_mentions(&metes.condition("a", "Pinned", "AddOnMissing").await, &["daemonset/kube-system/late"]);
    assert_mentions(&metes.condition("b", "Pinned", "AddOnWithoutNode").await, &["on-ssd", "rack"]);
    let found = doctor_findings(&metes).await;
    assert_found(&found, "AddOnMissing", &["late"]);
    assert_found(&found, "AddOnWithoutNode", &["on-ssd"]);

    apply(&metes, &daemon_set("late", json!({}))).await;
    runs_on(&metes, "late", &["a-1"]).await;
    assert_eq!(pods(&metes).await, before);

    // A class that has the pin keeps it when a second class lists the add-on.
    patch_class(&metes, "b", add_ons(&["late"])).await.ok();
    metes.condition("b", "Pinned", "AddOnConflict").await;
    metes.condition("a", "Pinned", "Pinned").await;
    runs_on(&metes, "late", &["a-1"]).await;
}

#[tokio::test]
async fn an_injected_pin_needs_no_admission_policy_and_keeps_its_pod_through_a_handover_and_the_uninstall() {
    let mut metes = Metes::start(BINARY, Cluster::shared().await).await;
    let _manager = two_accounts(&metes).await;
    let chart = daemon_set("csi", json!({}));
    apply(&metes, &chart).await;
    let stray = runs_on(&metes, "csi", &["a-1", "b-1", "rack"]).await;

    let plan = async |manifest: &str| {
        serde_json::from_slice::<Value>(
            &metes.cli_with_input(&["plan", "-f", "-", "-o", "json"], manifest).await.stdout,
        )
        .unwrap()
    };
    let misspelled = inject(&metes, &daemon_set("new", json!({})).to_string(), &["--add-on", "--class=typo"]).await;
    assert_mentions(
        &plan(&misspelled).await["warnings"].to_string(),
        &["daemonset/kube-system/new", "typo", "--class"],
    );
    apply(&metes, &documents(&misspelled)[0]).await;
    assert_found(&doctor_findings(&metes).await, "UnknownClass", &["daemonset/kube-system/new", "typo"]);
    let on_ssd = daemon_set("new", json!({"nodeSelector": {"disk": "ssd"}})).to_string();
    let on_ssd = inject(&metes, &on_ssd, &["--add-on", "--class=a"]).await;
    assert_mentions(&plan(&on_ssd).await["warnings"].to_string(), &["daemonset/kube-system/new", "nodeSelector"]);

    let pinned = inject(&metes, &chart.to_string(), &["--add-on", "--class=a"]).await;
    assert_eq!(inject(&metes, &pinned, &["--add-on", "--class=a"]).await, pinned);
    assert_eq!(documents(&inject(&metes, &pinned, &["--undo"]).await), [chart]);
    assert_eq!(plan(&pinned).await["workloadsLeave"], json!({"daemonset/kube-system/csi": ["node/b-1", "node/rack"]}));
    apply(&metes, &documents(&pinned)[0]).await;
    let pod = runs_on(&metes, "csi", &["a-1"]).await.remove("a-1");
    assert_ne!(pod.as_ref(), stray.get("a-1"));

    // The class of a Node with a providerID may only be missing.
    metes.join(NewNode::named("other").provider_id("gamma://other").untainted().ready()).await;
    metes.node_in("other", "Unclaimed").await;
    runs_on(&metes, "csi", &["a-1", "other"]).await;
    metes.ready_classes(&[("gamma", class_for("gamma"))]).await;
    runs_on(&metes, "csi", &["a-1"]).await;

    metes.ok(&["handover", "a", "renamed"]).await;
    own_node(&metes, "a-2", "renamed").await;
    metes.node_owned("a-2", "renamed").await;
    assert_eq!(runs_on(&metes, "csi", &["a-1", "a-2"]).await.remove("a-1"), pod);
    uninstall(&mut metes).await;
    assert_eq!(runs_on(&metes, "csi", &["a-1", "a-2", "b-1", "other", "rack"]).await.remove("a-1"), pod);
}
