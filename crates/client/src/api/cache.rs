//! A small cache that follows a watch. A relist replaces its contents only once the list is complete.

use std::collections::BTreeMap;

use kube::{Resource, ResourceExt, runtime::watcher::Event};

/// A value for each object, by name.
pub struct Cache<V> {
    /// `None` until the first list has ended.
    current: Option<BTreeMap<String, V>>,
    listing: BTreeMap<String, V>,
}

impl<V> Default for Cache<V> {
    fn default() -> Self {
        Self { current: None, listing: BTreeMap::new() }
    }
}

impl<V: PartialEq> Cache<V> {
    /// Applies a watch event, storing `value(object)`. Returns the names whose values have changed.
    pub fn apply<K: Resource>(&mut self, event: Event<K>, value: impl Fn(K) -> V) -> Vec<String> {
        match (event, &mut self.current) {
            (Event::Init, _) => self.listing.clear(),
            (Event::InitApply(object), _) => drop(self.listing.insert(object.name_any(), value(object))),
            (Event::InitDone, current) => {
                let old = current.take().unwrap_or_default();
                let new = current.insert(std::mem::take(&mut self.listing));
                return old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).cloned().collect();
            }
            (Event::Apply(object), Some(current)) => {
                let (name, value) = (object.name_any(), value(object));
                if current.get(&name) != Some(&value) {
                    current.insert(name.clone(), value);
                    return vec![name];
                }
            }
            (Event::Delete(object), Some(current)) => {
                return current.remove_entry(&object.name_any()).map(|(name, _)| name).into_iter().collect();
            }
            (Event::Apply(_) | Event::Delete(_), None) => {}
        }
        Vec::new()
    }

    /// Whether the first list has completed.
    pub fn is_listed(&self) -> bool {
        self.current.is_some()
    }

    /// The value for the object of this name.
    pub fn get(&self, name: &str) -> Option<&V> {
        self.current.as_ref()?.get(name)
    }

    /// Every value.
    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.current.iter().flat_map(BTreeMap::values)
    }
}
