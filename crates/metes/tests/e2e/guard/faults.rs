//! The guard when it is damaged or too large, and beside other people's webhooks.

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NodeExt, Process, identity, wait};
use serde_json::{Value, json};

use crate::support::*;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";
/// The user of [`limited_controller`].
const CONTROLLER: &str = "system:serviceaccount:metes-system:metes-controller";

/// Class `checker` has only `Lifecycle` on the Nodes of class `a`, and `a` has only `Observe`.
async fn split_duties(metes: &Metes) {
    let delegations =
        json!([{"duty": "Initialize", "className": "starter"}, {"duty": "Lifecycle", "className": "checker"}]);
    let owner = json!({"controller": {"routes": "Enabled"}, "nodes": {"delegations": delegations}});
    let helper = json!({"nodes": {"discovery": "Disabled"}});
    metes.ready_classes(&[("starter", helper.clone()), ("checker", helper)]).await;
    metes.ready_classes(&[("a", with(class_for("alpha"), owner))]).await;
}

#[tokio::test]
async fn a_node_field_that_the_guard_does_not_name_needs_the_right_to_describe() {
    let metes = metes().await;
    split_duties(&metes).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").realistic()).await;
    metes.node_owned("w-1", "a").await;
    let write = async |class: &str, subresource: &str, patch: &Value| {
        let path = format!("/api/v1/nodes/w-1{subresource}?dryRun=All");
        send(&metes.client_as(&identity(class), &[]), "PATCH", &path, MERGE, patch.clone()).await
    };
    for (subresource, patch) in [
        ("/status", json!({"status": {"phase": "Terminated"}})),
        ("/status", json!({"status": {"images": null}})),
        ("/status", json!({"status": {"nodeInfo": {"kubeletVersion": "v0"}}})),
        ("", json!({"metadata": {"generateName": "w-"}})),
        ("", json!({"spec": {"unschedulable": true}})),
    ] {
        write("starter", subresource, &patch).await.ok();
        for class in ["a", "checker"] {
            assert_mentions(&write(class, subresource, &patch).await.refused(403), &["may not edit Node w-1"]);
        }
    }
}

#[tokio::test]
async fn a_ccm_may_drop_the_stamp_condition_but_not_add_or_change_it() {
    let mut metes = metes().await;
    let shared = "system:serviceaccount:kube-system:node-controller";
    let controller = json!({"controller": {"type": "Direct", "identities": [identity("a"), shared]}});
    metes.ready_classes(&[("a", with(class_for("alpha"), controller))]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.node_owned("w-1", "a").await;
    metes.grant_admin(shared).await;
    let ccms = [rogue(&mut metes).await, metes.client_as(shared, &[])];

    let (path, dry_run) = ("/api/v1/nodes/w-1/status", "/api/v1/nodes/w-1/status?dryRun=All");
    let condition =
        |kind, message| json!({"status": {"conditions": [{"type": kind, "status": "True", "message": message}]}});
    let no_conditions = json!({"status": {"conditions": null}});
    for stored in [no_conditions.clone(), condition("metes.dev/Stamp", "signed")] {
        send(&metes.admin(), "PATCH", path, MERGE, stored).await.ok();
        for ccm in &ccms {
            let forged = send(ccm, "PATCH", dry_run, STRATEGIC, condition("metes.dev/Stamp", "forged")).await;
            assert_mentions(&forged.refused(403), &["no CCM may"]);
            send(ccm, "PATCH", dry_run, STRATEGIC, condition("VendorHealthy", "")).await.ok();
            send(ccm, "PATCH", dry_run, MERGE, no_conditions.clone()).await.ok();
        }
    }
}

/// Installs metes, and runs its controller with the rights of the installed ServiceAccount.
async fn limited_controller() -> (Metes, Process) {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    metes.ok(&["install", "--image=example.com/metes:0"]).await;
    let controller = start_limited_controller(&metes).await;
    (metes, controller)
}

async fn start_limited_controller(metes: &Metes) -> Process {
    let args = ["controller", "--health-address=127.0.0.1:0"];
    let controller = metes.spawn("controller", &metes.kubeconfig_as(CONTROLLER, &[]), &args);
    controller.wait_for_log("leading").await;
    controller
}

/// Gives the controller exactly these verbs on admission policies and their bindings.
async fn allow_on_guard(metes: &Metes, verbs: &[&str]) {
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/metes:controller";
    let mut role = get(&metes.admin(), path).await.ok();
    let rules = role["rules"].as_array_mut().unwrap().iter_mut();
    for rule in rules.filter(|rule| rule["apiGroups"][0] == "admissionregistration.k8s.io") {
        rule["verbs"] = json!(verbs);
    }
    send(&metes.admin(), "PUT", path, JSON, role).await.ok();
    let can_i = ["auth", "can-i", "create", "validatingadmissionpolicies", "--as", CONTROLLER];
    wait::for_("the authorizer to notice", async || {
        metes.kubectl(&can_i, None).await.status.success() == (verbs != READ)
    })
    .await;
}

const READ: &[&str] = &["get", "list", "watch"];

#[tokio::test]
async fn a_class_is_not_programmed_while_its_guard_is_damaged_and_cannot_be_put_back() {
    let (metes, _controller) = limited_controller().await;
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
    let (metes, controller) = limited_controller().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    allow_on_guard(&metes, READ).await;
    metes.apply_class("b", class_for("beta")).await;
    metes.condition("b", "Programmed", "WriteFailed").await;
    assert_eq!(programmed_now(&metes, "a", 1).await, "Programmed");

    controller.signal(metes_testbed::Signal::TERM);
    controller.wait().await;
    let _controller = start_limited_controller(&metes).await;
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
    assert_mentions(&message, &["allows 100000", "spec.nodes.providerIDs of class bigger", "fewer or shorter"]);
    assert_eq!(programmed_now(&metes, "a", 1).await, "Programmed");
    assert!(metes.writes().iter().all(|write| write.code != 422), "the API server was sent the large guard");

    send(&metes.admin(), "DELETE", &path, JSON, json!({})).await.ok();
    wait::for_("the guard to be put back", async || get(&metes.admin(), &path).await.json()["spec"] == stored).await;
    metes.ready_classes(&[("bigger", class_for("beta")), ("last", wordy(220))]).await;
}

#[tokio::test]
async fn nodes_are_initialised_while_a_webhook_for_new_services_is_down() {
    let cluster = Cluster::shared().await;
    let _webhook = cluster.webhook_that_is_down(&["services"], &["CREATE", "UPDATE"]).await;
    let metes = Metes::start(BINARY, cluster).await;
    let service = json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
    send(&metes.admin(), "POST", "/api/v1/namespaces/default/services", JSON, service).await.refused(500);

    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let _ccm = metes.run("a", &cloud, &[]);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialised("w-1", "a").await;
}

/// The creation is also the only probe that release 0.1 sends, and the only one that its guard knows.
#[tokio::test]
async fn the_guard_is_proved_by_a_creation_while_a_webhook_for_service_status_is_down() {
    let cluster = Cluster::shared().await;
    let _webhook = cluster.webhook_that_is_down(&["services/status"], &["UPDATE"]).await;
    let metes = Metes::start(BINARY, cluster).await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    assert!(metes_controller::is_guard_in_force(&metes.admin()).await);
}

#[tokio::test]
async fn a_webhook_that_annotates_each_node_update_blocks_neither_the_shutdown_taint_nor_routes() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    split_duties(&metes).await;
    let machine = cloud.add_machine("w-1").await;
    let node = NewNode::named("w-1").provider_id(&machine.provider_id).address(&machine.address);
    metes.create_node(node.untainted().pod_cidr("10.244.1.0/24").label(REQUESTED_CLASS, "a")).await;
    let node = metes.node_owned("w-1", "a").await;
    assert_eq!((node.rights("a"), node.rights("checker")), (Some("Observe"), Some("Lifecycle")));
    let _webhook = metes
        .webhook(&["nodes", "nodes/status"], &["UPDATE"], |request| {
            let audit =
                json!({"example.com/request": request["uid"], "example.com/user": request["userInfo"]["username"]});
            let annotations = with(request["object"]["metadata"]["annotations"].clone(), audit);
            json!([{"op": "add", "path": "/metadata/annotations", "value": annotations}])
        })
        .await;

    let _checker = metes.run("checker", &cloud, &[]);
    cloud.stop_machine("w-1").await;
    let tainted = metes.node_where("w-1", "tainted", |node| node.has_taint(SHUTDOWN)).await;
    assert_eq!(tainted.annotations()["example.com/user"], identity("checker"));
    cloud.start_machine("w-1").await;
    metes.set_ready("w-1", true).await;
    metes.node_where("w-1", "untainted", |node| !node.has_taint(SHUTDOWN)).await;

    let _owner = metes.run("a", &cloud, &["--cluster-cidr=10.244.0.0/16"]);
    let routed = |node: &k8s_openapi::api::core::v1::Node| {
        let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|it| it.type_ == "NetworkUnavailable" && it.status == "False")
    };
    let node = metes.node_where("w-1", "routed", routed).await;

    // Annotations on their own, and those that metes reads, still need the right.
    let annotation = |key: &str| json!({"metadata": {"annotations": {key: "x"}}});
    let mut taints = json!(node.spec.unwrap().taints.unwrap_or_default());
    taints.as_array_mut().unwrap().push(json!({"key": SHUTDOWN, "effect": "NoSchedule"}));
    let shutdown = json!({"spec": {"taints": taints}});
    for patch in [annotation("example.com/own"), with(shutdown, annotation("provider-id.metes.dev/a"))] {
        let reply = send(&metes.client_as(&identity("checker"), &[]), "PATCH", "/api/v1/nodes/w-1", MERGE, patch).await;
        assert_mentions(&reply.refused(403), &["may not annotate"]);
    }
}
