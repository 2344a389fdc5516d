//! The cluster as the decisions see it, read once.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::{Api, Resource, ResourceExt, api::ListParams};
use metes_client::{Facts, Namespace, Slim, timed};
use metes_policy::Labels;

use crate::connect::{Cluster, plain};

/// Larger than the controller's pages: a command is short-lived, and each page is a round trip.
const PAGE_SIZE: u32 = 1000;

/// Every object that `api` and `selector` cover.
pub(crate) async fn list<F: Facts>(api: Api<Slim<F>>, selector: Option<&str>) -> Result<Vec<Slim<F>>> {
    let mut params = ListParams { label_selector: selector.map(Into::into), ..ListParams::default() }.limit(PAGE_SIZE);
    let mut objects = Vec::new();
    loop {
        let page = timed(api.list(&params)).await.map_err(plain);
        let page = page.with_context(|| format!("cannot list the {}", Slim::<F>::plural(&())))?;
        objects.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// Each namespace's labels.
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
