//! Rewrites a vendor's manifest so that its CCM runs behind a gateway, and its objects have names unique to the class.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::PodSpec;
use metes_api::{CloudClass, keys};
use metes_policy::{Classes, routes::NoRoutes};
use serde_json::{Value, json};

use super::{Settings, pod, rollout};
use crate::{
    install::manifest::{self, CCM_ROLE, binding},
    launch::{
        Duties,
        presets::{self, Vendor},
        workload::{Ccm, ccms, items, template_path, texts},
    },
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// The Role in `kube-system` without which a CCM on `k8s.io/cloud-provider` exits at its start.
const AUTHENTICATION_READER: &str = "extension-apiserver-authentication-reader";

pub(super) struct Rewritten {
    /// The manifest's objects, in their order.
    pub(super) objects: Vec<Value>,
    pub(super) added: Vec<Value>,
    pub(super) notes: Vec<String>,
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn is(object: &Value, api_version: &str, kinds: &[&str]) -> bool {
    object["apiVersion"] == api_version && kinds.iter().any(|kind| object["kind"] == *kind)
}

fn only_ccm(objects: &[Value]) -> Result<Ccm<'_>> {
    ensure!(!objects.is_empty(), "the manifest is empty; pass the vendor's manifest with -f");
    let mut found = ccms(objects);
    ensure!(
        found.len() < 2,
        "the manifest has several CCMs ({}); split it, and inject each CCM with its own class",
        metes_policy::list(found.iter().map(Ccm::label))
    );
    let ccm = found.pop().context(
        "the manifest has no CCM: no container has --cloud-provider, or cloud-controller in its image or command",
    )?;
    let is_secret = |mount: &Value| {
        let mut volumes = items(&ccm.pod()["volumes"]).iter().filter(|volume| volume["name"] == mount["name"]);
        volumes.any(|volume| volume.get("secret").or(volume.get("projected")).is_some())
    };
    let from_secret = |path: &str| {
        let mut mounts = items(&ccm.container()["volumeMounts"]).iter().filter(|mount| is_secret(mount));
        mounts.any(|mount| mount["mountPath"].as_str().is_some_and(|folder| path.starts_with(folder)))
    };
    ensure!(
        !ccm.line.get("kubeconfig").is_some_and(from_secret),
        "{} reads its --kubeconfig from a Secret, so it may serve another cluster; if the CCM manages the cluster \
         that it runs in, remove --kubeconfig",
        ccm.label()
    );
    ensure!(
        ccm.pod().get("hostNetwork").is_none_or(|it| it.is_boolean() || it.is_null()),
        "{}: hostNetwork must be true or false, without quotes",
        ccm.label()
    );
    ensure!(
        ccm.line.shell_script().is_none(),
        "{} starts its CCM through a shell script, which metes cannot edit; move the CCM's command line to args",
        ccm.label()
    );
    // Check the types of the fields that are edited later.
    let skeleton =
        ["containers", "initContainers", "volumes"].map(|list| (list.to_owned(), names_only(&ccm.pod()[list])));
    serde_json::from_value::<PodSpec>(Value::Object(skeleton.into_iter().collect()))
        .with_context(|| format!("{}: the pod spec is not valid", ccm.label()))?;
    Ok(ccm)
}

fn names_only(list: &Value) -> Value {
    let name_only = |item: &Value| if item.is_object() { json!({"name": item["name"]}) } else { item.clone() };
    list.as_array().map_or_else(|| list.clone(), |items| items.iter().map(name_only).collect())
}

/// Sets a nested field, and creates any missing parent objects.
fn put(object: &mut Value, path: &[&str], value: Value) {
    json_patch::merge(object, &path.iter().rev().fold(value, |inner, key| json!({*key: inner})));
}

fn authentication_reader(name: &str, subject: Value) -> Value {
    let mut binding = binding(name, AUTHENTICATION_READER, subject);
    let local = json!({"kind": "RoleBinding", "metadata": {"namespace": "kube-system"}, "roleRef": {"kind": "Role"}});
    json_patch::merge(&mut binding, &local);
    binding
}

fn class(ccm: &Ccm<'_>, vendor: &Vendor, settings: &Settings, identity: &str) -> Value {
    let mut spec = ccm.class_spec(vendor, &settings.provider_ids, identity);
    if settings.default {
        spec["services"] = json!({"default": true});
    }
    manifest::class(settings.class.as_str(), spec)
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

/// `earlier_class` is the class that an earlier run added, with the user's edits.
pub(super) fn rewrite(original: &[Value], earlier_class: Option<&Value>, settings: &Settings) -> Result<Rewritten> {
    let ccm = only_ccm(original)?;
    let vendor =
        settings.provider.as_deref().map_or_else(|| ccm.vendor(), |provider| presets::preset(provider).map(Some))?;
    let vendor = vendor.with_context(|| format!("cannot tell the vendor of {}; pass --provider", ccm.label()))?;
    let namespace = ccm.namespace().or(settings.namespace.as_deref());
    let namespace = namespace.with_context(|| {
        format!("{} has no namespace, and the CCM's identity depends on it; pass --namespace", ccm.label())
    })?;
    let own = |name: &str| format!("{name}-{}", settings.class);
    let (old_account, account) = (ccm.service_account(), own(ccm.service_account()));
    let identity = format!("system:serviceaccount:{namespace}:{account}");
    let is_local = |holder: &Value| holder["namespace"].as_str().is_none_or(|other| other == namespace);
    let is_account = |object: &Value| {
        is(object, "v1", &["ServiceAccount"]) && name(object) == old_account && is_local(&object["metadata"])
    };
    let account_object = original.iter().find(|object| is_account(object));

    let mut workload = ccm.workload.clone();
    let template =
        template_path(ccm.workload).and_then(|path| workload.pointer_mut(path)).context("the workload has no pod")?;
    let pod_labels = template["metadata"]["labels"].clone();
    let class = class(&ccm, &vendor, settings, &identity);
    let duties = duties(&ccm, original, earlier_class.unwrap_or(&class))?;
    let moved = pod::inject(&mut template["spec"], &ccm, &vendor, &duties, settings, &account)?;
    pod::add_pull_secrets(&mut template["spec"], account_object, &settings.image_pull_secrets);
    put(template, &["metadata", "labels", keys::CLASS], json!(settings.class));
    if ccm.is_on_host_network() {
        rollout::stop_before_starting(&mut workload);
    }
    if workload["kind"] != "Pod" {
        put(&mut workload, &["spec", "selector", "matchLabels", keys::CLASS], json!(settings.class));
    }
    let selects_pod = |selector: &Value| {
        let labels = selector.as_object().filter(|labels| !labels.is_empty());
        labels.is_some_and(|labels| labels.iter().all(|(key, value)| pod_labels[key] == *value))
    };

    let (mut is_bound, mut reads_authentication, mut has_class) = (false, false, false);
    let (mut objects, mut shared) = (original.to_vec(), Vec::new());
    for (object, before) in objects.iter_mut().zip(original) {
        if std::ptr::eq(before, ccm.workload) {
            *object = workload.clone();
        } else if is_account(before) {
            object.pointer_mut("/automountServiceAccountToken").into_iter().for_each(|mounts| *mounts = true.into());
        } else if is(before, RBAC, &["RoleBinding", "ClusterRoleBinding"]) {
            let role = &before["roleRef"];
            if let Some(role) = original.iter().find(|it| {
                it["apiVersion"] == RBAC && it["kind"] == role["kind"] && it["metadata"]["name"] == role["name"]
            }) {
                object["roleRef"]["name"] = own(name(role)).into();
            }
            for subject in object["subjects"].as_array_mut().into_iter().flatten() {
                if subject["kind"] == "ServiceAccount" && subject["name"] == old_account && is_local(subject) {
                    subject["name"] = account.as_str().into();
                    is_bound |= before["kind"] == "ClusterRoleBinding";
                    reads_authentication |= role["name"] == AUTHENTICATION_READER;
                }
            }
            object.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| before.get(key).is_some()));
        } else if is(before, "v1", &["Service"]) && selects_pod(&before["spec"]["selector"]) {
            put(object, &["spec", "selector", keys::CLASS], json!(settings.class));
            for index in 0..items(&before["spec"]["ports"]).len() {
                pod::update_port(object.pointer_mut(&format!("/spec/ports/{index}/targetPort")), &moved);
            }
        } else if is(before, "policy/v1", &["PodDisruptionBudget"])
            && selects_pod(&before["spec"]["selector"]["matchLabels"])
        {
            put(object, &["spec", "selector", "matchLabels", keys::CLASS], json!(settings.class));
        } else if before["kind"] == "CloudClass" && name(before) == settings.class.as_str() {
            has_class = true;
            let mut identities = texts(&before["spec"]["controller"]["identities"]);
            identities.extend((!identities.contains(&identity)).then(|| identity.clone()));
            put(object, &["spec", "controller", "identities"], identities.into());
            continue;
        } else if !is(before, RBAC, &["Role", "ClusterRole"]) {
            if is(before, "v1", &["ConfigMap", "Secret"]) {
                shared.push(format!("{}/{}", before["kind"].as_str().unwrap_or_default().to_lowercase(), name(before)));
            }
            continue;
        }
        object["metadata"]["name"] = own(name(before)).into();
    }

    let (service_account, subject) = manifest::service_account(namespace, &account);
    let mut added = if account_object.is_some() { Vec::new() } else { vec![service_account] };
    // With --use-service-account-credentials, each controller had its own permissions. Behind a gateway, the CCM's
    // ServiceAccount needs them all.
    if ccm.has_account_per_controller() || !is_bound {
        let name = format!("{CCM_ROLE}:{}", settings.class);
        added.push(binding(&name, CCM_ROLE, subject.clone()));
        added.extend((!reads_authentication).then(|| authentication_reader(&name, subject)));
    }
    added.extend((!has_class).then_some(class));

    let notes = [
        Some(format!(
            "the workload is renamed to {}; delete {} if it is running",
            own(name(ccm.workload)),
            ccm.label()
        )),
        (!settings.default && !has_class).then(|| {
            "the CCM will serve only Services that ask for its class; add --default to serve the others too".into()
        }),
        (!shared.is_empty()).then(|| {
            format!("a second class would share these objects, which keep their names: {}", metes_policy::list(&shared))
        }),
        (!is_bound).then(|| format!("{old_account} has no ClusterRoleBinding, so {account} is bound to {CCM_ROLE}")),
        ccm.line.get("kubeconfig").map(|path| format!("the CCM now uses the pod's ServiceAccount instead of {path}")),
        (ccm.line.get("cloud-provider").filter(|flag| *flag != vendor.provider && *flag != "external"))
            .map(|flag| format!("the class is for {}, but the manifest has --cloud-provider={flag}", vendor.provider)),
        duties.needs_names().then(|| {
            "--controllers now disables the controllers whose duties the class delegates; if another class delegates \
             those duties to this one, add that class to the manifest"
                .into()
        }),
        ccm.workload["spec"]["replicas"]
            .as_u64()
            .filter(|count| *count > 1 && ccm.is_on_host_network())
            .map(|count| format!("the pods have host ports, so the {count} replicas need {count} eligible Nodes")),
        presets::wildcard_note(&settings.provider_ids),
        vendor.caution.clone(),
    ];
    Ok(Rewritten { objects, added, notes: notes.into_iter().flatten().collect() })
}
