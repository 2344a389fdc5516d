//! What is wrong in how the CCMs, and other load balancer controllers, are deployed.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use metes_policy::{Class, Classes, is_false, list, routes};
use serde_json::Value;

use crate::{
    cluster::snapshot::Snapshot,
    launch::{
        duties::Duties,
        edits::{Placement, Purpose, edits},
        presets::{self, Setting},
        workload::{Ccm, ccms, invocation, items, pod_spec},
    },
    report::findings::Finding,
};

/// What no other CCM may share with this one: each kind of thing, and the one that this CCM uses.
fn claims(ccm: &Ccm<'_>) -> Result<Vec<(&'static str, String)>> {
    let mut claims: Vec<_> = ccm.identities().into_iter().take(2).map(|user| ("identity", user)).collect();
    if ccm.is_supervised() {
        return Ok(claims);
    }
    claims.extend(ccm.line.lease().map(|lease| ("Lease", format!("{}/{}", lease.namespace, lease.name))));
    let started = invocation(ccm.container());
    for server in ccm.vendor()?.iter().flat_map(|vendor| &vendor.servers).filter(|_| ccm.is_on_host_network()) {
        claims.extend(started.address(server).map(|(_, port)| ("host port", port.to_string())));
    }
    Ok(claims)
}

/// The path at which the CCM's container sees the kubeconfig that its sidecar writes.
fn gateway_kubeconfig(ccm: &Ccm<'_>) -> Option<String> {
    let (sidecar, own) = (ccm.sidecar()?, items(&ccm.container()["volumeMounts"]));
    let written = PathBuf::from(invocation(sidecar).line.get("write-kubeconfig")?);
    items(&sidecar["volumeMounts"]).iter().find_map(|mount| {
        let within = written.strip_prefix(mount["mountPath"].as_str()?).ok()?;
        let folder = own.iter().find(|it| it["name"] == mount["name"])?["mountPath"].as_str()?;
        Some(Path::new(folder).join(within).to_str()?.into())
    })
}

/// The edits that a CCM with a sidecar lacks. Routes and ports are left out, because they have their own findings.
fn missing_edits(ccm: &Ccm<'_>, class: &Class, classes: &Classes) -> Vec<String> {
    let Some(kubeconfig) = &gateway_kubeconfig(ccm).filter(|_| ccm.line.shell_script().is_none()) else {
        return Vec::new();
    };
    let placement = Placement { kubeconfig, keeps_lease: true, ..Placement::default() };
    let missing = edits(&class.name, &Duties::of(class, classes, &ccm.line), &invocation(ccm.container()), &placement);
    let name = ccm.container()["name"].as_str().unwrap_or_default();
    let missing = missing.into_iter().filter(|edit| edit.purpose != Purpose::Routes);
    missing.map(|edit| format!("In the container {name}, {edit}, because {}.", edit.purpose.why())).collect()
}

fn collisions(ccms: &[Ccm<'_>]) -> Result<Vec<Finding>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for ccm in ccms {
        claims(ccm)?.into_iter().for_each(|claim| users.entry(claim).or_default().push(ccm));
    }
    // A static pod on each control plane Node is one CCM.
    users
        .values_mut()
        .for_each(|users| users.dedup_by(|one, other| one.workload["kind"] == "Pod" && one.line == other.line));
    let shared = users.into_iter().filter(|(_, users)| users.len() > 1);
    let found = shared.map(|((kind, what), users)| {
        let message =
            format!("They have the same {kind}, {what}. Give each its own: metes inject --class CLASS -f ITS_MANIFEST");
        Finding::new(list(users.iter().map(|ccm| ccm.label())), "Collision", message)
    });
    Ok(found.collect())
}

fn of_ccm(ccm: &Ccm<'_>, all: &[Ccm<'_>], snapshot: &Snapshot) -> Result<Vec<(&'static str, String)>> {
    let Some(class) = ccm.class_in(&snapshot.classes) else {
        let user = ccm.identities().into_iter().next().unwrap_or_default();
        return Ok(vec![(
            "NoClass",
            format!("No class names its identity {user}, so it can delete any Node. `metes init` proposes one."),
        )]);
    };
    let (name, vendor) = (&class.name, ccm.vendor()?);
    if !class.is_scoped() {
        return Ok(Vec::new());
    }
    if !ccm.is_scoped() {
        return Ok(vec![(
            "NoGateway",
            format!("Class {name} is Scoped, but it has no gateway. Run: metes inject --class {name} -f ITS_MANIFEST"),
        )]);
    }
    let mut found: Vec<_> =
        missing_edits(ccm, class, &snapshot.classes).into_iter().map(|it| ("WrongFlags", it)).collect();
    if let Some(why) = ccm.line.route_range().and_then(|range| routes::check(class, Some(range)).err()) {
        found.push(("UnsafeRoutes", format!("It keeps routes, but {why}.")));
    }
    if ccm.line.is_on("allocate-node-cidrs") && vendor.as_ref().is_some_and(|vendor| vendor.ipam) {
        let fix =
            "Give it a --cluster-cidr that no other Node's pod CIDR lies in, or leave that to kube-controller-manager.";
        found.push((
            "UnsafeIPAM",
            format!("It allocates pod CIDRs, and does not see those of other classes' Nodes. {fix}"),
        ));
    }
    let cluster_name = |ccm: &Ccm<'_>| ccm.line.get("cluster-name").unwrap_or("kubernetes").to_owned();
    let is_twin = |other: &Ccm<'_>| {
        other.label() != ccm.label()
            && cluster_name(other) == cluster_name(ccm)
            && other.vendor().is_ok_and(|it| it == vendor)
    };
    if vendor.as_ref().is_some_and(|vendor| vendor.sweeps) && all.iter().any(is_twin) {
        let message = "It deletes each load balancer of its --cluster-name whose Service it does not serve, and another CCM of its vendor has the \
                       same name. If they share a cloud, give the newer another --cluster-name before it makes load balancers.";
        found.push(("UnsafeCleanup", message.into()));
    }
    Ok(found)
}

fn second_writers(
    workloads: &[Value],
    snapshot: &Snapshot,
    writers: &BTreeMap<String, String>,
) -> Result<Vec<Finding>> {
    let exposed: Vec<_> = snapshot
        .services
        .iter()
        .filter(|service| service.class.is_none())
        .filter_map(|it| Some((it, it.stamp.as_ref()?)))
        .collect();
    let containers = || workloads.iter().flat_map(|workload| items(&pod_spec(workload)["containers"]));
    let mut found = Vec::new();
    for other in presets::load_balancer_controllers()? {
        let takes_all = |container: &Value| {
            let started = invocation(container);
            let is_set = |setting: &Setting| started.get(setting).is_some_and(|it| !it.is_empty() && !is_false(it));
            let has_image = |image: &String| container["image"].as_str().is_some_and(|name| name.contains(image));
            other.image.iter().any(has_image)
                && other.enabled_by.iter().all(is_set)
                && !other.limited_by.iter().any(is_set)
        };
        let is_deployed = containers().any(takes_all);
        for (service, stamp) in
            exposed.iter().filter(|(_, stamp)| snapshot.classes.get(stamp.owner.as_str()).is_some_and(Class::has_ccm))
        {
            let key = format!("{}/{}", service.namespace, service.name);
            if is_deployed || writers.get(&key).is_some_and(|writer| *writer == other.manager) {
                let (owner, product, remedy) = (&stamp.owner, &other.name, &other.remedy);
                let message = format!(
                    "{product} writes its address too, beside class {owner}. Create it with loadBalancerClass: metes.dev/{owner}, or {remedy}."
                );
                found.push(Finding::new(format!("service/{key}"), "SecondWriter", message));
            }
        }
    }
    Ok(found)
}

/// `writers` has the field manager that last wrote each Service's address.
pub(super) fn check(
    workloads: &[Value],
    snapshot: &Snapshot,
    writers: &BTreeMap<String, String>,
) -> Result<Vec<Finding>> {
    let ccms = ccms(workloads);
    let mut found = collisions(&ccms)?;
    for ccm in &ccms {
        found.extend(
            of_ccm(ccm, &ccms, snapshot)?
                .into_iter()
                .map(|(reason, message)| Finding::new(ccm.label(), reason, message)),
        );
    }
    found.extend(second_writers(workloads, snapshot, writers)?);
    Ok(found)
}
