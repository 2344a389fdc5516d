//! Lists the workloads that may contain a CCM.

use anyhow::{Context, Result};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};

use super::{Cluster, for_each};

/// The cluster's Deployments, DaemonSets and StatefulSets, and the static pods of its control plane, that are `wanted`.
pub(crate) async fn read(cluster: &Cluster, wanted: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
    let mut workloads = Vec::new();
    for (group, kind) in [("apps", "Deployment"), ("apps", "DaemonSet"), ("apps", "StatefulSet"), ("", "Pod")] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api: Api<DynamicObject> = match kind {
            "Pod" => Api::namespaced_with(cluster.client.clone(), "kube-system", &resource),
            _ => Api::all_with(cluster.client.clone(), &resource),
        };
        let add = |mut object: DynamicObject| {
            let is_managed =
                kind == "Pod" && object.metadata.owner_references.iter().flatten().any(|owner| owner.kind != "Node");
            if !is_managed && object.data["spec"]["replicas"] != 0 {
                object.metadata.managed_fields = None;
                let mut object = json!(object);
                (object["apiVersion"], object["kind"]) = (resource.api_version.as_str().into(), kind.into());
                workloads.extend(wanted(&object).then_some(object));
            }
        };
        for_each(&api, add).await.with_context(|| format!("cannot list {}", resource.plural))?;
    }
    Ok(workloads)
}
