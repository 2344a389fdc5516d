//! The pods and Deployments of a site.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::kit::WEB_IMAGE;
use super::{Host, Site};
use crate::{ServiceExt, wait};

/// A rollout replaces one pod at a time, and each waits for its probes.
const ROLLOUT_PATIENCE: Duration = Duration::from_secs(180);

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]).flatten().flatten()
}

impl Site {
    /// All pods, in every namespace.
    pub async fn pods(&self) -> Vec<Pod> {
        Api::all(self.admin()).list(&Default::default()).await.expect("cannot list pods").items
    }

    /// Each container that has ended or restarted, as `pod/container`.
    pub async fn restarts(&self) -> Vec<String> {
        let has_ended = |it: &&ContainerStatus| {
            it.restart_count > 0 || it.state.as_ref().is_some_and(|state| state.terminated.is_some())
        };
        let of_pod = |pod: &Pod| -> Vec<_> {
            containers(pod).filter(has_ended).map(|it| format!("{}/{}", pod.name_any(), it.name)).collect()
        };
        self.pods().await.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).flat_map(of_pod).collect()
    }

    /// Waits until the Deployment's rollout has finished, by the rule of `kubectl rollout status`.
    pub async fn rolled_out(&self, namespace: &str, name: &str) {
        let deployments = Api::<Deployment>::namespaced(self.admin(), namespace);
        wait::within(ROLLOUT_PATIENCE, &format!("the rollout of {namespace}/{name}"), async || {
            let deployment = deployments.get(name).await.ok()?;
            let (wanted, status) = (deployment.spec?.replicas, deployment.status?);
            let is_current = status.observed_generation == deployment.metadata.generation;
            (is_current && [status.replicas, status.updated_replicas, status.available_replicas] == [wanted; 3])
                .then_some(())
        })
        .await;
    }

    /// Sends SIGKILL to a container of the running pod whose name begins with `prefix`, and waits until it is ready again.
    pub async fn kill_container(&self, hosts: &[&Host], prefix: &str, container: &str) {
        let find = async || {
            let mut pods = self.pods().await.into_iter();
            let pod = pods.find(|it| it.name_any().starts_with(prefix) && it.metadata.deletion_timestamp.is_none())?;
            let status = containers(&pod).find(|it| it.name == container && it.ready)?.clone();
            Some((pod.spec?.node_name?, status.container_id?))
        };
        let (node, id) = wait::until(&format!("{container} of {prefix} to run"), find).await;
        let host = hosts.iter().find(|host| host.name() == node).expect("the pod is on another machine");
        let task = id.trim_start_matches("containerd://");
        host.run(&["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", task]).await;
        wait::for_(&format!("{container} of {prefix} to run again"), async || {
            find().await.is_some_and(|(_, new)| new != id)
        })
        .await;
    }

    /// Runs a web server in `default`, for the Services of [`Self::expose`].
    pub async fn start_web_server(&self) {
        let labels = json!({"app": "web"});
        let probe = json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10});
        let pod = json!({"containers": [{"name": "web", "image": WEB_IMAGE, "readinessProbe": probe}]});
        self.apply(json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "web", "namespace": "default"},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        }))
        .await;
        self.rolled_out("default", "web").await;
    }

    /// Creates a LoadBalancer Service for the web server, with this `loadBalancerClass`, and waits for its address.
    pub async fn expose(&self, name: &str, class: Option<&str>) -> String {
        let ports = json!([{"port": 80, "targetPort": 8080}]);
        self.apply(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"type": "LoadBalancer", "loadBalancerClass": class, "selector": {"app": "web"}, "ports": ports},
        }))
        .await;
        self.service_where(name, "given an address", |it| it.address().is_some()).await.address().unwrap().into()
    }
}
