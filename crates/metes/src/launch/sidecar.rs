//! What a CCM's pod gains: the gateway's container, its volumes, and the redirect of the in-cluster configuration.
//!
//! `in_place.rs` applies this description to a manifest, and `admission.rs` turns it into an admission policy.

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use metes_api::ClassName;
use serde_json::{Value, json};

use super::{
    resources::{self, Resources},
    workload::SIDECAR,
};
use crate::install::deployment::{ApiServer, NO_IMAGE, PodArgs, restricted};

pub(crate) const FOLDER: &str = "/var/run/metes";
pub(crate) const KUBECONFIG: &str = "/var/run/metes/kubeconfig";
/// Where every Kubernetes client looks for its token, its CA certificate and its namespace.
pub(crate) const TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
pub(super) const ADDRESS_VARIABLES: [&str; 2] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"];
const TOKEN_VOLUME: &str = "metes-token";

/// A class has a block of ten ports. The CCM's servers get those before the gateway's two.
pub(crate) const API_PORT_OFFSET: u16 = 8;
const HEALTH_PORT_OFFSET: u16 = 9;
/// The blocks stay below the NodePort range.
pub(super) const LOWEST_PORT: u16 = 11_000;
pub(super) const BLOCKS: u16 = 1900;

/// A companion, which runs as the ServiceAccount `companion`, has a block of its own.
pub(super) fn block(class: &ClassName, companion: Option<&str>) -> u16 {
    let name = companion.map_or(class.to_string(), |account| format!("{class}/{account}"));
    u16::try_from(metes_policy::stable_hash(&name) % u64::from(BLOCKS)).unwrap_or(0)
}

/// In the rare case that two classes get the same ports, `doctor` reports it.
pub(crate) fn first_port(class: &ClassName, companion: Option<&str>) -> u16 {
    LOWEST_PORT + 10 * block(class, companion)
}

/// The flags that describe the gateway's container.
#[derive(clap::Args)]
pub(crate) struct SidecarArgs {
    #[command(flatten)]
    pod: PodArgs,
    /// A Secret in the CCM's namespace with which to pull the metes image. Can be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    image_pull_secrets: Vec<String>,
    /// The gateway container's resource requests. They are added to the default, or replace its values
    /// [default: cpu=10m,memory=24Mi]
    #[arg(long, value_name = "NAME=QUANTITY,…")]
    gateway_requests: Option<Resources>,
    /// The gateway container's resource limits, such as memory=64Mi [default: none]
    #[arg(long, value_name = "NAME=QUANTITY,…")]
    gateway_limits: Option<Resources>,
    /// Let OpenShift choose the gateway's user and group
    #[arg(long)]
    openshift: bool,
}

impl SidecarArgs {
    pub(crate) fn resolve(self) -> Result<Sidecar> {
        Ok(Sidecar {
            image: self.pod.image.context(NO_IMAGE)?,
            pull_secrets: self.image_pull_secrets,
            resources: resources::of_gateway(self.gateway_requests, self.gateway_limits),
            openshift: self.openshift,
            api_server: self.pod.api_server,
        })
    }
}

#[derive(Clone, Default)]
pub(crate) struct Sidecar {
    pub(crate) image: String,
    pub(crate) pull_secrets: Vec<String>,
    pub(crate) resources: Value,
    pub(crate) openshift: bool,
    pub(crate) api_server: Option<ApiServer>,
}

/// The values that differ from pod to pod. In a manifest they are known, and in a policy they are expressions.
pub(super) trait PodFacts {
    /// The port at this offset in the pod's block.
    fn port(&self, offset: u16) -> Value;
    /// The text `prefix`, followed by that port.
    fn text_with_port(&self, prefix: &str, offset: u16) -> Value;
    /// The text `prefix`, followed by the CCM's command line.
    fn text_with_command(&self, prefix: &str) -> Value;
    /// The first value if the pod is on the host's network, and otherwise the second.
    fn by_network(&self, on_host: Value, otherwise: Value) -> Value;
}

impl Sidecar {
    /// The gateway's container, without variables.
    pub(super) fn container(&self, class: &ClassName, pod: &impl PodFacts) -> Value {
        let port = pod.port(HEALTH_PORT_OFFSET);
        // A host-network pod has no IP address until its Node is initialized.
        let probe = |path| {
            pod.by_network(
                json!({"host": "127.0.0.1", "path": path, "port": port}),
                json!({"path": path, "port": port}),
            )
        };
        let mut security = restricted();
        if self.openshift {
            json_patch::merge(&mut security, &json!({"runAsUser": null, "runAsGroup": null}));
        }
        json!({
            "name": SIDECAR,
            "image": self.image,
            // As a native sidecar, the gateway delays the CCM until the startup probe passes, when the class is Ready.
            "restartPolicy": "Always",
            "args": [
                "gateway",
                format!("--class={class}"),
                format!("--write-kubeconfig={KUBECONFIG}"),
                // The two containers may run as different users, and nothing else mounts the volume.
                "--readable-by-all",
                pod.text_with_port("--health-address=0.0.0.0:", HEALTH_PORT_OFFSET),
                pod.text_with_port("--in-cluster-port=", API_PORT_OFFSET),
                pod.text_with_command("--ccm-command="),
            ],
            "ports": [{"name": "metes-metrics", "containerPort": port}],
            "startupProbe": {"httpGet": probe("/readyz"), "periodSeconds": 1, "failureThreshold": 86_400},
            "livenessProbe": {"httpGet": probe("/healthz"), "periodSeconds": 30},
            "resources": self.resources,
            "securityContext": security,
            "volumeMounts": [
                {"name": SIDECAR, "mountPath": FOLDER},
                {"name": TOKEN_VOLUME, "mountPath": TOKEN_FOLDER, "readOnly": true},
            ],
        })
    }
}

/// The folder that the gateway shares with the CCM, and the real token, which the pod may not mount by itself.
pub(super) fn volumes() -> [Value; 2] {
    let namespace = json!({"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}});
    let sources = json!([
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]);
    [json!({"name": SIDECAR, "emptyDir": {}}), json!({"name": TOKEN_VOLUME, "projected": {"sources": sources}})]
}

/// The mount that takes the place of the real token in the CCM's container.
pub(super) fn redirect_mount() -> Value {
    json!({"name": SIDECAR, "mountPath": TOKEN_FOLDER, "readOnly": true})
}

/// The [`ADDRESS_VARIABLES`] of the CCM's container.
pub(super) fn redirect_variables(pod: &impl PodFacts) -> [Value; 2] {
    let [host, port] = ADDRESS_VARIABLES;
    [
        json!({"name": host, "value": "127.0.0.1"}),
        json!({"name": port, "value": pod.text_with_port("", API_PORT_OFFSET)}),
    ]
}
