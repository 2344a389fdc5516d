//! Remembers, by UID, which objects the CCM's informer caches have been sent.
//!
//! The records on an object decide whether a CCM sees it. This memory only determines whether an object must be
//! withdrawn from a cache, and keeps an object in view after it has lost both of its records.

use std::{collections::BTreeMap, convert::Infallible, path::PathBuf, time::Duration};

use metes_client::heartbeat::Reporter;
use metes_policy::stable_hash;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Recent;
use crate::endpoint::write_private;

const SAVE_PERIOD: Duration = Duration::from_secs(1);

/// What the CCM's caches hold for one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Held {
    /// The object, as the class's own.
    Own,
    /// The object, as belonging to another class or to none.
    Seen,
    /// Nothing, once the cache has reached this resourceVersion.
    AbsentFrom(u64),
}

pub(crate) struct Memory {
    /// Packed into two integers per object, since a large cluster has 15,000. A hash map would double as it grows.
    held: Mutex<BTreeMap<u64, u64>>,
    /// Saves the class's own objects. A CCM outlives its gateway, and cleans up whatever the next gateway omits.
    file: PathBuf,
    own_changed: Notify,
    pub(crate) recent: Recent,
    pub(crate) reporter: Reporter,
}

const OWN: u64 = u64::MAX;
const SEEN: u64 = u64::MAX - 1;

impl Memory {
    /// Starts from what an earlier gateway saved in `file`.
    pub(crate) fn load(file: PathBuf) -> Self {
        let saved = std::fs::read(&file).unwrap_or_default();
        let held = saved.as_chunks().0.iter().map(|digest| (u64::from_le_bytes(*digest), OWN)).collect();
        Self {
            held: Mutex::new(held),
            file,
            own_changed: Notify::new(),
            recent: Recent::default(),
            reporter: Reporter::default(),
        }
    }

    pub(crate) async fn keep_saved(&self) -> Infallible {
        loop {
            self.own_changed.notified().await;
            let own: Vec<_> =
                self.held.lock().iter().filter(|it| *it.1 == OWN).flat_map(|it| it.0.to_le_bytes()).collect();
            if let Err(error) = write_private(&self.file, own) {
                tracing::warn!(file = %self.file.display(), %error, "cannot save the list of the class's objects");
            }
            tokio::time::sleep(SAVE_PERIOD).await;
        }
    }

    pub(super) fn get(&self, uid: &str) -> Option<Held> {
        self.held.lock().get(&stable_hash(uid)).map(|packed| match *packed {
            OWN => Held::Own,
            SEEN => Held::Seen,
            version => Held::AbsentFrom(version),
        })
    }

    pub(super) fn set(&self, uid: &str, held: Option<Held>) {
        let packed = held.map(|held| match held {
            Held::Own => OWN,
            Held::Seen => SEEN,
            Held::AbsentFrom(version) => version.min(SEEN - 1),
        });
        let earlier = match packed {
            Some(packed) => self.held.lock().insert(stable_hash(uid), packed),
            None => self.held.lock().remove(&stable_hash(uid)),
        };
        if (earlier == Some(OWN)) != (packed == Some(OWN)) {
            self.own_changed.notify_one();
        }
    }
}
