//! A cache of one kind of object, updated from a watch and from the responses to this process's own writes.

use std::{collections::HashMap, ops::Deref, sync::Arc};

use futures::{Stream, StreamExt};
use kube::runtime::watcher::Event;
use parking_lot::RwLock;
use tokio::sync::watch;

/// A Node's name, or a Service's `namespace/name`.
pub(crate) type Key = Arc<str>;

pub(crate) trait Cached: Clone + PartialEq {
    fn key(&self) -> Key;
    fn uid(&self) -> &str;
}

/// An object with its resourceVersion, on which any write based on this copy is conditional.
#[derive(Clone)]
pub(crate) struct Seen<T> {
    pub(crate) object: Arc<T>,
    pub(crate) version: Arc<str>,
}

impl<T> Seen<T> {
    pub(crate) fn new(object: T, version: Option<&str>) -> Self {
        Self { object: Arc::new(object), version: version.unwrap_or_default().into() }
    }

    /// resourceVersions of one resource are increasing numbers. If they do not parse, the later arrival wins.
    fn is_older_than(&self, other: &Self) -> bool {
        matches!((self.version.parse::<u128>(), other.version.parse::<u128>()), (Ok(own), Ok(other)) if own < other)
    }
}

impl<T> Deref for Seen<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.object
    }
}

type Listener<T> = Box<dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Store<T> {
    objects: RwLock<HashMap<Key, Seen<T>>>,
    listeners: RwLock<Vec<Listener<T>>>,
    is_listed: watch::Sender<bool>,
}

impl<T: Cached> Store<T> {
    pub(crate) fn get(&self, key: &str) -> Option<Seen<T>> {
        self.objects.read().get(key).cloned()
    }

    /// Calls `look` for each object, in no particular order.
    pub(crate) fn visit(&self, mut look: impl FnMut(&Key, &Seen<T>)) {
        self.objects.read().iter().for_each(|(key, seen)| look(key, seen));
    }

    pub(crate) fn select(&self, wanted: impl Fn(&T) -> bool) -> Vec<Seen<T>> {
        self.objects.read().values().filter(|seen| wanted(seen)).cloned().collect()
    }

    /// Calls `listener` for each existing object, and then for each change with the old and the new object.
    pub(crate) fn listen(&self, listener: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static) {
        let mut listeners = self.listeners.write();
        self.visit(|key, seen| listener(key, None, Some(seen)));
        listeners.push(Box::new(listener));
    }

    /// Returns once the first list has completed. Before that, a missing object would look deleted.
    pub(crate) async fn listed(&self) {
        let _ = self.is_listed.subscribe().wait_for(|listed| *listed).await;
    }

    /// Stores the response to a request, so that the next reconcile does not act on an older copy.
    pub(crate) fn written(&self, seen: Seen<T>) {
        self.put(seen, |old, new| old.is_some_and(|old| old.uid() == new.uid() && old.is_older_than(new)));
    }

    fn put(&self, new: Seen<T>, should_replace: impl FnOnce(Option<&Seen<T>>, &Seen<T>) -> bool) {
        let (key, mut objects) = (new.key(), self.objects.write());
        if should_replace(objects.get(&key), &new) {
            let old = objects.insert(key.clone(), new.clone());
            drop(objects);
            self.notify(&key, old.as_deref(), Some(&new));
        }
    }

    fn notify(&self, key: &Key, old: Option<&T>, new: Option<&T>) {
        if old != new {
            self.listeners.read().iter().for_each(|listener| listener(key, old, new));
        }
    }

    /// Follows a watch. A relist replaces the contents only once it is complete.
    pub(crate) async fn follow<K>(
        &self,
        mut events: impl Stream<Item = Event<K>> + Unpin,
        read: impl Fn(K) -> Seen<T>,
    ) {
        let mut listing = HashMap::new();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listing.clear(),
                Event::InitApply(object) => {
                    let seen = read(object);
                    listing.insert(seen.key(), seen);
                }
                Event::InitDone => {
                    let new = std::mem::take(&mut listing);
                    let mut old = std::mem::replace(&mut *self.objects.write(), new.clone());
                    new.iter().for_each(|(key, seen)| self.notify(key, old.remove(key).as_deref(), Some(seen)));
                    old.iter().for_each(|(key, seen)| self.notify(key, Some(seen), None));
                    self.is_listed.send_replace(true);
                }
                Event::Apply(object) => {
                    self.put(read(object), |old, new| !old.is_some_and(|old| new.is_older_than(old)))
                }
                Event::Delete(object) => {
                    let key = read(object).key();
                    let old = self.objects.write().remove(&key);
                    self.notify(&key, old.as_deref(), None);
                }
            }
        }
    }
}
