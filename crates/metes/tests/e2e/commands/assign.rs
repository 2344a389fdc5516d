//! `metes assign`: what it forecasts, asks and moves.

use kube::ResourceExt;
use metes_api::keys::EXCLUDE_FROM_LOAD_BALANCERS;
use metes_testbed::{Cloud, Metes, NewNode, NewService, NodeExt, Process, ServiceExt};
use serde_json::{Value, json};

use crate::support::*;

/// What `assign` says that it would do to one object.
async fn forecast(metes: &Metes, object: &str, class: &str) -> String {
    json_output(metes, &["assign", "--dry-run", object, class]).await[0]["effect"].as_str().unwrap().to_owned()
}

/// `a` serves `web` from `a-1`. `b` is another account, with no Nodes.
async fn start(metes: &Metes, more: Value) -> (Cloud, Cloud, [Process; 2]) {
    let (a, b) = (Cloud::start(metes, "alpha", "a").await, Cloud::start(metes, "alpha", "b").await);
    metes.ready_classes(&[("a", with(default_for("alpha"), more)), ("b", class_for("alpha"))]).await;
    let ccms = [metes.run("a", &a, &[]), metes.run("b", &b, &[])];
    join_machine(metes, &a, "a-1").await;
    metes.node_initialized("a-1", "a").await;
    metes.create_service(NewService::named("web").label("metes.dev/class", "a")).await;
    wait_until_served(metes, "web", "a", &a).await;
    metes.condition("b", "Connected", "Connected").await;
    (a, b, ccms)
}

#[tokio::test]
async fn with_require_approval_only_assign_moves_a_service() {
    let metes = metes().await;
    let (a, b, _ccms) = start(&metes, json!({"services": {"moves": "RequireApproval"}})).await;
    let ask_for = async |class| patch_service(&metes, "web", labels("metes.dev/class", Some(class))).await;

    ask_for("b").await;
    assert_mentions(&metes.event("Service", "web", "ApprovalRequired").await, &["metes assign service/default/web b"]);
    sync_service(&metes, &a, "web").await;
    assert_eq!(a.counts().await.deleted, 0);

    metes.ok(&["assign", "service/default/web", "b"]).await;
    let address = wait_until_served(&metes, "web", "b", &b).await;
    // Git applies the old label again.
    ask_for("a").await;
    let waiting = status_finding(&metes, "service/default/web", "ApprovalRequired").await.unwrap();
    assert_mentions(&waiting, &["metes assign service/default/web a"]);
    metes.service_where("web", "without its approval", |it| !json!(it.status).to_string().contains("Approved")).await;
    sync_service(&metes, &b, "web").await;
    assert_eq!(wait_until_served(&metes, "web", "b", &b).await, address);
    assert_eq!((a.counts().await.created, b.counts().await.deleted), (1, 0));
}

#[tokio::test]
async fn on_a_terminal_assign_asks_before_it_deletes_a_load_balancer() {
    let metes = metes().await;
    let (a, b, _ccms) = start(&metes, json!({})).await;
    let to = |class| ["assign", "service/default/web", class];

    let (status, screen) = metes.cli_on_terminal(&to("b"), "n\n").await;
    assert!(!status.success(), "{screen}");
    assert_mentions(&screen, &[&forecast(&metes, "service/default/web", "b").await, "[y/N]"]);
    assert_eq!(metes.service("default", "web").await.unwrap().stamp(), Some(("a", "Owned")));
    let (status, screen) = metes.cli_on_terminal(&to("a"), "").await;
    assert!(status.success() && !screen.contains("[y/N]"), "{screen}");

    assert!(metes.cli_on_terminal(&to("b"), "y\n").await.0.success());
    wait_until_served(&metes, "web", "b", &b).await;
    assert!(metes.cli_on_terminal(&[&to("a")[..], &["--yes"]].concat(), "").await.0.success());
    wait_until_served(&metes, "web", "a", &a).await;
}

#[tokio::test]
async fn the_forecast_names_delegates_emptied_classes_and_the_owner_of_a_restored_service() {
    let mut metes = metes().await;
    let (_a, b, _ccms) = start(&metes, json!({})).await;
    let delegations = json!([{"duty": "Lifecycle", "className": "b"}]);
    metes
        .ready_classes(&[("metal", json!({"controller": {"type": "None"}, "nodes": {"delegations": delegations}}))])
        .await;
    metes.join(NewNode::named("spare").untainted()).await;

    assert_mentions(&forecast(&metes, "node/spare", "metal").await, &["metal", "b"]);
    assert_mentions(&forecast(&metes, "node/a-1", "b").await, &["service/default/web"]);

    b.add_machine("b-1").await;
    metes.create_node(NewNode::named("b-1").label(REQUESTED_CLASS, "b")).await;
    metes.node_initialized("b-1", "b").await;
    let with_backends = forecast(&metes, "service/default/web", "b").await;
    label_node(&metes, "b-1", EXCLUDE_FROM_LOAD_BALANCERS, Some("")).await;
    let without_backends = forecast(&metes, "service/default/web", "b").await;
    assert!(without_backends.len() > with_backends.len(), "no warning was added to: {with_backends}");
    let staying = forecast(&metes, "service/default/web", "a").await;

    metes.stop_controller().await;
    let mut restored = json!(metes.service("default", "web").await.unwrap());
    patch_service(&metes, "web", json!({"metadata": {"finalizers": null}})).await;
    services(metes.admin()).delete("web", &Default::default()).await.unwrap();
    restored = with(
        restored,
        json!({"metadata": {"uid": null, "resourceVersion": null}, "spec": {"clusterIP": null, "clusterIPs": null, "ports": [{"port": 80}]}, "status": null}),
    );
    kubectl(&metes, &["create", "-f", "-"], Some(&restored.to_string())).await;
    // The restored Service has no stamp, and gets the same forecasts as when it had one.
    assert_eq!(forecast(&metes, "service/default/web", "a").await, staying);
    assert_eq!(forecast(&metes, "service/default/web", "b").await, without_backends);
}

#[tokio::test]
async fn assign_forecasts_moves_and_waits() {
    let mut metes = cluster_with_mixed_owners().await;
    let forecast = metes.ok(&["assign", "nodes", "-l", "pool=x", "b", "--dry-run"]).await;
    assert_mentions(&forecast, &["node/w-1", "node/w-2", "b"]);
    assert_eq!(metes.node("w-1").await.unwrap().stamp("requested-class"), None);

    assert_eq!(metes.ok(&["assign", "nodes", "-l", "pool=x", "b"]).await, forecast);
    let owners: Vec<_> = metes.nodes().await.iter().map(|node| node.owner().map(str::to_owned)).collect();
    assert_eq!(owners, [None, Some("b".into()), Some("b".into())]);
    let lines: Value =
        serde_json::from_str(&metes.ok(&["assign", "services", "-l", "team", "b", "-o", "json"]).await).unwrap();
    assert_eq!((lines.as_array().unwrap().len(), &lines[0]["object"]), (1, &json!("service/default/web")));
    assert_mentions(lines[0]["effect"].as_str().unwrap(), &["b"]);
    assert_eq!(metes.service("default", "web").await.unwrap().stamp(), Some(("b", "Owned")));

    metes.stop_controller().await;
    let late = metes.fails(&["assign", "node/stray", "a", "--timeout=200ms"]).await;
    assert_mentions(&late, &["node/stray", "metes status"]);
    assert_eq!(metes.node("stray").await.unwrap().stamp("requested-class"), Some("a"));
}

#[tokio::test]
async fn assign_changes_nothing_unless_everything_can_go() {
    let metes = cluster_with_mixed_owners().await;
    let before = metes.nodes().await;
    let mut errors = Vec::new();
    for (args, expected) in [
        (&["node/stray", "node/w-1", "beta"][..], &["node/w-1", "spec.nodes.providerIDs"][..]),
        (&["node/stray", "service/default/classed", "b"], &["loadBalancerClass", "metes.dev/a"]),
        (&["node/stray", "node/absent", "b"], &["\"absent\" not found"]),
        (&["node/stray", "c"], &["CloudClass", "c"]),
        (&["pod/web", "b"], &["service/NAMESPACE/NAME"]),
        (&["--from=beta", "b"], &["beta"]),
        (&["node/..?x", "b"], &["..?x"]),
        (&["nodes", "b"], &["--selector"]),
        (&["nodes", "-l", "pool=none", "b"], &["selector"]),
        (&["nodes", "-l", "a\"&limit=1\n", "b"], &["unable to parse requirement"]),
    ] {
        let error = metes.fails(&[&["assign"], args].concat()).await;
        assert_mentions(&error, expected);
        errors.push(error);
    }
    assert_all_differ(&errors);
    let versions = |nodes: Vec<k8s_openapi::api::core::v1::Node>| {
        nodes.iter().map(ResourceExt::resource_version).collect::<Vec<_>>()
    };
    assert_eq!(versions(metes.nodes().await), versions(before));
}

#[tokio::test]
async fn assign_takes_kubectls_forms_a_whole_class_and_the_clearing_of_a_request() {
    let metes = cluster_with_mixed_owners().await;
    let objects = async |words: &[&str]| {
        let lines = json_output(&metes, &[&["assign"], words].concat()).await;
        Value::from_iter(lines.as_array().unwrap().iter().map(|line| line["object"].clone()))
    };
    assert_eq!(objects(&["svc", "web", "-n", "default", "b"]).await, json!(["service/default/web"]));
    assert_eq!(objects(&["nodes", "--from=a", "b"]).await, json!(["node/w-1", "node/w-2"]));
    assert_eq!(objects(&["--from=b", "a", "--dry-run"]).await, json!(["node/w-1", "node/w-2", "service/default/web"]));

    objects(&["--clear", "node", "w-1", "--dry-run"]).await;
    assert_eq!(metes.node("w-1").await.unwrap().stamp("requested-class"), Some("b"));
    objects(&["--clear", "node/w-1", "service/web"]).await;
    let (node, service) = (metes.node("w-1").await.unwrap(), metes.service("default", "web").await.unwrap());
    assert_eq!((node.stamp("requested-class"), node.owner()), (None, Some("b")));
    assert_eq!((service.labels().get("metes.dev/class"), service.stamp()), (None, Some(("b", "Owned"))));

    // Only its request keeps this Node in its CCM's view.
    label_node(&metes, "w-2", "metes.dev/ignore", Some("true")).await;
    assert_mentions(&metes.fails(&["assign", "--clear", "node/w-2"]).await, &["node/w-2", "nothing was changed"]);
}
