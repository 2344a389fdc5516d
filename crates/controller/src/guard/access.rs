//! The RBAC objects and the three Leases that a class's gateway needs in addition to its CCM's own permissions.

use metes_api::keys;
use serde_json::{Value, json};

use super::Guarded;

const RBAC: &str = "rbac.authorization.k8s.io";

/// The objects to maintain for `class`. The controller creates the Leases, because RBAC cannot limit `create` by name.
pub(crate) fn objects(class: &Guarded) -> Vec<Value> {
    if !class.scoped && class.companions.is_empty() {
        return Vec::new();
    }
    let role = format!("{}:{}", keys::GATEWAY_ROLE, class.name);
    let leases = [keys::heartbeat_lease, keys::deletions_lease, keys::leader_lease].map(|name| name(&class.name));
    // No owner reference: a foreground deletion of the class would remove these, and the delete budget, too early.
    let metadata = |name: &str, namespace: Option<&str>| json!({"name": name, "namespace": namespace, "labels": {keys::CLASS: class.name}});
    let users = class.identities.iter().filter(|_| class.scoped).chain(&class.companions);
    let subjects: Vec<_> = users.map(|user| json!({"apiGroup": RBAC, "kind": "User", "name": user})).collect();
    let binding = |kind, namespace, role_kind, role_name: &str| {
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": kind,
            "metadata": metadata(&role, namespace),
            "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role_name},
            "subjects": subjects,
        })
    };

    let mut objects = vec![json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "Role",
        "metadata": metadata(&role, Some(keys::NAMESPACE)),
        "rules": [{
            "apiGroups": ["coordination.k8s.io"],
            "resources": ["leases"],
            "resourceNames": leases,
            "verbs": ["get", "update", "patch"],
        }],
    })];
    if !subjects.is_empty() {
        objects.push(binding("RoleBinding", Some(keys::NAMESPACE), "Role", &role));
        objects.push(binding("ClusterRoleBinding", None, "ClusterRole", keys::GATEWAY_ROLE));
    }
    for name in &leases {
        let mut metadata = metadata(name, Some(keys::NAMESPACE));
        if *name == keys::heartbeat_lease(&class.name) {
            metadata["labels"][keys::HEARTBEAT.0] = keys::HEARTBEAT.1.into();
        } else if *name == keys::deletions_lease(&class.name) {
            metadata["labels"][keys::DELETIONS_LEASE.0] = keys::DELETIONS_LEASE.1.into();
        }
        objects.push(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}));
    }
    objects
}
