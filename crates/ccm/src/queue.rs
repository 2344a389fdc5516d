//! The work of one controller: each key once at a time, a bounded number at once, and failures again later.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{Result, metrics::ControllerMetrics, store::Key};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// When a key is due again, unless something adds it sooner.
pub(crate) type RequeueAfter = Option<Duration>;

/// The wait after so many failures in a row.
pub(crate) fn backoff(failures: u32) -> Duration {
    FIRST_WAIT.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(LONGEST_WAIT)
}

#[derive(Default)]
struct State {
    /// Changes go before routine work, so that a round over all Nodes does not hold up a new one.
    urgent: VecDeque<Key>,
    routine: VecDeque<Key>,
    /// The keys that wait, and whether each is urgent. One that is at work enters its line when it has finished.
    waiting: HashMap<Key, bool>,
    at_work: HashSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    due: HashMap<Key, Instant>,
    failures: HashMap<Key, Failures>,
}

/// A key's failures in a row.
#[derive(Default)]
struct Failures {
    count: u32,
    /// The last that was news, and when.
    logged: Option<(String, Instant)>,
}

impl State {
    fn add(&mut self, key: Key, is_urgent: bool) {
        if self.waiting.get(&key).is_none_or(|was_urgent| is_urgent && !was_urgent) {
            self.waiting.insert(key.clone(), is_urgent);
            if !self.at_work.contains(&key) {
                if is_urgent { &mut self.urgent } else { &mut self.routine }.push_back(key);
            }
        }
    }

    fn add_at(&mut self, key: Key, at: Instant) {
        if self.due.get(&key).is_none_or(|due| at < *due) {
            self.cancel_timer(&key);
            self.due.insert(key.clone(), at);
            self.timers.insert((at, key));
        }
    }

    fn cancel_timer(&mut self, key: &Key) {
        if let Some(at) = self.due.remove(key) {
            self.timers.remove(&(at, key.clone()));
        }
    }

    fn expire(&mut self, now: Instant) {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.cancel_timer(&key);
            self.add(key, false);
        }
    }

    fn take(&mut self) -> Option<Key> {
        loop {
            let key = self.urgent.pop_front().or_else(|| self.routine.pop_front())?;
            // A key that became urgent is in both lines.
            if !self.at_work.contains(&key) && self.waiting.remove(&key).is_some() {
                self.cancel_timer(&key);
                self.at_work.insert(key.clone());
                return Some(key);
            }
        }
    }

    /// Tells whether it is a failure that is worth a line in the log: a new one, or one that has lasted another minute.
    fn finish(&mut self, key: Key, outcome: &Result<RequeueAfter>, now: Instant) -> bool {
        self.at_work.remove(&key);
        let mut is_news = false;
        let again = match outcome {
            Ok(again) => {
                self.failures.remove(&key);
                *again
            }
            Err(error) => {
                let (Failures { count, logged }, text) =
                    (self.failures.entry(key.clone()).or_default(), error.to_string());
                *count = count.saturating_add(1);
                is_news = logged.as_ref().is_none_or(|(last, at)| *last != text || now - *at >= LONGEST_WAIT);
                if is_news {
                    *logged = Some((text, now));
                }
                Some(error.retry_after.map_or(backoff(*count), |asked| asked.max(FIRST_WAIT)))
            }
        };
        if let Some(at) = again.and_then(|wait| now.checked_add(wait)) {
            self.add_at(key.clone(), at);
        }
        if let Some(is_urgent) = self.waiting.remove(&key) {
            self.add(key, is_urgent);
        }
        is_news
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    state: Mutex<State>,
    news: Notify,
}

impl Queue {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn add(&self, key: &Key, is_urgent: bool) {
        self.state.lock().add(key.clone(), is_urgent);
        self.news.notify_one();
    }

    pub(crate) fn add_after(&self, key: &Key, wait: Duration) {
        if let Some(at) = Instant::now().checked_add(wait) {
            self.state.lock().add_at(key.clone(), at);
            self.news.notify_one();
        }
    }

    /// Runs `step` for each key that is due, up to `limit` at once, for as long as it is polled.
    pub(crate) async fn work<F>(&self, limit: usize, metrics: ControllerMetrics, step: impl Fn(Key) -> F)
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
                metrics.waiting(state.waiting.len());
                state.timers.first().map(|(at, _)| *at)
            };
            tokio::select! {
                Some((key, outcome)) = running.next() => {
                    let is_news = self.state.lock().finish(key.clone(), &outcome, Instant::now());
                    metrics.finished(&key, outcome.as_ref().err(), is_news);
                }
                () = self.news.notified() => {}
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
    fn a_key_is_at_work_once_at_a_time_and_changes_go_first() {
        let (mut state, now) = (State::default(), Instant::now());
        for (key, is_urgent) in [("a", false), ("b", false), ("c", true), ("b", true), ("c", false)] {
            state.add(key.into(), is_urgent);
        }
        assert_eq!(drain(&mut state), ["c", "b", "a"]);
        state.add("a".into(), true);
        state.add("a".into(), true);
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
        state.add("a".into(), true);
        for (outcome, millis) in outcomes.iter().zip([100, 200, 7000, 100, 1600, 5000, 100]) {
            assert_eq!(drain(&mut state), ["a"]);
            state.finish("a".into(), outcome, now);
            now += Duration::from_millis(millis);
            state.expire(now - Duration::from_millis(1));
            assert!(drain(&mut state).is_empty(), "{millis}");
            state.expire(now);
        }
        assert_eq!(drain(&mut state), ["a"]);
        state.finish("a".into(), &Ok(None), now);
        assert_eq!(state.timers.len() + state.due.len() + state.failures.len() + state.waiting.len(), 0);
        assert_eq!(backoff(u32::MAX), LONGEST_WAIT);
    }
}
