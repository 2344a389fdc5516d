//! What a vendor ships besides its CCM, and the labels, taints and addresses that a hybrid cluster needs.

mod add_ons;
mod companions;
mod marks;
mod mesh;
mod reports;

use metes_testbed::{Metes, NewNode};
use serde_json::{Value, json};

use crate::support::*;

/// A DaemonSet in `kube-system` that tolerates everything, with more in its pod's spec.
fn daemon_set(name: &str, pod: Value) -> Value {
    let containers = json!([{"name": "agent", "image": "example.com/agent:1"}]);
    let pod = with(
        json!({"tolerations": [{"operator": "Exists"}], "containers": containers, "terminationGracePeriodSeconds": 0}),
        pod,
    );
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name, "namespace": "kube-system"}, "spec": spec})
}

/// The part of a pod's spec that requires one of these node selector terms.
fn requiring(terms: Value) -> Value {
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}})
}

/// As a GitOps tool applies a chart's object.
async fn apply(metes: &Metes, object: &Value) {
    kubectl(metes, &["apply", "--server-side", "--field-manager=gitops", "-f", "-"], Some(&object.to_string())).await;
}

/// The part of a class's spec that lists these DaemonSets.
fn add_ons(names: &[&str]) -> Value {
    json!({"addOns": Vec::from_iter(names.iter().map(|it| json!({"kind": "DaemonSet", "namespace": "kube-system", "name": it})))})
}

/// Creates an initialized Node that is assigned to `class`.
async fn own_node(metes: &Metes, name: &str, class: &str) {
    let node = NewNode::named(name).provider_id(format!("alpha://{name}")).label(REQUESTED_CLASS, class);
    metes.create_node(node.untainted().ready()).await;
}

async fn patch_class(metes: &Metes, name: &str, spec: Value) -> Reply {
    let path = format!("/apis/metes.dev/v1alpha1/cloudclasses/{name}");
    send(&metes.admin(), "PATCH", &path, MERGE, json!({"spec": spec})).await
}

async fn uninstall(metes: &mut Metes) {
    metes.discard();
    metes.stop_controller().await;
    metes.ok(&["uninstall", "--force"]).await;
}
