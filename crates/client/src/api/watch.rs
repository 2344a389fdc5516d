//! Watches that retry forever.

use std::time::Duration;

use futures::{Stream, StreamExt};
use kube::{
    Api, Resource,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;

use crate::{PAGE_SIZE, backoff, describe};

/// How long one watch request lasts. Pings cannot reach past a proxy that terminates HTTP, so this is the longest that
/// such a proxy can keep a watch silent.
const WATCH_SECONDS: u32 = 60;

/// A watch that never ends: failures are logged and retried.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = watcher::Event<K>> + Send + Unpin
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let what = api.resource_url().to_owned();
    let config = config.page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
    let events = watcher(api, config).backoff(Retry(0)).filter_map(move |event| {
        if let Err(error) = &event {
            let error = match error {
                watcher::Error::InitialListFailed(error)
                | watcher::Error::WatchStartFailed(error)
                | watcher::Error::WatchFailed(error) => describe(error),
                watcher::Error::WatchError(status) => status.message.clone(),
                other => crate::causes(other),
            };
            tracing::warn!(resource = what, error, "the watch failed, and will be retried");
        }
        std::future::ready(event.ok())
    });
    Box::pin(events)
}

struct Retry(u8);

impl Iterator for Retry {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.0 = self.0.saturating_add(1);
        // The watcher resets the count after each failed list, so the first wait must be long enough by itself.
        Some(backoff(self.0.saturating_add(2)))
    }
}

impl kube::runtime::utils::Backoff for Retry {
    fn reset(&mut self) {
        self.0 = 0;
    }
}
