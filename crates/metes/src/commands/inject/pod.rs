//! Adds the gateway sidecar to the CCM's pod.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Settings;
use crate::{
    install::deployment::{ApiServer, api_server_variables, restricted},
    launch::{
        CommandLine, Duties, Edit, Placement, edits,
        presets::{Setting, Vendor},
        workload::{Ccm, SIDECAR, invocation, items, texts},
    },
};

const FOLDER: &str = "/var/run/metes";
const KUBECONFIG: &str = "/var/run/metes/kubeconfig";
/// The offset of the gateway's health port within a class's ten ports.
const GATEWAY_PORT_OFFSET: u16 = 9;

/// Appends to a list that may be absent.
pub(super) fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

fn set_variable(container: &mut Value, variable: Value) {
    match container["env"].as_array_mut().and_then(|all| all.iter_mut().rfind(|it| it["name"] == variable["name"])) {
        Some(present) => *present = variable,
        None => push(&mut container["env"], variable),
    }
}

/// Removes a flag from `command` and `args`. If there is a value, appends the flag to the command line.
fn set_flag(container: &mut Value, flag: &str, value: Option<&str>) {
    let edited = |words: Vec<String>, value| {
        let mut line = CommandLine([vec![String::new()], words].concat());
        line.set(flag, value);
        line.0.split_off(1)
    };
    // A flag can end `command` while its value begins `args`, so the two are edited as one line.
    let (command, args) = (texts(&container["command"]), texts(&container["args"]));
    let mut line = edited([&command[..], &args].concat(), value);
    let is_all_command = container["command"].is_array() && args.is_empty();
    let args = line.split_off(if is_all_command { line.len() } else { edited(command, None).len().min(line.len()) });
    for (part, words) in [("command", line), ("args", args)] {
        if container[part].is_array() || !words.is_empty() {
            container[part] = json!(words);
        }
    }
}

/// Updates the container's ports and probes. Each of `moves` is an old port and its replacement.
fn update_container_ports(container: &mut Value, moves: &[(u16, u16)]) {
    let mut places = vec![];
    for index in 0..items(&container["ports"]).len() {
        places.extend(["containerPort", "hostPort"].map(|field| format!("/ports/{index}/{field}")));
    }
    for probe in ["livenessProbe", "readinessProbe", "startupProbe"] {
        places.extend(["httpGet", "tcpSocket"].map(|kind| format!("/{probe}/{kind}/port")));
    }
    places.iter().for_each(|place| update_port(container.pointer_mut(place), moves));
}

pub(super) fn update_port(port: Option<&mut Value>, moves: &[(u16, u16)]) {
    if let Some(port) = port
        && let Some((_, new)) = moves.iter().find(|(old, _)| *port == *old)
    {
        *port = (*new).into();
    }
}

fn sidecar(ccm: &Ccm<'_>, settings: &Settings) -> Value {
    let port = settings.first_port + GATEWAY_PORT_OFFSET;
    let mut args = vec![
        "gateway".to_owned(),
        format!("--class={}", settings.class),
        format!("--write-kubeconfig={KUBECONFIG}"),
        // The two containers may run as different users, and nothing else mounts the volume.
        "--readable-by-all".into(),
        format!("--health-address=0.0.0.0:{port}"),
    ];
    args.extend(ccm.line.route_range().map(|range| format!("--cluster-cidr={range}")));
    args.extend(ccm.line.get("master").filter(|url| !url.is_empty()).map(|url| format!("--server={url}")));
    // Variables whose values are in the manifest have been expanded. The sidecar needs its own copy of the others.
    let is_needed = |name: &str| {
        let is_address = name.starts_with("KUBERNETES_SERVICE_") && settings.api_server.is_none();
        is_address || args.iter().any(|arg| arg.contains(&format!("$({name})")))
    };
    let inherited = items(&ccm.container()["env"]).iter().filter(|it| it["name"].as_str().is_some_and(is_needed));
    let variables: Vec<_> =
        inherited.cloned().chain(settings.api_server.iter().flat_map(api_server_variables)).collect();
    let probe = |path| {
        let mut request = json!({"path": path, "port": port});
        if ccm.is_on_host_network() {
            // A host-network pod has no IP address until its Node is initialized.
            request["host"] = "127.0.0.1".into();
        }
        request
    };
    let mut security = restricted();
    if settings.openshift {
        json_patch::merge(&mut security, &json!({"runAsUser": null, "runAsGroup": null}));
    }
    json!({
        "name": SIDECAR,
        "image": settings.image,
        // As a native sidecar, the gateway delays the CCM until the startup probe passes, when the class is Ready.
        "restartPolicy": "Always",
        "args": args,
        "env": variables,
        "ports": [{"name": "metes-metrics", "containerPort": port}],
        "startupProbe": {"httpGet": probe("/readyz"), "periodSeconds": 1, "failureThreshold": 86_400},
        "livenessProbe": {"httpGet": probe("/healthz"), "periodSeconds": 30},
        "resources": settings.resources,
        "securityContext": security,
        "volumeMounts": [{"name": SIDECAR, "mountPath": FOLDER}],
    })
}

/// Points the vendor's containers at the API server's direct address. A CCM checks the callers of its own HTTPS port
/// with the in-cluster configuration, whatever its `--kubeconfig`, and exits at its start if that does not work.
fn bypass_service_network(pod: &mut Value, server: &ApiServer) {
    for list in ["initContainers", "containers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            api_server_variables(server).into_iter().for_each(|variable| set_variable(container, variable));
        }
    }
}

/// A pod that names no pull secret gets those of its ServiceAccount, so they are copied before the first is added.
pub(super) fn add_pull_secrets(pod: &mut Value, account: Option<&Value>, names: &[String]) {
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

/// Edits `pod`, which is a copy of the pod spec of `ccm`. Returns each changed port as (old, new).
pub(super) fn inject(
    pod: &mut Value,
    ccm: &Ccm<'_>,
    vendor: &Vendor,
    duties: &Duties,
    settings: &Settings,
    account: &str,
) -> Result<Vec<(u16, u16)>> {
    pod["serviceAccountName"] = account.into();
    for (field, value) in [("/serviceAccount", json!(account)), ("/automountServiceAccountToken", json!(true))] {
        pod.pointer_mut(field).into_iter().for_each(|present| *present = value.clone());
    }
    settings.api_server.iter().for_each(|server| bypass_service_network(pod, server));
    push(&mut pod["initContainers"], sidecar(ccm, settings));
    push(&mut pod["volumes"], json!({"name": SIDECAR, "emptyDir": {}}));

    let container = pod["containers"].get_mut(ccm.index).context("the CCM's container is gone")?;
    push(&mut container["volumeMounts"], json!({"name": SIDECAR, "mountPath": FOLDER, "readOnly": true}));

    // Only pods on the host network can collide on ports.
    let original = invocation(ccm.container());
    let servers = vendor.servers.iter().zip(settings.first_port..settings.first_port + GATEWAY_PORT_OFFSET);
    let ports: Vec<_> =
        servers.filter(|(server, _)| ccm.is_on_host_network() && original.address(server).is_some()).collect();
    let placement = Placement { kubeconfig: KUBECONFIG, ports: &ports, ..Placement::default() };
    for Edit { setting, value, .. } in edits(&settings.class, duties, &original, &placement) {
        match setting {
            Setting::Flag(name) => set_flag(container, &name, value.as_deref()),
            Setting::Env(name) => set_variable(container, json!({"name": name, "value": value.unwrap_or_default()})),
        }
    }
    let moves: Vec<_> = ports.iter().filter_map(|(server, new)| Some((original.address(server)?.1, *new))).collect();
    update_container_ports(container, &moves);
    // Schedulers before Kubernetes 1.34 may ignore a sidecar's host port. Without one that they count, two of these
    // pods could share a Node, where one gateway would answer the other's probes.
    if ccm.is_on_host_network() && items(&container["ports"]).is_empty() {
        push(&mut container["ports"], json!({"containerPort": settings.first_port}));
    }
    Ok(moves)
}
