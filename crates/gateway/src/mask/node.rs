//! The Node masks: the label that excludes a Node from load balancers, its pod CIDRs, its providerID alias, and the
//! readiness of a Pending Node.

use std::collections::BTreeMap;

use metes_api::{ClassName, keys};
use metes_policy::{
    node::{State, alias_key, is_backend, only_observes, only_spares_route},
    rights::Shape,
};

use crate::wire::{Message, Result, field::*};

/// The exclusion label's value in a mask. It is never stored, so a CCM that sends it is echoing the mask.
const NOT_READY: &str = "metes-not-ready";
/// The reason of a masked Ready condition. It is never stored either.
const PENDING: &str = "metes-pending";

fn labels(node: &impl Message) -> Result<BTreeMap<String, String>> {
    node.child(METADATA)?.map(LABELS)
}

fn any_is<M: Message>(items: Vec<M>, field: Field, values: &[&str]) -> Result<bool> {
    for item in items {
        if values.contains(&item.string(field)?.as_str()) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The Node's conditions, and the position of Ready among them.
fn ready_condition<M: Message>(node: &M) -> Result<Option<(Vec<M>, usize)>> {
    let conditions = node.child(STATUS)?.children(NODE_CONDITIONS)?;
    let types = conditions.iter().map(|it| it.string(TYPE)).collect::<Result<Vec<_>>>()?;
    Ok(types.iter().position(|it| it == "Ready").map(|index| (conditions, index)))
}

/// Shows the Node as Ready. A CCM asks its cloud about every other Node every few seconds, and announces a deletion if
/// the cloud does not know the machine. No candidate may delete a Pending Node, so both would be in vain.
fn mask_readiness(node: &mut impl Message) -> Result<bool> {
    let Some((mut conditions, index)) = ready_condition(node)? else { return Ok(false) };
    if conditions[index].string(CONDITION_STATUS)? == "True" {
        return Ok(false);
    }
    conditions[index].set_text(CONDITION_STATUS, "True");
    conditions[index].set_text(REASON, PENDING);
    node.edit(STATUS, |status| status.set_children(NODE_CONDITIONS, &conditions))?;
    Ok(true)
}

fn unmask_readiness(written: &mut impl Message, stored: &impl Message) -> Result<()> {
    let Some((mut conditions, index)) = ready_condition(written)? else { return Ok(()) };
    if conditions[index].string(REASON)? != PENDING {
        return Ok(());
    }
    let real = ready_condition(stored)?.map(|(mut all, index)| all.swap_remove(index)).unwrap_or_default();
    for field in [CONDITION_STATUS, REASON] {
        match real.text(field)? {
            Some(text) => conditions[index].set_text(field, &text),
            None => conditions[index].blank(field),
        }
    }
    written.edit(STATUS, |status| status.set_children(NODE_CONDITIONS, &conditions))
}

/// How one class's view of a Node differs from what is stored.
struct Difference {
    /// The exclusion label that the class sees, if it differs from the stored one.
    exclusion: Option<Option<&'static str>>,
    /// The providerID that the class sees instead of the stored one.
    alias: Option<String>,
    /// Only the owner routes to a Node. A class that shares its range sees the pod CIDRs, and so keeps the route.
    hides_pod_cidrs: bool,
    is_pending: bool,
}

fn difference(node: &impl Message, class: &ClassName, observes: bool) -> Result<Difference> {
    let (metadata, spec) = (node.child(METADATA)?, node.child(SPEC)?);
    let labels =
        [keys::STATE, keys::OWNER, &keys::rights(class), keys::EXCLUDE_FROM_LOAD_BALANCERS, keys::ROUTE_KEPT_BY];
    let labels = metadata.entries(LABELS, labels)?;
    let [state, owner, rights, exclusion, route_kept_by] = labels.each_ref().map(Option::as_deref);
    let keeps_route = route_kept_by == Some(class.as_str());
    let is_shown_for_its_route = keeps_route && only_spares_route(rights, observes);
    let uninitialized = any_is(spec.children(TAINTS)?, KEY, &[keys::UNINITIALIZED_TAINT])?;
    let has_ip_address = any_is(node.child(STATUS)?.children(ADDRESSES)?, TYPE, &["InternalIP", "ExternalIP"])?;
    Ok(Difference {
        // Replace a stored value too, because one that parses as false does not exclude the Node.
        exclusion: match is_backend(state, uninitialized, has_ip_address) && !is_shown_for_its_route {
            false => Some(Some(NOT_READY)),
            true => (exclusion == Some(keys::EXCLUDED_BY_METES)).then_some(None),
        },
        alias: match alias_key(class, rights) {
            Some(key) => metadata.entries(ANNOTATIONS, [&key])?.into_iter().flatten().find(|id| !id.is_empty()),
            None => None,
        },
        hides_pod_cidrs: owner != Some(class.as_str()) && !keeps_route && spec.has(POD_CIDRS),
        is_pending: state == Some(State::Pending.as_str()),
    })
}

/// Keeps a Node that the class only observes out of a companion's target groups, all of which it would fail.
pub(super) fn exclude_observed(node: &mut impl Message, class: &ClassName) -> Result<bool> {
    let [rights, owner] = node.child(METADATA)?.entries(LABELS, [&keys::rights(class), keys::OWNER])?;
    let is_observed = only_observes(class, rights.as_deref(), owner.as_deref());
    if is_observed {
        node.set_label(keys::EXCLUDE_FROM_LOAD_BALANCERS, Some(NOT_READY))?;
    }
    Ok(is_observed)
}

pub(crate) fn mask(node: &mut impl Message, class: &ClassName, observes: bool) -> Result<bool> {
    let Difference { exclusion, alias, hides_pod_cidrs, is_pending } = difference(node, class, observes)?;
    if let Some(value) = exclusion {
        node.set_label(keys::EXCLUDE_FROM_LOAD_BALANCERS, value)?;
    }
    let edits_spec = alias.is_some() || hides_pod_cidrs;
    if edits_spec {
        node.edit(SPEC, |spec| {
            alias.iter().for_each(|alias| spec.set_text(PROVIDER_ID, alias));
            if hides_pod_cidrs {
                spec.blank(POD_CIDR);
                spec.clear(POD_CIDRS);
            }
        })?;
    }
    let edits_status = is_pending && mask_readiness(node)?;
    Ok(exclusion.is_some() || edits_spec || edits_status)
}

/// Removes the masks from a patch that `class`'s CCM has sent for the Node `stored`.
pub(crate) fn unmask_patch(written: &mut impl Message, stored: &impl Message, class: &ClassName) -> Result<()> {
    let key = keys::EXCLUDE_FROM_LOAD_BALANCERS;
    let (sent, real) = (labels(written)?.remove(key), labels(stored)?.remove(key));
    if sent.map_or(real.as_deref() == Some(keys::EXCLUDED_BY_METES), |value| value == NOT_READY) {
        written.set_label(key, real.as_deref())?;
    }
    unmask_readiness(written, stored)?;
    let alias = difference(stored, class, false)?.alias;
    if alias.is_some() && written.child(SPEC)?.text(PROVIDER_ID)? == alias {
        let real = stored.child(SPEC)?.text(PROVIDER_ID)?;
        written.edit(SPEC, |spec| {
            spec.clear(PROVIDER_ID);
            real.iter().for_each(|real| spec.set_text(PROVIDER_ID, real));
        })?;
    }
    Ok(())
}

/// Removes the masks from a whole Node that `class`'s CCM has sent to replace `stored`.
pub(crate) fn unmask(written: &mut impl Message, stored: &impl Message, class: &ClassName) -> Result<()> {
    unmask_patch(written, stored, class)?;
    if !difference(stored, class, false)?.hides_pod_cidrs || written.child(SPEC)?.has(POD_CIDRS) {
        return Ok(());
    }
    let real = stored.child(SPEC)?;
    let (pod_cidr, pod_cidrs) = (real.string(POD_CIDR)?, real.texts(POD_CIDRS)?);
    written.edit(SPEC, |spec| {
        spec.set_text(POD_CIDR, &pod_cidr);
        spec.set_texts(POD_CIDRS, &pod_cidrs);
    })
}

/// The [`Shape`] of a Node. Each argument is a whole Node, from which only the part of that name is read.
pub(crate) fn shape(metadata: &impl Message, spec: &impl Message, status: &impl Message) -> Result<Shape> {
    let (metadata, spec, status) = (metadata.child(METADATA)?, spec.child(SPEC)?, status.child(STATUS)?);
    let mut shape = Shape::new(metadata.map(LABELS)?, metadata.map(ANNOTATIONS)?, spec.string(PROVIDER_ID)?);
    shape.add_finalizers(metadata.texts(FINALIZERS)?);
    shape.add_pod_cidrs(spec.texts(POD_CIDRS)?.into_iter().chain([spec.string(POD_CIDR)?]));
    for taint in spec.children(TAINTS)? {
        shape.add_taint(taint.string(KEY)?, taint.string(VALUE)?, taint.string(EFFECT)?);
    }
    for address in status.children(ADDRESSES)? {
        shape.add_address(address.string(TYPE)?, address.string(ADDRESS)?);
    }
    for it in status.children(NODE_CONDITIONS)? {
        shape.add_condition(it.string(TYPE)?, [it.string(CONDITION_STATUS)?, it.string(REASON)?, it.string(MESSAGE)?]);
    }
    Ok(shape)
}
