//! Which Nodes and Services this CCM serves, and what it may do to each.

use std::sync::Arc;

use metes_api::{ClassName, keys};
use metes_client::{
    serving::{Serving, ServingState},
    wire::mesh_annotations,
};
use metes_policy::{
    Classes, Sight,
    node::{self, alias_key, mesh::Mesh},
    rights::{self, Rights, Write},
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

/// A kind of work on a Node. The cloud is asked about a Node only if this CCM may act on the answer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    Initialize,
    Describe,
    Lifecycle,
    ClearShutdown,
    Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    LoadBalancer,
    Cleanup,
    /// The Service's owner is undecided, or this CCM may not serve at the moment.
    Nothing,
}

fn serving(state: &watch::Receiver<ServingState>) -> Result<Arc<Serving>> {
    state.borrow().clone().map_err(|why| Error::new(why.to_string()))
}

impl Scope {
    /// The classes, or an error while this CCM may not serve. `None` without `--class`.
    pub(crate) fn serving(&self) -> Result<Option<Arc<Serving>>> {
        if let Self::Class(_, state) = self { serving(state).map(Some) } else { Ok(None) }
    }

    /// A label selector that every Node in view passes.
    pub(crate) fn selector(&self) -> Option<String> {
        let serving = self.serving().ok()??;
        node::selector(&serving.class.name, &serving.classes)
    }

    /// Decides whether `node` is in view. If it has lost its stamp, its labels are restored from `record`. If that is
    /// lost too, it stays in view as it was `known`.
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

    /// Hides the mesh address of `node`, and replaces its providerID with this class's alias for it, if there is one.
    pub(crate) fn show(&self, node: &mut Node) {
        if let Self::Class(name, state) = self
            && keys::MESH_ADDRESSES.iter().any(|key| node.labels.contains_key(*key))
        {
            let (serving, none) = (serving(state).ok(), Classes::default());
            let (labels, classes) = (node.labels.iter().collect(), serving.as_ref().map_or(&none, |it| &it.classes));
            node.mesh = Mesh::of(&labels, mesh_annotations(&node.annotations), name, classes).map(Box::new);
        }
        if let Some(mesh) = &node.mesh {
            node.addresses.retain(|it| !mesh.hides(&it.address));
            node.annotations.remove(keys::PROVIDED_NODE_IP);
            node.annotations.extend(mesh.shown_node_ip().map(|rest| (keys::PROVIDED_NODE_IP.into(), rest)));
        }
        if let Self::Class(name, _) = self
            && let Some(key) = alias_key(name, node.label(&keys::rights(name)))
            && let Some(alias) = node.annotations.get(&key)
            && !alias.is_empty()
        {
            node.provider_id = Some(alias.clone());
        }
    }

    /// Whether `node` may be a backend, and is passed to the provider's own controllers.
    pub(crate) fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Everything | Self::Class(..) => true,
            Self::OwnIds(is_own) => node.provider_id.as_deref().is_some_and(|id| is_own(id)),
        }
    }

    /// Whether `node` definitely belongs to this CCM, as opposed to being offered to it for discovery.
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
        // Check a sample write of that kind against the rights table.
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

    /// Checks the write that turns `old` into `new`. If the write claims the Node, adds the claim label to `new`.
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
        let refusal =
            || Error::new(format!("--hybrid-cloud is set, and the providerID {id:?} belongs to another provider"));
        if self.includes(node) { Ok(()) } else { Err(refusal()) }
    }

    /// Whether to keep an existing route to `node`, even if this CCM would not create it. With a class, each route
    /// table belongs to one class, so the route of a Node that has moved to another class is deleted.
    pub(crate) fn spares_route(&self, node: &Node) -> bool {
        let Self::Class(name, _) = self else { return true };
        node.label(keys::OWNER).is_none_or(|owner| owner == name.as_str())
            || node.label(keys::ROUTE_KEPT_BY) == Some(name.as_str())
    }

    /// Whether this CCM is responsible for `service`. This depends only on the Service, so it can be cached with it.
    pub(crate) fn owns(&self, service: &Service) -> bool {
        match self {
            Self::Class(name, _) => {
                matches!(service.role(name), Role::Owned | Role::Releasing) || service.is_cleaned_up_by(name)
            }
            _ => (service.is_load_balancer && service.class.is_none()) || service.has_stock_finalizer(),
        }
    }

    /// What a Service that this CCM [owns](Self::owns) needs.
    pub(crate) fn need(&self, service: &Service) -> Need {
        let is_wanted = service.wants_load_balancer();
        let Self::Class(name, state) = self else {
            return match (is_wanted, &service.class) {
                (true, None) => Need::LoadBalancer,
                // The finalizer may belong to the controller that serves this `loadBalancerClass`.
                (true, Some(_)) => Need::Nothing,
                (false, Some(_)) if matches!(self, Self::OwnIds(_)) => Need::Nothing,
                (false, _) => Need::Cleanup,
            };
        };
        let Ok(serving) = serving(state) else { return Need::Nothing };
        let is_ours = |class: &str| class.starts_with(keys::LOAD_BALANCER_CLASS_PREFIX) || serving.class.lists(class);
        match service.role(name) {
            // The Service now has another controller's `loadBalancerClass`, and is about to be released.
            Role::Owned if is_wanted && !service.has_address && !service.class.as_deref().is_none_or(is_ours) => {
                Need::Nothing
            }
            Role::Owned if is_wanted => Need::LoadBalancer,
            Role::Owned | Role::Releasing => Need::Cleanup,
            // A gateway that served this class earlier finished the cleanup, but did not release the Service.
            Role::Foreign if service.is_cleaned_up_by(name) => Need::Cleanup,
            Role::Foreign | Role::Plain => Need::Nothing,
        }
    }

    /// `service` with this CCM's cleanup finalizer added or removed, or `None` if nothing would change.
    pub(crate) fn with_finalizer(&self, service: &Service, present: bool) -> Option<Service> {
        let change = |mut finalizers: Vec<String>| {
            finalizers.retain(|name| name != keys::STOCK_FINALIZER);
            finalizers.extend(present.then(|| keys::STOCK_FINALIZER.into()));
            finalizers
        };
        let Self::Class(name, _) = self else {
            let (finalizers, has_address) = (change(service.finalizers.clone()), service.has_address && present);
            let changed = || Service { finalizers, has_address, ..service.clone() };
            return (service.has_stock_finalizer() != present).then(changed);
        };
        // This CCM never deletes based on a cached copy, so the next owner need not wait for its cache.
        let released = |next: Service| if next.is_cleaned_up_by(name) { Service { stamp: None, ..next } } else { next };
        let role = service.role(name);
        match service.with_finalizers(role, &change(service.view(role).finalizers)) {
            _ if service.is_cleaned_up_by(name) => Some(released(service.clone())),
            Finalizers::Become(next) => Some(released(*next)),
            Finalizers::Unchanged | Finalizers::Stale => None,
        }
    }
}
