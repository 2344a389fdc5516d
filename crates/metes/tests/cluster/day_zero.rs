//! A new cluster: every Node is tainted and has no address, and there is no pod network and no Service network.

use metes_testbed::{Family, Host, NodeExt, Registry, Site, Traffic, UNINITIALIZED_TAINT, wait};

use crate::support::*;

const CILIUM: &str = "--register-with-taints=node.cilium.io/agent-not-ready=true:NoExecute";

async fn assert_day_zero(site: &Site) {
    for node in site.nodes().await {
        assert!(node.has_taint(UNINITIALIZED_TAINT) && node.address().is_none(), "{node:?}");
    }
}

/// Does what Cilium's agent does once its Node has an address.
async fn start_network(site: &Site, hosts: &[&Host]) {
    site.start_network(hosts).await;
    site.sh("kubectl taint nodes --all node.cilium.io/agent-not-ready-").await;
    site.start_web_server().await;
}

async fn two_ccms_initialize_their_own_nodes(family: Family) {
    let site = site(family).await;
    let (alpha, beta) = (cloud(&site, "alpha").await, cloud(&site, "beta").await);
    let (a_1, a_2, b_1) = tokio::join!(
        site.boot("a-1", &alpha, &[CILIUM]),
        site.boot("a-2", &alpha, &[CILIUM]),
        site.boot("b-1", &beta, &[CILIUM])
    );
    make_control_plane(&site, &a_1).await;
    assert_day_zero(&site).await;

    let server = site.api_server();
    install_chart(&site, &format!("--set-string 'apiServer={server}'")).await;
    inject(&site, "alpha", &format!("--default --api-server '{server}'")).await;
    inject(&site, "beta", &format!("--api-server '{server}'")).await;
    for (name, class) in [("a-1", "alpha"), ("a-2", "alpha"), ("b-1", "beta")] {
        let node = site.node_initialized(name, class).await;
        assert!(node.provider_id().unwrap().starts_with(class), "{node:?}");
    }

    start_network(&site, &[&a_1, &a_2, &b_1]).await;
    let shop = Traffic::start(&site.expose("shop", None).await).await;
    let api = Traffic::start(&site.expose("api", Some("metes.dev/beta")).await).await;
    alpha.balances("shop", &["a-1", "a-2"]).await;
    beta.balances("api", &["b-1"]).await;
    assert_no_request_failed(&[&shop, &api], "day zero").await;
    for class in ["alpha", "beta"] {
        site.rolled_out("kube-system", &ccm_of(class)).await;
        site.condition(class, "Serving", "Serving").await;
    }
    assert_eq!(site.restarts().await, [""; 0]);
    let on_control_plane = "kubectl get pods --namespace metes-system --field-selector spec.nodeName=a-1 --output name";
    assert!(site.sh(on_control_plane).await.contains("metes-controller"));
    site.sh("metes doctor").await;
}

#[tokio::test]
async fn two_ccms_initialize_their_own_nodes_with_ipv4() {
    two_ccms_initialize_their_own_nodes(Family::V4).await;
}

#[tokio::test]
async fn two_ccms_initialize_their_own_nodes_with_ipv6() {
    two_ccms_initialize_their_own_nodes(Family::V6).await;
}

#[tokio::test]
async fn one_node_starts_from_a_private_registry_and_finishes_its_rollouts() {
    let site = site(Family::V4).await;
    let (alpha, _beta) = (cloud(&site, "alpha").await, cloud(&site, "beta").await);
    let (registry, only) = tokio::join!(Registry::start(&site), site.boot("only", &alpha, &[CILIUM]));
    registry.announce_to(&only);
    assert_day_zero(&site).await;
    let (image, server) = (Registry::IMAGE, site.api_server());

    // The control: without a pull secret, the image cannot be pulled.
    site.sh(&format!("metes install --image {image} --api-server {server}")).await;
    wait::for_("a pull to be refused", async || {
        site.sh("kubectl get events --namespace metes-system").await.contains("401 Unauthorized")
    })
    .await;
    site.sh(&[Registry::login("metes-system"), Registry::login("kube-system")].join("\n")).await;
    let values = format!(
        "--set image={image},apiServer={server},imagePullSecrets[0].name=registry --take-ownership --server-side=false"
    );
    install_chart(&site, &values).await;
    for class in ["alpha", "beta"] {
        inject(&site, class, &format!("--image {image} --image-pull-secret registry --api-server {server}")).await;
    }
    site.node_initialized("only", "alpha").await;

    site.sh("kubectl rollout restart deployments --namespace metes-system").await;
    site.sh("kubectl rollout restart deployments --namespace kube-system").await;
    site.rolled_out("metes-system", "metes-controller").await;
    for class in ["alpha", "beta"] {
        site.rolled_out("kube-system", &ccm_of(class)).await;
    }
    start_network(&site, &[&only]).await;
    Traffic::start(&site.expose("shop", Some("metes.dev/alpha")).await).await;
    assert_eq!(site.restarts().await, [""; 0]);
}
