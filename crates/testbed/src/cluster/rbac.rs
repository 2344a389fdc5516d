//! Granting rights to test users.

use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewStatus};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::Cluster;
use crate::wait;

const GRANT_LABEL: &str = "testbed.metes.dev/grant";
const ADMIN_ROLE: &str = "cluster-admin";
const CCM_ROLE: &str = "testbed:ccm";

impl Cluster {
    /// Makes `user` a cluster admin, and waits until that is in effect.
    pub async fn grant_admin(&self, user: &str) {
        self.grant(user, ADMIN_ROLE).await;
    }

    /// Gives `user` the rights that a vendor's stock manifest gives its CCM, and waits until they are in effect.
    pub async fn grant_ccm(&self, user: &str) {
        let rule =
            |group, resource, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": CCM_ROLE},
            "rules": [
                rule("", "nodes", &["*"]),
                rule("", "nodes/status", &["patch"]),
                rule("", "services", &["get", "list", "watch", "patch", "update"]),
                rule("", "services/status", &["patch", "update"]),
                rule("", "events", &["create", "patch", "update"]),
                rule("", "serviceaccounts", &["get", "create"]),
                rule("", "serviceaccounts/token", &["create"]),
                rule("", "endpoints", &["get", "list", "watch", "create", "update"]),
                rule("", "configmaps", &["get", "list", "watch"]),
                rule("coordination.k8s.io", "leases", &["get", "create", "update"]),
            ],
        });
        let roles = Api::<ClusterRole>::all(self.admin());
        roles.patch(CCM_ROLE, &apply(), &Patch::Apply(role)).await.expect("cannot make the CCM's role");
        self.grant(user, CCM_ROLE).await;
    }

    async fn grant(&self, user: &str, role: &str) {
        let name = format!("grant:{role}:{user}");
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": name, "labels": {GRANT_LABEL: ""}},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
        });
        let bindings = Api::<ClusterRoleBinding>::all(self.admin());
        bindings.patch(&name, &apply(), &Patch::Apply(binding)).await.expect("cannot make a binding");
        wait::for_(&format!("{user} to have the role {role}"), async || review(&self.admin, user, role).await.allowed)
            .await;
    }
}

/// Takes back every grant, and waits until the authorizer has noticed.
pub(super) async fn revoke_all(admin: &Client) {
    let bindings = Api::<ClusterRoleBinding>::all(admin.clone());
    for binding in bindings.list(&ListParams::default().labels(GRANT_LABEL)).await.expect("cannot list grants") {
        let name = binding.name_any();
        bindings.delete(&name, &Default::default()).await.expect("cannot delete a grant");
        let binding = serde_json::to_value(binding).unwrap();
        let [user, role] =
            ["/subjects/0/name", "/roleRef/name"].map(|at| binding.pointer(at).and_then(Value::as_str).unwrap());
        // The user may hold the right through another binding as well; the reason names the one that was used.
        wait::for_(&format!("{name} to lapse"), async || {
            !review(admin, user, role).await.reason.unwrap_or_default().contains(&name)
        })
        .await;
    }
}

/// Deletes the bindings that tests have made to metes' own role for CCMs, which `doctor` would report as left behind.
pub(super) async fn unbind_ccms(admin: &Client) {
    let bindings = Api::<ClusterRoleBinding>::all(admin.clone());
    for binding in bindings.list(&ListParams::default()).await.expect("cannot list bindings") {
        if json!(binding)["roleRef"]["name"] == "metes:ccm" {
            bindings.delete(&binding.name_any(), &Default::default()).await.expect("cannot delete a binding");
        }
    }
}

/// Asks about a right that is typical of `role`.
async fn review(admin: &Client, user: &str, role: &str) -> SubjectAccessReviewStatus {
    let right = match role {
        ADMIN_ROLE => json!({"verb": "*", "group": "*", "resource": "*"}),
        _ => json!({"verb": "*", "resource": "nodes"}),
    };
    let review = json!({"metadata": {}, "spec": {"user": user, "resourceAttributes": right}});
    let review: SubjectAccessReview = serde_json::from_value(review).unwrap();
    let answer = Api::all(admin.clone()).create(&PostParams::default(), &review).await;
    answer.expect("cannot review access").status.unwrap()
}

fn apply() -> PatchParams {
    PatchParams::apply("testbed").force()
}
