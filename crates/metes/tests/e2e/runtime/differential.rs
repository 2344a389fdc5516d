//! The stock CCM and the native one, each alone in a cluster of its own, with the same cloud and the same story.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Event, Service};
use kube::{Api, ResourceExt};
use metes_testbed::{Cloud, Cluster, NewNode, NewService, NodeExt, Process, ServiceExt, run_native, wait};
use serde_json::{Value, json};

use crate::support::*;

const PROVIDED_IP: &str = "alpha.kubernetes.io/provided-node-ip";
const FLAGS: [&str; 3] = [
    "--configure-cloud-routes=true",
    "--cluster-cidr=10.244.0.0/16,fd00:244::/48",
    "--node-status-update-frequency=500ms",
];

struct Side {
    _ccm: Process,
    cloud: Cloud,
    cluster: Cluster,
}

impl Side {
    async fn start(is_native: bool) -> Self {
        let cluster = Cluster::shared().await;
        let cloud = Cloud::start(&cluster, "alpha", "one").await;
        cluster.grant_ccm("ccm").await;
        let kubeconfig = cluster.kubeconfig_as("ccm", &[]);
        let ccm = match is_native {
            true => run_native(&cluster, &cloud, &kubeconfig, &FLAGS).await,
            false => cloud.run_ccm(&kubeconfig, &FLAGS),
        };
        Self { _ccm: ccm, cloud, cluster }
    }

    async fn node(&self, name: &str, what: &str, holds: impl Fn(Value) -> bool) {
        let probe = async || self.cluster.node(name).await.is_some_and(|node| holds(json!(node)));
        wait::for_(&format!("{name} to be {what}"), probe).await;
    }

    async fn service(&self, name: &str, holds: impl Fn(Option<Service>) -> bool) {
        wait::for_(&format!("Service {name} to settle"), async || holds(self.cluster.service("default", name).await))
            .await;
    }

    async fn join(&self, name: &str, node: impl FnOnce(NewNode) -> NewNode) {
        self.cloud.add_machine(name).await;
        self.cluster.join(node(NewNode::named(name))).await;
        wait::for_(&format!("{name} to be initialized"), async || {
            self.cluster.node(name).await.unwrap().is_initialized()
        })
        .await;
    }

    async fn balance(&self, name: &str, backends: &[&str]) {
        self.cluster.create_service(NewService::named(name)).await;
        self.cloud.balances(name, backends).await;
        self.service(name, |it| it.unwrap().address().is_some()).await;
    }

    async fn routes(&self, count: usize) {
        wait::for_(&format!("{count} routes"), async || self.cloud.routes().await.len() == count).await;
    }

    /// All that a CCM can have written, to the cluster and to the cloud.
    async fn state(&self) -> Value {
        let nodes = self.cluster.nodes().await.into_iter().map(|node| json!(node)).map(|node| {
            let conditions = node["status"]["conditions"].as_array().unwrap().iter();
            let conditions: BTreeSet<_> =
                conditions.map(|it| format!("{} {} {}", it["type"], it["status"], it["reason"])).collect();
            let meta = &node["metadata"];
            json!([
                meta["name"],
                meta["labels"],
                meta["annotations"],
                node["spec"],
                node["status"]["addresses"],
                conditions
            ])
        });
        let services = services(self.cluster.admin()).list(&Default::default()).await.unwrap().into_iter();
        let services = services.map(|it| json!([it.name_any(), it.finalizers(), it.annotations(), it.status]));
        let cloud = (self.cloud.load_balancers().await, self.cloud.counts().await, self.cloud.routes().await);
        json!({"nodes": nodes.collect::<Value>(), "services": services.collect::<Value>(), "cloud": format!("{cloud:?}")})
    }

    async fn events(&self) -> BTreeSet<String> {
        let events = Api::<Event>::all(self.cluster.admin()).list(&Default::default()).await.unwrap().into_iter();
        let events = events.filter(|it| ["Node", "Service"].contains(&it.involved_object.kind.as_deref().unwrap()));
        // The API server warns of a new Service's address when its own caches lag.
        let events = events.filter(|it| !it.reporting_component.iter().any(|by| by.ends_with("repair-controller")));
        events.map(|it| [it.involved_object.name, it.type_, it.reason].map(Option::unwrap).join(" ")).collect()
    }
}

struct Both([Side; 2]);

impl Both {
    async fn start() -> Self {
        Self(tokio::join!(Side::start(false), Side::start(true)).into())
    }

    /// Does the same on both sides, and returns the stock CCM's outcome and the native one's.
    async fn each<T>(&self, step: impl AsyncFn(&Side) -> T) -> (T, T) {
        tokio::join!(step(&self.0[0]), step(&self.0[1]))
    }

    async fn agree(&self, about: &str, step: impl AsyncFn(&Side)) {
        self.each(step).await;
        let (stock, native) = self.each(Side::state).await;
        assert_eq!(format!("{stock:#}"), format!("{native:#}"), "after {about}");
    }
}

fn has_routes(node: &Value, status: &str) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().unwrap().iter();
    conditions.any(|it| it["type"] == "NetworkUnavailable" && it["status"] == status)
}

#[tokio::test]
async fn the_native_ccm_leaves_the_same_nodes_services_and_cloud_as_the_stock_one() {
    let both = Both::start().await;
    both.agree("joins", async |side| {
        side.join("by-name", |node| node.ready().label("topology.kubernetes.io/zone", "wrong").label("own", "1")).await;
        side.join("by-id", |node| node.ready().provider_id("alpha://m-000002")).await;
        let machine = side.cloud.add_machine("with-ip").await;
        for (name, ip) in [("with-ip", machine.address.as_str()), ("wrong-ip", "192.0.2.99")] {
            let mut node = NewNode::named(name).provider_id(&machine.provider_id).ready().label(EXCLUDED, "").build();
            node.annotations_mut().insert(PROVIDED_IP.into(), ip.into());
            let addresses = json!([{"type": "Hostname", "address": name}]);
            node.status.as_mut().unwrap().addresses = serde_json::from_value(addresses).unwrap();
            Api::all(side.cluster.kubelet(name)).create(&Default::default(), &node).await.unwrap();
        }
        side.node("with-ip", "addressed", |node| node["status"]["addresses"][1]["type"] == "Hostname").await;
        wait::for_("a second try", async || side.cloud.calls_about("wrong-ip").await > 1).await;
    })
    .await;
    both.agree("an old Node", async |side| {
        side.cloud.add_machine("old").await;
        let old = NewNode::named("old").ready().untainted().address("192.0.2.1").label(EXCLUDED, "true");
        side.cluster.join(old.label("failure-domain.beta.kubernetes.io/zone", "z")).await;
        side.node("old", "up to date", |node| {
            node["metadata"]["labels"]["topology.kubernetes.io/zone"] == "z"
                && node["status"]["addresses"][0]["address"] == "10.0.0.4"
        })
        .await;
    })
    .await;
    both.agree("routes", async |side| {
        side.cloud.add_route("elsewhere", "10.9.0.0/24").await;
        side.cloud.add_route("deleted", "10.244.9.0/24").await;
        side.routes(1).await;
        let ranges = json!({"spec": {"podCIDR": "10.244.1.0/24", "podCIDRs": ["10.244.1.0/24", "fd00:244:0:1::/64"]}});
        patch_node(&side.cluster, "by-name", ranges).await;
        side.join("routed", |node| node.ready().pod_cidr("10.244.2.0/24")).await;
        for name in ["by-name", "routed"] {
            side.node(name, "routed", |node| has_routes(&node, "False")).await;
        }
    })
    .await;
    both.agree("load balancers", async |side| {
        side.cluster.create_service(NewService::named("classed").class("example.com/other")).await;
        side.cluster.create_service(NewService::named("plain").cluster_ip()).await;
        for name in ["web", "retyped", "deleted"] {
            side.balance(name, &["by-id", "by-name", "routed"]).await;
        }
    })
    .await;
    both.agree("changes of backends", async |side| {
        let draining = json!({"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}});
        patch_node(&side.cluster, "by-id", draining).await;
        patch_node(&side.cluster, "by-name", json!({"spec": {"unschedulable": true}})).await;
        // Last, since the taint alone does not make the stock CCM look.
        label_node(&side.cluster, "old", EXCLUDED, Some("false")).await;
        for name in ["web", "retyped", "deleted"] {
            side.cloud.balances(name, &["by-name", "old", "routed"]).await;
        }
    })
    .await;
    both.agree("cleanups", async |side| {
        let retype = json!({"spec": {"type": "ClusterIP", "allocateLoadBalancerNodePorts": null}});
        patch_service(&side.cluster, "retyped", retype).await;
        services(side.cluster.admin()).delete("deleted", &Default::default()).await.unwrap();
        side.service("retyped", |it| it.unwrap().finalizers().is_empty()).await;
        side.service("deleted", |it| it.is_none()).await;
    })
    .await;
    let is_shut_down = |node: Value| node["spec"]["taints"].to_string().contains(SHUTDOWN);
    both.agree("a stop", async |side| {
        side.cloud.stop_machine("by-name").await;
        side.cluster.set_ready("by-name", false).await;
        side.node("by-name", "shut down", is_shut_down).await;
        side.cloud.start_machine("by-name").await;
        side.cloud.lifecycle_rounds("by-name").await;
    })
    .await;
    both.agree("an outage", async |side| {
        side.cloud.set_failing(true).await;
        side.cloud.remove_machine("routed").await;
        side.cluster.set_ready("routed", false).await;
        side.cluster.create_service(NewService::named("late")).await;
        side.cloud.lifecycle_rounds("routed").await;
        wait::for_("the failure", async || side.events().await.contains("late Warning SyncLoadBalancerFailed")).await;
    })
    .await;
    both.agree("its end", async |side| {
        side.cloud.set_failing(false).await;
        side.cluster.set_ready("by-name", true).await;
        side.node("by-name", "running", |node| !is_shut_down(node)).await;
        side.routes(3).await;
        for name in ["web", "late"] {
            side.cloud.balances(name, &["by-name", "old"]).await;
        }
        side.service("late", |it| it.unwrap().address().is_some()).await;
    })
    .await;
    both.agree("the last backends' leaving", async |side| {
        for name in ["by-name", "old"] {
            label_node(&side.cluster, name, EXCLUDED, Some("")).await;
        }
        side.cloud.balances("web", &[]).await;
        side.cloud.balances("late", &[]).await;
        wait::for_("the warning", async || side.events().await.contains("web Warning UnAvailableLoadBalancer")).await;
    })
    .await;

    // Whether the late Service was first made or first updated is a race in both.
    let is_settled = |event: &&String| !event.starts_with("late Normal Updated");
    let differences = async || {
        let (stock, native) = both.each(Side::events).await;
        let only = |one: &BTreeSet<_>, other| one.difference(other).filter(is_settled).cloned().collect::<Vec<_>>();
        (only(&stock, &native), only(&native, &stock))
    };
    let intended = (vec![], vec!["wrong-ip Warning InitializationFailed".to_owned()]);
    let mut last = Default::default();
    let alike = wait::for_("the Events to be alike", async || {
        let now = differences().await;
        if now != last {
            eprintln!("only stock, only native: {now:?}");
        }
        last = now;
        last == intended
    });
    alike.await;
}

/// Those of `docs/guides/write-a-ccm.md` that this cloud can show.
#[tokio::test]
async fn the_intended_differences_are_as_documented() {
    let both = Both::start().await;
    let strangers = both.each(async |side| {
        side.join("witness", |node| node).await;
        side.cluster.join(NewNode::named("other-cloud").provider_id("beta://1").untainted()).await;
        side.cluster.join(NewNode::named("bare-metal").untainted()).await;
        side.cloud.lifecycle_rounds("witness").await;
        side.cluster.nodes().await.len() - 1
    });
    assert_eq!(strangers.await, (0, 2), "Nodes that the cloud never had");

    let backends = both.each(async |side| {
        side.cluster.join(NewNode::named("new").ready()).await;
        wait::for_("a look at it", async || side.cloud.calls_about("new").await > 0).await;
        side.cluster.create_service(NewService::named("web")).await;
        wait::until("a load balancer", async || side.cloud.load_balancer("default", "web").await).await.backends
    });
    assert_eq!(backends.await, (vec!["new".into(), "witness".into()], vec!["witness".to_owned()]));

    let [stock, native] = &both.0;
    both.each(async |side| {
        side.service("web", |it| it.unwrap().address().is_some()).await;
        patch_service(&side.cluster, "web", json!({"metadata": {"finalizers": null}})).await;
        side.cloud.add_route("witness", "10.244.7.0/24").await;
        side.routes(0).await;
        side.cloud.lifecycle_rounds("witness").await;
    })
    .await;
    native.service("web", |it| it.unwrap().finalizers() == [STOCK_FINALIZER]).await;
    assert!(stock.cluster.service("default", "web").await.unwrap().finalizers().is_empty());
    stock.node("witness", "unavailable", |node| has_routes(&node, "True")).await;
    assert!(!has_routes(&json!(native.cluster.node("witness").await), "True"));
}
