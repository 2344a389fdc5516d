//! Waiting for the cluster.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const INTERVAL: Duration = Duration::from_millis(50);

/// Asks `probe` until it gives a value or fails. `what` follows "waiting for" in the error.
pub(crate) async fn until<T>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        if let Some(value) = probe().await? {
            return Ok(value);
        }
        ensure!(began.elapsed() < limit, "gave up after {limit:.0?} of waiting for {what}");
        // The longer it has taken, the less a further moment matters.
        tokio::time::sleep((began.elapsed() / 10).clamp(INTERVAL, Duration::from_secs(1))).await;
    }
}
