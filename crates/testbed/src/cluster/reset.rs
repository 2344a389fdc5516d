//! Clears away what one test left, before the next gets the control plane.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, stream};
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Namespace, Node, Service};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, Patch, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{from_value, json};

use super::{objects, rbac};
use crate::wait;

pub(super) async fn reset(admin: &Client) {
    // Policies and webhooks go first, since they could refuse the rest.
    tokio::join!(remove_webhooks(admin), remove_policies(admin), rbac::revoke_all(admin));
    let all = ListParams::default;
    tokio::join!(
        purge::<Node>(admin, all()),
        purge::<Service>(admin, all().labels("component!=apiserver")),
        purge::<Lease>(admin, all().labels("!apiserver.kubernetes.io/identity")),
        purge::<Deployment>(admin, all()),
        purge::<Event>(admin, all()),
        remove_classes(admin),
        rbac::unbind_ccms(admin),
        unlabel_namespaces(admin),
    );
}

/// Each of the testbed's webhooks refuses a ConfigMap with its name as a label, for as long as it is in force.
async fn remove_webhooks(admin: &Client) {
    let configurations = Api::<MutatingWebhookConfiguration>::all(admin.clone());
    for configuration in configurations.list(&Default::default()).await.expect("cannot list webhooks") {
        let name = configuration.name_any();
        configurations.delete(&name, &Default::default()).await.expect("cannot delete a webhook");
        let probe: ConfigMap =
            from_value(json!({"metadata": {"name": "canary", "labels": {&name: "canary"}}})).unwrap();
        let dry_run = PostParams { dry_run: true, ..Default::default() };
        wait::for_("admission to forget the last test's webhook", async || {
            Api::default_namespaced(admin.clone()).create(&dry_run, &probe).await.is_ok()
        })
        .await;
    }
}

async fn remove_policies(admin: &Client) {
    let (had_bindings, _) = tokio::join!(
        purge::<ValidatingAdmissionPolicyBinding>(admin, ListParams::default()),
        purge::<ValidatingAdmissionPolicy>(admin, ListParams::default()),
    );
    if had_bindings {
        await_admission(admin).await;
    }
}

/// Admission lags the stored policies by up to a second. Once a newer policy bites, the deleted ones are gone.
async fn await_admission(admin: &Client) {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    let name = format!("testbed-canary-{}", SERIAL.fetch_add(1, Relaxed));
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"],
        "resourceNames": [name],
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    let object = |spec| json!({"metadata": {"name": name}, "spec": spec});

    let policies = Api::<ValidatingAdmissionPolicy>::all(admin.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(admin.clone());
    policies.create(&Default::default(), &from_value(object(policy)).unwrap()).await.expect("cannot make a policy");
    bindings.create(&Default::default(), &from_value(object(binding)).unwrap()).await.expect("cannot make a binding");

    let probe =
        ConfigMap { metadata: ObjectMeta { name: Some(name.clone()), ..Default::default() }, ..Default::default() };
    let dry_run = PostParams { dry_run: true, ..Default::default() };
    wait::for_("admission to forget the last test's policies", async || {
        let answer = Api::default_namespaced(admin.clone()).create(&dry_run, &probe).await;
        matches!(answer, Err(kube::Error::Api(status)) if status.message.contains(&format!("Policy '{name}'")))
    })
    .await;
    bindings.delete(&name, &Default::default()).await.expect("cannot delete a binding");
    policies.delete(&name, &Default::default()).await.expect("cannot delete a policy");
}

async fn remove_classes(admin: &Client) {
    let definitions = Api::<CustomResourceDefinition>::all(admin.clone());
    let Some(crd) = definitions.get_opt("cloudclasses.metes.dev").await.expect("cannot get a CRD") else { return };
    let stored = crd.spec.versions.iter().find(|version| version.storage).unwrap();
    let kind = GroupVersionKind::gvk(&crd.spec.group, &stored.name, &crd.spec.names.kind);
    purge_resource(admin, &ApiResource::from_gvk_with_plural(&kind, &crd.spec.names.plural), ListParams::default())
        .await;
}

/// Without kube-controller-manager a namespace cannot be deleted.
async fn unlabel_namespaces(admin: &Client) {
    let namespaces =
        Api::<Namespace>::all(admin.clone()).list(&Default::default()).await.expect("cannot list namespaces");
    // The API server keeps one label, with the name.
    for namespace in namespaces.iter().filter(|namespace| namespace.labels().len() > 1) {
        objects::relabel(admin, &namespace.name_any(), &[]).await;
    }
}

async fn purge<K: Resource<DynamicType = ()>>(admin: &Client, selector: ListParams) -> bool {
    purge_resource(admin, &ApiResource::erase::<K>(&()), selector).await
}

/// Deletes the selected objects in all namespaces, whatever their finalizers. Returns whether there were any.
async fn purge_resource(admin: &Client, resource: &ApiResource, selector: ListParams) -> bool {
    let everywhere = Api::<DynamicObject>::all_with(admin.clone(), resource);
    let mut found = false;
    wait::for_(&format!("the last test's {} to go", resource.plural), async || {
        let left = unless_gone(everywhere.list_metadata(&selector).await).map(|list| list.items).unwrap_or_default();
        found |= !left.is_empty();
        stream::iter(&left).for_each_concurrent(16, |object| remove(admin, resource, &object.metadata)).await;
        left.is_empty()
    })
    .await;
    found
}

async fn remove(admin: &Client, resource: &ApiResource, object: &ObjectMeta) {
    let api: Api<DynamicObject> = match &object.namespace {
        Some(namespace) => Api::namespaced_with(admin.clone(), namespace, resource),
        None => Api::all_with(admin.clone(), resource),
    };
    let name = object.name.as_deref().unwrap();
    if object.finalizers.is_some() {
        let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        unless_gone(api.patch(name, &Default::default(), &release).await);
    }
    unless_gone(api.delete(name, &Default::default()).await);
}

fn unless_gone<T>(result: kube::Result<T>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        Err(error) => panic!("cannot reset the cluster: {error}"),
    }
}
