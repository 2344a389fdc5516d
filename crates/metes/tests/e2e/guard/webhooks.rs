//! The guard beside other people's webhooks.

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NodeExt, identity};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn nodes_are_initialized_while_a_webhook_for_new_services_is_down() {
    let cluster = Cluster::shared().await;
    let _webhook = cluster.webhook_that_is_down(&["services"], &["CREATE", "UPDATE"]).await;
    let metes = Metes::start(BINARY, cluster).await;
    let service = json!({"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]}});
    send(&metes.admin(), "POST", "/api/v1/namespaces/default/services", JSON, service).await.refused(500);

    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let _ccm = metes.run("a", &cloud, &[]);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;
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
        assert_mentions(&reply.refused_by_guard(), &[Action::Annotate.phrase()]);
    }
}
