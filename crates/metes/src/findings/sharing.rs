//! Finds CCMs that share what each needs for itself.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::ResourceExt;
use metes_api::{CloudClass, keys};
use metes_policy::{Classes, controllers::LeaderLease, findings::Problem, list};

use crate::launch::{
    credentials::secrets,
    in_place::movable_port,
    workload::{Ccm, invocation},
};

/// The identities, Lease and host ports that this CCM must not share with another, each with its kind.
fn exclusive_resources(ccm: &Ccm<'_>, classes: &Classes) -> Result<Vec<(&'static str, String)>> {
    let (is_redirected, vendor) = (ccm.is_redirected(classes), ccm.vendor()?);
    let identities = ccm.identities().into_iter().take(if is_redirected { 1 } else { 2 });
    let mut resources: Vec<_> = identities.map(|user| ("identity", user)).collect();
    if ccm.is_supervised() {
        return Ok(resources);
    }
    if let Some(lease) = ccm.line.lease().filter(|_| !is_redirected) {
        let of_vendor = vendor.as_ref().and_then(|it| it.lease.clone()).filter(|_| lease == LeaderLease::stock());
        resources.push(("Lease", of_vendor.unwrap_or(format!("{}/{}", lease.namespace, lease.name))));
    }
    let moved_at_admission = movable_port(ccm, vendor.as_ref()).filter(|_| is_redirected && ccm.sidecar().is_none());
    let mut started = invocation(ccm.container());
    started.line = ccm.line.clone();
    for server in vendor.iter().flat_map(|vendor| &vendor.servers).filter(|_| ccm.is_on_host_network()) {
        let port = started.address(server).map(|(_, port)| port).filter(|port| Some(*port) != moved_at_admission);
        resources.extend(port.map(|port| ("host port", port.to_string())));
    }
    Ok(resources)
}

fn collisions(ccms: &[Ccm<'_>], classes: &Classes) -> Result<Vec<Problem>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for ccm in ccms {
        exclusive_resources(ccm, classes)?.into_iter().for_each(|it| users.entry(it).or_default().push(ccm));
    }
    for users in users.values_mut() {
        // Identical static pods on several control plane Nodes are replicas of one CCM.
        users.dedup_by(|one, other| one.workload["kind"] == "Pod" && one.line == other.line);
    }
    let shared = users.into_iter().filter(|(_, users)| users.len() > 1);
    let found = shared.map(|((kind, what), users)| {
        let message = format!(
            "These CCMs use the same {kind}, {what}, so they interfere with each other. Change it in one CCM's \
             manifest, or run: metes inject --class CLASS -f ITS_MANIFEST"
        );
        Problem::new(list(users.iter().map(|ccm| ccm.label())), "Collision", message)
    });
    Ok(found.collect())
}

fn shared_secrets(ccms: &[Ccm<'_>], classes: &Classes, objects: &[CloudClass]) -> Vec<Problem> {
    let is_intended = |name: &str| {
        objects.iter().any(|it| it.name_any() == name && it.annotations().contains_key(keys::SHARES_CREDENTIALS))
    };
    let mut readers = BTreeMap::<_, BTreeMap<_, _>>::new();
    for ccm in ccms {
        let Some(class) = ccm.class_in(classes).filter(|it| !is_intended(it.name.as_str()) && !it.is_replaced()) else {
            continue;
        };
        for secret in secrets(ccm.pod()) {
            readers.entry((ccm.namespace().unwrap_or_default(), secret)).or_default().insert(&class.name, ccm.label());
        }
    }
    let found = readers.into_iter().filter_map(|((namespace, secret), readers)| {
        let second = readers.keys().nth(1)?;
        let fix = format!("kubectl annotate cloudclass {second} {}=true", keys::SHARES_CREDENTIALS);
        let message = format!(
            "The CCMs of the classes {} read the same Secret, {namespace}/{secret}, so they probably use one cloud \
             account. For another account, give one CCM its own Secret, for example with `metes inject --secret \
             {secret}=NEW`. If you mean to share it, run: {fix}",
            list(readers.keys())
        );
        Some(Problem::new(list(readers.values()), "SharedSecret", message).with_fix(fix).in_class(Some(second)))
    });
    found.collect()
}

pub(super) fn check(ccms: &[Ccm<'_>], classes: &Classes, objects: &[CloudClass]) -> Result<Vec<Problem>> {
    let mut found = collisions(ccms, classes)?;
    found.extend(shared_secrets(ccms, classes, objects));
    Ok(found)
}
