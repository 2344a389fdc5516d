//! The controllers of `k8s.io/cloud-provider`, its flag `--controllers`, and the Lease under which they run.

use metes_api::{ClassName, keys};

/// A controller's current name, and its name in older builds. The vendor decides which of them a build accepts.
pub type Names = [&'static str; 2];
/// The controller that initializes Nodes.
pub const NODE: Names = ["cloud-node-controller", "cloud-node"];
/// The controller that deletes Nodes.
pub const LIFECYCLE: Names = ["cloud-node-lifecycle-controller", "cloud-node-lifecycle"];
/// The controller for load balancers.
pub const SERVICE: Names = ["service-lb-controller", "service"];
/// The controller for routes.
pub const ROUTE: Names = ["node-route-controller", "route"];

/// Work that a running CCM does not do. Its heartbeat reports this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skipped {
    /// The controller [`NODE`] is off.
    Initialize,
    /// The controller [`LIFECYCLE`] is off.
    Lifecycle,
    /// The controller [`SERVICE`] is off.
    Services,
    /// The CCM's flags ask for routes, but metes has turned its controller [`ROUTE`] off.
    Routes,
    /// The CCM's load balancers take no Nodes as backends.
    Backends,
}

impl Skipped {
    /// Every kind.
    pub const ALL: [Self; 5] = [Self::Initialize, Self::Lifecycle, Self::Services, Self::Routes, Self::Backends];

    /// The word for this in a heartbeat.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Initialize => "no-initialize",
            Self::Lifecycle => "no-lifecycle",
            Self::Services => "no-services",
            Self::Routes => "no-routes",
            Self::Backends => "no-backends",
        }
    }

    /// The work that a CCM with these values of `--controllers` does not do.
    pub fn by_controllers(given: &[String]) -> Vec<Self> {
        let all = [(NODE, Self::Initialize), (LIFECYCLE, Self::Lifecycle), (SERVICE, Self::Services)];
        all.into_iter().filter(|(names, _)| !is_chosen(given, names)).map(|(_, skipped)| skipped).collect()
    }
}

/// Whether the values of `--controllers` enable the controller with these names. The first mention decides.
pub fn is_chosen(given: &[String], names: &[&str]) -> bool {
    let mention = given.iter().find(|word| names.contains(&word.strip_prefix('-').unwrap_or(word)));
    mention.map_or_else(|| given.is_empty() || given.iter().any(|word| word == "*"), |word| !word.starts_with('-'))
}

/// The Lease of a CCM's leader election. If two CCMs share one, the second never starts its controllers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaderLease {
    /// The value of `--leader-elect-resource-namespace`.
    pub namespace: String,
    /// The value of `--leader-elect-resource-name`.
    pub name: String,
}

impl LeaderLease {
    /// The default of `k8s.io/cloud-provider`.
    pub fn stock() -> Self {
        Self { namespace: "kube-system".into(), name: "cloud-controller-manager".into() }
    }

    /// The Lease that only the CCM of `class` uses.
    pub fn of_class(class: &ClassName) -> Self {
        Self { namespace: keys::NAMESPACE.into(), name: keys::leader_lease(class) }
    }

    /// The Lease that a CCM uses, given its two flags. Only a CCM on metes' runtime can have a `class` (from `--class`)
    /// or a `hybrid_provider` (from `--hybrid-cloud`), which change the default.
    pub fn chosen(
        [namespace, name]: [Option<&str>; 2],
        class: Option<&ClassName>,
        hybrid_provider: Option<&str>,
    ) -> Self {
        let stock = Self::stock();
        let default = match (class.filter(|_| name.is_none()), hybrid_provider) {
            (Some(class), _) => Self::of_class(class),
            (None, Some(provider)) => Self { name: format!("{}-{provider}", stock.name), ..stock },
            (None, None) => stock,
        };
        Self { namespace: namespace.map_or(default.namespace, Into::into), name: name.map_or(default.name, Into::into) }
    }
}

/// The default of `--secure-port`.
pub const SECURE_PORT: u16 = 10258;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_mention_of_a_controller_by_either_name_decides() {
        for (given, is_on) in [
            ("*", true),
            ("service", true),
            ("route", false),
            ("*,-service-lb-controller", false),
            ("service-lb-controller,-service", true),
            ("-service,service,*", false),
            ("-route", false),
        ] {
            assert_eq!(is_chosen(&given.split(',').map(String::from).collect::<Vec<_>>(), &SERVICE), is_on, "{given}");
        }
    }
}
