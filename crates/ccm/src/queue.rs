//! One controller's work queue. It reconciles each key serially, limits concurrency, and retries with a backoff.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use metes_client::{Priority, Timers, WorkQueue, backoff_up_to};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{Result, metrics::Metrics, store::Key};

const SHORTEST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// When to reconcile a key again, unless an event requeues it sooner.
pub(crate) type RequeueAfter = Option<Duration>;

#[derive(Default)]
struct State {
    ready: WorkQueue<Key>,
    timers: Timers<Key>,
    /// The keys that are being reconciled. One that is added meanwhile is queued, with this priority, when that ends.
    in_progress: HashMap<Key, Option<Priority>>,
    failures: HashMap<Key, Failures>,
}

#[derive(Default)]
struct Failures {
    count: u8,
    /// The last error that was logged, and when.
    logged: Option<(String, Instant)>,
}

impl State {
    fn add(&mut self, key: Key, priority: Priority) {
        match self.in_progress.get_mut(&key) {
            Some(again) => *again = Some(again.map_or(priority, |earlier| earlier.min(priority))),
            None => _ = self.ready.add(key, priority),
        }
    }

    fn expire(&mut self, now: Instant) {
        while let Some(key) = self.timers.pop_due(now) {
            self.add(key, Priority::Routine);
        }
    }

    fn take(&mut self) -> Option<Key> {
        let key = self.ready.pop()?;
        self.timers.cancel(&key);
        self.in_progress.insert(key.clone(), None);
        Some(key)
    }

    /// Records an outcome. Returns true for an error that should be logged: a new one, or one last logged a minute ago.
    fn finish(&mut self, key: Key, outcome: &Result<RequeueAfter>, now: Instant) -> bool {
        let mut should_log = false;
        let again = match outcome {
            Ok(again) => {
                self.failures.remove(&key);
                *again
            }
            Err(error) => {
                let (Failures { count, logged }, text) =
                    (self.failures.entry(key.clone()).or_default(), error.to_string());
                let backoff = backoff_up_to(LONGEST_WAIT, *count);
                *count = count.saturating_add(1);
                should_log = logged.as_ref().is_none_or(|(last, at)| *last != text || now - *at >= LONGEST_WAIT);
                if should_log {
                    *logged = Some((text, now));
                }
                Some(error.retry_after.map_or(backoff, |asked| asked.max(SHORTEST_WAIT)))
            }
        };
        if let Some(at) = again.and_then(|wait| now.checked_add(wait)) {
            self.timers.set(key.clone(), at);
        }
        if let Some(priority) = self.in_progress.remove(&key).flatten() {
            self.add(key, priority);
        }
        should_log
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

impl Queue {
    pub(crate) fn add(&self, key: &Key, is_urgent: bool) {
        self.state.lock().add(key.clone(), if is_urgent { Priority::Changed } else { Priority::Routine });
        self.changed.notify_one();
    }

    pub(crate) fn add_after(&self, key: &Key, wait: Duration) {
        if let Some(at) = Instant::now().checked_add(wait) {
            self.state.lock().timers.set(key.clone(), at);
            self.changed.notify_one();
        }
    }

    /// Runs `step` for each key that is due, up to `limit` at once, for as long as it is polled.
    pub(crate) async fn work<F>(&self, limit: usize, metrics: &Metrics, name: &'static str, step: impl Fn(Key) -> F)
    where
        F: Future<Output = Result<RequeueAfter>>,
    {
        let mut running = FuturesUnordered::new();
        loop {
            let next_timer = {
                let mut state = self.state.lock();
                state.expire(Instant::now());
                while running.len() < limit
                    && let Some(key) = state.take()
                {
                    let step = step(key.clone());
                    running.push(async { (key, step.await) });
                }
                metrics.waiting(name, state.ready.waiting());
                state.timers.next()
            };
            tokio::select! {
                Some((key, outcome)) = running.next() => {
                    let should_log = self.state.lock().finish(key.clone(), &outcome, Instant::now());
                    metrics.finished(name, Some(&key), outcome.as_ref().err(), should_log);
                }
                () = self.changed.notified() => {}
                () = tokio::time::sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    fn drain(state: &mut State) -> Vec<String> {
        std::iter::from_fn(|| state.take()).map(|key| key.to_string()).collect()
    }

    #[test]
    fn a_key_is_reconciled_once_at_a_time() {
        let (mut state, now) = (State::default(), Instant::now());
        ["a", "b"].into_iter().for_each(|key| state.add(key.into(), Priority::Routine));
        assert_eq!(drain(&mut state), ["a", "b"]);
        state.add("a".into(), Priority::Changed);
        state.add("a".into(), Priority::Changed);
        assert!(drain(&mut state).is_empty());
        state.finish("a".into(), &Ok(None), now);
        state.finish("b".into(), &Ok(None), now);
        assert_eq!(drain(&mut state), ["a"]);
    }

    #[test]
    fn a_lasting_failure_is_logged_once_a_minute() {
        let (mut state, start) = (State::default(), Instant::now());
        let failures = [("full", 0), ("full", 2), ("down", 4), ("down", 63), ("down", 64)];
        let logged = failures
            .map(|(text, at)| state.finish("a".into(), &Err(Error::new(text)), start + Duration::from_secs(at)));
        assert_eq!(logged, [true, false, true, false, true]);
    }

    #[test]
    fn failures_wait_ever_longer_until_one_succeeds_and_leave_nothing_behind() {
        let (mut state, mut now) = (State::default(), Instant::now());
        let failure = || Err(Error::new("down"));
        let asked = Err(Error::new("busy").retry_after(Duration::from_secs(7)));
        let at_once = Err(Error::new("busy").retry_after(Duration::ZERO));
        let outcomes = [failure(), failure(), asked, at_once, failure(), Ok(Some(Duration::from_secs(5))), failure()];
        state.add("a".into(), Priority::Changed);
        for (outcome, millis) in outcomes.iter().zip([100, 200, 7000, 100, 1600, 5000, 100]) {
            assert_eq!(drain(&mut state), ["a"]);
            state.finish("a".into(), outcome, now);
            state.expire(now + Duration::from_millis(millis * 3 / 4 - 1));
            now += Duration::from_millis(millis);
            assert!(drain(&mut state).is_empty(), "{millis}");
            state.expire(now);
        }
        assert_eq!(drain(&mut state), ["a"]);
        state.finish("a".into(), &Ok(None), now);
        assert_eq!(state.timers.count() + state.failures.len() + state.in_progress.len() + state.ready.waiting(), 0);
    }
}
