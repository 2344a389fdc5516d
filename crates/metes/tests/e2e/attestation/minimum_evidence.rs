//! `minimumEvidence`, with a stock CCM behind its gateway.

use metes_testbed::{Cloud, Metes, NewCertificate, NewNode, NewService, NodeExt, identity, wait};
use serde_json::{Value, json};

use crate::support::{attestation::*, *};

async fn require_evidence(metes: &Metes, level: &str, attestor: &Value) {
    let more = json!({"nodes": {"minimumEvidence": level}, "services": {"default": true}});
    metes.ready_classes(&[("a", with(attested_by(attestor.clone()), more))]).await;
}

/// Two machines of no cloud: one that poses as initialized, and one that hopes to be discovered under a real one's name.
async fn join_liars(metes: &Metes, cloud: &Cloud, number: u8) -> [String; 2] {
    let [posing, hoping] = ["posing", "hoping"].map(|name| format!("{name}-{number}"));
    let lie = NewNode::named(&posing).provider_id("alpha://made-up").label("node.kubernetes.io/cloud-provider", "a");
    metes.join(lie.untainted().ready().address("203.0.113.9")).await;
    cloud.add_machine(&hoping).await;
    metes.join(NewNode::named(&hoping)).await;
    [posing, hoping]
}

#[tokio::test]
async fn a_lying_node_is_a_backend_only_where_its_word_counts_and_a_higher_level_takes_no_node_away() {
    let metes = metes().await;
    let (cloud, (openssl, attestor)) = (Cloud::start(&metes, "alpha", "a").await, x509_attestor(&metes).await);
    require_evidence(&metes, "SelfReported", &attestor).await;
    let _ccm = metes.run("a", &cloud, &[]);
    metes.create_service(NewService::named("web")).await;
    // The control.
    join_liars(&metes, &cloud, 0).await;
    cloud.balances("web", &["hoping-0", "posing-0"]).await;

    require_evidence(&metes, "Provisioned", &attestor).await;
    let mut liars = join_liars(&metes, &cloud, 1).await.to_vec();
    join_machine(&metes, &cloud, "provisioned").await;
    metes.ok(&["assign", "node/provisioned", "a"]).await;
    cloud.balances("web", &["hoping-0", "posing-0", "provisioned"]).await;
    assert_mentions(&metes.event("Node", "posing-0", "Unproven").await, &["Provisioned", "metes assign node/posing-0"]);
    assert_mentions(&metes.event("Node", "posing-1", "Unclaimed").await, &["minimumEvidence"]);

    require_evidence(&metes, "Attested", &attestor).await;
    liars.extend(join_liars(&metes, &cloud, 2).await);
    assert_mentions(&metes.fails(&["assign", "node/posing-2", "a"]).await, &["minimumEvidence", "Attested"]);
    label_node(&metes, "posing-2", REQUESTED_CLASS, Some("a")).await;
    assert_mentions(&metes.event("Node", "posing-2", "RequestRefused").await, &["metes attest"]);
    join_machine(&metes, &cloud, "attested").await;
    openssl.issue("leaf", NewCertificate::leaf("/CN=attested", "root"));
    attest_as(&metes, "attested", "leaf").await.unwrap();
    cloud.balances("web", &["attested", "hoping-0", "posing-0", "provisioned"]).await;
    cloud.lifecycle_rounds("attested").await;

    for liar in &liars {
        let node = metes.node_in(liar, "Unclaimed").await;
        assert_eq!((node.rights("a"), cloud.calls_about(liar).await), (None, 0), "{liar}");
        assert!(metes.events("Node", liar).await.iter().all(|it| it.type_.as_deref() == Some("Warning")), "{liar}");
    }
    let status: Value = serde_json::from_str(&metes.ok(&["status", "-o", "json"]).await).unwrap();
    let unproven = status["attention"].as_array().unwrap().iter().filter(|it| it["reason"] == "Unproven");
    let unproven: Vec<_> = unproven.map(|it| it["object"].as_str().unwrap()).collect();
    assert_eq!(unproven, ["node/hoping-0", "node/posing-0", "node/provisioned"]);

    // The owner still does its whole job on a Node that falls short.
    cloud.remove_machine("provisioned").await;
    wait::for_("its Node to be deleted", async || metes.node("provisioned").await.is_none()).await;
}

/// A class named after its level, for providerIDs of that name, with an attestor that nothing here satisfies.
fn at_level(name: &str, level: &str) -> Value {
    let attestor = json!({"bootstrapToken": {"groups": ["system:bootstrappers:none"]}});
    with(class_for(name), json!({"nodes": {"minimumEvidence": level, "attestors": [attestor]}}))
}

/// The control comes last.
const LEVELS: [(&str, &str); 3] = [("attested", "Attested"), ("provisioned", "Provisioned"), ("word", "SelfReported")];

#[tokio::test]
async fn a_kubelets_ignore_label_frees_it_only_where_its_word_counts() {
    let metes = metes().await;
    metes.ready_classes(&LEVELS.map(|(name, _)| (name, class_for(name)))).await;
    for (name, _) in LEVELS {
        metes.join(NewNode::named(name).provider_id(format!("{name}://1"))).await;
        metes.node_owned(name, name).await;
    }
    metes.ready_classes(&LEVELS.map(|(name, level)| (name, at_level(name, level)))).await;
    for (name, _) in LEVELS {
        let hide = labels("metes.dev/ignore", Some("true"));
        send(&metes.kubelet(name), "PATCH", &format!("/api/v1/nodes/{name}"), MERGE, hide).await.ok();
    }
    assert_eq!(metes.node_in("word", "Ignored").await.rights("word"), None);
    wait_until_controller_catches_up(&metes).await;
    for name in ["attested", "provisioned"] {
        assert_eq!(metes.node(name).await.unwrap().rights(name), Some("All"));
        label_node(&metes, name, "service.beta.kubernetes.io/exclude-node", Some("")).await;
        metes.node_in(name, "Ignored").await;
    }
}

#[tokio::test]
async fn a_direct_class_that_demands_evidence_initializes_no_unstamped_node() {
    let mut metes = metes().await;
    let direct = |(name, level)| (name, with(at_level(name, level), json!({"controller": {"type": "Direct"}})));
    metes.ready_classes(&LEVELS.map(direct)).await;
    metes.stop_controller().await;
    metes.join(NewNode::named("w-1")).await;
    let initialize = async |class| {
        let patch = json!({"spec": {"providerID": format!("{class}://1")}});
        send(&metes.client_as(&identity(class), &[]), "PATCH", "/api/v1/nodes/w-1", MERGE, patch).await
    };
    for class in ["attested", "provisioned"] {
        assert_mentions(&initialize(class).await.refused_by_guard(), &[class, Action::Initialize.phrase()]);
    }
    initialize("word").await.ok();
}

#[tokio::test]
async fn an_invalid_attestor_is_refused_with_the_field_and_the_fix() {
    let metes = metes().await;
    let place = json!({"configMap": "m", "key": "k"});
    let jwt = |jwt| json!({"subjects": ["*"], "jwt": with(json!({"issuer": "i", "keys": place}), jwt)});
    for (attestors, identifier) in [
        (json!([]), "minimumEvidence"),
        (json!([{"subjects": ["*"]}]), "bootstrapToken"),
        (json!([{"x509": {"bundle": place}, "bootstrapToken": {"groups": ["g"]}}]), "bootstrapToken"),
        (json!([{"bootstrapToken": {"groups": []}}]), "bootstrapToken.groups"),
        (json!([{"aws": {"certificates": place}}]), "attestors[0].accounts"),
        (json!([{"jwt": {"issuer": "i", "keys": place}}]), "subjects"),
        (json!([jwt(json!({"issuer": null}))]), "trustDomain"),
        (json!([jwt(json!({"keys": null}))]), "keysURL"),
        (json!([jwt(json!({"keys": null, "keysURL": "http://example.com"}))]), "^https://"),
        (json!([{"x509": {"bundle": place, "trustDomain": "spiffe://a"}}]), "x509.trustDomain"),
        (json!([{"x509": {"bundle": place}, "providerID": "a://{name}"}]), "attestors[0].providerID"),
    ] {
        let spec =
            json!({"controller": {"type": "None"}, "nodes": {"minimumEvidence": "Attested", "attestors": attestors}});
        let class =
            json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": "a"}, "spec": spec});
        let reply = send(&metes.admin(), "POST", "/apis/metes.dev/v1alpha1/cloudclasses", JSON, class).await;
        assert_mentions(&reply.refused(422), &["spec.nodes.attestors", identifier]);
    }
}
