//! Polls the cluster until a condition holds.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const INTERVAL: Duration = Duration::from_millis(50);

/// Calls `probe` until it returns a value or fails. `what` follows "waiting for" in the timeout error.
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
        ensure!(began.elapsed() < limit, "timed out after {}s waiting for {what}", limit.as_secs_f64().ceil());
        // Poll less often as the wait grows.
        tokio::time::sleep((began.elapsed() / 10).clamp(INTERVAL, Duration::from_secs(1))).await;
    }
}
