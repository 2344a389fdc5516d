//! Backoffs, and durations in flags.

use std::time::Duration;

/// Shortens `wait` by up to a quarter, at random, so that processes that failed together do not retry together.
pub fn jitter(wait: Duration) -> Duration {
    wait.mul_f64(1.0 - fastrand::f64() / 4.0)
}

/// The wait after this many failures in a row: from 0.1 s, doubling up to `longest`, with jitter.
pub fn backoff_up_to(longest: Duration, failures: u8) -> Duration {
    jitter(Duration::from_millis(100 << failures.min(24)).min(longest))
}

/// The default backoff. It is capped at 6.4 s, because joining Nodes wait for metes.
pub fn backoff(failures: u8) -> Duration {
    backoff_up_to(Duration::from_millis(6400), failures)
}

/// Reads a flag's duration, such as `90s` or `2m30s`.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = text.parse::<jiff::SignedDuration>().ok();
    signed.and_then(|it| it.try_into().ok()).ok_or("expected a number and a unit, such as 500ms, 90s or 2m30s")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_backoff_doubles_up_to_its_limit_and_varies_by_a_quarter() {
        fastrand::seed(1);
        for (failures, longest) in [(0, 100), (1, 200), (6, 6400), (u8::MAX, 6400)] {
            let waits: BTreeSet<_> = (0..100).map(|_| backoff(failures).as_millis()).collect();
            assert!(waits.len() > 10 && waits.iter().all(|wait| (longest * 3 / 4..=longest).contains(wait)));
        }
    }
}
