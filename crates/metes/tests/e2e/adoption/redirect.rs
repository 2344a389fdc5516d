//! A stock CCM whose in-cluster configuration leads to its gateway.

use metes_testbed::{Cloud, NewNode, NewService, NodeExt, wait};
use serde_json::json;

use super::*;
use crate::support::pod;

const STOCK_LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";

/// Installs the vendor's manifest, and returns the Pod of its CCM, which a shell starts with these further flags.
async fn install(metes: &Metes, cloud: &Cloud, flags: &str) -> Value {
    let manifest = vendor_manifest(cloud);
    kubectl(metes, &["create", "-f", "-"], Some(&manifest)).await;
    let mut pod = pod_of(documents(&manifest).last().unwrap(), "ccm");
    let script = format!("exec {} --secure-port=0 {flags}", cloud.ccm_command().join(" "));
    pod["spec"]["containers"] = json!([{"name": "ccm", "image": "example.com/ccm:1", "command": ["sh", "-c", script]}]);
    pod
}

#[tokio::test]
async fn a_ccm_behind_a_shell_sees_only_its_class_keeps_its_routes_and_holds_no_real_token() {
    let metes = injecting_metes(&[]).await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    let flags = "--use-service-account-credentials --allocate-node-cidrs --cluster-cidr=10.128.0.0/16";
    let pod = install(&metes, &cloud, flags).await;
    kubectl(&metes, &["create", "clusterrolebinding", "all", "--clusterrole=metes:ccm", "--user", ACCOUNT], None).await;
    metes.join(NewNode::named("foreign").provider_id("beta://1").untainted()).await;
    metes.apply_class("shell", injected_class(ACCOUNT)).await;
    metes.condition("shell", "Injecting", "Injecting").await;
    let pod = create_pod(&metes, &pod, "").await;

    // The class lacks the routes that the script asks for, so the gateway holds the CCM back, and says why.
    let (processes, ()) = tokio::join!(pod::start_pod(&metes, &pod), async {
        metes.condition("shell", "Connected", "Connected").await;
        assert_eq!(cloud.calls().await.len(), 0);
        metes.apply_class("shell", with(injected_class(ACCOUNT), json!({"controller": {"routes": "Enabled"}}))).await;
    });
    cloud.add_machine("w-1").await;
    metes.join(NewNode::named("w-1").pod_cidr("10.128.1.0/24")).await;
    metes.node_initialized("w-1", "shell").await;
    metes.create_service(NewService::named("web")).await;
    cloud.balances("web", &["w-1"]).await;
    wait::for_("the route", async || cloud.routes().await.len() == 1).await;
    cloud.lifecycle_rounds("w-1").await;
    assert_eq!((cloud.calls_about("foreign").await, metes.node("foreign").await.unwrap().owner()), (0, None));
    assert!(metes.lease_holder("shell.leader").await.is_some() && get(&metes.admin(), STOCK_LEASE).await.code == 404);

    let seen = format!("/proc/{}/root/run/secrets/kubernetes.io/serviceaccount/token", processes[0].pid());
    let client = metes.client_with_token(&std::fs::read_to_string(seen).unwrap());
    assert_eq!(get(&client, "/api/v1/nodes").await.code, 401);
}

#[tokio::test]
async fn the_new_pod_does_not_lead_while_the_old_one_may() {
    let metes = injecting_metes(&[]).await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    let template = install(&metes, &cloud, "--configure-cloud-routes=false --leader-elect-retry-period=200ms").await;
    metes.grant_ccm(ACCOUNT).await;
    let old = create_pod(&metes, &with(template.clone(), json!({"metadata": {"name": "old"}})), "").await;
    let old = pod::start_pod(&metes, &old).await;
    wait::for_("the old pod to lead", async || get(&metes.admin(), STOCK_LEASE).await.code == 200).await;

    metes.apply_class("switch", injected_class(ACCOUNT)).await;
    metes.condition("switch", "Injecting", "RestartRequired").await;
    let new = pod::start_pod(&metes, &create_pod(&metes, &template, "").await).await;
    // Only the CCM's own log shows that it has tried.
    new[0].wait_for_log("kube-system/old").await;
    assert_eq!(metes.lease_holder("switch.leader").await, None);

    drop(old);
    kubectl(&metes, &["delete", "pod", "old", "--namespace=kube-system"], None).await;
    wait::until("the new pod to lead", async || metes.lease_holder("switch.leader").await).await;
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "switch").await;
}

#[tokio::test]
async fn another_service_account_keeps_its_rights_for_everything_but_nodes_and_services() {
    let metes = metes().await;
    metes.discard();
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    metes.join(NewNode::named("foreign").provider_id("beta://1").untainted()).await;
    create_account(&metes, "provider").await;
    let (role, user) = ("--clusterrole=cluster-admin", "--serviceaccount=kube-system:provider");
    kubectl(&metes, &["create", "clusterrolebinding", "provider", role, user], None).await;
    let (_gateway, own) = metes.gateway("a").await;
    let path = "/api/v1/namespaces/kube-system/serviceaccounts/provider/token";
    let token = send(&own, "POST", path, JSON, json!({"spec": {}})).await.ok()["status"]["token"].clone();

    let mut kubeconfig: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(metes.gateway_kubeconfig("a")).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = json!({"token": token});
    let kubeconfig = serde_json::from_value(kubeconfig).unwrap();
    let provider =
        kube::Client::try_from(kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap())
            .unwrap();
    let (maps, map) = ("/api/v1/namespaces/kube-system/configmaps", json!({"metadata": {"name": "ingress-uid"}}));
    assert_eq!(send(&own, "POST", maps, JSON, map.clone()).await.code, 403);
    send(&provider, "POST", maps, JSON, map).await.ok();
    assert_eq!(get(&provider, "/api/v1/nodes").await.ok()["items"], json!([]));
    assert_eq!(get(&metes.client_with_token(token.as_str().unwrap()), "/api/v1/nodes").await.code, 401);
}

#[tokio::test]
async fn a_rollback_to_the_identity_from_before_a_renaming_deletes_no_node() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    metes.grant_ccm(ACCOUNT).await;
    // With --use-service-account-credentials, the CCM deletes Nodes as this user.
    let shared = "system:serviceaccount:kube-system:node-controller";
    let delete = async |user: &str, name: &str| {
        metes.join(NewNode::named(name).provider_id("alpha://other/1").untainted()).await;
        send(&metes.client_as(user, &[]), "DELETE", &format!("/api/v1/nodes/{name}"), JSON, json!({})).await.code
    };
    assert_eq!([delete(ACCOUNT, "control").await, delete(shared, "control").await], [200; 2]);
    kubectl(&metes, &["create", "-f", "-"], Some(&inject(&metes, &vendor_manifest(&cloud), &["--class=a"]).await))
        .await;
    metes.condition("a", "Ready", "Ready").await;
    assert_eq!([delete(ACCOUNT, "one").await, delete(shared, "other").await], [403; 2]);
    let taint = json!({"spec": {"taints": [{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}]}});
    send(&metes.client_as(shared, &[]), "PATCH", "/api/v1/nodes/one", MERGE, taint).await.ok();
}

#[tokio::test]
async fn candidates_do_not_poll_their_cloud_about_pending_nodes() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let _ccm = metes.run("a", &cloud, &[]);
    for number in 0..5 {
        let name = format!("stranger-{number}");
        metes.join(NewNode::named(&name)).await;
        metes.node_in(&name, "Pending").await;
    }
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;
    cloud.lifecycle_rounds("w-1").await;
    cloud.lifecycle_rounds("w-1").await;
    let polls: Vec<_> = cloud
        .calls()
        .await
        .into_iter()
        .filter(|it| it.subject.contains("stranger") && it.op == "InstanceExists")
        .collect();
    assert_eq!(polls.len(), 0, "{polls:?}");
    assert!(metes.events("Node", "stranger-0").await.iter().all(|it| it.reason.as_deref() != Some("DeletingNode")));

    // A CCM that writes the whole status back does not make the Node Ready.
    metes.grant_admin(&metes_testbed::identity("a")).await;
    let (ccm, path) = (metes.gateway("a").await, "/api/v1/nodes/stranger-0");
    let readiness = |node: &Value| {
        node["status"]["conditions"].as_array().unwrap().iter().find(|it| it["type"] == "Ready").unwrap()["status"]
            .clone()
    };
    let seen = get(&ccm.1, path).await.ok();
    assert_eq!(readiness(&seen), "True");
    send(&ccm.1, "PUT", &format!("{path}/status"), JSON, seen).await.ok();
    assert_eq!(readiness(&get(&metes.admin(), path).await.ok()), "False");
}
