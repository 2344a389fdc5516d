//! `metes assign --clear`: withdraws an object's request for a class.

use anyhow::{Context, Result, ensure};
use metes_api::{ClassName, keys};
use metes_client::Slim;
use metes_policy::{
    node::{self, Node},
    service::Service,
};

use super::{
    Args, Line,
    object::{Object, write_approval},
    show,
};
use crate::cluster::{Cluster, Snapshot, assign::request};

fn without_request(service: &Service) -> Service {
    Service { labels: service.labels.with(keys::CLASS, None), approved: None, ..service.clone() }
}

fn outcome(owner: Option<&ClassName>, warning: Option<String>) -> String {
    let owner = owner.map_or("has no owner".into(), |owner| format!("belongs to {owner}"));
    format!("requests no class, and {owner}{}", warning.map(|it| format!(". {it}")).unwrap_or_default())
}

fn effect(object: &Object, snapshot: &Snapshot) -> Result<String> {
    Ok(match object {
        Object::Node(Slim { facts, .. }) => {
            let is_lent = facts.labels.get(keys::LENT_BY).is_some();
            ensure!(!is_lent, "nothing was changed, because node/{} is lent to a trial; end the trial", facts.name);
            let node = Node { labels: facts.labels.with(keys::REQUESTED_CLASS, None), ..facts.clone() };
            let decision = node::decide(&node, &snapshot.classes);
            let present = node::decide(facts, &snapshot.classes).stamp;
            ensure!(
                facts.uninitialized
                    || present.owner.is_none()
                    || (&present.owner, present.state) == (&decision.stamp.owner, decision.stamp.state),
                "nothing was changed, because only its request keeps node/{} in its CCM's view, and the Node would \
                 lose its route and its place in load balancers; remove its ignore label, or assign it to a class",
                facts.name
            );
            let warning = decision.finding(&node).if_actionable(&snapshot.classes);
            outcome(decision.stamp.owner.as_ref(), warning.map(|it| it.message))
        }
        Object::Service(Slim { facts, .. }) => {
            let service = without_request(facts);
            let decision = snapshot.decide(&service, &snapshot.classes);
            let warning = decision.finding(&service).if_actionable(&snapshot.classes);
            outcome(decision.stamp.as_ref().map(|stamp| &stamp.owner), warning.map(|it| it.message))
        }
    })
}

async fn clear(cluster: &Cluster, object: &Object) -> Result<()> {
    match object {
        Object::Node(node) => request::<Node>(&cluster.all(), &node.metadata, keys::REQUESTED_CLASS, None).await,
        Object::Service(Slim { facts, metadata }) => {
            let services = cluster.namespaced::<Slim<Service>>(&facts.namespace);
            if facts.approved.is_none() {
                return request(&services, metadata, keys::CLASS, None).await;
            }
            write_approval(&services, metadata, facts, &without_request(facts)).await
        }
    }
}

pub(super) async fn execute(cluster: &Cluster, objects: &[Object], args: &Args) -> Result<()> {
    let (snapshot, _) = Snapshot::read_if_allowed(cluster, cluster.classes().await?).await?;
    let line = |object: &Object| Ok(Line { object: object.label(), effect: effect(object, &snapshot)? });
    if show(&objects.iter().map(line).collect::<Result<Vec<_>>>()?, args)? {
        for object in objects {
            clear(cluster, object).await.with_context(|| format!("cannot clear the request of {}", object.label()))?;
        }
    }
    Ok(())
}
