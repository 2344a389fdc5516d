//! Keeps labels or taints on a Node, without touching those that somebody else set.
//!
//! Each mark that metes adds gets a record: a label whose key holds a digest of the mark. A kubelet cannot write that
//! label, and so cannot trick metes into removing an administrator's taint.

use std::collections::BTreeMap;

use metes_api::{ClassName, Taint};

use crate::{Class, Classes, Labels, stable_hash};

/// Changes to a map. `None` removes an entry.
pub type Changes = BTreeMap<String, Option<String>>;

/// A label, or a taint, that should be on a Node.
pub struct Mark {
    /// A label's key, or a [`taint_id`].
    pub(crate) key: String,
    pub(crate) value: String,
    /// If false, the mark stays where it is, but is not added.
    pub(crate) may_add: bool,
}

/// `KEY:EFFECT`, of which a Node can have only one taint.
pub fn taint_id(key: &str, effect: &str) -> String {
    format!("{key}:{effect}")
}

impl From<&Taint> for Mark {
    fn from(taint: &Taint) -> Self {
        Self { key: taint_id(&taint.key, &format!("{:?}", taint.effect)), value: taint.value.clone(), may_add: true }
    }
}

/// What it takes to keep the wanted marks.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Kept {
    /// The changes to the labels or the taints.
    pub marks: Changes,
    /// The changes to the labels that record them. Both must be stored in one write.
    pub records: Changes,
    /// The wanted marks to which somebody else has given another value.
    pub(crate) overruled: Vec<String>,
}

/// The changes that make exactly `wanted` the labels whose keys have this prefix.
pub(crate) fn only(prefix: &str, labels: &Labels, wanted: impl Iterator<Item = (String, String)>) -> Changes {
    let present = labels.iter().filter(|(key, _)| key.starts_with(prefix));
    let mut changes: Changes = present.map(|(key, _)| (key.into(), None)).collect();
    changes.extend(wanted.map(|(key, value)| (key, Some(value))));
    changes.retain(|key, value| labels.get(key) != value.as_deref());
    changes
}

/// Compares `wanted` with `present`, which is a Node's labels or its taints. The records are those of `labels` whose
/// keys begin with `prefix`, and a new one gets the value `author`.
pub fn keep(prefix: &str, author: &str, labels: &Labels, present: &Labels, wanted: &[Mark]) -> Kept {
    if wanted.is_empty() && labels.iter().all(|(key, _)| !key.starts_with(prefix)) {
        return Kept::default();
    }
    let record = |key: &str, value: &str| format!("{prefix}{:016x}", stable_hash(&format!("{key}={value}")));
    let own: Labels = present.iter().filter(|(key, value)| labels.get(&record(key, value)).is_some()).collect();
    let (mut next, mut overruled) = (BTreeMap::new(), Vec::new());
    for Mark { key, value, may_add } in wanted {
        match (own.get(key), present.get(key)) {
            (None, Some(theirs)) => overruled.extend((theirs != value && *may_add).then(|| key.clone())),
            (ours, _) if *may_add || ours == Some(value) => drop(next.insert(key, value)),
            _ => {}
        }
    }
    let records = only(prefix, labels, next.iter().map(|(key, value)| (record(key, value), author.into())));
    Kept { marks: own.changes_to(&next.into_iter().collect()), records, overruled }
}

/// Two classes want different values for one label on the same Nodes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "The classes {class} and {other} want different values for the label {key} on the same Nodes: {class} in \
     spec.nodes.foreignLabels, and {other} in spec.nodes.{field}. metes adds that label to no Node until both give \
     the same value, or one removes the label."
)]
pub struct Dispute {
    /// The class that has the label among its `foreignLabels`.
    pub class: ClassName,
    pub(crate) other: ClassName,
    /// The label's key.
    pub key: String,
    field: &'static str,
}

impl Class {
    /// Why the class's `foreignLabels` are added to no Node, if that is so.
    pub fn withholds_foreign_labels(&self) -> Option<String> {
        (!self.spec.nodes.foreign_labels.is_empty() && !self.adds_foreign_labels).then(|| {
            format!(
                "Class {} owns no Node, so its spec.nodes.foreignLabels would leave the vendor's add-ons with no Node. \
                 metes adds those labels once the class has a Node. If the class should have one, check \
                 spec.nodes.providerIDs.",
                self.name
            )
        })
    }
}

pub(crate) fn disputes(classes: &Classes) -> Vec<Dispute> {
    let between = |class: &Class, key: &String, value: &String, other: &Class| {
        let nodes = &other.spec.nodes;
        let (field, theirs) = match nodes.foreign_labels.get(key) {
            Some(_) if other.name < class.name => return None,
            Some(theirs) => ("foreignLabels", theirs),
            None => ("labels", nodes.labels.get(key)?),
        };
        (theirs != value && !classes.are_one(class, other.name.as_str())).then(|| Dispute {
            class: class.name.clone(),
            other: other.name.clone(),
            key: key.clone(),
            field,
        })
    };
    let labels = classes.iter().flat_map(|class| class.spec.nodes.foreign_labels.iter().map(move |it| (class, it)));
    labels
        .flat_map(|(class, (key, value))| classes.iter().filter_map(move |other| between(class, key, value, other)))
        .collect()
}
