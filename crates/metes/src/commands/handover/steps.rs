//! Carries out a handover. Each step can be repeated, and begins only once the one before is acknowledged.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{
    heartbeat::{Process, is_fresh},
    merge_patch,
};
use metes_policy::{
    handover::Step,
    node::{Node, Stamp},
    service::Service,
};
use serde_json::json;

use crate::cluster::{Cluster, heartbeat, ignore_not_found, send, wait};

pub(super) struct Handover<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) old: &'a ClassName,
    pub(super) new: &'a ClassName,
    /// How long each step may take.
    pub(super) timeout: Duration,
}

impl Handover<'_> {
    async fn until(&self, what: &str, mut is_done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
        eprintln!("Waiting for {what}.");
        wait::until(self.timeout, what, async || Ok(is_done().await?.then_some(()))).await
    }

    /// Makes the new class list the old one in `formerNames`, which stops the old class's gateways.
    pub(super) async fn link(&self, old: &CloudClass, wanted: &CloudClass, exists: bool) -> Result<()> {
        let stored = if exists {
            // The new class has the annotation if this handover goes back to an earlier class.
            let metadata = json!({"annotations": {keys::HANDOVER: null}});
            self.cluster
                .edit_class(self.new, json!({"metadata": metadata, "spec": {"formerNames": wanted.spec.former_names}}))
                .await?
        } else {
            let created = send(self.cluster.all().create(&Default::default(), wanted)).await;
            created.with_context(|| format!("cannot create class {}", self.new))?
        };
        ensure!(stored.spec.former_names.contains(self.old), "the CRD has no field formerNames; upgrade metes first");
        if old.spec.former_names.contains(self.new) {
            let others: Vec<_> = old.spec.former_names.iter().filter(|name| *name != self.new).collect();
            self.cluster.edit_class(self.old, json!({"spec": {"formerNames": others}})).await?;
        }
        Ok(())
    }

    /// The old CCM must not see its objects leave, or it would delete their load balancers and routes.
    pub(super) async fn stop_old_ccm(&self) -> Result<()> {
        self.until(&format!("the gateways of class {} to stop serving", self.old), async || {
            let heartbeat = heartbeat::read(self.cluster, self.old).await?;
            Ok(heartbeat.everyone().all(|process| !is_fresh(process.renewed, Timestamp::now())))
        })
        .await
    }

    /// An observing CCM knows a Node by the providerID in an annotation, whose key has the class's name.
    pub(super) async fn copy_aliases(&self) -> Result<()> {
        let [from, to] = [self.old, self.new].map(|class| format!("{}{class}", keys::PROVIDER_ID_ALIAS_PREFIX));
        let api = self.cluster.all::<core::Node>();
        for node in send(api.list_metadata(&Default::default())).await.context("cannot list the Nodes")? {
            if let Some(alias) = node.annotations().get(&from).filter(|_| !node.annotations().contains_key(&to)) {
                ignore_not_found(merge_patch(
                    &api,
                    &node.name_any(),
                    json!({"metadata": {"annotations": {&to: alias}}}),
                ))
                .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn begin(&self, step: Step) -> Result<()> {
        let (classes, patch) =
            (self.cluster.all::<CloudClass>(), json!({"metadata": {"annotations": {keys::HANDOVER: step.as_str()}}}));
        // A class that is being deleted goes as soon as it owns nothing.
        let patched = ignore_not_found(merge_patch(&classes, self.old.as_str(), patch)).await;
        patched.map(drop).with_context(|| format!("cannot edit class {}", self.old))
    }

    /// Waits until the new class has the Nodes, and each of its running CCMs has been sent them.
    pub(super) async fn await_nodes(&self) -> Result<()> {
        let mut version = 0;
        self.until(&format!("the controller to give the Nodes to class {}", self.new), async || {
            let classes = self.cluster.resolve_classes(&self.cluster.classes().await?).await;
            let nodes = self.cluster.list::<Node>(None).await?;
            let seen = nodes.iter().filter(|it| it.facts.labels.get(&keys::rights(self.new)).is_some());
            version = seen.filter_map(|it| it.resource_version()?.parse::<u64>().ok()).max().unwrap_or(0);
            Ok(nodes.iter().all(|node| {
                let (present, wanted) =
                    (Stamp::read(node.facts.labels.iter()), metes_policy::node::decide(&node.facts, &classes).stamp);
                present.owner.as_ref() != Some(self.old) && present.rights_of(self.new) == wanted.rights_of(self.new)
            }))
        })
        .await?;
        self.until(&format!("the CCM of class {} to see those Nodes", self.new), async || {
            let lags = |process: &Process| {
                process.may_be_working(Timestamp::now()) && !process.activity.is_idle && process.nodes_at < version
            };
            Ok(!heartbeat::read(self.cluster, self.new).await?.everyone().any(lags))
        })
        .await
    }

    pub(super) async fn await_services(&self) -> Result<()> {
        self.until(&format!("the controller to give the Services to class {}", self.new), async || {
            let is_old = |it: &Service| it.stamp.as_ref().is_some_and(|it| it.owner == *self.old);
            Ok(!self.cluster.facts::<Service>().await?.iter().any(is_old))
        })
        .await
    }

    pub(super) async fn delete_old_class(&self) -> Result<()> {
        let classes = self.cluster.all::<CloudClass>();
        ignore_not_found(classes.delete(self.old.as_str(), &Default::default())).await?;
        let is_gone = async || Ok(send(classes.get_opt(self.old.as_str())).await?.is_none());
        self.until(&format!("class {} to go", self.old), is_gone).await
    }
}
