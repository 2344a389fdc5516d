//! Rewrites a vendor's manifest so that its CCM runs behind a gateway, and its objects have names unique to the class.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use metes_api::{ClassName, CloudClass, keys};
use metes_policy::{Classes, routes::NoRoutes, stable_hash};
use serde_json::{Value, json};

use super::{
    Rewritten, Settings, class,
    find::{Found, is, name},
    notes, pod, rollout, secrets,
};
use crate::{
    install::manifest,
    launch::{
        Duties,
        in_place::add_pull_secrets,
        workload::{Ccm, items, pod_spec, service_account, template_path},
    },
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// The Role in `kube-system` without which a CCM on `k8s.io/cloud-provider` exits at its start.
const AUTHENTICATION_READER: &str = "extension-apiserver-authentication-reader";

/// The name with the class as its suffix. A name that would be too long for its kind ends in a hash instead.
pub(super) fn own_name(kind: &Value, name: &str, class: &ClassName) -> String {
    // A StatefulSet's name is part of a label's value, and a Service's is a DNS label.
    let limit = match kind.as_str() {
        Some("StatefulSet") => 52,
        Some("Service") => 63,
        _ => 240,
    };
    let whole = format!("{name}-{class}");
    if whole.len() <= limit {
        return whole;
    }
    let start: String = whole.chars().take(limit - 9).collect();
    format!("{}-{:08x}", start.trim_end_matches(['-', '.']), stable_hash(&whole) >> 32)
}

/// Sets a nested field, and creates any missing parent objects.
fn put(object: &mut Value, path: &[&str], value: Value) {
    json_patch::merge(object, &path.iter().rev().fold(value, |inner, key| json!({*key: inner})));
}

fn set_account(pod: &mut Value, account: &str) {
    put(pod, &["serviceAccountName"], account.into());
    pod.get_mut("serviceAccount").into_iter().for_each(|older_field| *older_field = account.into());
}

fn authentication_reader(mut binding: Value) -> Value {
    let role = json!({"kind": "Role", "name": AUTHENTICATION_READER});
    json_patch::merge(
        &mut binding,
        &json!({"kind": "RoleBinding", "metadata": {"namespace": "kube-system"}, "roleRef": role}),
    );
    binding
}

/// The CCM's duties according to the manifest's classes. `class` is used unless the manifest has a class of its name.
fn duties(ccm: &Ccm<'_>, original: &[Value], class: &Value) -> Result<Duties> {
    let given = original.iter().filter(|object| object["kind"] == "CloudClass");
    let objects: Vec<CloudClass> = serde_json::from_value(std::iter::once(class).chain(given).cloned().collect())?;
    let objects: BTreeMap<_, _> = objects.iter().map(|object| (&object.metadata.name, object)).collect();
    let classes = Classes::new(objects.into_values(), None);
    let mut duties = Duties::of(classes.get(name(class)).context("the class has no valid name")?, &classes, &ccm.line);
    // Whether the class may manage routes depends on the cluster, so the sidecar checks that before the CCM starts.
    duties.routes = ccm.line.route_range().map(drop).ok_or(NoRoutes::Disabled);
    Ok(duties)
}

/// Narrows a label selector that selects the CCM's pod to the pods of this class. Returns whether it did.
fn narrow(selector: Option<&mut Value>, ccm: &Ccm<'_>, class: &ClassName) -> bool {
    let selector = selector.filter(|it| pod::selects(&it["matchLabels"], &it["matchExpressions"], ccm));
    selector.map(|selector| put(selector, &["matchLabels", keys::CLASS], json!(class))).is_some()
}

/// The CCM's workload with its gateway, and each changed port as (old, new).
fn workload(
    found: &Found<'_>,
    duties: &Duties,
    settings: &Settings,
    account: &str,
) -> Result<(Value, Vec<(u16, u16)>)> {
    let (ccm, mut workload) = (&found.ccm, found.ccm.workload.clone());
    let template =
        template_path(ccm.workload).and_then(|path| workload.pointer_mut(path)).context("the workload has no pod")?;
    let moved = pod::inject(template, found, duties, settings)?;
    let pod = &mut template["spec"];
    set_account(pod, account);
    add_pull_secrets(pod, found.account, &settings.sidecar.pull_secrets);
    secrets::replace_in_pod(pod, found, &settings.choices.secrets)?;
    // Otherwise the pods of two classes would keep each other off a Node.
    let terms = pod.pointer_mut("/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution");
    for term in terms.and_then(Value::as_array_mut).into_iter().flatten() {
        narrow(term.get_mut("labelSelector"), ccm, &settings.class);
    }
    if ccm.is_on_host_network() {
        rollout::stop_before_starting(&mut workload);
    }
    if workload["kind"] != "Pod" {
        put(&mut workload, &["spec", "selector", "matchLabels", keys::CLASS], json!(settings.class));
    }
    Ok((workload, moved))
}

/// `earlier_class` is the class that an earlier run added, with the user's edits.
pub(super) fn rewrite(
    original: &[Value],
    found: &Found<'_>,
    earlier_class: Option<&Value>,
    settings: &Settings,
) -> Result<Rewritten> {
    let (ccm, class_name) = (&found.ccm, &settings.class);
    let own = |object: &Value| own_name(&object["kind"], name(object), class_name);
    let account = own_name(&json!("ServiceAccount"), ccm.service_account(), class_name);
    secrets::check_absent(original, &settings.choices.secrets)?;
    let class = class::new(found, settings, &account);
    let duties = duties(ccm, original, earlier_class.unwrap_or(&class))?.for_vendor(&found.vendor);
    let (workload, moved) = workload(found, &duties, settings, &account)?;

    let mut objects = original.to_vec();
    for (object, before) in objects.iter_mut().zip(original) {
        if found.is_workload(before) {
            *object = workload.clone();
        } else if is(before, RBAC, &["RoleBinding", "ClusterRoleBinding"]) {
            let role = &before["roleRef"];
            if let Some(role) = original
                .iter()
                .find(|it| it["apiVersion"] == RBAC && it["kind"] == role["kind"] && name(it) == role["name"])
            {
                object["roleRef"]["name"] = own(role).into();
            }
            let subjects = object.get_mut("subjects").and_then(Value::as_array_mut).into_iter().flatten();
            subjects.filter(|it| found.is_subject(it)).for_each(|subject| subject["name"] = account.as_str().into());
        } else if is(before, RBAC, &["Role", "ClusterRole"]) {
            secrets::replace_in_role(object, &settings.choices.secrets);
        } else if pod::is_service_of(before, found) {
            put(object, &["spec", "selector", keys::CLASS], json!(class_name));
            pod::update_target_ports(object, &moved);
        } else if is(before, "policy/v1", &["PodDisruptionBudget"]) {
            if !narrow(object.pointer_mut("/spec/selector"), ccm, class_name) {
                continue;
            }
        } else if !found.account.is_some_and(|it| std::ptr::eq(it, before)) {
            // The old ServiceAccount is no longer part of the manifest, and has lost its bindings.
            let shares_account =
                found.is_local(&before["metadata"]) && service_account(pod_spec(before)) == ccm.service_account();
            let pod = template_path(before).and_then(|path| object.pointer_mut(&format!("{path}/spec")));
            pod.filter(|_| shares_account).into_iter().for_each(|pod| set_account(pod, &account));
            continue;
        }
        object["metadata"]["name"] = own(before).into();
    }

    let bindings = || original.iter().filter(|it| items(&it["subjects"]).iter().any(|it| found.is_subject(it)));
    let is_bound = bindings().any(|it| it["kind"] == "ClusterRoleBinding");
    let mut added = Vec::new();
    added.extend(found.account.is_none().then(|| manifest::service_account(found.namespace, &account).0));
    if ccm.has_account_per_controller() || !is_bound {
        let binding = manifest::ccm_binding(class_name.as_str(), found.namespace, &account);
        let reads_authentication = bindings().any(|it| it["roleRef"]["name"] == AUTHENTICATION_READER);
        added.push(binding.clone());
        added.extend((!reads_authentication).then(|| authentication_reader(binding)));
    }
    added.extend(class::add_to(&mut objects, class));

    let mut notes = notes::of_renaming(&objects, found, settings, &account);
    notes.extend((!is_bound).then(|| {
        format!("{} has no ClusterRoleBinding, so {account} is bound to {}", ccm.service_account(), manifest::CCM_ROLE)
    }));
    notes.extend((duties.needs_names() && pod::takes_flags(found)).then(|| {
        "--controllers now disables the controllers whose duties the class delegates; if another class delegates \
         those duties to this one, add that class to the manifest"
            .into()
    }));
    notes.extend(notes::of_pod(original, found, &moved));
    Ok(Rewritten { objects, added, notes })
}
