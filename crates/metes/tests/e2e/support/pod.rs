//! Runs a pod's containers as processes, as a kubelet would: with their own arguments, environment, volumes and token.

use std::{path::Path, process::Command};

use metes_testbed::{Cluster, Port, Process, wait};
use serde_json::{Value, json};

use crate::support::*;

/// The controller's pod has a fixed host port, so one test at a time runs it.
pub(crate) static CONTROLLER_PORT: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

const TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// In a mount namespace of its own, which needs `unshare` and unprivileged user namespaces.
fn container(cluster: &Cluster, pod: &Value, spec: &Value, folder: &Path, service_port: &str) -> Process {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut script = "mount -t tmpfs none /var/run".to_owned();
    let is_token =
        |name: &Value| items(&pod["volumes"]).iter().any(|it| it["name"] == *name && it["projected"].is_object());
    let source = |name: &Value| if is_token(name) { "token".into() } else { text(name) };
    let mounts = items(&spec["volumeMounts"]).iter().map(|mount| (source(&mount["name"]), text(&mount["mountPath"])));
    // A container's own mount at that place covers the token.
    for (volume, place) in [("token".into(), TOKEN_FOLDER.into())].into_iter().chain(mounts) {
        std::fs::create_dir_all(folder.join(&volume)).unwrap();
        script += &format!(" && mkdir -p {place} && mount --bind '{}' {place}", folder.join(volume).display());
    }
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &format!("{script} && exec \"$@\""), "sh"]);
    // The image of metes has it as its entrypoint. Nothing in a test may listen beyond loopback.
    let words = items(&spec["command"])
        .iter()
        .chain(items(&spec["args"]))
        .map(|word| text(word).replace("0.0.0.0", "127.0.0.1"));
    let entrypoint = std::env::var_os("METES_TEST_BINARY").unwrap_or(BINARY.into());
    command.args(spec["command"].is_null().then_some(entrypoint)).args(words);

    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    command.env("KUBERNETES_SERVICE_PORT", service_port);
    command.envs(items(&spec["env"]).iter().map(|variable| (text(&variable["name"]), text(&variable["value"]))));
    Process::spawn(&text(&spec["name"]), command, cluster.dir())
}

/// Starts the stored Deployment's sidecars, waits for their startup probes, and then starts its containers.
pub(crate) async fn start(cluster: &Cluster, namespace: &str, deployment: &str) -> Vec<Process> {
    start_with_service_port(cluster, namespace, deployment, cluster.url().rsplit(':').next().unwrap()).await
}

/// As [`start`], but nothing answers at the address of the Service `kubernetes`.
pub(crate) async fn start_without_service_network(
    cluster: &Cluster,
    namespace: &str,
    deployment: &str,
) -> (Vec<Process>, Port) {
    let closed = Port::reserve();
    (start_with_service_port(cluster, namespace, deployment, &closed.number().to_string()).await, closed)
}

async fn start_with_service_port(cluster: &Cluster, namespace: &str, deployment: &str, port: &str) -> Vec<Process> {
    let stored =
        get(&cluster.admin(), &format!("/apis/apps/v1/namespaces/{namespace}/deployments/{deployment}")).await.ok();
    run(cluster, namespace, deployment, &stored["spec"]["template"]["spec"], port).await
}

/// As [`start`], for a Pod as the API server has stored it.
pub(crate) async fn start_pod(cluster: &Cluster, pod: &Value) -> Vec<Process> {
    let [namespace, name] = ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap());
    run(cluster, namespace, name, &pod["spec"], cluster.url().rsplit(':').next().unwrap()).await
}

async fn run(cluster: &Cluster, namespace: &str, name: &str, pod: &Value, port: &str) -> Vec<Process> {
    let account =
        format!("/api/v1/namespaces/{namespace}/serviceaccounts/{}", pod["serviceAccountName"].as_str().unwrap());
    let token = send(&cluster.admin(), "POST", &format!("{account}/token"), JSON, json!({"spec": {}})).await.ok();
    let folder = cluster.dir().join(name);
    std::fs::create_dir_all(folder.join("token")).unwrap();
    std::fs::write(folder.join("token/token"), token["status"]["token"].as_str().unwrap()).unwrap();
    std::fs::write(folder.join("token/namespace"), namespace).unwrap();
    std::fs::copy(cluster.ca_file(), folder.join("token/ca.crt")).unwrap();

    for volume in items(&pod["volumes"]) {
        let Some(name) = volume["configMap"]["name"].as_str() else { continue };
        let map = get(&cluster.admin(), &format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await.ok();
        let mounted = folder.join(volume["name"].as_str().unwrap());
        std::fs::create_dir_all(&mounted).unwrap();
        for (file, text) in map["data"].as_object().unwrap() {
            std::fs::write(mounted.join(file), text.as_str().unwrap()).unwrap();
        }
    }

    let mut processes = Vec::new();
    for spec in items(&pod["initContainers"]).iter().chain(items(&pod["containers"])) {
        let process = container(cluster, pod, spec, &folder, port);
        if let Some(probe) = spec.get("startupProbe").or(spec.get("readinessProbe")).map(|probe| &probe["httpGet"]) {
            assert_eq!(probe["host"], "127.0.0.1");
            let port = probe["port"].as_u64().unwrap().try_into().unwrap();
            wait::for_("a probe to pass", async || {
                assert!(process.is_running(), "the container ended; it needs `unshare` and user namespaces");
                metes_testbed::http_get(port, probe["path"].as_str().unwrap())
                    .await
                    .is_some_and(|(code, _)| code == 200)
            })
            .await;
        }
        processes.insert(0, process);
    }
    processes
}
