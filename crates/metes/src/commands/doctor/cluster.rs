//! What is wrong in the API server's set-up, or between versions.

use anyhow::Result;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, CustomResourceExt, ResourceExt, api::PostParams};
use metes_api::{CloudClass, keys};
use metes_client::{describe, heartbeat::Heartbeat, is_held, timed};
use serde_json::json;

use crate::{
    cluster::{
        background::Background,
        connect::{Cluster, plain},
    },
    report::findings::Finding,
};

/// ValidatingAdmissionPolicy is stable from this minor version on.
const OLDEST_KUBERNETES: u32 = 30;
const PROBE: &str = "metes-doctor-probe";

pub(super) async fn guard(cluster: &Cluster) -> Option<Finding> {
    let message = "It is not in force, so a CCM that goes round its gateway can delete any Node. Start the controller, which puts it \
                   back; if one runs, enable the ValidatingAdmissionPolicy admission plugin. This check needs the right to create Nodes.";
    (!metes_controller::is_guard_in_force(&cluster.client).await)
        .then(|| Finding::new("guard", "GuardNotInForce", message))
}

/// Has a made-up kubelet register with a stamp, in a dry run.
pub(super) async fn node_restriction(cluster: &Cluster) -> Result<Option<Finding>> {
    let mut config = cluster.config.clone();
    (config.auth_info.impersonate, config.auth_info.impersonate_groups) =
        (Some(format!("system:node:{PROBE}")), Some(vec!["system:nodes".into()]));
    let node: Node = serde_json::from_value(json!({"metadata": {"name": PROBE, "labels": {keys::OWNER: "probe"}}}))?;
    let (nodes, dry_run) = (
        Api::<Node>::all(Client::try_from(config).map_err(plain)?),
        PostParams { dry_run: true, ..PostParams::default() },
    );
    Ok(match timed(nodes.create(&dry_run, &node)).await.map_err(|error| describe(&error)) {
        Err(refusal) if refusal.contains(keys::OWNER) => None,
        Err(other) => Some(Finding::new(
            "kube-apiserver",
            "NotChecked",
            format!("Whether NodeRestriction is on could not be seen: {other}"),
        )),
        Ok(_) => {
            let message = "A kubelet can write its own stamp. Add NodeRestriction to --enable-admission-plugins.";
            Some(Finding::new("kube-apiserver", "NodeRestrictionOff", message))
        }
    })
}

/// The major and minor version, within which the parts of metes are alike.
fn series(version: &str) -> Vec<&str> {
    version.split('.').take(2).collect()
}

pub(super) async fn skew(cluster: &Cluster, background: &Background) -> Result<Vec<Finding>> {
    let own = env!("CARGO_PKG_VERSION");
    let crd = timed(Api::<CustomResourceDefinition>::all(cluster.client.clone()).get_metadata(CloudClass::crd_name()))
        .await
        .map_err(plain)?;
    let now = jiff::Timestamp::now();
    let is_live = |lease: &&Lease| match lease.labels().get(keys::HEARTBEAT.0).is_some_and(|it| it == keys::HEARTBEAT.1)
    {
        true => Heartbeat::read(lease).fresh(now).is_some(),
        false => is_held(lease, now),
    };
    let parts = background
        .leases
        .iter()
        .filter(is_live)
        .map(|lease| (format!("lease/{}", lease.name_any()), lease.annotations()));
    let mut found = Vec::new();
    for (object, annotations) in std::iter::once((format!("crd/{}", crd.name_any()), crd.annotations())).chain(parts) {
        if let Some(version) = annotations.get(keys::VERSION).filter(|version| series(version) != series(own)) {
            let message = format!(
                "It is of metes {version:?}, and this is {own}. Upgrade in this order: metes install, then each gateway's image."
            );
            found.push(Finding::new(object, "VersionSkew", message));
        }
    }
    let server = timed(cluster.client.apiserver_version()).await.map_err(plain)?;
    if server.major == "1"
        && server.minor.trim_end_matches('+').parse().is_ok_and(|minor: u32| minor < OLDEST_KUBERNETES)
    {
        let message =
            format!("It is {}, and the guard needs 1.{OLDEST_KUBERNETES}. Upgrade Kubernetes.", server.git_version);
        found.push(Finding::new("kube-apiserver", "VersionSkew", message));
    }
    Ok(found)
}
