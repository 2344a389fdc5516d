use std::process::Command;

use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::Patch;
use kube::{Api, ResourceExt};
use metes_testbed::{Cloud, Cluster, NewNode, NewService, NodeExt, Process, ServiceExt, UNINITIALIZED_TAINT, wait};
use serde_json::{Value, json};

async fn ccm_with(cluster: &Cluster, habits: Value, extra: &[&str]) -> (Cloud, Process) {
    let cloud = Cloud::start(cluster, "alpha", "east").await;
    cloud.set_habits(habits);
    cluster.grant_ccm("ccm").await;
    let ccm = cloud.run_ccm(&cluster.kubeconfig_as("ccm", &[]), extra);
    (cloud, ccm)
}

async fn initialized(cluster: &Cluster, name: &str) -> Node {
    wait::until("an initialized Node", async || cluster.node(name).await.filter(Node::is_initialized)).await
}

#[tokio::test]
async fn any_node_is_labeled_and_then_initialized() {
    let cluster = Cluster::shared().await;
    let (cloud, _ccm) = ccm_with(&cluster, json!({"anyNodeID": "k3s://{name}", "earlyLabels": {"k": "v"}}), &[]).await;
    cluster.join(NewNode::named("w-1")).await;

    let node = initialized(&cluster, "w-1").await;
    assert_eq!((node.provider_id(), node.address()), (Some("k3s://w-1"), Some("192.0.2.10")));
    assert_eq!([&node.labels()["k"], &node.labels()["node.kubernetes.io/instance-type"]], ["v", "any"]);
    cloud.lifecycle_rounds("w-1").await;
    let first = cluster.writes().into_iter().find(|write| write.user == "ccm" && write.resource == "nodes");
    assert_eq!(first.unwrap().verb, "patch");
}

#[tokio::test]
async fn the_platforms_id_comes_from_an_annotation() {
    let cluster = Cluster::shared().await;
    let (_cloud, ccm) = ccm_with(&cluster, json!({"anyNodeID": "{platform}"}), &[]).await;
    cluster.join(NewNode::named("w-1")).await;
    ccm.wait_for_log("has no annotation example.com/platform-id").await;

    let annotations = json!({"example.com/platform-id": "beta://7", "example.com/platform-ip": "192.0.2.7"});
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
    Api::<Node>::all(cluster.admin()).patch("w-1", &Default::default(), &patch).await.unwrap();
    let node = initialized(&cluster, "w-1").await;
    assert_eq!((node.provider_id(), node.address()), (Some("beta://7"), Some("192.0.2.7")));
}

#[tokio::test]
async fn a_vendors_own_controllers_run_whatever_the_flag_says() {
    let cluster = Cluster::shared().await;
    let habits = json!({
        "earlyProviderID": true,
        "ownService": "api",
        "finalizer": "example.com/lb",
        "loadBalancerClass": "example.com/nlb",
    });
    let (cloud, ccm) = ccm_with(&cluster, habits, &["--controllers=service"]).await;

    let machine = cloud.add_machine("w-1").await;
    cluster.join(NewNode::named("w-1")).await;
    let node = wait::until("an ID", async || cluster.node("w-1").await.filter(|it| it.provider_id().is_some())).await;
    assert!(node.provider_id() == Some(&machine.provider_id) && node.has_taint(UNINITIALIZED_TAINT));

    // A stock manifest does not let a CCM create Services.
    ccm.wait_for_log("own Service attempt failed").await;
    cluster.grant_admin("ccm").await;
    ccm.wait_for_log("own Service applied").await;

    cluster.join(NewNode::named("out").label("node.kubernetes.io/exclude-from-external-load-balancers", "")).await;
    for name in ["deleted", "retyped"] {
        cluster.create_service(NewService::named(name).class("example.com/nlb")).await;
        let balancer = cloud.balances(name, &["w-1"]).await;
        let served = |service: &Service| service.address() == Some(&balancer.address);
        let service = wait::until("its address", async || cluster.service("default", name).await.filter(served)).await;
        assert_eq!(service.finalizers(), ["example.com/lb"]);
    }
    let services = Api::<Service>::default_namespaced(cluster.admin());
    services.delete("deleted", &Default::default()).await.unwrap();
    let retype = Patch::Merge(json!({"spec": {"type": "ClusterIP"}}));
    services.patch("retyped", &Default::default(), &retype).await.unwrap();
    wait::for_("the finalizers to go", async || {
        cluster.service("default", "deleted").await.is_none()
            && services.get("retyped").await.unwrap().finalizers().is_empty()
    })
    .await;
    assert_eq!(cloud.load_balancers().await, []);
    assert_eq!(services.get("api").await.unwrap().address(), Some("192.0.2.200"));
}

#[tokio::test]
async fn bgp_backends_are_annotated_and_known_by_provider_id() {
    let cluster = Cluster::shared().await;
    let (cloud, ccm) = ccm_with(&cluster, json!({"bgpAnnotations": true}), &["--controllers=service"]).await;
    cloud.set_strict_backends(true).await;
    let machine = cloud.add_machine("w-1").await;
    cluster.join(NewNode::named("w-1").untainted().ready()).await;
    cluster.create_service(NewService::named("web")).await;
    ccm.wait_for_log("is not a machine of this account").await;

    let patch = Patch::Merge(json!({"spec": {"providerID": machine.provider_id}}));
    Api::<Node>::all(cluster.admin()).patch("w-1", &Default::default(), &patch).await.unwrap();
    cloud.balances("web", &["w-1"]).await;
    assert_eq!(cluster.node("w-1").await.unwrap().annotations()["metal.example.com/peer-ip"], "169.254.0.1");
}

#[tokio::test]
async fn builds_differ_in_their_controllers_names() {
    let cluster = Cluster::shared().await;
    let ccm = Cloud::start(&cluster, "alpha", "east").await.ccm_command();
    for (variable, listed, unknown) in [
        (
            "CCM_NO_ALIASES",
            "cloud-node-controller, cloud-node-lifecycle-controller, node-route-controller, service-lb-controller",
            "service",
        ),
        ("CCM_SHORT_NAMES", "cloud-node, cloud-node-lifecycle, route, service", "service-lb-controller"),
    ] {
        let run = |flag: &str| Command::new(&ccm[0]).args(&ccm[1..]).arg(flag).env(variable, "1").output().unwrap();
        let help = String::from_utf8(run("--help").stdout).unwrap();
        assert!(help.contains(&format!("All controllers: {listed}\n")), "{help}");
        let errors = String::from_utf8(run(&format!("--controllers={unknown}")).stderr).unwrap();
        assert!(errors.contains("is not in the list of known controllers"), "{errors}");
    }
}
