//! The guard when it is damaged, too large, or cannot be written.

use metes_testbed::{Metes, wait};
use serde_json::{Value, json};

use crate::support::*;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// Gives the controller exactly these verbs on admission policies and their bindings.
async fn allow_on_guard(metes: &Metes, verbs: &[&str]) {
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/metes:controller";
    let mut role = get(&metes.admin(), path).await.ok();
    let rules = role["rules"].as_array_mut().unwrap().iter_mut();
    for rule in rules.filter(|rule| rule["apiGroups"][0] == "admissionregistration.k8s.io") {
        rule["verbs"] = json!(verbs);
    }
    send(&metes.admin(), "PUT", path, JSON, role).await.ok();

    wait::for_("the authorizer to notice", async || {
        can_i(metes, metes_testbed::CONTROLLER_USER, &["create", "validatingadmissionpolicies"]).await
            == (verbs != READ)
    })
    .await;
}

const READ: &[&str] = &["get", "list", "watch"];

#[tokio::test]
async fn a_class_is_not_programmed_while_its_guard_is_damaged_and_cannot_be_put_back() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let (policies, bindings) = ("validatingadmissionpolicies", "validatingadmissionpolicybindings");
    for (method, kind, resource, body) in [
        ("DELETE", policies, "nodes", json!({})),
        ("DELETE", bindings, "services", json!({})),
        ("PATCH", policies, "services", json!({"spec": {"failurePolicy": "Ignore"}})),
        ("PATCH", bindings, "nodes", json!({"spec": {"validationActions": ["Warn"]}})),
    ] {
        allow_on_guard(&metes, READ).await;
        let path = format!("{ADMISSION}/{kind}/{resource}.guard.metes.dev");
        send(&metes.admin(), method, &path, if method == "PATCH" { MERGE } else { JSON }, body).await.ok();
        assert_mentions(&metes.condition("a", "Programmed", "WriteFailed").await, &["forbidden", resource]);

        allow_on_guard(&metes, &["*"]).await;
        metes.condition("a", "Programmed", "Programmed").await;
    }
}

/// Waits for a status that the controller has written after this call, and returns the reason of `Programmed` in it.
async fn programmed_now(metes: &Metes, class: &str, priority: u32) -> Value {
    let path = format!("/apis/metes.dev/v1alpha1/cloudclasses/{class}");
    send(&metes.admin(), "PATCH", &path, MERGE, json!({"spec": {"priority": priority}})).await.ok();
    metes.condition(class, "Accepted", "Accepted").await;
    let conditions = get(&metes.admin(), &path).await.ok()["status"]["conditions"].take();
    conditions.as_array().unwrap().iter().find(|it| it["type"] == "Programmed").unwrap()["reason"].clone()
}

#[tokio::test]
async fn a_revision_that_cannot_be_written_leaves_the_older_classes_programmed_across_a_restart() {
    let mut metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    allow_on_guard(&metes, READ).await;
    metes.apply_class("b", class_for("beta")).await;
    metes.condition("b", "Programmed", "WriteFailed").await;
    assert_eq!(programmed_now(&metes, "a", 1).await, "Programmed");

    metes.start_controller(&[]).await;
    assert_eq!(programmed_now(&metes, "a", 2).await, "Programmed");
    assert_eq!(programmed_now(&metes, "b", 2).await, "WriteFailed");
    // A gateway gets no rights before the guard holds its CCM.
    let binding = |class| format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/metes:gateway:{class}");
    get(&metes.admin(), &binding("a")).await.ok();
    get(&metes.admin(), &binding("b")).await.refused(404);
}

#[tokio::test]
async fn a_guard_that_is_too_large_is_reported_and_the_stored_one_is_kept_up() {
    let metes = metes().await;
    // In CEL each of these letters takes ten characters.
    let wordy = |letters: usize| {
        let patterns: Vec<_> = (0..16).map(|number| format!("{number}{}", "é".repeat(letters))).collect();
        json!({"nodes": {"providerIDs": patterns}})
    };
    metes.ready_classes(&[("a", class_for("alpha")), ("big", wordy(200)), ("bigger", wordy(240))]).await;
    let path = format!("{ADMISSION}/validatingadmissionpolicies/nodes.guard.metes.dev");
    let stored = get(&metes.admin(), &path).await.ok()["spec"].take();

    metes.apply_class("last", wordy(220)).await;
    let message = metes.condition("last", "Programmed", "WriteFailed").await;
    assert_mentions(&message, &["100000", "spec.nodes.providerIDs", "bigger"]);
    assert_eq!(programmed_now(&metes, "a", 1).await, "Programmed");
    assert!(metes.writes().iter().all(|write| write.code != 422), "the API server was sent the large guard");

    send(&metes.admin(), "DELETE", &path, JSON, json!({})).await.ok();
    wait::for_("the guard to be put back", async || get(&metes.admin(), &path).await.json()["spec"] == stored).await;
    metes.ready_classes(&[("bigger", class_for("beta")), ("last", wordy(220))]).await;
}

#[tokio::test]
async fn a_guard_that_is_changed_or_deleted_is_put_back() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let base = "/apis/admissionregistration.k8s.io/v1";
    for (method, kind, body) in [
        ("PATCH", "validatingadmissionpolicybindings", json!({"spec": {"validationActions": ["Warn"]}})),
        (
            "PATCH",
            "validatingadmissionpolicies",
            json!({"metadata": {"labels": null}, "spec": {"failurePolicy": "Ignore"}}),
        ),
        ("DELETE", "validatingadmissionpolicies", json!({})),
    ] {
        let path = format!("{base}/{kind}/nodes.guard.metes.dev");
        let kept = get(&metes.admin(), &path).await.ok()["spec"].clone();
        send(&metes.admin(), method, &path, if method == "PATCH" { MERGE } else { JSON }, body).await.ok();
        wait::for_("the guard to be put back", async || get(&metes.admin(), &path).await.json()["spec"] == kept).await;
    }
    metes.condition("a", "Programmed", "Programmed").await;
}
