//! Connections that go silent. Without pings, each part would wait for minutes, which is longer than a test waits.

use metes_testbed::{CONTROLLER_USER, Cloud, Metes, NewNode, Process, identity, wait};

use super::wire::{Silence, Speed, Wire};
use crate::support::*;

/// The controller, a stock CCM's gateway and a native CCM, which all reach the API server over one wire.
struct Parts {
    controller: Process,
    _others: [Process; 3],
    wire: Wire,
    cloud: Cloud,
    metes: Metes,
}

impl Parts {
    async fn start() -> Self {
        let mut metes = metes().await;
        let (cloud, wire) = (Cloud::start(&metes, "alpha", "a").await, Wire::start(&metes, Speed::default()).await);
        metes.ready_classes(&[("a", class_for("alpha")), ("metal", class_for("metal"))]).await;
        metes.stop_controller().await;
        let kubeconfig = |user: &str| wire.kubeconfig_as(&metes, user, &[]);
        let controller = metes.spawn_with_health("controller", &kubeconfig(CONTROLLER_USER), &["controller"]);

        let machine = |name: &str| {
            format!(
                "- {{name: {name}, providerID: 'metal://{name}', addresses: [{{type: InternalIP, address: 10.0.0.{}}}]}}\n",
                name.len()
            )
        };
        let inventory =
            inventory::Mount::new(&metes, &format!("machines:\n{}{}", machine("metal-before"), machine("metal-after")));
        let config = format!("--cloud-config={}", inventory.file().display());
        let native = ["ccm", &config, "--class=metal", "--secure-port=0", "--leader-elect=false"];
        let native = metes.spawn("native", &kubeconfig(&identity("metal")), &native);

        let gateway = metes.spawn_gateway("a", &kubeconfig(&identity("a")));
        gateway.wait_until_ready().await;
        let stock = cloud.run_ccm(&metes.gateway_kubeconfig("a"), &[]);
        let parts = Self { controller, _others: [native, gateway, stock], wire, cloud, metes };
        parts.initialize_nodes("before").await;
        parts
    }

    /// Succeeds only if all three parts work.
    async fn initialize_nodes(&self, suffix: &str) {
        let (stock, native) = (format!("stock-{suffix}"), format!("metal-{suffix}"));
        join_machine(&self.metes, &self.cloud, &stock).await;
        self.metes.join(NewNode::named(&native).provider_id(format!("metal://{native}"))).await;
        self.metes.node_initialized(&stock, "a").await;
        self.metes.node_initialized(&native, "metal").await;
    }
}

#[tokio::test]
async fn every_part_works_again_after_its_packets_are_dropped() {
    let parts = Parts::start().await;
    parts.wire.silence(Silence::Dropped);
    parts.initialize_nodes("after").await;
}

#[tokio::test]
async fn behind_a_silent_proxy_the_controller_is_unready_until_every_part_works_again() {
    let parts = Parts::start().await;
    parts.controller.wait_until_ready().await;
    parts.wire.refuse(true);
    parts.wire.silence(Silence::Proxied);
    wait::for_("the controller to be unready", async || parts.controller.health("/readyz").await == Some(503)).await;
    // A restart would not bring the API server back.
    assert_eq!(parts.controller.health("/healthz").await, Some(200));

    parts.wire.refuse(false);
    parts.initialize_nodes("after").await;
    parts.controller.wait_until_ready().await;
}
