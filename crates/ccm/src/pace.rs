//! A limit on the rate of requests.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// `--kube-api-qps` and `--kube-api-burst`.
pub(crate) struct Pace {
    interval: Duration,
    burst: Duration,
    free_at: Mutex<Instant>,
}

impl Pace {
    pub(crate) fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst: interval.saturating_mul(burst), free_at: Mutex::new(Instant::now()) }
    }

    /// Reserves a slot for a request, and returns how long the request must wait.
    pub(crate) fn reserve(&self, now: Instant) -> Duration {
        let mut free_at = self.free_at.lock();
        *free_at = now.max(*free_at) + self.interval;
        (*free_at - now).saturating_sub(self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let (pace, now) = (Pace::new(Duration::from_millis(50), 2), Instant::now());
        let waits = |at| [(); 4].map(|()| pace.reserve(at).as_millis());
        assert_eq!(waits(now), [0, 0, 50, 100]);
        assert_eq!(waits(now + Duration::from_secs(60)), [0, 0, 50, 100]);
    }
}
