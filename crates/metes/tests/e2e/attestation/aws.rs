//! Instance identity documents, which openssl has signed as AWS does.

use kube::ResourceExt;
use metes_testbed::{Metes, NewCertificate, NewNode, NodeExt, Openssl, wait};
use serde_json::json;

use crate::support::{attestation::*, *};

const ACCOUNT: &str = "111122223333";

async fn join_as(metes: &Metes, name: &str, instance: &str) {
    metes.join(NewNode::named(name).provider_id(format!("aws:///eu-west-1a/{instance}"))).await;
}

#[tokio::test]
async fn an_instance_attests_one_node_at_a_time_and_only_as_itself() {
    let mut metes = metes().await;
    let openssl = Openssl::new(&metes).await;
    let signer = NewCertificate { key: "rsa:1024", ..NewCertificate::authority("/O=Amazon", None) };
    let [unused, region, _] = ["unused", "region", "forger"].map(|name| openssl.issue(name, signer));
    let certificates = store_trust_material(&metes, "aws", &(unused + &region)).await;
    let attestor = json!({
        "aws": {"certificates": certificates}, "accounts": [ACCOUNT], "regions": ["eu-*"],
        "providerID": "aws:///{zone}/{instance}",
    });
    metes.ready_classes(&[("a", with(attested_by(attestor), json!({"nodes": {"providerIDs": ["aws://*"]}})))]).await;
    let attest_with = async |metes: &Metes, node: &str, [document, signature]: [String; 2]| {
        let files = [openssl.write("document", document + "\n"), openssl.write("signature", signature)];
        attest(metes, node, &["aws", "-f", &files[0], "-f", &files[1]]).await
    };
    let genuine = |instance| openssl.instance_document("region", ACCOUNT, instance);

    let [document, signature] = genuine("i-1");
    for (name, evidence, reason) in [
        ("forged", openssl.instance_document("forger", ACCOUNT, "i-2"), "BadSignature"),
        ("edited", [document.replace("i-1", "i-2"), signature.clone()], "BadSignature"),
        ("customer", openssl.instance_document("region", "999999999999", "i-2"), "FactMismatch"),
        ("neighbor", genuine("i-1"), "WrongProviderId"),
    ] {
        join_as(&metes, name, "i-2").await;
        assert_mentions(&attest_with(&metes, name, evidence).await.unwrap_err(), &[reason]);
    }

    // Six Nodes with one document, which a controller finds all at once.
    metes.stop_controller().await;
    let evidence = json!({"aws": {"document": document, "signature": signature.replace('\n', "")}}).to_string();
    for number in 0..6 {
        join_as(&metes, &format!("rival-{number}"), "i-1").await;
        present_evidence(&metes, &format!("rival-{number}"), &evidence).await;
    }
    let sole_winner = async |metes: &Metes| {
        wait::until("one rival to be owned and the others refused", async || {
            let rivals = metes.nodes().await.into_iter().filter(|node| node.name_any().starts_with("rival"));
            let (owned, others): (Vec<_>, Vec<_>) = rivals.partition(|node| node.owner().is_some());
            assert!(owned.len() <= 1, "one instance attests {} Nodes", owned.len());
            let settled = others.iter().all(|node| node.stamp("attestation-refused") == Some("InstanceTaken"));
            owned.first().filter(|_| settled).map(ResourceExt::name_any)
        })
        .await
    };
    metes.start_controller(&[]).await;
    let first = sole_winner(&metes).await;

    metes.start_controller(&[]).await;
    join_as(&metes, "rival-late", "i-1").await;
    let error = attest_with(&metes, "rival-late", genuine("i-1")).await.unwrap_err();
    assert_mentions(&error, &["InstanceTaken", &format!("kubectl delete node {first}")]);
    assert_eq!(sole_winner(&metes).await, first);

    delete(&metes, &first).await;
    assert_ne!(sole_winner(&metes).await, first);
    attest_with(&metes, "forged", genuine("i-2")).await.unwrap();
}
