//! All the classes of a cluster, with their conflicts settled.

use std::collections::BTreeMap;

use jiff::Timestamp;
use metes_api::{
    ClassName, CloudClass, CloudClassSpec, ConditionType, ControllerType, Duty, MinimumEvidence, Switch, keys,
};

use crate::{StampKey, routes};

/// A class as the decisions see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    /// Its name.
    pub name: ClassName,
    /// Its rules.
    pub spec: CloudClassSpec,
    /// Since when it has been `Ready`.
    pub ready_since: Option<Timestamp>,
    /// Whether `metes try` has made it.
    pub trial: bool,
    /// Whether that command has ended without cleaning up.
    pub abandoned: bool,
    /// Whether it has been deleted, and is held by its finalizer.
    pub terminating: bool,
    /// Why it is not `Accepted`.
    pub conflict: Option<Conflict>,
    /// Those of its identities that are not somebody else's.
    pub identities: Vec<String>,
    /// The classes that keep routes which may overlap with its own, and had them first.
    pub route_rivals: Vec<ClassName>,
    /// Whether a CCM has lately watched Services through its gateway, and so may have begun on any that it was shown.
    pub watches_services: bool,
    /// Whether it takes over what exists already, which `adoptExisting` has it do until it first becomes `Ready`.
    pub(crate) is_adopting: bool,
}

/// Why a class is not `Accepted`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    /// Another class had the identity first.
    #[error("its identity {identity:?} belongs to class {holder}; give this CCM a ServiceAccount of its own")]
    Identity {
        /// The API user.
        identity: String,
        /// The class that has it.
        holder: ClassName,
    },
    /// Guarding the controller's own identity would stop all stamping.
    #[error("its identity {0:?} is the metes controller's own; give this CCM a ServiceAccount of its own")]
    Controller(String),
    /// A duty would have no CCM to do it.
    #[error(
        "it delegates {duty:?} to class {to}, which does not exist or has no CCM; create that class, or correct \
         spec.nodes.delegations. Until then its Nodes stay as they are"
    )]
    Delegation {
        /// The duty.
        duty: Duty,
        /// The class that it names.
        to: ClassName,
    },
}

/// Why a class that an object names cannot have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ineligible {
    /// No class has the name.
    #[error("does not exist")]
    Missing,
    /// It is in conflict with an older class.
    #[error("is not Accepted")]
    NotAccepted,
    /// It has been deleted.
    #[error("is being deleted")]
    Terminating,
    /// Its CCM will never serve again.
    #[error("is a trial that was killed")]
    Abandoned,
    /// Its CCM could not serve yet.
    #[error("is not Ready")]
    NotReady,
    /// The Node's providerID does not fit.
    #[error("does not allow this providerID in spec.nodes.providerIDs")]
    ProviderId,
    /// The Node's providerID does not fit the class that would check its machine.
    #[error("delegates Lifecycle to a class that does not allow this providerID in spec.nodes.providerIDs")]
    DelegateProviderId,
    /// Only the Node's own word speaks for it.
    #[error("takes no Node at its word: it needs the requested-class label or an attestation")]
    NotProvisioned,
    /// It has accepted no evidence from the Node.
    #[error("takes only Nodes whose evidence it has accepted (spec.nodes.minimumEvidence is Attested)")]
    NotAttested,
    /// The Node is initialised and another's.
    #[error("takes no running Node from another class for its bootstrap token alone")]
    Settled,
    /// A `Direct` CCM acts on every unclassed Service and no other, and cannot be shown a release.
    #[error(
        "would move it to or from a Direct CCM, which serves every Service with no loadBalancerClass, and no other"
    )]
    Direct,
    /// The Service would lose its load balancer and get none.
    #[error("has no CCM to make a load balancer")]
    NoCcm,
    /// The production CCM would serve the Service too.
    #[error("is a trial, and serves only Services whose loadBalancerClass names it")]
    Trial,
    /// The Service's namespace is not allowed.
    #[error("does not allow this namespace in spec.services.allowedNamespaces")]
    Namespace,
    /// A label alone would delete the Service's load balancer.
    #[error("would replace its load balancer, and spec.services.moves: RequireApproval forbids that for a label alone")]
    NeedsApproval,
}

impl Class {
    /// Whether it takes objects that it does not have yet.
    pub(crate) fn open(&self) -> Result<(), Ineligible> {
        match self {
            Self { terminating: true, .. } => Err(Ineligible::Terminating),
            Self { abandoned: true, .. } => Err(Ineligible::Abandoned),
            Self { conflict: Some(_), .. } => Err(Ineligible::NotAccepted),
            _ => Ok(()),
        }
    }

    /// Whether its CCM runs behind a gateway.
    pub fn is_scoped(&self) -> bool {
        self.spec.controller.kind == ControllerType::Scoped
    }

    /// Whether its CCM talks to the API server itself.
    pub fn is_direct(&self) -> bool {
        self.spec.controller.kind == ControllerType::Direct
    }

    /// Whether it has a CCM.
    pub fn has_ccm(&self) -> bool {
        self.spec.controller.kind != ControllerType::None
    }

    /// Whether it has been `Ready`.
    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub(crate) fn is_ended_trial(&self) -> bool {
        self.trial && self.terminating
    }

    /// The class that has this duty on its Nodes: itself, unless it delegates.
    pub fn holder(&self, duty: Duty) -> &ClassName {
        self.spec.nodes.delegations.iter().find(|it| it.duty == duty).map_or(&self.name, |it| &it.class_name)
    }

    /// Whether a Node's own word is too little for it.
    pub fn demands_evidence(&self) -> bool {
        self.spec.nodes.minimum_evidence > MinimumEvidence::SelfReported
    }

    pub(crate) fn wants_discovery(&self) -> bool {
        self.has_ccm() && self.spec.nodes.discovery == Switch::Enabled && !self.demands_evidence()
    }

    /// Whether its own CCM looks for Nodes that no rule settles.
    pub fn discovers(&self) -> bool {
        self.wants_discovery() && *self.holder(Duty::Initialize) == self.name && self.open().is_ok()
    }

    /// Whether it may initialise Nodes that have no stamp, so that a managed cluster grows while no controller runs.
    pub fn initialises_unstamped(&self) -> bool {
        self.is_direct() && self.discovers()
    }

    /// Whether it may serve unclassed Services that have no stamp. The controller would give it each of them.
    pub fn serves_unstamped(&self) -> bool {
        let services = &self.spec.services;
        self.is_direct() && services.default && services.allowed_namespaces.is_none() && self.open().is_ok()
    }

    /// Whether the class lists this vendor's `loadBalancerClass` as its own.
    pub fn lists(&self, load_balancer_class: &str) -> bool {
        self.spec.services.load_balancer_classes.iter().any(|own| own == load_balancer_class)
    }

    /// How the keys of the annotations begin that it may write on Nodes that it observes.
    pub fn annotation_prefixes(&self) -> &[String] {
        self.spec.nodes.observe.as_ref().map_or(&[], |observe| &observe.annotation_prefixes)
    }

    /// Whether it is meant to own Nodes. One that observes, and has no way of finding its own, is not.
    fn owns_nodes(&self) -> bool {
        let nodes = &self.spec.nodes;
        let has_rules = !nodes.provider_ids.is_empty() || !nodes.matches.is_empty() || !nodes.attestors.is_empty();
        nodes.observe.is_none() || self.wants_discovery() || self.demands_evidence() || has_rules
    }
}

/// Every class, in the order of their names, so that no decision depends on the order in which they were read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Classes {
    by_name: BTreeMap<ClassName, Class>,
    key: Option<StampKey>,
}

impl Classes {
    /// Settles who has each identity. `controller` is the API user that the metes controller runs as, where known.
    pub fn new<'a>(objects: impl IntoIterator<Item = &'a CloudClass>, controller: Option<&str>) -> Self {
        let mut objects: Vec<_> = objects.into_iter().collect();
        // Creation times have whole seconds. Within one, the class that already works goes first.
        objects.sort_by_key(|object| {
            let created = object.metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0);
            (created, !object.is(ConditionType::Accepted), &object.metadata.name)
        });
        let mut holders = BTreeMap::<&str, ClassName>::new();
        let mut classes = BTreeMap::new();
        for object in &objects {
            let Some(name) = object.metadata.name.as_deref().and_then(|name| name.parse::<ClassName>().ok()) else {
                continue;
            };
            let (mut identities, mut conflict) = (Vec::new(), None);
            for identity in &object.spec.controller.identities {
                if controller == Some(identity) {
                    conflict.get_or_insert(Conflict::Controller(identity.clone()));
                } else if let Some(holder) = holders.get(identity.as_str()) {
                    conflict.get_or_insert(Conflict::Identity { identity: identity.clone(), holder: holder.clone() });
                } else {
                    identities.push(identity.clone());
                }
            }
            for identity in object.spec.controller.identities.iter().filter(|identity| identities.contains(identity)) {
                holders.insert(identity, name.clone());
            }
            let class = Class {
                name: name.clone(),
                spec: object.spec.clone(),
                ready_since: ready_since(object),
                trial: object.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(keys::TRIAL)),
                abandoned: object
                    .metadata
                    .labels
                    .iter()
                    .any(|it| it.get(keys::TRIAL).is_some_and(|state| state == keys::ABANDONED)),
                terminating: object.metadata.deletion_timestamp.is_some(),
                conflict,
                identities,
                route_rivals: Vec::new(),
                watches_services: false,
                is_adopting: object.spec.adopt_existing && ready_since(object).is_none(),
            };
            classes.insert(name, class);
        }
        let able: Vec<_> = classes.values().filter(|class| class.has_ccm()).map(|class| class.name.clone()).collect();
        for class in classes.values_mut() {
            if let Some(broken) = class.spec.nodes.delegations.iter().find(|it| !able.contains(&it.class_name)) {
                class.conflict = Some(Conflict::Delegation { duty: broken.duty, to: broken.class_name.clone() });
            }
        }
        for (name, rivals) in routes::rivals(objects) {
            classes.entry(name).and_modify(|class| class.route_rivals = rivals);
        }
        Self { by_name: classes, key: None }
    }

    /// With the key that signs the second record of each owner. Without the key, no such record counts as signed.
    pub fn with_key(self, key: Option<StampKey>) -> Self {
        Self { key, ..self }
    }

    /// With [`Class::watches_services`] set for each class of which `watches` holds.
    pub fn with_watchers(mut self, watches: impl Fn(&ClassName) -> bool) -> Self {
        self.by_name.values_mut().for_each(|class| class.watches_services = watches(&class.name));
        self
    }

    /// As the controller would decide while each class of which `is_new` holds is on its way to `Ready`.
    pub fn with_adoption_by(mut self, is_new: impl Fn(&ClassName) -> bool) -> Self {
        self.by_name
            .values_mut()
            .for_each(|class| class.is_adopting = class.spec.adopt_existing && is_new(&class.name));
        self
    }

    /// The key that signs the second records, where it is known.
    pub fn key(&self) -> Option<&StampKey> {
        self.key.as_ref()
    }

    /// Whether the CCM of the class `name` has this duty on any class's Nodes, and so should run the controller for it.
    pub fn has_duty(&self, name: &ClassName, duty: Duty) -> bool {
        self.iter().any(|class| class.owns_nodes() && class.holder(duty) == name)
    }

    /// What is wrong if a class that is meant as the default for Services would get none by being that.
    pub fn doubt_about_defaults(&self) -> Option<String> {
        let defaults: Vec<_> = self.iter().filter(|it| it.spec.services.default && it.open().is_ok()).collect();
        // Those that are for some namespaces only can well stand side by side.
        let general = || defaults.iter().copied().filter(|class| class.spec.services.allowed_namespaces.is_none());
        let (direct, best) = (highest(general().filter(|class| class.is_direct())), highest(general()));
        let outcome = match (&direct[..], &best[..]) {
            ([only], _) if defaults.len() > 1 => {
                format!("{} is Direct, so it gets every new Service that has no loadBalancerClass", only.name)
            }
            ([], [_, _, ..]) | ([_, _, ..], _) => "a new Service that names no class gets no load balancer".into(),
            _ => return None,
        };
        Some(format!(
            "The classes {} all have services.default: {outcome}. Keep it on one.",
            crate::list(names(&defaults))
        ))
    }

    /// Whether metes is here only for `metes try`, so that what has no owner is nobody's concern.
    pub(crate) fn are_only_trials(&self) -> bool {
        self.iter().all(|class| class.trial)
    }

    /// The class of this name.
    pub fn get(&self, name: &str) -> Option<&Class> {
        self.by_name.get(name)
    }

    /// Every class.
    pub fn iter(&self) -> impl Iterator<Item = &Class> {
        self.by_name.values()
    }
}

fn ready_since(object: &CloudClass) -> Option<Timestamp> {
    // A class that has just become `Scoped` starts afresh: its gateway must wait for the guard, and for adoption.
    let retyped =
        object.spec.controller.kind == ControllerType::Scoped && object.condition(ConditionType::Connected).is_none();
    let ready = object.condition(ConditionType::Ready).filter(|_| object.is(ConditionType::Ready) && !retyped);
    ready.map(|ready| ready.last_transition_time.0)
}

/// Those of `classes` that share the highest priority.
pub(crate) fn highest<'a>(classes: impl IntoIterator<Item = &'a Class>) -> Vec<&'a Class> {
    let mut classes: Vec<_> = classes.into_iter().collect();
    let top = classes.iter().map(|class| class.spec.priority).max();
    classes.retain(|class| Some(class.spec.priority) == top);
    classes
}

pub(crate) fn names(classes: &[&Class]) -> Vec<ClassName> {
    classes.iter().map(|class| class.name.clone()).collect()
}
