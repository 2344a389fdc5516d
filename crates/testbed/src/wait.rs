//! Waiting on a condition, with a deadline that fails the test.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(25);
const DEADLINE: Duration = Duration::from_secs(60);

/// Polls `probe` until it gives a value. Panics, naming `what`, after a minute.
pub async fn until<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    let seconds = std::env::var("METES_TEST_PATIENCE").ok().and_then(|text| text.parse().ok());
    within(seconds.map_or(DEADLINE, Duration::from_secs), what, probe).await
}

/// Polls `probe` until it is true. Panics, naming `what`, after a minute.
pub async fn for_(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    until(what, async || probe().await.then_some(())).await;
}

/// Like [`until`], with a deadline of the caller's choice.
pub async fn within<T>(deadline: Duration, what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(INTERVAL).await,
            }
        }
    };
    tokio::time::timeout(deadline, polling).await.unwrap_or_else(|_| panic!("waited {deadline:?} in vain for: {what}"))
}
