//! `metes protect`.

use metes_testbed::{Cloud, Cluster, Metes, NewNode, wait};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn one_policy_limits_a_ccm_to_deleting_its_own_until_it_is_undone() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    let user = "ccm \"a\"\\";
    let protect = ["protect", "--identity", user, "--provider-id", "alpha://*", "--provider-id", "odd\"\n'*"];
    let manifest = metes.ok(&[&protect[..], &["--dry-run"]].concat()).await;
    assert!(metes.writes().iter().all(|write| write.user != "admin"));

    metes.join(NewNode::named("on-premises").untainted()).await;
    metes.join(NewNode::named("other-cloud").provider_id("beta://alpha://1")).await;
    metes.grant_ccm(user).await;
    metes.ok(&protect).await;
    let at_once = send(&metes.client_as(user, &[]), "DELETE", "/api/v1/nodes/on-premises", JSON, json!({})).await;
    assert_mentions(&at_once.refused_by_guard(), &["alpha://*"]);
    assert_eq!(
        kubectl(&metes, &["diff", "--server-side", "--field-manager=metes", "-f", "-"], Some(&manifest)).await,
        ""
    );
    get(&metes.admin(), "/api/v1/namespaces/metes-system").await.refused(404);

    let _ccm = run_directly(&metes, &cloud, user, &[]).await;
    join_machine(&metes, &cloud, "own").await;
    cloud.lifecycle_rounds("own").await;
    cloud.remove_machine("own").await;
    wait::for_("its own to go", async || metes.node("own").await.is_none()).await;
    assert_eq!(metes.nodes().await.len(), 2);

    // The control.
    metes.ok(&["protect", "--identity", user, "--undo"]).await;
    wait::for_("the others to go", async || metes.nodes().await.is_empty()).await;

    let misnamed = metes.fails(&["protect", "--identity=ns/ccm", "--provider-id=alpha://*"]).await;
    assert_mentions(&misnamed, &["system:serviceaccount:ns:ccm"]);
    let powerless = metes.kubeconfig_as("somebody", &[]);
    let refused = metes.fails(&[&protect[..], &["--kubeconfig", powerless.to_str().unwrap()]].concat()).await;
    assert_mentions(&refused, &["somebody", "validatingadmissionpolicies", "--kubeconfig"]);
}
