//! The controller's writes. Each is conditional on the version that was decided on.

use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use metes_api::{CloudClass, keys};
use metes_client::{Slim, code, describe, timed};
use metes_policy::{node::Node, service::Service};
use serde_json::{Value, json};

use crate::wire::{Addresses, Taints};

/// Why a write that the API server took has not had its effect.
pub(crate) const UNDONE: &str =
    "the write is accepted and then undone; look for a mutating webhook or a controller that removes it";

#[derive(Debug)]
pub(crate) enum Write {
    /// `/status` takes labels and conditions together, so a Node's two records never differ.
    Node {
        name: Box<str>,
        patch: Value,
    },
    NodeTaints {
        name: Box<str>,
        lifted: Vec<&'static str>,
    },
    /// `abandons`: the patch lets the Service go although its load balancer is still there.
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
    ClassStatus {
        name: String,
        status: Value,
        is_progress: bool,
    },
}

/// What came of a write. All but `Stored` come with the API server's words.
pub(crate) enum Outcome {
    /// With the addresses of a load balancer that was abandoned.
    Stored(Vec<String>),
    /// 404 or 409. The object has most likely changed or gone, which the watch will show.
    Overtaken(String),
    /// The write surely had no effect, and trying again will not help until somebody acts.
    Refused(String),
    /// The write may or may not arrive.
    Failed(String),
}

impl Write {
    pub(crate) async fn send(self, client: Client, version: &str) -> Outcome {
        let mut addresses = Vec::new();
        match timed(self.patch(client, version, &mut addresses)).await {
            Ok(Some(stored)) if stored == version => Outcome::Refused(UNDONE.into()),
            Ok(_) => Outcome::Stored(addresses),
            Err(error) => match (code(&error), describe(&error)) {
                (Some(404 | 409), text) => Outcome::Overtaken(text),
                (Some(400 | 403 | 413 | 422), text) => Outcome::Refused(text),
                (Some(500), text) if text.contains("webhook") => Outcome::Refused(text),
                (_, text) => Outcome::Failed(text),
            },
        }
    }

    /// The stored version. The write that removes an object's last finalizer answers with the one from before: `None`.
    async fn patch(self, client: Client, version: &str, addresses: &mut Vec<String>) -> kube::Result<Option<String>> {
        let params = PatchParams { field_manager: Some("metes".into()), ..PatchParams::default() };
        let conditional = |mut patch: Value| {
            patch["metadata"]["resourceVersion"] = version.into();
            patch
        };
        Ok(match self {
            Self::Node { name, patch } => {
                let nodes = Api::<Slim<Node>>::all(client);
                nodes.patch_status(&name, &params, &Patch::Strategic(conditional(patch))).await?.resource_version()
            }
            Self::NodeTaints { name, lifted } => {
                // The cache holds no taints. If these are newer than the decision, the patch conflicts.
                let nodes = Api::<Slim<Taints>>::all(client);
                let mut taints = nodes.get(&name).await?.facts.0;
                taints.retain(|taint| !lifted.contains(&taint.key.as_str()));
                let patch = Patch::Merge(conditional(json!({"spec": {"taints": taints}})));
                nodes.patch(&name, &params, &patch).await?.resource_version()
            }
            Self::Service { namespace, name, patch, abandons: false } => {
                let services = Api::<Slim<Service>>::namespaced(client, &namespace);
                services.patch_status(&name, &params, &Patch::Strategic(conditional(patch))).await?.resource_version()
            }
            Self::Service { namespace, name, patch, abandons: true } => {
                let services = Api::<Slim<Addresses>>::namespaced(client, &namespace);
                *addresses =
                    services.patch_status(&name, &params, &Patch::Strategic(conditional(patch))).await?.facts.0;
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
            Self::ClassStatus { name, status, .. } => {
                let patch = Patch::Merge(conditional(json!({"status": status})));
                Api::<CloudClass>::all(client).patch_status(&name, &params, &patch).await?.resource_version()
            }
        })
    }
}
