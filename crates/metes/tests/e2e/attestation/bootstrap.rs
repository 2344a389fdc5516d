//! Joins with bootstrap tokens, as a kubelet makes them, with kube-controller-manager approving and signing.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Config};
use metes_testbed::{Cloud, Metes, NewNode, wait};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use crate::support::{attestation::*, *};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

async fn client(metes: &Metes, user: Value) -> Client {
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": metes.url(), "certificate-authority": metes.ca_file()}}],
        "users": [{"name": "it", "user": user}],
    });
    let config = Config::from_custom_kubeconfig(serde_json::from_value(kubeconfig).unwrap(), &Default::default()).await;
    config.unwrap().try_into().unwrap()
}

/// As `kubeadm token create --groups=system:bootstrappers:GROUP`, with the bindings that its group needs.
async fn token(metes: &Metes, id: &str, group: &str, approved: bool) -> Client {
    let (group, secret) = (format!("system:bootstrappers:{group}"), "0123456789abcdef");
    let data = json!({"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true", "auth-extra-groups": group});
    let name = format!("bootstrap-token-{id}");
    let object = json!({"metadata": {"name": name}, "type": "bootstrap.kubernetes.io/token", "stringData": data});
    send(&metes.admin(), "POST", "/api/v1/namespaces/kube-system/secrets", JSON, object).await.ok();
    let approval = approved.then_some("system:certificates.k8s.io:certificatesigningrequests:nodeclient");
    for role in approval.into_iter().chain(["system:node-bootstrapper"]) {
        let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        let binding =
            json!({"metadata": {"generateName": id}, "roleRef": role, "subjects": [{"kind": "Group", "name": group}]});
        send(&metes.admin(), "POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", JSON, binding)
            .await
            .ok();
    }
    let client = client(metes, json!({"token": format!("{id}.{secret}")})).await;
    wait::for_("the token to work", async || get(&client, REQUESTS).await.code == 200).await;
    client
}

/// Asks for the kubelet certificate of `node`, and returns the request's path and the key.
async fn request_certificate(token: &Client, node: &str) -> (String, KeyPair) {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    let spec = json!({
        "request": BASE64_STANDARD.encode(params.serialize_request(&key).unwrap().pem().unwrap()),
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
        // The API server replaces these with the truth.
        "username": "system:bootstrap:forged",
        "groups": ["system:bootstrappers:eu"],
    });
    let request = json!({"apiVersion": "certificates.k8s.io/v1", "metadata": {"generateName": "csr-"}, "spec": spec});
    let made = create_with_end_of_time(token, REQUESTS, request).await;
    (format!("{REQUESTS}/{}", made["metadata"]["name"].as_str().unwrap()), key)
}

/// Gets a certificate, and returns the request's path and the kubelet that has it.
async fn enroll(metes: &Metes, token: &Client, node: &str) -> (String, Api<Node>) {
    let (path, key) = request_certificate(token, node).await;
    let signed = async || Some(get(token, &path).await.ok()["status"]["certificate"].take()).filter(Value::is_string);
    let certificate = wait::until("the certificate to be signed", signed).await;
    let user =
        json!({"client-certificate-data": certificate, "client-key-data": BASE64_STANDARD.encode(key.serialize_pem())});
    (path, Api::all(client(metes, user).await))
}

fn request_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

async fn register(kubelet: &Api<Node>, node: NewNode) -> Node {
    kubelet.create(&Default::default(), &node.build()).await.unwrap()
}

/// How many watches the API server has open on a resource.
async fn watches(metes: &Metes, resource: &str) -> u32 {
    api_server_metric(metes, "apiserver_longrunning_requests", &[&format!("resource=\"{resource}\"")]).await
}

#[tokio::test]
async fn a_join_with_a_bootstrap_token_ends_with_the_right_owner() {
    // It counts the API server's watches, so no earlier test's may be closing.
    let mut metes = Metes::start(BINARY, metes_testbed::Cluster::fresh().await).await;
    let by_group =
        |group| attested_by(json!({"bootstrapToken": {"groups": [format!("system:bootstrappers:{group}")]}}));
    // Nothing is watched for attestors until there is one, and then only what it reads.
    metes.ready_classes(&[("plain", class_for("beta"))]).await;
    let maps = watches(&metes, "configmaps").await;
    assert_eq!(watches(&metes, "certificatesigningrequests").await, 0);
    metes.ready_classes(&[("eu", by_group("eu")), ("us", by_group("us")), ("held", by_group("held"))]).await;
    wait::for_("the requests to be watched", async || watches(&metes, "certificatesigningrequests").await == 1).await;
    assert_eq!(watches(&metes, "configmaps").await, maps);

    let (eu, us) = (token(&metes, "aaaaaa", "eu", true).await, token(&metes, "bbbbbb", "us", true).await);
    let (other, held) = (token(&metes, "cccccc", "other", true).await, token(&metes, "dddddd", "held", false).await);
    let _manager = metes.start_controller_manager(&["--controllers=csrapproving,csrsigning"]).await;
    let cloud = Cloud::start(&metes, "alpha", "eu").await;
    let _ccm = metes.run("eu", &cloud, &[]);

    cloud.add_machine("w-eu").await;
    let (request, kubelet) = enroll(&metes, &eu, "w-eu").await;
    register(&kubelet, NewNode::named("w-eu")).await;
    metes.node_initialized("w-eu", "eu").await;
    assert_mentions(&metes.event("Node", "w-eu", "Attested").await, &["bootstrapToken", "system:bootstrap:aaaaaa"]);
    // It says that it is the other account's.
    let (used_once, kubelet) = enroll(&metes, &us, "w-us").await;
    register(&kubelet, NewNode::named("w-us").label("node.kubernetes.io/cloud-provider", "eu")).await;
    metes.node_owned("w-us", "us").await;

    let unserved = |name| NewNode::named(name).provider_id("alpha://1");
    register(&enroll(&metes, &other, "stranger").await.1, unserved("stranger")).await;
    assert_mentions(&wait_until_refused(&metes, "stranger", "WrongGroup").await, &["system:bootstrappers:other"]);
    // A kubelet that has its certificate from elsewhere, and a token that nobody approves.
    request_certificate(&held, "unapproved").await;
    metes.join(unserved("unapproved")).await;
    wait_until_refused(&metes, "unapproved", "NotApproved").await;
    // A token's holder asks for a name that another is about to use.
    enroll(&metes, &us, "contested").await;
    register(&enroll(&metes, &eu, "contested").await.1, unserved("contested")).await;
    wait_until_refused(&metes, "contested", "RivalRequests").await;
    // A token's holder asks for the name of a Node that is there.
    let earlier = metes.join(unserved("earlier")).await.metadata.creation_timestamp.unwrap().0;
    wait::for_("the next second", async || jiff::Timestamp::now().as_second() > earlier.as_second()).await;
    let (too_late, _) = enroll(&metes, &us, "earlier").await;
    assert_mentions(&wait_until_refused(&metes, "earlier", "OtherNode").await, &[request_name(&too_late)]);
    // A running Node of another class, whose token becomes a class's only afterwards.
    register(&enroll(&metes, &other, "running").await.1, NewNode::named("running").provider_id("beta://1").untainted())
        .await;
    let running = metes.node_owned("running", "plain").await;
    metes.ready_classes(&[("late", with(by_group("other"), json!({"nodes": {"providerIDs": null}})))]).await;
    metes.node_owned("stranger", "late").await;

    // The result outlives the request, and a request attests one Node, whichever controller looks.
    send(&metes.admin(), "DELETE", &request, JSON, json!({})).await.ok();
    metes.stop_controller().await;
    delete(&metes, "w-us").await;
    metes.join(unserved("w-us")).await;
    metes.start_controller(&[]).await;
    assert_mentions(&wait_until_refused(&metes, "w-us", "OtherNode").await, &[request_name(&used_once)]);
    let explained = json_output(&metes, &["explain", "node/w-eu"]).await;
    assert_eq!((&explained["step"], &explained["owner"]), (&json!(2), &json!("eu")));
    assert_mentions(&explained["evidence"].to_string(), &["system:bootstrap:aaaaaa"]);
    assert_eq!(metes.node("running").await.unwrap().metadata.labels, running.metadata.labels);
}
