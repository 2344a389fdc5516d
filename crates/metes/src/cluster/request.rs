//! Single API requests, with a timeout and a readable error.

use anyhow::{Result, anyhow};
use metes_client::{describe, found, timed};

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
