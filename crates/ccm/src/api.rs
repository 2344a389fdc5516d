//! Reads and writes of single Nodes and Services. Each write is judged first, and depends on what was judged.

use std::{collections::BTreeMap, sync::Arc};

use http::header::ACCEPT;
use jiff::Timestamp;
use kube::{
    api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions},
    core::Request,
    runtime::watcher::Event,
};
use metes_client::{Leadership, code, timed};
use metes_policy::Sight;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::{sync::Semaphore, time::Instant};

use crate::{
    Cluster, Error, Node, Result,
    cloud::check_lead,
    metrics::Metrics,
    node::{Stored, network_condition},
    pace::Pace,
    scope::Scope,
    service::{Entry, Own, StoredService},
    store::Seen,
};

/// Each request in flight is a connection of its own.
const IN_FLIGHT: usize = 16;
/// How often a write is planned afresh before it waits its turn like any failure.
const CONFLICTS: usize = 5;
/// Spares the API server from encoding a Node's images for an answer of which only the version is read.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub(crate) struct Api {
    cluster: Cluster,
    scope: Arc<Scope>,
    leadership: Option<Leadership>,
    metrics: Metrics,
    turns: Semaphore,
    pace: Option<Pace>,
}

/// The merge patch that turns one map into the other.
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

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some("metes-ccm".into()), ..PatchParams::default() }
}

#[derive(Deserialize)]
struct Answer {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

impl Api {
    pub(crate) fn new(
        cluster: Cluster,
        scope: Arc<Scope>,
        leadership: Option<Leadership>,
        metrics: Metrics,
        pace: Option<Pace>,
    ) -> Self {
        Self { cluster, scope, leadership, metrics, turns: Semaphore::new(IN_FLIGHT), pace }
    }

    /// `None` if the object has gone, or has changed since the request was decided on.
    async fn send<T>(&self, verb: &'static str, request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>> {
        if let Some(pace) = &self.pace {
            tokio::time::sleep(pace.book(Instant::now())).await;
        }
        let _turn = self.turns.acquire().await?;
        check_lead(self.leadership.as_ref())?;
        self.metrics.api_request(verb);
        // Boxed, since a request's future is large and most that are at work only wait for their turn.
        match Box::pin(timed(request)).await {
            Err(error) if matches!(code(&error), Some(404 | 409)) => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    pub(crate) fn read_node(&self, Stored { metadata, mut facts }: Stored) -> Seen<Node> {
        self.scope.show(&mut facts.node);
        Seen::new(facts.node, metadata.resource_version.as_deref())
    }

    /// What a watch event means for the Nodes in view. A Node that has lost its stamp stays as it was.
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

    /// Changes a Node as `plan` does, which is asked again if the Node has changed meanwhile. `None` if it has gone.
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
            let (all, params) = (Request::new(nodes.resource_url()), patch_params());
            let mut request = match is_status {
                true => all.patch_subresource("status", &old.name, &params, &patch)?,
                false => all.patch(&old.name, &params, &patch)?,
            };
            request.headers_mut().insert(ACCEPT, http::HeaderValue::from_static(METADATA_ONLY));
            let client = self.cluster.client();
            if let Some(Answer { metadata }) = self.send("patch", client.request(request)).await? {
                let new = Seen::new(new, Some(&metadata.resource_version));
                self.cluster.0.nodes.written(new.clone());
                return Ok(Some(new));
            }
            match self.send("get", nodes.get(&old.name)).await?.filter(|now| now.facts.node.uid == old.uid) {
                Some(now) => old = self.read_node(now),
                None => return Ok(None),
            }
        }
        Err(Error::new(format!("it changed {CONFLICTS} times while it was being written")))
    }

    /// The Node as it is stored now, and when it was created.
    pub(crate) async fn get_node(&self, name: &str) -> Result<Option<(Seen<Node>, Option<Timestamp>)>> {
        let stored = self.send("get", kube::Api::<Stored>::all(self.cluster.client()).get(name)).await?;
        let created = stored.as_ref().and_then(|it| Some(it.metadata.creation_timestamp.as_ref()?.0));
        Ok(stored.map(|it| (self.read_node(it), created)))
    }

    /// Deletes exactly this state of the Node, and says whether it still had it.
    pub(crate) async fn delete_node(&self, node: &Seen<Node>) -> Result<bool> {
        let exactly = Preconditions { uid: Some(node.uid.clone()), resource_version: Some(node.version.to_string()) };
        let (nodes, params) =
            (kube::Api::<Stored>::all(self.cluster.client()), DeleteParams::default().preconditions(exactly));
        Ok(self.send("delete", nodes.delete(&node.name, &params)).await?.is_some())
    }

    /// The Service as it is stored now. It is listed, since the usual role of a CCM cannot get one.
    pub(crate) async fn get_service(&self, own: &Own) -> Result<Option<Seen<Entry>>> {
        let services = kube::Api::<StoredService>::namespaced(self.cluster.client(), &own.facts.namespace);
        let named = ListParams::default().fields(&format!("metadata.name={}", own.facts.name));
        let list = self.send("list", services.list(&named)).await?.ok_or_else(|| Error::new("it cannot be read"))?;
        Ok(list.items.into_iter().next().map(|service| self.keep_service(service)))
    }

    /// What is done on this copy must not be undone on an older one that the watch has yet to bring.
    fn keep_service(&self, service: StoredService) -> Seen<Entry> {
        let seen = self.read_service(service);
        self.cluster.0.services.written(seen.clone());
        seen
    }

    /// Sends a strategic merge patch to `/status`, which takes finalizers and annotations too. `None` if the Service is
    /// no longer as `old` has it.
    pub(crate) async fn patch_service(&self, old: &Own, mut patch: Value) -> Result<Option<Seen<Entry>>> {
        self.scope.serving()?;
        patch["metadata"]["resourceVersion"] = old.version().into();
        let services = kube::Api::<StoredService>::namespaced(self.cluster.client(), &old.facts.namespace);
        let (params, patch) = (patch_params(), Patch::Strategic(patch));
        let new = self.send("patch", services.patch_status(&old.facts.name, &params, &patch)).await?;
        Ok(new.map(|new| self.keep_service(new)))
    }
}
