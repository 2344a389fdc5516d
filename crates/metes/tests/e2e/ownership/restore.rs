//! Ownership after a cluster is restored from a backup.

use metes_testbed::{Cloud, Cluster, Counts, Metes, NewNode, NewService, identity};
use serde_json::{Value, json};

use crate::support::*;

/// As a backup tool keeps an object: with its metadata and spec, and without what the API server assigns.
fn as_backed_up(mut object: Value) -> Value {
    let assigned = json!({
        "metadata": {"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null, "generation": null},
        "spec": {"clusterIP": null, "clusterIPs": null},
        "status": null,
    });
    json_patch::merge(&mut object, &assigned);
    object
}

#[tokio::test]
async fn after_a_restore_every_service_returns_to_its_owner_with_no_command() {
    const NAME: &str = "example.com/load-balancer-name";
    let old = metes().await;
    let mut new = Metes::new(BINARY, Cluster::shared().await);
    let (a, b) = (Cloud::start(&new, "alpha", "a").await, Cloud::start(&new, "beta", "b").await);
    let matching =
        with(class_for("beta"), json!({"services": {"match": [{"labelSelector": {"matchLabels": {"cloud": "b"}}}]}}));
    old.ready_classes(&[("a", default_for("alpha")), ("b", matching)]).await;
    let cases = [
        (NewService::named("by-default"), "by-default", "a", &a),
        (NewService::named("by-match").label("cloud", "b"), "by-match", "b", &b),
        (NewService::named("by-class").class("metes.dev/b"), "by-class", "b", &b),
    ];
    [&a, &b].into_iter().for_each(|cloud| cloud.set_habits(json!({"nameAnnotation": NAME, "sweeps": true})));
    let ccms = [old.run("a", &a, &[]), old.run("b", &b, &[])];
    let machines =
        [("a-1", "a", join_machine(&old, &a, "a-1").await), ("b-1", "b", join_machine(&old, &b, "b-1").await)];
    let mut addresses = Vec::new();
    for (service, name, class, cloud) in cases.clone() {
        create_annotated(&old, service, NAME, name).await;
        addresses.push(wait_until_served(&old, name, class, cloud).await);
    }
    // The rules change, so that they would now give each Service to the other class.
    let matching =
        with(class_for("alpha"), json!({"services": {"match": [{"labelSelector": {"matchLabels": {"cloud": "b"}}}]}}));
    old.ready_classes(&[("a", matching), ("b", default_for("beta"))]).await;
    let mut backup = Vec::new();
    for object in ["service/by-default", "service/by-match", "service/by-class", "cloudclass/a", "cloudclass/b"] {
        backup.push(as_backed_up(
            serde_json::from_str(&kubectl(&old, &["get", object, "-o", "json"], None).await).unwrap(),
        ));
    }
    drop((ccms, old));

    new.ok(&["install", "--no-workloads"]).await;
    new.start_controller(&[]).await;
    // The Services come back before their classes.
    for object in &backup {
        kubectl(&new, &["create", "-f", "-"], Some(&object.to_string())).await;
    }
    for (name, class, machine) in &machines {
        new.grant_ccm(&identity(class)).await;
        new.join(NewNode::named(name).provider_id(&machine.provider_id)).await;
    }
    let _ccms = [new.run("a", &a, &[]), new.run("b", &b, &[])];
    for (name, class, _) in &machines {
        new.node_initialized(name, class).await;
    }
    for ((_, name, class, cloud), address) in cases.into_iter().zip(addresses) {
        assert_eq!(wait_until_served(&new, name, class, cloud).await, address);
    }
    assert_eq!([a.counts().await, b.counts().await], [1, 2].map(|created| Counts { created, deleted: 0 }));
}
