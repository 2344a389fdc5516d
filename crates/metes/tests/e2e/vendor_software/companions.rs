//! A controller with the habits of the AWS Load Balancer Controller, beside a stock CCM of the same class.

use kube::{Client, ResourceExt};
use metes_testbed::{Cloud, Cluster, Counts, NewService, Process, ServiceExt, companion, wait};

use super::*;

const FINALIZER: &str = "service.k8s.aws/resources";

fn class(name: &str) -> Value {
    with(class_for("alpha"), json!({"controller": {"companions": [companion(name)]}}))
}

async fn gateway(metes: &Metes, class: &str) -> (Process, Client) {
    metes.grant_admin(&companion(class)).await;
    let gateway = metes.spawn_companion_gateway(class, &metes.kubeconfig_as(&companion(class), &[]));
    gateway.wait_until_ready().await;
    (gateway, metes.gateway_client(&format!("companion-{class}")).await)
}

/// An account with the machine `NAME-1`, whose CCM and companion run.
struct Account {
    companion: Option<Process>,
    gateway: Option<Process>,
    _ccm: Process,
    cloud: Cloud,
}

impl Account {
    async fn start(metes: &Metes, name: &str) -> Self {
        let (cloud, node) = (Cloud::start(metes, "alpha", name).await, format!("{name}-1"));
        cloud.set_habits(json!({"leavesExternal": true}));
        cloud.add_machine(&node).await;
        metes.join(NewNode::named(&node).ready()).await;
        let ccm = metes.run(name, &cloud, &[]);
        metes.node_initialized(&node, name).await;
        let gateway = Some(gateway(metes, name).await.0);
        let companion = Some(cloud.run_companion(&metes.gateway_kubeconfig(&format!("companion-{name}")), &[]).await);
        Self { companion, gateway, _ccm: ccm, cloud }
    }
}

/// Gives the Service `pods` an endpoint at each address, on the Node beside it.
async fn set_endpoints(cluster: &Cluster, endpoints: &[(&str, &str)]) {
    let endpoints = Vec::from_iter(endpoints.iter().map(|(ip, node)| json!({"addresses": [ip], "nodeName": node})));
    let metadata = json!({"name": "pods", "namespace": "default", "labels": {"kubernetes.io/service-name": "pods"}});
    let slice = json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "endpoints": endpoints});
    kubectl(cluster, &["apply", "-f", "-"], Some(&slice.to_string())).await;
}

async fn join_rack(cluster: &Cluster) {
    cluster.join(NewNode::named("rack").provider_id("metal://rack").address("10.9.0.9").untainted().ready()).await;
}

#[tokio::test]
async fn without_a_gateway_one_foreign_node_fails_every_target_group() {
    let cluster = Cluster::shared().await;
    let cloud = Cloud::start(&cluster, "alpha", "a").await;
    join_machine(&cluster, &cloud, "a-1").await;
    join_rack(&cluster).await;
    set_endpoints(&cluster, &[("10.1.0.1", "a-1"), ("10.9.0.1", "rack")]).await;
    cluster.create_service(NewService::named("nodes").external("instance")).await;
    cluster.create_service(NewService::named("pods").external("ip")).await;
    let companion = cloud.run_companion(&cluster.admin_kubeconfig(), &[]).await;
    for service in ["nodes", "pods"] {
        companion.wait_for_log(&format!(r#"default/{service}: providerID "metal://rack""#)).await;
    }
    assert_eq!(cloud.load_balancers().await, []);
}

#[tokio::test]
async fn each_accounts_companion_serves_only_its_own_services_nodes_and_pods() {
    let metes = metes().await;
    metes.discard();
    // The Nodes that class `a` observes are backends of its CCM alone.
    let listing =
        json!({"services": {"loadBalancerClasses": ["service.k8s.aws/nlb"]}, "nodes": {"observe": {"classes": ["*"]}}});
    metes.ready_classes(&[("a", with(class("a"), listing)), ("b", class("b"))]).await;
    join_rack(&metes).await;
    let (mut a, b) = tokio::join!(Account::start(&metes, "a"), Account::start(&metes, "b"));
    set_endpoints(&metes, &[("10.1.0.1", "a-1"), ("10.2.0.1", "b-1"), ("10.9.0.1", "rack")]).await;
    for service in [
        NewService::named("own-class").class("service.k8s.aws/nlb"),
        NewService::named("pods").class("metes.dev/a").external("ip"),
        NewService::named("stock").class("metes.dev/a"),
        NewService::named("of-b").class("metes.dev/b").external("instance"),
    ] {
        metes.create_service(service).await;
    }
    a.cloud.balances("own-class", &["a-1"]).await;
    a.cloud.balances("pods", &["10.1.0.1"]).await;
    b.cloud.balances("of-b", &["b-1"]).await;
    for (name, class, cloud) in
        [("own-class", "a", &a.cloud), ("pods", "a", &a.cloud), ("stock", "a", &a.cloud), ("of-b", "b", &b.cloud)]
    {
        wait_until_served(&metes, name, class, cloud).await;
    }

    // The EndpointSlice does not change when a Node changes its owner.
    let spare = a.cloud.add_machine("spare").await;
    metes
        .create_node(
            NewNode::named("spare")
                .provider_id(spare.provider_id)
                .address(spare.address)
                .label(REQUESTED_CLASS, "b")
                .untainted()
                .ready(),
        )
        .await;
    b.cloud.balances("of-b", &["b-1", "spare"]).await;
    set_endpoints(&metes, &[("10.1.0.2", "a-1"), ("10.3.0.1", "spare"), ("10.9.0.1", "rack")]).await;
    a.cloud.balances("pods", &["10.1.0.2"]).await;
    metes.ok(&["assign", "node/spare", "a"]).await;
    a.cloud.balances("pods", &["10.1.0.2", "10.3.0.1"]).await;

    // An Ingress of one account can have a Service of another as its backend.
    patch_service(&metes, "of-b", json!({"spec": {"allocateLoadBalancerNodePorts": true}})).await;
    kubectl(&metes, &["create", "ingress", "site", "--default-backend=of-b:80"], None).await;
    a.cloud.balances("site", &["a-1", "spare"]).await;

    // Neither a restart of the gateway nor a lost stamp reads as a deletion.
    a.gateway = None;
    a.gateway = Some(gateway(&metes, "a").await.0);
    send(
        &metes.admin(),
        "PATCH",
        "/api/v1/namespaces/default/services/pods/status",
        MERGE,
        json!({"status": {"conditions": null}}),
    )
    .await
    .ok();
    set_endpoints(&metes, &[("10.1.0.3", "a-1"), ("10.9.0.1", "rack")]).await;
    a.cloud.balances("pods", &["10.1.0.3"]).await;
    assert_eq!([a.cloud.counts().await, b.cloud.counts().await], [4, 2].map(|created| Counts { created, deleted: 0 }));

    // A controller that has lost its gateway deletes no load balancer. It works off its Services in their order.
    a.companion = None;
    let ungated = a.cloud.run_companion(&metes.admin_kubeconfig(), &[]).await;
    metes.create_service(NewService::named("witness").class("service.k8s.aws/nlb")).await;
    ungated.wait_for_log("default/witness: providerID").await;
    assert_eq!(a.cloud.counts().await.deleted, 0);
    drop(ungated);
    a.companion = Some(a.cloud.run_companion(&metes.gateway_kubeconfig("companion-a"), &[]).await);

    for name in ["own-class", "pods"] {
        kubectl(&metes, &["delete", "service", name, "--timeout=60s"], None).await;
        assert_eq!(a.cloud.load_balancer("default", name).await, None);
    }
}

#[tokio::test]
async fn a_move_waits_for_the_companions_cleanup_and_a_stripped_finalizer_comes_back() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class("a")), ("b", class("b"))]).await;
    let (mut a, mut b) = tokio::join!(Account::start(&metes, "a"), Account::start(&metes, "b"));
    metes.create_service(NewService::named("web").label("metes.dev/class", "a").external("instance")).await;
    wait_until_served(&metes, "web", "a", &a.cloud).await;

    a.companion = None;
    patch_service(&metes, "web", json!({"metadata": {"finalizers": null}})).await;
    metes.service_where("web", "protected again", |it| it.finalizers().contains(&FINALIZER.into())).await;
    patch_service(&metes, "web", labels("metes.dev/class", Some("b"))).await;
    let held = metes.service_where("web", "left by the CCM", |it| it.finalizers() == [FINALIZER]).await;
    assert_eq!((held.stamp(), b.cloud.load_balancers().await), (Some(("a", "Releasing")), vec![]));

    a.companion = Some(a.cloud.run_companion(&metes.gateway_kubeconfig("companion-a"), &[]).await);
    wait_until_served(&metes, "web", "b", &b.cloud).await;
    assert_eq!([a.cloud.counts().await, b.cloud.counts().await], [1, 0].map(|deleted| Counts { created: 1, deleted }));

    // An annotated Service of another type has no owner, and is served as it would be without metes.
    b.companion = None;
    metes.create_service(NewService::named("plain").cluster_ip().external("instance")).await;
    a.cloud.balances("plain", &["a-1"]).await;
    kubectl(&metes, &["delete", "service", "plain", "--timeout=60s"], None).await;
    assert_eq!(a.cloud.load_balancers().await, []);

    // A Service that is deleted while its class lists no companion waits for that companion's return.
    metes.ready_classes(&[("b", class_for("alpha"))]).await;
    let stopped = metes.gateway_client("companion-b").await;
    wait::for_("the gateway to stop serving", async || get(&stopped, "/api/v1/services").await.code == 503).await;
    kubectl(&metes, &["delete", "service", "web", "--wait=false"], None).await;
    metes.service_where("web", "left by the CCM", |it| it.finalizers() == [FINALIZER]).await;
    assert_eq!(b.cloud.load_balancers().await.len(), 1);
    metes.ready_classes(&[("b", class("b"))]).await;
    b.companion = Some(b.cloud.run_companion(&metes.gateway_kubeconfig("companion-b"), &[]).await);
    wait::for_("the Service to go", async || metes.service("default", "web").await.is_none()).await;
    assert_eq!(b.cloud.load_balancers().await, []);
}

#[tokio::test]
async fn a_companion_is_held_by_the_guard_and_does_not_count_as_the_ccm() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class("a"))]).await;
    join_rack(&metes).await;
    metes.node_in("rack", "Unclaimed").await;
    let (_gateway, client) = gateway(&metes, "a").await;
    assert_eq!(get(&client, "/api/v1/nodes").await.ok()["items"], json!([]));
    send(&metes.client_as(&companion("a"), &[]), "DELETE", "/api/v1/nodes/rack", JSON, json!({}))
        .await
        .refused_by_guard();
    metes.condition("a", "Connected", "NoHeartbeat").await;

    let kubeconfig = metes.kubeconfig_as(&companion("a"), &[]);
    let refusal = metes.fails(&["--kubeconfig", kubeconfig.to_str().unwrap(), "run", "--class=a", "--", "true"]).await;
    assert_mentions(&refusal, &[&companion("a"), "metes gateway"]);
}

#[tokio::test]
async fn a_speaker_without_a_class_sees_every_service_of_the_inventory_and_no_other() {
    let metes = metes().await;
    let controller = json!({"provider": "inventory", "companions": [companion("metal")]});
    let metal = with(
        inventory::metal_class(),
        json!({"controller": controller, "services": {"match": [{"labelSelector": {"matchLabels": {"on": "metal"}}}]}}),
    );
    metes.ready_classes(&[("metal", metal), ("cloud", class_for("alpha"))]).await;
    let mount = inventory::Mount::new(&metes, "addressPools: [{name: public, addresses: [192.0.2.16/28]}]");
    let _ccm = mount.serve(&metes, &[]);
    let (_gateway, speaker) = gateway(&metes, "metal").await;
    for service in [
        NewService::named("by-class").class("metes.dev/metal"),
        NewService::named("by-default"),
        NewService::named("by-match").label("on", "metal"),
        NewService::named("of-cloud").label("metes.dev/class", "cloud"),
    ] {
        metes.create_service(service).await;
    }
    // kube-vip and MetalLB, when given no class, announce the address of each LoadBalancer Service that has no class.
    let announces = async |wanted: &[&str]| {
        wait::for_(&format!("the speaker to announce {wanted:?}"), async || {
            let mut seen = services(speaker.clone()).list(&Default::default()).await.unwrap().items;
            seen.retain(|it| it.service_type() == "LoadBalancer" && json!(it.spec)["loadBalancerClass"].is_null());
            seen.iter().all(|it| it.address().is_some())
                && seen.iter().map(ResourceExt::name_any).eq(wanted.iter().copied())
        })
        .await;
    };
    announces(&["by-class", "by-default", "by-match"]).await;
    metes.ok(&["assign", "service/default/by-default", "cloud"]).await;
    announces(&["by-class", "by-match"]).await;
    metes.service_where("by-default", "moved", |it| it.stamp() == Some(("cloud", "Owned"))).await;
}

#[tokio::test]
async fn each_companion_sees_its_own_bindings_and_ingress_classes_and_the_unlabeled_ones() {
    let metes = metes().await;
    let version =
        json!({"name": "v1beta1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"kind": "TargetGroupBinding", "plural": "targetgroupbindings"});
    let spec = json!({"group": "elbv2.k8s.aws", "scope": "Namespaced", "names": names, "versions": [version]});
    let name = "targetgroupbindings.elbv2.k8s.aws";
    apply(&metes, &json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": spec})).await;
    kubectl(&metes, &["wait", "--for=condition=Established", "crd", name], None).await;
    metes.ready_classes(&[("a", class("a")), ("b", class("b"))]).await;
    let ((_a, a), (_b, b)) = tokio::join!(gateway(&metes, "a"), gateway(&metes, "b"));

    let path = "/apis/elbv2.k8s.aws/v1beta1/namespaces/default/targetgroupbindings";
    for (client, name) in [(&a, "of-a"), (&b, "of-b"), (&metes.admin(), "old")] {
        let binding =
            json!({"apiVersion": "elbv2.k8s.aws/v1beta1", "kind": "TargetGroupBinding", "metadata": {"name": name}});
        send(client, "POST", path, JSON, binding).await.ok();
    }
    send(&a, "PATCH", &format!("{path}/of-a"), MERGE, labels("metes.dev/class", None)).await.ok();
    for (client, own) in [(&a, "of-a"), (&b, "of-b")] {
        let listed = get(client, path).await.ok();
        assert_eq!(
            Vec::from_iter(listed["items"].as_array().unwrap().iter().map(|it| &it["metadata"]["name"])),
            [own, "old"]
        );
    }

    for class in ["a", "b"] {
        let container = json!({"name": "controller", "image": "example.com/eks/aws-load-balancer-controller:v3"});
        let pod = json!({"serviceAccountName": format!("companion-{class}"), "containers": [container]});
        apply(&metes, &with(daemon_set(&format!("controller-{class}"), pod), json!({"kind": "Deployment"}))).await;
    }
    metes.discard();
    let spec = json!({"controller": "ingress.k8s.aws/alb"});
    apply(&metes, &json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": "alb"}, "spec": spec})).await;
    let found = doctor_findings(&metes).await;
    assert_found(&found, "SharedBindings", &["default/old", "metes.dev/class"]);
    assert_found(&found, "SharedIngressClass", &["ingressclass/alb", "metes.dev/class"]);
    kubectl(&metes, &["label", "ingressclass", "alb", "metes.dev/class=a"], None).await;
    let path = "/apis/networking.k8s.io/v1/ingressclasses";
    let (of_a, of_b) = (get(&a, path).await.ok(), get(&b, path).await.ok());
    assert_eq!((&of_a["items"][0]["metadata"]["name"], &of_b["items"]), (&json!("alb"), &json!([])));

    // A new class changes the selector, and no object, so only a new list can correct the companion's cache.
    metes.apply_class("c", class_for("beta")).await;
    let resume = format!("{path}?watch=true&resourceVersion={}", of_a["metadata"]["resourceVersion"].as_str().unwrap());
    wait::for_("the watch to be refused", async || get(&a, &resume).await.code == 410).await;
}

#[tokio::test]
async fn a_companion_waits_while_its_classs_running_nodes_are_contested() {
    let mut metes = metes().await;
    metes.stop_controller().await;
    metes.join(NewNode::named("running").provider_id("alpha://running").untainted().ready()).await;
    metes.apply_class("a", class("a")).await;
    // The companions of an inventory are speakers, which need not wait.
    metes.apply_class("b", with(class("b"), json!({"controller": {"provider": "inventory"}}))).await;
    metes.start_controller(&[]).await;
    metes.condition("b", "Ready", "Ready").await;
    metes.condition("a", "Ready", "AdoptionRequired").await;
    metes.ok(&["assign", "node/running", "a"]).await;
    metes.condition("a", "Ready", "Ready").await;
}
