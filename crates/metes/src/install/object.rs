//! Reads, applies and deletes an object of any kind, given its manifest.

use anyhow::{Context, Result};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use metes_client::{found, timed};
use serde_json::Value;

use crate::cluster::{api_error, send};

pub(crate) struct Object {
    api: Api<DynamicObject>,
    pub(crate) wanted: DynamicObject,
    pub(crate) resource: ApiResource,
}

impl Object {
    pub(crate) fn new(client: &Client, manifest: Value) -> Result<Self> {
        let wanted: DynamicObject = serde_json::from_value(manifest)?;
        let types = wanted.types.as_ref().context("an object has no kind")?;
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(types)?);
        let api = match &wanted.metadata.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        Ok(Self { api, wanted, resource })
    }

    pub(crate) fn all(client: &Client, manifests: impl IntoIterator<Item = Value>) -> Result<Vec<Self>> {
        manifests.into_iter().map(|manifest| Self::new(client, manifest)).collect()
    }

    /// `kind/name`, as kubectl prints it.
    pub(crate) fn label(&self) -> String {
        format!("{}/{}", self.resource.kind.to_lowercase(), self.wanted.name_any())
    }

    pub(crate) async fn get(&self) -> Result<Option<DynamicObject>> {
        send(self.api.get_opt(&self.wanted.name_any())).await.with_context(|| format!("cannot read {}", self.label()))
    }

    pub(crate) async fn apply(&self) -> Result<()> {
        let params = PatchParams::apply("metes").force();
        let applied = send(self.api.patch(&self.wanted.name_any(), &params, &Patch::Apply(&self.wanted))).await;
        applied.map(drop).with_context(|| format!("cannot apply {}", self.label()))
    }

    /// Returns whether the object existed.
    pub(crate) async fn delete(&self) -> Result<bool> {
        let deleted = found(timed(self.api.delete(&self.wanted.name_any(), &Default::default())).await);
        Ok(deleted.map_err(api_error).with_context(|| format!("cannot delete {}", self.label()))?.is_some())
    }
}
