//! The objects that metes needs in every cluster.

use kube::CustomResourceExt;
use metes_api::{CloudClass, keys};
use serde_json::{Value, json};

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";
const READER_ROLE: &str = "metes:class-reader";
/// For the ServiceAccounts that `try`, `run --hybrid-cloud` and `inject` make.
pub(crate) const CCM_ROLE: &str = "metes:ccm";

pub(super) fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

pub(super) fn role(name: &str, rules: &[Value]) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

pub(crate) fn binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

pub(crate) fn objects() -> Vec<Value> {
    let mut crd = json!(CloudClass::crd());
    crd["metadata"]["annotations"] = json!({keys::VERSION: env!("CARGO_PKG_VERSION")});
    // The controller must run on the host's network.
    let namespace = json!({"name": keys::NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "privileged"}});
    labelled(vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": namespace}),
        // The controller binds this to each class's identities.
        role(
            keys::GATEWAY_ROLE,
            &[
                rule("", &["nodes"], &["get", "list"]),
                rule("", &["services"], &["get"]),
                rule("", &["events"], &["create"]),
                rule("coordination.k8s.io", &["leases"], &["get"]),
            ],
        ),
        // What the library's controllers and the vendors' own do. It has no Secrets.
        role(
            CCM_ROLE,
            &[
                rule("", &["nodes"], &["get", "list", "watch", "update", "patch", "delete"]),
                rule("", &["services"], &["get", "list", "watch", "create", "update", "patch"]),
                rule("", &["nodes/status", "services/status"], &["update", "patch"]),
                rule("", &["events"], &["create", "update", "patch"]),
                rule("", &["serviceaccounts"], &["get", "create"]),
                rule("", &["endpoints"], &["get", "list", "watch"]),
                rule("discovery.k8s.io", &["endpointslices"], &["get", "list", "watch"]),
            ],
        ),
        // A class holds no secret. Whoever writes a Service needs its name, and a CCM with the wrong identity needs to
        // be told so.
        role(READER_ROLE, &[rule(keys::GROUP, &["cloudclasses"], &["get", "list", "watch"])]),
        binding(READER_ROLE, READER_ROLE, json!({"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"})),
        crd,
    ])
}

pub(super) fn labelled(mut objects: Vec<Value>) -> Vec<Value> {
    for object in &mut objects {
        object["metadata"]["labels"]["app.kubernetes.io/name"] = "metes".into();
    }
    objects
}
