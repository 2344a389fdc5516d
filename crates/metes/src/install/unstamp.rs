//! Takes what the controller has written off every Node and Service. No controller may be running.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{self as core, Event};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
};
use metes_api::keys;
use metes_client::{Slim, timed};
use metes_policy::{
    node::{ATTESTATION_LABELS, Node, Stamp},
    service::Service,
};
use serde_json::json;

use crate::cluster::{
    connect::{Cluster, plain, unless_gone},
    snapshot::list,
};

const CONCURRENT_WRITES: usize = 16;

pub(super) async fn nodes(cluster: &Cluster) -> Result<()> {
    let api = Api::<Slim<Node>>::all(cluster.client.clone());
    let unstamp = async |node: Slim<Node>| {
        let Node { name, labels, record, .. } = node.facts;
        let mut changes = Stamp::default().changes(&labels);
        if labels.get(keys::EXCLUDE_FROM_LOAD_BALANCERS) == Some(keys::EXCLUDED_BY_METES) {
            changes.insert(keys::EXCLUDE_FROM_LOAD_BALANCERS.into(), None);
        }
        let others = ATTESTATION_LABELS.iter().chain([&keys::MOVES]);
        changes.extend(others.filter(|key| labels.get(key).is_some()).map(|key| (key.to_string(), None)));
        if changes.is_empty() && record.is_none() && node.metadata.annotations.iter().flatten().next().is_none() {
            return Ok(());
        }
        let annotations = json!({keys::EVIDENCE: null, keys::ATTESTATION: null});
        let status = json!({"conditions": [{"type": keys::STAMP_CONDITION, "$patch": "delete"}]});
        let mut patch = json!({"metadata": {"labels": changes, "annotations": annotations}});
        if record.is_some() {
            patch["status"] = status;
        }
        let patch = Patch::Strategic(patch);
        unless_gone(timed(api.patch_status(&name, &PatchParams::default(), &patch)).await)
            .with_context(|| format!("cannot unstamp Node {name}"))
    };
    stream::iter(list(api.clone(), None).await?).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, unstamp).await
}

pub(super) async fn services(cluster: &Cluster) -> Result<()> {
    let unstamp = async |service: Service| {
        let labels = service.labels_with_owner(None);
        let mut next =
            Service { stamp: None, owed: Vec::new(), approved: None, is_garbled: false, labels, ..service.clone() };
        next.finalizers.retain(|name| name != keys::CLEANUP_FINALIZER);
        if next == service {
            return Ok(());
        }
        let api = Api::<Slim<Service>>::namespaced(cluster.client.clone(), &service.namespace);
        let patch = Patch::Strategic(service.patch_to(&next, jiff::Timestamp::now()));
        unless_gone(timed(api.patch_status(&service.name, &PatchParams::default(), &patch)).await)
            .with_context(|| format!("cannot unstamp Service {}/{}", service.namespace, service.name))
    };
    let services = list::<Service>(Api::all(cluster.client.clone()), None).await?;
    stream::iter(services).map(|service| Ok(service.facts)).try_for_each_concurrent(CONCURRENT_WRITES, unstamp).await
}

/// Removes the labels that `assign` has set. Those that a provisioner or a Service's author has set are theirs.
pub(super) async fn assignments(cluster: &Cluster) -> Result<()> {
    let kinds = [
        (ApiResource::erase::<core::Node>(&()), keys::REQUESTED_CLASS),
        (ApiResource::erase::<core::Service>(&()), keys::CLASS),
    ];
    for (kind, key) in kinds {
        let all = Api::<DynamicObject>::all_with(cluster.client.clone(), &kind);
        for object in timed(all.list_metadata(&ListParams::default().labels(key))).await.map_err(plain)? {
            if object
                .managed_fields()
                .iter()
                .any(|entry| entry.manager.as_deref() == Some(crate::cluster::assign::MANAGER))
            {
                let api = object
                    .namespace()
                    .map_or(all.clone(), |namespace| Api::namespaced_with(cluster.client.clone(), &namespace, &kind));
                let patch = Patch::Merge(json!({"metadata": {"labels": {key: null}}}));
                unless_gone(timed(api.patch(&object.name_any(), &PatchParams::default(), &patch)).await)?;
            }
        }
    }
    Ok(())
}

pub(super) async fn events(cluster: &Cluster) -> Result<()> {
    for source in [metes_controller::COMPONENT, metes_gateway::COMPONENT] {
        let own = ListParams::default().fields(&format!("source={source}"));
        let all = timed(Api::<Event>::all(cluster.client.clone()).list_metadata(&own)).await.map_err(plain)?;
        for namespace in all.iter().filter_map(ResourceExt::namespace).collect::<std::collections::BTreeSet<_>>() {
            let events = Api::<Event>::namespaced(cluster.client.clone(), &namespace);
            unless_gone(events.delete_collection(&Default::default(), &own).await)
                .context("cannot delete the Events of metes")?;
        }
    }
    Ok(())
}
