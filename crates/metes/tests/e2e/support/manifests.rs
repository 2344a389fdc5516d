//! A vendor's manifest, and what `metes inject` makes of it.

use metes_testbed::{Cloud, Metes};
use serde_json::{Value, json};

use crate::support::*;

pub(crate) const IMAGE: &str = "--image=example.com/metes:1";

/// A manifest as vendors write them, for the interop CCM: the stock names, Lease and port, and few rights of its own.
pub(crate) fn vendor_manifest(cloud: &Cloud) -> String {
    let name = "cloud-controller-manager";
    let metadata = json!({"name": name, "namespace": "kube-system"});
    let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}]);
    let rbac = |kind, metadata: &Value, rest| {
        with(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata}), rest)
    };
    let role = |kind, name| json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name}, "subjects": subjects});
    let rules = json!([{"apiGroups": [""], "resources": ["nodes", "services"], "verbs": ["list", "watch"]}]);
    let container = json!({
        "name": "ccm",
        "image": "example.com/ccm:1",
        "command": cloud.ccm_command(),
        "args": ["--use-service-account-credentials", "--configure-cloud-routes=false"],
        "ports": [{"containerPort": 10258}],
    });
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"serviceAccountName": name, "hostNetwork": true, "containers": [container]}});
    let objects = [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        rbac("ClusterRole", &json!({"name": name}), json!({"rules": rules})),
        rbac("ClusterRoleBinding", &json!({"name": name}), role("ClusterRole", name)),
        rbac("RoleBinding", &metadata, role("Role", "extension-apiserver-authentication-reader")),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"selector": {"matchLabels": {"app": name}}, "template": pod}}),
    ];
    objects.map(|object| serde_saphyr::to_string(&object).unwrap()).join("---\n")
}

pub(crate) async fn inject(metes: &Metes, manifest: &str, flags: &[&str]) -> String {
    let output = metes.cli_with_input(&[&["inject", IMAGE], flags].concat(), manifest).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple::<Value>(yaml).unwrap().into_iter().filter(Value::is_object).collect()
}

/// `value` with those lists of a pod sorted whose order a merge patch or admission does not keep.
pub(crate) fn unordered(value: Value) -> Value {
    let sorted = |(key, value): (String, Value)| {
        let mut value = unordered(value);
        if ["containers", "initContainers", "env", "volumes", "volumeMounts", "imagePullSecrets"].contains(&&*key) {
            value.as_array_mut().into_iter().for_each(|list| list.sort_by_key(ToString::to_string));
        }
        (key, value)
    };
    match value {
        Value::Object(fields) => fields.into_iter().map(sorted).collect(),
        Value::Array(items) => items.into_iter().map(unordered).collect(),
        other => other,
    }
}
