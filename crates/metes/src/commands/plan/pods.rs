//! What the classes would do to the Nodes' labels, taints and addresses, and which pods would move because of that.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use metes_api::{AddOn, CloudClass, keys};
use metes_policy::{
    Classes, add_ons,
    node::{self, Node},
    placement::Placement,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, for_each, workloads},
    launch::workload::{as_add_on, pod_spec},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Effects {
    /// The Nodes on which each change would be made, such as `add the label tier=edge`.
    pub(super) node_edits: BTreeMap<String, Vec<String>>,
    /// The Nodes that each DaemonSet or add-on could no longer run on, and those that it could run on again.
    pub(super) workloads_leave: BTreeMap<String, Vec<String>>,
    pub(super) workloads_join: BTreeMap<String, Vec<String>>,
    /// The Node from which each pod would be removed.
    pub(super) moved_pods: BTreeMap<String, String>,
    #[serde(skip)]
    pub(super) warnings: Vec<String>,
}

/// Where a workload's pods may run, before and after.
struct Change {
    before: Placement,
    after: Placement,
    /// The label that would keep the workload off a Node, if it is an add-on that would be pinned.
    barred_by: Option<String>,
}

fn settled(nodes: &[Node], classes: &Classes) -> Vec<Node> {
    nodes.iter().map(|node| node.settled(&node::decide(node, classes), classes)).collect()
}

/// The workload that has made `pod`.
fn workload_of(pod: &DynamicObject) -> Option<AddOn> {
    let owner = pod.owner_references().first()?;
    let deployment =
        pod.labels().get("pod-template-hash").and_then(|hash| owner.name.strip_suffix(&format!("-{hash}")));
    let (kind, name) = deployment.map_or((&*owner.kind, &*owner.name), |name| ("Deployment", name));
    as_add_on(&json!({"kind": kind, "metadata": {"namespace": pod.namespace(), "name": name}}))
}

impl Effects {
    /// Gives `objects` the parts of their status that the controller would, and that decide the Nodes' labels.
    fn pin(
        &mut self,
        objects: &mut [CloudClass],
        classes: &Classes,
        nodes: &[Node],
        changes: &mut BTreeMap<AddOn, Change>,
    ) {
        let stamped = settled(nodes, classes);
        for object in objects {
            let Some(class) = classes.get(&object.name_any()) else { continue };
            let status = object.status.get_or_insert_default();
            status.nodes = stamped.iter().any(|node| node.labels.get(keys::OWNER) == Some(class.name.as_str())).into();
            for add_on in &class.spec.add_ons {
                let change = changes.get_mut(add_on);
                match add_ons::check(add_on, change.as_ref().map(|it| &it.after), class, classes, stamped.iter())
                    .map(|()| change)
                {
                    Ok(Some(change)) => {
                        self.warnings.extend(
                            (!class.has_pin(add_on, &change.before))
                                .then(|| format!("The pin would restart the pods of {add_on} once.")),
                        );
                        change.barred_by = Some(add_ons::label(add_on));
                        status.add_ons.push(add_on.clone());
                    }
                    outcome => self.warnings.extend(outcome.err().map(|(_, message)| message)),
                }
            }
        }
    }

    fn add_edits(&mut self, node: &Node, classes: &Classes) {
        let upkeep = node::decide(node, classes).upkeep(node, classes);
        let labels = upkeep.labels.iter().filter(|(key, _)| !key.contains(keys::STAMP_PREFIX)).map(|it| ("label", it));
        let marks =
            labels.chain(upkeep.taints.marks.iter().map(|it| ("taint", it))).map(|(kind, (key, value))| match value {
                Some(value) => format!("add the {kind} {key} with the value {value:?}"),
                None => format!("remove the {kind} {key}"),
            });
        for edit in marks.chain(upkeep.addresses.map(|_| "change the first InternalIP".into())) {
            self.node_edits.entry(edit).or_default().push(node.reference());
        }
    }

    /// `evictions` has each workload with each Node on which its pods may no longer stay.
    async fn add_pods(
        &mut self,
        cluster: &Cluster,
        evictions: &BTreeSet<(AddOn, String)>,
        nodes: &BTreeMap<&str, (&Node, &Node)>,
    ) -> Result<()> {
        let add = |pod: DynamicObject| {
            let spec = &pod.data["spec"];
            let Some((before, after)) = spec["nodeName"].as_str().and_then(|name| nodes.get(name)) else { return };
            let (placement, node) = (Placement::read(spec), after.reference());
            let is_evicted = placement.tolerates(before, "NoExecute") && !placement.tolerates(after, "NoExecute");
            if is_evicted || workload_of(&pod).is_some_and(|it| evictions.contains(&(it, node.clone()))) {
                self.moved_pods.insert(format!("pod/{}/{}", pod.namespace().unwrap_or_default(), pod.name_any()), node);
            }
        };
        let pods = Api::all_with(cluster.client.clone(), &ApiResource::erase::<Pod>(&()));
        for_each(&pods, add).await.context("cannot list the pods")
    }

    /// `objects` are the classes as they would be, and `resolve` resolves them. `given` has the workloads in the files.
    pub(super) async fn new(
        cluster: &Cluster,
        nodes: &[Node],
        mut objects: Vec<CloudClass>,
        resolve: impl Fn(&[CloudClass]) -> Classes,
        given: &[Value],
    ) -> Result<Self> {
        let (mut effects, mut changes) = (Self::default(), BTreeMap::new());
        let is_listed = |it: &AddOn| objects.iter().any(|class| class.spec.add_ons.contains(it));
        let is_given = |it: &AddOn| given.iter().filter_map(as_add_on).any(|other| other == *it);
        let is_wanted =
            |it: &Value| it["kind"] == "DaemonSet" || as_add_on(it).is_some_and(|it| is_listed(&it) || is_given(&it));
        for workload in workloads::read(cluster, is_wanted).await?.iter().chain(given) {
            let (Some(name), placement) = (as_add_on(workload), Placement::read(pod_spec(workload))) else { continue };
            let before = changes.remove(&name).map_or(placement.clone(), |live: Change| live.before);
            changes.insert(name, Change { before, after: placement, barred_by: None });
        }
        let classes = resolve(&objects);
        effects.pin(&mut objects, &classes, nodes, &mut changes);

        let classes = resolve(&objects);
        effects.warnings.extend(classes.disputes().iter().map(ToString::to_string));
        effects.warnings.extend(classes.iter().filter_map(|class| class.withholds_foreign_labels()));
        nodes.iter().for_each(|node| effects.add_edits(node, &classes));
        let next = settled(nodes, &classes);
        let mut evictions = BTreeSet::new();
        for (workload, Change { before, after, barred_by }) in &changes {
            if is_given(workload) {
                let unknown = add_ons::unknown_class(workload, after, &classes);
                effects.warnings.extend(unknown.or_else(|| add_ons::without_node(workload, after, &next)));
            }
            for (old, new) in nodes.iter().zip(&next) {
                let is_barred = barred_by.as_ref().is_some_and(|key| new.labels.get(key).is_some());
                // A new NoSchedule taint keeps new pods away, and leaves the running ones alone.
                let may_stay = after.selects(new) && after.tolerates(new, "NoExecute") && !is_barred;
                evictions.extend(
                    (before.selects(old) && before.tolerates(old, "NoExecute") && !may_stay)
                        .then(|| (workload.clone(), new.reference())),
                );
                let moves = match before.fits(old) {
                    true if !may_stay => &mut effects.workloads_leave,
                    false if may_stay && after.fits(new) => &mut effects.workloads_join,
                    _ => continue,
                };
                moves.entry(workload.to_string()).or_default().push(new.reference());
            }
        }
        if !evictions.is_empty() || nodes.iter().zip(&next).any(|(old, new)| old.taints != new.taints) {
            effects
                .add_pods(cluster, &evictions, &nodes.iter().zip(&next).map(|both| (&*both.0.name, both)).collect())
                .await?;
        }
        Ok(effects)
    }

    pub(super) fn lines(&self) -> Vec<String> {
        let on = |start: String, nodes: &Vec<String>| format!("{start} {}", metes_policy::list(nodes));
        let edits = self.node_edits.iter().map(|(edit, nodes)| on(format!("metes would {edit}:"), nodes));
        let leaves = self.workloads_leave.iter().map(|(it, nodes)| on(format!("{it} would leave"), nodes));
        let joins = self.workloads_join.iter().map(|(it, nodes)| on(format!("{it} could then also run on"), nodes));
        let pods = self.moved_pods.iter().map(|(pod, node)| format!("{pod} (on {node})"));
        let pods =
            (!self.moved_pods.is_empty()).then(|| format!("These pods would move: {}", metes_policy::list(pods)));
        edits.chain(leaves).chain(joins).chain(pods).collect()
    }
}
