//! Creates a class and its ServiceAccount for `try` and `run --hybrid-cloud`.

use anyhow::{Context, Result};
use k8s_openapi::api::rbac::v1::ClusterRoleBinding;
use kube::{
    ResourceExt,
    api::{ListParams, PostParams},
};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{code, timed};
use serde_json::{Value, json};

use super::{Object, manifest};
use crate::cluster::{Cluster, api_error, send};

fn service_account(class: &ClassName) -> (Value, Value) {
    manifest::service_account(keys::NAMESPACE, &format!("ccm-{class}"))
}

pub(crate) fn identity(class: &ClassName) -> String {
    format!("system:serviceaccount:{}:ccm-{class}", keys::NAMESPACE)
}

/// Creates the class. Returns `None` if a class of that name exists.
pub(crate) async fn create_class(cluster: &Cluster, name: &ClassName, mut class: Value) -> Result<Option<CloudClass>> {
    class["metadata"]["name"] = name.as_str().into();
    class["spec"]["controller"]["identities"] = json!([identity(name)]);
    let class: CloudClass = serde_json::from_value(class)?;
    match timed(cluster.all().create(&PostParams::default(), &class)).await {
        Err(error) if code(&error) == Some(409) => Ok(None),
        created => created.map(Some).map_err(api_error).with_context(|| format!("cannot create class {name}")),
    }
}

/// Creates the class's ServiceAccount, and binds it to `metes:ccm` and `more_roles`. The class owns these objects.
pub(crate) async fn grant(cluster: &Cluster, class: &CloudClass, more_roles: &[String]) -> Result<()> {
    let name: ClassName = class.name_any().parse()?;
    let (account, subject) = service_account(&name);
    let roles = std::iter::once(manifest::CCM_ROLE).chain(more_roles.iter().map(String::as_str));
    let bindings = roles.map(|role| manifest::binding(&format!("metes:account:{name}:{role}"), role, subject.clone()));
    for mut object in std::iter::once(account).chain(bindings) {
        let owner = json!({"apiVersion": keys::API_VERSION, "kind": "CloudClass", "name": name, "uid": class.uid()});
        object["metadata"]["ownerReferences"] = json!([owner]);
        object["metadata"]["labels"] = json!({keys::ACCOUNT_OF: name});
        Object::new(&cluster.client, object)?.apply().await?;
    }
    Ok(())
}

/// Undoes [`grant`] at once. Until garbage collection ran, the identity would keep its permissions with no guard.
pub(crate) async fn revoke(cluster: &Cluster, name: &ClassName) -> Result<()> {
    let own = ListParams::default().labels(&keys::selector((keys::ACCOUNT_OF, name.as_str())));
    let deleted = send(cluster.all::<ClusterRoleBinding>().delete_collection(&Default::default(), &own)).await;
    deleted.context("cannot delete the CCM's ClusterRoleBindings")?;
    Object::new(&cluster.client, service_account(name).0)?.delete().await.map(drop)
}
