//! Which program wrote each Service's address, from its managed fields.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, Resource,
    api::{ListParams, ObjectMeta},
};
use metes_client::list_pages;
use serde::Deserialize;
use serde_json::Value;

use super::{
    connect::{Cluster, plain},
    snapshot::PAGE_SIZE,
};

/// Unlike [`ObjectMeta`] it has no times, which a Service's editor can make unreadable.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Service)]
struct Service {
    #[serde(skip)]
    metadata: ObjectMeta,
    #[serde(rename = "metadata")]
    managed: Managed,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Managed {
    namespace: String,
    name: String,
    managed_fields: Vec<Entry>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    manager: Option<String>,
    fields_v1: Value,
}

/// The field manager that last wrote each Service's address, by `namespace/name`. It is the writer's program name.
pub(crate) async fn address_writers(cluster: &Cluster) -> Result<BTreeMap<String, String>> {
    let has_address = |entry: &Entry| entry.fields_v1.pointer("/f:status/f:loadBalancer/f:ingress").is_some();
    let (api, mut writers) = (Api::<Service>::all(cluster.client.clone()), BTreeMap::new());
    let listed = list_pages(&api, ListParams::default().limit(PAGE_SIZE), |service| {
        let Managed { namespace, name, managed_fields } = service.managed;
        if let Some(writer) = managed_fields.into_iter().find(has_address).and_then(|entry| entry.manager) {
            writers.insert(format!("{namespace}/{name}"), writer);
        }
    });
    listed.await.map_err(plain).context("cannot list the services")?;
    Ok(writers)
}
