//! Finds CCMs among workloads, in a manifest or in a cluster.

use anyhow::Result;
use metes_api::{AddOn, Switch, keys};
use metes_controller::PodRole;
use metes_policy::{Class, Classes};
use serde_json::Value;

pub(crate) use super::recognize::{SIDECAR, items, texts};
use super::{
    CommandLine, Invocation,
    presets::{self, Vendor},
    recognize::{is_ccm, role},
};

pub(crate) struct Ccm<'a> {
    pub(crate) workload: &'a Value,
    pub(crate) index: usize,
    /// The command line of the container's [`invocation`], or the flags in its shell script.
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

/// Whether the name of the container's image has `part` in it.
pub(crate) fn runs_image(container: &Value, part: &str) -> bool {
    container["image"].as_str().is_some_and(|name| name.contains(part))
}

/// Whether the image of one of the workload's containers has `part` in its name.
pub(crate) fn has_image(workload: &Value, part: &str) -> bool {
    items(&pod_spec(workload)["containers"]).iter().any(|it| runs_image(it, part))
}

/// The workload as the commands name it: `KIND/NAMESPACE/NAME`.
pub(crate) fn label(workload: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
    let (kind, name) = (text(&workload["kind"]), text(&workload["metadata"]["name"]));
    format!("{kind}/{}/{name}", workload["metadata"]["namespace"].as_str().unwrap_or("-"))
}

/// The entry of a class's `addOns` for a workload in a cluster.
pub(crate) fn as_add_on(workload: &Value) -> Option<AddOn> {
    let [namespace, name] = ["namespace", "name"].map(|field| workload["metadata"][field].as_str());
    Some(AddOn::new(serde_json::from_value(workload["kind"].clone()).ok()?, namespace?, name?))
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

/// The CCMs among `objects`. `named` gives the name of a workload's CCM container, where the user has said which it is.
pub(crate) fn ccms_named<'a, 'n>(objects: &'a [Value], named: impl Fn(&Value) -> Option<&'n str>) -> Vec<Ccm<'a>> {
    let mut found = Vec::new();
    for workload in objects {
        let containers = items(&pod_spec(workload)["containers"]).iter().enumerate();
        for (index, container) in containers.filter(|(_, container)| is_ccm(container, named(workload))) {
            let line = invocation(container).line;
            let is_script = line.shell_script().is_some();
            let line = if is_script { CommandLine::of_text(&line.0.join(" ")) } else { line };
            found.push(Ccm { workload, index, line });
        }
    }
    found
}

/// The CCMs among a cluster's workloads. A class may say which container of its pods is the CCM.
pub(crate) fn ccms<'a>(workloads: &'a [Value], classes: &Classes) -> Vec<Ccm<'a>> {
    ccms_named(workloads, |workload| {
        let class = classes.iter().find(|class| class.identities.contains(&user(workload)))?;
        class.spec.controller.container.as_deref()
    })
}

pub(crate) fn service_account(pod: &Value) -> &str {
    pod["serviceAccountName"].as_str().or(pod["serviceAccount"].as_str()).unwrap_or("default")
}

/// The API user of a workload's pods.
pub(crate) fn user(workload: &Value) -> String {
    let namespace = workload["metadata"]["namespace"].as_str().unwrap_or_default();
    format!("system:serviceaccount:{namespace}:{}", service_account(pod_spec(workload)))
}

impl Ccm<'_> {
    pub(crate) fn pod(&self) -> &Value {
        pod_spec(self.workload)
    }

    pub(crate) fn container(&self) -> &Value {
        &self.pod()["containers"][self.index]
    }

    pub(crate) fn label(&self) -> String {
        label(self.workload)
    }

    /// The command that replaces the workload's pods. `None` for a pod that no workload would create again.
    pub(crate) fn restart_command(&self) -> Option<String> {
        let kind = self.workload["kind"].as_str().filter(|kind| *kind != "Pod")?.to_lowercase();
        let name = self.workload["metadata"]["name"].as_str()?;
        Some(format!("kubectl rollout restart {kind}/{name} --namespace {}", self.namespace()?))
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.workload["metadata"]["namespace"].as_str()
    }

    pub(crate) fn service_account(&self) -> &str {
        service_account(self.pod())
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

    /// The user as which the CCM would delete Nodes without a gateway, if that is not its own ServiceAccount.
    pub(crate) fn identity_for_nodes(&self) -> Option<String> {
        self.has_account_per_controller().then(|| keys::SHARED_IDENTITIES[1].into())
    }

    /// The spec of a class for this CCM. Routes are enabled if the CCM manages routes.
    pub(crate) fn class_spec(&self, vendor: &Vendor, provider_ids: &[String], identity: &str) -> Value {
        let mut spec = vendor.class_spec(provider_ids);
        spec["controller"]["identities"] = vec![identity].into();
        if ccms_named(std::slice::from_ref(self.workload), |_| None).iter().map(|it| it.index).ne([self.index]) {
            spec["controller"]["container"] = self.container()["name"].clone();
        }
        if let Some(range) = self.line.route_range() {
            spec["controller"]["routes"] = "Enabled".into();
            if !range.contains('$') {
                spec["controller"]["routeCIDRs"] = range.split(',').map(str::trim).collect();
            }
        }
        spec
    }

    /// The class that lists one of the CCM's identities.
    pub(crate) fn class_in<'a>(&self, classes: &'a Classes) -> Option<&'a Class> {
        let users = self.identities();
        let lists =
            |class: &Class, users: &[String]| users.iter().any(|it| class.spec.controller.identities.contains(it));
        // Every vendor's CCM has the same further identities, so those do not link this CCM to another vendor's class.
        let provider = self.vendor().ok().flatten().map(|vendor| vendor.provider);
        let fits =
            |class: &&Class| class.spec.controller.provider.is_none() || class.spec.controller.provider == provider;
        // A renamed class still lists the identity that it has left to its successor.
        let holder = classes.iter().find(|it| it.identities.contains(&users[0]));
        holder
            .or_else(|| classes.iter().find(|it| lists(it, &users[..1])))
            .or_else(|| classes.iter().filter(fits).find(|it| lists(it, &users)))
    }

    pub(crate) fn sidecar(&self) -> Option<&Value> {
        items(&self.pod()["initContainers"]).iter().find(|container| container["name"] == SIDECAR)
    }

    /// Whether a shell script starts the CCM, so that its flags cannot be edited.
    pub(crate) fn is_behind_shell(&self) -> bool {
        invocation(self.container()).line.shell_script().is_some()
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

    /// Whether the CCM's in-cluster configuration leads to a gateway, by its manifest or at admission.
    pub(crate) fn is_redirected(&self, classes: &Classes) -> bool {
        if let Some(sidecar) = self.sidecar() {
            return invocation(sidecar).line.get("in-cluster-port").is_some();
        }
        self.class_in(classes).map(|class| &class.spec.controller).is_some_and(|controller| {
            controller.injection == Switch::Enabled
                && role(self.pod(), controller.container.as_deref()) == PodRole::Injectable
        })
    }

    /// The user names with which the CCM writes to Nodes and Services. A static pod's own name is in a kubeconfig on
    /// its host, so it is guessed from the vendor.
    pub(crate) fn identities(&self) -> Vec<String> {
        let own = match self.is_static().then(|| self.vendor()) {
            Some(Ok(Some(vendor))) => vendor.identity,
            _ => user(self.workload),
        };
        let of_controller = |name| format!("system:serviceaccount:kube-system:{name}-controller");
        let others = [keys::SHARED_IDENTITIES[1].into(), of_controller("service"), of_controller("route")];
        let shares = self.has_account_per_controller() && !self.is_scoped();
        std::iter::once(own).chain(others.into_iter().filter(|_| shares)).collect()
    }

    pub(crate) fn vendor(&self) -> Result<Option<Vendor>> {
        match self.line.provider().filter(|name| !name.contains('$')) {
            Some(provider) => presets::preset(provider).map(Some),
            None => presets::by_image(self.container()["image"].as_str().unwrap_or_default()),
        }
    }
}
