//! The cluster as the decisions see it, read once.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::{Api, Resource, ResourceExt, api::ListParams};
use metes_api::CloudClass;
use metes_client::{Facts, Namespace, Slim, code, describe, list_pages};
use metes_policy::{
    Classes, Labels,
    node::Node,
    service::{self, Service},
};

use super::connect::{Cluster, plain};

/// Larger than the controller's pages: a command is short-lived, and each page is a round trip.
pub(crate) const PAGE_SIZE: u32 = 1000;

/// Every object that `api` and `selector` cover.
pub(crate) async fn list<F: Facts>(api: Api<Slim<F>>, selector: Option<&str>) -> Result<Vec<Slim<F>>> {
    let params = ListParams { label_selector: selector.map(Into::into), ..ListParams::default() }.limit(PAGE_SIZE);
    let mut objects = Vec::new();
    let listed = list_pages(&api, params, |object| objects.push(object)).await;
    let failed = |error| if code(&error) == Some(403) { Forbidden(describe(&error)).into() } else { plain(error) };
    listed.map_err(failed).with_context(|| format!("cannot list the {}", Slim::<F>::plural(&())))?;
    Ok(objects)
}

/// The API server's refusal of a list.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Forbidden(String);

/// All that the decisions read.
pub(crate) struct Snapshot {
    pub(crate) class_objects: Vec<CloudClass>,
    pub(crate) classes: Classes,
    pub(crate) nodes: Vec<Node>,
    /// Those that have anything to do with load balancers.
    pub(crate) services: Vec<Service>,
    /// When each of them that lacks its address was created, by its reference.
    pub(crate) unaddressed: BTreeMap<String, Timestamp>,
    pub(crate) namespaces: Namespaces,
}

impl Snapshot {
    pub(crate) fn new(
        class_objects: Vec<CloudClass>,
        classes: Classes,
        nodes: Vec<Node>,
        services: Vec<Slim<Service>>,
        namespaces: Namespaces,
    ) -> Self {
        let waiting = services.iter().filter(|it| it.facts.wants_load_balancer() && !it.facts.has_address);
        let unaddressed = waiting.filter_map(|it| Some((it.facts.reference(), it.creation_timestamp()?.0))).collect();
        let services = services.into_iter().map(|service| service.facts).filter(Service::is_relevant).collect();
        Self { class_objects, classes, nodes, services, unaddressed, namespaces }
    }

    pub(crate) async fn read(cluster: &Cluster, class_objects: Vec<CloudClass>) -> Result<Self> {
        let (nodes, services, namespaces) = tokio::try_join!(
            list::<Node>(Api::all(cluster.client.clone()), None),
            list::<Service>(Api::all(cluster.client.clone()), None),
            Namespaces::read(cluster)
        )?;
        let (classes, nodes) = (cluster.deciding_by(&class_objects).await, nodes.into_iter().map(|node| node.facts));
        Ok(Self::new(class_objects, classes, nodes.collect(), services, namespaces))
    }

    /// Also for a user who may not list the Nodes or the Services. Then both are left out, and the flag is false.
    pub(crate) async fn read_if_allowed(cluster: &Cluster, class_objects: Vec<CloudClass>) -> Result<(Self, bool)> {
        match Self::read(cluster, class_objects.clone()).await {
            Err(error) if error.is::<Forbidden>() => {
                let (classes, namespaces) =
                    (cluster.deciding_by(&class_objects).await, Namespaces::read(cluster).await?);
                Ok((Self::new(class_objects, classes, Vec::new(), Vec::new(), namespaces), false))
            }
            read => Ok((read?, true)),
        }
    }

    /// What the controller decides about `service`, by these classes.
    pub(crate) fn decide(&self, service: &Service, classes: &Classes) -> service::Decision {
        let decision = service::decide(service, self.namespaces.labels(&service.namespace), classes);
        decision.unless_copy(service, classes, self.services.iter())
    }
}

/// Each namespace's labels.
#[derive(Default)]
pub(crate) struct Namespaces {
    labels: BTreeMap<String, Labels>,
    none: Labels,
}

impl Namespaces {
    pub(crate) async fn read(cluster: &Cluster) -> Result<Self> {
        let namespaces = list::<Namespace>(Api::all(cluster.client.clone()), None).await?;
        Ok(Self {
            labels: namespaces.into_iter().map(|it| (it.name_any(), it.facts.labels)).collect(),
            none: Labels::default(),
        })
    }

    pub(crate) fn labels(&self, namespace: &str) -> &Labels {
        self.labels.get(namespace).unwrap_or(&self.none)
    }
}
