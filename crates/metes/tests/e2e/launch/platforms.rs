//! What `init` proposes for the CCMs that platforms run themselves.

use metes_testbed::{Cluster, Metes, NewNode};
use serde_json::{Value, json};

use crate::support::*;

/// The controller of the only class that `init` proposes, once that class is applied and owns the Node `w-1`.
async fn adopt(metes: &Metes) -> Value {
    let proposal = json_output(metes, &["init"]).await;
    let [class] = &proposal["classes"].as_array().unwrap()[..] else { panic!("{proposal:#}") };
    kubectl(metes, &["apply", "-f", "-"], Some(&class.to_string())).await;
    metes.node_owned("w-1", class["metadata"]["name"].as_str().unwrap()).await;
    class["spec"].clone()
}

async fn create_lease(metes: &Metes, name: &str) {
    let lease = json!({"metadata": {"name": name}});
    send(&metes.admin(), "POST", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", JSON, lease).await.ok();
}

#[tokio::test]
async fn init_tells_eks_from_another_aws_cluster_by_its_rbac() {
    let metes = metes().await;
    metes.join(NewNode::named("w-1").provider_id("aws:///eu-west-1a/i-1").untainted()).await;
    create_lease(&metes, "cloud-controller-manager").await;
    let elsewhere = json_output(&metes, &["init"]).await;
    assert_eq!(elsewhere["classes"][0]["spec"]["controller"]["identities"], json!(["system:cloud-controller-manager"]));

    metes.grant_ccm("eks:cloud-controller-manager").await;
    let controller = &adopt(&metes).await["controller"];
    assert_eq!(
        [&controller["type"], &controller["identities"][0], &controller["identities"][1]],
        ["Direct", "eks:cloud-controller-manager", "system:serviceaccount:kube-system:node-controller"]
    );
}

#[tokio::test]
async fn init_gives_rke2s_static_pods_one_direct_class_that_doctor_recognizes() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    create_lease(&metes, "rke2-cloud-controller-manager").await;
    for node in ["w-1", "w-2"] {
        metes.join(NewNode::named(node).provider_id(format!("rke2://{node}")).untainted()).await;
        let args = ["--cloud-provider=rke2", "--kubeconfig=/on/the/host", "--controllers=*,-route,-service"];
        let container = json!({"name": "ccm", "image": "example.com/rke2-cloud-provider:1", "args": args});
        let mirror = json!({
            "metadata": {"name": format!("cloud-controller-manager-{node}"), "annotations": {"kubernetes.io/config.mirror": "1"}},
            "spec": {"nodeName": node, "hostNetwork": true, "containers": [container]},
        });
        send(&metes.admin(), "POST", "/api/v1/namespaces/kube-system/pods", JSON, mirror).await.ok();
    }
    let spec = adopt(&metes).await;
    assert_eq!([&spec["controller"]["type"], &spec["nodes"]["discovery"]], ["Direct", "Disabled"]);
    assert_eq!(spec["controller"]["identities"], json!(["rke2-cloud-controller-manager"]));
    let found = doctor_findings(&metes).await;
    assert!(found.iter().all(|(_, text)| !text.starts_with("pod/")), "{found:#?}");
}
