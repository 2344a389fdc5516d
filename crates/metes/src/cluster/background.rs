//! The Leases and Events that `status` and `doctor` read beside the snapshot.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Event};
use kube::{Api, ResourceExt, api::ListParams};
use metes_api::keys;
use metes_client::{Bare, timed};
use metes_controller::{COMPONENT, WRITE_REFUSED};
use metes_policy::node::{self, Node, State};

use super::{
    connect::{Cluster, plain},
    snapshot::{self, Snapshot},
};

/// What the findings need beyond the snapshot.
#[derive(Default)]
pub(crate) struct Background {
    /// The Leases of metes.
    pub(crate) leases: Vec<Lease>,
    /// The Nodes that have a Lease. Read only if some Node may be an orphan.
    pub(crate) node_leases: BTreeSet<String>,
    /// The latest refusal of a write by the controller, by the UID of the object that still needs that write.
    pub(crate) refusals: BTreeMap<String, String>,
}

/// The UIDs of the objects that are not as the controller would write them.
fn unwritten(snapshot: &Snapshot) -> BTreeSet<&str> {
    let classes = &snapshot.classes;
    let nodes = snapshot.nodes.iter().filter(|node| {
        let decision = node::decide(node, classes);
        let lifts = decision.lift_taint || decision.lift_shutdown || decision.clear_no_route;
        lifts || !decision.changes(node).is_empty() || node.next_record(&node.labels, classes).is_some()
    });
    let services = snapshot.services.iter().filter(|it| snapshot.decide(it, classes).applied_to(it, classes) != **it);
    nodes.map(|node| &*node.uid).chain(services.map(|service| &*service.uid)).collect()
}

/// Whoever may not list Events still gets every other finding.
async fn refusals(cluster: &Cluster, snapshot: &Snapshot) -> BTreeMap<String, String> {
    let unwritten = unwritten(snapshot);
    if unwritten.is_empty() {
        return BTreeMap::new();
    }
    let own = ListParams::default().fields(&format!("source={COMPONENT},reason={WRITE_REFUSED}"));
    let events = timed(Api::<Event>::all(cluster.client.clone()).list(&own)).await;
    let mut events = events.map(|list| list.items).unwrap_or_default();
    events.sort_by_key(|event| event.last_timestamp.clone());
    let quoted = |event: Event| Some((event.involved_object.uid?, event.message?.replace(char::is_control, " ")));
    events.into_iter().filter_map(quoted).filter(|(uid, _)| unwritten.contains(uid.as_str())).collect()
}

pub(crate) fn may_be_orphan(node: &Node) -> bool {
    !node.ready && node.provider_id.is_none() && node.labels.get(keys::STATE) == Some(State::Unclaimed.as_str())
}

impl Background {
    pub(crate) async fn read(cluster: &Cluster, snapshot: &Snapshot) -> Result<Self> {
        let own = timed(Api::<Lease>::namespaced(cluster.client.clone(), keys::NAMESPACE).list(&ListParams::default()))
            .await
            .map_err(plain)
            .context("cannot list the Leases of metes")?
            .items;
        let mut node_leases = BTreeSet::new();
        if snapshot.nodes.iter().any(may_be_orphan) {
            let leases =
                snapshot::list::<Bare<Lease>>(Api::namespaced(cluster.client.clone(), "kube-node-lease"), None).await?;
            node_leases.extend(leases.iter().map(ResourceExt::name_any));
        }
        Ok(Self { leases: own, node_leases, refusals: refusals(cluster, snapshot).await })
    }

    pub(crate) fn lease(&self, name: &str) -> Option<&Lease> {
        self.leases.iter().find(|lease| lease.name_any() == name)
    }
}
