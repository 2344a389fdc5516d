//! The embedded controller, which `try` and `run --hybrid-cloud` run if the cluster has no other.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease};
use kube::{Api, ResourceExt};
use metes_api::{CloudClass, keys};
use metes_client::{describe, is_held, process_identity, timed};
use metes_controller::Options;
use metes_policy::node::PENDING_WARNING;
use tokio::{sync::oneshot, task::JoinHandle};

use super::takeover::{Observation, Takeover};
use crate::{cluster::Cluster, install::deployment};

const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// A client without kube's retries. Those are silent and back off so far that Nodes would wait long after an outage.
pub(crate) fn client_without_retries(cluster: &Cluster) -> kube::Client {
    let mut config = cluster.config.clone();
    config.default_retry = false;
    metes_client::connect(config).unwrap_or_else(|_| cluster.client.clone())
}

async fn lease(client: &kube::Client) -> kube::Result<Option<Lease>> {
    timed(Api::<Lease>::namespaced(client.clone(), keys::NAMESPACE).get_opt(metes_controller::LEASE)).await
}

/// Whether some controller holds the Lease. A Lease that cannot be read is an error, not a sign that none does.
pub(crate) async fn is_running(client: &kube::Client) -> Result<bool> {
    let lease =
        lease(client).await.map_err(|error| anyhow!("cannot read the controller's Lease: {}", describe(&error)))?;
    Ok(lease.is_some_and(|lease| is_held(&lease, jiff::Timestamp::now())))
}

async fn observe(client: &kube::Client) -> Observation {
    let deployments = Api::<Deployment>::namespaced(client.clone(), keys::NAMESPACE);
    let lease = lease(client).await.map_err(|error| describe(&error));
    let deployment = timed(deployments.get_metadata_opt(deployment::NAME)).await.map_err(|error| describe(&error));
    Observation { lease, has_deployment: deployment.map(|found| found.is_some()), now: jiff::Timestamp::now() }
}

/// Returns once the embedded controller may run, and logs why it may not until then.
async fn until_allowed(client: &kube::Client, takeover: &mut Takeover) {
    let mut logged = None;
    while let Err(wait) = takeover.decide(&observe(client).await) {
        if logged.as_ref() != Some(&wait) {
            tracing::info!("this command runs no controller of its own, because {wait}");
        }
        logged = Some(wait);
        tokio::time::sleep(CHECK_PERIOD).await;
    }
}

/// Returns once the embedded controller must step down.
async fn until_forbidden(client: &kube::Client, takeover: &mut Takeover) {
    while takeover.decide(&observe(client).await).is_ok() {
        tokio::time::sleep(CHECK_PERIOD).await;
    }
}

/// A controller inside another command. It takes part in leader election only while [`Takeover`] allows that.
pub(crate) struct Embedded {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Embedded {
    /// The guard never restricts the controller's own identity, so that identity must not belong to a CCM.
    pub(crate) fn check(cluster: &Cluster, classes: &[CloudClass]) -> Result<()> {
        let class = classes.iter().find(|class| class.spec.controller.identities.contains(&cluster.user));
        if let Some(name) = class.map(ResourceExt::name_any) {
            bail!("these credentials belong to the CCM of class {name}; use an administrator's --kubeconfig");
        }
        Ok(())
    }

    pub(crate) fn start(cluster: &Cluster) -> Self {
        let (client, user) = (client_without_retries(cluster), cluster.user.clone());
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let mut takeover = Takeover::new(&process_identity());
            while !stopped.is_terminated() {
                tokio::select! {
                    () = until_allowed(&client, &mut takeover) => {}
                    _ = &mut stopped => return,
                }
                let identity = takeover.identity.clone();
                let options = Options {
                    user: user.clone(),
                    identity,
                    health: None,
                    pending_warning: PENDING_WARNING,
                    injector: std::sync::Arc::new(crate::launch::admission::Admission(None)),
                    inspector: None,
                };
                let shutdown = async {
                    tokio::select! {
                        () = until_forbidden(&client, &mut takeover) => {}
                        _ = &mut stopped => {}
                    }
                };
                metes_controller::run(client.clone(), options, shutdown).await;
            }
        });
        Self { stop, task }
    }

    /// Returns once the controller has released its Lease.
    pub(crate) async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}
