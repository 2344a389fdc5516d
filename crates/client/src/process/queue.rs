//! The building blocks of a work queue: the keys that are ready now, and timers for those that are requeued.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use tokio::time::Instant;

/// A queue rebuilds its FIFOs once they hold this many items more than twice the number of queued keys.
const SLACK: usize = 1024;

/// Which of a queue's two FIFOs a key waits in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The object has changed. It goes first, so that a pass over all Nodes does not hold up a joining Node.
    Changed,
    /// A resync or a retry.
    Routine,
}

/// A deduplicating queue of keys, ordered by priority and then by arrival.
#[derive(Default)]
pub struct WorkQueue<K> {
    /// One FIFO for each priority. It can hold stale items, for keys that have since been removed or promoted.
    lines: [VecDeque<K>; 2],
    waiting: BTreeMap<K, Priority>,
}

impl<K: Ord + Clone> WorkQueue<K> {
    /// Adds a key. Returns false if it is already queued with this priority or a higher one.
    pub fn add(&mut self, key: K, priority: Priority) -> bool {
        if self.waiting.get(&key).is_some_and(|present| *present <= priority) {
            return false;
        }
        self.waiting.insert(key.clone(), priority);
        self.lines[priority as usize].push_back(key);
        // A standby never pops, and would otherwise keep the name of every object that has ever existed.
        if self.lines.iter().map(VecDeque::len).sum::<usize>() > 2 * self.waiting.len() + SLACK {
            self.lines = Default::default();
            self.waiting.iter().for_each(|(key, priority)| self.lines[*priority as usize].push_back(key.clone()));
        }
        true
    }

    /// Forgets a key whose object is gone.
    pub fn remove(&mut self, key: &K) {
        self.waiting.remove(key);
    }

    /// Takes the next key.
    pub fn pop(&mut self) -> Option<K> {
        let mut places = std::iter::from_fn(|| self.lines.iter_mut().find_map(VecDeque::pop_front));
        let key = places.find(|key| self.waiting.remove(key).is_some());
        if self.waiting.is_empty() {
            // Frees the memory that a resync of the whole cluster needed.
            self.lines = Default::default();
        }
        key
    }

    /// How many keys are queued.
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}

/// Requeue timers. Each key has at most one, or every event would start another chain of retries.
#[derive(Default)]
pub struct Timers<K> {
    by_time: BTreeSet<(Instant, K)>,
    by_key: BTreeMap<K, Instant>,
}

impl<K: Ord + Clone> Timers<K> {
    /// Sets the key's timer, unless the key already has an earlier one.
    pub fn set(&mut self, key: K, at: Instant) {
        if self.by_key.get(&key).is_none_or(|present| at < *present) {
            self.cancel(&key);
            self.by_key.insert(key.clone(), at);
            self.by_time.insert((at, key));
        }
    }

    /// Removes the key's timer.
    pub fn cancel(&mut self, key: &K) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    /// When the first timer fires.
    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    /// Takes a key whose timer has fired by `now`.
    pub fn pop_due(&mut self, now: Instant) -> Option<K> {
        let (_, key) = self.by_time.first().filter(|(at, _)| *at <= now)?.clone();
        self.cancel(&key);
        Some(key)
    }

    /// How many keys have a timer.
    pub fn count(&self) -> usize {
        self.by_key.len()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{Priority::*, *};

    #[test]
    fn changed_keys_go_first_and_no_key_comes_twice() {
        let mut queue = WorkQueue::default();
        let added = [("a", Routine), ("b", Routine), ("c", Changed), ("b", Changed), ("c", Routine), ("d", Changed)];
        assert_eq!(added.map(|(key, priority)| queue.add(key, priority)), [true, true, true, true, false, true]);
        queue.remove(&"d");
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(), ["c", "b", "a"]);
    }

    #[test]
    fn a_queue_that_is_never_drained_forgets_removed_keys() {
        let mut queue = WorkQueue::default();
        queue.add(0, Routine);
        for key in 1..10 * SLACK {
            queue.add(key, Changed);
            queue.remove(&key);
        }
        assert!(queue.lines.iter().all(|line| line.len() < 2 * SLACK));
        assert_eq!([queue.pop(), queue.pop()], [Some(0), None]);
    }

    #[test]
    fn a_key_keeps_only_its_earliest_timer() {
        let (mut timers, start) = (Timers::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        [("a", 60), ("a", 10), ("a", 30), ("b", 20), ("c", 5)]
            .into_iter()
            .for_each(|(key, due)| timers.set(key, at(due)));
        timers.cancel(&"c");
        assert_eq!(timers.next(), Some(at(10)));
        assert_eq!([9, 10, 19, 99, 99].map(|now| timers.pop_due(at(now))), [None, Some("a"), None, Some("b"), None]);
    }
}
