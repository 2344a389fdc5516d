//! Finds CCMs among workloads, in a manifest or in a cluster.

use anyhow::Result;
use metes_api::keys;
use metes_policy::{Class, Classes};
use serde_json::Value;

use super::{
    CommandLine, Invocation,
    presets::{self, Vendor},
};

/// The name of the gateway's container, and of the volume that it shares with the CCM.
pub(crate) const SIDECAR: &str = "metes-gateway";

pub(crate) struct Ccm<'a> {
    pub(crate) workload: &'a Value,
    pub(crate) index: usize,
    /// The command line of the container's [`invocation`].
    pub(crate) line: CommandLine,
}

/// The JSON pointer to the pod's template, in the kinds that have one.
pub(crate) fn template_path(object: &Value) -> Option<&'static str> {
    match (object["apiVersion"].as_str()?, object["kind"].as_str()?) {
        ("apps/v1", "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet") => Some("/spec/template"),
        ("v1", "Pod") => Some(""),
        _ => None,
    }
}

pub(crate) fn pod_spec(object: &Value) -> &Value {
    template_path(object).and_then(|path| object.pointer(path)).map_or(&Value::Null, |template| &template["spec"])
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn texts(list: &Value) -> Vec<String> {
    items(list).iter().map(|item| item.as_str().map_or_else(|| item.to_string(), Into::into)).collect()
}

/// A container's command line, with `$(NAME)` expanded, and its environment. An empty first word stands for the image's
/// entrypoint.
pub(crate) fn invocation(container: &Value) -> Invocation {
    let variable = |it: &Value| Some((it["name"].as_str()?.to_owned(), it["value"].as_str()?.to_owned()));
    let environment: Vec<_> = items(&container["env"]).iter().filter_map(variable).collect();
    let expand =
        |word: String| environment.iter().fold(word, |word, (name, value)| word.replace(&format!("$({name})"), value));
    let words = texts(&container["command"]).into_iter().chain(texts(&container["args"])).map(expand);
    Invocation { line: CommandLine(std::iter::once(String::new()).chain(words).collect()), environment }
}

fn is_ccm(container: &Value) -> bool {
    let line = invocation(container).line;
    let image = container["image"].as_str().unwrap_or_default();
    let program = line.0.iter().find(|word| !word.is_empty() && !word.starts_with('-')).map_or("", String::as_str);
    let has =
        |word: &str| [image.rsplit('/').next().unwrap_or_default(), program].iter().any(|text| text.contains(word));
    let has_provider = line.provider().is_some();
    let is_other =
        ["node-manager", "kube-controller-manager", "kube-apiserver", "autoscaler", "csi"].into_iter().any(has);
    !is_other && (has_provider || has("cloud-controller") || has("-ccm") || has("cloud-provider-"))
}

pub(crate) fn ccms(objects: &[Value]) -> Vec<Ccm<'_>> {
    let mut found = Vec::new();
    for workload in objects {
        let containers = items(&pod_spec(workload)["containers"]).iter().enumerate();
        for (index, container) in containers.filter(|(_, container)| is_ccm(container)) {
            found.push(Ccm { workload, index, line: invocation(container).line });
        }
    }
    found
}

impl Ccm<'_> {
    pub(crate) fn pod(&self) -> &Value {
        pod_spec(self.workload)
    }

    pub(crate) fn container(&self) -> &Value {
        &self.pod()["containers"][self.index]
    }

    pub(crate) fn label(&self) -> String {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
        let (kind, name) = (text(&self.workload["kind"]), text(&self.workload["metadata"]["name"]));
        format!("{kind}/{}/{name}", self.namespace().unwrap_or("-"))
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.workload["metadata"]["namespace"].as_str()
    }

    pub(crate) fn service_account(&self) -> &str {
        self.pod()["serviceAccountName"].as_str().or(self.pod()["serviceAccount"].as_str()).unwrap_or("default")
    }

    pub(crate) fn is_on_host_network(&self) -> bool {
        self.pod()["hostNetwork"] == true
    }

    /// Whether the workload is the mirror of a static pod. Such a pod has no ServiceAccount, and cannot be injected.
    pub(crate) fn is_static(&self) -> bool {
        self.workload["metadata"]["annotations"].get("kubernetes.io/config.mirror").is_some()
    }

    pub(crate) fn has_account_per_controller(&self) -> bool {
        self.line.is_on("use-service-account-credentials")
    }

    /// The spec of a class for this CCM. Routes are enabled if the CCM manages routes.
    pub(crate) fn class_spec(&self, vendor: &Vendor, provider_ids: &[String], identity: &str) -> Value {
        let mut spec = vendor.class_spec(provider_ids);
        spec["controller"]["identities"] = vec![identity].into();
        if let Some(range) = self.line.route_range() {
            spec["controller"]["routes"] = "Enabled".into();
            if !range.contains("$(") {
                spec["controller"]["routeCIDRs"] = range.split(',').map(str::trim).collect();
            }
        }
        spec
    }

    /// The class that lists one of the CCM's identities.
    pub(crate) fn class_in<'a>(&self, classes: &'a Classes) -> Option<&'a Class> {
        let own = self.identities();
        classes.iter().find(|class| own.iter().any(|user| class.spec.controller.identities.contains(user)))
    }

    pub(crate) fn sidecar(&self) -> Option<&Value> {
        items(&self.pod()["initContainers"]).iter().find(|container| container["name"] == SIDECAR)
    }

    /// Whether the container starts the CCM through `metes run`, which makes the edits that the CCM needs by itself.
    pub(crate) fn is_supervised(&self) -> bool {
        let wrapper = self.line.wrapper();
        wrapper.get("class").is_some() || wrapper.is_on("hybrid-cloud")
    }

    /// Whether the CCM is shown only its class's objects: by a sidecar, by `metes run`, or by metes' runtime.
    pub(crate) fn is_scoped(&self) -> bool {
        self.sidecar().is_some() || self.is_supervised() || self.line.get("class").is_some()
    }

    /// The user names with which the CCM writes to Nodes and Services. A static pod's own name is in a kubeconfig on
    /// its host, so it is guessed from the vendor.
    pub(crate) fn identities(&self) -> Vec<String> {
        let own = match self.is_static().then(|| self.vendor()) {
            Some(Ok(Some(vendor))) => vendor.identity,
            _ => format!("system:serviceaccount:{}:{}", self.namespace().unwrap_or_default(), self.service_account()),
        };
        let of_controller = |name| format!("system:serviceaccount:kube-system:{name}-controller");
        let others = [keys::SHARED_IDENTITIES[1].into(), of_controller("service"), of_controller("route")];
        let shares = self.has_account_per_controller() && !self.is_scoped();
        std::iter::once(own).chain(others.into_iter().filter(|_| shares)).collect()
    }

    pub(crate) fn vendor(&self) -> Result<Option<Vendor>> {
        match self.line.provider().filter(|name| !name.contains("$(")) {
            Some(provider) => presets::preset(provider).map(Some),
            None => presets::by_image(self.container()["image"].as_str().unwrap_or_default()),
        }
    }
}
