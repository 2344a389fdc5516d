//! Where in the file a value is, and what is wrong with it.

use std::{collections::HashMap, fmt, hash::Hash};

/// Where a value is. It is small, since one is kept for each name and address.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) document: usize,
    /// The field path, with `#` in place of each list index.
    pub(super) keys: &'static str,
    pub(super) items: [usize; 2],
}

impl Place {
    pub(super) fn at(self, keys: &'static str) -> Self {
        Self { keys, ..self }
    }

    pub(super) fn within(self, keys: &'static str, item: usize) -> Self {
        Self { keys, items: [self.items[0], item], ..self }
    }

    pub(super) fn path(&self) -> Vec<String> {
        let mut items = self.items.iter();
        let mut step = |key: &str| if key == "#" { items.next().map(usize::to_string) } else { Some(key.into()) };
        self.keys.split('.').filter_map(&mut step).collect()
    }

    pub(super) fn fault(self, problem: String) -> Fault {
        Fault { place: self, problem, earlier: None }
    }

    pub(super) fn check<T>(self, outcome: Result<T, String>) -> Result<T, Fault> {
        outcome.map_err(|problem| self.fault(problem))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text =
            self.items.iter().fold(self.keys.to_owned(), |text, item| text.replacen(".#", &format!("[{item}]"), 1));
        formatter.write_str(&text)
    }
}

pub(super) struct Fault {
    pub(super) place: Place,
    pub(super) problem: String,
    /// The earlier value that this one conflicts with.
    pub(super) earlier: Option<Place>,
}

/// Values that must be unique among the machines, or among the pools.
pub(super) struct Unique<K>(pub(super) HashMap<K, Place>);

impl<K: Hash + Eq + fmt::Display> Unique<K> {
    pub(super) fn with_capacity(count: usize) -> Self {
        Self(HashMap::with_capacity(count))
    }

    pub(super) fn add(&mut self, value: K, place: Place) -> Result<(), Fault> {
        match self.0.get(&value) {
            // One machine may have an address as both its internal and its external one.
            Some(earlier) if (earlier.document, earlier.items[0]) == (place.document, place.items[0]) => Ok(()),
            Some(earlier) => Err(Fault {
                earlier: Some(*earlier),
                ..place.fault(format!("{value} appears twice; change or remove one"))
            }),
            None => {
                self.0.insert(value, place);
                Ok(())
            }
        }
    }
}
