//! Checks the user's RBAC permissions up front, so that a missing one never leaves a command half done.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use metes_api::keys;
use serde_json::json;

use super::manifest::{ADMISSION, RBAC};
use crate::cluster::{Cluster, send};

/// Verbs, an API group, and a resource as `RESOURCE[/SUBRESOURCE][ in NAMESPACE]`.
pub(crate) type Permission = (&'static [&'static str], &'static str, &'static str);

const APPLY: &[&str] = &["get", "create", "patch"];
const MANAGE: &[&str] = &["list", "watch", "create", "update", "patch", "delete"];

/// The resources that metes needs only in its own namespace.
const NAMESPACED: [&str; 8] = [
    "serviceaccounts",
    "leases",
    "roles",
    "rolebindings",
    "deployments",
    "pods",
    "poddisruptionbudgets",
    "resourcequotas",
];

pub(crate) const INSTALL: &[Permission] = &[
    (APPLY, "", "namespaces"),
    (APPLY, "apiextensions.k8s.io", "customresourcedefinitions"),
    (&["get", "create", "patch", "escalate", "bind"], RBAC, "clusterroles"),
    (APPLY, RBAC, "clusterrolebindings"),
];

pub(crate) const WORKLOADS: &[Permission] = &[
    (APPLY, "", "serviceaccounts"),
    (APPLY, RBAC, "roles"),
    (APPLY, RBAC, "rolebindings"),
    (APPLY, "", "resourcequotas"),
    (APPLY, "apps", "deployments"),
    (APPLY, "policy", "poddisruptionbudgets"),
];

/// Every request that `uninstall` makes.
pub(crate) const UNINSTALL: &[Permission] = &[
    (&["list", "patch", "delete"], keys::GROUP, "cloudclasses"),
    (&["list", "patch"], "", "nodes"),
    (&["patch"], "", "nodes/status"),
    (&["list", "patch"], "", "services"),
    (&["patch"], "", "services/status"),
    (&["list", "deletecollection"], "", "events"),
    (&["list", "delete"], "", "namespaces"),
    (&["list"], "", "pods"),
    (&["delete"], "", "serviceaccounts"),
    (&["delete"], "", "resourcequotas"),
    (&["delete"], "apps", "deployments"),
    (&["delete"], "policy", "poddisruptionbudgets"),
    (&["get", "list", "delete"], "coordination.k8s.io", "leases"),
    (&["list", "delete"], RBAC, "roles"),
    (&["list", "delete"], RBAC, "rolebindings"),
    (&["list", "delete"], RBAC, "rolebindings in kube-system"),
    (&["delete"], RBAC, "clusterroles"),
    (&["list", "delete", "deletecollection"], RBAC, "clusterrolebindings"),
    (&["list", "delete"], ADMISSION, "validatingadmissionpolicies"),
    (&["list", "delete"], ADMISSION, "validatingadmissionpolicybindings"),
    (&["list", "delete"], ADMISSION, "mutatingadmissionpolicies"),
    (&["list", "delete"], ADMISSION, "mutatingadmissionpolicybindings"),
    (&["delete"], "apiextensions.k8s.io", "customresourcedefinitions"),
];

/// The permissions to create a class and its ServiceAccount, impersonate that, and run the controller.
pub(crate) const HOST: &[Permission] = &[
    (&["create", "patch", "delete", "impersonate"], "", "serviceaccounts"),
    (MANAGE, keys::GROUP, "cloudclasses"),
    (&["list", "watch", "create", "patch"], "", "nodes"),
    (&["list", "watch", "create", "patch"], "", "services"),
    (MANAGE, "coordination.k8s.io", "leases"),
    (&["get"], "apps", "deployments"),
    (MANAGE, RBAC, "roles"),
    (MANAGE, RBAC, "rolebindings"),
    (MANAGE, ADMISSION, "validatingadmissionpolicies"),
    (MANAGE, ADMISSION, "validatingadmissionpolicybindings"),
];

/// The permissions to write an admission policy for Nodes, and test it with a dry run.
pub(crate) const PROTECT: &[Permission] = &[
    (&["create", "patch", "delete"], ADMISSION, "validatingadmissionpolicies"),
    (&["create", "patch", "delete"], ADMISSION, "validatingadmissionpolicybindings"),
    (&["create"], "", "nodes"),
];

/// The permissions that the user lacks, each as a verb and a resource.
pub(crate) async fn missing(cluster: &Cluster, sets: &[&[Permission]]) -> Result<Vec<String>> {
    let reviews = cluster.all::<SelfSubjectAccessReview>();
    let ask = async |(verb, group, resource): (&str, &str, &str)| {
        let own_namespace = NAMESPACED.contains(&resource).then_some(keys::NAMESPACE);
        let (path, namespace) =
            resource.split_once(" in ").map_or((resource, own_namespace), |(path, it)| (path, Some(it)));
        let (parent, subresource) = path.split_once('/').unwrap_or((path, ""));
        let attributes = json!({"verb": verb, "group": group, "resource": parent, "subresource": subresource, "namespace": namespace});
        let review = serde_json::from_value(json!({"metadata": {}, "spec": {"resourceAttributes": attributes}}))?;
        let answer =
            send(reviews.create(&Default::default(), &review)).await.context("cannot check your RBAC permissions")?;
        anyhow::Ok((!answer.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {resource}")))
    };
    let mut missing = Vec::new();
    // Check one resource at a time, because each concurrent request opens a new TLS connection.
    for (verbs, group, resource) in sets.iter().copied().flatten() {
        let answers = try_join_all(verbs.iter().map(|verb| ask((verb, group, resource)))).await?;
        missing.extend(answers.into_iter().flatten());
    }
    Ok(missing)
}

pub(crate) async fn check(cluster: &Cluster, sets: &[&[Permission]]) -> Result<()> {
    let missing = missing(cluster, sets).await?;
    ensure!(
        missing.is_empty(),
        "nothing was changed, because {:?} may not {}; use a cluster administrator's --kubeconfig",
        cluster.user,
        missing.join(", ")
    );
    Ok(())
}
