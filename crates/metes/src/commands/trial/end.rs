//! Ends a trial. Its CCM first deletes its load balancers, and then metes removes the trial's objects.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use metes_api::{ClassName, CloudClass, keys};
use metes_policy::{node::Node, service::Service};

use super::joiners;
use crate::{
    cluster::{Cluster, ignore_not_found, loan::give_back, send, wait},
    install::service_account,
    supervise::Session,
};

/// The Services for which the trial's CCM has a load balancer to delete.
pub(super) async fn load_balancers(cluster: &Cluster, name: &ClassName) -> Result<Vec<String>> {
    let is_own = |it: &Service| it.stamp.as_ref().is_some_and(|stamp| stamp.owner == *name) && it.has_load_balancer();
    let own = cluster.facts().await?.into_iter().filter(is_own);
    Ok(own.map(|service| service.key()).collect())
}

/// Returns once the class is gone and no Node's stamp mentions it. A controller must be running.
pub(super) async fn finish(
    cluster: &Cluster,
    name: &ClassName,
    mut session: Option<Session>,
    limit: Duration,
) -> Result<()> {
    // Return the lent Nodes even if the handover of the new Nodes fails.
    let joined = joiners::hand_over(cluster, name).await;
    give_back(cluster, name).await?;
    let joined = joined?;
    // A terminating trial class releases its Services. Its finalizer stays until their load balancers are gone.
    let classes = cluster.all::<CloudClass>();
    let deleted = ignore_not_found(classes.delete(name.as_str(), &Default::default())).await;
    deleted.with_context(|| format!("cannot delete class {name}"))?;
    let is_gone = async || Ok(send(classes.get_opt(name.as_str())).await?.is_none().then_some(()));
    let ccm_missing = async {
        if let Some(session) = &mut session {
            session.wait().await?;
        }
        let left = load_balancers(cluster, name).await?;
        ensure!(
            left.is_empty(),
            "only the trial's CCM can delete the load balancers of {}, and it is not running",
            metes_policy::list(left)
        );
        std::future::pending().await
    };
    tokio::select! {
        gone = wait::until(limit, "the CCM to delete its load balancers", is_gone) => gone?,
        failed = ccm_missing => return failed,
    }
    drop(session);

    service_account::revoke(cluster, name).await?;
    let unstamped = async || Ok(cluster.list::<Node>(Some(&keys::rights(name))).await?.is_empty().then_some(()));
    let waited = wait::until(limit, "the controller to remove the trial from the Nodes' stamps", unstamped).await;
    waited.context("the trial's class has been deleted")?;
    joiners::report(cluster, &joined).await
}
