//! A one-time read of every object that ownership decisions depend on.

use std::{collections::BTreeMap, sync::LazyLock};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, Resource, ResourceExt, api::ListParams};
use metes_api::CloudClass;
use metes_client::{Facts, Namespace, Slim, code, describe, list_pages, wire};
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

/// The field manager that last wrote each Service's address, by `namespace/name`.
pub(crate) type Writers = BTreeMap<String, String>;

/// A Service, and the field manager of its address.
#[derive(Clone, Debug)]
struct Listed(Service, Option<String>);

impl Facts for Listed {
    type Full = core::Service;

    fn read(object: wire::Object) -> Self {
        let writer = object.metadata.address_writer().map(Into::into);
        Self(Service::read(object), writer)
    }
}

#[derive(Default)]
pub(crate) struct Snapshot {
    pub(crate) class_objects: Vec<CloudClass>,
    pub(crate) classes: Classes,
    pub(crate) nodes: Vec<Node>,
    /// Only the Services that want a load balancer or still have one.
    pub(crate) services: Vec<Service>,
    pub(crate) writers: Writers,
    pub(crate) namespaces: BTreeMap<String, Labels>,
}

impl Snapshot {
    pub(crate) async fn read(cluster: &Cluster, class_objects: Vec<CloudClass>) -> Result<Self> {
        let (nodes, listed, namespaces) =
            tokio::try_join!(cluster.facts(), cluster.facts::<Listed>(), cluster.namespaces())?;
        let classes = cluster.resolve_classes(&class_objects).await;
        let writers =
            listed.iter().filter_map(|Listed(service, writer)| Some((service.key(), writer.clone()?))).collect();
        let services = listed.into_iter().map(|listed| listed.0).filter(Service::is_relevant).collect();
        Ok(Self { class_objects, classes, nodes, services, writers, namespaces })
    }

    /// If the user may not list Nodes or Services, this leaves both out and returns `false`.
    pub(crate) async fn read_if_allowed(cluster: &Cluster, class_objects: Vec<CloudClass>) -> Result<(Self, bool)> {
        match Self::read(cluster, class_objects.clone()).await {
            Err(error) if error.is::<Forbidden>() => {
                let (classes, namespaces) =
                    (cluster.resolve_classes(&class_objects).await, cluster.namespaces().await?);
                Ok((Self { class_objects, classes, namespaces, ..Self::default() }, false))
            }
            read => Ok((read?, true)),
        }
    }

    /// What the controller would decide about `service` if these were the classes.
    pub(crate) fn decide(&self, service: &Service, classes: &Classes) -> service::Decision {
        service::decide(service, self.namespace_of(service), classes).unless_copy(
            service,
            classes,
            self.services.iter(),
        )
    }

    /// The labels of the Service's namespace.
    pub(crate) fn namespace_of(&self, service: &Service) -> &Labels {
        static NONE: LazyLock<Labels> = LazyLock::new(Labels::default);
        self.namespaces.get(&*service.namespace).unwrap_or(&NONE)
    }
}
