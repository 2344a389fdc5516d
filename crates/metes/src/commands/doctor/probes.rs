//! Tests the API server's admission with dry-run writes.

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use metes_api::keys;
use metes_policy::findings::Problem;
use serde_json::json;

use crate::cluster::{Cluster, send};

const PROBE: &str = "metes-doctor-probe";

pub(super) async fn guard(cluster: &Cluster) -> Option<Problem> {
    let message = "The guard did not refuse a test request, so a CCM that bypasses its gateway can delete any Node. \
                   Start the controller, which recreates the guard's admission policies. If the controller is \
                   running, enable the ValidatingAdmissionPolicy admission plugin. (The test needs permission to \
                   create Nodes. Without that, this finding can be wrong.)";
    (!metes_controller::is_guard_in_force(&cluster.client).await)
        .then(|| Problem::new("guard", "GuardNotInForce", message))
}

/// Impersonates a kubelet and, in a dry run, registers a Node with a stamp. NodeRestriction must reject that.
pub(super) async fn node_restriction(cluster: &Cluster) -> Result<Option<Problem>> {
    let kubelet = cluster.acting_as(format!("system:node:{PROBE}"), Some(vec!["system:nodes".into()]))?;
    let node: Node = serde_json::from_value(json!({"metadata": {"name": PROBE, "labels": {keys::OWNER: "probe"}}}))?;
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let (reason, message) = match send(kubelet.all().create(&dry_run, &node)).await {
        Err(error) if error.to_string().contains(keys::OWNER) => return Ok(None),
        Err(error) => ("NotChecked", format!("Cannot check whether NodeRestriction is enabled: {error}")),
        Ok(_) => (
            "NodeRestrictionOff",
            "A kubelet can forge its Node's owner. Add NodeRestriction to --enable-admission-plugins.".into(),
        ),
    };
    Ok(Some(Problem::new("kube-apiserver", reason, message)))
}
