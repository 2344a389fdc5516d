//! A vendor's DaemonSet, and a Node with a mesh address, in a cluster of one cloud and a rack.

use metes_testbed::{Family, NodeExt, Site, Traffic, WEB_IMAGE, wait};
use serde_json::json;

use crate::support::*;

/// Waits until the agent has exactly one ready pod on each of these Nodes, and none elsewhere.
async fn agent_runs_on(site: &Site, nodes: &[&str]) {
    wait::for_(&format!("the agent to run on {nodes:?}"), async || {
        let pods =
            site.pods().await.into_iter().map(|pod| json!(pod)).filter(|it| it["metadata"]["labels"]["app"] == "agent");
        let state = |pod: serde_json::Value| {
            let is_pinned = pod["metadata"]["labels"]["pod-template-generation"] == "2";
            (pod["spec"]["nodeName"].to_string(), is_pinned && pod["status"]["containerStatuses"][0]["ready"] == true)
        };
        let mut found: Vec<_> = pods.map(state).collect();
        found.sort();
        found.into_iter().eq(nodes.iter().map(|node| (json!(node).to_string(), true)))
    })
    .await;
}

#[tokio::test]
async fn an_agent_stops_crashing_on_foreign_nodes_and_a_mesh_node_serves_requests() {
    let site = site(Family::V4).await;
    let alpha = cloud(&site, "alpha").await;
    let rack_flags = ["--cloud-provider=", "--node-ip=10.62.0.1"];
    let (a_1, rack) = tokio::join!(site.boot("a-1", &alpha, &[]), site.boot_at("rack-1", "10.62.0.1", &rack_flags));
    let server = site.api_server();
    install_chart(&site, &format!("--set apiServer={server}")).await;
    inject(&site, "alpha", &format!("--default --api-server {server}")).await;
    site.node_initialized("a-1", "alpha").await;
    let edit = async |spec: serde_json::Value| {
        site.sh(&format!("kubectl patch cloudclass alpha --type merge -p '{}'", json!({"spec": spec}))).await
    };

    // Like a CSI driver that finds no metadata service, the agent exits on a machine that lacks the vendor's file.
    a_1.write("/etc/vendor/instance", "a-1");
    let container = json!({
        "name": "agent", "image": WEB_IMAGE, "args": ["--listen=:9809", "--needs=/vendor/instance"],
        "volumeMounts": [{"name": "vendor", "mountPath": "/vendor"}],
    });
    let pod = json!({
        "hostNetwork": true, "tolerations": [{"operator": "Exists"}], "containers": [container],
        "volumes": [{"name": "vendor", "hostPath": {"path": "/etc/vendor", "type": "DirectoryOrCreate"}}],
    });
    let labels = json!({"app": "agent"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    site.apply(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent", "namespace": "kube-system"}, "spec": spec})).await;
    wait::for_("the control to crash-loop on the rack", async || {
        let crashes = |pod: serde_json::Value| {
            pod["spec"]["nodeName"] == "rack-1" && pod["status"].to_string().contains("CrashLoopBackOff")
        };
        site.pods().await.iter().any(|pod| crashes(json!(pod)))
    })
    .await;
    edit(json!({"addOns": [{"kind": "DaemonSet", "namespace": "kube-system", "name": "agent"}]})).await;
    agent_runs_on(&site, &["a-1"]).await;

    // The control for the mesh: the CCM refuses a --node-ip that its cloud does not know.
    let mesh = site.boot("a-2", &alpha, &["--node-ip=10.61.0.2"]).await;
    mesh.write("/etc/vendor/instance", "a-2");
    wait::for_("the CCM to have tried twice", async || alpha.calls_about("a-2").await > 1).await;
    assert!(!site.node("a-2").await.unwrap().is_initialized());
    edit(json!({"nodes": {"kubeletAddresses": ["10.61.0.0/24"]}})).await;
    assert_eq!(site.node_initialized("a-2", "alpha").await.address(), Some("10.61.0.2"));
    let _late = site.boot_at("rack-2", "10.62.0.2", &["--cloud-provider=", "--node-ip=10.62.0.2"]).await;
    site.node_in("rack-2", "Unclaimed").await;
    agent_runs_on(&site, &["a-1", "a-2"]).await;

    site.start_network(&[&a_1, &mesh, &rack]).await;
    site.start_web_server().await;
    let shop = Traffic::start(&site.expose("shop", None).await).await;
    site.apply(json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": "spare"}, "spec": {"controller": {"type": "None"}}})).await;
    site.sh("kubectl wait --for=condition=Ready cloudclass/spare; metes assign node/a-1 spare").await;
    alpha.balances("shop", &["a-2"]).await;
    agent_runs_on(&site, &["a-2"]).await;
    assert_no_request_failed(&[&shop], "the time with only the mesh Node as a backend").await;
    assert_eq!(site.node("a-2").await.unwrap().address(), Some("10.61.0.2"));
}
