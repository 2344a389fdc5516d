//! Which classes may run a route controller.
//!
//! Routes are cloud calls, which no guard sees: a CCM deletes each route in its range that has no Node in its view.

use ipnet::IpNet;
use metes_api::{ClassName, Controller, Switch};

use crate::{Class, Classes, list};

/// Why a CCM's route controller must stay off.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoutes {
    /// Its class has not asked for it.
    #[error("the class does not have controller.routes: Enabled")]
    Disabled,
    /// These classes may use the same range in the same route table.
    #[error(
        "its routes may overlap with those of {}, and each CCM would delete the other's; give each class a \
         controller.routeTable or controller.routeCIDRs of its own, or disable the routes of one",
        list(.0)
    )]
    Conflict(Vec<ClassName>),
    /// The CCM's flag reaches past what the class has declared.
    #[error("--cluster-cidr {0:?} is not within the class's controller.routeCIDRs; correct one of them")]
    Outside(String),
}

fn ranges(controller: &Controller) -> Vec<IpNet> {
    controller.route_cidrs.iter().filter_map(|range| range.parse().ok()).collect()
}

/// What a class leaves unsaid could be anything.
fn may_overlap(one: &Controller, other: &Controller) -> bool {
    let differ = |one: &Option<String>, other: &Option<String>| one.is_some() && other.is_some() && one != other;
    let (ours, theirs) = (ranges(one), ranges(other));
    let unknown =
        |controller: &Controller, ranges: &[IpNet]| ranges.is_empty() || ranges.len() < controller.route_cidrs.len();
    !differ(&one.provider, &other.provider)
        && !differ(&one.route_table, &other.route_table)
        && (unknown(one, &ours)
            || unknown(other, &theirs)
            || ours.iter().any(|one| theirs.iter().any(|other| one.contains(other) || other.contains(one))))
}

/// Whether `class`'s CCM may keep routes. `cluster_cidr` is the value of that flag, where it is known.
pub fn check(class: &Class, classes: &Classes, cluster_cidr: Option<&str>) -> Result<(), NoRoutes> {
    let own = &class.spec.controller;
    if own.routes == Switch::Disabled {
        return Err(NoRoutes::Disabled);
    }
    let others =
        classes.iter().filter(|other| other.name != class.name && other.spec.controller.routes == Switch::Enabled);
    let rivals: Vec<_> =
        others.filter(|other| may_overlap(own, &other.spec.controller)).map(|it| it.name.clone()).collect();
    if !rivals.is_empty() {
        return Err(NoRoutes::Conflict(rivals));
    }
    let declared = ranges(own);
    let within =
        |range: &str| range.trim().parse::<IpNet>().is_ok_and(|range| declared.iter().any(|it| it.contains(&range)));
    match cluster_cidr {
        Some(flag) if !declared.is_empty() && !flag.split(',').all(within) => Err(NoRoutes::Outside(flag.into())),
        _ => Ok(()),
    }
}
