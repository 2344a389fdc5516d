//! Single API requests, with a timeout and a readable error.

use anyhow::{Result, anyhow};
use kube::{Api, api::ListParams};
use metes_client::{PAGE_SIZE, describe, found, list_pages, timed};
use serde::de::DeserializeOwned;

/// The API server's message, without kube's dump of the whole `Status`.
pub(crate) fn api_error(error: kube::Error) -> anyhow::Error {
    anyhow!(describe(&error))
}

pub(crate) async fn send<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    timed(request).await.map_err(api_error)
}

/// Like [`send`], but succeeds if the object has been deleted meanwhile.
pub(crate) async fn ignore_not_found<T>(request: impl Future<Output = kube::Result<T>>) -> Result<()> {
    found(timed(request).await).map(drop).map_err(api_error)
}

/// Calls `each` for every object, and holds only one page of them at a time.
pub(crate) async fn for_each<K>(api: &Api<K>, each: impl FnMut(K)) -> Result<()>
where
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    list_pages(api, ListParams::default().limit(PAGE_SIZE), each).await.map_err(api_error)
}
