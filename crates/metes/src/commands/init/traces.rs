//! What a CCM without a visible workload leaves in the cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::ClusterRoleBinding};
use kube::{ResourceExt, api::ListParams};
use metes_client::{code, timed};

use crate::cluster::{Cluster, api_error, send};

pub(super) struct Traces {
    /// The names of the Leases that look like a CCM's.
    pub(super) leases: Vec<String>,
    /// The users that ClusterRoleBindings name. Empty if the caller may not list those.
    pub(super) bound_users: BTreeSet<String>,
}

impl Traces {
    pub(super) async fn read(cluster: &Cluster) -> Result<Self> {
        let all = ListParams::default();
        let leases = send(cluster.namespaced::<Lease>("kube-system").list_metadata(&all)).await?;
        let is_ccm_lease = |name: &String| name.contains("cloud-controller") || name == "ccm";
        let bindings = match timed(cluster.all::<ClusterRoleBinding>().list(&all)).await {
            Err(error) if code(&error) == Some(403) => Vec::new(),
            listed => listed.map_err(api_error).context("cannot list the ClusterRoleBindings")?.items,
        };
        let subjects = bindings.into_iter().flat_map(|binding| binding.subjects.unwrap_or_default());
        Ok(Self {
            leases: leases.iter().map(ResourceExt::name_any).filter(is_ccm_lease).collect(),
            bound_users: subjects.filter(|subject| subject.kind == "User").map(|subject| subject.name).collect(),
        })
    }
}
