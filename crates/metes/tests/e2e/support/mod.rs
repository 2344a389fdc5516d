//! What the tests share.

pub(crate) mod attestation;
pub(crate) mod pod;

use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use metes_testbed::{Cloud, Cluster, Machine, Metes, NewNode, NewService, Process, ServiceExt, identity, wait};
use serde_json::{Value, json};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_metes");
pub(crate) const REQUESTED_CLASS: &str = "metes.node-restriction.kubernetes.io/requested-class";
pub(crate) const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub(crate) const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub(crate) const STOCK_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub(crate) const JSON: &str = "application/json";
pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
pub(crate) const MERGE: &str = "application/merge-patch+json";
pub(crate) const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub(crate) const JSON_PATCH: &str = "application/json-patch+json";
pub(crate) const APPLY: &str = "application/apply-patch+yaml";

pub(crate) async fn metes() -> Metes {
    Metes::start(BINARY, Cluster::shared().await).await
}

/// A class for one vendor's providerIDs, whose deletions the lock never holds, so that only ownership protects a Node.
pub(crate) fn class_for(vendor: &str) -> Value {
    let deletion = json!({"gracePeriodSeconds": 0, "maxNodes": 1000});
    json!({"nodes": {"providerIDs": [format!("{vendor}://*")], "deletion": deletion}})
}

/// `spec` with more in it.
pub(crate) fn with(mut spec: Value, more: Value) -> Value {
    json_patch::merge(&mut spec, &more);
    spec
}

/// Runs a CCM as it would run without metes.
pub(crate) async fn run_directly(cluster: &Cluster, cloud: &Cloud, user: &str, extra: &[&str]) -> Process {
    cluster.grant_ccm(user).await;
    cloud.run_ccm(&cluster.kubeconfig_as(user, &[]), extra)
}

/// Adds a machine, and joins it with its providerID. It is not Ready, so its CCM asks about it every round.
pub(crate) async fn join_machine(cluster: &Cluster, cloud: &Cloud, name: &str) -> Machine {
    let machine = cloud.add_machine(name).await;
    cluster.join(NewNode::named(name).provider_id(&machine.provider_id)).await;
    machine
}

pub(crate) async fn patch_node(cluster: &Cluster, name: &str, patch: Value) -> Node {
    Api::all(cluster.admin()).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
}

pub(crate) async fn label_node(cluster: &Cluster, name: &str, key: &str, value: Option<&str>) {
    patch_node(cluster, name, json!({"metadata": {"labels": {key: value}}})).await;
}

pub(crate) fn services(client: Client) -> Api<Service> {
    Api::namespaced(client, "default")
}

pub(crate) async fn patch_service(cluster: &Cluster, name: &str, patch: Value) -> Service {
    services(cluster.admin()).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
}

/// [`class_for`], as the default class for Services.
pub(crate) fn default_for(vendor: &str) -> Value {
    with(class_for(vendor), json!({"services": {"default": true}}))
}

pub(crate) async fn create_annotated(cluster: &Cluster, service: NewService, key: &str, value: &str) {
    let mut service = service.build();
    service.metadata.annotations = Some([(key.into(), value.into())].into());
    services(cluster.admin()).create(&Default::default(), &service).await.unwrap();
}

/// Waits until `class` serves the Service from its load balancer in `cloud`, and returns the address.
pub(crate) async fn served(metes: &Metes, name: &str, class: &str, cloud: &Cloud) -> String {
    wait::until(&format!("class {class} to serve {name}"), async || {
        let (service, balancer) = (metes.service("default", name).await?, cloud.load_balancer("default", name).await?);
        (service.stamp() == Some((class, "Owned")) && service.address() == Some(&balancer.address))
            .then_some(balancer.address)
    })
    .await
}

/// Has the owner sync this Service, and waits for the cloud call. The CCM has then worked off every earlier Service event.
pub(crate) async fn sync_service(cluster: &Cluster, cloud: &Cloud, name: &str) {
    let subject = format!("default/{name}");
    let asked = cloud.calls_about(&subject).await;
    patch_service(
        cluster,
        name,
        json!({"metadata": {"annotations": {"example.com/touched": jiff::Timestamp::now().to_string()}}}),
    )
    .await;
    wait::for_(&format!("a sync of {name}"), async || cloud.calls_about(&subject).await > asked).await;
}

/// Waits until the cloud has had this many more calls of one operation.
pub(crate) async fn more_calls(cloud: &Cloud, op: &str, more: usize) {
    let made = async || cloud.calls().await.iter().filter(|call| call.op == op).count();
    let before = made().await;
    wait::for_(&format!("more calls of {op}"), async || made().await >= before + more).await;
}

/// Runs kubectl, expects success, and returns its output.
pub(crate) async fn kubectl(cluster: &Cluster, args: &[&str], input: Option<&str>) -> String {
    let output = cluster.kubectl(args, input).await;
    assert!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) code: u16,
    pub(crate) headers: http::HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body of a successful reply.
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert!((200..300).contains(&self.code), "{}: {}", self.code, self.text());
        self.json()
    }

    /// The message of a `Status` with this code.
    #[track_caller]
    pub(crate) fn refused(&self, code: u16) -> String {
        assert_eq!(self.code, code, "{}", self.text());
        let status = self.json();
        assert_eq!((&status["kind"], &status["code"]), (&json!("Status"), &json!(code)));
        status["message"].as_str().unwrap().to_owned()
    }
}

pub(crate) async fn request(
    client: &Client,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: Vec<u8>,
) -> Reply {
    let mut request = http::Request::builder().method(method).uri(path);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let (head, body) = client.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
    Reply { code: head.status.as_u16(), headers: head.headers, body: body.collect().await.unwrap().to_bytes().into() }
}

pub(crate) async fn get(client: &Client, path: &str) -> Reply {
    request(client, "GET", path, &[], Vec::new()).await
}

pub(crate) async fn send(client: &Client, method: &str, path: &str, content_type: &str, body: Value) -> Reply {
    request(client, method, path, &[("content-type", content_type)], body.to_string().into()).await
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

pub(crate) const STAMP: &str = "metes.node-restriction.kubernetes.io";

/// Class `a`, whose CCM is cluster-admin and has no gateway, with the controller stopped.
pub(crate) async fn rogue(metes: &mut Metes) -> Client {
    metes.grant_admin(&identity("a")).await;
    metes.stop_controller().await;
    metes.client_as(&identity("a"), &[])
}

pub(crate) fn labels(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

pub(crate) fn words(command: &[String]) -> Vec<&str> {
    command.iter().map(String::as_str).collect()
}

/// Every object of the kinds that metes makes, and the Nodes and Services, but for versions and field owners.
pub(crate) async fn everything(cluster: &Cluster) -> Vec<Value> {
    let kinds = "ns,crd,clusterroles,clusterrolebindings,roles,rolebindings,validatingadmissionpolicies,\
                 validatingadmissionpolicybindings,services,nodes";
    let mut list: Value =
        serde_json::from_str(&kubectl(cluster, &["get", kinds, "-A", "-o", "json"], None).await).unwrap();
    let Value::Array(items) = list["items"].take() else { panic!("no items") };
    items.into_iter().map(|item| with(item, json!({"metadata": {"resourceVersion": null}}))).collect()
}

/// The status code and body of a plain HTTP request, if anything listens.
pub(crate) fn http_get(address: &str, path: &str) -> Option<(u16, String)> {
    use std::io::{Read, Write};
    let (mut stream, mut reply) = (std::net::TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.into()))
}

/// Where a controller or a gateway has said that it serves its health.
pub(crate) fn health_address(process: &Process) -> String {
    process.log().split_once("http://").unwrap().1.split(['"', '\n']).next().unwrap().into()
}
