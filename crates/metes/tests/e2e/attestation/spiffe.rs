//! SVIDs from go-spiffe and from SPIRE.

use metes_testbed::{Metes, TrustDomain};
use serde_json::json;

use crate::support::{attestation::*, *};

const ID: &str = "spiffe://example.org/eu/w-1";

fn socket(domain: &TrustDomain) -> String {
    format!("--spiffe-socket=unix://{}/agent.sock", domain.dir.display())
}

/// Makes a class for the domain's `eu/*`, and attests a Node with each kind of SVID from its Workload API.
async fn attest_both_kinds(metes: &Metes, domain: &TrustDomain) {
    let bundle = store_trust_material(metes, "spiffe", &domain.bundle).await;
    let attestors = [json!({"x509": {"bundle": bundle}}), json!({"jwt": {"keys": bundle}})].map(|mut attestor| {
        attestor.as_object_mut().unwrap().values_mut().for_each(|kind| kind["trustDomain"] = "example.org".into());
        with(attestor, json!({"subjects": ["spiffe://example.org/eu/*"]}))
    });
    metes.ready_classes(&[("a", with(attested_by(json!({})), json!({"nodes": {"attestors": attestors}})))]).await;
    for kind in ["x509", "jwt"] {
        join(metes, kind).await;
        attest(metes, kind, &[kind, &socket(domain)]).await.unwrap();
        metes.node_owned(kind, "a").await;
        assert_mentions(&metes.event("Node", kind, "Attested").await, &[kind, ID, "\"w-1\""]);
    }
}

#[tokio::test]
async fn svids_of_go_spiffe_verify_from_the_socket_and_from_files() {
    let metes = metes().await;
    let american = "spiffe://example.org/us/w-2";
    let domain = TrustDomain::go_spiffe(&metes, &[ID, american]).await;
    attest_both_kinds(&metes, &domain).await;
    join(&metes, "files").await;
    let [certificates, key] = ["svid.pem", "svid.key"].map(|name| format!("--file={}/{name}", domain.dir.display()));
    attest(&metes, "files", &["x509", &certificates, &key]).await.unwrap();

    let foreign = TrustDomain::go_spiffe(&metes, &["spiffe://example.net/eu/w-1"]).await;
    let namesake = TrustDomain::go_spiffe(&metes, &[ID]).await;
    let mut number = 0;
    for kind in ["x509", "jwt"] {
        for (domain, id, identifier) in [
            (&domain, american, "FactMismatch"),
            (&domain, "spiffe://example.org/none", american),
            (&foreign, "spiffe://example.net/eu/w-1", "WrongTrustDomain"),
            (&namesake, ID, "BadSignature"),
        ] {
            number += 1;
            let name = format!("bad-{number}");
            join(&metes, &name).await;
            let error = attest(&metes, &name, &[kind, &socket(domain), "--spiffe-id", id]).await.unwrap_err();
            assert_mentions(&error, &[identifier]);
        }
    }
}

#[tokio::test]
#[ignore = "building SPIRE takes over ten minutes; run: cargo test --test e2e spire -- --ignored"]
async fn svids_of_spire_verify() {
    let metes = metes().await;
    attest_both_kinds(&metes, &TrustDomain::spire(&metes, "example.org", ID).await).await;
}
