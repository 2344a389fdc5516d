//! The metes gateway: an API proxy that shows a cloud controller manager (CCM) only its class's objects.

mod activity;
mod call;
mod companion;
mod endpoint;
mod fence;
#[cfg(test)]
mod fuzz;
mod leader;
mod mask;
mod metrics;
mod pieces;
mod read;
mod rejection;
mod release;
mod response;
mod route;
mod server;
mod token;
mod upstream;
mod wire;
mod write;

use std::{convert::Infallible, path::Path, sync::Arc};

use kube::Config;
use metes_api::{ClassName, CloudClass};
use metes_client::{
    DeleteLock, Recorder, heartbeat,
    serving::{self, ServingState, Stopped, User},
};
use prometheus_client::registry::Registry;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{call::Shared, fence::Fence, mask::Memory};

pub use endpoint::{ACCOUNT_FILES, StartError};
pub use metes_client::serving::Serving;

/// How a gateway serves a CCM that uses the in-cluster configuration.
pub struct Sidecar {
    /// The port in the CCM's `KUBERNETES_SERVICE_PORT`.
    pub port: u16,
    /// The Leases with which the CCM may try to lead. The gateway moves that election to the class's own Lease.
    pub leases: Vec<metes_policy::controllers::LeaderLease>,
}

/// The source of a gateway's Events.
pub const COMPONENT: &str = "metes-gateway";

/// What a gateway's rights check reads of a Node, so that a test can compare that check with the guard.
#[doc(hidden)]
pub fn node_shape(node: &serde_json::Value) -> Option<metes_policy::rights::Shape> {
    let node = wire::Json::from_value(node).ok()?;
    mask::node::shape(&node, &node, &node).ok()
}

/// A running gateway. Dropping it stops it and closes its connections.
pub struct Gateway {
    state: watch::Receiver<ServingState>,
    /// What the heartbeats say about the CCM.
    pub reporter: heartbeat::Reporter,
    /// The gateway's metrics.
    pub metrics: Arc<Registry>,
    heartbeat: heartbeat::Renewer,
    tasks: JoinSet<Infallible>,
}

impl Gateway {
    /// Starts the gateway of `class`, whose name is `name`, and writes `kubeconfig` for its CCM.
    ///
    /// As a `sidecar`, the gateway also writes a ServiceAccount's three files.
    /// `user` is the API user that `config` authenticates as. The gateway responds 503 until the class is `Ready`.
    pub async fn start(
        mut config: Config,
        user: User,
        name: ClassName,
        class: &CloudClass,
        kubeconfig: &Path,
        sidecar: Option<Sidecar>,
    ) -> Result<Self, StartError> {
        serving::check_identity(&name, class, &user).map_err(|error| StartError(error.to_string()))?;
        let unusable = |error| StartError(format!("cannot use the credentials: {}", metes_client::describe(&error)));
        // Whether to retry is the CCM's decision.
        config.default_retry = false;
        let in_cluster = sidecar
            .as_ref()
            .map(|it| endpoint::InCluster { port: it.port, namespace: config.default_namespace.clone() });
        let accounts = token::Accounts::new(config.clone());
        let client = metes_client::connect(config).map_err(unusable)?;
        let endpoint = endpoint::open(kubeconfig, &name, in_cluster.as_ref()).await?;

        let (sender, state) = watch::channel(Err("the gateway is starting".into()));
        let events = Recorder::start(client.clone(), COMPONENT);
        let (metrics, registry) = metrics::Metrics::new(&name);
        let (fence, confirming) = Fence::new(client.clone(), name.clone());
        let (withdrawn, to_release) = mpsc::channel(release::QUEUE);
        let memory = Arc::new(Memory::load(endpoint.memory_file.clone()));
        let reporter = memory.reporter.clone();
        let is_companion = matches!(user, User::Companion(_));
        let shared = Arc::new(Shared {
            accounts,
            targets: Arc::default(),
            selectors: Default::default(),
            // A companion's replicas elect their leader among themselves.
            leader: sidecar.filter(|_| !is_companion).map(|it| leader::Leader::new(&name, it.leases)),
            fence,
            withdrawn,
            released: Arc::default(),
            memory: memory.clone(),
            metrics,
            lock: DeleteLock::new(client.clone(), name.clone(), events.clone()),
            events,
            watches: Default::default(),
            client: client.clone(),
            class: name.clone(),
            token: endpoint.token.clone(),
            state: state.clone(),
            scratch: endpoint::folder(kubeconfig).into(),
        });
        let mut tasks = JoinSet::new();
        let heartbeat = heartbeat::Renewer::new(client.clone(), name.clone(), &user);
        tasks.spawn(serving::follow(client.clone(), name, user, sender));
        if is_companion {
            tasks.spawn(shared.targets.clone().follow(client.clone(), state.clone()));
        }
        tasks.spawn(heartbeat.clone().run(state.clone(), reporter.clone()));
        let watched = shared.clone();
        tasks.spawn(async move { watched.watches.report(watched.memory.reporter.clone()).await });
        tasks.spawn(confirming);
        tasks.spawn(async move { memory.keep_saved().await });
        tasks.spawn(release::run(client, to_release, shared.released.clone()));
        tasks.spawn(server::serve(endpoint, shared));
        Ok(Self { state, reporter, metrics: registry.into(), heartbeat, tasks })
    }

    /// Returns once the gateway is serving and `holds` is true for the current classes.
    pub fn until<F: Fn(&Serving) -> bool>(&self, holds: F) -> impl Future<Output = Arc<Serving>> + use<F> {
        let mut state = self.state.clone();
        async move {
            let found = state.wait_for(|state| state.as_deref().is_ok_and(&holds)).await;
            match found.ok().and_then(|state| state.clone().ok()) {
                Some(serving) => serving,
                None => std::future::pending().await,
            }
        }
    }

    /// Returns once the CCM watches Services, which it does when it has started and leads.
    pub fn until_watched(&self) -> impl Future<Output = ()> + use<> {
        let mut activity = self.reporter.subscribe();
        async move { _ = activity.wait_for(|it| it.watches_services).await }
    }

    /// Returns once the class has been handed over to another, after which this gateway never serves again.
    pub fn until_handed_over(&self) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.clone();
        async move {
            if state.wait_for(|state| matches!(state, Err(Stopped::HandedOver(_)))).await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// Stops, and withdraws the heartbeat. Call this only after the CCM has exited, because moves stop waiting for it.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        self.heartbeat.resign().await;
    }

    /// Returns if a part of the gateway has crashed.
    pub async fn failed(&mut self) {
        self.tasks.join_next().await;
    }
}
