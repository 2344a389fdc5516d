//! The controllers, what they share, and which of them run.

mod backends;
mod custom;
mod describe;
mod lifecycle;
mod node;
mod route;
mod route_plan;
mod service;

use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher;
use metes_client::{heartbeat::Reporter, watch};
use metes_policy::controllers::{LIFECYCLE, NODE, ROUTE, SERVICE, Skipped, is_chosen};
use tokio::task::JoinSet;

use crate::{
    Cluster, Error, Instances, LoadBalancers, Node, NodeController, Options, Provider, Result, Routes,
    api::Api,
    cloud::{Cloud, Machines},
    events::Events,
    metrics::Metrics,
    scope::Scope,
    service::Entry,
    store::Store,
};

pub(crate) struct Runtime {
    pub(crate) cluster: Cluster,
    pub(crate) scope: Arc<Scope>,
    pub(crate) api: Api,
    pub(crate) cloud: Cloud,
    pub(crate) events: Events,
    pub(crate) metrics: Metrics,
    pub(crate) options: Options,
}

impl Runtime {
    fn nodes(&self) -> &Store<Node> {
        &self.cluster.0.nodes
    }

    fn services(&self) -> &Store<Entry> {
        &self.cluster.0.services
    }

    /// How many times the provider has asked for a refresh. A result from before the last refresh is stale.
    fn refreshes(&self) -> u64 {
        *self.cluster.0.refreshes.borrow()
    }

    /// Calls `sweep` whenever every object must be reconciled again: after a refresh, or when the classes change.
    async fn on_resync(&self, sweep: impl Fn()) {
        let mut refreshes = self.cluster.0.refreshes.subscribe();
        let Scope::Class(_, state) = &*self.scope else {
            while refreshes.changed().await.is_ok() {
                sweep();
            }
            return;
        };
        let mut state = state.clone();
        loop {
            // Compare the states, because a class's status is also updated whenever it gains a Node.
            let known = state.borrow().clone();
            tokio::select! {
                Ok(()) = refreshes.changed() => {}
                true = async { state.wait_for(|now| *now != known).await.is_ok() } => {}
                else => return,
            }
            sweep();
        }
    }
}

/// The provider's parts whose controllers run.
pub(crate) struct Controllers {
    instances: Option<Arc<dyn Instances>>,
    node: bool,
    lifecycle: bool,
    load_balancers: Option<Arc<dyn LoadBalancers>>,
    routes: Option<Arc<dyn Routes>>,
    custom: Vec<(&'static str, Arc<dyn NodeController>)>,
}

impl Controllers {
    pub(crate) fn choose(provider: &Provider, options: &Options) -> Result<Self> {
        let (given, stock) = (&options.controllers, [NODE, LIFECYCLE, SERVICE, ROUTE]);
        let custom = || provider.node_controllers.iter().map(|(name, _)| *name);
        let is_known = |name: &str| stock.concat().into_iter().chain(custom()).any(|known| known == name);
        if let Some(word) = given.iter().find(|word| *word != "*" && !is_known(word.strip_prefix('-').unwrap_or(word)))
        {
            let known = stock.iter().map(|names| names[0]).chain(custom()).collect::<Vec<_>>().join(", ");
            return Err(Error::new(format!(
                "--controllers names the unknown controller {word:?}; choose from {known}"
            )));
        }
        let mut routes = provider.routes.clone().filter(|_| options.configure_cloud_routes && is_chosen(given, &ROUTE));
        if routes.is_some() && options.cluster_cidr.is_empty() {
            // With a class, routes are off unless asked for.
            if options.class.is_none() {
                let message =
                    "the route controller needs --cluster-cidr; set it, or pass --configure-cloud-routes=false";
                return Err(Error::new(message));
            }
            tracing::info!(class = options.class(), "the route controller is off, because --cluster-cidr is not set");
            routes = None;
        }
        Ok(Self {
            instances: provider.instances.clone(),
            node: is_chosen(given, &NODE),
            lifecycle: is_chosen(given, &LIFECYCLE),
            load_balancers: provider.load_balancers.clone().filter(|_| is_chosen(given, &SERVICE)),
            routes,
            custom: provider.node_controllers.iter().filter(|(name, _)| is_chosen(given, &[name])).cloned().collect(),
        })
    }

    pub(crate) fn skipped(&self) -> Vec<Skipped> {
        let all = [
            (Skipped::Initialize, self.instances.is_none() || !self.node),
            (Skipped::Lifecycle, self.instances.is_none() || !self.lifecycle),
            (Skipped::Services, self.load_balancers.is_none()),
            (Skipped::Backends, self.load_balancers.as_ref().is_some_and(|it| !it.has_backends())),
        ];
        all.into_iter().filter_map(|(work, is_skipped)| is_skipped.then_some(work)).collect()
    }

    /// Runs the controllers for as long as it is polled. Returns only if one of them has crashed.
    pub(crate) async fn run(self, runtime: Arc<Runtime>, reporter: Reporter) -> Error {
        let mut tasks = JoinSet::new();
        runtime.metrics.leader.set(1);
        let shared = runtime.clone();
        tasks.spawn(async move {
            let config = watcher::Config { label_selector: shared.scope.selector(), ..Default::default() };
            let events = watch(kube::Api::all(shared.cluster.client()), config);
            let events = events.filter_map(|event| std::future::ready(shared.api.in_view(event)));
            let read = |node| {
                let seen = shared.api.read_node(node);
                reporter.has_sent_nodes(&seen.version);
                seen
            };
            let report = async {
                shared.nodes().listed().await;
                reporter.update(|activity| activity.is_serving = true);
            };
            tokio::join!(shared.nodes().follow(events, read), report);
        });
        if let Some(load_balancers) = self.load_balancers {
            let shared = runtime.clone();
            tasks.spawn(async move {
                let events = watch(kube::Api::all(shared.cluster.client()), watcher::Config::default());
                shared.services().follow(events, |service| shared.api.read_service(service)).await;
            });
            tasks.spawn(service::run(runtime.clone(), load_balancers));
        }
        if let Some(instances) = self.instances {
            let machines = Arc::new(Machines::new(runtime.cloud.clone(), instances));
            if self.node {
                tasks.spawn(node::run(runtime.clone(), machines.clone()));
            }
            if self.lifecycle {
                tasks.spawn(lifecycle::run(runtime.clone(), machines));
            }
        }
        if let Some(routes) = self.routes {
            tasks.spawn(route::run(runtime.clone(), routes));
        }
        for (name, controller) in self.custom {
            tasks.spawn(custom::run(runtime.clone(), name, controller));
        }
        tracing::info!(class = runtime.options.class(), "the controllers have started");
        tasks.join_next().await;
        Error::new("a controller has crashed")
    }
}
