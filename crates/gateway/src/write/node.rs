//! What a CCM's write to a Node becomes: unmasked, judged, and with its claim.

use metes_api::keys;
use metes_policy::{
    Class, Classes,
    rights::{self, Write},
};

use super::body::{APPLY, Patched};
use crate::{
    mask::node::{shape, unmask, unmask_patch},
    rejection::Result,
    wire::{self, Json, Message, field::*},
};

/// Takes out what is most of a Node's bytes, and plays no part in judging a write.
pub(super) fn drop_bulk(node: &mut Json) -> wire::Result<()> {
    for (part, field) in [(METADATA, MANAGED_FIELDS), (STATUS, IMAGES)] {
        node.edit(part, |part| {
            part.clear(field);
            Ok(())
        })?;
    }
    Ok(())
}

pub(super) struct NodeWrite<'a> {
    pub(super) class: &'a Class,
    pub(super) classes: &'a Classes,
    pub(super) stored: &'a Json,
    /// Through `/status`, which leaves the spec as it is. Otherwise the status stays.
    pub(super) status: bool,
}

impl NodeWrite<'_> {
    /// Makes `wanted`, a whole Node, fit to be stored.
    pub(super) fn whole(&self, wanted: &mut impl Message) -> Result<()> {
        let stored = self.stored;
        let old = shape(stored, stored, stored)?;
        unmask(wanted, stored, &self.class.name)?;
        let mut new = if self.status { shape(wanted, stored, wanted)? } else { shape(wanted, wanted, stored)? };
        if rights::is_claim(&old, &new) && !new.labels.contains_key(keys::CLAIMED_BY) {
            new.labels.insert(keys::CLAIMED_BY.into(), self.class.name.to_string());
            wanted.set_label(keys::CLAIMED_BY, Some(self.class.name.as_str()))?;
        }
        let name = stored.child(METADATA)?.string(NAME)?;
        Ok(rights::check(self.class, self.classes, &name, &old, Write::Update(&new))?)
    }

    /// The patch to send.
    pub(super) fn patch(&self, patched: &Patched) -> Result<Json> {
        let mut wanted = Json::from_value(&patched.after)?;
        self.whole(&mut wanted)?;

        let labels = self.stored.child(METADATA)?.map(LABELS)?;
        let mut patch = Json::from_value(&patched.patch)?;
        unmask_patch(&mut patch, self.stored, &self.class.name)?;
        let is_ours =
            wanted.child(METADATA)?.map(LABELS)?.get(keys::CLAIMED_BY).is_some_and(|by| by == self.class.name.as_str());
        // An apply that left out the label which an earlier one carried would remove it.
        if is_ours && (!labels.contains_key(keys::CLAIMED_BY) || patched.media_type == APPLY) {
            patch.set_label(keys::CLAIMED_BY, Some(self.class.name.as_str()))?;
        }
        Ok(patch)
    }
}
