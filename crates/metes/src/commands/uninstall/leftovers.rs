//! Removes what `inject` and the inventory CCM have added, which has no use without metes.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    core::v1::Node,
    rbac::v1::{ClusterRoleBinding, RoleBinding},
};
use kube::{
    ResourceExt,
    api::{ListParams, PartialObjectMeta},
};
use metes_api::keys;
use metes_client::merge_patch;
use metes_policy::Classes;
use serde_json::json;

use crate::{
    cluster::{Cluster, ignore_not_found, send},
    install::{CONCURRENT_WRITES, manifest::CCM_ROLE},
};

/// `inject` and the chart name their bindings `metes:ccm:CLASS`.
fn is_own(binding: &str) -> bool {
    binding.strip_prefix(CCM_ROLE).is_some_and(|rest| rest.starts_with(':'))
}

/// The names of the ClusterRoleBindings to `metes:ccm`. One that stayed would take effect again at the next install,
/// before any class guards its subject.
pub(super) struct Bindings {
    own: Vec<String>,
    /// Written by the user, and so not deleted.
    pub(super) others: Vec<String>,
}

impl Bindings {
    pub(super) async fn read(cluster: &Cluster) -> Result<Self> {
        let all = send(cluster.all::<ClusterRoleBinding>().list(&ListParams::default())).await;
        let all = all.context("cannot list the ClusterRoleBindings")?.into_iter();
        // A class's own ServiceAccount loses its bindings with the class.
        let bound = all.filter(|it| it.role_ref.name == CCM_ROLE && !it.labels().contains_key(keys::ACCOUNT_OF));
        let (own, others) = bound.map(|it| it.name_any()).partition(|name| is_own(name));
        Ok(Self { own, others })
    }

    pub(super) async fn remove_own(&self, cluster: &Cluster) -> Result<()> {
        for name in &self.own {
            let deleted = ignore_not_found(cluster.all::<ClusterRoleBinding>().delete(name, &Default::default())).await;
            deleted.with_context(|| format!("cannot delete the ClusterRoleBinding {name}"))?;
        }
        // `inject` also lets a CCM read the API server's authentication settings.
        let api = cluster.namespaced::<RoleBinding>("kube-system");
        let all = send(api.list_metadata(&ListParams::default())).await.context("cannot list the RoleBindings")?;
        for name in all.iter().map(ResourceExt::name_any).filter(|name| is_own(name)) {
            let deleted = ignore_not_found(api.delete(&name, &Default::default())).await;
            deleted.with_context(|| format!("cannot delete the RoleBinding kube-system/{name}"))?;
        }
        Ok(())
    }
}

/// The keys of the annotations in which a class's inventory CCM gave kube-vip its peers. An inventory CCM with no class
/// marks its annotations with the provider's name. It keeps running without metes, so those stay.
fn bgp_annotations(annotations: &BTreeMap<String, String>, classes: &Classes) -> Vec<String> {
    let is_class = |writer: &str| writer != metes_inventory::NAME || classes.get(writer).is_some();
    let marks = annotations.iter().filter(|(_, writer)| is_class(writer));
    let mut found = Vec::new();
    for (mark, prefix) in marks.filter_map(|(key, _)| Some((key, key.strip_suffix(keys::BGP_KEPT_BY_SUFFIX)?))) {
        let stem = format!("{prefix}/bgp-peers-");
        found.extend(annotations.keys().filter(|key| *key == mark || key.starts_with(&stem)).cloned());
    }
    found
}

/// Removes kube-vip's peers, which can include a password. kube-vip reads them only once, so no BGP session ends.
pub(super) async fn remove_bgp_annotations(cluster: &Cluster, classes: &Classes) -> Result<()> {
    let api = cluster.all::<Node>();
    let clear = async |node: PartialObjectMeta<Node>| {
        let (name, keys) = (node.name_any(), bgp_annotations(node.annotations(), classes));
        if keys.is_empty() {
            return Ok(());
        }
        let annotations: BTreeMap<_, _> = keys.into_iter().map(|key| (key, ())).collect();
        let patched =
            ignore_not_found(merge_patch(&api, &name, json!({"metadata": {"annotations": annotations}}))).await;
        patched.with_context(|| format!("cannot remove the BGP annotations from Node {name}"))
    };
    let nodes = send(api.list_metadata(&ListParams::default())).await.context("cannot list the Nodes")?;
    stream::iter(nodes).map(Ok).try_for_each_concurrent(CONCURRENT_WRITES, clear).await
}
