//! What the runtime makes of a provider that hangs, fails, panics or answers in batches. It runs in this process.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use clap::Parser;
use kube::{Config, ResourceExt, config::Kubeconfig};
use metes_ccm::{
    Address, AddressType, Balancer, Error, Existence, Instances, IpNet, LoadBalancers, Machine, Node, Options,
    Provider, Result, Route, Routes, Service, async_trait,
};
use metes_testbed::{Cluster, NewNode, NewService, NodeExt, ServiceExt, wait};
use serde_json::json;

use crate::support::*;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

/// Runs the provider for as long as `test` takes.
async fn with_provider_running(cluster: &Cluster, provider: Provider, flags: &str, test: impl Future<Output = ()>) {
    let usual =
        "test --leader-elect=false --secure-port=0 --node-monitor-period=100ms --route-reconciliation-period=100ms";
    let Flags { options } = Flags::parse_from(usual.split(' ').chain(flags.split_whitespace()));
    let kubeconfig = Kubeconfig::read_from(cluster.admin_kubeconfig()).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    metes_ccm::run("test", options, config, async |_| Ok(provider), test).await.unwrap();
}

/// Behaves as each object's name says, and notes every call.
#[derive(Clone, Default)]
struct ScriptedCloud {
    calls: Arc<Mutex<Vec<String>>>,
    routes: Arc<Mutex<Vec<Route>>>,
}

impl ScriptedCloud {
    async fn call(&self, operation: &str, name: &str) -> Result<()> {
        self.calls.lock().unwrap().push(format!("{operation} {name}"));
        match name.split('-').next().unwrap() {
            "hangs" => std::future::pending().await,
            "fails" => Err(Error::new("the login has failed")),
            "panics" => panic!("as this test expects"),
            _ => Ok(()),
        }
    }

    fn count(&self, start: &str) -> usize {
        self.calls.lock().unwrap().iter().filter(|call| call.starts_with(start)).count()
    }

    async fn reaches(&self, start: &str, count: usize) {
        wait::for_(&format!("{count} calls of {start}"), async || self.count(start) >= count).await;
    }

    fn provider(&self) -> Provider {
        Provider::new().instances(self.clone()).load_balancers(self.clone()).routes(self.clone())
    }
}

fn machine(node: &Node) -> Machine {
    let mut machine = Machine::new(format!("test://{}", node.name));
    machine.addresses.push(Address::new(AddressType::InternalIP, "192.0.2.1"));
    machine.labels.insert("example.com/rack".into(), "1".into());
    machine
}

#[async_trait]
impl Instances for ScriptedCloud {
    async fn describe(&self, node: &Node) -> Result<Option<Machine>> {
        self.call("describe", &node.name).await.map(|()| Some(machine(node)))
    }

    async fn existence(&self, node: &Node) -> Result<Existence> {
        self.call("existence", &node.name).await?;
        Ok(if node.name == "stranger" { Existence::NotMine } else { Existence::Gone })
    }
}

#[async_trait]
impl LoadBalancers for ScriptedCloud {
    async fn ensure(&self, service: &Service, _: &[Arc<Node>]) -> Result<Balancer> {
        self.call("ensure", &service.name_any()).await.map(|()| Balancer::at(["192.0.2.9".parse().unwrap()]))
    }

    async fn delete(&self, service: &Service) -> Result<()> {
        self.call("delete", &service.name_any()).await
    }
}

#[async_trait]
impl Routes for ScriptedCloud {
    async fn list(&self) -> Result<Vec<Route>> {
        self.call("list", "").await.map(|()| self.routes.lock().unwrap().clone())
    }

    async fn create(&self, destination: IpNet, node: &Node) -> Result<()> {
        self.call("route", &node.name).await?;
        self.routes.lock().unwrap().push(Route::new(destination, Some(node.name.clone())));
        Ok(())
    }

    async fn delete(&self, _: &Route) -> Result<()> {
        self.call("unroute", "").await
    }
}

async fn event(cluster: &Cluster, kind: &str, name: &str, reason: &str) -> String {
    let find =
        async || cluster.events(kind, name).await.into_iter().find(|it| it.reason.as_deref() == Some(reason))?.message;
    wait::until(&format!("an Event {reason} on {name}"), find).await
}

#[tokio::test]
async fn only_gone_deletes_and_a_call_that_hangs_fails_or_panics_holds_up_no_other() {
    let (cluster, cloud) = (Cluster::shared().await, ScriptedCloud::default());
    for (number, name) in ["hangs", "fails", "panics"].into_iter().enumerate() {
        cluster.join(NewNode::named(name).pod_cidr(format!("10.244.{number}.0/24"))).await;
        cluster.create_service(NewService::named(name)).await;
    }
    let test = async {
        for operation in ["describe", "existence", "ensure", "route"] {
            cloud.reaches(&format!("{operation} hangs"), 1).await;
        }
        cluster.join(NewNode::named("fine").ready().pod_cidr("10.244.9.0/24")).await;
        cluster.join(NewNode::named("stranger").untainted()).await;
        cluster.join(NewNode::named("gone").untainted()).await;
        cluster.create_service(NewService::named("fine")).await;
        wait::for_("the others' work", async || {
            let node = cluster.node("fine").await.unwrap();
            node.is_initialized()
                && json!(node).to_string().contains("RouteCreated")
                && cluster.service("default", "fine").await.unwrap().address().is_some()
                && cluster.node("gone").await.is_none()
        })
        .await;
        for name in ["fails", "panics", "stranger"] {
            cloud.reaches(&format!("existence {name}"), 3).await;
        }
        assert_eq!(cluster.nodes().await.len(), 5);
        assert_eq!(["describe", "existence", "ensure", "route"].map(|it| cloud.count(&format!("{it} hangs"))), [1; 4]);
        assert_mentions(&event(&cluster, "Node", "fails", "InitializationFailed").await, &["the login has failed"]);
        assert_mentions(&event(&cluster, "Node", "fails", "FailedToCreateRoute").await, &["10.244.1.0/24"]);
        assert_mentions(
            &event(&cluster, "Service", "panics", "SyncLoadBalancerFailed").await,
            &["ensure_load_balancer"],
        );
        wait::for_("its condition", async || json!(cluster.node("fails").await).to_string().contains("NoRouteCreated"))
            .await;
    };
    with_provider_running(&cluster, cloud.provider(), "--cluster-cidr=10.244.0.0/16", test).await;
}

#[tokio::test]
async fn calls_are_bounded_and_time_out() {
    let (cluster, cloud) = (Cluster::shared().await, ScriptedCloud::default());
    for number in 0..5 {
        cluster.join(NewNode::named(&format!("hangs-{number}")).ready()).await;
    }
    cluster.create_service(NewService::named("witness")).await;
    let bounded = async {
        wait::for_("the witness", async || cluster.service("default", "witness").await.unwrap().address().is_some())
            .await;
        assert_eq!(cloud.count("describe"), 2);
    };
    with_provider_running(
        &cluster,
        cloud.provider(),
        "--configure-cloud-routes=false --concurrent-node-syncs=2",
        bounded,
    )
    .await;

    let timed_out = async {
        assert_mentions(&event(&cluster, "Node", "hangs-4", "InitializationFailed").await, &["--cloud-timeout"]);
        cloud.reaches("describe hangs-4", 3).await;
    };
    with_provider_running(&cluster, cloud.provider(), "--configure-cloud-routes=false --cloud-timeout=50ms", timed_out)
        .await;
}

#[tokio::test]
async fn a_service_that_vanishes_or_comes_back_as_anothers_is_cleaned_up() {
    let (cluster, cloud) = (Cluster::shared().await, ScriptedCloud::default());
    let test = async {
        for name in ["forced", "reclassed"] {
            cluster.create_service(NewService::named(name)).await;
            wait::for_("its address", async || cluster.service("default", name).await.unwrap().address().is_some())
                .await;
        }
        // They block this thread, and with it the CCM, which therefore cannot put a finalizer back in between.
        let steps = async {
            let client = cluster.client_as("admin", &["system:masters"]);
            let patch = async |name, patch| {
                services(client.clone())
                    .patch(name, &Default::default(), &kube::api::Patch::Merge(patch))
                    .await
                    .unwrap()
            };
            patch("forced", json!({"metadata": {"finalizers": null}})).await;
            services(client.clone()).delete("forced", &Default::default()).await.unwrap();
            patch("reclassed", json!({"spec": {"type": "ClusterIP", "allocateLoadBalancerNodePorts": null}})).await;
            patch("reclassed", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "example.com/x"}})).await;
        };
        let apart = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(steps);
        std::thread::scope(|scope| drop(scope.spawn(apart)));
        cloud.reaches("delete forced", 1).await;
        wait::for_("the finalizer to go", async || {
            cluster.service("default", "reclassed").await.unwrap().finalizers().is_empty()
        })
        .await;
        assert!(cloud.count("delete reclassed") > 0);
    };
    with_provider_running(&cluster, Provider::new().load_balancers(cloud.clone()), "", test).await;
}

/// Knows every Node but `left-out`, and notes the size of each batch.
#[derive(Clone, Default)]
struct Batched(Arc<Mutex<Vec<usize>>>);

impl Batched {
    fn answer<T>(&self, nodes: &[Arc<Node>], answer: impl Fn(&Node) -> T) -> Result<HashMap<String, T>> {
        self.0.lock().unwrap().push(nodes.len());
        Ok(nodes.iter().filter(|node| node.name != "left-out").map(|node| (node.name.clone(), answer(node))).collect())
    }
}

#[async_trait]
impl Instances for Batched {
    async fn describe(&self, _: &Node) -> Result<Option<Machine>> {
        Err(Error::new("only batches are asked for"))
    }

    async fn existence(&self, _: &Node) -> Result<Existence> {
        Err(Error::new("only batches are asked for"))
    }

    fn batch_size(&self) -> usize {
        8
    }

    async fn describe_all(&self, nodes: &[Arc<Node>]) -> Result<HashMap<String, Machine>> {
        self.answer(nodes, machine)
    }

    async fn existence_of_all(&self, nodes: &[Arc<Node>]) -> Result<HashMap<String, Existence>> {
        self.answer(nodes, |_| Existence::Gone)
    }
}

#[tokio::test]
async fn questions_are_gathered_into_batches_and_a_node_that_is_left_out_is_not_mine() {
    let (cluster, cloud) = (Cluster::shared().await, Batched::default());
    for name in (0..19).map(|number| format!("n-{number}")).chain(["left-out".into()]) {
        cluster.create_node(NewNode::named(&name)).await;
    }
    let initialized = async {
        wait::for_("19 Nodes", async || cluster.nodes().await.iter().filter(|it| it.is_initialized()).count() == 19)
            .await;
        event(&cluster, "Node", "left-out", "MachineNotFound").await;
    };
    with_provider_running(&cluster, Provider::new().instances(cloud.clone()), "--controllers=cloud-node", initialized)
        .await;
    assert_eq!(cloud.0.lock().unwrap().drain(..).take(3).collect::<Vec<_>>(), [8, 8, 4]);

    let deleted = async {
        wait::for_("further rounds", async || cloud.0.lock().unwrap().len() > 6 && cluster.nodes().await.len() <= 1)
            .await;
    };
    with_provider_running(
        &cluster,
        Provider::new().instances(cloud.clone()),
        "--controllers=cloud-node-lifecycle",
        deleted,
    )
    .await;
    assert_eq!(cluster.nodes().await.iter().map(ResourceExt::name_any).collect::<Vec<_>>(), ["left-out"]);
}

#[tokio::test]
async fn a_time_that_no_date_type_holds_stops_nothing() {
    let (cluster, cloud) = (Cluster::shared().await, ScriptedCloud::default());
    // The next test could not list them.
    cluster.discard();
    let (admin, time) = (cluster.admin(), "9999-12-31T23:59:59Z");
    let entry =
        json!({"manager": "m", "operation": "Update", "apiVersion": "v1", "time": time, "fieldsType": "FieldsV1"});
    let fields = json!({"metadata": {"managedFields": [with(entry, json!({"fieldsV1": {"f:spec": {"f:type": {}}}}))]}});
    cluster.create_service(NewService::named("odd")).await;
    assert!(
        send(&admin, "PATCH", "/api/v1/namespaces/default/services/odd", MERGE, fields).await.text().contains(time)
    );
    let node = json!({"metadata": {"name": "odd"}, "spec": {"taints": [{"key": "k", "effect": "NoExecute", "timeAdded": time}]}});
    assert!(send(&admin, "POST", "/api/v1/nodes", JSON, node).await.text().contains(time));
    let test = wait::for_("both to be served", async || {
        get(&admin, "/api/v1/nodes/odd").await.code == 404
            && get(&admin, "/api/v1/namespaces/default/services/odd").await.text().contains("192.0.2.9")
    });
    with_provider_running(&cluster, cloud.provider(), "--configure-cloud-routes=false", test).await;
}

#[tokio::test]
async fn lifecycle_calls_are_bounded_by_their_own_flag() {
    let (cluster, cloud) = (Cluster::shared().await, ScriptedCloud::default());
    for number in 0..5 {
        cluster
            .join(NewNode::named(&format!("hangs-{number}")).provider_id(format!("test://{number}")).untainted())
            .await;
    }
    let bounded = async {
        cloud.reaches("existence", 3).await;
        cloud.reaches("list", cloud.count("list") + 3).await;
        assert_eq!(cloud.count("existence"), 3);
    };
    let flags = "--cluster-cidr=10.244.0.0/16 --concurrent-node-lifecycle-syncs=3";
    with_provider_running(&cluster, cloud.provider(), flags, bounded).await;
}

#[tokio::test]
async fn a_changed_extra_label_is_put_back_only_with_its_feature_gate() {
    let (cluster, cloud) = (Cluster::shared().await, ScriptedCloud::default());
    cluster.join(NewNode::named("w-1").ready().label("example.com/rack", "2")).await;
    for (gates, expected) in [("Other=true", "2"), ("Other=true,CloudNodeAdditionalLabelsReconciliation=true", "1")] {
        let flags =
            format!("--configure-cloud-routes=false --node-status-update-frequency=50ms --feature-gates={gates}");
        with_provider_running(
            &cluster,
            cloud.provider(),
            &flags,
            cloud.reaches("describe", cloud.count("describe") + 3),
        )
        .await;
        assert_eq!(cluster.node("w-1").await.unwrap().labels()["example.com/rack"], expected);
    }
}

#[tokio::test]
async fn watch_based_routes_are_read_only_after_a_change_or_a_failure() {
    let (cluster, cloud) = (Cluster::shared().await, ScriptedCloud::default());
    let join = async |name, cidr| cluster.create_node(NewNode::named(name).ready().pod_cidr(cidr)).await;
    join("w-1", "10.244.1.0/24").await;
    let test = async {
        cloud.reaches("route w-1", 1).await;
        wait::for_("the rounds to stop while the Node's lookups go on", async || {
            let before = cloud.count("list");
            cloud.reaches("describe", cloud.count("describe") + 8).await;
            cloud.count("list") == before
        })
        .await;
        join("fails-1", "10.244.2.0/24").await;
        cloud.reaches("route fails-1", 4).await;
    };
    let flags = "--cluster-cidr=10.244.0.0/16 --node-status-update-frequency=50ms \
                 --feature-gates=CloudControllerManagerWatchBasedRoutesReconciliation=true";
    with_provider_running(&cluster, cloud.provider(), flags, test).await;
}
