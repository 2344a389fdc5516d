//! Edits the flags of a renamed CCM, so that it has its own Lease and ports, and runs only its class's controllers.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    Settings,
    find::{Found, is},
    in_place,
};
use crate::{
    install::deployment::{ApiServer, api_server_variables},
    launch::{
        CommandLine, Duties, Edit, Placement, edits,
        in_place::{add_gateway, push, put_by, update_port, update_ports},
        presets::Setting,
        recognize::words,
        sidecar::{API_PORT_OFFSET, FOLDER, KUBECONFIG},
        workload::{Ccm, SIDECAR, invocation, items, template_path, texts},
    },
};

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

/// Whether a selector with these labels and these expressions selects the CCM's pod by its labels.
pub(super) fn selects(labels: &Value, expressions: &Value, ccm: &Ccm<'_>) -> bool {
    let template = template_path(ccm.workload).and_then(|path| ccm.workload.pointer(path));
    let own = |key: &str| template.and_then(|it| it["metadata"]["labels"].get(key));
    let by_label = labels.as_object().into_iter().flatten().map(|(key, value)| own(key) == Some(value));
    let by_expression = items(expressions).iter().map(|it| {
        it["operator"] == "In" && it["key"].as_str().and_then(own).is_some_and(|own| items(&it["values"]).contains(own))
    });
    by_label.chain(by_expression).reduce(|one, other| one && other).unwrap_or(false)
}

pub(super) fn is_service_of(object: &Value, found: &Found<'_>) -> bool {
    is(object, "v1", &["Service"])
        && found.is_local(&object["metadata"])
        && selects(&object["spec"]["selector"], &Value::Null, &found.ccm)
}

/// Each of `moves` is an old port of the CCM and its replacement.
pub(super) fn update_target_ports(service: &mut Value, moves: &[(u16, u16)]) {
    for port in service.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten() {
        // Without a target, a Service uses its own port.
        if port["targetPort"].is_null() && moves.iter().any(|(old, _)| port["port"] == *old) {
            port["targetPort"] = port["port"].clone();
        }
        update_port(port.get_mut("targetPort"), moves);
    }
}

/// Points the vendor's containers at the API server's direct address. The gateway takes it from the CCM's container.
fn bypass_service_network(pod: &mut Value, server: &ApiServer) {
    for list in ["initContainers", "containers"] {
        for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            api_server_variables(server).into_iter().for_each(|it| put_by("name", &mut container["env"], it));
        }
    }
}

/// Gives the gateway the CCM's `--master` and `--cluster-cidr`, with the variables that those need.
fn inform_gateway(gateway: &mut Value, ccm: &Ccm<'_>) {
    let range = ccm.line.route_range().map(|range| format!("--cluster-cidr={range}"));
    let server = ccm.line.get("master").filter(|url| !url.is_empty()).map(|url| format!("--server={url}"));
    for argument in range.into_iter().chain(server) {
        let is_needed = |it: &&Value| it["name"].as_str().is_some_and(|name| argument.contains(&format!("$({name})")));
        let variables = items(&ccm.container()["env"]).iter().filter(is_needed);
        variables.for_each(|variable| put_by("name", &mut gateway["env"], variable.clone()));
        push(&mut gateway["args"], argument.into());
    }
}

/// A kubeconfig from a Secret is how a hosted control plane's CCM reaches another cluster.
fn check_kubeconfig(ccm: &Ccm<'_>) -> Result<()> {
    let is_secret = |mount: &Value| {
        let mut volumes = items(&ccm.pod()["volumes"]).iter().filter(|volume| volume["name"] == mount["name"]);
        volumes.any(|volume| volume.get("secret").or(volume.get("projected")).is_some())
    };
    let is_from_secret = |path: &str| {
        let mut mounts = items(&ccm.container()["volumeMounts"]).iter().filter(|mount| is_secret(mount));
        mounts.any(|mount| mount["mountPath"].as_str().is_some_and(|folder| path.starts_with(folder)))
    };
    let started = invocation(ccm.container());
    for setting in [Setting::Flag("kubeconfig".into()), Setting::Env("KUBECONFIG".into())] {
        ensure!(
            !started.get(&setting).is_some_and(is_from_secret),
            "{} reads its {setting} from a Secret, so it may serve another cluster; if the CCM manages the cluster \
             that it runs in, remove {setting}",
            ccm.label()
        );
    }
    Ok(())
}

/// Whether added flags reach the CCM. On an empty command line they would replace the image's own arguments.
pub(super) fn takes_flags(found: &Found<'_>) -> bool {
    found.vendor.takes_flags && !found.ccm.is_behind_shell() && !words(found.ccm.container()).is_empty()
}

/// Edits `template`, which is a copy of the CCM's pod template. Returns each changed port as (old, new).
pub(super) fn inject(
    template: &mut Value,
    found: &Found<'_>,
    duties: &Duties,
    settings: &Settings,
) -> Result<Vec<(u16, u16)>> {
    let (ccm, first_port) = (&found.ccm, settings.first_port);
    settings.sidecar.api_server.iter().for_each(|server| bypass_service_network(&mut template["spec"], server));
    if !takes_flags(found) {
        return in_place::redirect(template, found, settings);
    }
    check_kubeconfig(ccm)?;
    let container = &mut template["spec"]["containers"][ccm.index];
    push(&mut container["volumeMounts"], json!({"name": SIDECAR, "mountPath": FOLDER, "readOnly": true}));

    // Only pods on the host network can collide on ports.
    let original = invocation(ccm.container());
    let servers = found.vendor.servers.iter().zip(first_port..first_port + API_PORT_OFFSET);
    let ports: Vec<_> =
        servers.filter(|(server, _)| ccm.is_on_host_network() && original.address(server).is_some()).collect();
    let placement = Placement { kubeconfig: KUBECONFIG, ports: &ports, ..Placement::default() };
    for Edit { setting, value, .. } in edits(&settings.class, duties, &original, &placement) {
        match setting {
            Setting::Flag(name) => set_flag(container, &name, value.as_deref()),
            Setting::Env(name) => put_by("name", &mut container["env"], json!({"name": name, "value": value})),
        }
    }
    let moves: Vec<_> = ports.iter().filter_map(|(server, new)| Some((original.address(server)?.1, *new))).collect();
    update_ports(container, &moves);

    add_gateway(template, ccm, &settings.class, &settings.sidecar, first_port);
    let gateway = template["spec"]["initContainers"].as_array_mut().and_then(|all| all.last_mut());
    inform_gateway(gateway.context("the gateway's container is gone")?, ccm);
    Ok(moves)
}
