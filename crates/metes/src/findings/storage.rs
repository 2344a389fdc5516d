//! Finds StorageClasses whose volumes can land on a Node that lacks their CSI driver.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::storage::v1::{CSINode, StorageClass};
use kube::ResourceExt;
use metes_api::keys;
use metes_policy::{
    findings::{Problem, quoted},
    list,
    node::Node,
    placement::Placement,
};
use serde_json::json;

use crate::cluster::{Cluster, for_each};

/// Where one CSI driver has registered.
#[derive(Default)]
struct Driver {
    nodes: BTreeSet<String>,
    topology_keys: BTreeSet<String>,
}

fn is_allowed(storage: &StorageClass, node: &Node) -> bool {
    let terms = storage.allowed_topologies.as_deref().unwrap_or_default();
    terms.is_empty()
        || terms.iter().any(|term| {
            let mut requirements = term.match_label_expressions.iter().flatten();
            requirements.all(|it| it.values.iter().any(|value| node.labels.get(&it.key) == Some(value)))
        })
}

fn unsafe_class(storage: &StorageClass, driver: &Driver, nodes: &[Node]) -> Option<Problem> {
    let (served, mut lacking): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| driver.nodes.contains(&*node.name));
    let owners: BTreeSet<_> = served.iter().map(|node| node.labels.get(keys::OWNER)).collect();
    // A volume that is bound at once gets the driver's topology as its node affinity. Otherwise the pod chooses first.
    let follows_pod = storage.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer");
    // A Node of a class that has the driver is only late to register it.
    lacking.retain(|node| {
        !owners.contains(&node.labels.get(keys::OWNER))
            && !node.uninitialized
            && Placement::default().fits(node)
            && is_allowed(storage, node)
            && (follows_pod || driver.topology_keys.iter().all(|key| node.labels.get(key).is_some()))
    });
    if lacking.is_empty() || served.is_empty() {
        return None;
    }
    let object = format!("storageclass/{}", storage.name_any());
    let separating = driver.topology_keys.iter().find_map(|key| {
        let values: BTreeSet<_> = served.iter().filter_map(|node| node.labels.get(key)).collect();
        let separates =
            !values.is_empty() && lacking.iter().all(|node| node.labels.get(key).is_none_or(|it| !values.contains(it)));
        separates.then(|| json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": key, "values": values}]}]}))
    });
    let fix = separating.filter(|_| storage.allowed_topologies.is_none());
    let message = format!(
        "A pod with a volume of this StorageClass can be placed on {}, where the CSI driver {} is missing, and would \
         never start. Limit allowedTopologies to the driver's Nodes. If the driver reports no topology, give the \
         other Nodes a taint with spec.nodes.taints.",
        list(lacking.iter().map(|node| node.reference())),
        storage.provisioner
    );
    let fix = fix.map(|patch| format!("kubectl patch {object} --type merge -p {}", quoted(&patch.to_string())));
    Some(Problem::new(object, "VolumeWithoutDriver", message).with_fix(fix))
}

pub(super) async fn check(cluster: &Cluster, nodes: &[Node]) -> Result<Vec<Problem>> {
    let (mut classes, mut drivers) = (Vec::new(), BTreeMap::<String, Driver>::new());
    let owners: BTreeSet<_> = nodes.iter().map(|node| node.labels.get(keys::OWNER)).collect();
    if owners.len() < 2 {
        return Ok(Vec::new());
    }
    for_each(&cluster.all::<StorageClass>(), |it| classes.push(it)).await.context("cannot list the StorageClasses")?;
    let register = |node: CSINode| {
        let name = node.name_any();
        for registered in node.spec.drivers {
            let driver = drivers.entry(registered.name).or_default();
            driver.nodes.insert(name.clone());
            driver.topology_keys.extend(registered.topology_keys.into_iter().flatten());
        }
    };
    if !classes.is_empty() {
        for_each(&cluster.all(), register).await.context("cannot list the CSINodes")?;
    }
    Ok(classes.iter().filter_map(|storage| unsafe_class(storage, drivers.get(&storage.provisioner)?, nodes)).collect())
}
