//! Checks how the CCMs and other load balancer controllers are deployed.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kube::ResourceExt;
use metes_api::{CloudClass, ConditionType, Switch};
use metes_policy::{
    Class, Classes,
    findings::{Problem, patch_class},
    is_false, routes,
};
use serde_json::{Value, json};

use super::{companions, duties, sharing};
use crate::{
    cluster::{Cluster, Snapshot},
    launch::{
        Duties, Placement, Purpose,
        companions::is_aws_controller,
        edits,
        presets::{self, Setting},
        recognize::own_connection,
        workload::{Ccm, ccms, has_image, invocation, items, pod_spec, runs_image},
    },
};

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

/// The edits that a CCM with a gateway lacks. Routes and ports are left out, because they have their own findings.
fn missing_edits(ccm: &Ccm<'_>, duties: &Duties, class: &Class, classes: &Classes) -> Vec<String> {
    let (kubeconfig, is_redirected) = (gateway_kubeconfig(ccm), ccm.is_redirected(classes));
    if ccm.is_behind_shell() || (kubeconfig.is_none() && !is_redirected) {
        return Vec::new();
    }
    // A gateway that the CCM finds by itself also moves the CCM to the class's Lease.
    let needs_no_flag = is_redirected && own_connection(ccm.container()).is_none();
    let kubeconfig = &kubeconfig.unwrap_or_default();
    let placement = Placement { kubeconfig, keeps_lease: true, ..Placement::default() };
    let missing = edits(&class.name, duties, &invocation(ccm.container()), &placement);
    let name = ccm.container()["name"].as_str().unwrap_or_default();
    let missing = missing.into_iter().filter(|edit| match edit.purpose {
        Purpose::Gateway | Purpose::Lease => !needs_no_flag,
        purpose => purpose == Purpose::Duties,
    });
    missing.map(|edit| format!("In the container {name}, {edit}, because {}.", edit.purpose.why())).collect()
}

/// The class that the CCM's gateway, or the CCM itself, asks for by name.
fn named_class(ccm: &Ccm<'_>) -> Option<String> {
    let line = ccm.sidecar().map_or_else(|| ccm.line.clone(), |sidecar| invocation(sidecar).line);
    line.get("class").or(line.wrapper().get("class")).map(String::from)
}

/// A CCM whose identity no class lists.
fn classless(ccm: &Ccm<'_>, classes: &Classes, objects: &[CloudClass]) -> Problem {
    let user = &ccm.identities()[0];
    if let Some(class) = classes.iter().find(|class| class.former_identities.contains(user)) {
        let message = format!(
            "This CCM runs as {user}, a former identity of class {}. The guard refuses its writes, but it can still \
             change load balancers and routes in its cloud. Delete the workload.",
            class.name
        );
        return Problem::new(ccm.label(), "NoClass", message);
    }
    let message = format!(
        "No class lists this CCM's identity {user}, so the CCM can delete any Node. If the CCM has a class, correct \
         its spec.controller.identities. Otherwise `metes init` proposes a class."
    );
    // A class that no gateway serves has no use for its present identities.
    let is_idle = |name: &String| {
        classes.get(name).is_some_and(Class::is_scoped)
            && objects.iter().any(|it| it.name_any() == *name && !it.is(ConditionType::Connected))
    };
    let fix = match named_class(ccm).filter(is_idle) {
        Some(class) => patch_class(class, json!({"controller": {"identities": [user]}})),
        None => "metes init --in-place".into(),
    };
    Problem::new(ccm.label(), "NoClass", message).with_fix(fix)
}

fn of_ccm(ccm: &Ccm<'_>, class: &Class, all: &[Ccm<'_>], classes: &Classes) -> Result<Vec<Problem>> {
    let finding = |reason, message: String| Problem::new(ccm.label(), reason, message);
    let (name, vendor) = (&class.name, ccm.vendor()?);
    if let Some(other) = named_class(ccm).filter(|it| it != name.as_str()) {
        let message = format!(
            "This CCM waits for class {other}, but class {name} lists the CCM's identity. Change the flag to --class \
             {name}, or inject the manifest again with that flag."
        );
        return Ok(vec![finding("WrongFlags", message)]);
    }
    if !class.is_scoped() || class.is_replaced() {
        return Ok(Vec::new());
    }
    if !ccm.is_scoped() && !ccm.is_redirected(classes) {
        // The condition Injecting says why this pod gets no gateway.
        if class.spec.controller.injection == Switch::Enabled {
            return Ok(Vec::new());
        }
        let message = format!(
            "Class {name} is Scoped, but this CCM has no gateway, so it sees every Node and Service. Set \
             controller.injection: Enabled in the class, or run: metes inject --in-place --class {name} -f ITS_MANIFEST"
        );
        return Ok(vec![finding("NoGateway", message)]);
    }
    let duties = vendor.iter().fold(Duties::of(class, classes, &ccm.line), Duties::for_vendor);
    let missing = missing_edits(ccm, &duties, class, classes);
    let mut found: Vec<_> = missing.into_iter().map(|message| finding("WrongFlags", message)).collect();
    if let Some(why) = ccm.line.route_range().and_then(|range| routes::check(class, Some(range)).err()) {
        found.push(finding("UnsafeRoutes", format!("This CCM manages routes, but {why}.")));
    }
    if ccm.line.is_on("allocate-node-cidrs") && vendor.as_ref().is_some_and(|vendor| vendor.ipam) {
        let message = "This CCM allocates pod CIDRs, but cannot see those of other classes' Nodes. Give it a \
                       --cluster-cidr that no other Node uses, or let kube-controller-manager allocate them.";
        found.push(finding("UnsafeIPAM", message.into()));
    }
    let cluster_name = |ccm: &Ccm<'_>| ccm.line.get("cluster-name").unwrap_or("kubernetes").to_owned();
    let shares_cluster_name = |other: &Ccm<'_>| {
        other.label() != ccm.label()
            && cluster_name(other) == cluster_name(ccm)
            && other.vendor().is_ok_and(|it| it == vendor)
    };
    if vendor.as_ref().is_some_and(|vendor| vendor.sweeps) && all.iter().any(shares_cluster_name) {
        let message = "This CCM deletes every load balancer of its --cluster-name whose Service it does not see, and \
                       another CCM of the same vendor uses that name. If they share a cloud account, give the newer \
                       CCM another --cluster-name before it creates load balancers.";
        found.push(finding("UnsafeCleanup", message.into()));
    }
    Ok(found)
}

/// Finds Services whose address is also written by a load balancer controller outside metes.
pub(super) fn second_writers(workloads: &[Value], snapshot: &Snapshot) -> Result<Vec<Problem>> {
    // A companion is shown only its own class's Services.
    let (scoped, unscoped): (Vec<_>, Vec<_>) =
        workloads.iter().partition(|it| companions::class_of(it, &snapshot.classes).is_some());
    let containers = || unscoped.iter().flat_map(|workload| items(&pod_spec(workload)["containers"]));
    let mut found = Vec::new();
    for other in presets::load_balancer_controllers()? {
        let takes_all = |container: &Value| {
            let started = invocation(container);
            let is_set = |setting: &Setting| started.get(setting).is_some_and(|it| !it.is_empty() && !is_false(it));
            other.image.iter().any(|image| runs_image(container, image))
                && other.enabled_by.iter().all(is_set)
                && !other.limited_by.iter().any(is_set)
        };
        let is_deployed = containers().any(takes_all);
        for service in snapshot.services.iter().filter(|service| service.class.is_none()) {
            let owner = service.stamp.as_ref().and_then(|stamp| snapshot.classes.get(stamp.owner.as_str()));
            let Some(Class { name: owner, .. }) = owner.filter(|class| class.has_ccm()) else { continue };
            let key = service.key();
            let is_companion = |workload: &&Value| {
                other.image.iter().any(|image| has_image(workload, image))
                    && companions::class_of(workload, &snapshot.classes).is_some_and(|class| class.name == *owner)
            };
            let has_written = snapshot.writers.get(&key).is_some_and(|writer| *writer == other.manager);
            if is_deployed || (has_written && !scoped.iter().any(is_companion)) {
                let (product, remedy) = (&other.name, &other.remedy);
                let message = format!(
                    "{product} also writes this Service's address, which conflicts with class {owner}. Recreate the \
                     Service with loadBalancerClass: metes.dev/{owner}, or {remedy}."
                );
                found.push(Problem::new(format!("service/{key}"), "SecondWriter", message).in_class(Some(owner)));
            }
        }
    }
    Ok(found)
}

/// A Deployment that has given up on its new pods. An old pod may still serve, but not with the intended change.
fn stuck_rollout(ccm: &Ccm<'_>) -> Option<Problem> {
    let is_stuck = |it: &&Value| it["reason"] == "ProgressDeadlineExceeded" || it["type"] == "ReplicaFailure";
    let condition = items(&ccm.workload["status"]["conditions"]).iter().find(is_stuck)?;
    let cause = condition["message"].as_str().unwrap_or_default().replace(char::is_control, " ");
    let message = format!("The rollout of this CCM is stuck. Look at its newest pod, or go back one revision. {cause}");
    let fix = ccm.restart_command().map(|restart| restart.replace(" restart ", " undo "));
    Some(Problem::new(ccm.label(), "RolloutStuck", message).with_fix(fix))
}

/// The workloads of CCMs, of other load balancer controllers and of known add-ons.
pub(crate) async fn read(cluster: &Cluster, classes: &Classes) -> Result<Vec<Value>> {
    let images: Vec<_> = presets::load_balancer_controllers()?.into_iter().filter_map(|it| it.image).collect();
    let vendors = presets::all()?;
    let is_wanted = |workload: &Value| {
        !ccms(std::slice::from_ref(workload), classes).is_empty()
            || images.iter().any(|image| has_image(workload, image))
            || is_aws_controller(workload)
            || metes_policy::add_ons::injected_class(&metes_policy::placement::Placement::read(pod_spec(workload)))
                .is_some()
            || companions::class_of(workload, classes).is_some()
            || vendors.iter().any(|vendor| vendor.has_add_on(workload))
    };
    crate::cluster::workloads::read(cluster, is_wanted).await
}

pub(super) fn check(ccms: &[Ccm<'_>], classes: &Classes, objects: &[CloudClass]) -> Result<Vec<Problem>> {
    let mut found = sharing::check(ccms, classes, objects)?;
    found.extend(duties::check(ccms, classes, objects)?);
    for ccm in ccms {
        let class = ccm.class_in(classes);
        let of_ccm =
            class.map_or_else(|| Ok(vec![classless(ccm, classes, objects)]), |it| of_ccm(ccm, it, ccms, classes))?;
        found
            .extend(of_ccm.into_iter().chain(stuck_rollout(ccm)).map(|it| it.in_class(class.map(|class| &class.name))));
    }
    Ok(found)
}
