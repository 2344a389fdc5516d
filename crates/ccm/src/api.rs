//! Reads and writes single Nodes and Services. Each write is checked first, and is conditional on the checked version.

use std::{collections::BTreeMap, sync::Arc};

use http::header::ACCEPT;
use jiff::Timestamp;
use kube::{
    api::{DeleteParams, ListParams, Patch, Preconditions},
    core::Request,
    runtime::watcher::Event,
};
use metes_api::keys;
use metes_client::{as_manager, code, replacing_addresses, timed, wire};
use metes_policy::Sight;
use serde_json::{Map, Value, json};
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    Address, Cluster, Error, Node, Result,
    cloud::Cloud,
    node::{Stored, network_condition},
    pace::Pace,
    scope::Scope,
    service::{Entry, Own, StoredService},
    store::Seen,
};

const MANAGER: &str = "metes-ccm";
/// The limit on concurrent requests. Each needs its own connection.
const IN_FLIGHT: usize = 16;
/// How many times a conflicting write is retried at once, before it is requeued like any other failure.
const CONFLICTS: usize = 5;
/// Saves the API server from encoding a Node's images in a response from which only the resourceVersion is read.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub(crate) struct Api {
    cluster: Cluster,
    scope: Arc<Scope>,
    cloud: Cloud,
    turns: Semaphore,
    pace: Option<Pace>,
}

fn difference(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Map<String, Value> {
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    changed.map(|key| (key.clone(), json!(new.get(key)))).collect()
}

/// The patch that turns `old` into `new`, and whether it is for `/status`. One write changes the spec or the status.
fn node_patch(old: &Node, new: &Node, version: &str) -> (bool, Patch<Value>) {
    let mut patch = json!({"metadata": {"resourceVersion": version}});
    for (field, old, new) in [("labels", &old.labels, &new.labels), ("annotations", &old.annotations, &new.annotations)]
    {
        if old != new {
            patch["metadata"][field] = difference(old, new).into();
        }
    }
    if let Some(has_routes) = new.has_routes.filter(|_| old.has_routes != new.has_routes) {
        let ([status, reason, message], now) =
            (network_condition(has_routes), format!("{:.0}", jiff::Timestamp::now()));
        patch["status"]["conditions"] = json!([{
            "type": "NetworkUnavailable", "status": status, "reason": reason, "message": message,
            "lastTransitionTime": now, "lastHeartbeatTime": now,
        }]);
        return (true, Patch::Strategic(patch));
    }
    if old.addresses != new.addresses {
        patch["status"]["addresses"] = json!(new.addresses);
        if let Some(mesh) = &new.mesh {
            let pair = |it: &Address| (json!(it.kind).as_str().unwrap_or_default().into(), it.address.clone());
            let (all, known) = mesh.with(new.addresses.iter().map(pair).collect());
            known.into_iter().for_each(|known| patch["metadata"]["annotations"][keys::KNOWN_TO_CLOUD] = known.into());
            patch["status"]["addresses"] = replacing_addresses(&all);
            return (true, Patch::Strategic(patch));
        }
        return (true, Patch::Merge(patch));
    }
    if old.provider_id != new.provider_id {
        patch["spec"]["providerID"] = json!(new.provider_id);
    }
    if old.taints != new.taints {
        patch["spec"]["taints"] = json!(new.taints);
    }
    (false, Patch::Merge(patch))
}

impl Api {
    pub(crate) fn new(cluster: Cluster, scope: Arc<Scope>, cloud: Cloud, pace: Option<Pace>) -> Self {
        Self { cluster, scope, cloud, turns: Semaphore::new(IN_FLIGHT), pace }
    }

    /// Returns `None` on 404 or 409: the object was deleted, or has changed since the request was planned.
    async fn send<T>(&self, verb: &'static str, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
        if let Some(pace) = &self.pace {
            tokio::time::sleep(pace.reserve(Instant::now())).await;
        }
        let _turn = self.turns.acquire().await?;
        self.cloud.check_leader()?;
        self.cloud.metrics.api_request(verb);
        // Boxed, because a request's future is large and most callers are only waiting for their turn.
        match Box::pin(timed(request)).await {
            Err(error) if matches!(code(&error), Some(404 | 409)) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    pub(crate) fn read_node(&self, Stored { metadata, mut facts }: Stored) -> Seen<Node> {
        self.scope.show(&mut facts.node);
        Seen::new(facts.node, metadata.resource_version.as_deref())
    }

    /// Filters a watch event by the Nodes in view. A Node that has lost its stamp keeps its previous visibility.
    pub(crate) fn in_view(&self, event: Event<Stored>) -> Option<Event<Stored>> {
        let sight = |Stored { facts: stored, .. }: &mut Stored| {
            let known = self.cluster.0.nodes.get(&stored.node.name).filter(|known| known.uid == stored.node.uid);
            self.scope.restore_node(&mut stored.node, stored.record.take(), known.as_deref())
        };
        match event {
            Event::InitApply(mut node) => (sight(&mut node) == Sight::Shown).then_some(Event::InitApply(node)),
            Event::Apply(mut node) => {
                Some(if sight(&mut node) == Sight::Shown { Event::Apply(node) } else { Event::Delete(node) })
            }
            other => Some(other),
        }
    }

    pub(crate) fn read_service(&self, mut service: StoredService) -> Seen<Entry> {
        self.scope.restore_service(&mut service.facts);
        Entry::read(service, |facts| self.scope.owns(facts))
    }

    /// Applies `plan` to a Node and writes the result, repeating both on a conflict. `None` if the Node was deleted.
    pub(crate) async fn edit_node(
        &self,
        mut old: Seen<Node>,
        mut plan: impl FnMut(&mut Node) -> Result<()>,
    ) -> Result<Option<Seen<Node>>> {
        let nodes = kube::Api::<Stored>::all(self.cluster.client());
        for _ in 0..CONFLICTS {
            let mut new = Node::clone(&old);
            plan(&mut new)?;
            if new == *old {
                return Ok(Some(old));
            }
            self.scope.admit(&old, &mut new)?;
            let (is_status, patch) = node_patch(&old, &new, &old.version);
            let (all, params) = (Request::new(nodes.resource_url()), as_manager(MANAGER));
            let mut request = match is_status {
                true => all.patch_subresource("status", &old.name, &params, &patch)?,
                false => all.patch(&old.name, &params, &patch)?,
            };
            request.headers_mut().insert(ACCEPT, http::HeaderValue::from_static(METADATA_ONLY));
            let client = self.cluster.client();
            if let Some(wire::Object { metadata, .. }) = self.send("patch", client.request(request)).await? {
                let new = Seen::new(new, metadata.resource_version.as_deref());
                self.cluster.0.nodes.written(new.clone());
                return Ok(Some(new));
            }
            match self.send("get", nodes.get(&old.name)).await?.filter(|now| now.facts.node.uid == old.uid) {
                Some(now) => old = self.read_node(now),
                None => return Ok(None),
            }
        }
        Err(Error::new(format!("cannot update the Node: the write conflicted {CONFLICTS} times in a row")))
    }

    /// The Node as it is stored now, and when it was created.
    pub(crate) async fn get_node(&self, name: &str) -> Result<Option<(Seen<Node>, Option<Timestamp>)>> {
        let stored = self.send("get", kube::Api::<Stored>::all(self.cluster.client()).get(name)).await?;
        let created = stored.as_ref().and_then(|it| Some(it.metadata.creation_timestamp.as_ref()?.0));
        Ok(stored.map(|it| (self.read_node(it), created)))
    }

    /// Deletes the Node if it still has this UID and resourceVersion. Returns true if it was deleted.
    pub(crate) async fn delete_node(&self, node: &Seen<Node>) -> Result<bool> {
        let exactly = Preconditions { uid: Some(node.uid.clone()), resource_version: Some(node.version.to_string()) };
        let (nodes, params) =
            (kube::Api::<Stored>::all(self.cluster.client()), DeleteParams::default().preconditions(exactly));
        Ok(self.send("delete", nodes.delete(&node.name, &params)).await?.is_some())
    }

    /// Reads the Service from the API server. This uses a list, because a CCM's usual RBAC does not allow `get`.
    pub(crate) async fn get_service(&self, own: &Own) -> Result<Option<Seen<Entry>>> {
        let services = kube::Api::<StoredService>::namespaced(self.cluster.client(), &own.facts.namespace);
        let named = ListParams::default().fields(&format!("metadata.name={}", own.facts.name));
        let list = self.send("list", services.list(&named)).await?;
        let list = list.ok_or_else(|| Error::new("cannot read the Service from the API server"))?;
        Ok(list.items.into_iter().next().map(|service| self.cache_service(service)))
    }

    /// Caches this copy, so that a later reconcile does not act on an older one while the watch catches up.
    fn cache_service(&self, service: StoredService) -> Seen<Entry> {
        let seen = self.read_service(service);
        self.cluster.0.services.written(seen.clone());
        seen
    }

    /// Sends a strategic merge patch to `/status`, which accepts finalizers and annotations too. Returns `None` if the
    /// Service has changed since `old`.
    pub(crate) async fn patch_service(&self, old: &Own, mut patch: Value) -> Result<Option<Seen<Entry>>> {
        self.scope.serving()?;
        patch["metadata"]["resourceVersion"] = old.version().into();
        let services = kube::Api::<StoredService>::namespaced(self.cluster.client(), &old.facts.namespace);
        let (params, patch) = (as_manager(MANAGER), Patch::Strategic(patch));
        let new = self.send("patch", services.patch_status(&old.facts.name, &params, &patch)).await?;
        Ok(new.map(|new| self.cache_service(new)))
    }
}
