//! What a gateway shows, by every way of asking.

use futures::{AsyncBufReadExt, StreamExt};
use kube::Client;
use metes_testbed::{Metes, NewNode, NewService, ServiceExt, Signal, wait};
use serde_json::{Value, json};

use crate::support::*;

/// Classes `a` and `b` with five Nodes each, of which number 0 is uninitialized.
async fn ten_nodes() -> Metes {
    let metes = metes().await;
    for number in 0..5 {
        for (class, vendor) in [("a", "alpha"), ("b", "beta")] {
            let node = NewNode::named(&format!("{class}-{number}")).provider_id(format!("{vendor}://{number}"));
            let node = node.realistic().address("192.0.2.1").label("parity", (number % 2).to_string());
            metes.join(if number == 0 { node } else { node.untainted() }).await;
        }
    }
    metes.ready_classes(&[("a", class_for("alpha")), ("b", class_for("beta"))]).await;
    metes
}

fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

/// Opens a watch, and returns a function that reads its next event.
async fn watch(client: &Client, path: &str) -> impl AsyncFnMut() -> Option<Value> + use<> {
    let mut lines =
        Box::pin(client.request_stream(http::Request::get(path).body(Vec::new()).unwrap()).await.unwrap().lines());
    async move || Some(serde_json::from_str(&lines.next().await?.unwrap()).unwrap())
}

#[tokio::test]
async fn gets_lists_and_pages_show_only_the_classes_nodes() {
    let metes = ten_nodes().await;
    let (_gateway, ccm) = metes.gateway("a").await;
    metes.grant_admin(&metes_testbed::identity("a")).await;
    let own = ["a-0", "a-1", "a-2", "a-3", "a-4"];

    let list = get(&ccm, "/api/v1/nodes?pretty=true").await.ok();
    assert_eq!(names(&list), own);
    assert_eq!(
        list["items"][1],
        with(get(&metes.admin(), "/api/v1/nodes/a-1").await.ok(), json!({"kind": null, "apiVersion": null}))
    );
    assert!(list["items"][0]["metadata"]["labels"][EXCLUDED].is_string());
    assert_eq!(names(&get(&ccm, "/api/v1/nodes?labelSelector=parity%3D1&labelSelector=").await.ok()), ["a-1", "a-3"]);
    assert!(names(&get(&ccm, "/api/v1/nodes?fieldSelector=metadata.name%3Db-1").await.ok()).is_empty());

    let (mut paged, mut token) = (Vec::new(), String::new());
    loop {
        let page = get(&ccm, &format!("/api/v1/nodes?limit=2&continue={token}")).await.ok();
        paged.push(names(&page).join(" "));
        let Some(next) = page["metadata"]["continue"].as_str() else { break };
        token = next.to_owned();
    }
    assert_eq!(paged, ["a-0 a-1", "a-2 a-3", "a-4"]);

    for accept in [JSON, PROTOBUF] {
        let read = async |path| request(&ccm, "GET", path, &[("accept", accept)], Vec::new()).await;
        for hidden in ["/api/v1/nodes/b-1", "/api/v1/nodes/b-1/status"] {
            assert_eq!(read(hidden).await.refused(404), "nodes \"b-1\" not found");
        }
        for path in ["/api/v1/nodes", "/api/v1/nodes/a-0"] {
            let reply = read(path).await;
            assert_eq!((reply.code, reply.headers["content-type"].to_str().unwrap()), (200, accept));
            assert!(reply.text().contains(EXCLUDED) && !reply.text().contains("beta://"));
        }
    }
    let kubeconfig = metes.gateway_kubeconfig("a");
    let shown = kubectl(&metes, &["--kubeconfig", kubeconfig.to_str().unwrap(), "get", "nodes"], None).await;
    assert!(shown.contains("a-4") && !shown.contains("b-"), "{shown}");
}

/// Trap 6: a view changes only with its object, so a watch needs no 410 and can always resume.
#[tokio::test]
async fn a_streaming_list_ends_with_its_bookmark_and_moves_arrive_as_events() {
    let metes = ten_nodes().await;
    let (_gateway, ccm) = metes.gateway("a").await;
    let streaming =
        "/api/v1/nodes?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    if !metes.streams_lists().await {
        // On the API server's own refusal, client-go lists instead.
        return assert_mentions(&get(&ccm, streaming).await.refused(422), &["sendInitialEvents"]);
    }
    let mut next = watch(&ccm, streaming).await;
    for _ in 0..5 {
        let event = next().await.unwrap();
        assert_eq!(
            (&event["type"], &event["object"]["spec"]["providerID"].as_str().unwrap()[..5]),
            (&json!("ADDED"), "alpha")
        );
    }
    let bookmark = next().await.unwrap();
    assert_eq!(bookmark["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"], "true");

    label_node(&metes, "b-1", "seen", Some("never")).await;
    metes.ready_classes(&[("a", class_for("beta")), ("b", class_for("gamma"))]).await;
    let version = bookmark["object"]["metadata"]["resourceVersion"].as_str().unwrap();
    let mut resumed = watch(&ccm, &format!("/api/v1/nodes?watch&resourceVersion={version}")).await;
    let (mut live, mut replayed) = (Vec::new(), Vec::new());
    let summary = |event: Value| {
        format!("{} {}", event["type"].as_str().unwrap(), event["object"]["metadata"]["name"].as_str().unwrap())
    };
    while !["DELETED a-0", "ADDED b-0"].iter().all(|event| live.iter().any(|seen| seen == event)) {
        let event = next().await.unwrap();
        if event["type"] == "BOOKMARK" {
            continue;
        }
        live.push(summary(event));
        replayed.push(summary(resumed().await.unwrap()));
    }
    assert_eq!(live, replayed);
    assert!(!live.iter().any(|event| event.ends_with("b-1")), "{live:?}");
}

#[tokio::test]
async fn a_client_that_stops_reading_a_watch_holds_up_no_other_and_misses_nothing() {
    // Together more than the sockets between the gateway and a client hold, which Linux caps at 4 MB for the sender.
    const WRITES: usize = 40;
    let metes = ten_nodes().await;
    let (_gateway, ccm) = metes.gateway("a").await;
    let path = "/api/v1/nodes?watch=true&fieldSelector=metadata.name%3Da-1";
    let (mut stalled, mut live) = (watch(&ccm, path).await, watch(&ccm, path).await);
    assert_eq!(stalled().await, live().await);

    let turn = |event: Option<Value>| event.unwrap()["object"]["metadata"]["annotations"]["turn"].take();
    for number in 0..WRITES {
        let annotations = json!({"turn": number.to_string(), "bulk": "x".repeat(250_000)});
        patch_node(&metes, "a-1", json!({"metadata": {"annotations": annotations}})).await;
        assert_eq!(turn(wait::until("the event", async || Some(live().await)).await), number.to_string());
    }
    assert_eq!(names(&get(&ccm, "/api/v1/nodes").await.ok()).len(), 5);
    let mut version = String::new();
    for number in 0..WRITES {
        let mut event = stalled().await;
        // The API server ends a watch that has fallen far behind, and an informer then resumes it.
        if event.is_none() {
            stalled = watch(&ccm, &format!("{path}&resourceVersion={version}")).await;
            event = stalled().await;
        }
        version = event.as_ref().unwrap()["object"]["metadata"]["resourceVersion"].as_str().unwrap().into();
        assert_eq!(turn(event), number.to_string());
    }
}

#[tokio::test]
async fn a_foreign_service_is_masked_in_a_single_look_and_left_out_of_a_watch() {
    let metes = ten_nodes().await;
    let (_gateway, ccm) = metes.gateway("a").await;
    for (name, class) in [("foreign", "metes.dev/b"), ("own", "metes.dev/a")] {
        metes.create_service(NewService::named(name).class(class)).await;
        metes.service_where(name, "stamped", |it| it.stamp().is_some()).await;
        let served = json!({
            "metadata": {"finalizers": ["example.com/hold", STOCK_FINALIZER]},
            "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}},
        });
        send(&metes.admin(), "PATCH", &format!("/api/v1/namespaces/default/services/{name}/status"), MERGE, served)
            .await
            .ok();
        metes
            .service_where(name, "renamed", |it| {
                kube::ResourceExt::finalizers(it).contains(&"metes.dev/cleanup".into())
            })
            .await;
    }
    let essentials = |service: &Value| {
        let mut finalizers: Vec<String> =
            serde_json::from_value(service["metadata"]["finalizers"].clone()).unwrap_or_default();
        finalizers.sort();
        json!([
            service["spec"]["type"],
            service["spec"]["loadBalancerClass"],
            finalizers,
            service["status"]["loadBalancer"]["ingress"][0]["ip"]
        ])
    };
    let expected = [
        ("foreign", json!(["LoadBalancer", "metes.dev/Foreign", [], null])),
        ("own", json!(["LoadBalancer", null, ["example.com/hold", STOCK_FINALIZER], "192.0.2.9"])),
    ];
    for (name, expected) in expected.clone() {
        let named = format!("fieldSelector=metadata.name%3D{name}");
        assert_eq!(essentials(&get(&ccm, &format!("/api/v1/namespaces/default/services/{name}")).await.ok()), expected);
        assert_eq!(essentials(&get(&ccm, &format!("/api/v1/services?{named}")).await.ok()["items"][0]), expected);
    }
    // A watch begins with the Services in the order of their names.
    let mut next = watch(&ccm, "/api/v1/services?watch=true&fieldSelector=metadata.name!%3Dkubernetes").await;
    assert_eq!(essentials(&next().await.unwrap()["object"]), expected[1].1);
}

#[tokio::test]
async fn other_forms_are_refused_and_the_rest_passes_as_the_class() {
    let metes = ten_nodes().await;
    let (gateway, ccm) = metes.gateway("a").await;
    get(&ccm, "/api/v1/watch/nodes").await.refused(403);
    get(&ccm, "/api/v1/nodes/a-1/proxy/pods").await.refused(403);
    get(&ccm, "/api/v1/pods/../nodes").await.refused(400);
    get(&ccm, &format!("/api/v1/nodes?labelSelector=!{EXCLUDED}")).await.refused(400);
    assert_mentions(
        &get(&ccm, "/api/v1/services?fieldSelector=spec.type%3DLoadBalancer").await.refused(400),
        &["spec.type"],
    );
    get(&ccm, "/api/v1/nodes?labelSelector=)%20or%20(").await.refused(400);
    for accept in ["application/yaml", "application/json;as=Table;v=v1;g=meta.k8s.io"] {
        request(&ccm, "GET", "/api/v1/services", &[("accept", accept)], Vec::new()).await.refused(406);
    }

    let metadata_only = [("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json")];
    request(&ccm, "GET", "/api/v1/nodes?watch=true", &metadata_only, Vec::new()).await.refused(406);

    assert_eq!(get(&ccm, "/healthz").await.text(), "ok");
    let headers = [("content-type", JSON), ("impersonate-user", "admin"), ("impersonate-group", "system:masters")];
    let review =
        request(&ccm, "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", &headers, b"{}".to_vec()).await;
    assert_eq!(review.ok()["status"]["userInfo"]["username"], metes_testbed::identity("a"));

    let kubeconfig = metes.gateway_kubeconfig("a");
    let wrong = metes
        .kubectl(&["--kubeconfig", kubeconfig.to_str().unwrap(), "--token=wrong", "get", "--raw=/api/v1/nodes"], None)
        .await;
    assert!(!wrong.status.success());
    wait_until_gateway_refuses(&gateway, "a", "Unauthorized").await;
}

/// Trap 2.
#[tokio::test]
async fn it_answers_503_before_its_class_is_ready_and_after_it_is_gone() {
    let mut metes = metes().await;
    metes.stop_controller().await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.apply_class("a", class_for("alpha")).await;
    let gateway = metes.spawn_gateway("a", &metes.kubeconfig_as(&metes_testbed::identity("a"), &[]));
    gateway.wait_until_live().await;
    let ccm = metes.gateway_client("a").await;
    wait::for_("the refusal to name what is missing", async || {
        mentions(&get(&ccm, "/api/v1/nodes").await.refused(503), "metes controller")
    })
    .await;
    assert_eq!(gateway.health("/readyz").await, Some(503));

    metes.start_controller(&[]).await;
    let first =
        wait::until("it to serve", async || Some(get(&ccm, "/api/v1/nodes").await).filter(|it| it.code != 503)).await;
    assert_eq!(names(&first.ok()), ["w-1"]);

    let mut next = watch(&ccm, "/api/v1/nodes?watch=true").await;
    metes.classes().delete("a", &Default::default()).await.unwrap();
    send(&metes.admin(), "DELETE", "/api/v1/nodes/w-1", JSON, json!({})).await.ok();
    while next().await.is_some() {}
    get(&ccm, "/api/v1/nodes").await.refused(503);
    assert!(metes.classes().get_opt("a").await.unwrap().is_none(), "it stopped serving while its class was there");
}

#[tokio::test]
async fn a_restarted_sidecar_serves_the_kubeconfig_that_the_ccm_already_has() {
    let metes = ten_nodes().await;
    let (gateway, ccm) = metes.gateway("a").await;
    let mode = std::os::unix::fs::MetadataExt::mode(&metes.gateway_kubeconfig("a").metadata().unwrap());
    assert_eq!(mode & 0o777, 0o600);
    gateway.signal(Signal::KILL);
    gateway.wait().await;

    let (gateway, _) = metes.gateway("a").await;
    assert_eq!(names(&get(&ccm, "/api/v1/nodes").await.ok()).len(), 5);
    gateway.signal(Signal::TERM);
    assert!(gateway.wait().await.success());

    let own = metes.kubeconfig_as(&metes_testbed::identity("a"), &[]);
    let (before, path) = (std::fs::read(&own).unwrap(), own.to_str().unwrap());
    let error = metes.fails(&["gateway", "--class=a", "--kubeconfig", path, "--write-kubeconfig", path]).await;
    assert_mentions(&error, &[path]);
    assert_eq!(std::fs::read(&own).unwrap(), before);
}

/// client-go drops an event whose UID has a hash outside the shard, whether or not the API server knows shards.
#[tokio::test]
async fn a_withdrawal_reaches_the_shard_of_its_object_without_the_objects_uid() {
    let metes = ten_nodes().await;
    let (_gateway, ccm) = metes.gateway("a").await;
    metes.create_service(NewService::named("web").class("metes.dev/b")).await;
    let service = metes.service_where("web", "stamped", |it| it.stamp().is_some()).await.metadata;
    let (uid, version) = (service.uid.unwrap(), service.resource_version.unwrap());
    let sixteenth = |uid: &str| u128::from(metes_policy::stable_hash(uid) >> 60);
    let [start, end] = [0, 1].map(|step| (sixteenth(&uid) + step) << 60);
    let shard = format!("shardSelector=shardRange(object.metadata.uid,%27{start:#018x}%27,%27{end:#018x}%27)");

    // The gateway has not listed the Service, so it must assume that the CCM has it from an earlier gateway.
    let mut next = watch(&ccm, &format!("/api/v1/services?watch=true&resourceVersion={version}&{shard}")).await;
    patch_service(&metes, "web", json!({"metadata": {"annotations": {"example.com/touched": "1"}}})).await;
    let event = next().await.unwrap();
    let shown = event["object"]["metadata"]["uid"].as_str().unwrap();
    assert_eq!((&event["type"], sixteenth(shown)), (&json!("DELETED"), sixteenth(&uid)));
    assert_ne!(shown, uid);

    let narrow = "shardSelector=shardRange(object.metadata.uid,%270x0%27,%270x1%27)";
    assert_mentions(&get(&ccm, &format!("/api/v1/nodes?watch=true&{narrow}")).await.refused(400), &["shardSelector"]);
}

#[tokio::test]
#[ignore = "needs an API server that shards; set METES_TEST_KUBERNETES to 1.38 or later"]
async fn the_shards_of_a_list_add_up_to_the_classs_nodes() {
    let metes = ten_nodes().await;
    let (_gateway, ccm) = metes.gateway("a").await;
    let mut all = Vec::new();
    for [start, end] in [[0, 1_u128 << 63], [1 << 63, 1 << 64]] {
        let shard = format!("shardSelector=shardRange(object.metadata.uid,%27{start:#018x}%27,%27{end:#018x}%27)");
        let list = get(&ccm, &format!("/api/v1/nodes?{shard}")).await.ok();
        assert!(list["metadata"]["shardInfo"].is_object(), "{}", list["metadata"]);
        all.extend(names(&list).into_iter().map(String::from));
    }
    all.sort();
    assert_eq!(all, ["a-0", "a-1", "a-2", "a-3", "a-4"]);
}
