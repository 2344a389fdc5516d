//! What a CCM may do to a Service, and what its change of finalizers means.

use std::collections::BTreeSet;

use metes_api::{ClassName, keys};

use super::{OWED_LIMIT, Phase, Role, Service, Stamp, distinct, view::shown_name};
use crate::Class;

/// Why a write to a Service is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// Another class owns the Service, or none does.
    #[error("only the Service's owner may do this")]
    NotOwner,
    /// The write would create or delete a load balancer, or give one to another class.
    #[error("no CCM may change a Service's type or loadBalancerClass, or request another class")]
    Reclass,
    /// The write changes the owner's records, other than by finishing the class's own cleanup.
    #[error("only metes may change a Service's owner condition, owner label or move approval")]
    Restamp,
    /// The write finishes a canceled cleanup. The CCM would then recreate the load balancer without a finalizer.
    #[error("the Service needs its load balancer again, so the cleanup finalizer must stay")]
    CalledOff,
}

/// The message of every refusal. The guard passes placeholders, and fills them in with CEL.
pub fn refusal(class: &str, verb: &str, service: &str, owner: &str, cause: Cause) -> String {
    format!("metes: class {class} may not {verb} Service {service} (owner: {owner}): {cause}")
}

/// Checks whether `class` may create the Service.
pub fn check_create(class: &ClassName, new: &Service) -> Result<(), Cause> {
    let asked = [new.metes_class(), new.labels.get(keys::CLASS)];
    if asked.into_iter().flatten().any(|name| name != class.as_str()) {
        return Err(Cause::Reclass);
    }
    if new.has_owner_label() { Err(Cause::Restamp) } else { Ok(()) }
}

/// Checks whether `class` may delete the Service.
pub fn check_delete(class: &ClassName, old: &Service) -> Result<(), Cause> {
    if old.role(class) != Role::Foreign || is_new_from(class, old) { Ok(()) } else { Err(Cause::NotOwner) }
}

/// Whether the Service looks newly created by the class's CCM: it has the class's label, and no stamp or address.
fn is_new_from(class: &ClassName, service: &Service) -> bool {
    service.stamp.is_none()
        && service.class.is_none()
        && !service.has_address
        && !service.has_cleanup()
        && service.labels.get(keys::CLASS) == Some(class.as_str())
}

/// Checks a write by `class` that turns the stored Service `old` into `new`.
pub fn check_update(class: &Class, old: &Service, new: &Service) -> Result<(), Cause> {
    let serves_unstamped = class.serves_unstamped() && !old.is_labeled_for_another(&class.name);
    let class = &class.name;
    let allowed = match old.role(class) {
        Role::Owned | Role::Releasing => true,
        Role::Foreign if old.is_cleaned_up_by(class) => new.stamp.is_none() && !new.has_cleanup(),
        Role::Foreign if serves_unstamped && old.stamp.is_none() && old.class.is_none() => true,
        Role::Plain => !new.has_cleanup(),
        // No load balancer may be created before the stamp, because the controller could still refuse the namespace.
        Role::Foreign => is_new_from(class, old) && !new.has_address && !new.has_cleanup(),
    };
    let (old_label, new_label) = (old.labels.get(keys::CLASS), new.labels.get(keys::CLASS));
    if !allowed {
        Err(Cause::NotOwner)
    } else if (old.is_load_balancer, &old.class) != (new.is_load_balancer, &new.class)
        || (old_label != new_label && new_label.is_some_and(|name| name != class.as_str()))
    {
        Err(Cause::Reclass)
    } else if restamps(old, new) {
        Err(Cause::Restamp)
    } else if old.class.is_none() && !old.cleanup_is_due() && old.has_stock_finalizer() && !new.has_stock_finalizer() {
        Err(Cause::CalledOff)
    } else {
        Ok(())
    }
}

/// Whether a write changes the records of the owner, other than by ending the owner's cleanup or dropping a label.
fn restamps(old: &Service, new: &Service) -> bool {
    let ends_cleanup =
        old.cleanup_is_due() && !new.has_cleanup() && (new.stamp.is_none() || new.stamp == old.cleaned_up());
    (old.stamp != new.stamp && !ends_cleanup)
        || new.owner_labels().any(|(key, value)| old.labels.get(key) != Some(value))
        || (new.approved.is_some() && new.approved != old.approved)
}

/// What it means when the owner changes the finalizers that it sees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finalizers {
    /// Nothing is to be stored.
    Unchanged,
    /// Store this Service, in one write. If the cleanup has ended, the address and the owner label are removed too.
    Become(Box<Service>),
    /// The owner cleaned up, but the Service needs its load balancer again. The CCM must reread the Service.
    Stale,
}

impl Service {
    fn cleanup_is_due(&self) -> bool {
        !self.wants_load_balancer() || self.stamp.as_ref().is_some_and(Stamp::is_releasing)
    }

    /// The stamp after the owner's cleanup has ended. Only a move keeps a stamp, so that the next owner waits.
    fn cleaned_up(&self) -> Option<Stamp> {
        let moving = self.stamp.clone().filter(|stamp| stamp.is_releasing() && self.wants_load_balancer());
        moving.map(|stamp| Stamp { phase: Phase::CleanedUp, ..stamp })
    }

    /// Interprets a write in which the owner sets the finalizers that it sees in this role to `wanted`.
    ///
    /// If the write adds or removes one of the owner's finalizers, all others are kept: a CCM removes its last one by
    /// clearing the list, which may have grown since. If the write removes only other finalizers, such as a vendor's
    /// from before metes, those are removed.
    pub fn with_finalizers(&self, role: Role, wanted: &[String]) -> Finalizers {
        let view = self.view(role).finalizers;
        let (seen, wanted_set): (BTreeSet<_>, BTreeSet<_>) =
            (view.iter().collect(), wanted.iter().map(String::as_str).collect());
        let is_wanted = |stored: &str| wanted_set.contains(shown_name(stored));
        let added = distinct(wanted.iter().filter(|name| !seen.contains(name)).map(String::as_str));
        let added: Vec<_> = added.iter().map(|name| self.stored_name(name)).collect();
        let removed: Vec<_> = view.iter().filter(|name| !is_wanted(name)).collect();
        if added.is_empty() && removed.is_empty() {
            return Finalizers::Unchanged;
        }
        if removed.iter().any(|name| *name == keys::STOCK_FINALIZER) && !self.cleanup_is_due() {
            return Finalizers::Stale;
        }
        let about_own = !added.is_empty() || removed.iter().any(|name| self.is_cleanup(name));
        let stays = |name: &&str| is_wanted(name) || (about_own && !self.is_cleanup(name));
        let owed = self.cleanup().map(String::as_str).filter(|name| is_wanted(name));
        let mut next = Self {
            finalizers: distinct(self.finalizers.iter().map(String::as_str).filter(stays).chain(added.iter().copied())),
            owed: distinct(owed.chain(added.iter().copied())),
            ..self.clone()
        };
        next.owed.truncate(OWED_LIMIT);
        if about_own && next.owed.is_empty() && self.cleanup_is_due() {
            next.stamp = self.cleaned_up();
            next.labels = self.labels_with_owner(None);
            next.has_address = false;
        }
        Finalizers::Become(Box::new(next))
    }
}
