//! The controller's cache of Nodes and Services, and its work queues.

use std::{collections::BTreeMap, ops::Bound, sync::Arc, time::Duration};

use kube::{api::ObjectMeta, runtime::watcher::Event};
use metes_client::{Priority, Slim, Timers, WorkQueue};
use metes_policy::{node::Node, service::Service};
use tokio::time::Instant;

use super::entry::{Entry, Kind, Object};

/// A Node's name, or a Service's `namespace/name`.
pub(crate) type Key = Arc<str>;

pub(crate) fn key(metadata: &ObjectMeta) -> Key {
    let name = metadata.name.as_deref().unwrap_or_default();
    metadata.namespace.as_ref().map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}").into())
}

#[derive(Default)]
pub(crate) struct Index {
    /// Boxed, since a B-tree's nodes are often half empty.
    entries: BTreeMap<Key, Box<Entry>>,
    /// By [`Kind`], so that Nodes do not wait behind Services whose writes hang.
    queues: [WorkQueue<Key>; 2],
    timers: Timers<Key>,
    /// By [`Kind`]: whether the latest list has ended.
    listed: [bool; 2],
    unsynced: usize,
}

impl Index {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries.iter().map(|(key, entry)| (key, &**entry))
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key).map(|entry| &**entry)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.entries.values().filter_map(|entry| match &entry.object {
            Object::Node(node) => Some(node),
            Object::Service(_) => None,
        })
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

    /// Whether the index holds every Node and Service, and no list is in progress.
    pub(crate) fn is_listed(&self) -> bool {
        self.listed == [true; 2]
    }

    pub(crate) fn on_node(&mut self, event: Event<Slim<Node>>) -> bool {
        self.apply(Kind::Node, event, |node| Some(Object::Node(node)))
    }

    pub(crate) fn on_service(&mut self, event: Event<Slim<Service>>) -> bool {
        self.apply(Kind::Service, event, |it| (it.is_relevant() || it.has_owner_label()).then_some(Object::Service(it)))
    }

    /// Applies a watch event. Returns true if anything that ownership depends on has changed.
    fn apply<F>(&mut self, kind: Kind, event: Event<Slim<F>>, relevant: impl Fn(F) -> Option<Object>) -> bool {
        match event {
            Event::Init => {
                self.listed[kind as usize] = false;
                self.entries.values_mut().filter(|entry| entry.kind() == kind).for_each(|entry| entry.unlisted = true);
                false
            }
            // Updating in place, unlike swapping in a new list, never holds the cluster in memory twice.
            Event::InitDone => {
                self.listed[kind as usize] = true;
                let gone = self.iter().filter(|(_, entry)| entry.unlisted && entry.kind() == kind);
                for key in gone.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
                    self.remove(&key);
                }
                true
            }
            Event::InitApply(object) | Event::Apply(object) => match relevant(object.facts) {
                Some(facts) => self.put(object.metadata, facts),
                None => self.remove(&key(&object.metadata)),
            },
            Event::Delete(object) => self.remove(&key(&object.metadata)),
        }
    }

    fn put(&mut self, metadata: ObjectMeta, object: Object) -> bool {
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
        self.requeue(key);
        true
    }

    fn remove(&mut self, key: &Key) -> bool {
        self.settle(key);
        self.timers.cancel(key);
        self.entries.remove(key).inspect(|entry| self.queues[entry.kind() as usize].remove(key)).is_some()
    }

    /// Queues every object. [`Self::first_unsynced`] tells when all of them have been reconciled.
    pub(crate) fn resync_all(&mut self) {
        let now = Instant::now();
        for (key, entry) in &mut self.entries {
            (entry.unsynced, entry.queued_at) = (true, now);
            self.queues[entry.kind() as usize].add(key.clone(), Priority::Routine);
        }
        self.unsynced = self.entries.len();
    }

    pub(crate) fn requeue(&mut self, key: Key) {
        if let Some(entry) = self.entries.get_mut(&key)
            && self.queues[entry.kind() as usize].add(key, Priority::Changed)
        {
            entry.queued_at = Instant::now();
        }
    }

    pub(crate) fn requeue_namespace(&mut self, namespace: &str) {
        let prefix = format!("{namespace}/");
        let keys =
            self.entries.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded)).map(|(key, _)| key);
        for key in keys.take_while(|key| key.starts_with(&prefix)).cloned().collect::<Vec<_>>() {
            self.requeue(key);
        }
    }

    pub(crate) fn requeue_after(&mut self, key: Key, wait: Duration) {
        if let Some(due) = Instant::now().checked_add(wait) {
            self.timers.set(key, due);
        }
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub(crate) fn fire_timers(&mut self, now: Instant) {
        while let Some(key) = self.timers.pop_due(now) {
            if let Some(entry) = self.get_mut(&key) {
                (entry.written, entry.backing_off) = (false, false);
                self.requeue(key);
            }
        }
    }

    pub(crate) fn has_work(&self, kind: Kind) -> bool {
        self.queues[kind as usize].waiting() > 0
    }

    /// The next object to reconcile. One with a write in flight, or in a backoff, is skipped and requeued later.
    pub(crate) fn pop(&mut self, kind: Kind) -> Option<Key> {
        let mut keys = std::iter::from_fn(|| self.queues[kind as usize].pop());
        keys.find(|key| self.entries.get(key).is_some_and(|entry| !entry.written && !entry.backing_off))
    }

    /// Marks the object as up to date. Returns true if that completes the resync.
    pub(crate) fn settle(&mut self, key: &str) -> bool {
        let counted = self.get_mut(key).is_some_and(|entry| std::mem::take(&mut entry.unsynced));
        self.unsynced -= usize::from(counted);
        counted && self.unsynced == 0
    }

    /// An object that has not been confirmed as up to date since the classes last changed.
    pub(crate) fn first_unsynced(&self) -> Option<(&Key, &Entry)> {
        self.iter().take_while(|_| self.unsynced > 0).find(|(_, entry)| entry.unsynced)
    }
}

#[cfg(test)]
mod tests;
