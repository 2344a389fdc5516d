//! A gateway that restarts beside a running CCM.

use std::net::TcpListener;

use metes_testbed::{Cloud, Metes, Process, wait};
use serde_json::Value;

use crate::support::*;

/// Stops the gateway of class `a`, takes its port, and starts the gateway again.
async fn restart_on_busy_port(metes: &Metes, gateway: Process) -> (TcpListener, Process) {
    let file = metes.gateway_kubeconfig("a");
    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    let address = kubeconfig["clusters"][0]["cluster"]["server"].as_str().unwrap().trim_start_matches("https://");
    drop(gateway);
    let squatter = wait::until("the port to be free", async || TcpListener::bind(address).ok()).await;
    (squatter, metes.spawn_gateway("a", &metes.kubeconfig_as(&metes_testbed::identity("a"), &[])))
}

#[tokio::test]
async fn a_ccm_works_again_after_its_gateway_restarts_while_the_port_is_taken() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let (gateway, _) = metes.gateway("a").await;
    let _ccm = cloud.run_ccm(&metes.gateway_kubeconfig("a"), &[]);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;

    let (squatter, gateway) = restart_on_busy_port(&metes, gateway).await;
    // The gateway serves nothing while it waits, so only its warning, which names the port, shows that it has tried.
    gateway.wait_for_log(&squatter.local_addr().unwrap().port().to_string()).await;
    drop(squatter);
    join_machine(&metes, &cloud, "w-2").await;
    metes.node_initialized("w-2", "a").await;
}

#[tokio::test]
async fn a_gateway_whose_port_stays_taken_fails_and_says_what_to_do() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let (gateway, _) = metes.gateway("a").await;
    let kubeconfig = || std::fs::read(metes.gateway_kubeconfig("a")).unwrap();
    let before = kubeconfig();

    let (squatter, gateway) = restart_on_busy_port(&metes, gateway).await;
    assert!(!gateway.wait().await.success());
    let address = squatter.local_addr().unwrap().to_string();
    assert_mentions(&gateway.log(), &[&address, "gateway-a.state"]);
    assert_eq!(kubeconfig(), before);
}
