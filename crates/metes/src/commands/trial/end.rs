//! The end of a trial: its load balancers go while its CCM still runs, then all that it added.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kube::Api;
use metes_api::{ClassName, CloudClass, keys};
use metes_client::timed;
use metes_policy::{node::Node, service::Service};

use super::joiners;
use crate::{
    cluster::{
        connect::{Cluster, plain, unless_gone},
        loan::give_back,
        snapshot::list,
        wait,
    },
    install::service_account,
    supervise::session::Session,
};

/// The Services for which the trial's CCM has a load balancer to delete.
pub(super) async fn load_balancers(cluster: &Cluster, name: &ClassName) -> Result<Vec<String>> {
    let services =
        list::<Service>(Api::all(cluster.client.clone()), None).await?.into_iter().map(|service| service.facts);
    let own =
        services.filter(|it| it.stamp.as_ref().is_some_and(|stamp| stamp.owner == *name) && it.has_load_balancer());
    Ok(own.map(|service| format!("{}/{}", service.namespace, service.name)).collect())
}

/// Returns once the class is gone, and no Node names it. A controller must be running.
pub(super) async fn finish(
    cluster: &Cluster,
    name: &ClassName,
    mut session: Option<Session>,
    limit: Duration,
) -> Result<()> {
    // The lent Nodes go back even if the joiners cannot be settled.
    let joined = joiners::bequeath(cluster, name).await;
    give_back(cluster, name).await?;
    let joined = joined?;
    // A trial class that is being deleted releases its Services, and its finalizer holds it until that is done.
    let classes = Api::<CloudClass>::all(cluster.client.clone());
    unless_gone(timed(classes.delete(name.as_str(), &Default::default())).await)
        .with_context(|| format!("cannot delete class {name}"))?;
    let is_gone = async || Ok(timed(classes.get_opt(name.as_str())).await.map_err(plain)?.is_none().then_some(()));
    let has_no_ccm = async {
        if let Some(session) = &mut session {
            session.wait().await?;
        }
        match load_balancers(cluster, name).await? {
            left if left.is_empty() => std::future::pending().await,
            left => bail!(
                "only its CCM can delete the load balancers of {}, and that is not running",
                metes_policy::list(left)
            ),
        }
    };
    tokio::select! {
        gone = wait::until(limit, "the CCM to delete its load balancers", is_gone) => gone?,
        failed = has_no_ccm => return failed,
    }
    drop(session);

    service_account::revoke(cluster, name).await?;
    let (nodes, seen) = (Api::all(cluster.client.clone()), keys::rights(name));
    let unstamped = async || Ok(list::<Node>(nodes.clone(), Some(&seen)).await?.is_empty().then_some(()));
    wait::until(limit, "the controller to unstamp the Nodes", unstamped).await.context("the class is gone")?;
    joiners::report(cluster, &joined).await
}
