//! The Nodes and Services that the controller knows, and which of them need a look.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound,
    sync::Arc,
    time::Duration,
};

use kube::api::ObjectMeta;
use metes_api::ClassName;
use metes_client::Subject;
use metes_policy::{
    node::{self, Node},
    rights::Rights,
    service::{Phase, Service},
};
use tokio::time::Instant;

/// A Node's name, or a Service's `namespace/name`.
pub(crate) type Key = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Object {
    Node(Node),
    Service(Service),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Node,
    Service,
}

pub(crate) struct Entry {
    pub(crate) object: Object,
    pub(crate) version: Box<str>,
    /// Its stamp's state, as the metrics name it.
    pub(crate) state: &'static str,
    pub(crate) queued_at: Instant,
    /// The owner that its stamp names.
    pub(crate) owner: Option<ClassName>,
    /// The other classes that have a duty on it, or are offered it.
    pub(crate) others: Box<[ClassName]>,
    /// Since when the Node has been `Pending`, or the Service `CleanedUp`.
    pub(crate) waiting_since: Option<Instant>,
    /// The classes of which any may have served it so far. See [`crate::plan::Plan`].
    pub(crate) contenders: Box<[ClassName]>,
    /// The Service before it lost its conditions, until they are back.
    pub(crate) earlier: Option<Box<Service>>,
    /// A hash of the warning last recorded for it.
    pub(crate) warned: Option<u64>,
    /// A write to this version has been sent. The next version, or a retry, clears it.
    pub(crate) written: bool,
    /// How many writes to it have failed, and how many were stored, since it was last as it should be.
    pub(crate) failures: u8,
    pub(crate) stored: u8,
    /// Its write is refused or undone, so no class waits for it.
    pub(crate) stuck: bool,
    /// It is not looked at until its timer fires, whatever events come.
    pub(crate) backing_off: bool,
    /// Not yet seen to be right since the classes last changed.
    unsynced: bool,
    queued: Option<Urgency>,
    /// Not yet seen in the list that is being read.
    unlisted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Resync,
    Changed,
}

impl Object {
    fn uid(&self) -> &str {
        match self {
            Self::Node(node) => &node.uid,
            Self::Service(service) => &service.uid,
        }
    }
}

impl Entry {
    /// Takes in the next version. One write to `/status` can destroy both records, and then only this memory is left.
    fn update(&mut self, mut object: Object) {
        match (&mut object, &mut self.object) {
            (Object::Node(new), Object::Node(old)) if new.has_no_record() => new.record = old.record.take(),
            (Object::Service(new), Object::Service(old)) if new.stamp.is_none() && old.stamp.is_some() => {
                self.earlier = Some(Box::new(old.clone()));
            }
            (Object::Service(new), _) if new.stamp.is_some() => self.earlier = None,
            _ => {}
        }
        self.object = object;
        self.read_stamp();
    }

    pub(crate) fn kind(&self) -> Kind {
        match self.object {
            Object::Node(_) => Kind::Node,
            Object::Service(_) => Kind::Service,
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        let (namespace, name) = match &self.object {
            Object::Node(node) => (None, &node.name),
            Object::Service(service) => (Some(service.namespace.to_string()), &service.name),
        };
        Subject { namespace, name: name.to_string(), uid: self.object.uid().into() }
    }

    fn read_stamp(&mut self) {
        match &self.object {
            Object::Node(node) => {
                let stamp = node::Stamp::read(node.labels.iter());
                self.state = stamp.state.map_or("Unstamped", node::State::as_str);
                let pending = stamp.state == Some(node::State::Pending);
                self.waiting_since = pending.then(|| self.waiting_since.unwrap_or_else(Instant::now));
                let holders =
                    stamp.rights.into_iter().filter(|(_, rights)| *rights != Rights::Observe).map(|(class, _)| class);
                self.others = holders.filter(|class| Some(class) != stamp.owner.as_ref()).collect();
                self.owner = stamp.owner;
            }
            Object::Service(service) => {
                let unowned = if service.class.is_some() { "Foreign" } else { "Unclaimed" };
                self.state = service.stamp.as_ref().map_or(unowned, |stamp| stamp.state());
                let waits = service.stamp.as_ref().is_some_and(|stamp| stamp.phase == Phase::CleanedUp);
                self.waiting_since = waits.then(|| self.waiting_since.unwrap_or_else(Instant::now));
                self.owner = service.stamp.as_ref().map(|stamp| stamp.owner.clone());
            }
        }
    }
}

pub(crate) fn key(metadata: &ObjectMeta) -> Key {
    let name = metadata.name.as_deref().unwrap_or_default();
    metadata.namespace.as_ref().map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}").into())
}

#[derive(Default)]
pub(crate) struct Objects {
    /// Boxed, since a B-tree's nodes are often half empty.
    entries: BTreeMap<Key, Box<Entry>>,
    /// Looked at before `resync`, so that a joining Node does not wait behind a class's edit.
    changed: VecDeque<Key>,
    resync: VecDeque<Key>,
    timers: BTreeSet<(Instant, Key)>,
    unsynced: usize,
}

impl Objects {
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
            let mut entry = Entry {
                object,
                version,
                state: "",
                queued_at: Instant::now(),
                owner: None,
                others: Box::default(),
                waiting_since: None,
                earlier: None,
                contenders: Box::default(),
                warned: None,
                written: false,
                failures: 0,
                stored: 0,
                stuck: false,
                backing_off: false,
                unsynced: false,
                queued: None,
                unlisted: false,
            };
            entry.read_stamp();
            self.entries.insert(key.clone(), Box::new(entry));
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
            self.changed.push_back(key);
        }
        // A standby never drains the queue, and must not keep the name of every object that ever came and went.
        if self.changed.len() > 2 * self.entries.len() + 1024 {
            self.resync_all();
        }
    }

    /// Has every object looked at again. [`Self::first_unsynced`] tells when that is done.
    pub(crate) fn resync_all(&mut self) {
        let now = Instant::now();
        for entry in self.entries.values_mut() {
            (entry.unsynced, entry.queued, entry.queued_at) = (true, Some(Urgency::Resync), now);
        }
        self.unsynced = self.entries.len();
        self.changed = VecDeque::new();
        self.resync = self.entries.keys().cloned().collect();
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
        self.timers.extend(Instant::now().checked_add(wait).map(|due| (due, key)));
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(crate) fn fire_timers(&mut self) {
        while self.next_timer().is_some_and(|due| due <= Instant::now()) {
            if let Some((_, key)) = self.timers.pop_first()
                && let Some(entry) = self.get_mut(&key)
            {
                (entry.written, entry.backing_off) = (false, false);
                self.enqueue(key, Urgency::Changed);
            }
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.changed.is_empty() || !self.resync.is_empty()
    }

    /// The next object to look at.
    pub(crate) fn pop(&mut self) -> Option<Key> {
        loop {
            let key = self.changed.pop_front().or_else(|| self.resync.pop_front())?;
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
