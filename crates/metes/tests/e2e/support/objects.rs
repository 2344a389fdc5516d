//! Making and changing Nodes and Services.

use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use metes_testbed::{Cloud, Cluster, Machine, Metes, NewNode, NewService};
use serde_json::{Value, json};

use crate::support::*;

/// Adds a machine, and joins it with its providerID. It is not Ready, so its CCM asks about it every round.
pub(crate) async fn join_machine(cluster: &Cluster, cloud: &Cloud, name: &str) -> Machine {
    let machine = cloud.add_machine(name).await;
    cluster.join(NewNode::named(name).provider_id(&machine.provider_id)).await;
    machine
}

pub(crate) async fn patch_node(cluster: &Cluster, name: &str, patch: Value) -> Node {
    Api::all(cluster.admin()).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
}

pub(crate) async fn label_node(cluster: &Cluster, name: &str, key: &str, value: Option<&str>) {
    patch_node(cluster, name, json!({"metadata": {"labels": {key: value}}})).await;
}

pub(crate) fn services(client: Client) -> Api<Service> {
    Api::namespaced(client, "default")
}

pub(crate) async fn patch_service(cluster: &Cluster, name: &str, patch: Value) -> Service {
    services(cluster.admin()).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
}

pub(crate) async fn create_annotated(cluster: &Cluster, service: NewService, key: &str, value: &str) {
    let mut service = service.build();
    service.metadata.annotations = Some([(key.into(), value.into())].into());
    services(cluster.admin()).create(&Default::default(), &service).await.unwrap();
}

pub(crate) fn labels(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"labels": {key: value}}})
}

/// Every object of the kinds that metes makes, and the Nodes and Services, but for versions and field owners.
pub(crate) async fn cluster_snapshot(cluster: &Cluster) -> Vec<Value> {
    let kinds = "ns,crd,clusterroles,clusterrolebindings,roles,rolebindings,validatingadmissionpolicies,\
                 validatingadmissionpolicybindings,services,nodes";
    let mut list: Value =
        serde_json::from_str(&kubectl(cluster, &["get", kinds, "-A", "-o", "json"], None).await).unwrap();
    let Value::Array(items) = list["items"].take() else { panic!("no items") };
    items.into_iter().map(|item| with(item, json!({"metadata": {"resourceVersion": null}}))).collect()
}

/// Classes `a` and `b`, two Nodes and a Service of `a`'s, and a Node and a Service of nobody's.
pub(crate) async fn cluster_with_mixed_owners() -> Metes {
    let metes = metes().await;
    for name in ["w-1", "w-2"] {
        metes.join(NewNode::named(name).provider_id(format!("alpha://{name}")).label("pool", "x").untainted()).await;
    }
    metes.join(NewNode::named("stray").untainted().ready()).await;
    metes.create_service(NewService::named("classed").class("metes.dev/a")).await;
    metes.create_service(NewService::named("web").label("team", "x")).await;
    metes.ready_classes(&[("a", class_for("alpha")), ("b", json!({})), ("beta", class_for("beta"))]).await;
    metes
}
