//! A Service as the API server stores it, and as a gateway shows and writes it.

use std::hash::{Hash, Hasher};

use metes_api::keys::{CLASS, LOAD_BALANCER_CLASS_PREFIX, STOCK_FINALIZER};
use metes_policy::{
    Class, Classes,
    service::{Finalizers, Role, Service, check_update},
};

use crate::{
    classes::Account,
    stock::{Call, Shown},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Stored(pub(super) Service);

impl Hash for Stored {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let Self(it) = self;
        let stamp = it.stamp.as_ref().map(|stamp| (stamp.owner.as_str(), stamp.phase));
        (it.is_load_balancer, it.has_address, it.terminating, stamp).hash(hasher);
        (&it.uid, it.labels.iter().collect::<Vec<_>>(), &it.class, &it.finalizers, &it.owed).hash(hasher);
    }
}

/// What a person does to the Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Edit {
    /// With `None`, the label names a class that does not exist.
    Label(Option<Account>),
    ToClusterIp,
    /// With this `loadBalancerClass`.
    ToLoadBalancer(Option<Account>),
    /// With MetalLB's `loadBalancerClass`, which gives it an address before metes has looked.
    ToMetalLb,
    /// `kubectl replace`, which drops the finalizers and the owner label.
    Replace,
    /// Another controller's merge patch, which drops the conditions.
    PatchConditions,
    Delete,
}

impl Edit {
    pub(super) fn all(service: &Service) -> Vec<Self> {
        let choices = [Some(Account::A), Some(Account::B), None];
        let mut edits = choices.map(Self::Label).to_vec();
        match service.is_load_balancer {
            true => edits.push(Self::ToClusterIp),
            false => edits.extend(choices.map(Self::ToLoadBalancer).into_iter().chain([Self::ToMetalLb])),
        }
        edits.extend([Self::Replace, Self::PatchConditions, Self::Delete]);
        edits.retain(|edit| !service.terminating && edit.applied_to(service) != *service);
        edits
    }

    pub(super) fn applied_to(self, service: &Service) -> Service {
        let mut next = service.clone();
        match self {
            Self::Label(class) => next.labels = next.labels.with(CLASS, Some(class.map_or("typo", Account::name))),
            Self::ToClusterIp => (next.is_load_balancer, next.class, next.has_address) = (false, None, false),
            Self::ToLoadBalancer(class) => {
                next.is_load_balancer = true;
                next.class = class.map(|class| format!("{LOAD_BALANCER_CLASS_PREFIX}{}", class.name()).into());
            }
            Self::ToMetalLb => {
                (next.is_load_balancer, next.class, next.has_address) = (true, Some("metallb.io/lb".into()), true)
            }
            Self::Replace => (next.finalizers, next.labels) = (Vec::new(), service.labels_with_owner(None)),
            Self::PatchConditions => (next.stamp, next.owed) = (None, Vec::new()),
            Self::Delete => next.terminating = true,
        }
        next
    }
}

/// The API server's validation.
pub(super) fn is_valid(old: &Service, new: &Service) -> bool {
    let adds_finalizer = new.finalizers.iter().any(|name| !old.finalizers.contains(name));
    !(old.terminating && adds_finalizer) && (new.is_load_balancer || !new.has_address)
}

pub(super) fn shown(service: &Service, role: Role) -> Shown {
    let view = service.view(role);
    let finalizer = view.finalizers.iter().any(|name| name == STOCK_FINALIZER);
    Shown {
        wants: view.is_load_balancer && view.class.is_none(),
        finalizer,
        needs_cleanup: finalizer && (service.terminating || !view.is_load_balancer),
        address: view.shows_address && service.has_address,
    }
}

/// What the gateway makes of a CCM's patch, or `None` if it refuses. The patch names no version, so the gateway judges it
/// on the stored object and writes conditionally on that, which amounts to one step.
pub(super) fn patched(class: &Class, classes: &Classes, stored: &Service, call: Call) -> Option<Service> {
    let mut restored = stored.clone();
    restored.restore_stamp(classes);
    if restored.role(&class.name) != stored.role(&class.name) {
        return None;
    }
    let role = stored.role(&class.name);
    let (view, mut next) = (stored.view(role), stored.clone());
    let mut finalizers = view.finalizers.clone();
    match call {
        Call::AddFinalizer if !shown(stored, role).finalizer => finalizers.push(STOCK_FINALIZER.into()),
        Call::RemoveFinalizer => finalizers.clear(),
        Call::SetAddress => next.has_address = true,
        Call::ClearAddress => next.has_address &= !view.shows_address,
        _ => {}
    }
    match role {
        Role::Foreign if call != Call::SetAddress && finalizers == view.finalizers => Some(next),
        Role::Foreign | Role::Plain => {
            next.finalizers.extend(finalizers);
            check_update(class, stored, &next).ok().map(|()| next)
        }
        Role::Owned | Role::Releasing => {
            let next = match stored.with_finalizers(role, &finalizers) {
                Finalizers::Unchanged => next,
                Finalizers::Become(next) => *next,
                Finalizers::Stale => return None,
            };
            // The guard, which sees the gateway's own write.
            check_update(class, stored, &next).ok().map(|()| next)
        }
    }
}
