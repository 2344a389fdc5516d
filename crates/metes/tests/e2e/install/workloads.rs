//! `metes install`.

use metes_testbed::CONTROLLER_USER;
use metes_testbed::{Cloud, Cluster, Metes, NewService, wait};
use serde_json::{Value, json};

use crate::support::{pod, *};

/// Every process here has only its ServiceAccount's token, which also shows that those rights are enough.
#[tokio::test]
async fn one_vendors_manifest_runs_twice_with_only_the_installed_rights() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    metes.ok(&["install", "--image=example.com/metes:0"]).await;
    metes.ok(&["install", IMAGE, "--api-server", &metes.url()]).await;
    let _port = pod::CONTROLLER_PORT.lock().await;
    let controller = pod::start(&metes, "metes-system", "metes-controller").await;

    let (mut clouds, mut pods) = (Vec::new(), Vec::new());
    for class in ["eu", "us"] {
        let cloud = Cloud::start(&metes, "alpha", class).await;
        let injected = inject(&metes, &vendor_manifest(&cloud), &["--class", class]).await;
        kubectl(&metes, &["create", "-f", "-"], Some(&injected)).await;
        pods.push(pod::start(&metes, "kube-system", &format!("cloud-controller-manager-{class}")).await);
        clouds.push((class, cloud));
    }
    for (class, cloud) in &clouds {
        join_machine(&metes, cloud, class).await;
        metes.node_initialized(class, class).await;
        metes.create_service(NewService::named(class).class(format!("metes.dev/{class}"))).await;
        cloud.balances(class, &[class]).await;
        metes.condition(class, "Connected", "Connected").await;
    }
    assert_eq!(doctor_findings(&metes).await, []);

    for mode in ["Audit", "Enforce"] {
        let edit = json!({"spec": {"controller": {"enforcement": mode}}});
        send(&metes.admin(), "PATCH", "/apis/metes.dev/v1alpha1/cloudclasses/us", MERGE, edit).await.ok();
        metes.condition("us", "Programmed", "Programmed").await;
    }

    let no_grace = json!({"spec": {"nodes": {"deletion": {"gracePeriodSeconds": 0}}}});
    send(&metes.admin(), "PATCH", "/apis/metes.dev/v1alpha1/cloudclasses/eu", MERGE, no_grace).await.ok();
    clouds[0].1.remove_machine("eu").await;
    services(metes.admin()).delete("eu", &Default::default()).await.unwrap();
    metes.classes().delete("eu", &Default::default()).await.unwrap();
    wait::for_("the class to empty and go", async || metes.classes().get_opt("eu").await.unwrap().is_none()).await;

    let log = controller[0].log();
    assert!(!log.is_empty());
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert_eq!(entry["level"], "INFO", "{line}");
    }
    assert!(can_i(&metes, CONTROLLER_USER, &["patch", "nodes"]).await);
    for (verb, resource) in [
        ("delete", "nodes"),
        ("get", "secrets"),
        ("delete", "validatingadmissionpolicies/other"),
        ("update", "services"),
        ("escalate", "clusterroles"),
        ("bind", "clusterroles/admin"),
    ] {
        assert!(!can_i(&metes, CONTROLLER_USER, &[verb, resource]).await, "{verb} {resource}");
    }
}

#[tokio::test]
async fn install_prints_what_it_applies_and_can_be_repeated() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let manifest = metes.ok(&["install", "--no-workloads", "--dry-run"]).await;
    assert!(metes.writes().iter().all(|write| write.user != "admin"));
    let user = metes.kubeconfig_as("somebody", &[]);
    let refused = metes.fails(&["install", "--no-workloads", "--kubeconfig", user.to_str().unwrap()]).await;
    assert_mentions(&refused, &["somebody", "namespaces", "--kubeconfig"]);

    for _ in 0..2 {
        metes.ok(&["install", "--no-workloads"]).await;
    }
    assert_eq!(
        kubectl(&metes, &["diff", "--server-side", "--field-manager=metes", "-f", "-"], Some(&manifest)).await,
        ""
    );
}
