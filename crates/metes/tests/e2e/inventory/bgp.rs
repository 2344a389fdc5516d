//! The inventory's BGP controller.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use metes_testbed::{Cloud, Metes, NewNode, NodeExt, identity, wait};
use serde_json::{Value, json};

use crate::support::{inventory::*, *};

fn peering(node: &Node) -> BTreeMap<&str, &str> {
    let annotations = node.annotations().iter();
    annotations
        .filter_map(|(key, value)| Some((key.strip_prefix("bgp.metes.dev/bgp-peers-")?, value.as_str())))
        .collect()
}

async fn allow(metes: &Metes, namespace: &str, verbs: &str, resource: &str) {
    let (user, name) = (identity("metal"), format!("bgp-{}", resource.split('.').next().unwrap()));
    let script = format!(
        "kubectl create role {name} -n {namespace} --verb={verbs} --resource={resource}
         kubectl create rolebinding {name} -n {namespace} --role={name} --user={user}"
    );
    assert!(metes.shell(&script).await.status.success());
}

#[tokio::test]
async fn kube_vip_gets_annotations_on_observed_nodes_and_a_password_only_if_that_is_asked_for() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    let observer = |prefix| json!({"nodes": {"discovery": "Disabled", "observe": {"classes": ["cloud"], "annotationPrefixes": [prefix]}}});
    metes.ready_classes(&[("cloud", class_for("alpha")), ("metal", observer("other.example/"))]).await;
    metes.namespace("vip", &[]).await;
    kubectl(&metes, &["create", "secret", "generic", "tor", "-n", "vip", "--from-literal=password=hunter2"], None)
        .await;
    let peer = |address| format!("{{address: {address}, asn: 65530, passwordSecret: tor}}");
    let file = |peers: &str, speaker| {
        format!(
            "machines: [{{name: vm, bgp: {{localASN: 65000, peers: [{peers}]}}}}]\nspeaker: {{namespace: vip, {speaker}}}"
        )
    };
    let two = [peer("10.9.0.1"), peer("10.9.0.2")].join(", ");
    let mount = Mount::new(&metes, &file(&two, ""));
    let (ccm, _other) = (mount.serve(&metes, &["--controllers=bgp"]), metes.run("cloud", &cloud, &[]));
    let machine = join_machine(&metes, &cloud, "vm").await;
    assert_mentions(
        &metes.event("Node", "vm", "NodeControllerFailed").await,
        &[Action::Annotate.phrase(), "annotationPrefixes"],
    );

    metes.apply_class("metal", observer("bgp.metes.dev/")).await;
    let node = metes.node_where("vm", "annotated", |node| !peering(node).is_empty()).await;
    let first =
        [("0-node-asn", "65000"), ("0-peer-asn", "65530"), ("0-peer-ip", "10.9.0.1"), ("0-src-ip", &*machine.address)];
    let second =
        [("1-node-asn", "65000"), ("1-peer-asn", "65530"), ("1-peer-ip", "10.9.0.2"), ("1-src-ip", &*machine.address)];
    assert_eq!(peering(&node), first.into_iter().chain(second).collect());
    assert_eq!((node.owner(), node.provider_id()), (Some("cloud"), Some(&*machine.provider_id)));
    assert_mentions(&metes.event("Node", "vm", "PasswordWithheld").await, &["speaker.passwordInAnnotation"]);

    mount.write(&file(&peer("10.9.0.1"), "passwordInAnnotation: true"));
    let names_secret = |event: &k8s_openapi::api::core::v1::Event| {
        event.reason.as_deref() == Some("NodeControllerFailed")
            && event.message.iter().any(|it| mentions(it, "vip/tor"))
    };
    wait::for_("an Event about the Secret", async || metes.events("Node", "vm").await.iter().any(names_secret)).await;
    allow(&metes, "vip", "get", "secrets").await;
    let node = metes.node_where("vm", "given the password", |node| peering(node).contains_key("0-bgp-pass")).await;
    assert_eq!(peering(&node), first.into_iter().chain([("0-bgp-pass", "aHVudGVyMg==")]).collect());
    assert!(!ccm.log().contains("hunter2") && !ccm.log().contains("aHVudGVyMg"));

    mount.write("machines: [{name: witness, bgp: {localASN: 1, sourceAddress: 10.9.0.9, peers: [{address: 10.9.0.1, asn: 2}]}}]");
    join_machine(&metes, &cloud, "witness").await;
    metes.node_where("witness", "annotated", |node| peering(node).get("0-src-ip") == Some(&"10.9.0.9")).await;
    assert_eq!(peering(&metes.node("vm").await.unwrap()), peering(&node), "a cut file ends no session");
    mount.write("machines: [{name: vm}]");
    metes.node_where("vm", "without peers", |node| peering(node).is_empty()).await;
}

/// The fields that are written, with the types that MetalLB's own CRD gives them. The API server refuses any other.
fn bgp_peer_crd() -> Value {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer", "format": "int64"}));
    let object = |properties| json!({"type": "object", "properties": properties});
    let selector = object(json!({"matchLabels": {"type": "object", "additionalProperties": text}}));
    let spec = object(json!({
        "myASN": number, "peerASN": number, "peerAddress": text, "sourceAddress": text,
        "peerPort": {"type": "integer", "default": 179}, "ebgpMultiHop": {"type": "boolean"},
        "nodeSelectors": {"type": "array", "items": selector},
        "passwordSecret": object(json!({"name": text, "namespace": text})),
    }));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "bgppeers.metallb.io"},
        "spec": {
            "group": "metallb.io",
            "scope": "Namespaced",
            "names": {"kind": "BGPPeer", "plural": "bgppeers"},
            "versions": [{"name": "v1beta2", "served": true, "storage": true, "schema": {"openAPIV3Schema": object(json!({"spec": spec}))}}],
        },
    })
}

#[tokio::test]
async fn metal_lb_gets_a_peer_object_for_each_node_and_peer_and_only_a_reference_to_the_password() {
    let metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    metes.namespace("metallb-system", &[]).await;
    kubectl(&metes, &["apply", "-f", "-"], Some(&bgp_peer_crd().to_string())).await;
    kubectl(&metes, &["wait", "--for=condition=Established", "crd/bgppeers.metallb.io"], None).await;
    allow(&metes, "metallb-system", "list,create,patch,delete", "bgppeers.metallb.io").await;
    let file = |peers: &str| {
        format!("machines: [{{name: a, bgp: {{localASN: 4200000000, {peers}}}}}]\nspeaker: {{type: MetalLB}}")
    };
    let two = "sourceAddress: 10.0.0.11, peers: [{address: 10.0.0.1, asn: 65530}, {address: 10.1.0.1, asn: 65531, multiHop: true, passwordSecret: tor}]";
    let mount = Mount::new(&metes, &file(two));
    let _ccm = mount.serve(&metes, &[]);
    let node = metes.join(NewNode::named("a").label("kubernetes.io/hostname", "host-a")).await;

    let are = async |expected: &[Value]| {
        wait::until(&format!("the peers {expected:?}"), async || {
            let list = get(&metes.admin(), "/apis/metallb.io/v1beta2/namespaces/metallb-system/bgppeers").await.ok();
            let items = list["items"].as_array().unwrap().clone();
            (items.len() == expected.len() && items.iter().all(|it| expected.contains(&it["spec"]))).then_some(items)
        })
        .await
    };
    let selector = json!([{"matchLabels": {"kubernetes.io/hostname": "host-a"}}]);
    let near = json!({"myASN": 4_200_000_000_u32, "peerASN": 65530, "peerAddress": "10.0.0.1", "peerPort": 179, "nodeSelectors": selector});
    let sourced = with(near.clone(), json!({"sourceAddress": "10.0.0.11"}));
    let secret = json!({"name": "tor", "namespace": "metallb-system"});
    let far = json!({"peerASN": 65531, "peerAddress": "10.1.0.1", "ebgpMultiHop": true, "passwordSecret": secret});
    let made = are(&[sourced.clone(), with(sourced, far)]).await;
    assert_eq!(made[0]["metadata"]["ownerReferences"][0]["uid"], json!(node.uid()));
    metes.node_where("a", "initialized", |node| node.provider_id().is_some() && peering(node).is_empty()).await;

    mount.write(&file("peers: [{address: 10.0.0.1, asn: 65530}]"));
    are(&[near]).await;
    let applies =
        metes.writes().into_iter().filter(|it| it.resource == "bgppeers" && it.verb == "patch" && it.code < 300);
    assert_eq!(applies.count(), 3, "a peer that is as it should be is not written again");
    mount.write(&file("peers: []"));
    are(&[]).await;
}

#[tokio::test]
async fn a_new_prefix_leaves_no_peer_or_password_under_the_old_one_and_spares_those_of_others() {
    let metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    metes.namespace("speakers", &[]).await;
    kubectl(&metes, &["create", "secret", "generic", "tor", "-n", "speakers", "--from-literal=password=x"], None).await;
    allow(&metes, "speakers", "get", "secrets").await;
    let bgp = "{localASN: 1, sourceAddress: 10.9.0.9, peers: [{address: 10.9.0.1, asn: 2, passwordSecret: tor}]}";
    let file = |speaker| format!("machines: [{{name: a, bgp: {bgp}}}]\nspeaker: {{namespace: speakers, {speaker}}}");
    let mount = Mount::new(&metes, &file("passwordInAnnotation: true"));
    let _ccm = mount.serve(&metes, &[]);
    metes.join(NewNode::named("a")).await;
    let others = ["other.example/bgp-kept-by=other", "other.example/bgp-peers-0-peer-ip=10.9.0.2"];
    kubectl(&metes, &[&["annotate", "node", "a"][..], &others].concat(), None).await;
    metes.node_where("a", "given the password", |node| peering(node).contains_key("0-bgp-pass")).await;

    mount.write(&file("annotationPrefix: new.example"));
    let node =
        metes.node_where("a", "moved", |it| it.annotations().contains_key("new.example/bgp-peers-0-peer-ip")).await;
    let count = |prefix| node.annotations().keys().filter(|key| key.starts_with(prefix)).count();
    assert_eq!([count("bgp.metes.dev/"), count("other.example/")], [0, 2]);

    mount.write(&file("annotationPrefix: other.example"));
    let node = metes.node_where("a", "moved", |it| !it.annotations().contains_key("new.example/bgp-kept-by")).await;
    assert_eq!(node.annotations()["other.example/bgp-kept-by"], "other", "or the two would write in turns for ever");
}

#[tokio::test]
async fn a_node_that_kube_vip_cannot_find_by_its_hostname_label_is_reported() {
    let metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    let bgp = "{localASN: 1, sourceAddress: 10.9.0.9, peers: [{address: 10.9.0.1, asn: 2}]}";
    let mount = Mount::new(&metes, &format!("machines: [{{name: a, bgp: {bgp}}}, {{name: b, bgp: {bgp}}}]"));
    let _ccm = mount.serve(&metes, &[]);
    for (name, hostname) in [("a", "a"), ("b", "host-b")] {
        metes.join(NewNode::named(name).label("kubernetes.io/hostname", hostname)).await;
        metes.node_where(name, "annotated", |node| !peering(node).is_empty()).await;
    }
    assert_mentions(&metes.event("Node", "b", "HostnameMismatch").await, &["host-b"]);
    assert!(metes.events("Node", "a").await.iter().all(|it| it.reason.as_deref() != Some("HostnameMismatch")));
}
