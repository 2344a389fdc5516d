//! What a class's CCM sees of an object, and how that is undone when the CCM writes the object back.

pub(crate) mod node;
pub(crate) mod service;
#[cfg(test)]
mod tests;

use metes_api::ClassName;
use metes_policy::service::Role;

use crate::{
    route::Kind,
    wire::{
        Message, Result,
        field::{CREATION_TIMESTAMP, DELETION_TIMESTAMP, METADATA},
        stream::Mask,
    },
};

/// One class's view of one kind.
#[derive(Clone)]
pub(crate) struct View {
    pub(crate) kind: Kind,
    pub(crate) class: ClassName,
}

impl Mask for View {
    fn apply<M: Message>(&self, object: &mut M) -> Result<bool> {
        match self.kind {
            Kind::Node => node::mask(object, &self.class),
            Kind::Service => {
                let stored = service::facts(object, object, object)?;
                service::mask(object, &stored, stored.role(&self.class))
            }
        }
    }

    /// A Service that is deleted while its finalizer is missing goes at once, and a stock CCM has no handler for that.
    /// Shown as terminating first, it is queued, and the CCM then cleans up from its own copy, however often that fails.
    fn farewell<M: Message>(&self, object: &M) -> Result<Option<M>> {
        if self.kind == Kind::Node {
            return Ok(None);
        }
        let stored = service::facts(object, object, object)?;
        if !stored.lost_finalizer() || stored.role(&self.class) != Role::Owned {
            return Ok(None);
        }
        let mut last = object.clone();
        service::mask(&mut last, &stored, Role::Owned)?;
        last.edit(METADATA, |metadata| metadata.copy(CREATION_TIMESTAMP, DELETION_TIMESTAMP))?;
        Ok(Some(last))
    }
}
