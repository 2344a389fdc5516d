//! Making and reading Nodes, Services, namespaces and Events.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Namespace, Node, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{from_value, json};

use super::Cluster;
use crate::node::ready_condition;
use crate::{NewNode, NewService};

impl Cluster {
    /// Registers a Node as its kubelet would, subject to NodeRestriction.
    pub async fn join(&self, node: NewNode) -> Node {
        let node = node.build();
        create_node(self.kubelet(&node.name_any()), &node).await
    }

    /// Creates a Node as the admin.
    pub async fn create_node(&self, node: NewNode) -> Node {
        create_node(self.admin(), &node.build()).await
    }

    /// Sets a Node's `Ready` condition, as its kubelet.
    pub async fn set_ready(&self, name: &str, ready: bool) {
        let patch = Patch::Strategic(json!({"status": {"conditions": [ready_condition(ready)]}}));
        let result = Api::<Node>::all(self.kubelet(name)).patch_status(name, &Default::default(), &patch).await;
        result.unwrap_or_else(|error| panic!("cannot set the readiness of Node {name}: {error}"));
    }

    /// Creates or renews a Node's Lease, as its kubelet. The Lease lasts 40 seconds.
    pub async fn heartbeat(&self, name: &str) {
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name},
            "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": MicroTime(Timestamp::now())},
        }));
        let leases = Api::<Lease>::namespaced(self.kubelet(name), "kube-node-lease");
        let result = leases.patch(name, &PatchParams::apply("kubelet").force(), &lease).await;
        result.unwrap_or_else(|error| panic!("cannot renew the Lease of Node {name}: {error}"));
    }

    /// Whether this version of the API server has streaming lists on by default. 1.33 turned them off again.
    pub async fn streams_lists(&self) -> bool {
        let minor = self.admin().apiserver_version().await.expect("cannot get the version").minor;
        matches!(minor.trim_end_matches('+').parse().unwrap(), 32 | 34..)
    }

    /// The Node of that name, if there is one.
    pub async fn node(&self, name: &str) -> Option<Node> {
        Api::all(self.admin()).get_opt(name).await.expect("cannot get a Node")
    }

    /// All Nodes, by name.
    pub async fn nodes(&self) -> Vec<Node> {
        Api::all(self.admin()).list(&Default::default()).await.expect("cannot list Nodes").items
    }

    /// Creates a Service as the admin.
    pub async fn create_service(&self, service: NewService) -> Service {
        let service = service.build();
        let services = Api::namespaced(self.admin(), &service.namespace().unwrap());
        let result = services.create(&Default::default(), &service).await;
        result.unwrap_or_else(|error| panic!("cannot create Service {}: {error}", service.name_any()))
    }

    /// The Service of that name, if there is one.
    pub async fn service(&self, namespace: &str, name: &str) -> Option<Service> {
        Api::namespaced(self.admin(), namespace).get_opt(name).await.expect("cannot get a Service")
    }

    /// Creates a namespace with these labels, or replaces the labels of the one that exists.
    pub async fn namespace(&self, name: &str, labels: &[(&str, &str)]) {
        let namespace: Namespace = from_value(json!({"metadata": {"name": name, "labels": map(labels)}})).unwrap();
        match Api::all(self.admin()).create(&Default::default(), &namespace).await {
            Ok(_) => {}
            Err(kube::Error::Api(status)) if status.is_already_exists() => relabel(&self.admin, name, labels).await,
            Err(error) => panic!("cannot create namespace {name}: {error}"),
        }
    }

    /// The Events, in any namespace, about objects of that kind and name.
    pub async fn events(&self, kind: &str, name: &str) -> Vec<Event> {
        let about = ListParams::default().fields(&format!("involvedObject.kind={kind},involvedObject.name={name}"));
        Api::all(self.admin()).list(&about).await.expect("cannot list Events").items
    }
}

pub(super) async fn relabel(admin: &Client, namespace: &str, labels: &[(&str, &str)]) {
    let patch = Patch::<()>::Json(
        from_value(json!([{"op": "add", "path": "/metadata/labels", "value": map(labels)}])).unwrap(),
    );
    let result = Api::<Namespace>::all(admin.clone()).patch(namespace, &Default::default(), &patch).await;
    result.unwrap_or_else(|error| panic!("cannot relabel namespace {namespace}: {error}"));
}

async fn create_node(client: Client, node: &Node) -> Node {
    let result = Api::all(client).create(&Default::default(), node).await;
    result.unwrap_or_else(|error| panic!("cannot create Node {}: {error}", node.name_any()))
}

fn map<'a>(labels: &[(&'a str, &'a str)]) -> BTreeMap<&'a str, &'a str> {
    labels.iter().copied().collect()
}
