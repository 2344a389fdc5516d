//! What the parts of metes share when they talk to the API server.

pub mod admin;
mod cache;
mod credentials;
mod delete_lock;
mod election;
mod events;
pub mod heartbeat;
mod objects;
pub mod stamp_key;
pub mod standing;

use std::{error::Error, time::Duration};

pub use cache::Cache;
pub use credentials::{NoCredentials, credentials};
pub use delete_lock::{DeleteError, DeleteLock, read_ledger};
pub use election::{Election, Leadership, Timing, is_held, process_identity};
pub use events::{Recorder, Subject};
use futures::{Stream, StreamExt};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client, Resource,
    api::ListParams,
    runtime::{WatchStreamExt, watcher},
};
pub use objects::{Bare, Facts, Namespace, Slim};
use serde::de::DeserializeOwned;

/// How long any single request of metes' own may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Objects per page. A page of Nodes with their images is what sets the peak of memory.
pub const PAGE_SIZE: u32 = 100;

/// Gives a request a deadline, which the client does not.
pub async fn timed<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.unwrap_or_else(|_| {
        Err(kube::Error::Service(format!("the API server gave no answer in {} s", REQUEST_TIMEOUT.as_secs()).into()))
    })
}

/// The status code of an error that the API server sent.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// An error in one line: the API server's own words, or the innermost cause.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let mut cause: &dyn Error = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}

/// The API user that `client` is.
pub async fn whoami(client: &Client) -> kube::Result<String> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = timed(reviews.create(&Default::default(), &Default::default())).await?;
    Ok(review.status.and_then(|status| status.user_info?.username).unwrap_or_default())
}

/// Lists page by page, and gives each object to `each`.
pub async fn list_pages<K>(api: &Api<K>, mut params: ListParams, mut each: impl FnMut(K)) -> kube::Result<()>
where
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    loop {
        let page = timed(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut each);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// A watch that never ends: failures are logged and retried.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Event<K>> + Send + Unpin
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let what = api.resource_url().to_owned();
    let events = watcher(api, config.page_size(PAGE_SIZE)).backoff(Retry(0)).filter_map(move |event| {
        if let Err(error) = &event {
            let error = match error {
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error) => describe(error),
                watcher::Error::WatchError(status) => status.message.clone(),
                other => other.to_string(),
            };
            tracing::warn!("watching {what} failed and will be retried: {error}");
        }
        std::future::ready(event.ok())
    });
    Box::pin(events)
}

/// The wait after so many failures in a row: from 0.1 s, doubling to 6.4 s. Nodes wait on metes, so it stays short.
pub fn backoff(failures: u8) -> Duration {
    Duration::from_millis(100 << failures.min(6))
}

/// Reads a flag's duration, such as `90s` or `2m30s`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = text.parse::<jiff::SignedDuration>().ok();
    signed.and_then(|it| it.try_into().ok()).ok_or("give a number and a unit, such as 500ms, 90s or 2m30s")
}

struct Retry(u8);

impl Iterator for Retry {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0 = self.0.saturating_add(1);
        // A failed list is followed by an event that resets the count, so the first wait is the one that limits it.
        Some(backoff(self.0.saturating_add(2)))
    }
}

impl kube::runtime::utils::Backoff for Retry {
    fn reset(&mut self) {
        self.0 = 0;
    }
}
