//! The controller's state for one Node or Service.

use metes_api::ClassName;
use metes_client::Subject;
use metes_policy::{
    node::Node,
    service::{Phase, Service},
    stable_hash,
};
use tokio::time::Instant;

use super::Attempts;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Object {
    Node(Node),
    Service(Service),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Node,
    Service,
}

pub(crate) struct Entry {
    pub(crate) object: Object,
    pub(crate) version: Box<str>,
    pub(crate) queued_at: Instant,
    /// Since when a Service has been `CleanedUp` with no reminder sent to its former owner.
    pub(crate) waiting_since: Option<Instant>,
    /// The classes that may have served the object so far. See [`crate::ownership::plan::Plan`].
    pub(crate) contenders: Box<[ClassName]>,
    /// The Service as it was before it lost its conditions. Kept until they are restored.
    pub(crate) earlier: Option<Box<Service>>,
    /// A hash of the last warning that was recorded for the object.
    pub(crate) warned: Option<u32>,
    /// A write based on this version has been sent. The next version, or a retry, clears this.
    pub(crate) written: bool,
    pub(crate) attempts: Attempts,
    /// The object is not reconciled until its timer fires, whatever events arrive.
    pub(crate) backing_off: bool,
    /// The object has not been confirmed as up to date since the classes last changed.
    pub(super) unsynced: bool,
    /// The object has not appeared yet in the relist that is in progress.
    pub(super) unlisted: bool,
}

impl Object {
    pub(super) fn uid(&self) -> &str {
        match self {
            Self::Node(node) => &node.uid,
            Self::Service(service) => &service.uid,
        }
    }
}

impl Entry {
    pub(super) fn new(object: Object, version: Box<str>) -> Self {
        let mut entry = Self {
            object,
            version,
            queued_at: Instant::now(),
            waiting_since: None,
            earlier: None,
            contenders: Box::default(),
            warned: None,
            written: false,
            attempts: Attempts::default(),
            backing_off: false,
            unsynced: false,
            unlisted: false,
        };
        entry.note_cleanup();
        entry
    }

    /// Applies the next version. One write to `/status` can destroy both records, so the old ones are remembered.
    pub(super) fn update(&mut self, mut object: Object) {
        match (&mut object, &mut self.object) {
            (Object::Node(new), Object::Node(old)) if new.has_no_record() => new.record = old.record.take(),
            (Object::Service(new), Object::Service(old)) if new.stamp.is_none() && old.stamp.is_some() => {
                self.earlier = Some(Box::new(old.clone()));
            }
            (Object::Service(new), _) if new.stamp.is_some() => self.earlier = None,
            _ => {}
        }
        self.object = object;
        self.note_cleanup();
    }

    pub(crate) fn kind(&self) -> Kind {
        match self.object {
            Object::Node(_) => Kind::Node,
            Object::Service(_) => Kind::Service,
        }
    }

    /// The object as the commands name it.
    pub(crate) fn reference(&self) -> String {
        match &self.object {
            Object::Node(node) => node.reference(),
            Object::Service(service) => service.reference(),
        }
    }

    pub(crate) fn warning_digest(message: &str, occasion: &str) -> u32 {
        stable_hash(&format!("{message}{occasion}")) as u32
    }

    /// Whether the last warning that was recorded with the object's stamp has this message.
    pub(crate) fn has_warned_of(&self, message: &str) -> bool {
        self.warned == Some(Self::warning_digest(message, ""))
    }

    pub(crate) fn subject(&self) -> Subject {
        let (namespace, name) = match &self.object {
            Object::Node(node) => (None, &node.name),
            Object::Service(service) => (Some(service.namespace.to_string()), &service.name),
        };
        Subject { namespace, name: name.to_string(), uid: self.object.uid().into() }
    }

    fn note_cleanup(&mut self) {
        let stamp = if let Object::Service(service) = &self.object { service.stamp.as_ref() } else { None };
        let waits = stamp.is_some_and(|stamp| stamp.phase == Phase::CleanedUp);
        self.waiting_since = waits.then(|| self.waiting_since.unwrap_or_else(Instant::now));
    }
}
