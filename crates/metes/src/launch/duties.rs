//! Turns off the controllers that a CCM's class has no duty for.

use metes_api::Duty;
use metes_policy::{
    Class, Classes,
    controllers::{LIFECYCLE, NODE, Names, ROUTE, SERVICE, is_chosen},
    routes::{self, NoRoutes},
};

use super::{CommandLine, presets::Vendor};

/// The work that a class's CCM may do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Duties {
    initializes: bool,
    deletes: bool,
    pub(crate) routes: Result<(), NoRoutes>,
    /// Whether only upstream's controllers run, and not the vendor's own, such as AWS's tagging controller.
    library_only: bool,
}

impl Duties {
    pub(crate) fn of(class: &Class, classes: &Classes, line: &CommandLine) -> Self {
        Self {
            initializes: classes.has_duty(&class.name, Duty::Initialize),
            deletes: classes.has_duty(&class.name, Duty::Lifecycle),
            routes: routes::check(class, line.get("cluster-cidr")),
            library_only: class.trial,
        }
    }

    /// A CCM that serves only load balancers starts no controller for Nodes, and may not know those controllers' names.
    pub(crate) fn for_vendor(self, vendor: &Vendor) -> Self {
        if vendor.instances { self } else { Self { initializes: true, deletes: true, ..self } }
    }

    /// Whether any controller must be turned off by name. The route controller has a flag of its own.
    pub(crate) fn needs_names(&self) -> bool {
        !self.initializes || !self.deletes || self.library_only
    }

    /// The new value of `--controllers`. `given` is the user's value, and `known` has the names that this build
    /// accepts.
    pub(super) fn controllers(&self, given: &[String], known: &[String]) -> Vec<String> {
        let duties = [(NODE, self.initializes), (LIFECYCLE, self.deletes)];
        let off: Vec<_> = duties.into_iter().filter_map(|(names, on)| (!on).then_some(names)).collect();
        let name = |names: &Names| match known {
            [] => Some(names[0]),
            _ => names.iter().copied().find(|name| known.iter().any(|known| known == name)),
        };
        if self.library_only {
            let on =
                [NODE, LIFECYCLE, SERVICE].into_iter().filter(|names| !off.contains(names) && is_chosen(given, names));
            return on.filter_map(|names| name(&names)).map(Into::into).collect();
        }
        let is_off =
            |word: &str| off.iter().chain(self.routes.is_err().then_some(&ROUTE)).any(|names| names.contains(&word));
        let mut wanted: Vec<_> = given.iter().filter(|word| !is_off(word)).cloned().collect();
        if given.is_empty() && !off.is_empty() {
            wanted.push("*".into());
        }
        if wanted.iter().any(|word| word == "*") {
            let still_on: Vec<_> = off.iter().filter(|names| is_chosen(&wanted, *names)).filter_map(name).collect();
            wanted.extend(still_on.into_iter().map(|name| format!("-{name}")));
        }
        wanted
    }
}

/// Whether a CCM with this command line runs the controller that performs `duty`.
pub(crate) fn performs(line: &CommandLine, duty: Duty) -> bool {
    is_chosen(&line.list("controllers"), if duty == Duty::Initialize { &NODE } else { &LIFECYCLE })
}

/// The controller names in the CCM's `--help`. A CCM exits if it is given any other name.
pub(crate) fn listed_controllers(help: &str) -> Vec<String> {
    let list = help.split_once("All controllers:").map_or("", |(_, rest)| rest);
    let mut names = Vec::new();
    // The list can be wrapped over lines, and ends with the first name that has no comma after it.
    for word in list.split_whitespace() {
        names.push(word.trim_end_matches(',').to_owned());
        if !word.ends_with(',') {
            break;
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controllers_are_only_ever_turned_off_and_by_a_name_that_the_build_knows() {
        let duties = |initializes, deletes, library_only| Duties {
            initializes,
            deletes,
            routes: Err(NoRoutes::Disabled),
            library_only,
        };
        let old = "All controllers: cloud-node,\n   cloud-node-lifecycle, route, service\n   Disabled-by-default controllers: x";
        for (duties, given, help, expected) in [
            (duties(true, true, false), "", "", ""),
            (duties(true, true, false), "route,service,tagging", "", "service,tagging"),
            (duties(false, true, false), "", "", "*,-cloud-node-controller"),
            (duties(false, false, false), "*,-service", old, "*,-service,-cloud-node,-cloud-node-lifecycle"),
            (duties(true, false, false), "cloud-node-lifecycle,cloud-node", "", "cloud-node"),
            (duties(true, false, false), "", "All controllers: cloud-node-controller (default [*])", "*"),
            (duties(false, true, false), "*,-cloud-node", "", "*,-cloud-node"),
            (duties(false, false, true), "", old, "service"),
            (
                duties(true, true, true),
                "*,tagging,-cloud-node",
                "",
                "cloud-node-lifecycle-controller,service-lb-controller",
            ),
        ] {
            let given: Vec<_> = given.split_terminator(',').map(String::from).collect();
            assert_eq!(duties.controllers(&given, &listed_controllers(help)).join(","), expected, "{given:?}");
        }
    }
}
