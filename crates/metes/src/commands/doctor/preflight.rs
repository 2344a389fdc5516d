//! Checks a cluster that has no CloudClass CRD.

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingAdmissionPolicy;
use metes_api::keys;
use metes_policy::{Classes, findings::Problem};

use super::probes;
use crate::{
    cluster::{Cluster, send},
    findings::{kubernetes_version, not_checked, read_workloads},
    install::preflight,
    launch::workload::ccms,
};

pub(super) async fn check(cluster: &Cluster) -> Result<Vec<Problem>> {
    let mut found = Vec::from_iter(kubernetes_version(cluster).await?);
    let guard = send(cluster.all::<ValidatingAdmissionPolicy>().get_metadata_opt(keys::GUARD_POLICIES[0])).await;
    if guard.is_ok_and(|guard| guard.is_some()) {
        let message = "The guard exists, but the CloudClass CRD is gone, and every class with it. No gateway serves its \
                       CCM. The Nodes and Services keep their owners, and the load balancers keep forwarding.";
        found.push(Problem::new("crd/cloudclasses.metes.dev", "CRDDeleted", message));
    }
    found.extend(probes::node_restriction(cluster).await?);
    let missing = preflight::missing(cluster, &[preflight::INSTALL, preflight::WORKLOADS]).await?;
    if !missing.is_empty() {
        let message = format!("To install metes, {:?} needs permission to {}.", cluster.user, missing.join(", "));
        found.push(Problem::new("user", "CannotInstall", message));
    }
    let none = Classes::default();
    match read_workloads(cluster, &none).await {
        Ok(workloads) => found.extend(ccms(&workloads, &none).iter().map(|ccm| {
            let message = "This CCM will need a class. `metes init --in-place` proposes one.";
            Problem::new(ccm.label(), "NoClass", message).fault_if(false)
        })),
        Err(error) => found.push(not_checked("cloudclasses", "the CCMs' workloads", &error)),
    }
    Ok(found)
}
