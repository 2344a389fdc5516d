//! Adds the gateway to a pod in a manifest. `admission.rs` makes the same change at admission.

use metes_api::{ClassName, keys};
use serde_json::{Value, json};

use super::{
    presets::{Setting, Vendor},
    recognize::{is_scripted, spaced, words},
    sidecar::{self, ADDRESS_VARIABLES, PodFacts, Sidecar},
    workload::{Ccm, items},
};
use crate::install::deployment::api_server_variables;

pub(super) const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];
pub(super) const PROBE_KINDS: [&str; 2] = ["httpGet", "tcpSocket"];

/// Appends to a list that may be absent.
pub(crate) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

/// Replaces the last item whose field `key` is the same as `item`'s, or else appends `item`.
pub(crate) fn put_by(key: &str, list: &mut Value, item: Value) {
    match list.as_array_mut().and_then(|all| all.iter_mut().rfind(|it| it[key] == item[key])) {
        Some(present) => *present = item,
        None => push(list, item),
    }
}

struct Known {
    first_port: u16,
    command: String,
    is_on_host_network: bool,
}

impl PodFacts for Known {
    fn port(&self, offset: u16) -> Value {
        (self.first_port + offset).into()
    }

    fn text_with_port(&self, prefix: &str, offset: u16) -> Value {
        format!("{prefix}{}", self.port(offset)).into()
    }

    fn text_with_command(&self, prefix: &str) -> Value {
        format!("{prefix}{}", self.command).into()
    }

    fn by_network(&self, on_host: Value, otherwise: Value) -> Value {
        if self.is_on_host_network { on_host } else { otherwise }
    }
}

/// The default of the vendor's `--secure-port`. `None` if the CCM may not know that flag.
pub(super) fn default_secure_port(vendor: Option<&Vendor>) -> Option<u16> {
    let servers = &vendor.filter(|vendor| !vendor.is_guess)?.servers;
    servers.iter().find(|server| server.setting == Setting::Flag("secure-port".into()))?.port
}

/// The CCM's secure port, if another CCM on the host could have the same one, and an added flag can move it.
pub(crate) fn movable_port(ccm: &Ccm<'_>, vendor: Option<&Vendor>) -> Option<u16> {
    let container = ccm.container();
    let port = match spaced(container).rsplit_once(" --secure-port ") {
        Some((_, rest)) => rest.split(' ').next()?.parse().ok(),
        None => default_secure_port(vendor),
    };
    // Arguments that are added to an empty command line would replace those of the image.
    port.filter(|port| *port > 0 && ccm.is_on_host_network() && !is_scripted(container) && !words(container).is_empty())
}

/// Updates the container's ports and probes. Each of `moves` is an old port and its replacement.
pub(crate) fn update_ports(container: &mut Value, moves: &[(u16, u16)]) {
    let mut places = vec![];
    for index in 0..items(&container["ports"]).len() {
        places.extend(["containerPort", "hostPort"].map(|field| format!("/ports/{index}/{field}")));
    }
    for probe in PROBES {
        places.extend(PROBE_KINDS.map(|kind| format!("/{probe}/{kind}/port")));
    }
    places.iter().for_each(|place| update_port(container.pointer_mut(place), moves));
}

pub(crate) fn update_port(port: Option<&mut Value>, moves: &[(u16, u16)]) {
    if let Some(port) = port
        && let Some((_, new)) = moves.iter().find(|(old, _)| *port == *old)
    {
        *port = (*new).into();
    }
}

/// Gives the CCM's secure port the first port of the block. Returns the old port and the new one, if it has moved.
pub(crate) fn move_secure_port(
    template: &mut Value,
    ccm: &Ccm<'_>,
    vendor: Option<&Vendor>,
    first_port: u16,
) -> Option<(u16, u16)> {
    let (moved, container) = ((movable_port(ccm, vendor)?, first_port), &mut template["spec"]["containers"][ccm.index]);
    push(&mut container["args"], format!("--secure-port={first_port}").into());
    update_ports(container, &[moved]);
    Some(moved)
}

/// Adds the gateway to `template`, which is a copy of the pod template of `ccm`, and redirects the CCM to the gateway.
pub(crate) fn add_gateway(template: &mut Value, ccm: &Ccm<'_>, class: &ClassName, sidecar: &Sidecar, first_port: u16) {
    let is_on_host_network = ccm.is_on_host_network();
    let facts = Known { first_port, command: words(ccm.container()).join(" "), is_on_host_network };
    json_patch::merge(template, &json!({"metadata": {"labels": {keys::CLASS: class}}}));
    let pod = &mut template["spec"];
    let container = &mut pod["containers"][ccm.index];

    // The gateway finds the API server as the CCM did.
    let mut gateway = sidecar.container(class, &facts);
    let (variables, is_address) =
        (items(&container["env"]), |it: &Value| ADDRESS_VARIABLES.iter().any(|name| it["name"] == *name));
    let addresses = variables.iter().filter(|it| is_address(it)).map(|it| it["value"].as_str().unwrap_or_default());
    let users = format!("{} {}", facts.command, addresses.collect::<Vec<_>>().join(" "));
    // The kubelet expands `$(NAME)` from the same container's variables. The gateway needs none that is in a Secret.
    for variable in variables.iter().filter(|it| !is_address(it) && it["valueFrom"]["secretKeyRef"].is_null()) {
        if users.contains(&format!("$({})", variable["name"].as_str().unwrap_or_default())) {
            push(
                &mut gateway["env"],
                variables.iter().rfind(|it| it["name"] == variable["name"]).unwrap_or(variable).clone(),
            );
        }
    }
    let of_install: Vec<_> = sidecar.api_server.iter().flat_map(api_server_variables).collect();
    for name in ADDRESS_VARIABLES {
        if let Some(variable) = of_install.iter().chain(items(&container["env"])).rfind(|it| it["name"] == name) {
            push(&mut gateway["env"], variable.clone());
        }
    }
    sidecar::redirect_variables(&facts).into_iter().for_each(|it| put_by("name", &mut container["env"], it));
    put_by("mountPath", &mut container["volumeMounts"], sidecar::redirect_mount());
    // Schedulers before Kubernetes 1.34 may ignore a sidecar's host port. Without one that they count, two of these
    // pods could share a Node, where one gateway would answer the other's probes.
    if is_on_host_network && items(&container["ports"]).is_empty() {
        container["ports"] = json!([{"containerPort": first_port}]);
    }
    push(&mut pod["initContainers"], gateway);
    sidecar::volumes().into_iter().for_each(|volume| push(&mut pod["volumes"], volume));
}

/// A pod that names no pull secret gets those of its ServiceAccount, so they are copied before the first is added.
pub(crate) fn add_pull_secrets(pod: &mut Value, account: Option<&Value>, names: &[String]) {
    if names.is_empty() {
        return;
    }
    let mut secrets = match (items(&pod["imagePullSecrets"]), account) {
        ([], Some(account)) => items(&account["imagePullSecrets"]).to_vec(),
        (own, _) => own.to_vec(),
    };
    for name in names {
        if secrets.iter().all(|secret| secret["name"] != **name) {
            secrets.push(json!({"name": name}));
        }
    }
    pod["imagePullSecrets"] = secrets.into();
}
