//! Checks the API server's configuration, and looks for version skew.

use anyhow::Result;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{CustomResourceExt, ResourceExt, api::PostParams};
use metes_api::{CloudClass, keys};
use metes_client::{heartbeat::Heartbeat, is_held};
use serde_json::json;

use crate::{
    cluster::{Cluster, Diagnostics, send},
    report::Finding,
};

/// ValidatingAdmissionPolicy is stable from this minor version on.
const OLDEST_KUBERNETES: u32 = 30;
const PROBE: &str = "metes-doctor-probe";

pub(super) async fn guard(cluster: &Cluster) -> Option<Finding> {
    let message = "The guard did not refuse a test request, so a CCM that bypasses its gateway can delete any Node. \
                   Start the controller, which recreates the guard's admission policies. If the controller is \
                   running, enable the ValidatingAdmissionPolicy admission plugin. (The test needs permission to \
                   create Nodes. Without that, this finding can be wrong.)";
    (!metes_controller::is_guard_in_force(&cluster.client).await)
        .then(|| Finding::new("guard", "GuardNotInForce", message))
}

/// Impersonates a kubelet and, in a dry run, registers a Node with a stamp. NodeRestriction must reject that.
pub(super) async fn node_restriction(cluster: &Cluster) -> Result<Option<Finding>> {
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
    Ok(Some(Finding::new("kube-apiserver", reason, message)))
}

/// The major and minor version. Components that differ only in the patch version are compatible.
fn minor_version(version: &str) -> Vec<&str> {
    version.split('.').take(2).collect()
}

pub(super) async fn skew(cluster: &Cluster, diagnostics: &Diagnostics) -> Result<Vec<Finding>> {
    let own = env!("CARGO_PKG_VERSION");
    let crd = send(cluster.all::<CustomResourceDefinition>().get_metadata(CloudClass::crd_name())).await?;
    let now = jiff::Timestamp::now();
    let is_live = |lease: &&Lease| match lease.labels().get(keys::HEARTBEAT.0).is_some_and(|it| it == keys::HEARTBEAT.1)
    {
        true => Heartbeat::read(lease).fresh(now).is_some(),
        false => is_held(lease, now),
    };
    let live = diagnostics.leases.iter().filter(is_live);
    let parts = live.map(|lease| (format!("lease/{}", lease.name_any()), lease.annotations()));
    let mut found = Vec::new();
    for (object, annotations) in std::iter::once((format!("crd/{}", crd.name_any()), crd.annotations())).chain(parts) {
        if let Some(version) = annotations.get(keys::VERSION).filter(|it| minor_version(it) != minor_version(own)) {
            let message = format!(
                "This object was written by metes {version:?}, but this command is version {own}. To upgrade, first \
                 run metes install, and then update each gateway's image."
            );
            found.push(Finding::new(object, "VersionSkew", message));
        }
    }
    let server = send(cluster.client.apiserver_version()).await?;
    let minor = server.minor.trim_end_matches('+').parse::<u32>();
    if server.major == "1" && minor.is_ok_and(|minor| minor < OLDEST_KUBERNETES) {
        let message = format!("The guard needs Kubernetes 1.{OLDEST_KUBERNETES}. Upgrade from {}.", server.git_version);
        found.push(Finding::new("kube-apiserver", "VersionSkew", message));
    }
    Ok(found)
}
