//! `metes pause`, `metes resume` and `whenExhausted: Pause`.

use metes_testbed::{Cloud, NewNode, NewService, NodeExt, ServiceExt, identity, wait};
use serde_json::json;

use crate::support::{world::*, *};

const HELD: &str = r#"metes_gateway_held_deletes_total{class="aws",cause="Paused"}"#;

#[tokio::test]
async fn while_a_class_is_paused_nothing_is_deleted_or_moved_and_new_objects_are_served() {
    let world = World::start().await;
    let World { metes, aws, hetzner, ccms, .. } = &world;
    join_machine(metes, aws, "gone").await;
    metes.node_initialized("gone", "aws").await;
    metes.ok(&["pause", "aws", "--reason=incident 7"]).await;
    assert_mentions(&metes.condition("aws", "Paused", "Paused").await, &["incident 7"]);
    // Applying the class from git leaves the pause alone.
    metes.apply_class("aws", default_for("alpha")).await;

    aws.remove_machine("gone").await;
    ccms[0].wait_for_metric(HELD, |count| count > 1).await;
    let round_the_gateway = metes.client_as(&identity("aws"), &[]);
    let refusal = send(&round_the_gateway, "DELETE", "/api/v1/nodes/gone", JSON, json!({})).await.refused_by_guard();
    assert_mentions(&refusal, &["gone", "paused"]);
    assert_eq!(json_output(metes, &["explain", "node/gone"]).await["next"], "metes resume aws");

    assert_mentions(&metes.fails(&["assign", "node/aws-1", "on-premises"]).await, &["aws", "paused"]);
    for (service, class) in [("web", "hetzner"), ("api", "aws")] {
        patch_service(metes, service, labels("metes.dev/class", Some(class))).await;
        metes.event("Service", service, "MoveHeld").await;
    }
    label_node(metes, "rack-1", REQUESTED_CLASS, Some("aws")).await;
    metes.event("Node", "rack-1", "MoveHeld").await;
    metes.ok(&["assign", "--clear", "node/rack-1", "service/api"]).await;
    metes.create_service(NewService::named("new")).await;
    wait_until_served(metes, "new", "aws", aws).await;
    world.has_lost_nothing().await;

    let paused = doctor(metes, &[]).await.into_iter().find(|it| it["reason"] == "Paused").unwrap();
    assert!(paused["fix"].is_null(), "resuming would replace a load balancer: {paused}");
    let (status, screen) = metes.cli_on_terminal(&["resume", "aws"], "n\n").await;
    assert!(!status.success() && screen.contains("service/default/web"), "{screen}");
    metes.ok(&["resume", "aws"]).await;
    wait::for_("the Node to be deleted", async || metes.node("gone").await.is_none()).await;
    wait_until_served(metes, "web", "hetzner", hetzner).await;
    assert_eq!(metes.service("default", "api").await.unwrap().stamp(), Some(("hetzner", "Owned")));
    assert_eq!(metes.node("rack-1").await.unwrap().owner(), Some("on-premises"));
}

/// Four silent Nodes whose cloud has forgotten them, with a budget of one Node a second.
async fn forgetful_cloud(metes: &metes_testbed::Metes, when_exhausted: &str) -> Cloud {
    let cloud = Cloud::start(metes, "alpha", "aws").await;
    let deletion = json!({"maxNodes": 1, "periodSeconds": 1, "whenExhausted": when_exhausted});
    metes.ready_classes(&[("aws", with(class_for("alpha"), json!({"nodes": {"deletion": deletion}})))]).await;
    for number in 0..4 {
        let name = format!("w-{number}");
        metes.join(NewNode::named(&name).provider_id(cloud.add_machine(&name).await.provider_id).untainted()).await;
        metes.node_owned(&name, "aws").await;
    }
    cloud.set_amnesia(true).await;
    cloud
}

#[tokio::test]
async fn with_when_exhausted_wait_a_forgetful_cloud_gets_every_silent_node_in_the_end() {
    let metes = metes().await;
    let cloud = forgetful_cloud(&metes, "Wait").await;
    let _ccm = run(&metes, "aws", &cloud, &[]);
    wait::for_("every Node to be deleted", async || metes.nodes().await.is_empty()).await;
}

#[tokio::test]
async fn a_spent_budget_pauses_the_class_even_with_no_controller_until_a_person_resumes_it() {
    let mut metes = metes().await;
    let cloud = forgetful_cloud(&metes, "Pause").await;
    metes.stop_controller().await;
    let ccm = run(&metes, "aws", &cloud, &[]);
    // The CCM tries three Nodes in each round of 200 ms, so this many attempts span several periods.
    ccm.wait_for_metric(HELD, |count| count > 45).await;
    assert_eq!(metes.nodes().await.len(), 3);
    assert_found(&doctor_findings(&metes).await, "DeletionHeld", &["kubectl delete node"]);

    metes.start_controller(&[]).await;
    metes.condition("aws", "Paused", "Paused").await;
    cloud.set_amnesia(false).await;
    let survivor = kube::ResourceExt::name_any(&metes.nodes().await[0]);
    cloud.lifecycle_rounds(&survivor).await;
    metes.ok(&["resume", "aws"]).await;
    cloud.remove_machine(&survivor).await;
    wait::for_("the new budget to be used", async || metes.nodes().await.len() == 2).await;
    metes.condition("aws", "Paused", "NotPaused").await;
}
