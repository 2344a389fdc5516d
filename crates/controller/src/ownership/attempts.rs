//! Tracks the results of the writes to one object, and decides whether and when to retry.

use std::time::Duration;

use jiff::Timestamp;
use metes_client::backoff;

use crate::writes::{Outcome, UNDONE};

/// No object needs more consecutive writes than this, so beyond it something must be undoing them.
const MAX_WRITES: u8 = 4;
/// A write that is needed again within this time has been undone.
const REPEAT_SECONDS: u32 = 60;
/// How many 404 or 409 responses for one resourceVersion are tolerated before they count as a refusal.
const MAX_CONFLICTS: u8 = 3;
/// How long a watch may take to show why a write conflicted.
const WATCH_LAG: Duration = Duration::from_secs(1);
/// A write that takes this long to fail has most likely waited for a webhook.
const SLOW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Attempts {
    /// How many writes have failed, and how many were stored, since the object was last up to date.
    failures: u8,
    stored: u8,
    /// How many writes in a row were slow to fail.
    slow_failures: u8,
    /// How many consecutive writes repeated the previous one, even if the object was up to date in between.
    repeats: u8,
    /// A digest of the object before the last write, and the Unix time of that write.
    last: (u32, u32),
    /// The write is refused, undone or never answered, so no class waits for the object.
    pub(crate) is_stuck: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NextAction {
    /// Wait for the watch to deliver the object's next version.
    Await,
    /// The write conflicted. Repeat it after this time, unless the watch delivers a newer version first.
    Requeue(Duration),
    Retry {
        cause: String,
        wait: Duration,
    },
}

impl Attempts {
    /// Records that a write is being sent. `found` is a digest of the object, or `None` for an intended repeat.
    pub(crate) fn begin(&mut self, found: Option<u32>, now: Timestamp) {
        let second = u32::try_from(now.as_second()).unwrap_or_default();
        let is_repeat = found == Some(self.last.0) && second.abs_diff(self.last.1) < REPEAT_SECONDS;
        // A retry does not count as a repeat, because the failed write had no effect that could be undone.
        self.repeats = if is_repeat { self.repeats.saturating_add(u8::from(self.failures == 0)) } else { 0 };
        self.last = (found.unwrap_or_default(), second);
    }

    /// Records a write's outcome. `is_outdated` means that the watch has since delivered a newer version.
    pub(crate) fn end(&mut self, outcome: Outcome, took: Duration, is_outdated: bool) -> NextAction {
        let is_slow = took >= SLOW && matches!(outcome, Outcome::Refused(_) | Outcome::Failed(_));
        self.slow_failures = if is_slow { self.slow_failures.saturating_add(1) } else { 0 };
        let (cause, is_stuck) = match outcome {
            Outcome::Stored(_) => {
                self.stored = self.stored.saturating_add(1);
                if self.stored <= MAX_WRITES && self.repeats < MAX_WRITES {
                    return NextAction::Await;
                }
                (UNDONE.into(), true)
            }
            Outcome::Conflict(_) if is_outdated => return NextAction::Await,
            Outcome::Conflict(_) if self.failures < MAX_CONFLICTS => {
                self.failures += 1;
                return NextAction::Requeue(WATCH_LAG);
            }
            Outcome::Conflict(cause) | Outcome::Refused(cause) => (cause, true),
            Outcome::Failed(cause) if self.slow_failures > 1 => {
                (format!("{cause}; check for an admission webhook that does not respond"), true)
            }
            Outcome::Failed(cause) => (cause, false),
        };
        (self.failures, self.is_stuck) = (self.failures.saturating_add(1), self.is_stuck || is_stuck);
        NextAction::Retry { cause, wait: backoff(self.failures.max(self.repeats)) }
    }

    pub(crate) fn reset(&mut self) {
        *self = Self { repeats: self.repeats, last: self.last, ..Self::default() };
    }

    /// Whether the next write will probably take seconds to fail.
    pub(crate) fn hangs(&self) -> bool {
        self.is_stuck && self.slow_failures > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of eight writes are taken for undone, if the object is at rest after each.
    fn undone(found: impl Fn(u32) -> Option<u32>, seconds_apart: u32) -> Vec<u32> {
        let mut attempts = Attempts::default();
        let is_undone = |number: &u32| {
            attempts.begin(found(*number), Timestamp::from_second((number * seconds_apart).into()).unwrap());
            let next = attempts.end(Outcome::Stored(Vec::new()), Duration::ZERO, false);
            attempts.reset();
            next != NextAction::Await
        };
        (1..=8).filter(is_undone).collect()
    }

    #[test]
    fn only_the_same_write_again_and_again_is_taken_for_undone() {
        assert_eq!(undone(|_| Some(7), 1), [5, 6, 7, 8]);
        let (other_writes, rare_writes, reminders) = (undone(Some, 1), undone(|_| Some(7), 60), undone(|_| None, 1));
        assert_eq!([other_writes, rare_writes, reminders], [[0; 0]; 3]);
    }

    #[test]
    fn two_timeouts_make_an_object_stuck_and_an_api_server_that_is_down_does_not() {
        let stuck_after = |took| {
            let mut attempts = Attempts::default();
            (1..10).find(|_| {
                attempts.end(Outcome::Failed("no answer".into()), took, false);
                attempts.is_stuck
            })
        };
        assert_eq!([Duration::from_secs(10), Duration::ZERO].map(stuck_after), [Some(2), None]);
    }
}
