//! The inventory's load balancer addresses.

use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use metes_testbed::{Metes, NewService, ServiceExt, identity, wait};
use serde_json::{Value, json};

use crate::support::{inventory::*, *};

const KUBE_VIP: &str = "kube-vip.io/loadbalancerIPs";

const METAL_LB: &str = "metallb.io/loadBalancerIPs";

const NOTES: [&str; 2] = ["metes.dev/assigned-addresses", "metes.dev/assigned-to"];

async fn create(metes: &Metes, name: &str, more: Value) {
    let service = serde_json::from_value(with(json!(NewService::named(name).build()), more)).unwrap();
    services(metes.admin()).create(&Default::default(), &service).await.unwrap();
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn addresses(service: &Service) -> String {
    let ingress = service.status.iter().flat_map(|it| &it.load_balancer).flat_map(|it| it.ingress.iter().flatten());
    ingress.map(|it| it.ip.clone().unwrap()).collect::<Vec<_>>().join(",")
}

async fn wait_for_addresses(metes: &Metes, name: &str, expected: &str) -> Service {
    metes.service_where(name, &format!("at {expected}"), |it| addresses(it) == expected).await
}

#[tokio::test]
async fn no_address_is_given_twice_or_changes_with_a_restart_and_an_empty_pool_is_reported() {
    let metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    create(&metes, "foreign", json!({"spec": {"loadBalancerClass": "example.com/other"}})).await;
    let taken = kube::api::Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.16"}]}}}));
    services(metes.admin()).patch_status("foreign", &Default::default(), &taken).await.unwrap();
    let mount = Mount::new(&metes, "addressPools: [{name: public, addresses: [192.0.2.16/29, 192.0.2.40-192.0.2.42]}]");
    let ccm = mount.serve(&metes, &[]);
    let names: Vec<_> = (0..10).map(|number| format!("s-{number}")).collect();
    join_all(names.iter().map(|name| create(&metes, name, json!({})))).await;
    let all = async || {
        join_all(names.iter().map(|name| metes.service_where(name, "addressed", |it| it.address().is_some()))).await
    };
    let before = all().await;
    let given: BTreeSet<_> = before.iter().map(addresses).collect();
    assert_eq!(given, (17..24).chain(40..43).map(|last| format!("192.0.2.{last}")).collect());
    assert!(before.iter().all(|service| service.annotations()[KUBE_VIP] == addresses(service)));

    drop(ccm);
    // It comes first by name, and has the annotations of the one that it was copied from.
    create(&metes, "a-copy", json!({"metadata": {"annotations": before[0].annotations()}})).await;
    let writes = || {
        metes
            .writes()
            .iter()
            .filter(|it| it.user == identity("metal") && it.name.starts_with("s-") && it.resource == "services")
            .count()
    };
    let (written, _ccm) = (writes(), mount.serve(&metes, &[]));
    assert_mentions(&metes.event("Service", "a-copy", "AddressPoolEmpty").await, &["IPv4", "addressPools"]);
    assert_eq!(metes.service("default", "a-copy").await.unwrap().annotations().get(KUBE_VIP), None);
    assert!(
        json_output(&metes, &["explain", "service/default/a-copy"]).await["warnings"]["AddressPoolEmpty"].is_string()
    );
    services(metes.admin()).delete("foreign", &Default::default()).await.unwrap();
    assert_eq!(wait_for_addresses(&metes, "a-copy", "192.0.2.16").await.annotations()[KUBE_VIP], "192.0.2.16");
    assert_eq!((all().await, writes()), (before.clone(), written));

    mount.write("addressPools: [{name: public, addresses: [192.0.2.16/29]}]");
    create(&metes, "heir", json!({})).await;
    metes.event("Service", "heir", "AddressPoolEmpty").await;
    let freed = before.iter().find(|it| it.address() == Some("192.0.2.20")).unwrap().name_any();
    patch_service(&metes, &freed, json!({"spec": {"type": "ClusterIP", "allocateLoadBalancerNodePorts": null}})).await;
    wait_for_addresses(&metes, "heir", "192.0.2.20").await;
    let retyped = metes.service_where(&freed, "cleaned up", |it| it.finalizers().is_empty()).await;
    assert_eq!((retyped.annotations().len(), retyped.stamp()), (0, None));
    for service in before.iter().filter(|it| it.name_any() != freed) {
        wait_for_addresses(&metes, &service.name_any(), &addresses(service)).await;
    }
}

#[tokio::test]
async fn a_service_can_ask_for_families_a_pool_or_an_address_and_each_speaker_gets_its_form() {
    let metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    let pools = "addressPools:\n- {name: a, addresses: [192.0.2.0/28, '2001:db8::/64']}\n- {name: b, addresses: [198.51.100.7]}\n";
    let mount = Mount::new(&metes, pools);
    let _ccm = mount.serve(&metes, &[]);
    for (name, asks, expected) in [
        ("dual", json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}}), "192.0.2.0,2001:db8::"),
        ("six", json!({"spec": {"ipFamilies": ["IPv6"]}}), "2001:db8::1"),
        ("pooled", annotated("metes.dev/address-pool", "b"), "198.51.100.7"),
        ("by-field", json!({"spec": {"loadBalancerIP": "192.0.2.9"}}), "192.0.2.9"),
        ("by-speaker", annotated(KUBE_VIP, "192.0.2.10"), "192.0.2.10"),
        ("by-annotation", annotated("metes.dev/addresses", "192.0.2.11"), "192.0.2.11"),
    ] {
        create(&metes, name, asks).await;
        assert_eq!(wait_for_addresses(&metes, name, expected).await.annotations()[KUBE_VIP], expected);
    }
    let mut refusals = Vec::new();
    for (name, asks) in [("taken", "192.0.2.9"), ("outside", "203.0.113.1"), ("garbled", "192.0.2")] {
        create(&metes, name, annotated("metes.dev/addresses", asks)).await;
        let refusal = metes.event("Service", name, "AddressRefused").await;
        assert_mentions(&refusal, &[asks]);
        refusals.push(refusal.replace(asks, "").replace(name, ""));
    }
    assert_all_differ(&refusals);
    create(
        &metes,
        "torn",
        with(annotated("metes.dev/addresses", "192.0.2.13"), json!({"spec": {"loadBalancerIP": "192.0.2.14"}})),
    )
    .await;
    assert_mentions(
        &metes.event("Service", "torn", "AddressRefused").await,
        &["spec.loadBalancerIP", "metes.dev/addresses"],
    );
    patch_service(&metes, "by-field", json!({"spec": {"loadBalancerIP": "192.0.2.12"}})).await;
    assert_eq!(wait_for_addresses(&metes, "by-field", "192.0.2.12").await.annotations()[KUBE_VIP], "192.0.2.12");
    wait_for_addresses(&metes, "taken", "192.0.2.9").await;
    patch_service(&metes, "by-speaker", json!({"spec": {"type": "ClusterIP", "allocateLoadBalancerNodePorts": null}}))
        .await;
    let retyped = metes.service_where("by-speaker", "cleaned up", |it| it.finalizers().is_empty()).await;
    assert_eq!(retyped.annotations()[KUBE_VIP], "192.0.2.10", "the user's own annotation stays");

    mount.write(&format!("{pools}speaker: {{type: MetalLB}}"));
    let dual = metes.service_where("dual", "MetalLB's", |it| !it.annotations().contains_key(KUBE_VIP)).await;
    assert_eq!(
        (addresses(&dual), &*dual.annotations()[METAL_LB]),
        ("192.0.2.0,2001:db8::".into(), "192.0.2.0,2001:db8::")
    );
    wait::for_("no annotation beside the field, which MetalLB would refuse", async || {
        metes.service("default", "by-field").await.unwrap().annotations().keys().eq(NOTES)
    })
    .await;
}

#[tokio::test]
async fn an_address_that_a_speaker_has_put_on_a_second_service_stays_with_the_first() {
    let metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    let mount = Mount::new(&metes, "addressPools: [{name: public, addresses: [192.0.2.16/29]}]");
    let ccm = mount.serve(&metes, &[]);
    create(&metes, "first", json!({})).await;
    wait_for_addresses(&metes, "first", "192.0.2.16").await;
    drop(ccm);
    let shown = kube::api::Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.16"}]}}}));
    // Several, so that one of them is looked at before the first.
    let thieves = ["a", "b", "c", "x", "y", "z"];
    for name in thieves {
        create(
            &metes,
            name,
            json!({"metadata": {"labels": {"metes.dev/class": "metal"}}, "spec": {"loadBalancerIP": "192.0.2.16"}}),
        )
        .await;
        services(metes.admin()).patch_status(name, &Default::default(), &shown).await.unwrap();
        metes.service_where(name, "owned", |it| it.stamp().is_some()).await;
    }
    let _ccm = mount.serve(&metes, &[]);
    for name in thieves {
        metes.event("Service", name, "AddressRefused").await;
    }
    assert_eq!(metes.service("default", "first").await.unwrap().address(), Some("192.0.2.16"));
}

#[tokio::test]
async fn a_copy_that_a_speaker_has_served_gives_the_address_up_and_a_users_request_stays() {
    let metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    let mount = Mount::new(&metes, "addressPools: [{name: public, addresses: [192.0.2.16]}]");
    let ccm = mount.serve(&metes, &[]);
    create(&metes, "first", json!({})).await;
    let first = wait_for_addresses(&metes, "first", "192.0.2.16").await;
    drop(ccm);
    let copies = ["a", "b", "c", "x", "y", "z"];
    let metadata = json!({"annotations": first.annotations(), "labels": {"metes.dev/class": "metal"}});
    for name in copies {
        create(&metes, name, json!({"metadata": metadata})).await;
        let shown = kube::api::Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.16"}]}}}));
        services(metes.admin()).patch_status(name, &Default::default(), &shown).await.unwrap();
        metes.service_where(name, "owned", |it| it.stamp().is_some()).await;
    }
    let _ccm = mount.serve(&metes, &[]);
    for name in copies {
        metes.event("Service", name, "AddressPoolEmpty").await;
        assert_eq!(wait_for_addresses(&metes, name, "").await.annotations().get(KUBE_VIP), None);
    }
    assert_eq!(metes.service("default", "first").await.unwrap(), first);

    create(&metes, "asker", annotated(KUBE_VIP, "192.0.2.16")).await;
    assert_mentions(&metes.event("Service", "asker", "AddressRefused").await, &[KUBE_VIP]);
    assert_eq!(metes.service("default", "asker").await.unwrap().annotations()[KUBE_VIP], "192.0.2.16");
}
