//! What a class's CCM is shown of a Service. [`Service::sight`] says whether the CCM's cache has it at all.

use metes_api::{ClassName, keys};

use super::{Phase, RENAMED, Service, distinct};
use crate::Class;

/// How a Service relates to one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The class owns the Service.
    Owned,
    /// The class owns the Service until it has deleted the load balancer.
    Releasing,
    /// Another class owns the Service, or none does.
    Foreign,
    /// The Service has nothing to do with load balancers.
    Plain,
}

/// The kind of program behind a gateway. Each reads a different mask as "delete".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Viewer {
    /// The class's CCM.
    Ccm,
    /// A companion that creates load balancers, such as the AWS Load Balancer Controller.
    Balancer,
    /// A companion of the inventory CCM, such as kube-vip or MetalLB, which only announces addresses.
    Speaker,
}

impl Class {
    /// What this class's companions are.
    pub fn companion_kind(&self) -> Viewer {
        if self.spec.controller.provider.as_deref() == Some("inventory") { Viewer::Speaker } else { Viewer::Balancer }
    }
}

/// The fields of a Service that a gateway may mask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// If not, a LoadBalancer Service is shown as ClusterIP.
    pub is_load_balancer: bool,
    /// Its `spec.loadBalancerClass`.
    pub class: Option<Box<str>>,
    /// Whether `status.loadBalancer` is shown.
    pub shows_address: bool,
    /// The finalizers.
    pub finalizers: Vec<String>,
}

pub(super) fn shown_name(finalizer: &str) -> &str {
    RENAMED.into_iter().find(|(_, stored)| *stored == finalizer).map_or(finalizer, |(shown, _)| shown)
}

impl Service {
    /// How the Service relates to `class`.
    pub fn role(&self, class: &ClassName) -> Role {
        match &self.stamp {
            Some(stamp) if stamp.owner == *class && stamp.phase == Phase::Releasing => Role::Releasing,
            Some(stamp) if stamp.owner == *class && stamp.phase == Phase::Owned => Role::Owned,
            _ if self.is_relevant() => Role::Foreign,
            _ => Role::Plain,
        }
    }

    /// What `viewer` sees of the Service, if its class has this role.
    pub fn view_of(&self, viewer: Viewer, role: Role) -> View {
        let view = self.view(role);
        match (viewer, role) {
            (Viewer::Ccm, _) | (_, Role::Owned | Role::Plain) => view,
            // Such a controller serves an annotated Service of any type, and an Ingress needs its backend's node ports.
            // So only the class changes. The controller cleans up if it also sees its finalizer, as in a release.
            (Viewer::Balancer, _) => View {
                is_load_balancer: self.is_load_balancer,
                class: Some(keys::FOREIGN_LOAD_BALANCER_CLASS.into()),
                shows_address: true,
                ..view
            },
            // A speaker withdraws an address when the type changes. It would go on announcing if the class changed.
            (Viewer::Speaker, _) => View { is_load_balancer: false, class: None, ..view },
        }
    }

    /// What the CCM of a class with this role sees of the Service.
    pub fn view(&self, role: Role) -> View {
        let own = || self.finalizers.iter().chain(&self.owed).map(|finalizer| shown_name(finalizer));
        match role {
            // A stock CCM skips a Service that has a loadBalancerClass, and deletes any load balancer for it.
            Role::Owned | Role::Plain => View {
                is_load_balancer: self.is_load_balancer,
                class: self.class.clone().filter(|_| self.metes_class().is_none()),
                shows_address: true,
                finalizers: distinct(own()),
            },
            Role::Releasing => View {
                is_load_balancer: false,
                class: None,
                shows_address: true,
                finalizers: distinct(own().chain((!self.has_cleanup()).then_some(keys::STOCK_FINALIZER))),
            },
            // The type stays, because some vendors delete every load balancer that has no LoadBalancer Service. All
            // finalizers are hidden, because a vendor's controller may take any of them as a reason to clean up.
            Role::Foreign => View {
                is_load_balancer: self.is_load_balancer,
                class: self.is_load_balancer.then(|| keys::FOREIGN_LOAD_BALANCER_CLASS.into()),
                shows_address: false,
                finalizers: Vec::new(),
            },
        }
    }
}
