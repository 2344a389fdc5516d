//! All the classes of a cluster, with the conflicts between them resolved.

use std::collections::BTreeMap;

use jiff::Timestamp;
use metes_api::{
    AddOn, ClassName, CloudClass, CloudClassSpec, ConditionType, ControllerType, Duty, MinimumEvidence, Switch, keys,
};

use crate::{
    StampKey,
    handover::{self, Step},
    marks::{self, Dispute},
    routes,
};

/// A CloudClass, reduced to what the decisions need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    /// The class's name.
    pub name: ClassName,
    /// The class's spec.
    pub spec: CloudClassSpec,
    /// When the class became `Ready`.
    pub ready_since: Option<Timestamp>,
    /// Whether `metes try` created the class.
    pub trial: bool,
    /// Whether that `metes try` exited without cleaning up.
    pub abandoned: bool,
    /// Whether the class is being deleted.
    pub terminating: bool,
    /// Why the class is paused, if it is.
    pub paused: Option<String>,
    /// The class that lists this one in `formerNames`.
    pub successor: Option<ClassName>,
    /// How far the handover to the successor has come.
    pub handover: Option<Step>,
    /// Why the class is not `Accepted`.
    pub conflict: Option<Conflict>,
    /// The class's identities, without those that belong to another class or to the controller.
    pub identities: Vec<String>,
    /// The class's companions, likewise.
    pub companions: Vec<String>,
    /// The add-ons that are kept off other Nodes.
    pub pinned: Vec<AddOn>,
    /// Whether the class has `foreignLabels` and a Node. With no Node, those labels would stop its add-ons everywhere.
    pub(crate) adds_foreign_labels: bool,
    /// The class's former identities, without those that a class or the controller uses, or that an older class lists.
    pub former_identities: Vec<String>,
    /// The classes that had routes first, and whose routes may overlap with this class's.
    pub(crate) route_rivals: Vec<ClassName>,
    /// Whether the CCM recently watched Services through its gateway, and so may be working on any that it was shown.
    pub watches_services: bool,
    /// Whether the class adopts existing objects now. `adoptExisting` applies until the class first becomes `Ready`.
    pub(crate) is_adopting: bool,
}

/// Why a class is not `Accepted`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    /// Another class had the identity first.
    #[error("the identity {identity:?} already belongs to class {holder}; give this CCM its own ServiceAccount")]
    Identity {
        /// The API user.
        identity: String,
        /// The class that has the identity.
        holder: ClassName,
    },
    /// The guard would restrict the controller itself, which would stop all stamping.
    #[error("the identity {0:?} belongs to the metes controller; give this CCM its own ServiceAccount")]
    Controller(String),
    /// No CCM would perform a delegated duty.
    #[error(
        "the duty {duty:?} is delegated to class {to}, which does not exist or has no CCM, so the rights on this \
         class's Nodes stay as they are; create class {to}, or correct spec.nodes.delegations"
    )]
    Delegation {
        /// The duty.
        duty: Duty,
        /// The class that the delegation names.
        to: ClassName,
    },
}

/// Why a class cannot own an object. Each message completes a sentence that begins with "class NAME".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ineligible {
    /// No class has the name.
    #[error("does not exist")]
    Missing,
    /// The class has a [`Conflict`].
    #[error("is not Accepted")]
    NotAccepted,
    /// The class is being deleted.
    #[error("is being deleted")]
    Terminating,
    /// The class is one of another class's `formerNames`.
    #[error("has been handed over to another class")]
    Replaced,
    /// The class's CCM will never run again.
    #[error("is a trial whose `metes try` exited without cleaning up")]
    Abandoned,
    /// The class's CCM cannot serve yet.
    #[error("is not Ready")]
    NotReady,
    /// The Node's providerID matches none of the class's patterns.
    #[error("does not allow the Node's providerID in spec.nodes.providerIDs")]
    ProviderId,
    /// The Node's providerID matches no pattern of the class that would check its machine.
    #[error("delegates Lifecycle to a class that does not allow the Node's providerID in spec.nodes.providerIDs")]
    DelegateProviderId,
    /// The Node matches only by values that its kubelet reports.
    #[error("requires the requested-class label or an attestation (spec.nodes.minimumEvidence is Provisioned)")]
    NotProvisioned,
    /// The class has accepted no evidence from the Node.
    #[error("has accepted no evidence from the Node (spec.nodes.minimumEvidence is Attested)")]
    NotAttested,
    /// The Node is initialized and belongs to another class.
    #[error("cannot take an initialized Node from another class with only a bootstrap token as evidence")]
    Settled,
    /// A `Direct` CCM acts on every unclassed Service and no other, and cannot be shown a release.
    #[error("cannot take the Service, because a Direct CCM serves exactly the Services without a loadBalancerClass")]
    Direct,
    /// The Service would lose its load balancer and get none.
    #[error("has no CCM to create a load balancer")]
    NoCcm,
    /// The production CCM would serve the Service too.
    #[error("is a trial, and serves only Services whose loadBalancerClass names it")]
    Trial,
    /// The Service's namespace is not allowed.
    #[error("does not allow the Service's namespace in spec.services.allowedNamespaces")]
    Namespace,
    /// A label alone would delete the Service's load balancer.
    #[error("needs approval to replace the Service's load balancer (spec.services.moves: RequireApproval)")]
    NeedsApproval,
}

impl Class {
    /// Whether the class may take objects that it does not own yet.
    pub fn open(&self) -> Result<(), Ineligible> {
        match self {
            _ if self.is_replaced() => Err(Ineligible::Replaced),
            Self { terminating: true, .. } => Err(Ineligible::Terminating),
            Self { abandoned: true, .. } => Err(Ineligible::Abandoned),
            Self { conflict: Some(_), .. } => Err(Ineligible::NotAccepted),
            _ => Ok(()),
        }
    }

    /// Whether the class's CCM runs behind a gateway, or is a native CCM.
    pub fn is_scoped(&self) -> bool {
        self.spec.controller.kind == ControllerType::Scoped
    }

    /// Whether the class's CCM talks to the API server without a gateway.
    pub fn is_direct(&self) -> bool {
        self.spec.controller.kind == ControllerType::Direct
    }

    /// Whether the class has a CCM.
    pub fn has_ccm(&self) -> bool {
        self.spec.controller.kind != ControllerType::None
    }

    /// Whether the class has become `Ready`.
    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some()
    }

    pub(crate) fn is_ended_trial(&self) -> bool {
        self.trial && self.terminating
    }

    /// The class that performs `duty` on this class's Nodes: this class, unless it delegates the duty.
    pub fn holder(&self, duty: Duty) -> &ClassName {
        self.spec.nodes.delegations.iter().find(|it| it.duty == duty).map_or(&self.name, |it| &it.class_name)
    }

    /// Whether the class requires more than the values that a kubelet reports.
    pub fn demands_evidence(&self) -> bool {
        self.spec.nodes.minimum_evidence > MinimumEvidence::SelfReported
    }

    pub(crate) fn wants_discovery(&self) -> bool {
        self.has_ccm() && self.spec.nodes.discovery == Switch::Enabled && !self.demands_evidence()
    }

    /// Whether the class's own CCM takes part in discovery.
    pub fn discovers(&self) -> bool {
        self.wants_discovery() && *self.holder(Duty::Initialize) == self.name && self.open().is_ok()
    }

    /// Whether the CCM may initialize unstamped Nodes, so that a managed cluster can grow while no controller runs.
    pub fn initializes_unstamped(&self) -> bool {
        // The controller must add the class's taints before the Node becomes schedulable.
        self.is_direct() && self.discovers() && self.spec.nodes.taints.is_empty()
    }

    /// Whether the CCM may serve unclassed Services that have no stamp. The controller would give it all of them.
    pub fn serves_unstamped(&self) -> bool {
        let services = &self.spec.services;
        self.is_direct() && services.default && services.allowed_namespaces.is_none() && self.open().is_ok()
    }

    /// Whether the class lists this vendor's `loadBalancerClass` as its own.
    pub fn lists(&self, load_balancer_class: &str) -> bool {
        self.spec.services.load_balancer_classes.iter().any(|own| own == load_balancer_class)
    }

    /// The prefixes of the annotations that the CCM may write on Nodes that it observes.
    pub fn annotation_prefixes(&self) -> &[String] {
        self.spec.nodes.observe.as_ref().map_or(&[], |observe| &observe.annotation_prefixes)
    }

    /// Whether the class is meant to own Nodes. An observer with no rules and no discovery is not.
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
    /// The class that each former name means.
    pub(crate) successors: BTreeMap<ClassName, ClassName>,
    key: Option<StampKey>,
    pub(crate) disputes: Vec<Dispute>,
}

impl Classes {
    /// Resolves the conflicts between `objects`. `controller` is the metes controller's API user, if known.
    pub fn new<'a>(objects: impl IntoIterator<Item = &'a CloudClass>, controller: Option<&str>) -> Self {
        let mut objects: Vec<_> = objects.into_iter().collect();
        // Creation times are in whole seconds. Within the same second, a class that is already Accepted goes first.
        objects.sort_by_key(|object| {
            let created = object.metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0);
            (created, !object.is(ConditionType::Accepted), &object.metadata.name)
        });
        let successors = handover::successors(&objects);
        // A class that is being handed over leaves its identities to its successor.
        objects.sort_by_key(|object| Step::of(object).is_some());
        let mut holders = BTreeMap::<&str, ClassName>::new();
        let mut classes = BTreeMap::<ClassName, Class>::new();
        for object in &objects {
            let Some(name) = object.metadata.name.as_deref().and_then(|name| name.parse::<ClassName>().ok()) else {
                continue;
            };
            let (mut identities, mut conflict) = (Vec::new(), None);
            let users = || object.spec.controller.identities.iter().chain(&object.spec.controller.companions);
            for identity in users() {
                if controller == Some(identity) {
                    conflict.get_or_insert(Conflict::Controller(identity.clone()));
                } else if let Some(holder) = holders.get(identity.as_str()) {
                    if successors.get(holder) != Some(&name) {
                        let (identity, holder) = (identity.clone(), holder.clone());
                        conflict.get_or_insert(Conflict::Identity { identity, holder });
                    }
                } else {
                    identities.push(identity.clone());
                }
            }
            for identity in users().filter(|identity| identities.contains(identity)) {
                holders.insert(identity, name.clone());
            }
            let (identities, companions) =
                identities.into_iter().partition(|user| object.spec.controller.identities.contains(user));
            let mut pinned = object.status.as_ref().map(|status| status.add_ons.clone()).unwrap_or_default();
            pinned.retain(|add_on| object.spec.add_ons.contains(add_on));
            let trial = object.metadata.labels.as_ref().and_then(|labels| labels.get(keys::TRIAL));
            let (successor, handover) = (successors.get(&name).cloned(), Step::of(object));
            let mut class = Class {
                name: name.clone(),
                spec: object.spec.clone(),
                // If a replaced class is used again, its CCM must wait until the class has its objects back.
                ready_since: ready_since(object).filter(|_| successor.is_none() && handover.is_none()),
                paused: object.metadata.annotations.as_ref().and_then(|all| all.get(keys::PAUSED)).cloned(),
                successor,
                handover,
                trial: trial.is_some(),
                abandoned: trial.is_some_and(|state| state == keys::ABANDONED),
                terminating: object.metadata.deletion_timestamp.is_some(),
                conflict,
                identities,
                companions,
                pinned,
                adds_foreign_labels: !object.spec.nodes.foreign_labels.is_empty()
                    && object.status.as_ref().is_some_and(|status| status.nodes > 0),
                former_identities: Vec::new(),
                route_rivals: Vec::new(),
                watches_services: false,
                is_adopting: object.spec.adopt_existing && ready_since(object).is_none(),
            };
            if handover == Some(Step::Services) {
                class.spec.controller.routes = Switch::Disabled;
            }
            classes.insert(name, class);
        }
        for object in &objects {
            let Some(class) = object.metadata.name.as_deref().and_then(|name| classes.get_mut(name)) else { continue };
            for former in &object.spec.controller.former_identities {
                if controller != Some(former) && !holders.contains_key(former.as_str()) {
                    holders.insert(former, class.name.clone());
                    class.former_identities.push(former.clone());
                }
            }
        }
        let runs_ccm: Vec<_> = classes.values().filter(|it| it.has_ccm()).map(|it| it.name.clone()).collect();
        let mut heirs = successors.clone();
        heirs.retain(|former, _| classes.get(former).is_none_or(|class| class.handover.is_some()));
        for class in classes.values_mut() {
            for delegation in &mut class.spec.nodes.delegations {
                delegation.class_name = heirs.get(&delegation.class_name).unwrap_or(&delegation.class_name).clone();
            }
            if let Some(broken) = class.spec.nodes.delegations.iter().find(|it| !runs_ccm.contains(&it.class_name)) {
                class.conflict = Some(Conflict::Delegation { duty: broken.duty, to: broken.class_name.clone() });
            }
        }
        objects.retain(|object| Step::of(object) != Some(Step::Services));
        for (name, rivals) in routes::rivals(objects) {
            classes.entry(name).and_modify(|class| class.route_rivals = rivals);
        }
        let classes = Self { by_name: classes, successors, key: None, disputes: Vec::new() };
        Self { disputes: marks::disputes(&classes), ..classes }
    }

    /// The labels for which two classes want different values.
    pub fn disputes(&self) -> &[Dispute] {
        &self.disputes
    }

    /// Sets the key that signs second records. Without a key, no record counts as signed.
    pub fn with_key(self, key: Option<StampKey>) -> Self {
        Self { key, ..self }
    }

    /// Sets [`Class::watches_services`] from `watches`.
    pub fn with_watchers(mut self, watches: impl Fn(&ClassName) -> bool) -> Self {
        self.by_name.values_mut().for_each(|class| class.watches_services = watches(&class.name));
        self
    }

    /// Treats the class `name` as `Ready`, at the latest from `now` on.
    pub fn with_ready(mut self, name: &ClassName, now: Timestamp) -> Self {
        self.by_name.entry(name.clone()).and_modify(|class| class.ready_since = class.ready_since.or(Some(now)));
        self
    }

    /// Treats the classes that `is_new` selects as not yet `Ready`, so that their `adoptExisting` applies.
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

    /// Whether the class `name` has `duty` on any class's Nodes, so that its CCM should run the controller for it.
    pub fn has_duty(&self, name: &ClassName, duty: Duty) -> bool {
        self.iter().any(|class| class.owns_nodes() && class.holder(duty) == name)
    }

    /// A warning if several classes set `services.default`, and one of them would get no Services from that.
    pub fn doubt_about_defaults(&self) -> Option<String> {
        let defaults: Vec<_> = self.iter().filter(|it| it.spec.services.default && it.open().is_ok()).collect();
        // Defaults that are limited to some namespaces can coexist.
        let general = || defaults.iter().copied().filter(|class| class.spec.services.allowed_namespaces.is_none());
        let (direct, best) = (highest(general().filter(|class| class.is_direct())), highest(general()));
        let outcome = match (&direct[..], &best[..]) {
            ([only], _) if defaults.len() > 1 => {
                format!(
                    "Class {} has no gateway (type Direct), so its CCM takes every Service without a loadBalancerClass",
                    only.name
                )
            }
            ([], [_, _, ..]) | ([_, _, ..], _) => {
                "They tie, so a Service that names no class gets no load balancer".into()
            }
            _ => return None,
        };
        let names = crate::list(names(&defaults));
        Some(format!("The classes {names} all set services.default. {outcome}. Set it on only one class."))
    }

    /// Whether every class is a trial. Objects without an owner are then expected.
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
    // A class that has just become `Scoped` is not Ready yet: its gateway must wait for the guard and for adoption.
    let retyped =
        object.spec.controller.kind == ControllerType::Scoped && object.condition(ConditionType::Connected).is_none();
    let ready = object.condition(ConditionType::Ready).filter(|_| object.is(ConditionType::Ready) && !retyped);
    ready.map(|ready| ready.last_transition_time.0)
}

pub(crate) fn highest<'a>(classes: impl IntoIterator<Item = &'a Class>) -> Vec<&'a Class> {
    let mut classes: Vec<_> = classes.into_iter().collect();
    let top = classes.iter().map(|class| class.spec.priority).max();
    classes.retain(|class| Some(class.spec.priority) == top);
    classes
}

pub(crate) fn names(classes: &[&Class]) -> Vec<ClassName> {
    classes.iter().map(|class| class.name.clone()).collect()
}
