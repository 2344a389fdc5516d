//! The steps that give a Service its owner. `docs/ownership.md` has them under the same numbers.

use metes_api::{ClassName, keys};

use super::{Service, Stamp, distinct};
use crate::{
    Class, Classes, Labels, Refusal,
    classes::{highest, names},
};

/// What should be on a Service, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The stamp that it should have.
    pub stamp: Option<Stamp>,
    /// The step that decided.
    pub why: Why,
}

/// The step that decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Why {
    /// It needs no load balancer, and has none to clean up.
    NoLoadBalancer,
    /// Step 1: it had this owner.
    Kept,
    /// Step 1: its owner's class is gone.
    OwnerMissing,
    /// Step 1: its owner lets go, for this class or `loadBalancerClass`.
    Moving(Box<str>),
    /// Steps 1 to 3: it names this class, which cannot have it.
    Refused(Box<str>, Refusal),
    /// Step 2: its `loadBalancerClass`.
    Classed,
    /// Step 2: its `loadBalancerClass` is not one of metes'.
    Foreign,
    /// Step 3: its label.
    Labelled,
    /// Step 4: it has a load balancer from before. The rules of these classes match it.
    Preexisting(Vec<ClassName>),
    /// Step 5: this class's rules.
    Matched,
    /// Step 5: the default class.
    Default,
    /// Step 5: these classes have an equal case.
    Tie(Vec<ClassName>),
    /// Step 5: no rule matches, and there is no default.
    NoMatch,
}

impl Decision {
    /// The classes that must not start until this Service is assigned, since its load balancer may be theirs.
    pub fn awaits_adoption_by(&self, service: &Service) -> &[ClassName] {
        match &self.why {
            Why::Preexisting(classes) if service.cleanup().next().is_some() => classes,
            _ => &[],
        }
    }

    /// `service` as it should be stored: with this stamp, and with its owner's finalizers present and recorded.
    pub fn applied_to(&self, service: &Service) -> Service {
        let mut next = Service { stamp: self.stamp.clone(), owed: Vec::new(), ..service.clone() };
        if self.stamp.is_some() {
            next.owed = distinct(service.cleanup().map(|finalizer| service.stored_name(finalizer)));
            if !service.terminating {
                let present = service.finalizers.iter().map(|finalizer| service.stored_name(finalizer));
                next.finalizers = distinct(present.chain(next.owed.iter().map(String::as_str)));
            }
        }
        next
    }
}

/// What steps 2 and 3 read.
enum Ask<'a> {
    Foreign(&'a str),
    Class(&'a str, Why),
}

fn ask(service: &Service) -> Option<Ask<'_>> {
    match (service.metes_class(), service.class.as_deref()) {
        (Some(name), _) => Some(Ask::Class(name, Why::Classed)),
        (None, Some(other)) => Some(Ask::Foreign(other)),
        (None, None) => service.labels.get(keys::CLASS).map(|name| Ask::Class(name, Why::Labelled)),
    }
}

fn eligible<'a>(class: &'a Class, namespace: &Labels) -> Result<&'a Class, Refusal> {
    class.open()?;
    let allowed = namespace.satisfy_any_given(class.spec.services.allowed_namespaces.as_ref());
    if allowed { Ok(class) } else { Err(Refusal::Namespace) }
}

fn named<'a>(classes: &'a Classes, name: &str, namespace: &Labels) -> Result<&'a Class, Refusal> {
    eligible(classes.get(name).ok_or(Refusal::Missing)?, namespace)
}

fn owned(owner: &ClassName, why: Why) -> Decision {
    Decision { stamp: Some(Stamp { owner: owner.clone(), releasing: false }), why }
}

fn nobody(why: Why) -> Decision {
    Decision { stamp: None, why }
}

/// Decides who has `service`, whose namespace has these labels. The first step that applies decides.
pub fn decide(service: &Service, namespace: &Labels, classes: &Classes) -> Decision {
    let has_cleanup = service.cleanup().next().is_some();
    if !service.wants_load_balancer() && !has_cleanup {
        return nobody(Why::NoLoadBalancer);
    }
    if let Some(decision) = service.stamp.as_ref().and_then(|it| by_owner(service, &it.owner, namespace, classes)) {
        return decision;
    }
    match ask(service) {
        Some(Ask::Foreign(_)) => return nobody(Why::Foreign),
        Some(Ask::Class(name, why)) => {
            return match named(classes, name, namespace) {
                Ok(class) => owned(&class.name, why),
                Err(refusal) => nobody(Why::Refused(name.into(), refusal)),
            };
        }
        None => {}
    }
    let candidates = || classes.iter().filter_map(|class| eligible(class, namespace).ok());
    let matches = |class: &&Class| {
        class.spec.services.matches.iter().any(|entry| {
            namespace.satisfy_any_given(entry.namespace_selector.as_ref())
                && service.labels.satisfy_any_given(entry.label_selector.as_ref())
        })
    };
    let is_default = |class: &&Class| class.spec.services.default;
    if has_cleanup || service.has_address {
        let suitors: Vec<_> = candidates().filter(|class| matches(class) || is_default(class)).collect();
        return nobody(Why::Preexisting(names(&suitors)));
    }
    let (best, why) = match highest(candidates().filter(matches)) {
        none if none.is_empty() => (highest(candidates().filter(is_default)), Why::Default),
        best => (best, Why::Matched),
    };
    match best[..] {
        [] => nobody(Why::NoMatch),
        [only] => owned(&only.name, why),
        _ => nobody(Why::Tie(names(&best))),
    }
}

/// Step 1. `None` if the owner lets go and has nothing to clean up first.
fn by_owner(service: &Service, owner: &ClassName, namespace: &Labels, classes: &Classes) -> Option<Decision> {
    let class = classes.get(owner.as_str());
    let target = match ask(service) {
        Some(Ask::Foreign(other)) => other,
        Some(Ask::Class(name, _)) if name != owner.as_str() => match named(classes, name, namespace) {
            Ok(class) if class.ready => name,
            Ok(_) => return Some(owned(owner, Why::Refused(name.into(), Refusal::NotReady))),
            Err(refusal) => return Some(owned(owner, Why::Refused(name.into(), refusal))),
        },
        _ => return Some(owned(owner, if class.is_some() { Why::Kept } else { Why::OwnerMissing })),
    };
    let must_clean_up =
        class.is_some_and(Class::is_scoped) && (service.has_address || service.cleanup().next().is_some());
    must_clean_up.then(|| Decision {
        stamp: Some(Stamp { owner: owner.clone(), releasing: true }),
        why: Why::Moving(target.into()),
    })
}
