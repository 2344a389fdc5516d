//! The manifests in `examples`, on day zero.

use metes_testbed::{Family, METES_IMAGE, NewCertificate, NodeExt, Openssl, ServiceExt, Site};
use serde_json::json;

use crate::support::*;

/// The example, with the image that is tested.
fn example(site: &Site, path: &str) -> String {
    let text = std::fs::read_to_string(site.dir().join("checkout/examples").join(path)).unwrap();
    text.replace("example.com/metes:0.1.0", METES_IMAGE)
}

#[tokio::test]
async fn the_inventory_initializes_its_machine_and_gives_out_addresses() {
    let site = site(Family::V4).await;
    let host = site.boot_at("rack1-a", "10.0.0.11", &[]).await;
    install_chart(&site, &format!("--set apiServer={}", site.api_server())).await;
    let server = site.api_server();
    let (address, port) = server.split_once(':').unwrap();
    let manifest = example(&site, "inventory/ccm.yaml").replace("# env:", "env:").replace("# - {name", "- {name");
    site.apply(manifest.replace("10.0.0.10", address).replace("6443", port)).await;
    assert_eq!(site.node_initialized("rack1-a", "metal").await.address(), Some("10.0.0.11"));

    site.start_network(&[&host]).await;
    assert_eq!(site.expose("shop", Some("metes.dev/metal")).await, "192.0.2.16");
    assert_eq!(site.service("default", "shop").await.unwrap().stamp(), Some(("metal", "Owned")));
    assert_eq!(site.restarts().await, [""; 0]);
}

#[tokio::test]
async fn the_daemon_set_attests_only_the_node_that_has_a_trusted_certificate() {
    let site = site(Family::V4).await;
    let (alpha, openssl) = (cloud(&site, "alpha").await, Openssl::new(&site).await);
    let (genuine, forged) = tokio::join!(site.boot("genuine", &alpha, &[]), site.boot("forged", &alpha, &[]));
    for (host, authority) in [(&genuine, "root"), (&forged, "stranger")] {
        let (name, subject) = (host.name(), format!("/O=acme/CN={}", host.name()));
        openssl.issue(authority, NewCertificate::authority(&format!("/CN={authority}"), None));
        host.write("/etc/metes/node.crt", openssl.issue(name, NewCertificate::leaf(&subject, authority)));
        host.write("/etc/metes/node.key", openssl.read(&format!("{name}.key")));
    }
    let server = site.api_server();
    install_chart(&site, &format!("--set apiServer={server}")).await;
    site.sh(&format!(
        "kubectl create configmap roots --namespace metes-system --from-file=ca={}",
        openssl.file("root.crt")
    ))
    .await;
    let attestor = json!({"x509": {"bundle": {"configMap": "roots", "key": "ca"}}, "accounts": ["acme"]});
    let nodes = json!({"providerIDs": ["alpha://*"], "minimumEvidence": "Attested", "attestors": [attestor]});
    let class = json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": "alpha"}, "spec": {"controller": {}, "nodes": nodes}});
    site.write("alpha.yaml", format!("{}\n---\n{class}", alpha.manifest()));
    inject(&site, "alpha", &format!("--api-server {server}")).await;

    site.apply(example(&site, "attest/daemonset.yaml")).await;
    assert_eq!(site.node_initialized("genuine", "alpha").await.stamp("attested-class"), Some("alpha"));
    let refused =
        site.node_where("forged", "refused", |it| it.stamp("attestation-refused") == Some("UnknownIssuer")).await;
    assert_eq!((refused.owner(), refused.is_initialized()), (None, false));
    // The refused Node's pod exits with the reason, and tries again.
    let refused_pod =
        site.sh("kubectl get pods --all-namespaces --field-selector spec.nodeName=forged --output name").await;
    let mut restarts = site.restarts().await;
    restarts.retain(|it| !it.strip_suffix("/attest").is_some_and(|pod| refused_pod.contains(pod)));
    assert_eq!(restarts, [""; 0]);
}
