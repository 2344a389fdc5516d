//! What the attestation tests share.

use std::process::Output;

use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use metes_testbed::{Metes, NewCertificate, NewNode, NodeExt, Openssl, Process, wait};
use serde_json::{Value, json};

use crate::support::*;

pub(crate) const EVIDENCE: &str = "metes.dev/evidence";

/// A time that Kubernetes stores and jiff cannot hold.
pub(crate) const END_OF_TIME: &str = "9999-12-31T23:59:59Z";

/// Creates `object` with [`END_OF_TIME`] in its managed fields.
pub(crate) async fn create_with_end_of_time(client: &kube::Client, path: &str, object: Value) -> Value {
    let entry = json!({
        "manager": "late", "operation": "Update", "time": END_OF_TIME, "fieldsType": "FieldsV1",
        "apiVersion": object["apiVersion"], "fieldsV1": {"f:metadata": {"f:labels": {"f:late": {}}}},
    });
    let made =
        send(client, "POST", path, JSON, with(object, json!({"metadata": {"managedFields": [entry]}}))).await.ok();
    assert_mentions(&made["metadata"].to_string(), &[END_OF_TIME]);
    made
}

/// Stores `text` in the ConfigMap `name`, and returns the reference to it.
pub(crate) async fn store_trust_material(metes: &Metes, name: &str, text: &str) -> Value {
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"trust": text}});
    let path = format!("/api/v1/namespaces/metes-system/configmaps/{name}?fieldManager=test");
    send(&metes.admin(), "PATCH", &path, APPLY, map).await.ok();
    json!({"configMap": name, "key": "trust"})
}

/// Makes the authority `root`, and returns an attestor that trusts it.
pub(crate) async fn x509_attestor(metes: &Metes) -> (Openssl, Value) {
    let openssl = Openssl::new(metes).await;
    let root = openssl.issue("root", NewCertificate::authority("/CN=root", None));
    (openssl, json!({"x509": {"bundle": store_trust_material(metes, "roots", &root).await}}))
}

/// A class for `alpha` that takes only what this attestor accepts.
pub(crate) fn attested_by(attestor: Value) -> Value {
    with(class_for("alpha"), json!({"nodes": {"minimumEvidence": "Attested", "attestors": [attestor]}}))
}

pub(crate) async fn join(metes: &Metes, name: &str) -> Node {
    metes.join(NewNode::named(name).provider_id(format!("alpha://{name}"))).await
}

pub(crate) async fn delete(metes: &Metes, name: &str) {
    Api::<Node>::all(metes.admin()).delete(name, &Default::default()).await.unwrap();
}

pub(crate) fn audience(node: &Node) -> String {
    format!("metes.dev/nodes/{}/{}", node.name_any(), node.uid().unwrap())
}

pub(crate) fn kubelet_flag(metes: &Metes, node: &str) -> String {
    format!("--kubeconfig={}", metes.kubeconfig_as(&format!("system:node:{node}"), &["system:nodes"]).display())
}

/// Runs `metes attest` as the Node's kubelet.
pub(crate) async fn attest(metes: &Metes, node: &str, args: &[&str]) -> Result<String, String> {
    let Output { status, stderr, .. } = metes.cli(&[&["attest", &kubelet_flag(metes, node)], args].concat()).await;
    let text = String::from_utf8(stderr).unwrap();
    if status.success() { Ok(text) } else { Err(text) }
}

/// Attests the Node with the files `NAME.crt` and `NAME.key`.
pub(crate) async fn attest_as(metes: &Metes, node: &str, name: &str) -> Result<String, String> {
    let [certificate, key] = ["crt", "key"].map(|ending| format!("--file={}/{name}.{ending}", metes.dir().display()));
    attest(metes, node, &["x509", &certificate, &key]).await
}

/// Writes the annotation as the kubelet, with none of the checks of `metes attest`.
pub(crate) async fn present_evidence(metes: &Metes, node: &str, evidence: &str) {
    let patch = json!({"metadata": {"annotations": {EVIDENCE: evidence}}});
    send(&metes.kubelet(node), "PATCH", &format!("/api/v1/nodes/{node}"), MERGE, patch).await.ok();
}

/// The value of one series of the controller's.
pub(crate) async fn verdict_count(controller: &Process, result: &str) -> u64 {
    controller.metric(&format!("metes_attestations_total{{result=\"{result}\"}}")).await.unwrap()
}

/// Waits until the Node is refused for `reason`, as a label and an Event tell, and returns the Event's message.
pub(crate) async fn wait_until_refused(metes: &Metes, name: &str, reason: &str) -> String {
    let is_refused = |node: &Node| node.stamp("attestation-refused") == Some(reason);
    let node = metes.node_where(name, &format!("refused as {reason}"), is_refused).await;
    assert_eq!((node.owner(), node.stamp("attested-class")), (None, None), "{name}");
    wait::until(&format!("an Event that {name} is refused as {reason}"), async || {
        let events = metes.events("Node", name).await.into_iter();
        let mut refusals = events.filter(|it| it.reason.as_deref() == Some("AttestationRefused"));
        refusals.find_map(|it| it.message.filter(|message| mentions(message, reason)))
    })
    .await
}

/// Returns once the controller has seen every earlier write to a Node, and has had its say on it.
pub(crate) async fn wait_until_controller_catches_up(metes: &Metes) {
    metes.join(NewNode::named("marker").provider_id("none://marker").untainted()).await;
    metes.node_in("marker", "Unclaimed").await;
    delete(metes, "marker").await;
}
