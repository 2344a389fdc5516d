//! Backoffs, and durations in flags.

use std::time::Duration;

/// The wait after so many failures in a row: from 0.1 s, doubling to 6.4 s. Nodes wait on metes, so it stays short.
pub fn backoff(failures: u8) -> Duration {
    Duration::from_millis(100 << failures.min(6))
}

/// Reads a flag's duration, such as `90s` or `2m30s`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = text.parse::<jiff::SignedDuration>().ok();
    signed.and_then(|it| it.try_into().ok()).ok_or("give a number and a unit, such as 500ms, 90s or 2m30s")
}
