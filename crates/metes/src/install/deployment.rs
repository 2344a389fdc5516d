//! The controller's Deployment, and the objects that it needs. `charts/metes` must render the same objects.

use std::str::FromStr;

use kube::api::ListParams;
use metes_api::keys;
use serde_json::{Value, json};

use super::{
    placement::{Placement, object_name},
    rights,
};

const CONTROLLER_LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/name", "metes"), ("app.kubernetes.io/component", "controller")];

pub(crate) const NAME: &str = "metes-controller";
pub(crate) const HEALTH_PORT: u16 = 10271;
pub(crate) const NO_IMAGE: &str =
    "set the metes image with --image or METES_IMAGE (docs/start/install.md says how to build one)";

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

impl std::fmt::Display for ApiServer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(formatter, "[{host}]:{port}") } else { write!(formatter, "{host}:{port}") }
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

/// Selects the controller's pods.
pub(crate) fn pods() -> ListParams {
    ListParams::default().labels(&CONTROLLER_LABELS.map(keys::selector).join(","))
}

/// How the controller is deployed. The chart has more settings.
#[derive(clap::Args, Default)]
pub(crate) struct Settings {
    /// A Secret in metes-system with the credentials for the image's registry. Can be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME", value_parser = object_name)]
    pull_secrets: Vec<String>,
    /// The number of controller replicas. Each needs a separate Node
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    replicas: u16,
    #[command(flatten)]
    placement: Placement,
    /// Let OpenShift choose the controller's user, and grant the SCC hostnetwork-v2
    #[arg(long)]
    openshift: bool,
}

fn container(image: &str, api_server: Option<&ApiServer>, settings: &Settings) -> Value {
    // A host-network pod has no IP address until its Node is initialized.
    let probe = |path| json!({"httpGet": {"host": "127.0.0.1", "path": path, "port": HEALTH_PORT}});
    let mut args =
        vec!["controller".into(), format!("--health-address=0.0.0.0:{HEALTH_PORT}"), "--log-format=json".into()];
    // These describe the gateway that a CCM's pod gets at admission.
    args.push(format!("--image={image}"));
    args.extend(settings.pull_secrets.iter().map(|name| format!("--image-pull-secret={name}")));
    args.extend(api_server.map(|server| format!("--api-server={server}")));
    args.extend(settings.openshift.then(|| "--openshift".into()));
    let mut container = json!({
        "name": "controller",
        "image": image,
        "args": args,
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
    if settings.openshift {
        json_patch::merge(&mut container["securityContext"], &json!({"runAsUser": null, "runAsGroup": null}));
    }
    container
}

/// Outside kube-system, GKE admits a pod of a system priority class only if a quota covers that class.
fn quota() -> Value {
    let classes = ["system-cluster-critical", "system-node-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
    json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "metes-critical-pods", "namespace": keys::NAMESPACE},
        "spec": {"hard": {"pods": "1M"}, "scopeSelector": {"matchExpressions": [scope]}},
    })
}

pub(crate) fn objects(image: &str, api_server: Option<&ApiServer>, settings: &Settings) -> Vec<Value> {
    let labels = json!(std::collections::BTreeMap::from(CONTROLLER_LABELS));
    let metadata = json!({"name": NAME, "namespace": keys::NAMESPACE});
    // In a new cluster there is no pod network or DNS yet.
    let mut pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": true,
        "dnsPolicy": "Default",
        "containers": [container(image, api_server, settings)],
    });
    json_patch::merge(&mut pod, &settings.placement.pod_spec());
    if !settings.pull_secrets.is_empty() {
        pod["imagePullSecrets"] = settings.pull_secrets.iter().map(|name| json!({"name": name})).collect();
    }
    let deployment = json!({
        "replicas": settings.replicas,
        "selector": {"matchLabels": labels},
        // A new pod may need the Node of an old one, so a rollout stops the old pods first.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": "100%"}},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    });
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": labels}});
    let mut objects = rights::objects();
    if settings.openshift {
        objects.extend(rights::openshift());
    }
    objects.extend([
        quota(),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment}),
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": budget}),
    ]);
    super::manifest::labeled(objects)
}

/// Every object that some settings would create, for their removal.
pub(crate) fn all_objects() -> Vec<Value> {
    objects("", None, &Settings { openshift: true, ..Settings::default() })
}
