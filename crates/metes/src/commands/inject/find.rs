//! Finds the one CCM in a manifest, or says why the manifest cannot be injected.

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::PodSpec;
use metes_policy::list;
use serde_json::{Value, json};

use super::Choices;
use crate::launch::{
    presets::{self, Vendor},
    recognize::has_scoping_flag,
    workload::{Ccm, ccms_named, items, pod_spec},
};

/// Kinds with which a GitOps tool installs a chart or a manifest, each with the way to patch that tool's output.
const WRAPPERS: [(&str, Option<&str>); 7] = [
    ("HelmRelease", Some("the HelmRelease's postRenderers")),
    ("Kustomization", Some("the Kustomization's patches")),
    ("Application", Some("a kustomization that the Application points to")),
    ("ApplicationSet", Some("a kustomization that the ApplicationSet points to")),
    ("HelmChart", None),
    ("HelmChartProxy", None),
    ("ClusterResourceSet", None),
];

pub(super) struct Found<'a> {
    pub(super) ccm: Ccm<'a>,
    pub(super) vendor: Vendor,
    pub(super) namespace: &'a str,
    /// The CCM's ServiceAccount, if the manifest has it.
    pub(super) account: Option<&'a Value>,
}

pub(super) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn is(object: &Value, api_version: &str, kinds: &[&str]) -> bool {
    object["apiVersion"] == api_version && kinds.iter().any(|kind| object["kind"] == *kind)
}

fn is_in(holder: &Value, namespace: &str) -> bool {
    holder["namespace"].as_str().is_none_or(|other| other == namespace)
}

impl Found<'_> {
    /// Whether `holder`, an object's metadata or a binding's subject, is in the CCM's namespace.
    pub(super) fn is_local(&self, holder: &Value) -> bool {
        is_in(holder, self.namespace)
    }

    pub(super) fn user(&self, account: &str) -> String {
        format!("system:serviceaccount:{}:{account}", self.namespace)
    }

    pub(super) fn is_workload(&self, object: &Value) -> bool {
        std::ptr::eq(object, self.ccm.workload)
    }

    /// Whether a binding's subject is the CCM's ServiceAccount.
    pub(super) fn is_subject(&self, subject: &Value) -> bool {
        subject["kind"] == "ServiceAccount" && subject["name"] == self.ccm.service_account() && self.is_local(subject)
    }
}

fn why_no_ccm(objects: &[Value], choices: &Choices) -> String {
    let wrapper = objects.iter().find_map(|it| Some((it, WRAPPERS.iter().find(|(kind, _)| it["kind"] == *kind)?)));
    if let Some((object, (kind, place))) = wrapper {
        let older = place.map_or(
            "install the output of `metes inject --in-place` in place of the vendor's manifest".into(),
            |place| {
                format!(
                    "render the vendor's manifest, and add the output of `metes inject --in-place -o patch` to {place}"
                )
            },
        );
        return format!(
            "the {kind} {} only refers to the CCM's manifest. Leave the {kind} as it is, and apply the class that \
             `metes init --in-place` prints. Before Kubernetes 1.36, {older}",
            name(object)
        );
    }
    let is_outdated = |it: &&Value| {
        it["spec"]["template"]["spec"]["containers"].is_array()
            && it["apiVersion"].as_str().is_some_and(|it| it.contains("beta"))
    };
    if let Some(object) = objects.iter().find(is_outdated) {
        return format!(
            "the workload {} has an apiVersion that Kubernetes no longer serves; change it to apps/v1",
            name(object)
        );
    }
    if choices.workload.is_some() || choices.container.is_some() {
        let containers = |it: &'_ Value| {
            let names = items(&pod_spec(it)["containers"]).iter().filter_map(|container| container["name"].as_str());
            names.map(|container| format!("--workload {} --container {container}", name(it))).collect::<Vec<_>>()
        };
        let all: Vec<_> = objects.iter().flat_map(containers).collect();
        let all = if all.is_empty() { "no workload".into() } else { list(all) };
        return format!("--workload and --container do not select a container; the manifest has {all}");
    }
    "the manifest has no CCM: no container has --cloud-provider, or cloud-controller in its image or command. If this \
     is the vendor's whole manifest, name the CCM with --workload and --container"
        .into()
}

fn only_ccm<'a>(objects: &'a [Value], choices: &Choices) -> Result<Ccm<'a>> {
    ensure!(!objects.is_empty(), "the manifest is empty; pass the vendor's manifest with -f");
    let is_chosen = |workload: &Value| choices.workload.as_deref().is_none_or(|chosen| chosen == name(workload));
    let chosen = objects.iter().filter(|it| choices.workload.is_some() && is_chosen(it));
    let containers: Vec<_> = chosen.flat_map(|it| items(&pod_spec(it)["containers"])).collect();
    let only_container = containers.first().filter(|_| containers.len() == 1).and_then(|it| it["name"].as_str());
    let mut found = ccms_named(objects, |_| choices.container.as_deref().or(only_container));
    found.retain(|ccm| is_chosen(ccm.workload));
    ensure!(
        found.len() < 2,
        "the manifest has several CCMs ({}); choose one with --workload or --container, and give each its own class",
        list(found.iter().map(|ccm| format!("{}, container {}", ccm.label(), ccm.container()["name"])))
    );
    found.pop().with_context(|| why_no_ccm(objects, choices))
}

/// Only the fields that are edited later, so that a mistake elsewhere in the pod is left to the API server.
fn edited_fields(pod: &Value) -> Value {
    fn each(list: &Value, reduce: impl Fn(&Value) -> Value) -> Value {
        let reduced = |item: &Value| if item.is_object() { reduce(item) } else { item.clone() };
        list.as_array().map_or_else(|| list.clone(), |items| items.iter().map(reduced).collect())
    }
    let names = |list: &Value| each(list, |item| json!({"name": item["name"]}));
    let mounts = |list: &Value| each(list, |item| json!({"name": item["name"], "mountPath": item["mountPath"]}));
    let container =
        |it: &Value| json!({"name": it["name"], "env": names(&it["env"]), "volumeMounts": mounts(&it["volumeMounts"])});
    json!({
        "containers": each(&pod["containers"], container),
        "initContainers": each(&pod["initContainers"], container),
        "volumes": names(&pod["volumes"]),
    })
}

pub(super) fn check(ccm: &Ccm<'_>) -> Result<()> {
    let (label, pod) = (ccm.label(), ccm.pod());
    if ccm.is_static() || (ccm.workload["kind"] == "Pod" && pod.get("serviceAccountName").is_none()) {
        bail!(
            "{label} names no ServiceAccount, so it is probably a static pod, whose gateway would have no identity. \
             Give that CCM a class of type Direct, as `metes init` proposes, or start it with `metes run`"
        );
    }
    ensure!(
        ccm.container()["image"].is_string(),
        "{label} has a container without an image, so the file is probably a patch; inject the output of `kubectl \
         kustomize` instead"
    );
    ensure!(
        ccm.sidecar().is_none() && !has_scoping_flag(ccm.container()),
        "{label} already has a gateway; start from the vendor's original manifest"
    );
    ensure!(
        pod.get("hostNetwork").is_none_or(|it| it.is_boolean() || it.is_null()),
        "{label}: hostNetwork must be true or false, without quotes"
    );
    serde_json::from_value::<PodSpec>(edited_fields(pod))
        .with_context(|| format!("{label}: the pod spec is not valid"))?;
    Ok(())
}

pub(super) fn find<'a>(objects: &'a [Value], choices: &'a Choices) -> Result<Found<'a>> {
    let ccm = only_ccm(objects, choices)?;
    check(&ccm)?;
    let vendor = choices.provider.as_deref().map_or_else(|| ccm.vendor(), |name| presets::preset(name).map(Some))?;
    let vendor = vendor.with_context(|| format!("cannot tell the vendor of {}; pass --provider", ccm.label()))?;
    let namespace = ccm.workload["metadata"]["namespace"].as_str().or(choices.namespace.as_deref());
    let namespace = namespace.with_context(|| {
        format!("{} has no namespace, and the CCM's identity depends on it; pass --namespace", ccm.label())
    })?;
    let account = objects.iter().find(|it| {
        is(it, "v1", &["ServiceAccount"]) && name(it) == ccm.service_account() && is_in(&it["metadata"], namespace)
    });
    Ok(Found { ccm, vendor, namespace, account })
}
