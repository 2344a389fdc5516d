//! Deduplicated Events. A lasting failure is reported again only shortly before its Event would expire.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use metes_client::{Recorder, Subject};
use metes_policy::Finding;
use parking_lot::Mutex;

use crate::Error;

/// Half the time for which the API server keeps an Event.
const PERIOD_SECONDS: i64 = 1800;
/// Bounds the memory used for deduplication, in case every error from a cloud has a different message.
const REMEMBERED: usize = 16_384;

pub(crate) struct Events {
    pub(crate) recorder: Recorder,
    hasher: RandomState,
    sent: Mutex<HashSet<u64>>,
}

impl Events {
    pub(crate) fn new(recorder: Recorder) -> Self {
        Self { recorder, hasher: RandomState::new(), sent: Mutex::default() }
    }

    pub(crate) fn normal(&self, subject: Subject, reason: &'static str, message: impl Into<String>, occasion: &str) {
        self.record(subject, Finding { reason, message: message.into(), needs_attention: false }, occasion);
    }

    pub(crate) fn warning(&self, subject: Subject, reason: &'static str, message: impl Into<String>) {
        let period = (jiff::Timestamp::now().as_second() / PERIOD_SECONDS).to_string();
        self.record(subject, Finding { reason, message: message.into(), needs_attention: true }, &period);
    }

    /// Reports `error` under its own reason, or else under `reason`.
    pub(crate) fn failure(&self, subject: Subject, reason: &'static str, error: &Error) {
        self.warning(subject, error.reason.unwrap_or(reason), error.to_string());
    }

    fn record(&self, subject: Subject, finding: Finding, occasion: &str) {
        let mut sent = self.sent.lock();
        if sent.len() >= REMEMBERED {
            sent.clear();
        }
        if sent.insert(self.hasher.hash_one((&subject, &finding.message, occasion))) {
            self.recorder.record(subject, finding, occasion);
        }
    }
}
