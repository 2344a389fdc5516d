//! The Leases and Events that the findings need in addition to the snapshot.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Event};
use kube::{ResourceExt, api::ListParams};
use metes_api::keys;
use metes_client::{Bare, timed};
use metes_controller::{COMPONENT, WRITE_REFUSED};
use metes_policy::{
    findings::see_page,
    node::{self, Node},
};

use super::{Cluster, Snapshot, list, send};

#[derive(Default)]
pub(crate) struct Diagnostics {
    /// The Leases in the namespace of metes.
    pub(crate) leases: Vec<Lease>,
    /// The Nodes that have a Lease. Read only if some Node may be an orphan.
    pub(crate) node_leases: BTreeSet<String>,
    /// The API server's latest error for each write that the controller has yet to make, by the object's UID.
    pub(crate) refused_writes: BTreeMap<String, String>,
}

/// The UIDs of the objects that the controller has yet to update.
fn outdated(snapshot: &Snapshot) -> BTreeSet<&str> {
    let classes = &snapshot.classes;
    let nodes = snapshot.nodes.iter().filter(|node| {
        let decision = node::decide(node, classes);
        let clears_status = decision.lift_taint || decision.lift_shutdown || decision.clear_no_route;
        clears_status
            || !decision.changes(node).is_empty()
            || !decision.upkeep(node, classes).is_empty()
            || node.next_record(&node.labels, classes).is_some()
    });
    let services = snapshot.services.iter().filter(|it| snapshot.decide(it, classes).applied_to(it, classes) != **it);
    nodes.map(|node| &*node.uid).chain(services.map(|service| &*service.uid)).collect()
}

/// Errors are ignored, so that a user who may not list Events still gets every other finding.
async fn refused_writes(cluster: &Cluster, snapshot: &Snapshot) -> BTreeMap<String, String> {
    let outdated = outdated(snapshot);
    if outdated.is_empty() {
        return BTreeMap::new();
    }
    let own = ListParams::default().fields(&format!("source={COMPONENT},reason={WRITE_REFUSED}"));
    let events = timed(cluster.all::<Event>().list(&own)).await;
    let mut events = events.map(|list| list.items).unwrap_or_default();
    events.sort_by_key(|event| event.last_timestamp.clone());
    let by_uid = |event: Event| {
        let message = event.message?.replace(char::is_control, " ");
        Some((event.involved_object.uid?, message.trim_end_matches(&see_page(WRITE_REFUSED)).into()))
    };
    events.into_iter().filter_map(by_uid).filter(|(uid, _)| outdated.contains(uid.as_str())).collect()
}

impl Diagnostics {
    pub(crate) async fn read(cluster: &Cluster, snapshot: &Snapshot) -> Result<Self> {
        let leases = send(cluster.namespaced(keys::NAMESPACE).list(&ListParams::default())).await;
        let leases = leases.context("cannot list the Leases of metes")?.items;
        let mut node_leases = BTreeSet::new();
        if snapshot.nodes.iter().any(Node::may_be_orphan) {
            let leases = list::<Bare<Lease>>(cluster.namespaced(keys::NODE_LEASE_NAMESPACE), None).await?;
            node_leases.extend(leases.iter().map(ResourceExt::name_any));
        }
        Ok(Self { leases, node_leases, refused_writes: refused_writes(cluster, snapshot).await })
    }

    pub(crate) fn has_controller(&self, now: jiff::Timestamp) -> bool {
        self.lease(metes_controller::LEASE).is_some_and(|lease| metes_client::is_held(lease, now))
    }

    pub(crate) fn lease(&self, name: &str) -> Option<&Lease> {
        self.leases.iter().find(|lease| lease.name_any() == name)
    }
}
