//! Removes the controller's labels, conditions, finalizers and Events. No controller may be running.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{self as core, Event};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
};
use metes_api::keys;
use metes_client::{Slim, change_taints, code, found, merge_patch, replacing_addresses, timed};
use metes_policy::{
    node::{ATTESTATION_LABELS, Node, Stamp},
    service::{Service, is_renamed},
};
use serde_json::json;

use super::CONCURRENT_WRITES;
use crate::cluster::{Cluster, api_error, assign::MANAGER, ignore_not_found, list, send};

/// Removes the taints that metes has added. Returns the version of the Node from which they were removed.
async fn without_taints(cluster: &Cluster, mut node: Slim<Node>) -> Result<Slim<Node>> {
    loop {
        let (upkeep, name) = (node.facts.without_upkeep(), node.name_any());
        if !upkeep.changes_taints() {
            return Ok(node);
        }
        let version = node.resource_version().unwrap_or_default();
        match timed(change_taints(cluster.client.clone(), &name, &version, &upkeep.taints)).await {
            Err(error) if code(&error) == Some(409) => node = send(cluster.all().get(&name)).await?,
            outcome => {
                let outcome = found(outcome).map_err(api_error);
                return outcome.map(|_| node).with_context(|| format!("cannot remove the taints from Node {name}"));
            }
        }
    }
}

pub(super) async fn nodes(cluster: &Cluster) -> Result<()> {
    let api = cluster.all::<Slim<Node>>();
    let unstamp = async |node: Slim<Node>| {
        let node = without_taints(cluster, node).await?;
        let upkeep = node.facts.without_upkeep();
        let Node { name, labels, record, node_ip, .. } = node.facts;
        let mut changes = Stamp::default().changes(&labels);
        changes.extend(upkeep.labels);
        if labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS) == Some(keys::EXCLUDED_BY_METES) {
            changes.insert(keys::EXCLUDE_FROM_LOAD_BALANCERS.into(), None);
        }
        let others = ATTESTATION_LABELS.iter().chain([&keys::MOVES]);
        changes.extend(others.filter(|key| labels.get(key).is_some()).map(|key| (key.to_string(), None)));
        let is_annotated = node_ip.is_some() || node.metadata.annotations.iter().flatten().next().is_some();
        if changes.is_empty() && record.is_none() && !is_annotated {
            return Ok(());
        }
        let annotations = json!({keys::EVIDENCE: null, keys::ATTESTATION: null, keys::KNOWN_TO_CLOUD: null});
        let mut patch = json!({"metadata": {"labels": changes, "annotations": annotations}});
        if record.is_some() {
            patch["status"] = json!({"conditions": [{"type": keys::STAMP_CONDITION, "$patch": "delete"}]});
        }
        if let Some(addresses) = &upkeep.addresses {
            patch["status"]["addresses"] = replacing_addresses(addresses);
        }
        let patched =
            ignore_not_found(api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch))).await;
        patched.with_context(|| format!("cannot remove the stamp from Node {name}"))
    };
    stream::iter(list(api.clone(), None).await?).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, unstamp).await
}

pub(super) async fn services(cluster: &Cluster) -> Result<()> {
    let unstamp = async |service: Service| {
        let labels = service.labels_with_owner(None);
        let mut next =
            Service { stamp: None, owed: Vec::new(), approved: None, is_garbled: false, labels, ..service.clone() };
        next.finalizers.retain(|name| !is_renamed(name));
        if next == service {
            return Ok(());
        }
        let api = cluster.namespaced::<Slim<Service>>(&service.namespace);
        let patch = Patch::Strategic(service.patch_to(&next, jiff::Timestamp::now()));
        ignore_not_found(api.patch_status(&service.name, &PatchParams::default(), &patch))
            .await
            .with_context(|| format!("cannot remove the stamp from Service {}/{}", service.namespace, service.name))
    };
    stream::iter(cluster.facts().await?).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, unstamp).await
}

/// Removes the labels that `assign` has set, but not those that a provisioner or a Service's author has set.
pub(super) async fn assignments(cluster: &Cluster) -> Result<()> {
    let kinds = [
        (ApiResource::erase::<core::Node>(&()), keys::REQUESTED_CLASS),
        (ApiResource::erase::<core::Service>(&()), keys::CLASS),
    ];
    for (kind, key) in kinds {
        let all = Api::<DynamicObject>::all_with(cluster.client.clone(), &kind);
        for object in send(all.list_metadata(&ListParams::default().labels(key))).await? {
            if !object.managed_fields().iter().any(|entry| entry.manager.as_deref() == Some(MANAGER)) {
                continue;
            }
            let namespaced = |namespace: String| Api::namespaced_with(cluster.client.clone(), &namespace, &kind);
            let api = object.namespace().map_or(all.clone(), namespaced);
            ignore_not_found(merge_patch(&api, &object.name_any(), json!({"metadata": {"labels": {key: null}}})))
                .await?;
        }
    }
    Ok(())
}

pub(super) async fn events(cluster: &Cluster) -> Result<()> {
    for source in [metes_controller::COMPONENT, metes_gateway::COMPONENT] {
        let own = ListParams::default().fields(&format!("source={source}"));
        let all = send(cluster.all::<Event>().list_metadata(&own)).await?;
        for namespace in all.iter().filter_map(ResourceExt::namespace).collect::<std::collections::BTreeSet<_>>() {
            let events = cluster.namespaced::<Event>(&namespace);
            // This has no timeout, because deleting many Events is slow.
            let deleted = events.delete_collection(&Default::default(), &own).await;
            found(deleted).map_err(api_error).context("cannot delete the Events of metes")?;
        }
    }
    Ok(())
}
