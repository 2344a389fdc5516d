//! `nodes.kubeletAddresses`, with a stock CCM behind a gateway and with the runtime.

use kube::ResourceExt;
use metes_testbed::{Cloud, NewService, NodeExt, Process, identity, run_native, wait};

use super::*;

const ROUTES: [&str; 3] =
    ["--configure-cloud-routes=true", "--cluster-cidr=10.8.0.0/16", "--node-status-update-frequency=300ms"];

fn class(ranges: Value) -> Value {
    let controller = json!({"routes": "Enabled", "routeCIDRs": ["10.8.0.0/16"]});
    with(default_for("alpha"), json!({"controller": controller, "nodes": {"kubeletAddresses": ranges}}))
}

async fn has_addresses(metes: &Metes, name: &str, wanted: &[&str]) {
    let wanted = json!(Vec::from_iter(wanted.iter().map(|it| json!({"type": "InternalIP", "address": it}))));
    metes.node_where(name, &format!("at {wanted}"), |node| json!(node.status)["addresses"] == wanted).await;
}

async fn a_mesh_node_is_served_in_full(start: impl AsyncFn(&Metes, &Cloud) -> Process) {
    let mut metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    let ranges = json!(["100.100.0.0/16", "fd7a:115c:a1e0::/48", "10.0.0.0/16"]);
    metes.ready_classes(&[("a", class(ranges.clone())), ("rival", class_for("alpha"))]).await;
    let ccm = start(&metes, &cloud).await;
    let mut own = Vec::new();
    for (number, (name, ip)) in
        [("mesh", "100.100.0.7"), ("outside", "192.168.0.7"), ("v6", "fd7a:115c:a1e0::7"), ("vpc", "")]
            .into_iter()
            .enumerate()
    {
        let machine = cloud.add_machine(name).await;
        // The address of `vpc` is within the ranges, and the cloud knows it too.
        let ip = if ip.is_empty() { &machine.address } else { ip };
        metes.join(NewNode::named(name).node_ip(ip).address(ip).pod_cidr(format!("10.8.{number}.0/24")).ready()).await;
        own.push(machine);
    }
    let node = metes.node_initialized("mesh", "a").await;
    assert_eq!(
        (node.provider_id(), &*node.labels()["topology.kubernetes.io/zone"]),
        (Some(&*own[0].provider_id), "one-a")
    );
    assert_eq!(node.annotations()["alpha.kubernetes.io/provided-node-ip"], "100.100.0.7");
    has_addresses(&metes, "mesh", &["100.100.0.7", &own[0].address]).await;
    has_addresses(&metes, "v6", &["fd7a:115c:a1e0::7", &own[2].address]).await;
    metes.node_initialized("vpc", "a").await;
    metes.create_service(NewService::named("web")).await;
    cloud.balances("web", &["mesh", "v6", "vpc"]).await;
    wait::for_("the route", async || cloud.routes().await.iter().any(|route| route.node == "mesh")).await;

    // The CCM goes on refreshing the addresses, and must find nothing to change.
    let versions =
        async || json!(Vec::from_iter(metes.nodes().await.iter().map(|it| json!(it.status)["addresses"].take())));
    let settled = versions().await;
    wait_for_more_calls(&cloud, "InstanceMetadata", 12).await;
    assert_eq!(versions().await, settled);
    has_addresses(&metes, "vpc", &[&own[3].address]).await;

    assert!(!metes.node("outside").await.unwrap().is_initialized());
    let explanation = metes.ok(&["explain", "node/outside"]).await;
    assert_mentions(&explanation, &["--node-ip", "192.168.0.7", "spec.nodes.kubeletAddresses", "100.100.0.0/16"]);

    metes.apply_class("a", class(Value::Null)).await;
    has_addresses(&metes, "mesh", &[&own[0].address]).await;
    metes.apply_class("a", class(ranges)).await;
    has_addresses(&metes, "mesh", &["100.100.0.7", &own[0].address]).await;
    drop(ccm);
    uninstall(&mut metes).await;
    has_addresses(&metes, "mesh", &[&own[0].address]).await;
    has_addresses(&metes, "vpc", &[&own[3].address]).await;
    let left = json!(Vec::from_iter(metes.nodes().await.iter().map(|it| json!([it.labels(), it.annotations()]))));
    assert!(!left.to_string().contains("metes"), "{left}");
}

#[tokio::test]
async fn a_stock_ccm_serves_a_node_with_a_mesh_address() {
    a_mesh_node_is_served_in_full(async |metes, cloud| metes.run("a", cloud, &ROUTES)).await;
}

#[tokio::test]
async fn the_runtime_serves_a_node_with_a_mesh_address() {
    a_mesh_node_is_served_in_full(async |metes, cloud| {
        run_native(metes, cloud, &metes.kubeconfig_as(&identity("a"), &[]), &[&ROUTES[..], &["--class=a"]].concat())
            .await
    })
    .await;
}

#[tokio::test]
async fn the_ccm_sees_only_the_clouds_addresses_and_cannot_write_the_mesh_address_away() {
    let mut metes = metes().await;
    // Somebody has lifted the taint by hand, because the CCM refused the Node.
    let node = NewNode::named("n").label(REQUESTED_CLASS, "a").untainted();
    metes.create_node(node.node_ip("100.100.0.7").address("100.100.0.7")).await;
    metes.ready_classes(&[("a", class(json!(["100.100.0.0/16"])))]).await;
    metes.node_owned("n", "a").await;
    let (_gateway, ccm) = metes.gateway("a").await;
    let at = |address: &str| json!([{"type": "InternalIP", "address": address}]);
    let replace = |address| json!([{"op": "add", "path": "/status/addresses", "value": at(address)}]);
    for (address, kind, patch) in [
        ("10.0.0.1", STRATEGIC, json!({"status": {"addresses": at("10.0.0.1")}})),
        ("10.0.0.2", MERGE, json!({"status": {"addresses": at("10.0.0.2")}})),
        ("10.0.0.3", JSON_PATCH, replace("10.0.0.3")),
    ] {
        let reply = send(&ccm, "PATCH", "/api/v1/nodes/n/status", kind, patch).await.ok();
        assert_eq!(reply["status"]["addresses"], at(address));
        has_addresses(&metes, "n", &["100.100.0.7", address]).await;
    }
    let seen = get(&ccm, "/api/v1/nodes").await.ok()["items"][0].take();
    assert_eq!(
        (&seen["status"]["addresses"], &seen["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"]),
        (&at("10.0.0.3"), &Value::Null)
    );
    let whole = with(get(&ccm, "/api/v1/nodes/n").await.ok(), labels("example.com/seen", Some("true")));
    send(&ccm, "PUT", "/api/v1/nodes/n", JSON, whole).await.ok();
    assert_eq!(metes.node("n").await.unwrap().annotations()["alpha.kubernetes.io/provided-node-ip"], "100.100.0.7");
    has_addresses(&metes, "n", &["100.100.0.7", "10.0.0.3"]).await;

    // The address stays hidden for as long as the Node has it.
    metes.stop_controller().await;
    let hidden = json!({"nodes": {"kubeletAddresses": null}, "controller": {"identities": ["somebody-else"]}});
    patch_class(&metes, "a", hidden).await.ok();
    wait::for_("the gateway to see the edit", async || get(&ccm, "/api/v1/nodes").await.code == 503).await;
    patch_class(&metes, "a", json!({"controller": {"identities": [identity("a")]}})).await.ok();
    let seen = wait::until("the gateway to serve", async || {
        Some(get(&ccm, "/api/v1/nodes/n").await).filter(|it| it.code == 200)
    })
    .await;
    assert_eq!(seen.ok()["status"]["addresses"], at("10.0.0.3"));
}
