//! Which classes may run a route controller.
//!
//! The guard cannot see cloud calls, and a CCM deletes every route in its range whose Node it does not see.

use ipnet::IpNet;
use metes_api::{ClassName, CloudClass, ConditionType, Controller, Switch};

use crate::{Class, Classes, list};

/// Why a CCM's route controller must stay off.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoutes {
    /// The class does not enable routes.
    #[error("the class does not have controller.routes: Enabled")]
    Disabled,
    /// These classes may use the same range in the same route table.
    #[error(
        "this class's routes may overlap with those of {}, which had routes first, and each CCM would delete the \
         other's routes; give each class its own controller.routeTable or controller.routeCIDRs, or disable routes on \
         one class",
        list(.0)
    )]
    Conflict(Vec<ClassName>),
    /// The CCM's `--cluster-cidr` is wider than the ranges that the class declares.
    #[error("--cluster-cidr {0:?} is not within the class's controller.routeCIDRs; correct one of them")]
    Outside(String),
}

fn ranges(controller: &Controller) -> Vec<IpNet> {
    controller.route_cidrs.iter().filter_map(|range| range.parse().ok()).collect()
}

/// An unset provider or route table could be the same as any other.
fn may_share_a_table(one: &Controller, other: &Controller) -> bool {
    let differ = |one: &Option<String>, other: &Option<String>| one.is_some() && other.is_some() && one != other;
    !differ(&one.provider, &other.provider) && !differ(&one.route_table, &other.route_table)
}

fn may_overlap(one: &Controller, other: &Controller) -> bool {
    let (ours, theirs) = (ranges(one), ranges(other));
    let unknown =
        |controller: &Controller, ranges: &[IpNet]| ranges.is_empty() || ranges.len() < controller.route_cidrs.len();
    may_share_a_table(one, other)
        && (unknown(one, &ours)
            || unknown(other, &theirs)
            || ours.iter().any(|one| theirs.iter().any(|other| one.contains(other) || other.contains(one))))
}

/// For each class that enables routes, the earlier classes that may overlap with it. `objects` are oldest first.
///
/// A class whose routes are already allowed goes first, so that neither a new class nor an edit disables them. A class
/// that replaces another goes next, because it inherits that class's routes.
pub(crate) fn rivals(mut objects: Vec<&CloudClass>) -> Vec<(ClassName, Vec<ClassName>)> {
    objects.retain(|object| object.spec.controller.routes == Switch::Enabled);
    objects.sort_by_key(|object| {
        let allowed = object.condition(ConditionType::RoutesAllowed).filter(|it| it.status == "True");
        let is_edited = allowed.is_some_and(|it| it.observed_generation != object.metadata.generation);
        (allowed.is_none(), is_edited, allowed.is_none() && object.spec.former_names.is_empty())
    });
    let mut allowed = Vec::<(ClassName, &Controller)>::new();
    let name_of = |object: &'_ CloudClass| object.metadata.name.as_deref()?.parse::<ClassName>().ok();
    let mut found = Vec::new();
    for (name, own) in objects.into_iter().filter_map(|object| Some((name_of(object)?, &object.spec.controller))) {
        let rivals: Vec<_> = allowed.iter().filter(|it| may_overlap(own, it.1)).map(|it| it.0.clone()).collect();
        if rivals.is_empty() {
            allowed.push((name.clone(), own));
        }
        found.push((name, rivals));
    }
    found
}

/// Another class whose CCM would delete the route that `owner` has created for one of these pod CIDRs.
pub(crate) fn stray_in<'a>(pod_cidrs: &[IpNet], owner: &Class, classes: &'a Classes) -> Option<&'a Class> {
    // During a handover, the owner's routes are still those of the class that it replaces.
    let is_own = |name: &ClassName| classes.current_name(name.as_str()) == owner.name.as_str();
    let has_routes = owner.spec.controller.routes == Switch::Enabled && owner.route_rivals.iter().all(is_own);
    if pod_cidrs.is_empty() || !has_routes {
        return None;
    }
    classes.iter().find(|other| {
        let covers = |range: &IpNet| pod_cidrs.iter().any(|cidr| range.contains(cidr) || cidr.contains(range));
        other.name != owner.name
            && !is_own(&other.name)
            && other.is_scoped()
            && check(other, None).is_ok()
            && may_share_a_table(&owner.spec.controller, &other.spec.controller)
            && ranges(&other.spec.controller).iter().any(covers)
    })
}

/// Whether the CCM of `class` may manage routes. `cluster_cidr` is the value of `--cluster-cidr`, if known.
pub fn check(class: &Class, cluster_cidr: Option<&str>) -> Result<(), NoRoutes> {
    let own = &class.spec.controller;
    if own.routes == Switch::Disabled {
        return Err(NoRoutes::Disabled);
    }
    if !class.route_rivals.is_empty() {
        return Err(NoRoutes::Conflict(class.route_rivals.clone()));
    }
    let declared = ranges(own);
    let within =
        |range: &str| range.trim().parse::<IpNet>().is_ok_and(|range| declared.iter().any(|it| it.contains(&range)));
    match cluster_cidr {
        Some(flag) if !declared.is_empty() && !flag.split(',').all(within) => Err(NoRoutes::Outside(flag.into())),
        _ => Ok(()),
    }
}
