//! Who owns a LoadBalancer Service, what each CCM sees of it, and what each may do to it.

mod copy;
mod decide;
mod decision;
mod explain;
mod origin;
mod patch;
mod record;
mod view;
mod write;

use std::borrow::Cow;

pub use copy::names_load_balancer;
pub use decide::decide;
pub use decision::{Decision, Why};
use metes_api::{ClassName, keys};
pub use view::{Role, View, Viewer};
pub use write::{Cause, Finalizers, check_create, check_delete, check_update, refusal};

use crate::Labels;

/// The fields of a Service that the decisions read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    /// Its namespace.
    pub namespace: Box<str>,
    /// Its name.
    pub name: Box<str>,
    /// Its UID, to which the signature in its owner label is bound.
    pub uid: Box<str>,
    /// Its labels.
    pub labels: Labels,
    /// Whether its type is `LoadBalancer`.
    pub is_load_balancer: bool,
    /// Its `spec.loadBalancerClass`.
    pub class: Option<Box<str>>,
    /// The value of an annotation that has the class label's key, which is a common mistake.
    pub annotated_class: Option<Box<str>>,
    /// Whether its status has a load balancer address.
    pub has_address: bool,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Whether its `externalTrafficPolicy` is `Local`.
    pub is_local: bool,
    /// When it was deleted, or else when its stamp last changed, or else when it was created.
    pub since: Option<jiff::Timestamp>,
    /// Its finalizers.
    pub finalizers: Vec<String>,
    /// Its owner.
    pub stamp: Option<Stamp>,
    /// The finalizers that its owner has added and not removed, as its `CleanupOwed` condition lists them.
    pub owed: Vec<String>,
    /// The class to which `metes assign` has approved a move.
    pub approved: Option<ClassName>,
    /// Whether somebody has overwritten one of metes' conditions with a reason that metes never writes.
    pub is_garbled: bool,
    /// The annotations that [name its load balancer](names_load_balancer), each with a digest of its value.
    pub balancer_names: Labels,
}

/// What a Service's conditions say about its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The owner.
    pub owner: ClassName,
    /// How far the owner's release of the Service has progressed.
    pub phase: Phase,
}

/// The steps of a move, as the reason of the owner condition names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    /// The owner serves the Service.
    Owned,
    /// The owner must delete its load balancer.
    Releasing,
    /// The owner has deleted its load balancer. The next owner waits until the Service has left this owner's cache,
    /// because a retry from that cache would delete the new load balancer if the two share an account.
    CleanedUp,
}

impl Phase {
    /// The reason of the owner condition.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Owned => "Owned",
            Self::Releasing => "Releasing",
            Self::CleanedUp => "CleanedUp",
        }
    }
}

impl Stamp {
    /// Whether the owner is releasing the Service.
    pub fn is_releasing(&self) -> bool {
        self.phase != Phase::Owned
    }

    /// `Owned` or `Releasing`.
    pub fn state(&self) -> &'static str {
        if self.is_releasing() { Phase::Releasing } else { Phase::Owned }.reason()
    }
}

/// The prefixes of the finalizers that indicate a load balancer, whoever added them: the stock one, and those of metes,
/// GCP and Alibaba. Any other finalizer counts once an owner has added it through its gateway.
pub const CLEANUP_FINALIZERS: [&str; 4] =
    [keys::STOCK_FINALIZER, keys::CLEANUP_FINALIZER, "gke.networking.io/l4-", "service.k8s.alibaba/"];

/// The finalizer of the AWS Load Balancer Controller. It is put back only while the Service's owner has a companion,
/// because a controller without a gateway may have removed it on purpose.
const COMPANION_FINALIZER: &str = "service.k8s.aws/resources";

/// The finalizers whose controllers, if they have no gateway, clean up any Service that has them and that they do not
/// serve. Each is paired with the name that it is stored under on a Service with a `metes.dev/` class.
const RENAMED: [(&str, &str); 2] =
    [(keys::STOCK_FINALIZER, keys::CLEANUP_FINALIZER), (COMPANION_FINALIZER, keys::COMPANION_CLEANUP_FINALIZER)];

/// Whether only a controller behind a gateway can remove this finalizer.
pub fn is_renamed(finalizer: &str) -> bool {
    RENAMED.iter().any(|(_, stored)| *stored == finalizer)
}

/// The type and the reason of the condition that lists the owner's finalizers, and of the one that approves a move.
const OWED: (&str, &str) = (keys::CLEANUP_OWED_CONDITION, "FinalizerAdded");
const APPROVED: (&str, &str) = (keys::MOVE_APPROVED_CONDITION, "Assigned");

/// A Service can have any number of finalizers, and a condition's message has a limit.
const OWED_LIMIT: usize = 16;

impl Service {
    /// Reads one of the Service's conditions. If there are several owner conditions, the first counts.
    pub fn read_condition(&mut self, kind: &str, reason: &str, message: &str) {
        let owner = kind.strip_prefix(keys::OWNER_CONDITION_PREFIX).and_then(|name| name.parse().ok());
        match ((kind, reason), owner) {
            (OWED, _) => self.owed = message.split_whitespace().take(OWED_LIMIT).map(Into::into).collect(),
            (APPROVED, _) => self.approved = message.parse().ok(),
            ((keys::CLEANUP_OWED_CONDITION | keys::MOVE_APPROVED_CONDITION, _), _) => self.is_garbled = true,
            (_, Some(owner)) if self.stamp.is_none() => {
                let phase =
                    [Phase::Owned, Phase::Releasing, Phase::CleanedUp].into_iter().find(|it| it.reason() == reason);
                self.is_garbled |= phase.is_none();
                self.stamp = Some(Stamp { owner, phase: phase.unwrap_or(Phase::Owned) });
            }
            _ => {}
        }
    }

    /// The Service's state, as `metes status` and the metrics name it. Only a Service with no stamp needs `decide`.
    pub fn state_name(&self, decide: impl FnOnce() -> Decision) -> &'static str {
        self.stamp.as_ref().map(Stamp::state).unwrap_or_else(|| match decide() {
            Decision { stamp: Some(_), .. } => crate::UNSTAMPED,
            unowned => unowned.state(),
        })
    }

    /// Whether the Service concerns metes at all.
    pub fn is_relevant(&self) -> bool {
        self.is_load_balancer || self.stamp.is_some() || self.has_cleanup()
    }

    /// Whether the owner's finalizer is gone although the owner has not finished a cleanup.
    pub fn lost_finalizer(&self) -> bool {
        self.owed.iter().any(|owed| !self.finalizers.contains(owed))
    }

    /// The Service with its companion's finalizer among the owed ones, if that is missing there. The companion may have
    /// added it before it had a gateway, or an accident may have taken the condition.
    pub fn with_companion_owed(&self, classes: &crate::Classes) -> Cow<'_, Self> {
        let has_companions = || {
            let owner = self.stamp.clone().map(|it| it.owner).or_else(|| Some(self.record(classes)?.owner))?;
            Some(!classes.get(owner.as_str())?.spec.controller.companions.is_empty())
        };
        let has = |names: &[String]| names.iter().any(|name| name == COMPANION_FINALIZER);
        let mut service = Cow::Borrowed(self);
        if has(&self.finalizers) && !has(&self.owed) && has_companions() == Some(true) {
            service.to_mut().owed.push(COMPANION_FINALIZER.into());
        }
        service
    }

    fn is_cleanup(&self, finalizer: &str) -> bool {
        CLEANUP_FINALIZERS.iter().any(|known| finalizer.starts_with(known))
            || self.owed.iter().any(|owed| owed == finalizer)
    }

    /// The finalizers that indicate a load balancer: first those that the Service has, then those that it has lost.
    fn cleanup(&self) -> impl Iterator<Item = &String> {
        let present = self.finalizers.iter().filter(|finalizer| self.is_cleanup(finalizer));
        present.chain(self.owed.iter().filter(|owed| !self.finalizers.contains(owed)))
    }

    /// Whether the Service has, or has lost, a finalizer that indicates a load balancer.
    pub fn has_cleanup(&self) -> bool {
        self.cleanup().next().is_some()
    }

    /// Whether only the stock service controller, and no vendor's own controller, created the load balancer.
    fn has_only_stock_cleanup(&self) -> bool {
        self.has_cleanup() && self.cleanup().all(|name| view::shown_name(name) == keys::STOCK_FINALIZER)
    }

    /// Whether the Service has the finalizer of `k8s.io/cloud-provider` under its original name.
    pub fn has_stock_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == keys::STOCK_FINALIZER)
    }

    /// Whether an address or a finalizer shows that the Service has a load balancer.
    pub fn has_load_balancer(&self) -> bool {
        self.has_address || self.has_cleanup()
    }

    /// `NAMESPACE/NAME`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The Service's name in commands: `service/NAMESPACE/NAME`.
    pub fn reference(&self) -> String {
        format!("service/{}/{}", self.namespace, self.name)
    }

    /// Whether the Service should have a load balancer, from any provider.
    pub fn wants_load_balancer(&self) -> bool {
        self.is_load_balancer && !self.terminating
    }

    /// Whether `class` has deleted its load balancer, but is still named in the stamp.
    pub fn is_cleaned_up_by(&self, class: &ClassName) -> bool {
        self.stamp.as_ref().is_some_and(|stamp| stamp.owner == *class && stamp.phase == Phase::CleanedUp)
    }

    /// The requested class. An approved move outranks the label, which a GitOps tool may revert at any time.
    fn requested(&self) -> Option<&str> {
        self.approved.as_ref().map(ClassName::as_str).or(self.labels.get(keys::CLASS))
    }

    pub(crate) fn metes_class(&self) -> Option<&str> {
        self.class.as_deref()?.strip_prefix(keys::LOAD_BALANCER_CLASS_PREFIX)
    }

    /// The name to store `finalizer` under.
    pub fn stored_name<'a>(&self, finalizer: &'a str) -> &'a str {
        let Some((_, stored)) = RENAMED.into_iter().find(|(name, _)| *name == finalizer) else { return finalizer };
        let renamed = self.metes_class().is_some() || self.cleanup().any(|it| it == stored);
        // A terminating object takes no new finalizer, so one that has the original name keeps it.
        let fixed = self.terminating && self.finalizers.iter().any(|it| it == finalizer);
        if renamed && !fixed { stored } else { finalizer }
    }
}

fn distinct<'a>(items: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    items.into_iter().filter(|item| seen.insert(*item)).map(Into::into).collect()
}
