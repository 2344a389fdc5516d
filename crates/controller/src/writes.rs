//! The controller's writes. Each is conditional on the resourceVersion that it was planned from.

use k8s_openapi::api::core::v1 as core;
use kube::{Api, Client, ResourceExt, api::Patch};
use metes_api::{CloudClass, keys};
use metes_client::{Slim, as_manager, change_taints, code, describe, timed};
use metes_policy::{delete_lock::EXHAUSTED, marks::Kept, node::Node};
use serde_json::{Value, json};

use crate::wire::Decoded;

/// The error for a write that the API server accepted, but that had no lasting effect.
pub(crate) const UNDONE: &str =
    "the write is accepted and then undone; check for a mutating webhook or a controller that reverts it";

#[derive(Debug)]
pub(crate) enum Write {
    /// `/status` accepts labels and conditions in one write, so a Node's two records never differ.
    Node {
        name: Box<str>,
        patch: Value,
    },
    NodeTaints {
        name: Box<str>,
        changes: Kept,
    },
    /// `abandons` means that the patch lets the Service be deleted although its load balancer still exists.
    Service {
        namespace: Box<str>,
        name: Box<str>,
        patch: Value,
        abandons: bool,
    },
    ClassFinalizers {
        name: String,
        finalizers: Vec<String>,
    },
    /// Labels a trial's class as abandoned, so that the class takes no new objects.
    AbandonTrial {
        name: String,
    },
    /// Pauses a class whose delete lock has asked for that.
    Pause {
        name: String,
    },
    ClassStatus {
        name: String,
        status: Value,
        is_progress: bool,
    },
}

/// The result of a write. Every variant except `Stored` carries the error message.
pub(crate) enum Outcome {
    /// Carries the addresses of the load balancer, if the write abandoned one.
    Stored(Vec<String>),
    /// 404 or 409. The object has probably been changed or deleted, which the watch will show.
    Conflict(String),
    /// The write had no effect, and retrying will not help until somebody intervenes.
    Refused(String),
    /// The write may or may not have been stored.
    Failed(String),
}

impl Write {
    pub(crate) async fn send(self, client: Client, version: &str) -> Outcome {
        let mut addresses = Vec::new();
        match timed(self.patch(client, version, &mut addresses)).await {
            Ok(Some(stored)) if stored == version => Outcome::Refused(UNDONE.into()),
            Ok(_) => Outcome::Stored(addresses),
            Err(error) => match (code(&error), describe(&error)) {
                (Some(404 | 409), text) => Outcome::Conflict(text),
                (Some(400 | 403 | 413 | 422), text) => Outcome::Refused(text),
                (Some(500), text) if text.contains("webhook") => Outcome::Refused(text),
                (_, text) => Outcome::Failed(text),
            },
        }
    }

    /// Returns the new resourceVersion, or `None` if the write may remove the last finalizer and so has none.
    async fn patch(self, client: Client, version: &str, addresses: &mut Vec<String>) -> kube::Result<Option<String>> {
        let params = as_manager("metes");
        let conditional = |mut patch: Value| {
            patch["metadata"]["resourceVersion"] = version.into();
            patch
        };
        Ok(match self {
            Self::Node { name, patch } => {
                let nodes = Api::<Slim<Node>>::all(client);
                nodes.patch_status(&name, &params, &Patch::Strategic(conditional(patch))).await?.resource_version()
            }
            Self::NodeTaints { name, changes } => change_taints(client, &name, version, &changes).await?,
            Self::Service { namespace, name, patch, abandons } => {
                let services = Api::<Slim<Decoded<core::Service>>>::namespaced(client, &namespace);
                let stored = services.patch_status(&name, &params, &Patch::Strategic(conditional(patch))).await?;
                if !abandons {
                    return Ok(stored.resource_version());
                }
                let ingress = stored.facts.0.status.load_balancer.ingress;
                addresses.extend(ingress.into_iter().filter_map(|it| it.ip.or(it.hostname)));
                None
            }
            Self::ClassFinalizers { name, finalizers } => {
                let last = finalizers.is_empty();
                let patch = Patch::Merge(conditional(json!({"metadata": {"finalizers": finalizers}})));
                let class = Api::<CloudClass>::all(client).patch(&name, &params, &patch).await?;
                class.resource_version().filter(|_| !last)
            }
            Self::AbandonTrial { name } => {
                let patch = Patch::Merge(conditional(json!({"metadata": {"labels": {keys::TRIAL: keys::ABANDONED}}})));
                Api::<CloudClass>::all(client).patch(&name, &params, &patch).await?.resource_version()
            }
            Self::Pause { name } => {
                let patch = Patch::Merge(conditional(json!({"metadata": {"annotations": {keys::PAUSED: EXHAUSTED}}})));
                Api::<CloudClass>::all(client).patch(&name, &params, &patch).await?.resource_version()
            }
            Self::ClassStatus { name, status, .. } => {
                let patch = Patch::Merge(conditional(json!({"status": status})));
                Api::<CloudClass>::all(client).patch_status(&name, &params, &patch).await?.resource_version()
            }
        })
    }
}
