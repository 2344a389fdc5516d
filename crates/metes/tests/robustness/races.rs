//! Races that the model and the seeded runs have shown, each brought about on purpose.

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::Api;
use kube::api::{DeleteParams, Patch};
use metes_testbed::{Cluster, Link, Metes, NewNode, Process, Trouble, identity, wait};
use serde_json::json;

use crate::rig::BINARY;

/// The gateway of class `a`, behind a link, and its Node `w-1`.
struct Gateway {
    nodes: Api<Node>,
    _process: Process,
    link: Link,
    metes: Metes,
}

impl Gateway {
    async fn start() -> Self {
        let metes = Metes::start(BINARY, Cluster::recorded().await).await;
        let nodes = json!({"providerIDs": ["alpha://*"], "deletion": {"gracePeriodSeconds": 1}});
        metes.ready_classes(&[("a", json!({"nodes": nodes}))]).await;
        let link = Link::start(&metes, &identity("a"), &[]).await;
        let process = metes.spawn_gateway("a", link.kubeconfig());
        process.wait_until_ready().await;
        let gateway = Self { nodes: Api::all(metes.gateway_client("a").await), _process: process, link, metes };
        gateway.join().await;
        gateway
    }

    async fn join(&self) -> Node {
        self.metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
        self.metes.node_owned("w-1", "a").await
    }

    async fn recreate(&self) -> Node {
        Api::<Node>::all(self.metes.admin()).delete("w-1", &Default::default()).await.unwrap();
        self.join().await
    }

    /// Deletes `w-1` once it has been silent for long enough, with `meanwhile` between the verdict and the deletion.
    async fn delete_around(&self, meanwhile: impl AsyncFnOnce()) -> u16 {
        let dry_run = DeleteParams::default().dry_run();
        wait::for_("the grace period to pass", async || self.nodes.delete("w-1", &dry_run).await.is_ok()).await;
        let hits = self.link.hits();
        self.link.set(Some(Trouble::Stall("DELETE ")));
        let between = async {
            wait::for_("the deletion to be on its way", async || self.link.hits() > hits).await;
            meanwhile().await;
            self.link.set(None);
        };
        code(tokio::join!(async { self.nodes.delete("w-1", &Default::default()).await }, between).0)
    }
}

fn code<T>(result: kube::Result<T>) -> u16 {
    match result {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn a_deletion_is_judged_again_if_the_node_changes_on_its_way() {
    let gateway = Gateway::start().await;
    let metes = &gateway.metes;
    let renew = async |time: &str| {
        metes.heartbeat("w-1").await;
        let leases = Api::<Lease>::namespaced(metes.admin(), "kube-node-lease");
        leases.patch("w-1", &Default::default(), &Patch::Merge(json!({"spec": {"renewTime": time}}))).await.unwrap();
    };
    let revive = async || {
        // Ahead of time, so that a slow test does not look like silence.
        renew("2999-01-01T00:00:00.000000Z").await;
        metes.set_ready("w-1", true).await;
    };
    assert_eq!(gateway.delete_around(revive).await, 403);

    renew("2001-01-01T00:00:00.000000Z").await;
    assert_eq!(gateway.delete_around(async || drop(gateway.recreate().await)).await, 404);
    assert!(metes.node("w-1").await.is_some());

    // A change that does not matter costs the CCM nothing.
    assert_eq!(gateway.delete_around(async || metes.set_ready("w-1", true).await).await, 200);
    assert_eq!(metes.node("w-1").await, None);
}

/// On a conflict a stock CCM writes what it has looked up to the Node that is in its cache by then.
#[tokio::test]
async fn a_write_to_a_node_that_was_made_anew_is_no_conflict() {
    let gateway = Gateway::start().await;
    let old = gateway.nodes.get("w-1").await.unwrap();
    gateway.metes.set_ready("w-1", true).await;
    assert_eq!(code(gateway.nodes.replace("w-1", &Default::default(), &old).await), 409);
    gateway.recreate().await;
    assert_eq!(code(gateway.nodes.replace("w-1", &Default::default(), &old).await), 404);
}
