//! `metes doctor`.

use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, ServiceExt, wait};
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn a_node_with_no_provider_id_lease_or_owner_is_reported_and_not_deleted() {
    let metes = metes().await;
    metes.join(NewNode::named("alive").untainted()).await;
    metes.heartbeat("alive").await;
    metes.ready_classes(&[("metal", json!({"controller": {"type": "None"}}))]).await;
    assert_eq!(doctor_findings(&metes).await, []);

    let watching = metes.spawn("status", &metes.admin_kubeconfig(), &["status", "--watch"]);
    watching.wait_for_log("1 Unclaimed").await;
    metes.join(NewNode::named("orphan-1").untainted()).await;
    watching.wait_for_log("kubectl delete node orphan-1").await;
    assert_found(&doctor_findings(&metes).await, "Orphan", &["kubectl delete node orphan-1"]);
    assert!(metes.node("orphan-1").await.is_some());
}

fn deployment(name: &str, container: Value) -> String {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [with(json!({"name": name}), container)]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "kube-system"}, "spec": spec}).to_string()
}

#[tokio::test]
async fn doctor_reports_metallb_as_a_second_writer_of_a_services_address() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "os").await;
    metes.ready_classes(&[("os", json!({"services": {"default": true}}))]).await;
    let _ccm = metes.run("os", &cloud, &[]);
    for service in [NewService::named("web"), NewService::named("classed").class("metes.dev/os")] {
        metes.create_service(service).await;
    }
    join_machine(&metes, &cloud, "w-1").await;
    let address = cloud.balances("classed", &["w-1"]).await.address;
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    metes.condition("os", "Serving", "Serving").await;
    assert_eq!(doctor_findings(&metes).await, []);

    // It is seen by its workload before it has written, and by its writes where it has none.
    kubectl(
        &metes,
        &["create", "-f", "-"],
        Some(&deployment("metallb", json!({"image": "example.com/metallb/controller:1"}))),
    )
    .await;
    let by_workload = doctor_findings(&metes).await;
    kubectl(&metes, &["delete", "deployment", "metallb", "-n", "kube-system"], None).await;
    let written = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}});
    send(
        &metes.admin(),
        "PATCH",
        "/api/v1/namespaces/default/services/web/status?fieldManager=controller",
        MERGE,
        written,
    )
    .await
    .ok();
    assert_eq!((by_workload.len(), &doctor_findings(&metes).await), (1, &by_workload));
    assert_found(&by_workload, "SecondWriter", &["service/default/web", "MetalLB", "metes.dev/os", "--lb-class"]);
    metes.service_where("classed", "addressed", |it| it.address() == Some(&address)).await;
}

#[tokio::test]
async fn doctor_finds_each_kind_of_trouble() {
    let mut metes = Metes::start(BINARY, Cluster::without_node_restriction().await).await;
    let stock = vendor_manifest(&Cloud::start(&metes, "alpha", "a").await);
    for manifest in [
        stock.clone(),
        stock.replace(
            "name: cloud-controller-manager\n  namespace: kube-system\nspec",
            "name: second\n  namespace: kube-system\nspec",
        ),
    ] {
        kubectl(&metes, &["apply", "-f", "-"], Some(&manifest)).await;
    }
    let ranges = ["--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/8"];
    for (class, provider) in [("v1", "vsphere"), ("v2", "vsphere"), ("g", "gce")] {
        let container =
            json!({"image": "example.com/ccm", "args": [format!("--cloud-provider={provider}"), ranges[0], ranges[1]]});
        kubectl(
            &metes,
            &["apply", "-f", "-"],
            Some(&inject(&metes, &deployment("ccm", container), &["--class", class]).await),
        )
        .await;
        metes.condition(class, "Ready", "Ready").await;
    }
    metes.stop_controller().await;
    kubectl(&metes, &["delete", "validatingadmissionpolicybindings", "nodes.guard.metes.dev"], None).await;
    kubectl(&metes, &["annotate", "--overwrite", "crd", "cloudclasses.metes.dev", "metes.dev/version=99.0.0"], None)
        .await;

    let unguarded = async || {
        Some(doctor_findings(&metes).await).filter(|found| found.iter().any(|(reason, _)| reason == "GuardNotInForce"))
    };
    let found = wait::until("the guard to lapse", unguarded).await;
    assert_found(&found, "NodeRestrictionOff", &["--enable-admission-plugins"]);
    assert_found(&found, "NotRunning", &["metes controller"]);
    assert_found(&found, "NoClass", &["deployment/kube-system/second", "metes init"]);
    for shared in ["system:serviceaccount:kube-system:cloud-controller-manager", "Lease", "10258"] {
        assert_found(&found, "Collision", &["deployment/kube-system/second", shared, "metes inject"]);
    }
    assert_found(&found, "NoHeartbeat", &["cloudclass/g"]);
    assert_found(&found, "UnsafeRoutes", &["ccm-v2", "routeTable"]);
    assert_found(&found, "UnsafeIPAM", &["ccm-g", "--cluster-cidr"]);
    assert_found(&found, "UnsafeCleanup", &["ccm-v2", "--cluster-name"]);
    assert_found(&found, "VersionSkew", &["99.0.0", "metes install"]);
}

#[tokio::test]
async fn doctor_reports_each_edit_that_an_injected_ccm_has_lost() {
    let metes = metes().await;
    let stock = deployment("ccm", json!({"image": "example.com/ccm", "args": ["--cloud-provider=aws"]}));
    let injected = inject(&metes, &stock, &["--class=a"]).await;
    let wrong_flags = async |manifest: &str| {
        kubectl(&metes, &["apply", "-f", "-"], Some(manifest)).await;
        doctor_findings(&metes).await.into_iter().filter(|(reason, _)| reason == "WrongFlags").collect::<Vec<_>>()
    };
    assert_eq!(wrong_flags(&injected).await, []);
    let edited = injected.replace("--kubeconfig=/var/run/metes/kubeconfig", "--master=https://example.com");
    let found = wrong_flags(&edited).await;
    assert_found(&found, "WrongFlags", &["deployment/kube-system/ccm-a", "--kubeconfig=/var/run/metes/kubeconfig"]);
    assert_found(&found, "WrongFlags", &["--master"]);
    assert_found(
        &wrong_flags(&injected.replace("--class=a", "--class=typo")).await,
        "WrongFlags",
        &["typo", "--class a"],
    );
}

#[tokio::test]
async fn doctor_reports_a_controller_on_an_untrusted_node_or_on_none() {
    let metes = metes().await;
    let strict =
        json!({"controller": {"type": "None"}, "nodes": {"providerIDs": ["a://*"], "minimumEvidence": "Provisioned"}});
    metes.ready_classes(&[("a", strict)]).await;
    let node = |name: &str| NewNode::named(name).provider_id(format!("a://{name}")).untainted().ready();
    metes.create_node(node("claimant")).await;
    metes.create_node(node("provisioned").label(REQUESTED_CLASS, "a")).await;
    metes.create_node(node("head").label("node-role.kubernetes.io/control-plane", "")).await;
    metes.discard();
    let pods = "/api/v1/namespaces/metes-system/pods";
    for node in ["claimant", "provisioned", "head", ""] {
        let labels = json!({"app.kubernetes.io/name": "metes", "app.kubernetes.io/component": "controller"});
        let containers = json!([{"name": "controller", "image": "example.com/metes:1"}]);
        let spec = json!({"nodeName": node, "serviceAccountName": "metes-controller", "containers": containers});
        let pod = json!({"metadata": {"name": format!("on-{node}-0"), "labels": labels}, "spec": spec});
        send(&metes.admin(), "POST", pods, JSON, pod).await.ok();
    }
    let refused =
        json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}});
    send(&metes.admin(), "PATCH", &format!("{pods}/on--0/status"), MERGE, refused).await.ok();

    let mut found = doctor_findings(&metes).await;
    found.retain(|(reason, _)| reason.starts_with("Controller"));
    assert_found(&found, "ControllerOnUntrustedNode", &["pod/metes-system/on-claimant-0", "--node-selector"]);
    assert_found(&found, "ControllerUnschedulable", &["pod/metes-system/on--0"]);
    assert_eq!(found.len(), 2, "{found:?}");
}
