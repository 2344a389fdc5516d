//! Copies of the objects that the gateway has seen last, so that a write to one of them needs no read before it.
//!
//! A copy may be stale, but it always is what was stored at its resourceVersion. So a write that was checked against a
//! copy, and is conditional on that version, succeeds only if the check was right.

use std::collections::VecDeque;

use bytes::Bytes;
use metes_policy::stable_hash;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{node::shape, service::facts};
use crate::{
    route::{Kind, Target},
    wire::{Format, Json, Message, Proto, Result, field::*},
};

/// The bytes kept of each kind: some hundred objects. A CCM mostly writes to what has just changed.
const BUDGET: usize = 192 << 10;

struct Entry {
    key: u64,
    version: u64,
    format: Format,
    object: Bytes,
}

/// The oldest entry comes first.
#[derive(Default)]
struct Entries {
    queue: VecDeque<Entry>,
    size: usize,
}

impl Entries {
    fn remove(&mut self, key: u64) -> Option<Entry> {
        let entry = self.queue.remove(self.queue.iter().rposition(|entry| entry.key == key)?)?;
        self.size -= entry.object.len();
        Some(entry)
    }
}

/// Each kind has its own budget, so that the kubelets' status reports do not push out a Service that is being set up.
#[derive(Default)]
pub(crate) struct Recent {
    nodes: Mutex<Entries>,
    services: Mutex<Entries>,
}

fn key(namespace: &str, name: &str) -> u64 {
    stable_hash(&format!("{namespace}/{name}"))
}

fn key_of(target: &Target) -> u64 {
    key(target.namespace.as_deref().unwrap_or_default(), target.name.as_deref().unwrap_or_default())
}

impl Recent {
    fn of(&self, kind: Kind) -> &Mutex<Entries> {
        if kind == Kind::Node { &self.nodes } else { &self.services }
    }

    /// `stored` must be unmasked, and neither from a dry run nor from a DELETED event, whose version is not its own.
    pub(crate) fn keep<M: Message>(&self, kind: Kind, stored: &M) -> Result<()> {
        let (mut metadata, mut status, mut lean) = (stored.child(METADATA)?, stored.child(STATUS)?, M::default());
        let Ok(version) = metadata.string(RESOURCE_VERSION)?.parse() else { return Ok(()) };
        let key = key(&metadata.string(NAMESPACE)?, &metadata.string(NAME)?);
        metadata.clear(MANAGED_FIELDS);
        if kind == Kind::Node {
            status.clear(IMAGES);
        }
        for (field, part) in [(METADATA, metadata), (SPEC, stored.child(SPEC)?), (STATUS, status)] {
            lean.set_child(field, &part);
        }
        let new = Entry { key, version, format: M::FORMAT, object: Bytes::copy_from_slice(&lean.encode()) };

        let mut entries = self.of(kind).lock();
        // A watch can deliver an older version after the response to a write has brought a newer one.
        let newest = entries.remove(key).filter(|old| old.version > version).unwrap_or(new);
        entries.size += newest.object.len();
        entries.queue.push_back(newest);
        while entries.size > BUDGET
            && let Some(oldest) = entries.queue.pop_front()
        {
            entries.size -= oldest.object.len();
        }
        Ok(())
    }

    pub(crate) fn forget(&self, target: &Target) {
        self.of(target.kind).lock().remove(key_of(target));
    }

    /// The [`outline`] of the last copy of `target`.
    pub(crate) fn outline(&self, target: &Target) -> Option<Json> {
        let (key, entries) = (key_of(target), self.of(target.kind).lock());
        let Entry { format, object, .. } = entries.queue.iter().rfind(|entry| entry.key == key)?;
        match format {
            Format::Json => Json::parse(object.clone()).and_then(|it| outline(target.kind, &it)).ok(),
            Format::Protobuf => Proto::parse(object.clone()).and_then(|it| outline(target.kind, &it)).ok(),
        }
    }
}

/// The non-empty ones of these text fields.
fn texts(message: &impl Message, fields: &[Field]) -> Result<Json> {
    let mut json = Json::default();
    for field in fields {
        message.text(*field)?.iter().filter(|it| !it.is_empty()).for_each(|text| json.set_text(*field, text));
    }
    Ok(json)
}

fn list(message: &impl Message, list: Field, fields: &[Field]) -> Result<Value> {
    message.children(list)?.iter().map(|item| texts(item, fields)?.to_value()).collect()
}

/// `object` with the non-empty ones of these members.
fn with<const N: usize>(object: Json, members: [(&str, Value); N]) -> Result<Value> {
    let mut object = object.to_value()?;
    for (name, value) in members {
        if !value.is_null() && value != json!([]) && value != json!({}) {
            object[name] = value;
        }
    }
    Ok(object)
}

/// The fields of `stored` that a write is checked by, as JSON: patches are JSON, whatever format the CCM reads.
fn outline(kind: Kind, stored: &impl Message) -> Result<Json> {
    let (metadata, spec, status) = (stored.child(METADATA)?, stored.child(SPEC)?, stored.child(STATUS)?);
    let members = [
        ("labels", json!(metadata.map(LABELS)?)),
        ("annotations", json!(metadata.map(ANNOTATIONS)?)),
        ("finalizers", json!(metadata.texts(FINALIZERS)?)),
        // Only its presence counts.
        ("deletionTimestamp", json!(metadata.has(DELETION_TIMESTAMP).then_some("set"))),
    ];
    let metadata = with(texts(&metadata, &[NAME, NAMESPACE, UID, RESOURCE_VERSION])?, members)?;
    let (spec, status) = match kind {
        Kind::Node => {
            let taints = ("taints", list(&spec, TAINTS, &[KEY, VALUE, EFFECT])?);
            let conditions =
                ("conditions", list(&status, NODE_CONDITIONS, &[TYPE, CONDITION_STATUS, REASON, MESSAGE])?);
            (
                with(texts(&spec, &[PROVIDER_ID, POD_CIDR])?, [taints, ("podCIDRs", json!(spec.texts(POD_CIDRS)?))])?,
                with(Json::default(), [conditions, ("addresses", list(&status, ADDRESSES, &[TYPE, ADDRESS])?)])?,
            )
        }
        Kind::Service => {
            let conditions = ("conditions", list(&status, SERVICE_CONDITIONS, &[TYPE, REASON, MESSAGE])?);
            let ingress = ("ingress", list(&status.child(LOAD_BALANCER)?, INGRESS, &[])?);
            let mut status = with(Json::default(), [conditions])?;
            status["loadBalancer"] = with(Json::default(), [ingress])?;
            (texts(&spec, &[SERVICE_TYPE, LOAD_BALANCER_CLASS])?.to_value()?, status)
        }
    };
    let parts = [("metadata", metadata), ("spec", spec), ("status", status)];
    let outline = Json::from_value(&parts.into_iter().collect())?;
    debug_assert!(
        match kind {
            Kind::Node => shape(&outline, &outline, &outline) == shape(stored, stored, stored),
            Kind::Service => facts(&outline, &outline, &outline) == facts(stored, stored, stored),
        },
        "the outline lacks a field that writes are checked by"
    );
    Ok(outline)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keep(recent: &Recent, name: &str, version: u64) {
        let metadata = json!({"name": name, "resourceVersion": version.to_string(), "labels": {"l": "v".repeat(1000)}});
        recent.keep(Kind::Node, &Json::from_value(&json!({"metadata": metadata})).unwrap()).unwrap();
    }

    fn version(recent: &Recent, kind: Kind, name: &str) -> Option<String> {
        let outline = recent.outline(&Target { kind, namespace: None, name: Some(name.into()), status: false })?;
        Some(outline.child(METADATA).unwrap().string(RESOURCE_VERSION).unwrap())
    }

    #[test]
    fn the_newest_version_of_the_last_objects_is_kept_within_the_budget() {
        let recent = Recent::default();
        [9, 10, 8].into_iter().for_each(|version| keep(&recent, "first", version));
        assert_eq!(version(&recent, Kind::Node, "first").as_deref(), Some("10"));
        assert_eq!(version(&recent, Kind::Service, "first"), None);

        (0..1000).for_each(|number| keep(&recent, &format!("node-{number}"), number));
        assert_eq!(version(&recent, Kind::Node, "first"), None);
        assert_eq!(version(&recent, Kind::Node, "node-900").as_deref(), Some("900"));
        assert!(recent.nodes.lock().queue.iter().map(|entry| entry.object.len()).sum::<usize>() <= BUDGET);
    }
}
