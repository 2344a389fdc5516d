//! The objects that `assign` acts on.

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api,
    api::{ObjectMeta, Patch},
};
use metes_api::{ClassName, keys};
use metes_client::{Slim, as_manager};
use metes_policy::{
    node::{self, Node},
    service::{Role, Service},
};
use serde_json::json;

use super::{Args, forecast};
use crate::cluster::{
    Cluster, Snapshot,
    assign::{MANAGER, request},
    list, send,
    target::{self, Target},
};

pub(super) enum Object {
    Node(Slim<Node>),
    Service(Slim<Service>),
}

/// The objects that `words` and the flags select.
pub(super) async fn select(cluster: &Cluster, words: &[String], args: &Args) -> Result<Vec<Object>> {
    let selects = args.selector.is_some() || args.from.is_some();
    let namespace = args.namespace.as_deref().unwrap_or(&cluster.config.default_namespace);
    let targets = match words {
        [] if args.from.is_some() && args.namespace.is_some() => vec![Target::Services],
        [] if args.from.is_some() => vec![Target::Nodes, Target::Services],
        [] => bail!("name the objects, then the class: metes assign node/NAME CLASS"),
        _ => target::parse(words, namespace, selects)?,
    };
    let has_kind = targets.iter().any(|target| matches!(target, Target::Nodes | Target::Services));
    ensure!(has_kind == selects, "use --selector or --from together with `nodes` or `services`");
    let mut objects = Vec::new();
    for target in &targets {
        objects.extend(read(cluster, target, args).await?);
    }
    objects.retain(|object| args.from.is_none() || object.owner() == args.from);
    match &args.from {
        Some(from) => ensure!(!objects.is_empty(), "class {from} owns no such Node or Service"),
        None => ensure!(!objects.is_empty(), "no Node or LoadBalancer Service matches the selector"),
    }
    Ok(objects)
}

async fn read(cluster: &Cluster, target: &Target, args: &Args) -> Result<Vec<Object>> {
    let selector = args.selector.as_deref();
    Ok(match target {
        Target::Node(name) => vec![Object::Node(send(cluster.all().get(name)).await?)],
        Target::Service { namespace, name } => {
            vec![Object::Service(send(cluster.namespaced(namespace).get(name)).await?)]
        }
        Target::Class(_) => bail!("only Nodes and Services can be assigned; `metes handover` passes on a whole class"),
        Target::Nodes => cluster.list(selector).await?.into_iter().map(Object::Node).collect(),
        Target::Services => {
            let api = args.namespace.as_deref().map_or_else(|| cluster.all(), |name| cluster.namespaced(name));
            let services = list::<Service>(api, selector).await?;
            services.into_iter().filter(|service| service.facts.is_relevant()).map(Object::Service).collect()
        }
    })
}

/// Changes a Service's class label and its approval in one write, because either alone may ask for a move.
pub(super) async fn write_approval(
    services: &Api<Slim<Service>>,
    metadata: &ObjectMeta,
    from: &Service,
    to: &Service,
) -> Result<()> {
    let mut patch = from.patch_to(to, jiff::Timestamp::now());
    patch["metadata"]["uid"] = json!(metadata.uid);
    send(services.patch_status(&from.name, &as_manager(MANAGER), &Patch::Strategic(patch))).await.map(drop)
}

impl Object {
    fn owner(&self) -> Option<ClassName> {
        match self {
            Self::Node(node) => node::Stamp::read(node.facts.labels.iter()).owner,
            Self::Service(service) => service.facts.stamp.as_ref().map(|stamp| stamp.owner.clone()),
        }
    }

    pub(super) fn label(&self) -> String {
        match self {
            Self::Node(node) => node.facts.reference(),
            Self::Service(service) => service.facts.reference(),
        }
    }

    pub(super) async fn request(&self, cluster: &Cluster, class: &ClassName, snapshot: &Snapshot) -> Result<()> {
        match self {
            Self::Node(node) => {
                request::<Node>(&cluster.all(), &node.metadata, keys::REQUESTED_CLASS, Some(class)).await
            }
            Self::Service(Slim { facts, metadata }) => {
                let services = cluster.namespaced::<Slim<Service>>(&facts.namespace);
                let assigned = forecast::assigned(facts, class, snapshot);
                if assigned.approved.is_none() {
                    return request(&services, metadata, keys::CLASS, Some(class)).await;
                }
                // Always write the approval, because the controller may have removed it since the Service was read.
                write_approval(&services, metadata, &Service { approved: None, ..facts.clone() }, &assigned).await
            }
        }
    }

    /// What the object is still waiting for, if anything. If the CCM is `connected`, that includes a Service's address.
    pub(super) async fn pending_step(
        &self,
        cluster: &Cluster,
        class: &ClassName,
        connected: bool,
    ) -> Result<Option<String>> {
        const CONTROLLER: &str = "the controller to stamp it";
        let failed = || format!("cannot check the progress of {}", self.label());
        Ok(match self {
            Self::Node(node) => {
                let node = send(cluster.all::<Slim<Node>>().get(&node.facts.name)).await.with_context(failed)?;
                let stamp = node::Stamp::read(node.facts.labels.iter());
                (stamp.owner.as_ref() != Some(class) || !stamp.is_settled()).then(|| CONTROLLER.into())
            }
            Self::Service(Slim { facts, .. }) => {
                let services = cluster.namespaced::<Slim<Service>>(&facts.namespace);
                // A terminating Service disappears once its new owner has cleaned it up.
                let current = send(services.get_opt(&facts.name)).await.with_context(failed)?;
                let Some(Slim { facts: now, .. }) = current else { return Ok(None) };
                match (now.role(class), &now.stamp) {
                    (Role::Owned, _) if connected && now.is_load_balancer && !now.has_address => {
                        Some(format!("class {class} to create its load balancer"))
                    }
                    (Role::Owned | Role::Plain, _) => None,
                    (_, Some(stamp)) if stamp.is_releasing() => {
                        Some(format!("class {} to delete its load balancer", stamp.owner))
                    }
                    _ => Some(CONTROLLER.into()),
                }
            }
        })
    }
}
