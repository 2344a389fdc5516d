//! Which Nodes and Services this CCM serves, and what it may do to each.

use std::sync::Arc;

use metes_api::{ClassName, keys};
use metes_client::serving::{Serving, ServingState};
use metes_policy::{
    Classes, Sight,
    node::{self, alias_key},
    rights::{self, Rights, Write},
    routes,
    service::{Finalizers, Role, Service},
};
use tokio::sync::watch;

use crate::{Error, Node, Result, provider::OwnsId};

pub(crate) enum Scope {
    /// The only CCM of its cluster.
    Everything,
    /// `--hybrid-cloud`: the Nodes with these providerIDs.
    OwnIds(OwnsId),
    /// `--class`: what the stamps say.
    Class(ClassName, watch::Receiver<ServingState>),
}

/// Work on a Node. The cloud is not asked about one unless its answer could be acted on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    Initialize,
    Describe,
    Lifecycle,
    ClearShutdown,
    Route,
}

/// What a Service needs of this CCM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    LoadBalancer,
    Cleanup,
    /// It is undecided, or metes cannot say.
    Nothing,
}

fn serving(state: &watch::Receiver<ServingState>) -> Result<Arc<Serving>> {
    state.borrow().clone().map_err(Error::new)
}

impl Scope {
    /// The class and all the others, or an error while it may not serve. `None` without `--class`.
    pub(crate) fn serving(&self) -> Result<Option<Arc<Serving>>> {
        if let Self::Class(_, state) = self { serving(state).map(Some) } else { Ok(None) }
    }

    /// A label selector that every Node in view passes.
    pub(crate) fn selector(&self) -> Option<String> {
        let serving = self.serving().ok()??;
        node::selector(&serving.class.name, &serving.classes)
    }

    /// Whether `node` is in view. If it has lost its stamp, it gets the labels from its `record`, or else stays in view as
    /// it was `known`.
    pub(crate) fn restore_node(&self, node: &mut Node, record: Option<Box<str>>, known: Option<&Node>) -> Sight {
        let Self::Class(name, state) = self else { return Sight::Shown };
        let stored = node::Node {
            uid: node.uid.as_str().into(),
            labels: node.labels.iter().collect(),
            record,
            ..Default::default()
        };
        let (serving, none) = (serving(state).ok(), Classes::default());
        let was_owner = known.map(|known| known.label(keys::OWNER) == Some(name.as_str()));
        let (sight, restored) = stored.sight(name, serving.as_ref().map_or(&none, |it| &it.classes), was_owner);
        if let Some(labels) = restored {
            node.labels = labels.iter().map(|(key, value)| (key.into(), value.into())).collect();
        }
        sight
    }

    /// Gives `service` the owner in its label, if it has lost its owner condition.
    pub(crate) fn restore_service(&self, service: &mut Service) {
        if let Ok(Some(serving)) = self.serving() {
            service.restore_stamp(&serving.classes);
        }
    }

    /// Whether `node` is in view only so that its route is left alone.
    pub(crate) fn only_spares_route(&self, node: &Node) -> bool {
        let Self::Class(name, state) = self else { return false };
        let observes = || serving(state).is_ok_and(|it| it.class.spec.nodes.observe.is_some());
        node.label(keys::ROUTE_KEPT_BY) == Some(name.as_str())
            && node::only_spares_route(node.label(&keys::rights(name)), observes())
    }

    /// Makes `node` what this CCM is to see.
    pub(crate) fn show(&self, node: &mut Node) {
        if let Self::Class(name, _) = self
            && let Some(key) = alias_key(name, node.label(&keys::rights(name)))
            && let Some(alias) = node.annotations.get(&key)
            && !alias.is_empty()
        {
            node.provider_id = Some(alias.clone());
        }
    }

    /// Whether `node` may be a backend, and gets the provider's own controllers.
    pub(crate) fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Everything | Self::Class(..) => true,
            Self::OwnIds(is_own) => node.provider_id.as_deref().is_some_and(|id| is_own(id)),
        }
    }

    /// Whether `node` is this CCM's to initialise for sure, and not only offered to it.
    pub(crate) fn must_know(&self, node: &Node) -> bool {
        match self {
            Self::Class(name, _) => node.label(&keys::rights(name)) != Some(Rights::Claim.as_str()),
            _ => self.includes(node),
        }
    }

    pub(crate) fn may(&self, work: Work, node: &Node) -> bool {
        if !matches!(self, Self::Class(..)) {
            return self.includes(node) || (work == Work::Initialize && node.provider_id.is_none());
        }
        // The table is asked about a write of that kind.
        let mut probe = node.clone();
        match work {
            Work::Initialize => probe.lift_taint(keys::UNINITIALIZED_TAINT),
            Work::ClearShutdown => probe.lift_taint(keys::SHUTDOWN_TAINT),
            Work::Describe => probe.addresses.push(crate::Address::new(crate::AddressType::Hostname, "")),
            Work::Route => probe.has_routes = Some(!node.has_routes.unwrap_or_default()),
            Work::Lifecycle => return self.admit_deletion(node).is_ok(),
        }
        self.admit(node, &mut probe).is_ok()
    }

    /// Judges the write that turns `old` into `new`, and adds the claim to it if it is one.
    pub(crate) fn admit(&self, old: &Node, new: &mut Node) -> Result<()> {
        let Some(serving) = self.serving()? else { return self.admit_by_id(new) };
        let (before, mut after) = (old.shape(), new.shape());
        if rights::is_claim(&before, &after) {
            for labels in [&mut after.labels, &mut new.labels] {
                labels.insert(keys::CLAIMED_BY.into(), serving.class.name.to_string());
            }
        }
        Ok(rights::check(&serving.class, &serving.classes, &old.name, &before, Write::Update(&after))?)
    }

    pub(crate) fn admit_deletion(&self, node: &Node) -> Result<()> {
        let Some(serving) = self.serving()? else { return self.admit_by_id(node) };
        Ok(rights::check(&serving.class, &serving.classes, &node.name, &node.shape(), Write::Delete)?)
    }

    fn admit_by_id(&self, node: &Node) -> Result<()> {
        let id = node.provider_id.as_deref().unwrap_or_default();
        let refusal = || Error::new(format!("with --hybrid-cloud, the providerID {id:?} is not this provider's"));
        if self.includes(node) { Ok(()) } else { Err(refusal()) }
    }

    /// Whether a route that leads to `node` is left alone, even if this CCM would not make it. With a class, each route
    /// table is one class's, so the route of a Node that has moved to another goes.
    pub(crate) fn spares_route(&self, node: &Node) -> bool {
        let Self::Class(name, _) = self else { return true };
        node.label(keys::OWNER).is_none_or(|owner| owner == name.as_str())
            || node.label(keys::ROUTE_KEPT_BY) == Some(name.as_str())
    }

    /// Whether the route controller may run now. `ranges` is the value of `--cluster-cidr`.
    pub(crate) fn check_routes(&self, ranges: &str) -> Result<()> {
        let Some(serving) = self.serving()? else { return Ok(()) };
        Ok(routes::check(&serving.class, Some(ranges))?)
    }

    /// Whether `service` is this CCM's concern. The answer depends on nothing else, so it can be kept with it.
    pub(crate) fn owns(&self, service: &Service) -> bool {
        match self {
            Self::Class(name, _) => {
                matches!(service.role(name), Role::Owned | Role::Releasing) || service.is_cleaned_up_by(name)
            }
            _ => (service.is_load_balancer && service.class.is_none()) || service.has_stock_finalizer(),
        }
    }

    /// What a Service that it [owns](Self::owns) needs.
    pub(crate) fn need(&self, service: &Service) -> Need {
        let is_wanted = service.wants_load_balancer();
        let Self::Class(name, state) = self else {
            return match (is_wanted, &service.class) {
                (true, None) => Need::LoadBalancer,
                // The finalizer may be that of whoever serves the class.
                (true, Some(_)) => Need::Nothing,
                (false, Some(_)) if matches!(self, Self::OwnIds(_)) => Need::Nothing,
                (false, _) => Need::Cleanup,
            };
        };
        let Ok(serving) = serving(state) else { return Need::Nothing };
        let is_ours = |class: &str| class.starts_with(keys::LOAD_BALANCER_CLASS_PREFIX) || serving.class.lists(class);
        match service.role(name) {
            // It has come back as somebody else's type of load balancer, and is about to be released.
            Role::Owned if is_wanted && !service.has_address && !service.class.as_deref().is_none_or(is_ours) => {
                Need::Nothing
            }
            Role::Owned if is_wanted => Need::LoadBalancer,
            Role::Owned | Role::Releasing => Need::Cleanup,
            // A gateway that served this class before has left the last step.
            Role::Foreign if service.is_cleaned_up_by(name) => Need::Cleanup,
            Role::Foreign | Role::Plain => Need::Nothing,
        }
    }

    /// What `service` becomes with or without this CCM's cleanup finalizer; `None` if it is that already.
    pub(crate) fn with_finalizer(&self, service: &Service, present: bool) -> Option<Service> {
        let change = |mut finalizers: Vec<String>| {
            finalizers.retain(|name| name != keys::STOCK_FINALIZER);
            finalizers.extend(present.then(|| keys::STOCK_FINALIZER.into()));
            finalizers
        };
        let Self::Class(name, _) = self else {
            let (finalizers, has_address) = (change(service.finalizers.clone()), service.has_address && present);
            return (service.has_stock_finalizer() != present).then(|| Service {
                finalizers,
                has_address,
                ..service.clone()
            });
        };
        // This CCM never deletes on an old copy, so the next owner need not wait for its cache.
        let released = |next: Service| if next.is_cleaned_up_by(name) { Service { stamp: None, ..next } } else { next };
        let role = service.role(name);
        match service.with_finalizers(role, &change(service.view(role).finalizers)) {
            _ if service.is_cleaned_up_by(name) => Some(released(service.clone())),
            Finalizers::Become(next) => Some(released(*next)),
            Finalizers::Unchanged | Finalizers::Stale => None,
        }
    }
}
