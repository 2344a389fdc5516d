//! Which objects a class's CCM sees at all. Only a record that names somebody else takes an object out of its view.

use std::sync::Arc;

use metes_api::keys;
use metes_client::serving::{Serving, ServingState};
use metes_policy::{
    Sight,
    node::{self, State},
    rights::Rights,
    service::{Role, Service},
};
use tokio::sync::{mpsc, watch};

use super::{Memory, View, memory::Held, service};
use crate::{
    route::Kind,
    wire::{
        Message, Result,
        field::*,
        stream::{Arrival, Fate, Mask},
    },
};

/// Who reads an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// An informer. A queued retry deletes the load balancer of any Service in it that the CCM does not serve, so other
    /// classes' Services stay out.
    Cache,
    /// A single look, such as a vendor's sweep for load balancers that have no Service. It must find every Service.
    Look,
}

/// A Service that the class has cleaned up and that has left its CCM's cache, with its resourceVersion.
pub(crate) type Withdrawn = (Service, String);

/// One class's view of one kind.
#[derive(Clone)]
pub(crate) struct Scoped {
    pub(crate) kind: Kind,
    pub(crate) reader: Reader,
    /// As it was when the request came. A watch outlasts that, and follows `state`.
    pub(crate) serving: Arc<Serving>,
    pub(crate) state: watch::Receiver<ServingState>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) withdrawn: mpsc::Sender<Withdrawn>,
}

/// What the records, or else the memory, say about one object.
pub(crate) struct Seen {
    pub(crate) sight: Sight,
    /// Whether the stamp had to be restored for that. The guard refuses writes to the object until it is stored again.
    pub(crate) is_restored: bool,
    is_own: bool,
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
            ..View::new(self.kind, serving.class.name.clone())
        }
    }

    /// Judges `object`, and gives a Node its lost labels back.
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
        let fate = match &seen.service {
            Some(service) => self.view(serving).service(object, service, arrival)?,
            None => self.view(serving).stream(object, arrival)?,
        };
        Ok(if seen.is_restored && matches!(fate, Fate::Unchanged) { Fate::Masked } else { fate })
    }
}

fn look_at_node(object: &mut impl Message, serving: &Serving, held: Option<Held>) -> Result<Seen> {
    let (metadata, class) = (object.child(METADATA)?, &serving.class.name);
    let seen = |sight, is_own, is_restored| Ok(Seen { sight, is_restored, is_own, service: None });
    // Nearly every Node that arrives is plainly in view, and is spared the reading of all its labels and conditions.
    let [state, owner, rights] = metadata.entries(LABELS, [keys::STATE, keys::OWNER, &keys::rights(class)])?;
    let is_own = owner.as_deref() == Some(class.as_str());
    let usual = if is_own { Rights::All } else { Rights::Observe };
    if state.as_deref() == Some(State::Owned.as_str()) && rights.as_deref() == Some(usual.as_str()) && owner.is_some() {
        return seen(Sight::Shown, is_own, false);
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
    seen(sight, is_own, sight == Sight::Shown && restored.is_some())
}

fn look_at_service(mut service: Service, serving: &Serving, held: Option<Held>) -> Seen {
    let (class, was_stamped) = (&serving.class.name, service.stamp.is_some());
    service.restore_stamp(&serving.classes);
    if held == Some(Held::Own) {
        service.remember_owner(class);
    }
    let is_own = service.role(class) == Role::Owned;
    Seen { sight: service.sight(class), is_restored: is_own && !was_stamped, is_own, service: Some(service) }
}

/// What a DELETED event holds for an object that is not the class's. Some vendors delete the load balancer that such an
/// event leads them to, so it has no type, UID, annotation or address.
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

/// What is done with an object that is not plainly shown.
#[derive(Debug, PartialEq, Eq)]
enum Unshown {
    Omit,
    Withdraw,
    /// It has a load balancer and no owner. It is listed as another controller's, so that no sweep deletes that.
    ListAsForeign,
}

/// Decides that, and what the caches hold afterwards.
fn unshown(seen: &Seen, arrival: Arrival, version: u64, held: Option<Held>) -> (Unshown, Option<Held>) {
    // With no memory of the object, the gateway may have restarted under a CCM that has it.
    let may_be_cached = !matches!(held, Some(Held::AbsentFrom(since)) if since < version);
    let withdrawal = if may_be_cached { Unshown::Withdraw } else { Unshown::Omit };
    let absent = |version| held.filter(|held| matches!(held, Held::AbsentFrom(_))).or(Some(Held::AbsentFrom(version)));
    match (arrival, seen.sight) {
        (Arrival::Deleted, _) => (withdrawal, None),
        (Arrival::Listed, Sight::Undecided) if seen.service.as_ref().is_some_and(Service::has_load_balancer) => {
            (Unshown::ListAsForeign, Some(Held::Seen))
        }
        // Another of the CCM's informers may still have it, and be behind.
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
        if self.reader == Reader::Look && self.kind == Kind::Service {
            return self.mask(object, &seen, &serving, arrival);
        }
        if seen.sight == Sight::Shown {
            let held = if seen.is_own { Held::Own } else { Held::Seen };
            self.memory.set(&uid, Some(held).filter(|_| arrival != Arrival::Deleted));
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
            // If too many wait, the controller's reminder brings it again.
            let _ = self.withdrawn.try_send((service, version));
        }
        Ok(fate)
    }
}
