//! Tokens that openssl has signed, shaped as GCP's are.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use metes_testbed::{Metes, NewCertificate, NodeExt, Openssl, Port};
use serde_json::{Value, json};

use crate::support::{attestation::*, *};

const ISSUER: &str = "https://accounts.example.com";

fn attestor(keys: Value) -> Value {
    let claims =
        json!({"account": "/google/compute_engine/project_id", "instance": "/google/compute_engine/instance_name"});
    let jwt = with(json!({"issuer": ISSUER, "claims": claims}), keys);
    json!({"jwt": jwt, "accounts": ["shop-*"], "providerID": "alpha://{instance}"})
}

fn claims(node: &Node) -> Value {
    let (now, machine) =
        (Timestamp::now().as_second(), json!({"project_id": "shop-eu", "instance_name": node.metadata.name}));
    json!({"iss": ISSUER, "sub": "1070", "aud": audience(node), "iat": now, "exp": now + 3600, "google": {"compute_engine": machine}})
}

fn header(key: &str) -> Value {
    json!({"alg": "RS256", "typ": "JWT", "kid": key})
}

/// Joins a Node, and presents a good token for it that `key` has signed.
async fn join_with(metes: &Metes, openssl: &Openssl, name: &str, key: &str) {
    let token = openssl.token(key, &header(key), &claims(&join(metes, name).await));
    present_evidence(metes, name, &json!({"jwt": token}).to_string()).await;
}

#[tokio::test]
async fn a_good_token_is_accepted_and_each_fault_refused_with_its_own_reason() {
    let metes = metes().await;
    let openssl = Openssl::new(&metes).await;
    let keys =
        [openssl.token_key("k1"), json!({"kty": "oct", "kid": "secret", "k": "c2VjcmV0"}), json!({"kty": "new"})];
    openssl.token_key("stolen");
    let keys = store_trust_material(&metes, "keys", &json!({"keys": keys}).to_string()).await;
    metes.ready_classes(&[("a", attested_by(attestor(json!({"keys": keys}))))]).await;

    let good = join(&metes, "good").await;
    let token = openssl.token("k1", &header("k1"), &claims(&good));
    let script = format!("test \"$METES_AUDIENCE\" = {} && echo {token}", audience(&good));
    attest(&metes, "good", &["jwt", "--", "sh", "-c", &script]).await.unwrap();
    assert_mentions(&metes.event("Node", "good", "Attested").await, &["shop-eu", "1070"]);

    let (now, same) = (Timestamp::now().as_second(), json!({}));
    let machine = |change| json!({"google": {"compute_engine": change}});
    let faults = [
        ("expired", "k1", same.clone(), json!({"exp": now - 120}), "Expired"),
        ("early", "k1", same.clone(), json!({"nbf": now + 600}), "NotYetValid"),
        ("endless", "k1", same.clone(), json!({"exp": null}), "Malformed"),
        ("audience", "k1", same.clone(), json!({"aud": "https://vault.example.com"}), "WrongAudience"),
        ("copy", "k1", same.clone(), json!({"aud": audience(&good)}), "OtherNode"),
        ("reborn", "k1", same.clone(), json!({"aud": "metes.dev/nodes/reborn/earlier-uid"}), "OtherNode"),
        ("issuer", "k1", same.clone(), json!({"iss": "https://example.net"}), "UnknownIssuer"),
        ("none", "k1", json!({"alg": "none"}), same.clone(), "ForbiddenAlgorithm"),
        ("hmac", "k1", json!({"alg": "HS256", "kid": "secret"}), same.clone(), "ForbiddenAlgorithm"),
        ("mistyped", "k1", json!({"alg": "ES256"}), same.clone(), "WrongKeyType"),
        ("unknown", "stolen", json!({"kid": "stolen"}), same.clone(), "UnknownKey"),
        ("forged", "stolen", same.clone(), same.clone(), "BadSignature"),
        ("project", "k1", same.clone(), machine(json!({"project_id": "theirs"})), "FactMismatch"),
        ("neighbor", "k1", same.clone(), machine(json!({"instance_name": "good"})), "WrongProviderId"),
    ];
    for (name, key, in_header, in_claims, _) in faults.clone() {
        let mut token =
            openssl.token(key, &with(header("k1"), in_header), &with(claims(&join(&metes, name).await), in_claims));
        if name == "none" {
            token.truncate(token.rfind('.').unwrap() + 1);
        }
        present_evidence(&metes, name, &json!({"jwt": token}).to_string()).await;
    }
    for (name, .., reason) in faults {
        wait_until_refused(&metes, name, reason).await;
    }
}

#[tokio::test]
async fn keys_from_a_url_are_cached_and_rotated_and_an_outage_takes_no_node_away() {
    let mut metes = metes().await;
    let (openssl, port) = (Openssl::new(&metes).await, Port::reserve());
    let root = openssl.issue("root", NewCertificate::authority("/CN=root", None));
    let other = openssl.issue("other", NewCertificate::authority("/CN=other", None));
    openssl.issue(
        "server",
        NewCertificate { extensions: "subjectAltName=IP:127.0.0.1", ..NewCertificate::leaf("/CN=keys", "root") },
    );
    openssl.publish("jwks", &json!({"keys": [openssl.token_key("k1")]}).to_string());
    let server = openssl.serve("server", &port).await;
    let url = format!("https://127.0.0.1:{}/jwks", port.number());
    let keys = json!({"keysURL": url, "keysCA": store_trust_material(&metes, "key-server", &other).await});
    metes.ready_classes(&[("a", attested_by(attestor(keys)))]).await;

    join_with(&metes, &openssl, "w-1", "k1").await;
    assert_mentions(&wait_until_refused(&metes, "w-1", "TrustUnavailable").await, &[&url, "keysCA"]);
    store_trust_material(&metes, "key-server", &root).await;
    metes.node_owned("w-1", "a").await;

    openssl.publish("jwks", &json!({"keys": [openssl.token_key("k2")]}).to_string());
    join_with(&metes, &openssl, "w-2", "k2").await;
    metes.node_owned("w-2", "a").await;
    drop(server);
    join_with(&metes, &openssl, "withdrawn", "k1").await;
    wait_until_refused(&metes, "withdrawn", "UnknownKey").await;
    join_with(&metes, &openssl, "cached", "k2").await;
    metes.node_owned("cached", "a").await;

    // A new controller has no keys: new Nodes wait, and the others stay.
    metes.start_controller(&[]).await;
    join_with(&metes, &openssl, "waiting", "k2").await;
    wait_until_refused(&metes, "waiting", "TrustUnavailable").await;
    for name in ["w-1", "w-2", "cached"] {
        assert_eq!(metes.node(name).await.unwrap().rights("a"), Some("All"));
    }
    let _server = openssl.serve("server", &port).await;
    metes.node_owned("waiting", "a").await;
}
