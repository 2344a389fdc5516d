//! A class with a ServiceAccount of its own, for a CCM that came with neither.

use anyhow::{Context, Result};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{code, timed};
use serde_json::{Value, json};

use super::{Object, manifest};
use crate::cluster::connect::{Cluster, plain};

fn service_account(class: &ClassName) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": format!("ccm-{class}"), "namespace": keys::NAMESPACE}})
}

/// The API user that `class`'s ServiceAccount is.
pub(crate) fn identity(class: &ClassName) -> String {
    format!("system:serviceaccount:{}:ccm-{class}", keys::NAMESPACE)
}

/// Creates the class, unless one has its name.
pub(crate) async fn create_class(cluster: &Cluster, name: &ClassName, mut class: Value) -> Result<Option<CloudClass>> {
    class["metadata"]["name"] = name.as_str().into();
    class["spec"]["controller"]["identities"] = json!([identity(name)]);
    let class: CloudClass = serde_json::from_value(class)?;
    match timed(Api::all(cluster.client.clone()).create(&PostParams::default(), &class)).await {
        Err(error) if code(&error) == Some(409) => Ok(None),
        created => created.map(Some).map_err(plain).with_context(|| format!("cannot create class {name}")),
    }
}

/// Makes the class's ServiceAccount, with a CCM's rights and those of `more_roles`. They go when the class goes.
pub(crate) async fn grant(
    cluster: &Cluster,
    name: &ClassName,
    class: &CloudClass,
    more_roles: &[String],
) -> Result<()> {
    let account = service_account(name);
    let subject = json!({"kind": "ServiceAccount", "name": account["metadata"]["name"], "namespace": keys::NAMESPACE});
    let roles = std::iter::once(manifest::CCM_ROLE).chain(more_roles.iter().map(String::as_str));
    let bindings = roles.map(|role| manifest::binding(&format!("metes:account:{name}:{role}"), role, subject.clone()));
    for mut object in std::iter::once(account.clone()).chain(bindings) {
        let owner = json!({"apiVersion": keys::API_VERSION, "kind": "CloudClass", "name": name, "uid": class.uid()});
        object["metadata"]["ownerReferences"] = json!([owner]);
        object["metadata"]["labels"] = json!({keys::ACCOUNT_OF: name});
        Object::new(&cluster.client, object)?.apply().await?;
    }
    Ok(())
}

/// Undoes [`grant`] at once. Garbage collection would leave the identity unguarded, with its rights, for a while.
pub(crate) async fn revoke(cluster: &Cluster, name: &ClassName) -> Result<()> {
    let (bindings, own) =
        (Api::<ClusterRoleBinding>::all(cluster.client.clone()), keys::selector((keys::ACCOUNT_OF, name.as_str())));
    let deleted = timed(bindings.delete_collection(&Default::default(), &ListParams::default().labels(&own))).await;
    deleted.map_err(plain).context("cannot delete the CCM's role bindings")?;
    Object::new(&cluster.client, service_account(name))?.delete().await.map(drop)
}
