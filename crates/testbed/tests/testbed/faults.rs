//! Each fault does what it says.

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Node, ServiceAccount};
use kube::api::{ListParams, VersionMatch, WatchEvent};
use kube::config::Kubeconfig;
use kube::{Api, Config, ResourceExt};
use metes_testbed::{Cluster, Link, NewNode, Server, Trouble, wait};
use serde_json::{from_value, json};

fn code<T>(result: kube::Result<T>) -> Option<u16> {
    match result {
        Ok(_) => Some(200),
        Err(kube::Error::Api(status)) => Some(status.code),
        Err(_) => None,
    }
}

#[tokio::test]
async fn a_link_fails_in_each_way_and_recovers() {
    let cluster = Cluster::shared().await;
    let link = Link::start(&cluster, "admin", &["system:masters"]).await;
    let kubeconfig = Kubeconfig::read_from(link.kubeconfig()).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.default_retry = false;
    // A new client for each request: a link cuts its connections in the background, and a pooled one could be among them.
    let nodes = || Api::<Node>::all(config.clone().try_into().unwrap());
    let create = async |name| code(nodes().create(&Default::default(), &NewNode::named(name).build()).await);

    for (name, trouble, answer, arrives) in [
        ("down", Trouble::Down, None, false),
        ("throttled", Trouble::Throttled, Some(429), false),
        ("expired", Trouble::ExpiredToken, Some(401), false),
        ("lost", Trouble::LostAnswers, None, true),
    ] {
        link.set(Some(trouble));
        assert_eq!((create(name).await, cluster.node(name).await.is_some()), (answer, arrives), "{trouble:?}");
    }

    link.set(Some(Trouble::Stall("POST ")));
    let hits = link.hits();
    tokio::select! {
        answer = create("late") => panic!("a stalled request got {answer:?}"),
        () = wait::for_("the request to be held", async || link.hits() > hits) => {}
    }
    assert_eq!(code(nodes().get("late").await), Some(404));
    link.set(None);
    let late = wait::until("the request to arrive", async || cluster.node("late").await).await;

    link.outdate_watches();
    let mut events = nodes().watch(&Default::default(), &late.resource_version().unwrap()).await.unwrap().boxed();
    assert!(matches!(events.next().await, Some(Ok(WatchEvent::Error(status))) if status.code == 410));
}

#[tokio::test]
async fn a_token_is_refused_only_because_it_has_expired() {
    let cluster = Cluster::shared().await;
    let accounts = Api::<ServiceAccount>::namespaced(cluster.admin(), "kube-system");
    let account = from_value(json!({"metadata": {"generateName": "token-"}})).unwrap();
    let account = accounts.create(&Default::default(), &account).await.unwrap();
    for (hours, answer) in [(1, 200), (-1, 401)] {
        let expiry = Timestamp::now() + SignedDuration::from_hours(hours);
        let token = cluster.token_until(&account.name_any(), &account.uid().unwrap(), expiry);
        assert_eq!(code(cluster.client_with_token(&token).list_core_api_versions().await), Some(answer));
    }
}

#[tokio::test]
async fn etcd_forgets_old_revisions_and_survives_a_kill() {
    let cluster = Cluster::shared().await;
    let nodes = Api::<Node>::all(cluster.admin());
    let first = cluster.create_node(NewNode::named("first")).await.resource_version().unwrap();
    cluster.create_node(NewNode::named("second")).await;
    cluster.compact().await.unwrap();
    cluster.kill(Server::Etcd);
    cluster.restart(Server::Etcd).await;
    wait::for_("the data to be back", async || nodes.get("second").await.is_ok()).await;

    // The API server may still have that version in its cache.
    cluster.kill(Server::Api);
    cluster.restart(Server::Api).await;
    let then = ListParams::default().at(&first).matching(VersionMatch::Exact);
    assert_eq!(code(nodes.list(&then).await), Some(410));
}
