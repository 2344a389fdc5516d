//! Tells which container of a pod is a CCM, and whether a gateway can be added without editing its flags.
//!
//! `admission.rs` has the same rules in CEL, built from these constants. So each rule uses only plain text search.

use metes_controller::PodRole;
use serde_json::Value;

/// The name of the gateway's container, and of the volume that it shares with the CCM.
pub(crate) const SIDECAR: &str = "metes-gateway";

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn texts(list: &Value) -> Vec<String> {
    items(list).iter().map(|item| item.as_str().map_or_else(|| item.to_string(), Into::into)).collect()
}

/// A CCM has one of these in the last part of its image's name, or in the name of its program.
pub(crate) const CCM_NAMES: [&str; 5] = ["cloud-controller", "-ccm", "ccm-", "cloud-provider", "cloudcontroller"];
/// Or the name of its container ends like this.
pub(super) const CONTAINER_NAME: &str = "cloud-controller-manager";
/// Programs with these names are no CCMs, although they may take `--cloud-provider` or come from a CCM's repository.
pub(super) const OTHER_NAMES: [&str; 6] =
    ["node-manager", "kube-controller-manager", "kube-apiserver", "autoscaler", "csi", "webhook"];
/// With one of these in its command line, a CCM does not use the in-cluster configuration of its container. OpenShift's
/// scripts read the API server's address from the file at the end.
pub(super) const OWN_CONNECTION_FLAGS: [&str; 5] =
    ["--kubeconfig", "--master", "KUBECONFIG=", "KUBERNETES_SERVICE_HOST=", "apiserver-url.env"];
/// With one of these flags, `metes run` or metes' runtime already shows the CCM only its class's objects.
pub(super) const SCOPING_FLAGS: [&str; 2] = ["--class", "--hybrid-cloud"];

/// The container's command and arguments, as they are written.
pub(crate) fn words(container: &Value) -> Vec<String> {
    [texts(&container["command"]), texts(&container["args"])].concat()
}

/// The words with a space on each side of every flag and value, also within a shell script.
pub(super) fn spaced(container: &Value) -> String {
    format!(" {} ", words(container).join(" ").replace('=', " "))
}

/// Whether a shell script starts the CCM, so that an added argument would not reach the CCM.
pub(crate) fn is_scripted(container: &Value) -> bool {
    words(container).iter().any(|word| word == "-c" || word.contains([' ', '\n']))
}

/// `named` is the name of the CCM's container, if the user has given it.
pub(crate) fn is_ccm(container: &Value, named: Option<&str>) -> bool {
    if let Some(name) = named {
        return container["name"] == name;
    }
    let image = container["image"].as_str().and_then(|image| image.rsplit('/').next()).unwrap_or_default();
    let program = texts(&container["command"]).into_iter().next().unwrap_or_default();
    let (names, line) = (format!("{image} {program}"), spaced(container));
    let has_provider = line.contains(" --cloud-provider ") && !line.contains(" --cloud-provider external ");
    let is_named = container["name"].as_str().is_some_and(|name| name.ends_with(CONTAINER_NAME));
    !OTHER_NAMES.iter().any(|it| names.contains(it))
        && (has_provider || is_named || CCM_NAMES.iter().any(|it| names.contains(it)))
}

pub(crate) fn has_scoping_flag(container: &Value) -> bool {
    SCOPING_FLAGS.iter().any(|flag| spaced(container).contains(&format!(" {flag} ")))
}

/// The flag or variable with which the CCM finds an API server of its own choice, if any.
pub(crate) fn own_connection(container: &Value) -> Option<&'static str> {
    let is_given =
        |flag: &&str| words(container).iter().any(|it| it.contains(flag) && !it.ends_with(&format!("{flag}=")));
    let has_variable = items(&container["env"]).iter().any(|variable| variable["name"] == "KUBECONFIG");
    OWN_CONNECTION_FLAGS.into_iter().find(is_given).or(has_variable.then_some("KUBECONFIG"))
}

/// Why a CCM with this flag or variable gets no gateway in place, and what to do.
pub(crate) fn own_connection_refusal(setting: &str) -> String {
    format!(
        "its CCM has {setting}, so the CCM would go round the gateway, and may serve another cluster. If the CCM \
         manages the cluster that it runs in, remove {setting} and give its ServiceAccount a CCM's permissions"
    )
}

/// What the admission policy makes of a pod with this spec. `named` is the class's `controller.container`.
pub(crate) fn role(pod: &Value, named: Option<&str>) -> PodRole {
    let ccms: Vec<_> = items(&pod["containers"]).iter().filter(|it| is_ccm(it, named)).collect();
    match ccms[..] {
        _ if items(&pod["initContainers"]).iter().any(|it| it["name"] == SIDECAR) => PodRole::Scoped,
        [] => PodRole::Other,
        [ccm] if has_scoping_flag(ccm) => PodRole::Scoped,
        [ccm] => {
            own_connection(ccm).map_or(PodRole::Injectable, |setting| PodRole::Refused(own_connection_refusal(setting)))
        }
        _ => PodRole::Refused(
            "several of its containers look like a CCM. Set controller.container to the name of the right one".into(),
        ),
    }
}
