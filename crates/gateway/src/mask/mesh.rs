//! Hides a Node's mesh address from the CCM, and keeps that address when the CCM writes the Node's addresses.

use metes_api::{ClassName, keys};
use metes_policy::{
    Classes,
    node::mesh::{Address, Mesh},
};

use crate::wire::{Message, Result, field::*};

/// What is hidden from `class`'s CCM on `node`, if anything.
pub(crate) fn of(node: &impl Message, class: &ClassName, classes: &Classes) -> Result<Option<Mesh>> {
    let metadata = node.child(METADATA)?;
    // Most Nodes have no mesh address, and need not pay for copying their labels.
    if metadata.entries(LABELS, keys::MESH_ADDRESSES)? == [None, None] {
        return Ok(None);
    }
    let annotations = metadata.entries(ANNOTATIONS, [keys::PROVIDED_NODE_IP, keys::KNOWN_TO_CLOUD])?;
    let labels = metadata.map(LABELS)?.into_iter().collect();
    Ok(Mesh::of(&labels, annotations.each_ref().map(Option::as_deref), class, classes))
}

pub(crate) fn addresses(node: &impl Message) -> Result<Vec<Address>> {
    node.child(STATUS)?.children(ADDRESSES)?.iter().map(|it| Ok((it.string(TYPE)?, it.string(ADDRESS)?))).collect()
}

pub(crate) fn set_addresses<M: Message>(node: &mut M, addresses: &[Address]) -> Result<()> {
    let item = |(kind, address): &Address| {
        let mut item = M::default();
        item.set_text(TYPE, kind);
        item.set_text(ADDRESS, address);
        item
    };
    node.edit(STATUS, |status| match addresses {
        [] => status.clear(ADDRESSES),
        _ => status.set_children(ADDRESSES, &addresses.iter().map(item).collect::<Vec<_>>()),
    })
}

pub(crate) fn annotation(node: &impl Message, key: &str) -> Result<Option<String>> {
    node.child(METADATA)?.entries(ANNOTATIONS, [key]).map(|[value]| value)
}

pub(crate) fn annotate(node: &mut impl Message, key: &str, value: Option<&str>) -> Result<()> {
    let mut metadata = node.child(METADATA)?;
    metadata.set_entry(ANNOTATIONS, key, value)?;
    node.set_child(METADATA, &metadata);
    Ok(())
}

fn shown(node: &impl Message, mesh: &Mesh) -> Result<Vec<Address>> {
    Ok(addresses(node)?.into_iter().filter(|(_, address)| !mesh.hides(address)).collect())
}

pub(crate) fn mask(node: &mut impl Message, class: &ClassName, classes: &Classes) -> Result<bool> {
    let Some(mesh) = of(node, class, classes)? else { return Ok(false) };
    set_addresses(node, &shown(node, &mesh)?)?;
    annotate(node, keys::PROVIDED_NODE_IP, mesh.shown_node_ip().as_deref()).map(|()| true)
}

/// Removes the mask from a whole Node that a CCM has sent to replace `stored`. `is_status` says whether the write can
/// change the addresses.
pub(crate) fn unmask(written: &mut impl Message, stored: &impl Message, mesh: &Mesh, is_status: bool) -> Result<()> {
    annotate(written, keys::PROVIDED_NODE_IP, annotation(stored, keys::PROVIDED_NODE_IP)?.as_deref())?;
    let sent = addresses(written)?;
    if !is_status || sent == shown(stored, mesh)? {
        return set_addresses(written, &addresses(stored)?);
    }
    let (all, known) = mesh.with(sent);
    known.iter().try_for_each(|known| annotate(written, keys::KNOWN_TO_CLOUD, Some(known)))?;
    set_addresses(written, &all)
}
