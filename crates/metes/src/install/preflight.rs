//! Asks beforehand whether the user may do all that a command will, so that it never stops half done for that reason.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use kube::Api;
use metes_api::keys;
use metes_client::timed;
use serde_json::json;

use crate::cluster::connect::{Cluster, plain};

/// Verbs, an API group and a resource.
pub(crate) type Right = (&'static [&'static str], &'static str, &'static str);

const RBAC: &str = "rbac.authorization.k8s.io";
const ADMISSION: &str = "admissionregistration.k8s.io";
const APPLY: &[&str] = &["get", "create", "patch"];
const KEEP: &[&str] = &["list", "watch", "create", "update", "patch", "delete"];

pub(crate) const INSTALL: &[Right] = &[
    (APPLY, "", "namespaces"),
    (APPLY, "apiextensions.k8s.io", "customresourcedefinitions"),
    (&["get", "create", "patch", "escalate", "bind"], RBAC, "clusterroles"),
    (APPLY, RBAC, "clusterrolebindings"),
];

pub(crate) const WORKLOADS: &[Right] = &[
    (APPLY, "", "serviceaccounts"),
    (APPLY, RBAC, "roles"),
    (APPLY, RBAC, "rolebindings"),
    (APPLY, "apps", "deployments"),
    (APPLY, "policy", "poddisruptionbudgets"),
];

/// To make a class with a ServiceAccount, act as that, and run the controller.
pub(crate) const HOST: &[Right] = &[
    (&["create", "patch", "delete", "impersonate"], "", "serviceaccounts"),
    (KEEP, keys::GROUP, "cloudclasses"),
    (&["list", "watch", "create", "patch"], "", "nodes"),
    (&["list", "watch", "create", "patch"], "", "services"),
    (KEEP, "coordination.k8s.io", "leases"),
    (&["get"], "apps", "deployments"),
    (KEEP, RBAC, "roles"),
    (KEEP, RBAC, "rolebindings"),
    (KEEP, ADMISSION, "validatingadmissionpolicies"),
    (KEEP, ADMISSION, "validatingadmissionpolicybindings"),
];

/// To write a policy for Nodes, and probe it with a dry run.
pub(crate) const PROTECT: &[Right] = &[
    (&["create", "patch", "delete"], ADMISSION, "validatingadmissionpolicies"),
    (&["create", "patch", "delete"], ADMISSION, "validatingadmissionpolicybindings"),
    (&["create"], "", "nodes"),
];

pub(crate) async fn check(cluster: &Cluster, sets: &[&[Right]]) -> Result<()> {
    let reviews = Api::<SelfSubjectAccessReview>::all(cluster.client.clone());
    let ask = async |(verb, group, resource): (&str, &str, &str)| {
        let namespace = ["serviceaccounts", "leases", "roles", "rolebindings", "deployments"]
            .contains(&resource)
            .then_some(keys::NAMESPACE);
        let attributes = json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
        let review = serde_json::from_value(json!({"metadata": {}, "spec": {"resourceAttributes": attributes}}))?;
        let answer = timed(reviews.create(&Default::default(), &review))
            .await
            .map_err(plain)
            .context("cannot check your rights")?;
        anyhow::Ok((!answer.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {resource}")))
    };
    let mut lacking = Vec::new();
    // One resource at a time: each request in flight is a connection with its own handshake.
    for (verbs, group, resource) in sets.iter().copied().flatten() {
        lacking
            .extend(try_join_all(verbs.iter().map(|verb| ask((verb, group, resource)))).await?.into_iter().flatten());
    }
    ensure!(
        lacking.is_empty(),
        "nothing was changed, since {:?} may not {}; use a cluster administrator's --kubeconfig",
        cluster.user,
        metes_policy::list(lacking)
    );
    Ok(())
}
