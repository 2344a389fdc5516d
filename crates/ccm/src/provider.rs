//! What a provider implements.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use futures::future::try_join_all;
use ipnet::IpNet;
use prometheus_client::registry::Registry;

use crate::{Address, LoadBalancerIngress, Node, Result, Service};

/// The state of a Node's machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existence {
    /// The machine is running.
    Running,
    /// The machine exists but is shut down. Its Node gets the shutdown taint.
    Stopped,
    /// The machine belonged to this cloud and no longer exists. This is the only answer that deletes a Node.
    Gone,
    /// This cloud cannot tell, for example because the providerID is another vendor's. The Node is left alone.
    NotMine,
}

/// What a cloud knows of a machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Machine {
    /// The providerID to set on a Node that has none yet.
    pub provider_id: String,
    /// For `node.kubernetes.io/instance-type`.
    pub instance_type: Option<String>,
    /// For `topology.kubernetes.io/region`.
    pub region: Option<String>,
    /// For `topology.kubernetes.io/zone`.
    pub zone: Option<String>,
    /// The addresses, with the preferred one of each type first. If empty, the Node keeps its current addresses.
    pub addresses: Vec<Address>,
    /// Extra labels. [Reserved](crate::is_reserved_label) keys are skipped, and the Node's existing values are kept.
    pub labels: BTreeMap<String, String>,
    /// Whether all these labels overwrite the Node's values, and keep doing so after the Node is initialized.
    pub keeps_labels: bool,
    /// Taints that the Node has before it becomes schedulable. A taint that is dropped from this list is removed from
    /// the Node, unless somebody else set it. Keys that Kubernetes or metes uses are skipped.
    pub taints: Vec<crate::Taint>,
}

impl Machine {
    /// Creates a machine with only a providerID.
    pub fn new(provider_id: impl Into<String>) -> Self {
        Self { provider_id: provider_id.into(), ..Self::default() }
    }
}

/// Machines, for the node and node lifecycle controllers.
#[async_trait]
pub trait Instances: Send + Sync + 'static {
    /// Finds the Node's machine by its providerID, or else by its name. Returns `None` if this cloud has none.
    async fn describe(&self, node: &Node) -> Result<Option<Machine>>;

    /// Called every `--node-monitor-period` for each Node that is not Ready. If in doubt, fail or return `NotMine`.
    async fn existence(&self, node: &Node) -> Result<Existence>;

    /// If this is above 1, the runtime batches up to this many Nodes and calls the two methods below instead.
    fn batch_size(&self) -> usize {
        1
    }

    /// The machines of several Nodes, by Node name. Omit a Node whose machine is not in this cloud.
    async fn describe_all(&self, nodes: &[Arc<Node>]) -> Result<HashMap<String, Machine>> {
        let machines = try_join_all(nodes.iter().map(|node| self.describe(node))).await?;
        Ok(nodes.iter().zip(machines).filter_map(|(node, machine)| Some((node.name.clone(), machine?))).collect())
    }

    /// The existence of several Nodes' machines, by Node name. An omitted Node counts as `NotMine`.
    async fn existence_of_all(&self, nodes: &[Arc<Node>]) -> Result<HashMap<String, Existence>> {
        let answers = try_join_all(nodes.iter().map(|node| self.existence(node))).await?;
        Ok(nodes.iter().map(|node| node.name.clone()).zip(answers).collect())
    }
}

/// What to record on a Service about its load balancer.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Balancer {
    /// For `status.loadBalancer.ingress`.
    pub ingress: Vec<LoadBalancerIngress>,
    /// Annotations to set, or with `None` to remove, in the same write.
    pub annotations: BTreeMap<String, Option<String>>,
}

impl Balancer {
    /// Creates a load balancer status with these IP addresses.
    pub fn at(addresses: impl IntoIterator<Item = IpAddr>) -> Self {
        let ingress = |ip: IpAddr| LoadBalancerIngress { ip: Some(ip.to_string()), ..Default::default() };
        Self { ingress: addresses.into_iter().map(ingress).collect(), ..Self::default() }
    }
}

/// Load balancers, for the service controller. Name each after its Service's UID, because names can be reused.
#[async_trait]
pub trait LoadBalancers: Send + Sync + 'static {
    /// Creates or updates the load balancer. The Service already has the cleanup finalizer.
    async fn ensure(&self, service: &Service, backends: &[Arc<Node>]) -> Result<Balancer>;

    /// Called in place of [`Self::ensure`] when only the backends have changed.
    async fn update(&self, service: &Service, backends: &[Arc<Node>]) -> Result<()> {
        self.ensure(service, backends).await.map(drop)
    }

    /// Deletes the load balancer, and succeeds if there is none. The Service's type may have changed by now.
    async fn delete(&self, service: &Service) -> Result<()>;

    /// The keys of the annotations to remove from the Service once its load balancer is deleted.
    fn leftovers(&self, _service: &Service) -> Vec<String> {
        Vec::new()
    }

    /// Return false if the provider only assigns addresses. Calls then get no backends, and Node changes cause none.
    fn has_backends(&self) -> bool {
        true
    }
}

/// An entry of a route table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The cloud's ID for the route, if it needs one to delete the route.
    pub id: String,
    /// The destination range.
    pub destination: IpNet,
    /// The name of the target Node. `None` if the route has no target, or only its next hop is known.
    pub node: Option<String>,
    /// The target address, if the cloud routes by address. The route is replaced when the Node loses that address.
    pub next_hop: Option<IpAddr>,
}

impl Route {
    /// Creates a route with no ID and no next hop.
    pub fn new(destination: IpNet, node: Option<String>) -> Self {
        Self { id: String::new(), destination, node, next_hop: None }
    }
}

/// A route table, for the route controller.
#[async_trait]
pub trait Routes: Send + Sync + 'static {
    /// All of this cluster's routes. Those within `--cluster-cidr` that belong to no Node are deleted.
    async fn list(&self) -> Result<Vec<Route>>;

    /// Creates a route from one of the Node's pod CIDRs to the Node.
    async fn create(&self, destination: IpNet, node: &Node) -> Result<()>;

    /// Deletes a route that [`Self::list`] returned, and succeeds if it no longer exists.
    async fn delete(&self, route: &Route) -> Result<()>;
}

/// What a [`NodeController`] wants changed. Only what differs is written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeChange {
    /// Annotations to set, or with `None` to remove.
    pub annotations: BTreeMap<String, Option<String>>,
    /// Labels to set, or with `None` to remove. A class that only observes a Node may not change its labels.
    pub labels: BTreeMap<String, Option<String>>,
    /// The reason and message of a warning Event.
    pub warning: Option<(&'static str, String)>,
}

/// A provider's own controller, which runs for each Node independently of the other controllers.
#[async_trait]
pub trait NodeController: Send + Sync + 'static {
    /// Called for every Node in view, including observed and uninitialized ones: when the Node appears or changes,
    /// after [`Cluster::refresh`](crate::Cluster::refresh), and every `--node-status-update-frequency`.
    async fn reconcile(&self, node: &Node) -> Result<NodeChange>;
}

pub(crate) type OwnsId = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// The features that a cloud supports. A controller runs only if its feature is set.
#[derive(Default)]
#[must_use]
pub struct Provider {
    pub(crate) instances: Option<Arc<dyn Instances>>,
    pub(crate) load_balancers: Option<Arc<dyn LoadBalancers>>,
    pub(crate) routes: Option<Arc<dyn Routes>>,
    pub(crate) node_controllers: Vec<(&'static str, Arc<dyn NodeController>)>,
    pub(crate) owns_id: Option<OwnsId>,
    pub(crate) registry: Registry,
}

impl Provider {
    /// Creates a provider with no features.
    pub fn new() -> Self {
        Self::default()
    }

    /// Enables the node and node lifecycle controllers.
    pub fn instances(self, instances: impl Instances) -> Self {
        Self { instances: Some(Arc::new(instances)), ..self }
    }

    /// Enables the service controller.
    pub fn load_balancers(self, load_balancers: impl LoadBalancers) -> Self {
        Self { load_balancers: Some(Arc::new(load_balancers)), ..self }
    }

    /// Enables the route controller.
    pub fn routes(self, routes: impl Routes) -> Self {
        Self { routes: Some(Arc::new(routes)), ..self }
    }

    /// Adds the provider's own controller, which `--controllers` refers to as `name`.
    pub fn node_controller(mut self, name: &'static str, controller: impl NodeController) -> Self {
        self.node_controllers.push((name, Arc::new(controller)));
        self
    }

    /// Sets which providerIDs are this provider's under `--hybrid-cloud`. By default, those that start with `NAME://`.
    pub fn provider_ids(self, is_own: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { owns_id: Some(Arc::new(is_own)), ..self }
    }

    /// The registry for the provider's own metrics.
    pub fn metrics(&mut self) -> &mut Registry {
        &mut self.registry
    }
}
