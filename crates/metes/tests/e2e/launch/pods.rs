//! What the gateway and the runtime meet as pods in a new cluster.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream},
    process::Command,
};

use metes_testbed::{Cloud, Cluster, Metes, NewNode, Signal, identity, manual::root, wait};
use serde_json::Value;

use crate::support::{pod, *};

#[tokio::test]
async fn a_gateway_waits_for_its_class_and_can_be_stopped_meanwhile() {
    let metes = metes().await;
    let [gateway, other] =
        ["a", "b"].map(|class| metes.spawn_gateway(class, &metes.kubeconfig_as(&identity(class), &[])));
    for waiting in [&gateway, &other] {
        waiting.wait_until_live().await;
        assert_eq!(waiting.health("/readyz").await, Some(503));
    }
    other.signal(Signal::TERM);
    assert!(other.wait().await.success());

    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    gateway.wait_until_ready().await;
    get(&metes.gateway_client("a").await, "/api/v1/nodes").await.ok();
}

#[tokio::test]
async fn an_injected_ccm_starts_without_a_service_network_or_any_role_of_its_vendor() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    let manifest = vendor_manifest(&cloud);
    let deployment = manifest.rsplit("---\n").next().unwrap();
    let flags = ["--class=bare", "--api-server", &metes.url()];
    kubectl(&metes, &["create", "--validate=strict", "-f", "-"], Some(&inject(&metes, deployment, &flags).await)).await;
    let _pod = pod::start_without_service_network(&metes, "kube-system", "cloud-controller-manager-bare").await;
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "bare").await;
}

#[tokio::test]
async fn the_gateways_pull_secret_and_resources_reach_the_api_server() {
    let metes = metes().await;
    let manifest = vendor_manifest(&Cloud::start(&metes, "alpha", "one").await);
    let flags =
        ["--class=a", "--image-pull-secret=registry", "--gateway-limits=memory=64Mi", "--gateway-requests=cpu=1"];
    let injected = inject(&metes, &manifest, &flags).await;
    let stored = kubectl(&metes, &["create", "--dry-run=server", "-o", "json", "-f", "-"], Some(&injected)).await;
    let stored: Vec<Value> = serde_json::Deserializer::from_str(&stored).into_iter().map(Result::unwrap).collect();
    assert_eq!(stored[0]["kind"], "CloudClass");
    let spec = &stored.iter().find(|it| it["kind"] == "Deployment").unwrap()["spec"];
    assert_eq!(spec["strategy"]["rollingUpdate"]["maxSurge"], 0);
    let (pod, gateway) = (&spec["template"]["spec"], &spec["template"]["spec"]["initContainers"][0]["resources"]);
    assert_eq!(
        [&pod["imagePullSecrets"][0]["name"], &gateway["limits"]["memory"], &gateway["requests"]["cpu"]],
        ["registry", "64Mi", "1"]
    );
}

#[tokio::test]
async fn the_inventorys_example_starts_before_its_class_and_without_a_service_network() {
    let metes = metes().await;
    metes.discard();
    let example = std::fs::read_to_string(root().join("examples/inventory/ccm.yaml")).unwrap();
    let url = metes.url();
    let example = (example.replace("# env:", "env:").replace("# - {name: KUBERNETES", "- {name: KUBERNETES"))
        .replace("10.0.0.10", "127.0.0.1")
        .replace("6443", url.rsplit(':').next().unwrap());
    let (class, rest) = example.split_once("---\n").unwrap();
    kubectl(&metes, &["apply", "--validate=strict", "-f", "-"], Some(rest)).await;
    let (pod, _port) = pod::start_without_service_network(&metes, "kube-system", "metes-inventory").await;
    wait::for_("the CCM to miss its class", async || !pod[0].log().is_empty()).await;

    kubectl(&metes, &["apply", "-f", "-"], Some(class)).await;
    metes.join(NewNode::named("rack1-a")).await;
    metes.node_initialized("rack1-a", "metal").await;
}

/// The test starts itself again in network namespaces that have only loopback, where a wildcard exposes nothing.
#[tokio::test]
async fn a_wildcard_health_address_serves_each_ip_family_that_the_host_has() {
    const REACHABLE: &str = "METES_TEST_REACHABLE";
    let Ok(reachable) = std::env::var(REACHABLE) else {
        let name = std::thread::current().name().unwrap().to_owned();
        for (sysctl, reachable) in
            [("", "127.0.0.1 ::1"), ("conf/lo/disable_ipv6", "127.0.0.1"), ("bindv6only", "127.0.0.1")]
        {
            let script = r#"ip link set lo up && { [ -z "$0" ] || echo 1 >/proc/sys/net/ipv6/$0; } && exec "$@""#;
            let mut command = Command::new("unshare");
            command
                .args(["--map-root-user", "--net", "sh", "-c", script, sysctl])
                .arg(std::env::current_exe().unwrap());
            command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap()));
            let output = command.args(["--exact", &name]).env(REACHABLE, reachable).output().unwrap();
            let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
            assert!(text.contains("1 passed"), "this needs `unshare`, `ip` and user namespaces; {sysctl}: {text}");
        }
        return;
    };
    let reaches = |ip: IpAddr, listener: &tokio::net::TcpListener| {
        TcpStream::connect((ip, listener.local_addr().unwrap().port())).is_ok()
    };
    let wildcard = metes_client::admin::bind((Ipv4Addr::UNSPECIFIED, 0).into()).await.unwrap();
    for ip in reachable.split(' ') {
        assert!(reaches(ip.parse().unwrap(), &wildcard), "{ip}");
    }
    let narrow = metes_client::admin::bind((Ipv4Addr::LOCALHOST, 0).into()).await.unwrap();
    assert!(!reaches(Ipv6Addr::LOCALHOST.into(), &narrow));
}
