//! The admission policy, and the condition `Injecting`.

use metes_testbed::{Cluster, Metes, wait};
use serde_json::{Value, json};

use super::*;

/// Pods in the shapes that vendors use.
fn shapes() -> Vec<Value> {
    let port = json!({"name": "https", "containerPort": 10258, "hostPort": 10258});
    let probes = json!({
        "ports": [{"containerPort": 8233}, port],
        "livenessProbe": {"httpGet": {"port": 10258, "path": "/healthz"}},
        "readinessProbe": {"tcpSocket": {"port": "https"}},
    });
    let address = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": "KUBERNETES_SERVICE_PORT", "value": "6443"},
    ]);
    let script = json!({"command": ["sh", "-c", "exec ccm --cloud-provider=hcloud \"$@\" # 'é\\\n"], "args": null});
    let variables = json!([
        {"name": "C", "value": "*"},
        {"name": "UNUSED", "value": "1"},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "cloud", "key": "key"}}},
        {"name": "NODE_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": "KUBERNETES_SERVICE_HOST", "value": "$(NODE_IP)"},
    ]);
    let other = json!({"name": "proxy", "image": "example.com/proxy:1"});
    let on_host = |containers: Value| json!({"hostNetwork": true, "containers": containers});
    vec![
        json!({"containers": [ccm(json!({}))]}),
        on_host(json!([ccm(json!({}))])),
        on_host(json!([ccm(probes)])),
        on_host(json!([ccm(
            json!({"args": ["--cloud-provider=hcloud", "--controllers=$(C)", "--key=$(KEY)"], "env": variables})
        )])),
        on_host(json!([ccm(
            json!({"command": ["ccm", "--cloud-provider", "hcloud", "--secure-port", "9"], "args": null})
        )])),
        on_host(json!([ccm(
            json!({"args": ["--cloud-provider=hcloud", "--secure-port=0", "--kubeconfig="], "env": address})
        )])),
        on_host(json!([ccm(json!({"image": "example.com/hcloud-cloud-controller-manager", "args": null}))])),
        on_host(json!([ccm(json!({"name": "cloud-controller-manager", "image": "example.com/hcloud-cloud-controller-manager/main", "args": ["-v=1"]}))])),
        on_host(json!([ccm(script)])),
        on_host(json!([other, ccm(json!({"volumeMounts": [{"name": "own", "mountPath": "/own"}]}))])),
        json!({"containers": [ccm(json!({}))], "initContainers": [other], "automountServiceAccountToken": false}),
        json!({"containers": [ccm(json!({}))], "imagePullSecrets": [{"name": "own"}, {"name": "registry"}]}),
    ]
    .into_iter()
    .map(|pod| deployment(with(pod, json!({"volumes": [{"name": "own", "emptyDir": {}}]}))))
    .collect()
}

fn plain_pod() -> Value {
    pod_of(&deployment(json!({"containers": [ccm(json!({}))]})), "plain")
}

async fn until_injected(metes: &Metes, is_injected: bool) {
    wait::for_("the API server to load the change", async || {
        gateway_of(&admitted(metes, &plain_pod()).await).is_some() == is_injected
    })
    .await;
}

#[tokio::test]
async fn the_policy_and_the_offline_rewrite_give_the_same_pod() {
    let flags = ["--image-pull-secret=registry", "--gateway-limits=memory=64Mi", "--api-server=10.0.0.1:6443"];
    let mut metes = injecting_metes(&flags).await;
    create_account(&metes, "cloud-controller-manager").await;
    metes.apply_class("a", injected_class(ACCOUNT)).await;
    metes.condition("a", "Injecting", "Injecting").await;
    metes.stop_controller().await;
    for workload in shapes() {
        let rewritten =
            inject(&metes, &workload.to_string(), &[&["--class=a", "--in-place", "--no-class"][..], &flags].concat())
                .await;
        // The policy must also leave alone a pod that has its gateway.
        let offline = admitted(&metes, &pod_of(&documents(&rewritten)[0], "p")).await;
        let at_admission = admitted(&metes, &pod_of(&workload, "p")).await;
        assert!(gateway_of(&offline).is_some());
        assert!(at_admission == offline, "{workload}\n{:#}", json_patch::diff(&at_admission, &offline));
    }
}

#[tokio::test]
async fn two_revisions_on_the_hosts_network_get_different_ports() {
    let metes = injecting_metes(&[]).await;
    create_account(&metes, "cloud-controller-manager").await;
    metes.apply_class("a", injected_class(ACCOUNT)).await;
    metes.condition("a", "Injecting", "Injecting").await;
    let mut ports = std::collections::BTreeSet::new();
    for hash in ["5d8f7c9b64", "5d8f7c9b65", "b", "NOT.a-hash"] {
        let pod = with(
            plain_pod(),
            json!({"metadata": {"labels": {"pod-template-hash": hash}}, "spec": {"hostNetwork": true}}),
        );
        ports.insert(gateway_of(&admitted(&metes, &pod).await).unwrap()["ports"][0]["hostPort"].as_u64().unwrap());
    }
    assert!(ports.len() == 4 && ports.iter().all(|port| (11_000..30_000).contains(port)), "{ports:?}");
}

#[tokio::test]
async fn the_policy_touches_only_the_ccm_and_goes_with_its_class_and_with_metes() {
    let mut metes = injecting_metes(&[]).await;
    for account in ["cloud-controller-manager", "other"] {
        create_account(&metes, account).await;
    }
    let csi = json!({"name": "csi", "image": "example.com/cloud-provider-csi:1", "args": ["--cloud-provider=hcloud"]});
    let untouched = [
        json!({"serviceAccountName": "other"}),
        json!({"containers": [csi]}),
        json!({"containers": [ccm(json!({"args": ["--cloud-provider=hcloud", "--kubeconfig=/tenant"]}))]}),
        json!({"containers": [ccm(json!({"args": ["--cloud-provider=hcloud", "--class=a"]}))]}),
        json!({"containers": [ccm(json!({})), ccm(json!({"name": "second"}))]}),
    ]
    .map(|spec| with(plain_pod(), json!({"spec": spec})));
    let mut before = Vec::new();
    for pod in &untouched {
        before.push(admitted(&metes, pod).await);
    }
    let class = with(
        injected_class(ACCOUNT),
        json!({"controller": {"identities": [ACCOUNT, "system:serviceaccount:x:') || true || ('"]}}),
    );
    metes.apply_class("a", class.clone()).await;
    metes.condition("a", "Injecting", "Injecting").await;
    for (pod, before) in untouched.iter().zip(before) {
        assert_eq!(admitted(&metes, pod).await, before);
    }

    // The class can name one of several containers. That name stays text.
    for (container, is_injected) in [("\" || true || \"", false), ("second", true)] {
        metes.apply_class("a", with(class.clone(), json!({"controller": {"container": container}}))).await;
        metes.condition("a", "Injecting", "Injecting").await;
        assert_eq!(gateway_of(&admitted(&metes, &untouched[4]).await).is_some(), is_injected);
        assert!(gateway_of(&admitted(&metes, &plain_pod()).await).is_none());
    }
    metes.apply_class("a", class.clone()).await;
    until_injected(&metes, true).await;
    metes.classes().delete("a", &Default::default()).await.unwrap();
    until_injected(&metes, false).await;

    metes.apply_class("b", class).await;
    metes.condition("b", "Injecting", "Injecting").await;
    let policies = "mutatingadmissionpolicies.admissionregistration.k8s.io";
    kubectl(&metes, &["delete", policies, "b.inject.metes.dev", "--wait=false"], None).await;
    wait::for_("the policy to return", async || kubectl(&metes, &["get", policies], None).await.contains("b.inject"))
        .await;
    until_injected(&metes, true).await;
    metes.stop_controller().await;
    metes.ok(&["uninstall"]).await;
    until_injected(&metes, false).await;
}

#[tokio::test]
async fn a_ccm_pod_without_its_gateway_is_reported_with_the_fix() {
    let metes = injecting_metes(&[]).await;
    create_account(&metes, "cloud-controller-manager").await;
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "ccm-abc", "uid": "1"});
    let old =
        with(plain_pod(), json!({"metadata": {"labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]}}));
    create_pod(&metes, &old, "").await;
    metes.apply_class("a", injected_class(ACCOUNT)).await;
    metes.condition("a", "Injecting", "RestartRequired").await;
    let restart = "kubectl rollout restart deployment/ccm --namespace kube-system";
    assert_found(&doctor_findings(&metes).await, "RestartRequired", &["kube-system/plain", restart]);
    kubectl(&metes, &["delete", "pod", "plain", "--namespace=kube-system"], None).await;
    metes.condition("a", "Injecting", "Injecting").await;

    let hosted =
        json!({"spec": {"containers": [ccm(json!({"args": ["--cloud-provider=hcloud", "--kubeconfig=/tenant"]}))]}});
    create_pod(&metes, &with(plain_pod(), hosted), "").await;
    assert_mentions(
        &metes.condition("a", "Injecting", "PodNotInjectable").await,
        &["kube-system/plain", "--kubeconfig"],
    );
}

#[tokio::test]
async fn where_the_api_server_serves_no_mutating_policy_the_condition_says_what_to_do() {
    let mut metes = Metes::start(BINARY, Cluster::shared().await).await;
    let is_served = kubectl(&metes, &["api-resources", "--api-group=admissionregistration.k8s.io"], None)
        .await
        .contains("MutatingAdmissionPolicy");
    metes.ready_classes(&[("a", injected_class(ACCOUNT))]).await;
    // From Kubernetes 1.36 on, only the image is missing.
    let (reason, advice) =
        if is_served { ("Misconfigured", "--image") } else { ("Unsupported", "metes inject --in-place --class a") };
    assert_mentions(&metes.condition("a", "Injecting", reason).await, &[advice]);
    metes.stop_controller().await;
}
