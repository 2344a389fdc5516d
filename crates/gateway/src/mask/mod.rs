//! What a class's CCM sees of an object, and how that is undone when the CCM writes the object back.

mod memory;
pub(crate) mod mesh;
pub(crate) mod node;
mod recent;
mod scoped;
pub(crate) mod service;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use memory::Memory;
use metes_api::ClassName;
use metes_policy::service::{Role, Service, Viewer};
pub(crate) use recent::Recent;
pub(crate) use scoped::{Reader, Scoped, Withdrawn};

use crate::{
    route::Kind,
    wire::{
        Message, Result,
        field::{CREATION_TIMESTAMP, DELETION_TIMESTAMP, METADATA},
        stream::{Arrival, Fate, Mask},
    },
};

/// One class's masks for one kind of object. They depend only on the object. [`Scoped`] decides which are shown.
#[derive(Clone)]
pub(crate) struct View {
    kind: Kind,
    class: ClassName,
    /// Whether the class takes other classes' Nodes as backends.
    observes: bool,
    viewer: Viewer,
}

impl View {
    pub(crate) fn new(kind: Kind, class: ClassName) -> Self {
        Self { kind, class, observes: false, viewer: Viewer::Ccm }
    }

    /// Masks a Service whose facts are `stored`.
    ///
    /// A Service that is deleted without its finalizer disappears at once, and a stock CCM has no handler for that. So
    /// it is first shown as terminating. The CCM then queues it, and retries the cleanup from its own copy.
    fn service<M: Message>(&self, object: &mut M, stored: &Service, arrival: Arrival) -> Result<Fate<M>> {
        let role = stored.role(&self.class);
        let is_masked = service::mask(object, stored, self.viewer, role)?;
        if arrival == Arrival::Deleted && stored.lost_finalizer() && role == Role::Owned {
            let (mut terminating, mut metadata) = (object.clone(), object.child(METADATA)?);
            metadata.copy(CREATION_TIMESTAMP, DELETION_TIMESTAMP)?;
            terminating.set_child(METADATA, &metadata);
            return Ok(Fate::Preceded(terminating));
        }
        Ok(if is_masked { Fate::Masked } else { Fate::Unchanged })
    }
}

impl Mask for View {
    fn apply<M: Message>(&self, object: &mut M) -> Result<bool> {
        Ok(!matches!(self.stream(object, Arrival::Listed)?, Fate::Unchanged))
    }

    fn stream<M: Message>(&self, object: &mut M, arrival: Arrival) -> Result<Fate<M>> {
        match self.kind {
            Kind::Node => {
                let is_masked = node::mask(object, &self.class, self.observes)?;
                let is_excluded = self.viewer == Viewer::Balancer && node::exclude_observed(object, &self.class)?;
                Ok(if is_masked || is_excluded { Fate::Masked } else { Fate::Unchanged })
            }
            Kind::Service => self.service(object, &service::facts(object, object, object)?, arrival),
        }
    }
}
