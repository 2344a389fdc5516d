//! Gives a CCM its gateway, and renames nothing.

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::{Rewritten, Settings, class, find::Found, notes, pod, rollout};
use crate::{
    install::manifest,
    launch::{
        in_place::{add_gateway, add_pull_secrets, move_secure_port},
        recognize::{own_connection, own_connection_refusal},
        workload::template_path,
    },
};

/// Adds the gateway to `template` as an admission policy would. Returns each changed port as (old, new).
pub(super) fn redirect(template: &mut Value, found: &Found<'_>, settings: &Settings) -> Result<Vec<(u16, u16)>> {
    if let Some(setting) = own_connection(found.ccm.container()) {
        bail!("{} cannot get a gateway: {}", found.ccm.label(), own_connection_refusal(setting));
    }
    add_gateway(template, &found.ccm, &settings.class, &settings.sidecar, settings.first_port);
    Ok(move_secure_port(template, &found.ccm, Some(&found.vendor), settings.first_port).into_iter().collect())
}

pub(super) fn rewrite(original: &[Value], found: &Found<'_>, settings: &Settings) -> Result<Rewritten> {
    let (ccm, mut workload) = (&found.ccm, found.ccm.workload.clone());
    let template =
        template_path(ccm.workload).and_then(|path| workload.pointer_mut(path)).context("the workload has no pod")?;
    let moved = redirect(template, found, settings)?;
    add_pull_secrets(&mut template["spec"], found.account, &settings.sidecar.pull_secrets);
    if ccm.is_on_host_network() {
        rollout::stop_before_starting(&mut workload);
    }

    let mut objects = original.to_vec();
    for (object, before) in objects.iter_mut().zip(original) {
        if found.is_workload(before) {
            *object = workload.clone();
        } else if pod::is_service_of(before, found) {
            pod::update_target_ports(object, &moved);
        }
    }
    let (name, account) = (settings.class.as_str(), ccm.service_account());
    let mut added = Vec::from_iter(class::add_to(&mut objects, class::new(found, settings, account)));
    added.extend(ccm.has_account_per_controller().then(|| manifest::ccm_binding(name, found.namespace, account)));
    Ok(Rewritten { objects, added, notes: notes::of_pod(original, found, &moved) })
}
