//! The metes gateway: an API proxy that shows a cloud controller manager only what is its own.

mod call;
mod connect;
mod endpoint;
mod fence;
#[cfg(test)]
mod fuzz;
mod mask;
mod metrics;
mod read;
mod refusal;
mod release;
mod route;
mod token;
mod upstream;
mod wire;
mod write;

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use kube::Config;
use metes_api::{ClassName, CloudClass};
pub use metes_client::standing::Serving;
use metes_client::{DeleteLock, Recorder, heartbeat, standing};
use prometheus_client::registry::Registry;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::{call::Shared, endpoint::Endpoint, fence::Fence, mask::Memory, standing::Standing};

/// The source of a gateway's Events.
pub const COMPONENT: &str = "metes-gateway";

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Bounds what one connection buffers, whether its reader is slow or its writer fast.
const CONNECTION_BUFFER: usize = 128 << 10;

/// Why a gateway does not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The class is not for these credentials.
    #[error(transparent)]
    Misfit(#[from] standing::Misfit),
    /// The kubeconfig, or what it describes, could not be made.
    #[error("cannot write the CCM's kubeconfig to {}: {cause}; name a new file in a writable folder", path.display())]
    Kubeconfig {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: std::io::Error,
    },
    /// The port of the gateway's earlier run stays taken.
    #[error(
        "cannot listen on 127.0.0.1:{port}, the only port that a running CCM knows: {cause}. Stop the process that uses \
         that port. Or delete {} and restart both the gateway and the CCM; in a pod, delete the pod",
        state.display()
    )]
    Port {
        /// The port.
        port: u16,
        /// The file that holds the port.
        state: PathBuf,
        /// What went wrong.
        cause: std::io::Error,
    },
    /// The connection settings are unusable.
    #[error("cannot use the credentials: {}", metes_client::describe(.0))]
    Client(Box<kube::Error>),
}

/// A running gateway. It stops, and closes its connections, when it is dropped.
pub struct Gateway {
    standing: watch::Receiver<Standing>,
    is_watching: watch::Receiver<bool>,
    registry: Arc<Registry>,
    tasks: JoinSet<Infallible>,
}

impl Gateway {
    /// Starts the gateway of `class`, whose name is `name`, and writes `kubeconfig` for its CCM.
    ///
    /// `user` is who the API server takes `config` for. The gateway answers 503 until the class is `Ready`.
    pub async fn start(
        config: Config,
        user: String,
        name: ClassName,
        class: &CloudClass,
        kubeconfig: &Path,
    ) -> Result<Self, StartError> {
        standing::check_identity(&name, class, &user)?;
        let client = connect::client(config).map_err(|error| StartError::Client(Box::new(error)))?;
        let endpoint = endpoint::open(kubeconfig, &name).await?;

        let (sender, standing) = watch::channel(Err("the gateway is starting".into()));
        let (watching, is_watching) = watch::channel(false);
        let events = Recorder::start(client.clone(), COMPONENT);
        let (metrics, registry) = metrics::Metrics::new(&name);
        let (fence, confirming) = Fence::new(client.clone(), name.clone());
        let (withdrawn, to_release) = mpsc::channel(release::QUEUE);
        let memory = Arc::new(Memory::load(endpoint.memory_file.clone()));
        let shared = Shared {
            fence,
            withdrawn,
            released: Arc::default(),
            memory: memory.clone(),
            metrics,
            lock: DeleteLock::new(client.clone(), name.clone(), events.clone()),
            events,
            watching,
            client: client.clone(),
            class: name.clone(),
            token: endpoint.token.clone(),
            standing: standing.clone(),
            scratch: endpoint::folder(kubeconfig).into(),
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(standing::follow(client.clone(), name.clone(), user, sender));
        tasks.spawn(heartbeat::beat(client.clone(), name, standing.clone(), is_watching.clone()));
        tasks.spawn(confirming);
        tasks.spawn(async move { memory.keep_saved().await });
        tasks.spawn(release::run(client, to_release, shared.released.clone()));
        tasks.spawn(serve(endpoint, Arc::new(shared)));
        Ok(Self { standing, is_watching, registry: registry.into(), tasks })
    }

    /// Returns once the gateway serves, and `holds` for the classes as they then are.
    pub fn until<F: Fn(&Serving) -> bool>(&self, holds: F) -> impl Future<Output = Arc<Serving>> + use<F> {
        let mut standing = self.standing.clone();
        async move {
            let found = standing.wait_for(|standing| standing.as_deref().is_ok_and(&holds)).await;
            match found.ok().and_then(|standing| standing.clone().ok()) {
                Some(serving) => serving,
                None => std::future::pending().await,
            }
        }
    }

    /// Returns once the CCM watches Services, which it does when it has started and leads.
    pub fn until_watched(&self) -> impl Future<Output = ()> + use<> {
        let mut is_watching = self.is_watching.clone();
        async move { _ = is_watching.wait_for(|watching| *watching).await }
    }

    /// Its metrics.
    pub fn metrics(&self) -> Arc<Registry> {
        self.registry.clone()
    }

    /// Returns if a part of the gateway has crashed.
    pub async fn failed(&mut self) {
        self.tasks.join_next().await;
    }
}

async fn serve(endpoint: Endpoint, shared: Arc<Shared>) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        let stream = match endpoint.listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("a connection could not be accepted: {error}");
                tokio::time::sleep(metes_client::backoff(0)).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        let (tls, shared) = (endpoint.tls.clone(), shared.clone());
        connections.spawn(async move {
            stream.set_nodelay(true)?;
            let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
            let answer = service_fn(|request| async { Ok::<_, Infallible>(call::answer(&shared, request).await) });
            let mut server = http1::Builder::new();
            server.max_buf_size(CONNECTION_BUFFER).serve_connection(TokioIo::new(stream), answer).await?;
            Ok::<(), upstream::BoxError>(())
        });
    }
}
