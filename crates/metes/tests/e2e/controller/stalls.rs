//! One stuck object delays only itself.

use kube::ResourceExt;
use kube::api::DeleteParams;
use metes_testbed::{Cloud, Metes, NewNode, NewService, ServiceExt, wait};
use serde_json::json;

use crate::support::*;

async fn class_is_gone(metes: &Metes, name: &str) {
    wait::for_(&format!("class {name} to go"), async || metes.classes().get_opt(name).await.unwrap().is_none()).await;
}

/// Shows that a `WriteRefused` Event is about writes that were accepted and then undone. A conflict is no refusal.
#[track_caller]
fn assert_no_write_was_refused(metes: &Metes, name: &str) {
    let codes: Vec<_> =
        metes.writes().iter().filter(|it| it.name == name && it.verb == "patch").map(|it| it.code).collect();
    assert!(codes.contains(&200) && codes.iter().all(|code| [200, 409].contains(code)), "{codes:?}");
}

/// Somebody's admission policy, which refuses this operation on the objects with `frozen` in their names.
async fn freeze(metes: &Metes, operation: &str, resources: &[&str]) {
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["v1"], "operations": [operation], "resources": resources});
    let validation =
        json!({"expression": "!object.metadata.name.contains('frozen')", "message": "frozen for the audit"});
    let admission = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "freeze"}, "spec": spec});
    for object in [
        admission(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}),
        ),
        admission("ValidatingAdmissionPolicyBinding", json!({"policyName": "freeze", "validationActions": ["Deny"]})),
    ] {
        kubectl(metes, &["create", "-f", "-"], Some(&object.to_string())).await;
    }
}

#[tokio::test]
async fn a_class_whose_rights_are_refused_holds_up_no_other() {
    let metes = metes().await;
    freeze(&metes, "CREATE", &["roles"]).await;
    let role = ["create", "role", "frozen", "--verb=get", "--resource=pods", "--dry-run=server"];
    wait::for_("the policy", async || !metes.kubectl(&role, None).await.status.success()).await;
    metes.apply_class("frozen", class_for("alpha")).await;
    assert_mentions(&metes.condition("frozen", "Programmed", "WriteFailed").await, &["frozen for the audit"]);
    metes.ready_classes(&[("b", class_for("beta"))]).await;
}

#[tokio::test]
async fn a_service_whose_updates_are_refused_holds_up_no_class() {
    let metes = metes().await;
    metes.ready_classes(&[("empty", class_for("beta"))]).await;
    metes.create_service(NewService::named("frozen")).await;
    freeze(&metes, "UPDATE", &["services", "services/status"]).await;
    let (admin, path) = (metes.admin(), "/api/v1/namespaces/default/services/frozen?dryRun=All");
    wait::for_("the policy", async || send(&admin, "PATCH", path, MERGE, labels("a", Some("b"))).await.code == 422)
        .await;

    metes.apply_class("a", default_for("alpha")).await;
    metes.condition("a", "Ready", "Ready").await;
    metes.classes().delete("empty", &DeleteParams::default()).await.unwrap();
    class_is_gone(&metes, "empty").await;
    metes.event("Service", "frozen", "WriteRefused").await;
    let reported = async || status_finding(&metes, "service/default/frozen", "WriteRefused").await;
    assert_mentions(&reported().await.unwrap(), &["frozen for the audit"]);

    kubectl(&metes, &["delete", "validatingadmissionpolicybinding", "freeze"], None).await;
    metes.service_where("frozen", "owned", |it| it.stamp() == Some(("a", "Owned"))).await;
    assert_eq!(reported().await, None);
}

#[tokio::test]
async fn a_write_that_ends_in_a_conflict_with_no_watch_event_is_tried_again() {
    let metes = metes().await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    let first = std::sync::atomic::AtomicBool::new(true);
    let conflict_once = move |request: &serde_json::Value| {
        let is_hit = request["name"] == "web" && first.swap(false, std::sync::atomic::Ordering::Relaxed);
        if is_hit { json!([{"op": "replace", "path": "/metadata/resourceVersion", "value": "1"}]) } else { json!([]) }
    };
    let _webhook = metes.webhook(&["services/status"], &["UPDATE"], conflict_once).await;
    metes.create_service(NewService::named("web")).await;
    metes.service_where("web", "owned", |it| it.stamp() == Some(("a", "Owned"))).await;
    assert!(metes.writes().iter().any(|write| write.name == "web" && write.code == 409));
}

#[tokio::test]
async fn a_webhook_that_removes_the_stamp_makes_the_controller_back_off() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let counter = std::sync::atomic::AtomicU32::new(0);
    let strip = move |request: &serde_json::Value| {
        // The annotation makes each write a change, with an event that leads to the next write.
        let seen = json!({"seen": counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string()});
        let stripped = json!([{"op": "add", "path": "/metadata/labels", "value": {}}, {"op": "add", "path": "/metadata/annotations", "value": seen}]);
        if request["name"] == "stripped" { stripped } else { json!([]) }
    };
    let _webhook = metes.webhook(&["nodes", "nodes/status"], &["UPDATE"], strip).await;
    metes.join(NewNode::named("stripped").provider_id("alpha://1")).await;
    metes.event("Node", "stripped", "WriteRefused").await;
    assert_no_write_was_refused(&metes, "stripped");
    metes.join(NewNode::named("other").provider_id("alpha://2")).await;
    metes.node_owned("other", "a").await;
    metes.apply_class("b", class_for("beta")).await;
    metes.condition("b", "Ready", "Ready").await;
    let writes = metes.writes().iter().filter(|write| write.name == "stripped" && write.verb == "patch").count();
    assert!(writes < 20, "{writes} writes");
}

#[tokio::test]
async fn a_webhook_that_never_answers_for_services_holds_up_no_node() {
    let mut metes = metes().await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    metes.stop_controller().await;
    // One for each write that the controller sends at once.
    for number in 0..16 {
        metes.create_service(NewService::named(&format!("web-{number}"))).await;
    }
    let _webhook = metes.webhook_that_hangs(&["services/status"], &["UPDATE"]).await;
    metes.start_controller(&[]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.node_owned("w-1", "a").await;
    assert!(metes.writes().iter().all(|write| !write.name.starts_with("web-") || write.verb == "create"));

    assert_mentions(&metes.event("Service", "web-0", "WriteRefused").await, &["webhook"]);
    metes.apply_class("b", class_for("beta")).await;
    metes.condition("b", "Synced", "Synced").await;
}

#[tokio::test]
async fn an_operator_that_removes_the_owner_label_again_and_again_makes_the_controller_back_off() {
    let metes = metes().await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    metes.create_service(NewService::named("web")).await;
    let operator = async {
        for _ in 0..10 {
            metes.service_where("web", "labeled", |it| it.labels().contains_key("owner.metes.dev/a")).await;
            patch_service(&metes, "web", labels("owner.metes.dev/a", None)).await;
        }
    };
    tokio::join!(operator, metes.event("Service", "web", "WriteRefused"));
    assert_no_write_was_refused(&metes, "web");
}

#[tokio::test]
async fn a_class_that_was_pruned_with_its_ccm_ends_by_the_step_that_status_gives() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "beta", "b").await;
    let matching = json!({"services": {"match": [{"labelSelector": {"matchLabels": {"cloud": "b"}}}]}});
    metes.ready_classes(&[("a", default_for("alpha")), ("b", with(class_for("beta"), matching))]).await;
    let ccm = metes.run("b", &cloud, &[]);
    metes.create_service(NewService::named("web").label("cloud", "b")).await;
    let address = wait_until_served(&metes, "web", "b", &cloud).await;
    drop(ccm);
    metes.classes().delete("b", &DeleteParams::default()).await.unwrap();
    services(metes.admin()).delete("web", &DeleteParams::default()).await.unwrap();
    metes.condition("b", "Ready", "Ready").await;

    metes.create_service(NewService::named("new").label("cloud", "b")).await;
    assert_mentions(&metes.event("Service", "new", "Unclaimed").await, &["b", &Ineligible::Terminating.to_string()]);
    assert_eq!(metes.service("default", "new").await.unwrap().stamp(), None);

    let advice = status_finding(&metes, "cloudclass/b", "Terminating").await.unwrap();
    // The command ends with its patch, which is in single quotes.
    let step = &advice[advice.find("kubectl patch cloudclass b").unwrap()..=advice.rfind("}'").unwrap() + 1];
    assert!(metes.shell(step).await.status.success());
    class_is_gone(&metes, "b").await;
    assert_mentions(&metes.event("Service", "web", "LoadBalancerAbandoned").await, &[&address]);
    assert!(metes.service("default", "web").await.is_none_or(|it| it.finalizers().is_empty()));
}
