//! What metes has written on an object, found by name alone, and which of it an accident has destroyed.

use std::cell::RefCell;
use std::collections::HashSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::accounts::STAMP;
use crate::people::CLASS_LABEL;

/// One label, annotation, condition or finalizer, by its key, type or name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Label(String),
    Annotation(String),
    Condition(String),
    Finalizer(String),
}

fn items<'a>(object: &'a Value, pointer: &str) -> impl Iterator<Item = &'a Value> {
    object.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// The marks on a Node, a Service, a class or a Lease. The labels by which people ask for a class are not metes' own.
pub(crate) fn marks(object: &Value) -> Vec<Mark> {
    let has_no_users = object["kind"] == "Lease" || object["kind"] == "CloudClass";
    let is_own = |key: &str, value: &Value| {
        let is_request = key == CLASS_LABEL || key == format!("{STAMP}/requested-class");
        has_no_users || (!is_request && (key.contains("metes") || value == "metes"))
    };
    let keys = |field: &str| {
        let entries = object["metadata"][field].as_object().into_iter().flatten();
        entries.filter(|(key, value)| is_own(key, value)).map(|(key, _)| key.clone()).collect::<Vec<_>>()
    };
    let conditions = items(object, "/status/conditions").filter_map(|it| it["type"].as_str());
    let conditions = conditions.filter(|kind| is_own(kind, &Value::Null)).map(|kind| Mark::Condition(kind.into()));
    // metes keeps a CCM's finalizer in place too, so every finalizer counts.
    let finalizers = items(object, "/metadata/finalizers").filter_map(|it| Some(Mark::Finalizer(it.as_str()?.into())));
    let labels = keys("labels").into_iter().map(Mark::Label);
    labels.chain(keys("annotations").into_iter().map(Mark::Annotation)).chain(conditions).chain(finalizers).collect()
}

impl Mark {
    fn value(&self, object: &Value) -> Value {
        match self {
            Self::Label(key) => object["metadata"]["labels"][key].clone(),
            Self::Annotation(key) => object["metadata"]["annotations"][key].clone(),
            Self::Condition(kind) => {
                let found = items(object, "/status/conditions").filter(|it| it["type"] == **kind);
                found.map(|it| json!([it["status"], it["reason"], it["message"]])).collect()
            }
            Self::Finalizer(name) => name.as_str().into(),
        }
    }

    /// The marks of one record are lost and put back together. One record can be whole while another is not.
    fn record(&self) -> &'static str {
        match self {
            Self::Label(_) => "labels",
            Self::Annotation(_) => "annotations",
            Self::Condition(kind) if kind == "metes.dev/CleanupOwed" => "owed",
            Self::Condition(_) => "conditions",
            Self::Finalizer(_) => "finalizers",
        }
    }
}

/// The content of each of the object's records, with the object's UID.
pub(crate) fn records(object: &Value) -> [String; 5] {
    let marks = marks(object);
    ["labels", "annotations", "owed", "conditions", "finalizers"].map(|record| {
        let own = marks.iter().filter(|mark| mark.record() == record);
        let mut entries: Vec<_> = own.map(|mark| format!("{mark:?}={}", mark.value(object))).collect();
        entries.sort();
        format!("{} {record}: {entries:?}", object["metadata"]["uid"])
    })
}

/// The records as accidents have left them. metes promises to outlive the loss of one record, so an object that still has
/// a damaged record suffers no second accident.
#[derive(Default)]
pub(crate) struct Damage(RefCell<HashSet<String>>);

impl Damage {
    /// Call this before the write is sent, since a write whose answer is lost may still arrive.
    pub(crate) fn note(&self, whole: &impl Serialize, damaged: &impl Serialize) {
        let (whole, damaged) = (records(&json!(whole)), records(&json!(damaged)));
        self.0.borrow_mut().extend(damaged.into_iter().filter(|record| !whole.contains(record)));
    }

    pub(crate) fn lasts_on(&self, object: &impl Serialize) -> bool {
        records(&json!(object)).iter().any(|record| self.0.borrow().contains(record))
    }
}
