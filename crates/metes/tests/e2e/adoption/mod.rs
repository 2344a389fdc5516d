//! Adoption in place: the vendor's manifest stays as it is.

mod admission;
mod init;
mod offline;
mod redirect;
mod vendors;

use metes_testbed::{Cluster, Metes};
use serde_json::{Value, json};

use crate::support::*;

const ACCOUNT: &str = "system:serviceaccount:kube-system:cloud-controller-manager";

/// The spec of a class of the vendor `alpha` whose pods get their gateway at admission.
fn injected_class(identity: &str) -> Value {
    with(
        default_for("alpha"),
        json!({"controller": {"provider": "hcloud", "identities": [identity], "injection": "Enabled"}}),
    )
}

/// The Pod that a workload's controller would ask for.
fn pod_of(workload: &Value, name: &str) -> Value {
    let template = if workload["kind"] == "Pod" { workload } else { &workload["spec"]["template"] };
    let metadata =
        json!({"name": name, "namespace": workload["metadata"]["namespace"], "labels": template["metadata"]["labels"]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}

/// Creates `pod`, and returns what the API server has made of it.
async fn create_pod(metes: &Metes, pod: &Value, query: &str) -> Value {
    let namespace = pod["metadata"]["namespace"].as_str().unwrap_or("kube-system");
    send(&metes.admin(), "POST", &format!("/api/v1/namespaces/{namespace}/pods{query}"), JSON, pod.clone()).await.ok()
}

/// The labels and the spec that `pod` would have, without the token volume that gets a random name.
async fn admitted(metes: &Metes, pod: &Value) -> Value {
    let mut stored = create_pod(metes, pod, "?dryRun=All").await;
    let is_random = |item: &Value| item["name"].as_str().unwrap().starts_with("kube-api-access-");
    stored["spec"]["volumes"].as_array_mut().into_iter().for_each(|all| all.retain(|it| !is_random(it)));
    for list in ["containers", "initContainers"] {
        for container in stored["spec"][list].as_array_mut().into_iter().flatten() {
            let mounts = container["volumeMounts"].as_array_mut().into_iter().flatten();
            mounts.filter(|it| is_random(it)).for_each(|mount| mount["name"] = "real-token".into());
        }
    }
    unordered(json!({"labels": stored["metadata"]["labels"], "spec": stored["spec"]}))
}

fn gateway_of(pod: &Value) -> Option<&Value> {
    pod["spec"]["initContainers"].as_array()?.iter().find(|it| it["name"] == "metes-gateway")
}

fn deployment(pod: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": "ccm"}}, "spec": with(json!({"serviceAccountName": "cloud-controller-manager"}), pod)});
    let spec = json!({"selector": {"matchLabels": {"app": "ccm"}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "ccm", "namespace": "kube-system"}, "spec": spec})
}

fn ccm(more: Value) -> Value {
    with(json!({"name": "ccm", "image": "example.com/ccm:1", "args": ["--cloud-provider=hcloud"]}), more)
}

async fn create_account(metes: &Metes, name: &str) {
    kubectl(metes, &["create", "serviceaccount", name, "--namespace=kube-system"], None).await;
}
