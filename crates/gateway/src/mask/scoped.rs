//! Decides which objects a class's CCM sees. An object leaves the view only when a record names another owner.

use std::sync::Arc;

use metes_api::keys;
use metes_client::serving::{Serving, ServingState};
use metes_policy::{
    Sight,
    node::{self, State},
    rights::Rights,
    service::{Role, Service, Viewer},
};
use tokio::sync::{mpsc, watch};

use super::{Memory, View, memory::Held, mesh, service};
use crate::{
    route::Kind,
    wire::{
        Message, Result,
        field::*,
        stream::{Arrival, Fate, Mask},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// An informer. Other classes' Services are omitted, because a queued retry would delete the load balancer of any
    /// cached Service that the CCM does not serve.
    Cache,
    /// A one-off read, such as a vendor's sweep for load balancers that have no Service. It must find every Service.
    OneOff,
}

/// A Service that the class has cleaned up and that has left its CCM's cache, with its resourceVersion.
pub(crate) type Withdrawn = (Service, String);

/// One class's view of one kind.
#[derive(Clone)]
pub(crate) struct Scoped {
    pub(crate) kind: Kind,
    pub(crate) reader: Reader,
    /// The classes at the time of the request. A long watch follows `state` instead.
    pub(crate) serving: Arc<Serving>,
    pub(crate) state: watch::Receiver<ServingState>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) withdrawn: mpsc::Sender<Withdrawn>,
}

/// How one object appears to the class, according to its records or else the gateway's memory.
pub(crate) struct Seen {
    pub(crate) sight: Sight,
    /// Whether a lost stamp had to be restored. The guard refuses writes to the object until the stamp is stored again.
    pub(crate) is_restored: bool,
    is_own: bool,
    /// Whether it is another class's Node, to which this class has little reason to write.
    is_observed: bool,
    /// For a Service, with the restored stamp.
    service: Option<Service>,
}

impl Scoped {
    fn serving(&self) -> Arc<Serving> {
        self.state.borrow().as_ref().map_or(&self.serving, |now| now).clone()
    }

    fn view(&self, serving: &Serving) -> View {
        View {
            observes: serving.class.spec.nodes.observe.is_some(),
            viewer: serving.viewer,
            ..View::new(self.kind, serving.class.name.clone())
        }
    }

    /// Decides how `object` appears to the class, and restores a Node's lost stamp labels.
    pub(crate) fn look(&self, object: &mut impl Message) -> Result<Seen> {
        let uid = object.child(METADATA)?.string(UID)?;
        self.look_with(object, &self.serving(), self.memory.get(&uid))
    }

    fn look_with(&self, object: &mut impl Message, serving: &Serving, held: Option<Held>) -> Result<Seen> {
        match self.kind {
            Kind::Node => look_at_node(object, serving, held),
            Kind::Service => Ok(look_at_service(service::facts(object, object, object)?, serving, held)),
        }
    }

    fn mask<M: Message>(&self, object: &mut M, seen: &Seen, serving: &Serving, arrival: Arrival) -> Result<Fate<M>> {
        // This comes first, because a Node with no address that the CCM can see is not a backend.
        let hides_mesh = self.kind == Kind::Node && mesh::mask(object, &serving.class.name, &serving.classes)?;
        let fate = match &seen.service {
            Some(service) => self.view(serving).service(object, service, arrival)?,
            None => self.view(serving).stream(object, arrival)?,
        };
        Ok(if (seen.is_restored || hides_mesh) && matches!(fate, Fate::Unchanged) { Fate::Masked } else { fate })
    }
}

fn look_at_node(object: &mut impl Message, serving: &Serving, held: Option<Held>) -> Result<Seen> {
    let (metadata, class) = (object.child(METADATA)?, &serving.class.name);
    // Fast path: nearly every Node has an ordinary stamp, so its other labels and its conditions need not be read.
    let [state, owner, rights] = metadata.entries(LABELS, [keys::STATE, keys::OWNER, &keys::rights(class)])?;
    let is_own = owner.as_deref() == Some(class.as_str());
    let usual = if is_own { Rights::All } else { Rights::Observe };
    if state.as_deref() == Some(State::Owned.as_str()) && rights.as_deref() == Some(usual.as_str()) && owner.is_some() {
        return Ok(Seen { sight: Sight::Shown, is_restored: false, is_own, is_observed: !is_own, service: None });
    }

    let mut stored = node::Node { uid: metadata.string(UID)?.into(), ..node::Node::default() };
    stored.labels = metadata.map(LABELS)?.into_iter().collect();
    for condition in object.child(STATUS)?.children(NODE_CONDITIONS)? {
        if condition.string(TYPE)? == keys::STAMP_CONDITION {
            stored.record = Some(condition.string(MESSAGE)?.into());
        }
    }
    let was_owner = held.and_then(|held| (!matches!(held, Held::AbsentFrom(_))).then_some(held == Held::Own));
    let (sight, restored) = stored.sight(class, &serving.classes, was_owner);
    let labels = restored.as_ref().unwrap_or(&stored.labels);
    let is_own = labels.get(keys::OWNER) == Some(class.as_str());
    if sight == Sight::Shown {
        for (key, value) in stored.labels.changes_to(labels) {
            object.set_label(&key, value.as_deref())?;
        }
    }
    let is_restored = sight == Sight::Shown && restored.is_some();
    Ok(Seen { sight, is_restored, is_own, is_observed: false, service: None })
}

fn look_at_service(mut service: Service, serving: &Serving, held: Option<Held>) -> Seen {
    let (class, was_stamped) = (&serving.class.name, service.stamp.is_some());
    service.restore_stamp(&serving.classes);
    if held == Some(Held::Own) {
        service.remember_owner(class);
    }
    let is_own = service.role(class) == Role::Owned;
    let is_restored = is_own && !was_stamped;
    Seen { sight: service.sight(class), is_restored, is_own, is_observed: false, service: Some(service) }
}

/// The object to send in a DELETED event that withdraws a foreign object. Some vendors delete the load balancer that
/// such an event points to, so it has no type, UID, annotations or address.
fn tombstone<M: Message>(object: &M) -> Result<M> {
    let (metadata, mut named) = (object.child(METADATA)?, M::default());
    for field in [NAME, NAMESPACE, RESOURCE_VERSION] {
        metadata.text(field)?.iter().for_each(|text| named.set_text(field, text));
    }
    let mut tombstone = object.clone();
    tombstone.set_child(METADATA, &named);
    tombstone.clear(SPEC);
    tombstone.clear(STATUS);
    Ok(tombstone)
}

/// What to do with an object that is not in the class's view.
#[derive(Debug, PartialEq, Eq)]
enum Unshown {
    Omit,
    Withdraw,
    /// The Service has a load balancer but no owner. List it as another controller's, so that no sweep deletes that.
    ListAsForeign,
}

/// Decides what to do with an object that is not in view, and what the CCM's caches hold afterward.
fn unshown(seen: &Seen, arrival: Arrival, version: u64, held: Option<Held>) -> (Unshown, Option<Held>) {
    // If the gateway does not remember the object, it may have restarted while the CCM still has it cached.
    let may_be_cached = !matches!(held, Some(Held::AbsentFrom(since)) if since < version);
    let withdrawal = if may_be_cached { Unshown::Withdraw } else { Unshown::Omit };
    let absent = |version| held.filter(|held| matches!(held, Held::AbsentFrom(_))).or(Some(Held::AbsentFrom(version)));
    match (arrival, seen.sight) {
        (Arrival::Deleted, _) => (withdrawal, None),
        (Arrival::Listed, Sight::Undecided) if seen.service.as_ref().is_some_and(Service::has_load_balancer) => {
            (Unshown::ListAsForeign, Some(Held::Seen))
        }
        // Another of the CCM's informers may be lagging, and still have the object.
        (Arrival::Listed, _) => (Unshown::Omit, absent(if held.is_some() { version } else { 0 })),
        (Arrival::Modified, Sight::Undecided) => (Unshown::Omit, held),
        (Arrival::Modified, _) => (withdrawal, absent(version)),
    }
}

impl Mask for Scoped {
    fn apply<M: Message>(&self, object: &mut M) -> Result<bool> {
        let seen = self.look(object)?;
        Ok(!matches!(self.mask(object, &seen, &self.serving(), Arrival::Listed)?, Fate::Unchanged))
    }

    fn stream<M: Message>(&self, object: &mut M, arrival: Arrival) -> Result<Fate<M>> {
        let (metadata, serving) = (object.child(METADATA)?, self.serving());
        let uid = metadata.string(UID)?;
        let held = self.memory.get(&uid);
        let seen = self.look_with(object, &serving, held)?;
        if self.reader == Reader::OneOff && self.kind == Kind::Service {
            return self.mask(object, &seen, &serving, arrival);
        }
        // A companion keeps every Service. The AWS Load Balancer Controller takes a missing one for an order to remove
        // the targets of the Ingresses that it is a backend of.
        if serving.viewer != Viewer::Ccm && self.kind == Kind::Service {
            self.memory.set(&uid, (seen.is_own && arrival != Arrival::Deleted).then_some(Held::Own));
            return self.mask(object, &seen, &serving, arrival);
        }
        if self.reader == Reader::Cache && self.kind == Kind::Node {
            self.memory.reporter.has_sent_nodes(&metadata.string(RESOURCE_VERSION)?);
        }
        if seen.sight == Sight::Shown {
            let held = if seen.is_own { Held::Own } else { Held::Seen };
            self.memory.set(&uid, Some(held).filter(|_| arrival != Arrival::Deleted));
            if arrival != Arrival::Deleted && !seen.is_restored && !seen.is_observed {
                self.memory.recent.keep(self.kind, object)?;
            }
            return self.mask(object, &seen, &serving, arrival);
        }
        let version = metadata.string(RESOURCE_VERSION)?;
        let (outcome, held) = unshown(&seen, arrival, version.parse().unwrap_or(0), held);
        self.memory.set(&uid, held);
        let fate = match outcome {
            Unshown::Omit => Fate::Omitted,
            Unshown::Withdraw => Fate::Withdrawn(tombstone(object)?),
            Unshown::ListAsForeign => self.mask(object, &seen, &serving, arrival)?,
        };
        if let Some(service) =
            seen.service.filter(|it| arrival == Arrival::Modified && it.is_cleaned_up_by(&serving.class.name))
        {
            // If the queue is full, the controller's next reminder delivers the Service again.
            let _ = self.withdrawn.try_send((service, version));
        }
        Ok(fate)
    }
}
