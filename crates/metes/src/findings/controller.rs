//! Checks whether the controller runs, and where. The controller can add admission policies and delete role bindings, and
//! whoever controls its Node can read its token.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use metes_api::keys;
use metes_policy::{
    Classes,
    findings::Problem,
    node::{self, Node, PENDING_WARNING},
};

use super::not_checked;
use crate::{
    cluster::{Cluster, Diagnostics, Snapshot, send},
    install::{deployment, placement::CONTROL_PLANE},
};

/// Why metes does not trust `node`, as a phrase that follows "which".
fn distrust(node: &Node, classes: &Classes) -> Option<&'static str> {
    // A control-plane Node already holds stronger credentials than the controller's.
    if node.labels.get(CONTROL_PLANE).is_some() {
        return None;
    }
    let decision = node::decide(node, classes);
    if node.attested().is_none() && node.labels.get(keys::ATTESTATION_REFUSED).is_some() {
        Some("presented evidence that was refused")
    } else if decision.lacks_evidence() {
        Some("does not meet its class's minimumEvidence")
    } else if node.uninitialized {
        Some("no CCM has initialized")
    } else if decision.stamp.owner.is_none() && classes.iter().any(|class| !class.trial) {
        Some("no class owns")
    } else {
        None
    }
}

fn of_pod(pod: &Pod, snapshot: &Snapshot) -> Option<Problem> {
    let object = format!("pod/{}/{}", keys::NAMESPACE, pod.name_any());
    let Some(name) = pod.spec.as_ref()?.node_name.as_deref() else {
        let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
        let refusal = conditions.find(|it| it.reason.as_deref() == Some("Unschedulable"))?;
        let message = format!(
            "No Node can run this replica of the controller. On the host's network, each replica needs its own Node. \
             Lower the number of replicas, or change the node selector or tolerations. The scheduler says: {}",
            refusal.message.as_deref().unwrap_or_default()
        );
        return Some(Problem::new(object, "ControllerUnschedulable", message));
    };
    let why = distrust(snapshot.nodes.iter().find(|node| &*node.name == name)?, &snapshot.classes)?;
    let message = format!(
        "The controller runs on Node {name}, which {why}. Whoever controls that Node can use the controller's \
         permissions. Run `metes explain node/{name}`, or keep the controller on Nodes that you trust with `metes \
         install --node-selector` or the chart's nodeSelector."
    );
    Some(Problem::new(object, "ControllerOnUntrustedNode", message))
}

/// Whether the pod is stopping or has just been created, as in a rollout.
fn is_being_replaced(pod: &Pod, now: Timestamp) -> bool {
    let changed = pod.metadata.deletion_timestamp.as_ref().or(pod.metadata.creation_timestamp.as_ref());
    let mut containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    changed.is_some_and(|at| now.duration_since(at.0).unsigned_abs() < PENDING_WARNING)
        && containers.all(|container| container.restart_count == 0)
}

pub(super) async fn check(cluster: &Cluster, snapshot: &Snapshot, diagnostics: &Diagnostics) -> Vec<Problem> {
    let has_ended =
        |pod: &Pod| matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"));
    let listed = send(cluster.namespaced::<Pod>(keys::NAMESPACE).list(&deployment::pods())).await;
    let (pods, now) = (Vec::from_iter(listed.iter().flatten().filter(|pod| !has_ended(pod))), Timestamp::now());
    let mut found = Vec::new();
    if !diagnostics.has_controller(now) {
        let message = "No controller is running, so new Nodes and Services get no owner, and the classes' conditions \
                       are out of date. Check `kubectl get pods -n metes-system`, or run `metes controller`.";
        let is_rollout = pods.iter().any(|pod| is_being_replaced(pod, now));
        found.push(Problem::new("controller", "NotRunning", message).fault_if(!is_rollout));
    }
    found.extend(pods.iter().filter_map(|pod| of_pod(pod, snapshot)));
    found.extend(listed.as_ref().err().map(|error| not_checked("controller", "where the controller runs", error)));
    found
}

#[cfg(test)]
mod tests {
    use metes_api::CloudClass;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_node_is_trusted_if_it_is_in_the_control_plane_or_a_class_has_accepted_it() {
        let classes = |evidence: &str| {
            let nodes = json!({"providerIDs": ["a://*"], "minimumEvidence": evidence});
            let class =
                json!({"metadata": {"name": "a"}, "spec": {"controller": {"identities": ["u"]}, "nodes": nodes}});
            Classes::new(&[serde_json::from_value::<CloudClass>(class).unwrap()], None)
        };
        let node = |id: &str, labels: &[(&str, &str)]| Node {
            uid: "uid".into(),
            provider_id: Some(id.into()),
            labels: labels.iter().copied().collect(),
            ..Node::default()
        };
        let rights = format!("{}a", keys::RIGHTS_PREFIX);
        let owned = [(keys::STATE, "Owned"), (keys::OWNER, "a"), (&rights, "All")];
        let attested = [(keys::ATTESTED_CLASS, "a"), (keys::ATTESTED_UID, "uid")];
        for (node, evidence, is_trusted) in [
            (node("a://1", &[]), "SelfReported", true),
            (node("a://1", &[]), "Attested", false),
            (node("a://1", &owned), "Attested", false),
            (node("a://1", &attested), "Attested", true),
            (node("a://1", &[(keys::ATTESTATION_REFUSED, "Expired")]), "SelfReported", false),
            (Node { uninitialized: true, ..node("a://1", &[]) }, "SelfReported", false),
            (node("b://1", &[]), "SelfReported", false),
            (node("a://1", &[(keys::IGNORE, "true")]), "SelfReported", false),
            (Node { uninitialized: true, ..node("b://1", &[(CONTROL_PLANE, "")]) }, "Attested", true),
        ] {
            assert_eq!(distrust(&node, &classes(evidence)).is_none(), is_trusted, "{evidence}: {node:?}");
        }
        assert_eq!(distrust(&node("b://1", &[]), &Classes::new(&[], None)), None, "no class exists yet");
    }
}
