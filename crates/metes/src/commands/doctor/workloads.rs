//! What is wrong in how the CCMs, and other load balancer controllers, are deployed.

use std::collections::BTreeMap;

use anyhow::Result;
use metes_policy::{Class, list, routes};
use serde_json::Value;

use crate::{
    cluster::snapshot::Snapshot,
    launch::workload::{Ccm, ccms, command_line, items, pod_spec},
    report::findings::Finding,
};

/// Load balancer controllers that take unclassed Services: a part of the image, the field manager, and the remedy.
const OTHER_WRITERS: [(&str, &str, &str, &str); 3] = [
    ("MetalLB", "metallb/controller", "controller", "start its controller and speaker with --lb-class"),
    ("kube-vip", "kube-vip", "kube-vip", "set lb_class_only=true on it"),
    ("Cilium", "", "cilium-operator-lb-ipam", "set its defaultLBServiceIPAM to none"),
];

/// What it needs for itself alone: each kind of thing, and the one that it has.
fn claims(ccm: &Ccm<'_>) -> Result<Vec<(&'static str, String)>> {
    let line = &ccm.line;
    let mut claims: Vec<_> = ccm.identities().into_iter().take(2).map(|user| ("identity", user)).collect();
    // `metes run` finds a Lease and ports for itself.
    let is_run = line.0.iter().any(|word| word == "--");
    // So does a native CCM that is told that it is not alone.
    let is_one_of_several = line.get("class").is_some() || line.get("hybrid-cloud").is_some();
    let has_own_lease = is_one_of_several && line.get("leader-elect-resource-name").is_none();
    if !line.is_off("leader-elect") && !is_run && !has_own_lease {
        let namespace = line.get("leader-elect-resource-namespace").unwrap_or("kube-system");
        claims.push((
            "Lease",
            format!("{namespace}/{}", line.get("leader-elect-resource-name").unwrap_or("cloud-controller-manager")),
        ));
    }
    if ccm.is_on_host_network() && !is_run {
        for server in ccm.vendor()?.iter().flat_map(|vendor| &vendor.servers) {
            claims.extend(server.address(ccm).map(|(_, port)| ("host port", port.to_string())));
        }
    }
    Ok(claims)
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
    if ccm.class().is_none() {
        return Ok(vec![(
            "NoGateway",
            format!("Class {name} is Scoped, but it has no gateway. Run: metes inject --class {name} -f ITS_MANIFEST"),
        )]);
    }
    let mut found = Vec::new();
    if let Some(why) = ccm.route_range().and_then(|range| routes::check(class, Some(range)).err()) {
        found.push(("UnsafeRoutes", format!("It keeps routes, but {why}.")));
    }
    let allocates = ccm.line.get("allocate-node-cidrs").is_some() && !ccm.line.is_off("allocate-node-cidrs");
    if allocates && vendor.as_ref().is_some_and(|vendor| vendor.ipam) {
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

fn second_writers(workloads: &[Value], snapshot: &Snapshot, writers: &BTreeMap<String, String>) -> Vec<Finding> {
    let exposed: Vec<_> = snapshot
        .services
        .iter()
        .filter(|service| service.class.is_none())
        .filter_map(|it| Some((it, it.stamp.as_ref()?)))
        .collect();
    let containers = || workloads.iter().flat_map(|workload| items(&pod_spec(workload)["containers"]));
    let mut found = Vec::new();
    for (product, image, manager, remedy) in OTHER_WRITERS {
        let takes_all = |container: &Value| {
            let is_set =
                |name: &str| items(&container["env"]).iter().any(|it| it["name"] == name && it["value"] == "true");
            let is_limited = command_line(container).get("lb-class").is_some()
                || is_set("lb_class_only")
                || (image == "kube-vip" && !is_set("svc_enable"));
            !image.is_empty() && container["image"].as_str().is_some_and(|name| name.contains(image)) && !is_limited
        };
        let is_deployed = containers().any(takes_all);
        for (service, stamp) in
            exposed.iter().filter(|(_, stamp)| snapshot.classes.get(stamp.owner.as_str()).is_some_and(Class::has_ccm))
        {
            let key = format!("{}/{}", service.namespace, service.name);
            if is_deployed || writers.get(&key).is_some_and(|writer| writer == manager) {
                let owner = &stamp.owner;
                let message = format!(
                    "{product} writes its address too, beside class {owner}. Create it with loadBalancerClass: metes.dev/{owner}, or {remedy}."
                );
                found.push(Finding::new(format!("service/{key}"), "SecondWriter", message));
            }
        }
    }
    found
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
    found.extend(second_writers(workloads, snapshot, writers));
    Ok(found)
}
