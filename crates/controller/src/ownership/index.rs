//! The Nodes and Services that the controller knows, and which of them need a look.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use kube::api::ObjectMeta;
use metes_policy::{node::Node, service::Service};
use tokio::time::Instant;

use super::entry::{Entry, Kind, Object, Urgency};

/// A Node's name, or a Service's `namespace/name`.
pub(crate) type Key = Arc<str>;

pub(crate) fn key(metadata: &ObjectMeta) -> Key {
    let name = metadata.name.as_deref().unwrap_or_default();
    metadata.namespace.as_ref().map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}").into())
}

/// The objects of one kind that need a look.
#[derive(Default)]
struct Queue {
    /// Looked at before `resync`, so that a joining Node does not wait behind a class's edit.
    changed: VecDeque<Key>,
    resync: VecDeque<Key>,
}

#[derive(Default)]
pub(crate) struct Index {
    /// Boxed, since a B-tree's nodes are often half empty.
    entries: BTreeMap<Key, Box<Entry>>,
    /// By [`Kind`], so that Nodes do not wait behind Services whose writes hang.
    queues: [Queue; 2],
    timers: BTreeSet<(Instant, Key)>,
    /// Each object has one timer at most. Otherwise every event would begin another chain of retries.
    due: BTreeMap<Key, Instant>,
    unsynced: usize,
}

impl Index {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries.iter().map(|(key, entry)| (key, &**entry))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key).map(|entry| &**entry)
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = &Service> {
        self.entries.values().filter_map(|entry| match &entry.object {
            Object::Service(service) => Some(service),
            Object::Node(_) => None,
        })
    }

    pub(crate) fn get_mut(&mut self, key: &str) -> Option<&mut Entry> {
        self.entries.get_mut(key).map(|entry| &mut **entry)
    }

    pub(crate) fn node(&self, key: &str) -> Option<&Node> {
        match &self.entries.get(key)?.object {
            Object::Node(node) => Some(node),
            Object::Service(_) => None,
        }
    }

    /// Takes in a version of an object, and tells whether anything that matters has changed.
    pub(crate) fn put(&mut self, metadata: ObjectMeta, object: Object) -> bool {
        let key = key(&metadata);
        let version: Box<str> = metadata.resource_version.unwrap_or_default().into();
        if let Some(entry) = self.get_mut(&key).filter(|entry| entry.object.uid() == object.uid()) {
            entry.unlisted = false;
            if entry.version == version {
                return false;
            }
            entry.version = version;
            if !std::mem::take(&mut entry.written) && entry.object == object {
                return false;
            }
            entry.update(object);
        } else {
            self.remove(&key);
            self.entries.insert(key.clone(), Box::new(Entry::new(object, version)));
        }
        self.enqueue(key, Urgency::Changed);
        true
    }

    pub(crate) fn remove(&mut self, key: &str) -> bool {
        self.settle(key);
        self.entries.remove(key).is_some()
    }

    pub(crate) fn begin_list(&mut self, kind: Kind) {
        self.entries.values_mut().filter(|entry| entry.kind() == kind).for_each(|entry| entry.unlisted = true);
    }

    /// Drops what the list lacked. Updating in place, unlike a swap, never holds the cluster twice.
    pub(crate) fn end_list(&mut self, kind: Kind) {
        let gone = self.iter().filter(|(_, entry)| entry.unlisted && entry.kind() == kind);
        for key in gone.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.remove(&key);
        }
    }

    fn enqueue(&mut self, key: Key, urgency: Urgency) {
        if let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.queued < Some(urgency)) {
            (entry.queued, entry.queued_at) = (Some(urgency), Instant::now());
            self.queues[entry.kind() as usize].changed.push_back(key);
        }
        // A standby never drains the queue, and must not keep the name of every object that ever came and went.
        if self.queues.iter().map(|queue| queue.changed.len()).sum::<usize>() > 2 * self.entries.len() + 1024 {
            self.resync_all();
        }
    }

    /// Has every object looked at again. [`Self::first_unsynced`] tells when that is done.
    pub(crate) fn resync_all(&mut self) {
        let now = Instant::now();
        self.queues = Default::default();
        for (key, entry) in &mut self.entries {
            (entry.unsynced, entry.queued, entry.queued_at) = (true, Some(Urgency::Resync), now);
            self.queues[entry.kind() as usize].resync.push_back(key.clone());
        }
        self.unsynced = self.entries.len();
    }

    pub(crate) fn recheck(&mut self, key: Key) {
        self.enqueue(key, Urgency::Changed);
    }

    pub(crate) fn recheck_namespace(&mut self, namespace: &str) {
        let prefix = format!("{namespace}/");
        let keys =
            self.entries.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded)).map(|(key, _)| key);
        for key in keys.take_while(|key| key.starts_with(&prefix)).cloned().collect::<Vec<_>>() {
            self.enqueue(key, Urgency::Changed);
        }
    }

    pub(crate) fn recheck_after(&mut self, key: Key, wait: Duration) {
        let Some(due) = Instant::now().checked_add(wait) else { return };
        if let Some(replaced) = self.due.insert(key.clone(), due) {
            self.timers.remove(&(replaced, key.clone()));
        }
        self.timers.insert((due, key));
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(crate) fn fire_timers(&mut self) {
        while self.next_timer().is_some_and(|due| due <= Instant::now()) {
            let Some((_, key)) = self.timers.pop_first() else { return };
            self.due.remove(&key);
            if let Some(entry) = self.get_mut(&key) {
                (entry.written, entry.backing_off) = (false, false);
                self.enqueue(key, Urgency::Changed);
            }
        }
    }

    pub(crate) fn has_work(&self, kind: Kind) -> bool {
        let queue = &self.queues[kind as usize];
        !queue.changed.is_empty() || !queue.resync.is_empty()
    }

    /// The next object of this kind to look at.
    pub(crate) fn pop(&mut self, kind: Kind) -> Option<Key> {
        loop {
            let queue = &mut self.queues[kind as usize];
            let key = queue.changed.pop_front().or_else(|| queue.resync.pop_front())?;
            if self
                .get_mut(&key)
                .is_some_and(|entry| entry.queued.take().is_some() && !entry.written && !entry.backing_off)
            {
                return Some(key);
            }
        }
    }

    /// Notes that the object is as it should be, and tells whether that ends the resync.
    pub(crate) fn settle(&mut self, key: &str) -> bool {
        let counted = self.get_mut(key).is_some_and(|entry| std::mem::take(&mut entry.unsynced));
        self.unsynced -= usize::from(counted);
        counted && self.unsynced == 0
    }

    /// An object that has not been seen to be right since the classes last changed.
    pub(crate) fn first_unsynced(&self) -> Option<(&Key, &Entry)> {
        self.iter().take_while(|_| self.unsynced > 0).find(|(_, entry)| entry.unsynced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_has_one_timer_however_often_its_write_fails() {
        let mut objects = Index::default();
        objects.put(ObjectMeta { name: Some("w-1".into()), ..Default::default() }, Object::Node(Node::default()));
        assert_eq!(objects.pop(Kind::Node).as_deref(), Some("w-1"));
        for wait in [Duration::from_secs(60), Duration::from_secs(30), Duration::ZERO] {
            objects.recheck_after("w-1".into(), wait);
        }
        objects.fire_timers();
        assert_eq!((objects.pop(Kind::Node).as_deref(), objects.next_timer()), (Some("w-1"), None));
    }
}
