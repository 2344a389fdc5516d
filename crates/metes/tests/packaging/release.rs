//! Helm releases of the chart, on a real API server.

use std::fs;

use metes_testbed::{CONTROLLER_USER, Cluster, Metes, NewNode, NodeExt, Signal, helm, wait};
use serde_json::{Value, json};

use crate::{CHART, METES, read, run, succeeded};

const OLD_IMAGE: &str = "--set=image=example.com/metes:1";
const NEW_IMAGE: &str = "--set=image=example.com/metes:2";
const CONTROLLER: &str = "deployment/metes-controller";

async fn release(metes: &Metes, args: &[&str]) -> String {
    let admin = format!("--kubeconfig={}", metes.admin_kubeconfig().display());
    succeeded(run(helm().await, &[args, &[&admin, "--namespace=kube-system"]].concat()).await)
}

async fn kubectl(metes: &Metes, args: &[&str]) -> String {
    succeeded(metes.kubectl(&[args, &["--namespace=metes-system"]].concat(), None).await)
}

async fn get(metes: &Metes, object: &str) -> Value {
    serde_json::from_str(&kubectl(metes, &["get", object, "-o", "json"]).await).unwrap()
}

/// An object that was deleted and created again has another UID, and one that is being deleted has a timestamp.
async fn lives(metes: &Metes, objects: &[&str]) -> String {
    let format = "-o=jsonpath={range .items[*]}{.metadata.uid}{.metadata.deletionTimestamp} {end}";
    kubectl(metes, &[&["get", format], objects].concat()).await
}

#[tokio::test]
async fn a_first_install_creates_classes_which_helm_then_upgrades_and_never_deletes() {
    let metes = Metes::new(METES, Cluster::fresh().await);
    let class = r#"--set-json=classes.a={"controller": {"identities": ["a"]}, "nodes": {"providerIDs": ["a://*"]}}"#;
    assert!(release(&metes, &["install", "metes", CHART, OLD_IMAGE, class]).await.contains("metes uninstall"));
    let precious = ["cloudclass/a", "crd/cloudclasses.metes.dev", "namespace/metes-system"];
    let before = lives(&metes, &precious).await;

    // No kubelet runs the Deployment, so its controller runs here, with the rights that the chart gave it.
    let controller = metes.spawn_with_health("controller", &metes.kubeconfig_as(CONTROLLER_USER, &[]), &["controller"]);
    metes.create_node(NewNode::named("n").provider_id("a://n")).await;
    metes.node_owned("n", "a").await;

    release(&metes, &["upgrade", "metes", CHART, OLD_IMAGE, class, "--set=classes.a.priority=7"]).await;
    assert_eq!(get(&metes, "cloudclass/a").await["spec"]["priority"], 7);
    // In the first revision the class is a hook, so to Helm this rollback removes it.
    release(&metes, &["rollback", "metes", "1"]).await;
    controller.signal(Signal::TERM);
    controller.wait().await;
    release(&metes, &["uninstall", "metes"]).await;
    assert_eq!(lives(&metes, &precious).await, before);

    release(&metes, &["install", "metes", CHART, OLD_IMAGE, class]).await;
    assert_eq!(lives(&metes, &precious).await, before);
    metes.ok(&["uninstall"]).await;
    release(&metes, &["uninstall", "metes"]).await;
    assert_eq!(metes.node("n").await.unwrap().owner(), None);
}

#[tokio::test]
async fn helm_takes_over_what_install_applied_and_restarts_nothing() {
    let metes = Metes::new(METES, Cluster::fresh().await);
    metes.ok(&["install", "--image=example.com/metes:1"]).await;
    metes.apply_class("a", json!({})).await;
    let objects = ["cloudclass/a", "crd/cloudclasses.metes.dev", "namespace/metes-system", CONTROLLER];
    let before = (lives(&metes, &objects).await, get(&metes, CONTROLLER).await["spec"].take());

    let mut takeover = vec!["install", "metes", CHART, OLD_IMAGE, "--take-ownership"];
    let is_helm_3 = succeeded(run(helm().await, &["version", "--short"]).await).starts_with("v3");
    takeover.extend((!is_helm_3).then_some("--server-side=false"));
    release(&metes, &takeover).await;
    assert_eq!((lives(&metes, &objects).await, get(&metes, CONTROLLER).await["spec"].take()), before);

    // This changes and removes fields that `install` had set. The namespace now admits only restricted pods.
    let changes = ["--set=hostNetwork=false,networkPolicy.enabled=true"];
    release(&metes, &[&["upgrade", "metes", CHART, NEW_IMAGE], &changes[..]].concat()).await;
    let pod = &get(&metes, CONTROLLER).await["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    assert_eq!(container["image"], "example.com/metes:2");
    for unset in
        [&pod["hostNetwork"], &container["ports"][0]["hostPort"], &container["readinessProbe"]["httpGet"]["host"]]
    {
        assert_eq!(*unset, Value::Null);
    }
    let namespace = get(&metes, "namespace/metes-system").await;
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    kubectl(&metes, &["delete", "resourcequota", "--all"]).await;
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "metes-system"}, "spec": pod});
    let create = async || metes.kubectl(&["create", "--dry-run=server", "-f", "-"], Some(&pod.to_string())).await;
    wait::for_("the pod to be admitted", async || create().await.status.success()).await;
}

/// Does what the scheduler and the kubelet of a single Node would: runs one pod of the controller at a time.
async fn run_one_pod_at_a_time(metes: &Metes) -> std::convert::Infallible {
    let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(metes.admin(), "metes-system");
    let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    loop {
        let waiting = wait::until("a pod to need the Node", async || {
            let all = pods.list(&Default::default()).await.unwrap().items;
            let is_free = all.iter().all(|pod| json!(pod)["status"]["phase"] != "Running");
            all.first().filter(|_| is_free)?.metadata.name.clone()
        })
        .await;
        // The pod may have been deleted meanwhile.
        let _ = pods.patch_status(&waiting, &Default::default(), &kube::api::Patch::Merge(&running)).await;
    }
}

#[tokio::test]
async fn an_upgrade_from_the_values_and_the_rollout_of_release_0_1_ends_on_one_node() {
    let metes = Metes::new(METES, Cluster::fresh().await);
    let _manager = metes.start_controller_manager(&["--controllers=deployment,replicaset,resourcequota"]).await;
    // `--reuse-values` takes nothing from the installed chart but its values.
    let old = metes.dir().join("metes");
    fs::create_dir(&old).unwrap();
    fs::write(old.join("Chart.yaml"), read("charts/metes/Chart.yaml")).unwrap();
    fs::write(old.join("values.yaml"), read("crates/metes/tests/fixtures/0.1/values.yaml")).unwrap();
    release(&metes, &["install", "metes", old.to_str().unwrap(), OLD_IMAGE]).await;

    let runs = async |image: &str, count: usize| {
        wait::for_(&format!("{count} pods of {image}, one of them running"), async || {
            let pods = get(&metes, "pods").await["items"].as_array().unwrap().clone();
            let is_new = pods.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image);
            is_new && pods.len() == count && pods.iter().any(|pod| pod["status"]["phase"] == "Running")
        })
        .await;
    };
    let upgrades = async {
        let upgrade = async |more: &[&str]| release(&metes, &[&["upgrade", "metes", CHART], more].concat()).await;
        upgrade(&["--reuse-values"]).await;
        runs("example.com/metes:1", 2).await;
        // A second replica has no Node, and still must not hold the new image back.
        upgrade(&[NEW_IMAGE, "--set=replicas=2"]).await;
        runs("example.com/metes:2", 2).await;
        // This is the Deployment of release 0.1.
        upgrade(&[NEW_IMAGE, "--set=replicas=2,strategy.rollingUpdate.maxUnavailable=1"]).await;
        upgrade(&[OLD_IMAGE, "--wait", "--timeout=60s"]).await;
        runs("example.com/metes:1", 1).await;
    };
    tokio::select! {
        () = upgrades => {}
        never = run_one_pod_at_a_time(&metes) => match never {},
    }
    // GKE admits the pod only if a quota counts it. The count can still include pods that are gone.
    let quota = get(&metes, "resourcequota/metes-critical-pods").await;
    assert!(quota["status"]["used"]["pods"].as_str().is_some_and(|count| count != "0"), "{quota}");
}
