//! The objects that metes needs in every cluster.

use kube::CustomResourceExt;
use metes_api::{CloudClass, keys};
use serde_json::{Value, json};

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";
pub(crate) const ADMISSION: &str = "admissionregistration.k8s.io";
const READER_ROLE: &str = "metes:class-reader";
/// The ClusterRole for the ServiceAccounts that `try`, `run --hybrid-cloud` and `inject` create.
pub(crate) const CCM_ROLE: &str = "metes:ccm";

pub(super) fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

pub(super) fn named_rule(group: &str, resources: &[&str], names: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "resourceNames": names, "verbs": verbs})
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

/// A ServiceAccount, and the subject by which a binding refers to it.
pub(crate) fn service_account(namespace: &str, name: &str) -> (Value, Value) {
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}});
    (account, json!({"kind": "ServiceAccount", "name": name, "namespace": namespace}))
}

pub(crate) fn class(name: &str, spec: Value) -> Value {
    json!({"apiVersion": keys::API_VERSION, "kind": "CloudClass", "metadata": {"name": name}, "spec": spec})
}

/// Makes the spec of a class keep everything that its CCM has served so far.
pub(crate) fn adopt_in_place(spec: &mut Value) {
    spec["adoptExisting"] = true.into();
    spec["services"]["moves"] = "RequireApproval".into();
}

/// Gives a class's ServiceAccount the permissions of all of a CCM's controllers. With
/// `--use-service-account-credentials` each controller has its own, but a gateway reads and writes Nodes and Services
/// as the class's identity.
pub(crate) fn ccm_binding(class: &str, namespace: &str, account: &str) -> Value {
    binding(&format!("{CCM_ROLE}:{class}"), CCM_ROLE, service_account(namespace, account).1)
}

pub(crate) fn objects() -> Vec<Value> {
    // Helm does not delete an object with this annotation. Deleting the CRD would delete every class, and the namespace
    // holds the stamp key.
    let (policy, keep) = ("helm.sh/resource-policy", "keep");
    let mut crd = json!(CloudClass::crd());
    crd["metadata"]["annotations"] = json!({keys::VERSION: env!("CARGO_PKG_VERSION"), policy: keep});
    // The namespace is privileged because the controller runs on the host network.
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    let namespace = json!({"name": keys::NAMESPACE, "labels": labels, "annotations": {policy: keep}});
    labeled(vec![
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
        // The permissions that upstream's and the vendors' controllers need, except for access to Secrets.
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
                // A CCM on k8s.io/cloud-provider exits unless it can read this ConfigMap, which holds public certificates.
                named_rule("", &["configmaps"], &["extension-apiserver-authentication"], &["get", "list", "watch"]),
            ],
        ),
        // Every user may read classes, which hold no secrets. Service authors need their names, and a gateway must read
        // its class to report that it has the wrong identity.
        role(READER_ROLE, &[rule(keys::GROUP, &["cloudclasses"], &["get", "list", "watch"])]),
        binding(READER_ROLE, READER_ROLE, json!({"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"})),
        crd,
    ])
}

pub(super) fn labeled(mut objects: Vec<Value>) -> Vec<Value> {
    for object in &mut objects {
        object["metadata"]["labels"]["app.kubernetes.io/name"] = "metes".into();
    }
    objects
}
