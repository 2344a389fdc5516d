//! The controller's Deployment, ServiceAccount and RBAC. `charts/metes` must render the same objects.

use std::str::FromStr;

use metes_api::keys;
use serde_json::{Value, json};

use super::manifest::{ADMISSION, RBAC, binding, role, rule, service_account};

pub(crate) const CONTROLLER_LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/name", "metes"), ("app.kubernetes.io/component", "controller")];

pub(crate) const NAME: &str = "metes-controller";
pub(crate) const HEALTH_PORT: u16 = 10271;
pub(crate) const NO_IMAGE: &str =
    "set the metes image with --image or METES_IMAGE (docs/start/install.md says how to build one)";
const ROLE: &str = "metes:controller";

/// Where pods of metes get their image and find the API server.
#[derive(clap::Args)]
pub(crate) struct PodArgs {
    /// The metes container image. None is published, so build one as docs/start/install.md describes
    #[arg(long, env = "METES_IMAGE", value_name = "IMAGE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) image: Option<String>,
    /// The API server's direct address, for a cluster whose Service network does not work yet
    #[arg(long, value_name = "HOST:PORT")]
    pub(crate) api_server: Option<ApiServer>,
}

#[derive(Clone)]
pub(crate) struct ApiServer {
    host: String,
    port: u16,
}

impl FromStr for ApiServer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "expected HOST:PORT, such as 10.0.0.1:6443 or [fd00::1]:6443";
        let (host, port) = text.trim_start_matches("https://").trim_end_matches('/').rsplit_once(':').ok_or(FORM)?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let host = bracketed.or(Some(host).filter(|host| !host.contains(':'))).ok_or(FORM)?;
        let is_host = !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || ".-:".contains(it));
        Ok(Self { host: is_host.then_some(host).ok_or(FORM)?.into(), port: port.parse().map_err(|_| FORM)? })
    }
}

pub(crate) fn api_server_variables(server: &ApiServer) -> Vec<Value> {
    vec![
        json!({"name": "KUBERNETES_SERVICE_HOST", "value": server.host}),
        json!({"name": "KUBERNETES_SERVICE_PORT", "value": server.port.to_string()}),
    ]
}

/// A container security context that meets the restricted Pod Security Standard.
pub(crate) fn restricted() -> Value {
    json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": true,
        "runAsNonRoot": true,
        "runAsUser": 65532,
        "runAsGroup": 65532,
        "seccompProfile": {"type": "RuntimeDefault"},
    })
}

fn rbac() -> Vec<Value> {
    const MANAGE: &[&str] = &["get", "list", "watch", "create", "update", "delete"];
    let (account, subject) = service_account(keys::NAMESPACE, NAME);
    let mut may_bind = rule(RBAC, &["clusterroles"], &["bind"]);
    may_bind["resourceNames"] = json!([keys::GATEWAY_ROLE]);
    let policies =
        |verbs| rule(ADMISSION, &["validatingadmissionpolicies", "validatingadmissionpolicybindings"], verbs);
    let mut own_policies = policies(&["get", "update", "delete"]);
    own_policies["resourceNames"] = json!([keys::GUARD_POLICIES, keys::AUDIT_POLICIES].concat());
    let cluster_rules = [
        // The controller creates a Node only in a dry run, to check that the guard is in force.
        rule("", &["nodes"], &["get", "list", "watch", "patch", "create"]),
        rule("", &["services", "namespaces"], &["list", "watch"]),
        rule("", &["nodes/status", "services/status"], &["patch"]),
        rule("", &["events"], &["create"]),
        // The controller marks a CSR that has attested a Node. It cannot approve or sign CSRs.
        rule("certificates.k8s.io", &["certificatesigningrequests"], &["list", "watch", "patch"]),
        rule(keys::GROUP, &["cloudclasses"], &["list", "watch", "patch"]),
        rule(keys::GROUP, &["cloudclasses/status"], &["patch"]),
        policies(&["list", "watch", "create"]),
        own_policies,
        rule(RBAC, &["clusterrolebindings"], MANAGE),
        may_bind,
    ];
    let namespace_rules = [
        rule("coordination.k8s.io", &["leases"], &[MANAGE, &["patch"]].concat()),
        rule(RBAC, &["roles", "rolebindings"], MANAGE),
        rule("", &["services"], &["create"]),
        rule("", &["configmaps"], &["list", "watch"]),
    ];
    let (mut local_role, mut local_binding) = (role(ROLE, &namespace_rules), binding(ROLE, ROLE, subject.clone()));
    (local_role["kind"], local_binding["kind"], local_binding["roleRef"]["kind"]) =
        ("Role".into(), "RoleBinding".into(), "Role".into());
    for object in [&mut local_role, &mut local_binding] {
        object["metadata"]["namespace"] = keys::NAMESPACE.into();
    }
    vec![account, role(ROLE, &cluster_rules), binding(ROLE, ROLE, subject), local_role, local_binding]
}

pub(crate) fn objects(image: &str, api_server: Option<&ApiServer>, replicas: u16) -> Vec<Value> {
    let labels = json!(std::collections::BTreeMap::from(CONTROLLER_LABELS));
    let metadata = json!({"name": NAME, "namespace": keys::NAMESPACE});
    // A host-network pod has no IP address until its Node is initialized.
    let probe = |path| json!({"httpGet": {"host": "127.0.0.1", "path": path, "port": HEALTH_PORT}});
    let mut container = json!({
        "name": "controller",
        "image": image,
        "args": ["controller", format!("--health-address=0.0.0.0:{HEALTH_PORT}"), "--log-format=json"],
        // As a host port, this also keeps two replicas off one Node.
        "ports": [{"name": "metes-metrics", "containerPort": HEALTH_PORT, "hostPort": HEALTH_PORT}],
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "resources": {"requests": {"cpu": "20m", "memory": "64Mi"}},
        "securityContext": restricted(),
    });
    if let Some(server) = api_server {
        container["env"] = api_server_variables(server).into();
    }
    let tolerated = [
        keys::UNINITIALIZED_TAINT,
        "node.kubernetes.io/network-unavailable",
        "node-role.kubernetes.io/control-plane",
        "CriticalAddonsOnly",
    ];
    let mut tolerations: Vec<_> = tolerated.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect();
    tolerations.push(json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoSchedule"}));
    // In a new cluster every Node is tainted, and there is no pod network or DNS yet.
    let pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": tolerations,
        "containers": [container],
    });
    let deployment = json!({
        "replicas": replicas,
        "selector": {"matchLabels": labels},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": labels}});
    let mut objects = rbac();
    objects.push(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}));
    objects
        .push(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget}));
    super::manifest::labeled(objects)
}
