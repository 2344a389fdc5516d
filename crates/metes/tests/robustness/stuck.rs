//! Invariant 7: objects that metes cannot deal with, and newcomers that must not wait for them.

use k8s_openapi::api::admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use metes_testbed::{NewNode, NewService, NodeExt, ServiceExt, wait};
use serde_json::{from_value, json};
use tokio::time::timeout;

use crate::accounts::STUCK;
use crate::people::services;
use crate::rig::{Rig, attempt};

/// The name of the class, the Node and the Service that come last.
pub(crate) const NEWCOMER: &str = "newcomer";
/// The label by which the newcomer's class matches the Service that has no owner.
const OLD: &str = "test.example/old";

/// Makes a Node and a Service whose updates somebody's admission policy refuses, and an old Service with no owner.
pub(crate) async fn plant(rig: &Rig) {
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resourceNames": [STUCK, "stuck-canary"],
        "resources": ["nodes", "nodes/status", "services", "services/status"],
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = json!({"policyName": STUCK, "validationActions": ["Deny"]});
    let object = |spec| json!({"metadata": {"name": STUCK}, "spec": spec});
    let policies = Api::<ValidatingAdmissionPolicy>::all(rig.metes.admin());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(rig.metes.admin());
    policies.create(&Default::default(), &from_value(object(policy)).unwrap()).await.unwrap();
    bindings.create(&Default::default(), &from_value(object(binding)).unwrap()).await.unwrap();
    rig.metes.create_service(NewService::named("stuck-canary").cluster_ip()).await;
    let (edit, dry_run) = (Patch::Merge(json!({"metadata": {"labels": {OLD: ""}}})), PatchParams::default().dry_run());
    wait::for_("the policy to refuse", async || services(rig).patch("stuck-canary", &dry_run, &edit).await.is_err())
        .await;

    rig.metes.create_node(NewNode::named(STUCK).untainted().ready()).await;
    rig.metes.create_service(NewService::named(STUCK).class("metes.dev/a")).await;
    // A Direct CCM that serves the unclassed Services would own this one.
    if !rig.setup.direct_serves {
        let mut old = NewService::named("stuck-unowned").label(OLD, "").build();
        old.finalizers_mut().push("service.kubernetes.io/load-balancer-cleanup".into());
        services(rig).create(&Default::default(), &old).await.unwrap();
    }
}

/// Makes a class, a Node and a Service, and gives metes the time to deal with them. The checker judges whether it has.
pub(crate) async fn welcome(rig: &Rig) {
    // After a fault, the first requests can still fail.
    wait::for_("the API server", async || attempt(services(rig).get(STUCK)).await.is_some()).await;
    let matches = json!([{"labelSelector": {"matchLabels": {OLD: ""}}}]);
    rig.metes.apply_class(NEWCOMER, json!({"nodes": {"discovery": "Disabled"}, "services": {"match": matches}})).await;
    rig.metes.create_node(NewNode::named(NEWCOMER).untainted().ready()).await;
    rig.metes.create_service(NewService::named(NEWCOMER).class("metes.dev/a")).await;
    let dealt_with = async || {
        let class = rig.metes.classes().get(NEWCOMER).await.unwrap();
        let mut conditions = class.data["status"]["conditions"].as_array()?.iter();
        conditions.find(|it| it["type"] == "Ready" && it["status"] == "True")?;
        rig.metes.node(NEWCOMER).await?.state()?;
        rig.metes.service("default", NEWCOMER).await?.stamp().map(drop)
    };
    let _ = timeout(rig.setup.patience, wait::within(2 * rig.setup.patience, "the newcomers", dealt_with)).await;
}
