//! The provider's handle on its cluster.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use kube::Client;
use tokio::sync::watch;

use crate::{Node, Options, service::Entry, store::Store};

/// The cluster that a provider serves. Clones are cheap.
#[derive(Clone)]
pub struct Cluster(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    client: Client,
    name: String,
    cloud_config: Option<PathBuf>,
    pub(crate) nodes: Store<Node>,
    pub(crate) services: Store<Entry>,
    /// Counts the calls of [`Cluster::refresh`].
    pub(crate) refreshes: watch::Sender<u64>,
}

impl Cluster {
    pub(crate) fn new(client: Client, options: &Options) -> Self {
        Self(Arc::new(Shared {
            client,
            name: options.cluster_name.clone(),
            cloud_config: options.cloud_config.clone(),
            nodes: Store::default(),
            services: Store::default(),
            refreshes: watch::Sender::new(0),
        }))
    }

    /// The value of `--cluster-name`. Use it to tell this cluster's load balancers and routes from other clusters'.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The value of `--cloud-config`.
    pub fn cloud_config(&self) -> Option<&Path> {
        self.0.cloud_config.as_deref()
    }

    /// A client with the CCM's credentials, for kinds other than Nodes and Services. It is not limited to the class.
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// Reconciles every Node and Service with the provider again, for example after its configuration has changed.
    pub fn refresh(&self) {
        self.0.refreshes.send_modify(|count| *count += 1);
    }

    /// Every load balancer address in the cluster, whichever controller assigned it, with its Service's UID. The list
    /// is complete during every call to [`LoadBalancers`](crate::LoadBalancers).
    pub fn load_balancer_addresses(&self) -> Vec<(IpAddr, Arc<str>)> {
        let mut all = Vec::new();
        self.0.services.visit(|_, entry| all.extend(entry.addresses.iter().map(|ip| (*ip, entry.uid.clone()))));
        all
    }
}
