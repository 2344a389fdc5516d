//! The tutorial, with a vendor's Helm chart that is never edited.

use metes_testbed::{
    CCM_IMAGE, Cloud, Counts, Family, METES_IMAGE, NewNode, Site, Traffic,
    manual::{blocks, root},
    wait,
};
use serde_json::json;

use crate::support::*;

/// Starts an account of the vendor `alpha`, and writes the chart's values to `ACCOUNT.yaml`.
async fn account(site: &Site, name: &str) -> Cloud {
    let cloud = Cloud::start(site, "alpha", name).await;
    site.write(&format!("{name}.yaml"), json!({"image": CCM_IMAGE, "credentials": cloud.credentials()}).to_string());
    cloud
}

/// A Node whose machine is down, in an account that no CCM here has.
async fn add_foreign_node(site: &Site) {
    site.create_node(NewNode::named("foreign").provider_id("beta://elsewhere/1").untainted()).await;
}

/// Waits until the release's rollout has ended, and its only pod leads through a gateway.
async fn assert_leads_behind_gateway(site: &Site, release: &str, class: &str, earlier: &mut Option<String>) {
    site.rolled_out("kube-system", &format!("{release}-ccm")).await;
    let holder = wait::until("a new leader", async || {
        site.lease_holder(&format!("{class}.leader")).await.filter(|holder| Some(holder) != earlier.as_ref())
    });
    *earlier = Some(holder.await);
    let sidecars = "--output jsonpath={.items[*].spec.initContainers[*].name}";
    let pods = format!("kubectl get pods --namespace kube-system --selector app={release}-ccm");
    wait::for_("the old pod to go", async || site.sh(&format!("{pods} --output name")).await.lines().count() == 1)
        .await;
    assert_eq!(site.sh(&format!("{pods} {sidecars}")).await, "metes-gateway");
}

#[tokio::test]
async fn a_helm_release_is_adopted_upgraded_rolled_back_and_joined_by_a_second_account() {
    let site = site(Family::V4).await;
    let (eu, us) = (account(&site, "eu").await, account(&site, "us").await);
    let _hosts = start_two_nodes(&site, &eu).await;
    site.sh("ln -s checkout/charts charts
             ln -s checkout/crates/metes/tests/cluster/vendor-chart vendor-chart
             helm install eu ./vendor-chart --namespace kube-system --values eu.yaml")
        .await;
    let address = site.expose("shop", None).await;
    let before = eu.balances("shop", &["a-1", "a-2"]).await;

    // The control: without metes, the CCM deletes the foreign Node.
    add_foreign_node(&site).await;
    wait::for_("the foreign Node to be deleted", async || site.node("foreign").await.is_none()).await;
    let shop = Traffic::start(&address).await;

    let page = root().join("docs/start/tutorial.md");
    site.write("alpha-us.yaml", &blocks(&page, "yaml")[0]);
    let steps: Vec<_> =
        blocks(&page, "sh").iter().map(|it| it.replace("example.com/metes:0.1.0", METES_IMAGE)).collect();
    let [install, preview, adopt, compare, second_account, check] = &steps[..] else {
        panic!("the tutorial has other steps")
    };
    site.sh(install).await;
    assert_eq!(site.shell(preview).await.status.code(), Some(1), "plan must foresee a change");
    site.sh(adopt).await;
    let mut leader = None;
    assert_leads_behind_gateway(&site, "eu", "alpha", &mut leader).await;
    add_foreign_node(&site).await;
    prove_serving(&site, None).await;
    assert_no_request_failed(&[&shop], "adoption").await;

    site.sh("helm upgrade eu ./vendor-chart --namespace kube-system --values eu.yaml --set verbosity=1").await;
    assert_leads_behind_gateway(&site, "eu", "alpha", &mut leader).await;
    let scale = "kubectl scale deployment metes-controller --namespace metes-system --replicas";
    site.sh(&format!("{scale}=0; kubectl wait --for=delete pods --all --namespace metes-system")).await;
    site.sh("helm rollback eu 1 --namespace kube-system").await;
    assert_leads_behind_gateway(&site, "eu", "alpha", &mut leader).await;
    site.sh(&format!("{scale}=1")).await;
    assert_no_request_failed(&[&shop], "an upgrade of the chart, and a rollback with no controller").await;

    let compared = site.shell(compare).await;
    assert_eq!(
        (compared.status.code(), String::from_utf8_lossy(&compared.stdout).contains("Warning")),
        (Some(1), false)
    );
    site.sh(second_account).await;
    assert_leads_behind_gateway(&site, "us", "alpha-us", &mut None).await;
    let host = site.boot("us-1", &us, &[]).await;
    site.node_initialized("us-1", "alpha-us").await;
    site.start_network(&[&host]).await;
    let api = Traffic::start(&site.expose("api", Some("metes.dev/alpha-us")).await).await;
    us.balances("api", &["us-1"]).await;
    prove_serving(&site, None).await;
    assert_no_request_failed(&[&shop, &api], "the second account's start").await;

    assert!(site.node("foreign").await.is_some());
    site.sh("kubectl delete node foreign").await;
    site.sh(check).await;
    let Counts { created, deleted } = eu.counts().await;
    assert_eq!((created - deleted, eu.balances("shop", &["a-1", "a-2"]).await), (1, before));
    assert_eq!(site.restarts().await, [""; 0]);
}
