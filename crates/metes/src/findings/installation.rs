//! Checks the CRD, and looks for version skew.

use anyhow::Result;
use k8s_openapi::{
    api::coordination::v1::Lease, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{CustomResourceExt, ResourceExt};
use metes_api::{CloudClass, keys};
use metes_client::{heartbeat::Heartbeat, is_held};
use metes_policy::findings::Problem;

use crate::cluster::{Cluster, Diagnostics, send};

/// ValidatingAdmissionPolicy is stable from this minor version on.
const OLDEST_KUBERNETES: u32 = 30;

/// The major and minor version. Components that differ only in the patch version are compatible.
fn minor_version(version: &str) -> Vec<&str> {
    version.split('.').take(2).collect()
}

pub(super) async fn check(cluster: &Cluster, diagnostics: &Diagnostics) -> Result<Vec<Problem>> {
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
            found.push(Problem::new(object, "VersionSkew", message));
        }
    }
    if crd.metadata.deletion_timestamp.is_some() {
        let message = "The CloudClass CRD is being deleted, and every class with it. The classes keep serving what they \
                       own, but take no new objects. Do not remove their finalizers while the controller runs.";
        found.push(Problem::new(format!("crd/{}", crd.name_any()), "CRDDeleted", message));
    }
    found.extend(kubernetes_version(cluster).await?);
    Ok(found)
}

pub(crate) async fn kubernetes_version(cluster: &Cluster) -> Result<Option<Problem>> {
    let server = send(cluster.client.apiserver_version()).await?;
    let minor = server.minor.trim_end_matches('+').parse::<u32>();
    Ok((server.major == "1" && minor.is_ok_and(|minor| minor < OLDEST_KUBERNETES)).then(|| {
        let message = format!("The guard needs Kubernetes 1.{OLDEST_KUBERNETES}. Upgrade from {}.", server.git_version);
        Problem::new("kube-apiserver", "VersionSkew", message)
    }))
}
