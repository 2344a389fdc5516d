//! Prepares a CCM's write to a Node: removes the masks, checks the rights, and adds the claim label.

use metes_api::keys;
use metes_client::replacing_addresses;
use metes_policy::{
    Class, Classes,
    rights::{self, Write},
};

use super::body::{APPLY, Patched, STRATEGIC};
use crate::{
    mask::{
        mesh,
        node::{shape, unmask, unmask_patch},
    },
    rejection::Result,
    wire::{self, Json, Message, field::*},
};

/// Removes the bulky fields of a Node, which play no part in checking a write.
pub(super) fn drop_bulk(node: &mut Json) -> wire::Result<()> {
    node.edit(METADATA, |metadata| metadata.clear(MANAGED_FIELDS))?;
    node.edit(STATUS, |status| status.clear(IMAGES))
}

pub(super) struct NodeWrite<'a> {
    pub(super) class: &'a Class,
    pub(super) classes: &'a Classes,
    pub(super) stored: &'a Json,
    /// Whether the write is to `/status`, which cannot change the spec. Other writes cannot change the status.
    pub(super) status: bool,
}

impl NodeWrite<'_> {
    /// Unmasks `wanted`, a whole Node, adds the claim label if needed, and checks the class's rights.
    pub(super) fn whole(&self, wanted: &mut impl Message) -> Result<()> {
        let stored = self.stored;
        let old = shape(stored, stored, stored)?;
        unmask(wanted, stored, &self.class.name)?;
        if let Some(mesh) = mesh::of(stored, &self.class.name, self.classes)? {
            mesh::unmask(wanted, stored, &mesh, self.status)?;
        }
        let mut new = if self.status { shape(wanted, stored, wanted)? } else { shape(wanted, wanted, stored)? };
        if rights::is_claim(&old, &new) && !new.labels.contains_key(keys::CLAIMED_BY) {
            new.labels.insert(keys::CLAIMED_BY.into(), self.class.name.to_string());
            wanted.set_label(keys::CLAIMED_BY, Some(self.class.name.as_str()))?;
        }
        let name = stored.child(METADATA)?.string(NAME)?;
        Ok(rights::check(self.class, self.classes, &name, &old, Write::Update(&new))?)
    }

    /// The patch, with the addresses of `wanted` if it writes those of a Node that has a mesh address.
    fn with_mesh(&self, patched: &Patched, wanted: &Json) -> Result<Json> {
        let mut value = patched.patch.clone();
        let status = value.get_mut("status").and_then(|it| it.as_object_mut());
        let (Some(status), Some(_)) = (
            status.filter(|it| it.keys().any(|field| field.ends_with("addresses"))),
            mesh::of(self.stored, &self.class.name, self.classes)?,
        ) else {
            return Ok(Json::from_value(&patched.patch)?);
        };
        status.retain(|field, _| !field.ends_with("addresses"));
        let addresses = mesh::addresses(wanted)?;
        if patched.media_type == STRATEGIC {
            status.insert("addresses".into(), replacing_addresses(&addresses));
        }
        let mut patch = Json::from_value(&value)?;
        if patched.media_type != STRATEGIC {
            mesh::set_addresses(&mut patch, &addresses)?;
        }
        if let Some(known) = mesh::annotation(wanted, keys::KNOWN_TO_CLOUD)? {
            mesh::annotate(&mut patch, keys::KNOWN_TO_CLOUD, Some(&known))?;
        }
        Ok(patch)
    }

    pub(super) fn patch(&self, patched: &Patched) -> Result<Json> {
        let mut wanted = Json::from_value(&patched.after)?;
        self.whole(&mut wanted)?;

        let labels = self.stored.child(METADATA)?.map(LABELS)?;
        let mut patch = self.with_mesh(patched, &wanted)?;
        unmask_patch(&mut patch, self.stored, &self.class.name)?;
        let is_ours =
            wanted.child(METADATA)?.map(LABELS)?.get(keys::CLAIMED_BY).is_some_and(|by| by == self.class.name.as_str());
        // A server-side apply that omitted the label would remove it, because an earlier apply set it.
        if is_ours && (!labels.contains_key(keys::CLAIMED_BY) || patched.media_type == APPLY) {
            patch.set_label(keys::CLAIMED_BY, Some(self.class.name.as_str()))?;
        }
        Ok(patch)
    }
}
