//! The guard: admission policies that restrict each CCM to its rights, inside the API server.
//!
//! Identities and patterns are literals in the CEL. With a parameter object per class, every kubelet's write would be
//! evaluated once per class, and one unreadable parameter would block all of those writes.

mod access;
pub(crate) mod cel;
pub(crate) mod managed;
mod nodes;
mod policy;
pub mod protect;
pub(crate) mod reconcile;
mod services;
mod size;
mod stored;

pub use managed::remove_managed;
use metes_api::{ClassName, Enforcement, Pattern, keys};
use metes_policy::Class;
pub use policy::Policy;
use policy::{Probe, Rules};
use size::check_size;

/// The fields of a class that the guard and the gateway's RBAC depend on. Other edits leave the class `Programmed`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Guarded {
    pub(crate) name: ClassName,
    /// A class that is recreated must be probed again.
    pub(crate) uid: String,
    pub(crate) identities: Vec<String>,
    former_identities: Vec<String>,
    companions: Vec<String>,
    pub(crate) scoped: bool,
    direct: bool,
    paused: bool,
    enforcement: Enforcement,
    provider_ids: Vec<Pattern>,
    annotation_prefixes: Vec<String>,
    /// Set if the class may initialize unstamped Nodes: the provider name by which a Node may also ask for the class.
    initializes_unstamped: Option<String>,
    serves_unstamped: bool,
}

impl Guarded {
    pub(crate) fn new(class: &Class, uid: String) -> Self {
        let provider = class.spec.controller.provider.as_deref().unwrap_or(class.name.as_str());
        Self {
            name: class.name.clone(),
            uid,
            identities: class.identities.clone(),
            former_identities: class.former_identities.clone(),
            companions: class.companions.clone(),
            scoped: class.is_scoped(),
            direct: class.is_direct(),
            paused: class.paused.is_some(),
            enforcement: class.spec.controller.enforcement,
            provider_ids: class.spec.nodes.provider_ids.clone(),
            annotation_prefixes: class.annotation_prefixes().into(),
            initializes_unstamped: class.initializes_unstamped().then(|| provider.into()),
            serves_unstamped: class.serves_unstamped(),
        }
    }
}

/// The policies for Nodes and for Services, plus two warn-only policies if any class is in `Audit` mode.
pub(crate) fn policies(classes: &[Guarded]) -> Vec<Policy> {
    let audits = classes.iter().any(|class| class.enforcement == Enforcement::Audit);
    let modes = [(Enforcement::Enforce, keys::GUARD_POLICIES)]
        .into_iter()
        .chain(audits.then_some((Enforcement::Audit, keys::AUDIT_POLICIES)));
    let for_mode = |(mode, [for_nodes, for_services]): (Enforcement, [&str; 2])| {
        let covered: Vec<_> = classes.iter().filter(|class| class.enforcement == mode).collect();
        // No stamp can name a class with a space in its name, so a former identity has no rights.
        let retired: Vec<_> = covered.iter().map(|class| format!("{} (former identity)", class.name)).collect();
        let mut users = Vec::new();
        for (class, retired) in covered.iter().zip(&retired) {
            users.extend(
                class.identities.iter().chain(&class.companions).map(|user| (user.as_str(), class.name.as_str())),
            );
            users.extend(class.former_identities.iter().map(|user| (user.as_str(), retired.as_str())));
        }
        // Exempt shared identities for Services: kube-controller-manager deletes those with their namespace.
        let unshared: Vec<_> =
            users.iter().copied().filter(|(user, _)| !keys::SHARED_IDENTITIES.contains(user)).collect();
        [
            for_classes(for_nodes, Probe::Node, mode, &users, nodes::rules(classes)),
            for_classes(for_services, Probe::Service, mode, &unshared, services::rules(classes)),
        ]
        .map(|policy| policy.with_record(&covered))
    };
    modes.flat_map(for_mode).collect()
}

/// Whether the API server enforces both of the guard's policies, at any revision.
pub async fn is_in_force(client: &kube::Client) -> bool {
    for policy in policies(&[]) {
        if !policy.has_any_revision_in_force(client).await {
            return false;
        }
    }
    true
}

/// `users` are pairs of an identity and its class.
fn for_classes(name: &str, probe: Probe, mode: Enforcement, users: &[(&str, &str)], mut rules: Rules) -> Policy {
    let common = [
        ("class", cel::lookup(users.iter().copied(), cel::USER)),
        // On a create or a delete, both are set to the one object that exists, so no field appears changed.
        ("old", "dyn(oldObject == null ? object : oldObject)".into()),
        ("new", "dyn(object == null ? oldObject : object)".into()),
        ("oldLabels", "variables.old.metadata.?labels.orValue({})".into()),
        ("newLabels", "variables.new.metadata.?labels.orValue({})".into()),
    ];
    rules.variables.splice(..0, common);
    Policy::new(name, probe, mode, &users.iter().map(|(user, _)| *user).collect::<Vec<_>>(), rules)
}

/// A CEL expression for whether the request's class is one for which `holds` is true.
fn class_is(classes: &[Guarded], holds: impl Fn(&Guarded) -> bool) -> String {
    format!(
        "variables.class in {}",
        cel::list(classes.iter().filter(|class| holds(class)).map(|class| class.name.as_str()))
    )
}
