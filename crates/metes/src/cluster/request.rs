//! Single API requests, with a timeout and a readable error.

use anyhow::{Result, anyhow};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use metes_client::{code, describe, timed};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The API server's message, without kube's dump of the whole `Status`.
pub(crate) fn api_error(error: kube::Error) -> anyhow::Error {
    anyhow!(describe(&error))
}

pub(crate) async fn send<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    timed(request).await.map_err(api_error)
}

/// Like [`send`], but succeeds if the object has been deleted meanwhile.
pub(crate) async fn ignore_not_found<T>(request: impl Future<Output = kube::Result<T>>) -> Result<()> {
    match timed(request).await {
        Err(error) if code(&error) != Some(404) => Err(api_error(error)),
        _ => Ok(()),
    }
}

/// A JSON merge patch request, to pass to [`send`] or [`ignore_not_found`].
pub(crate) async fn merge_patch<K>(api: &Api<K>, name: &str, patch: Value) -> kube::Result<()>
where
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
}
