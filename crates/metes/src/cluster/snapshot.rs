//! A one-time read of every object that ownership decisions depend on.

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

use super::{Cluster, api_error};

/// Larger than the controller's pages: a command is short-lived, and each page is a round trip.
const PAGE_SIZE: u32 = 1000;

pub(crate) async fn list<F: Facts>(api: Api<Slim<F>>, selector: Option<&str>) -> Result<Vec<Slim<F>>> {
    let params = ListParams { label_selector: selector.map(Into::into), ..ListParams::default() }.limit(PAGE_SIZE);
    let mut objects = Vec::new();
    let listed = list_pages(&api, params, |object| objects.push(object)).await;
    let failed = |error| if code(&error) == Some(403) { Forbidden(describe(&error)).into() } else { api_error(error) };
    listed.map_err(failed).with_context(|| format!("cannot list the {}", Slim::<F>::plural(&())))?;
    Ok(objects)
}

impl Cluster {
    /// Every object of one kind that matches `selector`, in all namespaces.
    pub(crate) async fn list<F: Facts>(&self, selector: Option<&str>) -> Result<Vec<Slim<F>>> {
        list(self.all(), selector).await
    }

    /// Each namespace's labels.
    pub(crate) async fn namespaces(&self) -> Result<BTreeMap<String, Labels>> {
        Ok(self.list::<Namespace>(None).await?.into_iter().map(|it| (it.name_any(), it.facts.0)).collect())
    }

    /// Every object of one kind, without its metadata.
    pub(crate) async fn facts<F: Facts>(&self) -> Result<Vec<F>> {
        Ok(self.list(None).await?.into_iter().map(|object| object.facts).collect())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Forbidden(String);

pub(crate) struct Snapshot {
    pub(crate) class_objects: Vec<CloudClass>,
    pub(crate) classes: Classes,
    pub(crate) nodes: Vec<Node>,
    /// Only the Services that want a load balancer or still have one.
    pub(crate) services: Vec<Service>,
    /// The creation time of each Service that is waiting for an address, by `Service::reference`.
    pub(crate) awaiting_address: BTreeMap<String, Timestamp>,
    pub(crate) namespaces: BTreeMap<String, Labels>,
}

impl Snapshot {
    pub(crate) fn new(
        class_objects: Vec<CloudClass>,
        classes: Classes,
        nodes: Vec<Node>,
        services: Vec<Slim<Service>>,
        namespaces: BTreeMap<String, Labels>,
    ) -> Self {
        let waiting = services.iter().filter(|it| it.facts.wants_load_balancer() && !it.facts.has_address);
        let created = waiting.filter_map(|it| Some((it.facts.reference(), it.creation_timestamp()?.0))).collect();
        let services = services.into_iter().map(|service| service.facts).filter(Service::is_relevant).collect();
        Self { class_objects, classes, nodes, services, awaiting_address: created, namespaces }
    }

    pub(crate) async fn read(cluster: &Cluster, class_objects: Vec<CloudClass>) -> Result<Self> {
        let (nodes, services, namespaces) =
            tokio::try_join!(cluster.facts(), cluster.list(None), cluster.namespaces())?;
        let classes = cluster.resolve_classes(&class_objects).await;
        Ok(Self::new(class_objects, classes, nodes, services, namespaces))
    }

    /// If the user may not list Nodes or Services, this leaves both out and returns `false`.
    pub(crate) async fn read_if_allowed(cluster: &Cluster, class_objects: Vec<CloudClass>) -> Result<(Self, bool)> {
        match Self::read(cluster, class_objects.clone()).await {
            Err(error) if error.is::<Forbidden>() => {
                let (classes, namespaces) =
                    (cluster.resolve_classes(&class_objects).await, cluster.namespaces().await?);
                Ok((Self::new(class_objects, classes, Vec::new(), Vec::new(), namespaces), false))
            }
            read => Ok((read?, true)),
        }
    }

    /// What the controller would decide about `service` if these were the classes.
    pub(crate) fn decide(&self, service: &Service, classes: &Classes) -> service::Decision {
        let namespace = self.namespaces.get(&*service.namespace).cloned().unwrap_or_default();
        service::decide(service, &namespace, classes).unless_copy(service, classes, self.services.iter())
    }
}
