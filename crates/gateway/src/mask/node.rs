//! The Node mask: a Node that is no backend yet is shown with the label that excludes it from load balancers.

use std::collections::BTreeMap;

use metes_api::{ClassName, keys};
use metes_policy::{node::is_backend, rights::Shape};

use crate::wire::{Message, Result, field::*};

/// The label's value in a mask. It is never stored, so wherever a CCM sends it, it is an echo.
const NOT_READY: &str = "metes-not-ready";

fn labels(node: &impl Message) -> Result<BTreeMap<String, String>> {
    node.child(METADATA)?.map(LABELS)
}

/// Whether `class` sees the Node. For lists and watches the API server decides that, by the same label.
pub(crate) fn is_visible(node: &impl Message, class: &ClassName) -> Result<bool> {
    Ok(labels(node)?.contains_key(&keys::rights(class)))
}

fn any_is<M: Message>(items: Vec<M>, field: Field, values: &[&str]) -> Result<bool> {
    for item in items {
        if values.contains(&item.string(field)?.as_str()) {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(crate) fn mask(node: &mut impl Message) -> Result<bool> {
    let labels = labels(node)?;
    let uninitialized = any_is(node.child(SPEC)?.children(TAINTS)?, KEY, &[keys::UNINITIALIZED_TAINT])?;
    let has_ip_address = any_is(node.child(STATUS)?.children(ADDRESSES)?, TYPE, &["InternalIP", "ExternalIP"])?;
    if is_backend(labels.get(keys::STATE).map(String::as_str), uninitialized, has_ip_address) {
        return Ok(false);
    }
    // A stored value is replaced too: one that parses as false excludes nothing.
    node.set_label(keys::EXCLUDE_FROM_LOAD_BALANCERS, Some(NOT_READY))?;
    Ok(true)
}

/// Takes the mask off a Node, or a patch to one, that a CCM has written. `stored` are the Node's real labels.
pub(crate) fn unmask(written: &mut impl Message, stored: &BTreeMap<String, String>) -> Result<()> {
    let key = keys::EXCLUDE_FROM_LOAD_BALANCERS;
    if labels(written)?.get(key).is_some_and(|value| value == NOT_READY) {
        written.set_label(key, stored.get(key).map(String::as_str))?;
    }
    Ok(())
}

/// The shape of the Node that has the metadata of the first, the spec of the second and the status of the third.
pub(crate) fn shape(metadata: &impl Message, spec: &impl Message, status: &impl Message) -> Result<Shape> {
    let (metadata, spec, status) = (metadata.child(METADATA)?, spec.child(SPEC)?, status.child(STATUS)?);
    let mut shape = Shape {
        labels: metadata.map(LABELS)?,
        annotations: metadata.map(ANNOTATIONS)?,
        provider_id: spec.string(PROVIDER_ID)?,
        taints: Vec::new(),
        network: spec.texts(POD_CIDRS)?,
        rest: metadata.texts(FINALIZERS)?,
    };
    shape.network.push(spec.string(POD_CIDR)?);
    for taint in spec.children(TAINTS)? {
        shape.taints.push([taint.string(KEY)?, taint.string(VALUE)?, taint.string(EFFECT)?]);
    }
    for address in status.children(ADDRESSES)? {
        shape.rest.extend([address.string(TYPE)?, address.string(ADDRESS)?]);
    }
    for condition in status.children(NODE_CONDITIONS)? {
        let kind = condition.string(TYPE)?;
        let part = if kind == "NetworkUnavailable" { &mut shape.network } else { &mut shape.rest };
        part.extend([kind, condition.string(CONDITION_STATUS)?, condition.string(REASON)?, condition.string(MESSAGE)?]);
    }
    Ok(shape)
}
