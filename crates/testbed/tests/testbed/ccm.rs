use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt};
use metes_testbed::{Call, Cloud, Cluster, Counts, NewNode, NewService, Process, Route, wait};

async fn stock_ccm(cluster: &Cluster, cloud: &Cloud, extra: &[&str]) -> Process {
    cluster.grant_ccm("ccm").await;
    cloud.run_ccm(&cluster.kubeconfig_as("ccm", &[]), extra)
}

async fn event(cluster: &Cluster, kind: &str, name: &str, reason: &str) {
    wait::for_(reason, async || cluster.events(kind, name).await.iter().any(|e| e.reason.as_deref() == Some(reason)))
        .await;
}

#[tokio::test]
async fn a_stock_ccm_serves_its_own_and_deletes_a_foreign_node() {
    let cluster = Cluster::shared().await;
    let east = Cloud::start(&cluster, "alpha", "east").await;
    let west = Cloud::start(&cluster, "alpha", "west").await;
    let (own, foreign) = (east.add_machine("own").await, west.add_machine("foreign").await);
    assert!(own.provider_id != foreign.provider_id && own.address != foreign.address);
    let ccm = stock_ccm(&cluster, &east, &[]).await;

    cluster.join(NewNode::named("own").realistic()).await;
    event(&cluster, "Node", "own", "Synced").await;
    let node = cluster.node("own").await.unwrap();
    assert_eq!(node.labels()["topology.kubernetes.io/zone"], "east-a");
    assert_eq!(node.spec.unwrap().provider_id, Some(own.provider_id));
    assert_eq!(node.status.unwrap().addresses.unwrap()[0].address, own.address);

    cluster.create_service(NewService::named("web")).await;
    let balancer = wait::until("a load balancer", async || east.load_balancer("default", "web").await).await;
    assert_eq!(balancer.backends, ["own"]);
    let ingress =
        wait::until("its address", async || cluster.service("default", "web").await?.status?.load_balancer?.ingress)
            .await;
    assert_eq!(ingress[0].ip, Some(balancer.address));
    Api::<Service>::default_namespaced(cluster.admin()).delete("web", &Default::default()).await.unwrap();
    wait::for_("its deletion", async || east.counts().await == Counts { created: 1, deleted: 1 }).await;

    cluster.join(NewNode::named("foreign").provider_id(&foreign.provider_id).untainted()).await;
    wait::for_("the foreign Node to go", async || cluster.node("foreign").await.is_none()).await;
    assert!(east.calls().await.contains(&Call { op: "InstanceExists".into(), subject: "foreign".into() }));
    assert_eq!(west.calls().await, []);
    assert!(ccm.rss_kib() > 0 && ccm.peak_rss_kib() > 0);
}

#[tokio::test]
async fn a_failing_cloud_costs_no_node_but_a_wrong_one_does() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "beta", "east").await;
    let machine = cloud.add_machine("w-1").await;
    cluster.join(NewNode::named("w-1").provider_id(machine.provider_id).untainted()).await;
    cloud.set_failing(true).await;
    cloud.set_amnesia(true).await;
    let _ccm = stock_ccm(&cluster, &cloud, &[]).await;

    wait::for_("two rounds", async || cloud.calls().await.iter().filter(|c| c.op == "InstanceExists").count() > 2)
        .await;
    assert!(cluster.node("w-1").await.is_some());
    cloud.set_failing(false).await;
    wait::for_("the Node to go", async || cluster.node("w-1").await.is_none()).await;
}

#[tokio::test]
async fn routes_and_backend_quirks() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "east").await;
    cloud.add_route("gone", "10.244.9.0/24").await;
    cloud.set_skip_addressless(true).await;
    cluster.join(NewNode::named("a").untainted().ready().address("192.0.2.1").pod_cidr("10.244.1.0/24")).await;
    cluster.join(NewNode::named("b").untainted().ready()).await;
    let _ccm = stock_ccm(&cluster, &cloud, &["--configure-cloud-routes=true", "--cluster-cidr=10.244.0.0/16"]).await;

    let wanted = [Route { node: "a".into(), cidr: "10.244.1.0/24".into() }];
    wait::for_("the routes", async || cloud.routes().await == wanted).await;
    cluster.create_service(NewService::named("web")).await;
    let balancer = wait::until("a load balancer", async || cloud.load_balancer("default", "web").await).await;
    assert_eq!(balancer.backends, ["a"]);

    cloud.set_strict_backends(true).await;
    cluster.create_service(NewService::named("strict")).await;
    event(&cluster, "Service", "strict", "SyncLoadBalancerFailed").await;
}
