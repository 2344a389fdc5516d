//! Certificates that openssl has made, and what holds for every attestation.

use std::time::Instant;

use kube::ResourceExt;
use metes_testbed::{Metes, NewCertificate, NewNode, NodeExt, manual, wait};
use serde_json::{Value, json};

use crate::support::{attestation::*, *};

async fn explained(metes: &Metes, name: &str) -> Value {
    json_output(metes, &["explain", &format!("node/{name}")]).await
}

/// What `metes attest` writes for the Node with these files, while no controller is there to remove it.
async fn submit_evidence(metes: &Metes, node: &str, name: &str) -> String {
    let [certificate, key] = ["crt", "key"].map(|ending| format!("--file={}/{name}.{ending}", metes.dir().display()));
    let args = ["attest", &kubelet_flag(metes, node), "x509", &certificate, &key];
    let _waiting = metes.spawn("attest", &metes.admin_kubeconfig(), &args);
    metes.node_where(node, "annotated", |it| it.annotations().contains_key(EVIDENCE)).await.annotations()[EVIDENCE]
        .clone()
}

#[tokio::test]
async fn every_kind_of_key_verifies_and_explain_shows_the_facts() {
    let metes = metes().await;
    let (openssl, _) = x509_attestor(&metes).await;
    let other = openssl.issue("other", NewCertificate::authority("/CN=other", None));
    let untidy = format!("\u{feff}# Our roots\n{other}\nand the one in use:\n{}the end", openssl.read("root.crt"));
    let bundle = store_trust_material(&metes, "untidy", &untidy.replace('\n', "\r\n")).await;
    let attestor = json!({"x509": {"bundle": bundle}, "accounts": ["acme"], "providerID": "alpha://{instance}"});
    metes.ready_classes(&[("a", attested_by(attestor))]).await;
    let middle = openssl.issue("middle", NewCertificate::authority("/CN=middle", Some("root")));

    for (number, key) in ["P-256", "P-384", "P-521", "ed25519", "rsa:2048"].into_iter().enumerate() {
        let (name, subject) = (format!("w-{number}"), format!("/O=acme/CN=w-{number}"));
        let leaf = openssl.issue(&name, NewCertificate { key, ..NewCertificate::leaf(&subject, "middle") });
        let all = openssl.write(
            "all.pem",
            [openssl.read(&format!("{name}.key")), leaf, middle.clone()].concat().replace('\n', "\r\n"),
        );
        join(&metes, &name).await;
        attest(&metes, &name, &["x509", "-f", &all]).await.unwrap();
        let node = metes.node(&name).await.unwrap();
        assert_eq!((node.rights("a"), node.annotations().get(EVIDENCE)), (Some("All"), None), "{key}");
    }
    assert_mentions(&metes.event("Node", "w-0", "Attested").await, &["x509", "O=acme,CN=w-0"]);
    assert_eq!(verdict_count(metes.controller(), "Accepted").await, 5);
    let shown = explained(&metes, "w-0").await;
    assert_eq!((&shown["step"], &shown["evidence"]["attested instance"]), (&json!(2), &json!("\"w-0\"")));

    // A kubelet can rewrite the report, and nobody believes it.
    let report = metes.node("w-0").await.unwrap().annotations()["metes.dev/attestation"].replace("acme", "bank");
    let forged = json!({"metadata": {"annotations": {"metes.dev/attestation": report}}});
    send(&metes.kubelet("w-0"), "PATCH", "/api/v1/nodes/w-0", MERGE, forged).await.ok();
    let evidence = explained(&metes, "w-0").await["evidence"].take();
    assert!(evidence["attestation"].is_string() && evidence["attestation"] != shown["evidence"]["attestation"]);
    assert!(evidence["attested instance"].is_null() && !evidence.to_string().contains("bank"), "{evidence}");
}

#[tokio::test]
async fn each_fault_is_refused_with_its_own_reason() {
    let mut metes = metes().await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    let wanted = json!({"subjects": ["O=acme,*"], "providerID": "alpha://{instance}"});
    metes.ready_classes(&[("a", attested_by(with(attestor, wanted)))]).await;
    metes.stop_controller().await;
    openssl.issue("stranger", NewCertificate::authority("/CN=stranger", None));
    openssl.issue("impostor", NewCertificate::authority("/CN=root", None));
    let good = NewCertificate::leaf("/O=acme/CN=good", "root");
    let mut expected = Vec::new();
    for (name, certificate, reason) in [
        ("good", good, ""),
        ("expired", NewCertificate { valid: [-7200, -3600], ..good }, "Expired"),
        ("early", NewCertificate { valid: [3600, 7200], ..good }, "NotYetValid"),
        ("foreign", NewCertificate { issuer: Some("stranger"), ..good }, "UnknownIssuer"),
        ("forged", NewCertificate { issuer: Some("impostor"), ..good }, "BadSignature"),
        ("authority", NewCertificate::authority("/O=acme/CN=authority", Some("root")), "CaAsLeaf"),
        ("server", NewCertificate { extensions: "extendedKeyUsage=serverAuth", ..good }, "BadCertificate"),
        ("unwanted", NewCertificate { subject: "/O=acme,CN=x/CN=unwanted", ..good }, "FactMismatch"),
        ("neighbor", good, "WrongProviderId"),
    ] {
        join(&metes, name).await;
        openssl.issue(name, certificate);
        submit_evidence(&metes, name, name).await;
        expected.extend((!reason.is_empty()).then_some((name, reason)));
    }
    let genuine: Value = serde_json::from_str(&metes.node("good").await.unwrap().annotations()[EVIDENCE]).unwrap();
    let altered = |change| with(genuine.clone(), json!({"x509": change})).to_string();
    for (name, evidence, reason) in [
        ("copy", genuine.to_string(), "OtherNode"),
        ("renamed", altered(json!({"node": "renamed"})), "BadSignature"),
        ("mistyped", altered(json!({"algorithm": "PS256"})), "WrongKeyType"),
        ("unsigned", altered(json!({"algorithm": "none", "signature": ""})), "ForbiddenAlgorithm"),
        ("long", altered(json!({"chain": vec!["not even base64"; 9]})), "ChainTooLong"),
        ("large", "x".repeat(32 * 1024 + 1), "TooLarge"),
        ("garbage", "{\"x509\": \u{1b}[2J".into(), "Malformed"),
        ("unheard", json!({"jwt": "a.b.c"}).to_string(), "NoAttestor"),
    ] {
        join(&metes, name).await;
        present_evidence(&metes, name, &evidence).await;
        expected.push((name, reason));
    }

    metes.start_controller(&[]).await;
    metes.node_owned("good", "a").await;
    for (name, reason) in expected {
        let message = wait_until_refused(&metes, name, reason).await;
        assert!(verdict_count(metes.controller(), reason).await > 0, "{reason}");
        assert_eq!(explained(&metes, name).await["evidence"]["attestation"], message);
    }
    assert_mentions(&status_finding(&metes, "node/copy", "Unclaimed").await.unwrap(), &["OtherNode"]);
    assert_mentions(&wait_until_refused(&metes, "server", "BadCertificate").await, &["clientAuth"]);
    assert_mentions(
        &attest_as(&metes, "expired", "expired").await.unwrap_err(),
        &["Expired", "spec.nodes.attestors[0]"],
    );
}

#[tokio::test]
async fn an_attestation_outlives_its_evidence_its_attestor_and_the_controller_but_not_its_node() {
    let mut metes = metes().await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    metes.ready_classes(&[("a", attested_by(attestor.clone()))]).await;
    for name in ["w-1", "late"] {
        join(&metes, name).await;
    }
    wait::for_("a short-lived certificate to be accepted", async || {
        openssl.issue("brief", NewCertificate { valid: [-60, 2], ..NewCertificate::leaf("/CN=w-1", "root") });
        attest_as(&metes, "w-1", "brief").await.is_ok()
    })
    .await;
    let (attested, issued) = (metes.node("w-1").await.unwrap(), Instant::now());
    wait::for_("it to expire", async || issued.elapsed().as_secs() >= 3).await;
    assert_mentions(&attest_as(&metes, "late", "brief").await.unwrap_err(), &["Expired"]);

    metes.ready_classes(&[("a", attested_by(with(attestor.clone(), json!({"subjects": ["CN=other"]}))))]).await;
    present_evidence(&metes, "w-1", "garbage").await;
    metes.start_controller(&[]).await;
    wait_until_controller_catches_up(&metes).await;
    assert_eq!(metes.node("w-1").await.unwrap().labels(), attested.labels());
    assert_eq!(explained(&metes, "w-1").await["needsAttention"], false);

    // Good evidence of an earlier Node of the name, and its labels as a backup would restore them.
    metes.ready_classes(&[("a", attested_by(attestor))]).await;
    metes.stop_controller().await;
    openssl.issue("lasting", NewCertificate::leaf("/CN=w-2", "root"));
    join(&metes, "w-2").await;
    let evidence = submit_evidence(&metes, "w-2", "lasting").await;
    for name in ["w-1", "w-2"] {
        delete(&metes, name).await;
    }
    join(&metes, "w-2").await;
    present_evidence(&metes, "w-2", &evidence).await;
    let copied = attested.labels().iter().filter(|(key, _)| key.contains("/attest"));
    metes.create_node(copied.fold(NewNode::named("w-1"), |node, (key, value)| node.label(key, value))).await;
    metes.start_controller(&[]).await;
    wait_until_refused(&metes, "w-2", "OtherNode").await;
    assert_eq!(metes.node_in("w-1", "Unclaimed").await.stamp("attested-class"), None);
    attest_as(&metes, "w-2", "lasting").await.unwrap();
    assert_eq!(metes.node_owned("w-2", "a").await.stamp("attestation-refused"), None);
}

#[tokio::test]
async fn evidence_that_two_classes_accept_or_may_accept_waits_until_one_is_ahead() {
    let metes = metes().await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    let missing = with(attestor.clone(), json!({"x509": {"bundle": {"configMap": "late-roots"}}}));
    metes.ready_classes(&[("a", attested_by(attestor)), ("b", attested_by(missing.clone()))]).await;
    openssl.issue("leaf", NewCertificate::leaf("/CN=any", "root"));
    for name in ["w-1", "w-2", "w-3"] {
        join(&metes, name).await;
        submit_evidence(&metes, name, "leaf").await;
    }
    assert_mentions(&wait_until_refused(&metes, "w-1", "TrustUnavailable").await, &["b", "late-roots"]);
    store_trust_material(&metes, "late-roots", &openssl.read("root.crt")).await;
    assert_mentions(&wait_until_refused(&metes, "w-1", "Ambiguous").await, &["b", "priority"]);

    wait_until_refused(&metes, "w-3", "Ambiguous").await;
    let stamp =
        json!({format!("{STAMP}/owner"): "a", format!("{STAMP}/state"): "Owned", format!("rights.{STAMP}/a"): "All"});
    patch_node(&metes, "w-3", json!({"metadata": {"labels": stamp}})).await;
    metes.node_where("w-3", "attested for its owner", |it| it.stamp("attested-class") == Some("a")).await;
    label_node(&metes, "w-2", REQUESTED_CLASS, Some("a")).await;
    metes.node_owned("w-2", "a").await;
    metes.ready_classes(&[("b", with(attested_by(missing), json!({"priority": 1})))]).await;
    metes.node_owned("w-1", "b").await;
    assert_eq!(metes.node("w-2").await.unwrap().owner(), Some("a"));
}

/// The benchmark times this. Here the work that it causes is counted.
#[tokio::test]
async fn a_node_that_rewrites_bad_evidence_in_a_loop_is_heard_seldom_and_holds_up_nobody() {
    let metes = metes().await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    metes.ready_classes(&[("a", attested_by(attestor))]).await;
    openssl.issue("leaf", NewCertificate::leaf("/CN=any", "root"));
    join(&metes, "noisy").await;
    let (began, done, kubelet) = (Instant::now(), std::cell::Cell::new(false), metes.kubelet("noisy"));
    let noise = async {
        for round in (0..).take_while(|round| *round < 200 || !done.get()) {
            let garbage = (round % 3 > 0).then(|| format!("garbage {round}"));
            let patch = json!({"metadata": {"annotations": {EVIDENCE: garbage}}});
            send(&kubelet, "PATCH", "/api/v1/nodes/noisy", MERGE, patch).await.ok();
        }
    };
    let others = async {
        for name in ["w-1", "w-2", "w-3"] {
            join(&metes, name).await;
            attest_as(&metes, name, "leaf").await.unwrap();
        }
        done.set(true);
    };
    tokio::join!(noise, others);
    // The wait doubles from 0.1 s to 6.4 s.
    let (heard, allowed) = (verdict_count(metes.controller(), "Malformed").await, 8 + began.elapsed().as_secs() / 6);
    assert!((1..=allowed).contains(&heard), "verified {heard} times, of {allowed} allowed");
}

#[tokio::test]
async fn the_manuals_class_accepts_the_manuals_certificate() {
    let metes = metes().await;
    let page = manual::root().join("docs/guides/attestation.md");
    let block = |language, part| manual::blocks(&page, language).into_iter().find(|it| it.contains(part)).unwrap();
    let (openssl, _) = x509_attestor(&metes).await;
    openssl.issue("ca", NewCertificate::authority("/CN=ca", None));
    let bundle = block("sh", "create configmap").replace("bundle.json", "ca.crt");
    kubectl(&metes, &["delete", "configmap", "spiffe", "-n", "metes-system", "--ignore-not-found"], None).await;
    assert!(metes.shell(&bundle).await.status.success());
    kubectl(&metes, &["create", "-f", "-"], Some(&block("yaml", "x509:"))).await;
    metes.condition("racks", "Ready", "Ready").await;
    let command = block("sh", "openssl req").replacen("openssl", openssl.program.to_str().unwrap(), 1);
    assert!(metes.shell(&command).await.status.success());
    metes.join(NewNode::named("w-1").provider_id("metal://w-1")).await;
    assert_mentions(&attest_as(&metes, "w-1", "node").await.unwrap(), &["racks"]);
}
