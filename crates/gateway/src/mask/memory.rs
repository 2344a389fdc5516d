//! What the CCM's caches have been given, by UID.
//!
//! Records on the objects decide what a CCM sees. This only says whether an object must be withdrawn from a cache, and
//! keeps an object in view that has lost both of its records.

use std::collections::HashMap;

use metes_policy::stable_hash;
use parking_lot::Mutex;

/// What a cache has of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Held {
    /// The object, as the class's own.
    Own,
    /// The object, as another's or nobody's.
    Seen,
    /// Nothing, once the cache has reached this resourceVersion.
    AbsentFrom(u64),
}

/// Two numbers for each object, since a large cluster has 15,000.
#[derive(Default)]
pub(crate) struct Memory(Mutex<HashMap<u64, u64>>);

const OWN: u64 = u64::MAX;
const SEEN: u64 = u64::MAX - 1;

impl Memory {
    pub(super) fn get(&self, uid: &str) -> Option<Held> {
        self.0.lock().get(&stable_hash(uid)).map(|packed| match *packed {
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
        match packed {
            Some(packed) => self.0.lock().insert(stable_hash(uid), packed),
            None => self.0.lock().remove(&stable_hash(uid)),
        };
    }
}
