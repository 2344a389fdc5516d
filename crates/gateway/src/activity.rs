//! Tells whether the CCM behind this gateway is at work.
//!
//! A CCM opens its watches only once it has started and leads, and the kernel closes them when it ends.

use std::{convert::Infallible, time::Duration};

use metes_client::heartbeat::{PERIOD, Reporter};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

/// How long the CCM must have watched. One that exits just after its start does not count.
const STEADY: Duration = Duration::from_secs(1);
/// How long the CCM may have no watch. An informer opens its next watch at once, or after a backoff of about a second.
const GAP: Duration = Duration::from_secs(3);
/// A frozen CCM keeps its watches open, but stops renewing its Lease. The slowest known CCM renews every 60 s.
const FROZEN: Duration = Duration::from_secs(150);
/// A CCM that has lost its connection reconnects within a minute.
const IDLE: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(crate) struct Watches {
    open: watch::Sender<usize>,
    last_renewal: Mutex<Option<Instant>>,
}

/// Counts as one open watch until it is dropped.
pub(crate) struct OpenWatch(watch::Sender<usize>);

impl Drop for OpenWatch {
    fn drop(&mut self) {
        self.0.send_modify(|open| *open -= 1);
    }
}

impl Watches {
    pub(crate) fn open(&self) -> OpenWatch {
        self.open.send_modify(|open| *open += 1);
        OpenWatch(self.open.clone())
    }

    pub(crate) fn note_renewal(&self) {
        *self.last_renewal.lock() = Some(Instant::now());
    }

    async fn until(&self, is_watching: bool) {
        let _ = self.open.subscribe().wait_for(|open| (*open > 0) == is_watching).await;
    }

    pub(crate) async fn report(&self, reporter: Reporter) -> Infallible {
        loop {
            if timeout(IDLE, self.until(true)).await.is_err() {
                reporter.update(|activity| activity.is_idle = true);
                self.until(true).await;
                reporter.update(|activity| activity.is_idle = false);
            }
            if timeout(STEADY, self.until(false)).await.is_ok() {
                continue;
            }
            loop {
                let is_frozen = self.last_renewal.lock().is_some_and(|at| at.elapsed() > FROZEN);
                reporter.update(|activity| activity.is_serving = !is_frozen);
                tokio::select! {
                    () = sleep(PERIOD) => {}
                    () = self.until(false) => if timeout(GAP, self.until(true)).await.is_err() { break },
                }
            }
            reporter.update(|activity| activity.is_serving = false);
            self.last_renewal.lock().take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_ccm_serves_while_it_watches_steadily_and_renews_its_lease() {
        let (watches, reporter) = (Watches::default(), Reporter::default());
        let serves_after = async |wait| {
            sleep(wait).await;
            reporter.subscribe().borrow().is_serving
        };
        let steps = async {
            let short = watches.open();
            assert!(!serves_after(STEADY / 2).await);
            drop(short);
            assert!(!serves_after(GAP).await, "the CCM exited at once");

            let first = watches.open();
            assert!(serves_after(2 * FROZEN).await, "a CCM without leader election renews nothing");
            drop(first);
            assert!(serves_after(GAP / 2).await);
            let second = watches.open();
            watches.note_renewal();
            assert!(serves_after(FROZEN - PERIOD).await);
            assert!(!serves_after(3 * PERIOD).await, "the CCM is frozen");
            watches.note_renewal();
            assert!(serves_after(2 * PERIOD).await);
            drop(second);
            assert!(!serves_after(2 * GAP).await);
            let is_idle = || reporter.subscribe().borrow().is_idle;
            assert!(!is_idle());
            assert!(!serves_after(IDLE).await && is_idle(), "the CCM has become a standby");
            let _third = watches.open();
            assert!(serves_after(2 * STEADY).await && !is_idle());
        };
        tokio::select! {
            never = watches.report(reporter.clone()) => match never {},
            () = steps => {}
        }
    }
}
