//! What the controller keeps of one Node or Service.

use metes_api::ClassName;
use metes_client::Subject;
use metes_policy::{
    node::{self, Node},
    rights::Rights,
    service::{Phase, Service},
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
    /// Its stamp's state, as the metrics name it.
    pub(crate) state: &'static str,
    pub(crate) queued_at: Instant,
    /// The owner that its stamp names.
    pub(crate) owner: Option<ClassName>,
    /// The other classes that have a duty on it, or are offered it.
    pub(crate) others: Box<[ClassName]>,
    /// Since when the Node has been `Pending`, or the Service `CleanedUp`.
    pub(crate) waiting_since: Option<Instant>,
    /// The classes of which any may have served it so far. See [`crate::ownership::plan::Plan`].
    pub(crate) contenders: Box<[ClassName]>,
    /// The Service before it lost its conditions, until they are back.
    pub(crate) earlier: Option<Box<Service>>,
    /// A hash of the warning last recorded for it.
    pub(crate) warned: Option<u64>,
    /// A write to this version has been sent. The next version, or a retry, clears it.
    pub(crate) written: bool,
    pub(crate) attempts: Attempts,
    /// It is not looked at until its timer fires, whatever events come.
    pub(crate) backing_off: bool,
    /// Not yet seen to be right since the classes last changed.
    pub(super) unsynced: bool,
    pub(super) queued: Option<Urgency>,
    /// Not yet seen in the list that is being read.
    pub(super) unlisted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    Resync,
    Changed,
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
            state: "",
            queued_at: Instant::now(),
            owner: None,
            others: Box::default(),
            waiting_since: None,
            earlier: None,
            contenders: Box::default(),
            warned: None,
            written: false,
            attempts: Attempts::default(),
            backing_off: false,
            unsynced: false,
            queued: None,
            unlisted: false,
        };
        entry.read_stamp();
        entry
    }

    /// Takes in the next version. One write to `/status` can destroy both records, and then only this memory is left.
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
        self.read_stamp();
    }

    pub(crate) fn kind(&self) -> Kind {
        match self.object {
            Object::Node(_) => Kind::Node,
            Object::Service(_) => Kind::Service,
        }
    }

    pub(crate) fn subject(&self) -> Subject {
        let (namespace, name) = match &self.object {
            Object::Node(node) => (None, &node.name),
            Object::Service(service) => (Some(service.namespace.to_string()), &service.name),
        };
        Subject { namespace, name: name.to_string(), uid: self.object.uid().into() }
    }

    fn read_stamp(&mut self) {
        match &self.object {
            Object::Node(node) => {
                let stamp = node::Stamp::read(node.labels.iter());
                self.state = stamp.state.map_or("Unstamped", node::State::as_str);
                let pending = stamp.state == Some(node::State::Pending);
                self.waiting_since = pending.then(|| self.waiting_since.unwrap_or_else(Instant::now));
                let holders =
                    stamp.rights.into_iter().filter(|(_, rights)| *rights != Rights::Observe).map(|(class, _)| class);
                self.others = holders.filter(|class| Some(class) != stamp.owner.as_ref()).collect();
                self.owner = stamp.owner;
            }
            Object::Service(service) => {
                let unowned = if service.class.is_some() { "Foreign" } else { "Unclaimed" };
                self.state = service.stamp.as_ref().map_or(unowned, |stamp| stamp.state());
                let waits = service.stamp.as_ref().is_some_and(|stamp| stamp.phase == Phase::CleanedUp);
                self.waiting_since = waits.then(|| self.waiting_since.unwrap_or_else(Instant::now));
                self.owner = service.stamp.as_ref().map(|stamp| stamp.owner.clone());
            }
        }
    }
}
