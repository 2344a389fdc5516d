//! An object's labels, and selectors on them.

use std::{borrow::Cow, collections::BTreeMap};

use metes_api::{LabelSelector, Operator};
use serde::{Deserialize, Deserializer};

/// An object's labels in one allocation, since the controller holds those of every Node and Service.
#[derive(Clone, Debug, Default, Eq)]
pub struct Labels(Box<str>);

/// The API server allows this character in no key and no value.
const END: char = '\n';

impl Labels {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find_map(|(candidate, value)| (candidate == key).then_some(value))
    }

    /// Every key with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split_terminator(END).filter_map(|label| label.split_once('='))
    }

    /// These labels with `key` set to `value`, or without it.
    pub fn with(&self, key: &str, value: Option<&str>) -> Self {
        self.iter().filter(|(other, _)| *other != key).chain(value.map(|value| (key, value))).collect()
    }

    /// These labels after `changes`, in which `None` removes a label.
    pub fn changed(&self, changes: &BTreeMap<String, Option<String>>) -> Self {
        let set = changes.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)));
        self.iter().filter(|(key, _)| !changes.contains_key(*key)).chain(set).collect()
    }

    /// The changes that turn these labels into `next`.
    pub fn changes_to(&self, next: &Self) -> BTreeMap<String, Option<String>> {
        let keys = self.iter().chain(next.iter()).map(|(key, _)| key).filter(|key| self.get(key) != next.get(key));
        keys.map(|key| (key.to_owned(), next.get(key).map(Into::into))).collect()
    }

    /// Whether these labels match `selector`. With no selector, all labels match.
    pub(crate) fn satisfy(&self, selector: Option<&LabelSelector>) -> bool {
        let Some(selector) = selector else { return true };
        selector.match_labels.iter().all(|(key, value)| self.get(key) == Some(value))
            && selector.match_expressions.iter().all(|requirement| {
                let value = self.get(&requirement.key);
                let listed = || value.is_some_and(|value| requirement.values.iter().any(|listed| listed == value));
                match requirement.operator {
                    Operator::In => listed(),
                    Operator::NotIn => !listed(),
                    Operator::Exists => value.is_some(),
                    Operator::DoesNotExist => value.is_none(),
                }
            })
    }
}

/// Ignores the order. Otherwise a label that is set again would look like a change that needs a write.
impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || (self.0.len() == other.0.len() && self.changes_to(other).is_empty())
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        let mut packed = String::new();
        for (key, value) in labels {
            packed.extend([key.as_ref(), "=", value.as_ref()]);
            packed.push(END);
        }
        Self(packed.into())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::<Cow<'_, str>, Cow<'_, str>>::deserialize(deserializer)?.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn selectors_mean_what_they_do_in_kubernetes() {
        let labels: Labels = [("zone", "a"), ("empty", "")].into_iter().collect();
        let requires = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (selector, matches) in [
            (json!({}), true),
            (json!({"matchLabels": {"zone": "a", "empty": ""}}), true),
            (json!({"matchLabels": {"zone": "a", "absent": ""}}), false),
            (requires("zone", "In", &["b", "a"]), true),
            (requires("absent", "In", &[""]), false),
            (requires("zone", "NotIn", &["a"]), false),
            (requires("absent", "NotIn", &["a"]), true),
            (requires("empty", "Exists", &[]), true),
            (requires("empty", "DoesNotExist", &[]), false),
        ] {
            let parsed = serde_json::from_value(selector.clone()).unwrap();
            assert_eq!(labels.satisfy(Some(&parsed)), matches, "{selector}");
        }
    }
}
