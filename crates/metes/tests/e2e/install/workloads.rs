//! `metes install` with its workloads, `metes inject`, and `metes uninstall`.

use std::path::Path;

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt, Signal, wait};
use serde_json::{Value, json};

use crate::{ownership::direct::direct, support::pod, support::*};

const IMAGE: &str = "--image=example.com/metes:1";

/// A manifest as vendors write them, for the interop CCM: the stock names, Lease and port, and few rights of its own.
pub(crate) fn vendor_manifest(cloud: &Cloud) -> String {
    let name = "cloud-controller-manager";
    let metadata = json!({"name": name, "namespace": "kube-system"});
    let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": "kube-system"}]);
    let rbac = |kind, metadata: &Value, rest| {
        with(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": metadata}), rest)
    };
    let role = |kind, name| json!({"roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name}, "subjects": subjects});
    let rules = json!([{"apiGroups": [""], "resources": ["nodes", "services"], "verbs": ["list", "watch"]}]);
    let container = json!({
        "name": "ccm",
        "image": "example.com/ccm:1",
        "command": cloud.ccm_command(),
        "args": ["--use-service-account-credentials"],
        "ports": [{"containerPort": 10258}],
    });
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"serviceAccountName": name, "hostNetwork": true, "containers": [container]}});
    let objects = [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        rbac("ClusterRole", &json!({"name": name}), json!({"rules": rules})),
        rbac("ClusterRoleBinding", &json!({"name": name}), role("ClusterRole", name)),
        rbac("RoleBinding", &metadata, role("Role", "extension-apiserver-authentication-reader")),
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"selector": {"matchLabels": {"app": name}}, "template": pod}}),
    ];
    objects.map(|object| serde_saphyr::to_string(&object).unwrap()).join("---\n")
}

pub(crate) async fn inject(metes: &Metes, manifest: &str, flags: &[&str]) -> String {
    let output = metes.cli_with_input(&[&["inject", IMAGE], flags].concat(), manifest).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Every process here has only its ServiceAccount's token, which also shows that those rights are enough.
#[tokio::test]
async fn installed_twice() {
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
        metes.node_initialised(class, class).await;
        metes.create_service(NewService::named(class).class(format!("metes.dev/{class}"))).await;
        cloud.balances(class, &[class]).await;
        metes.condition(class, "Connected", "Connected").await;
    }
    assert_eq!(metes.ok(&["doctor"]).await, "Nothing is wrong.\n");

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

    for line in controller[0].log().lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert_eq!(entry["level"], "INFO", "{line}");
    }
    let as_controller = ["--as=system:serviceaccount:metes-system:metes-controller", "auth", "can-i"];
    for (verb, resource) in [
        ("delete", "nodes"),
        ("get", "secrets"),
        ("delete", "validatingadmissionpolicies/other"),
        ("update", "services"),
        ("escalate", "clusterroles"),
        ("bind", "clusterroles/admin"),
    ] {
        assert!(
            !metes.kubectl(&[&as_controller[..], &[verb, resource]].concat(), None).await.status.success(),
            "{verb} {resource}"
        );
    }
}

/// Checks what `inject` makes of `manifest` against the API server, as plain YAML and through kustomize.
async fn check_injection(metes: &Metes, name: &str, manifest: &str) {
    let injected = inject(metes, manifest, &["--class", name]).await;
    assert_eq!(inject(metes, &injected, &["--class", name]).await, injected, "{name}");
    assert_eq!(inject(metes, &injected, &["--undo"]).await, inject(metes, manifest, &["--undo"]).await, "{name}");
    let saved_on_windows = format!("\u{feff}{}", manifest.replace('\n', "\r\n"));
    assert_eq!(inject(metes, &saved_on_windows, &["--class", name]).await, injected, "{name}");

    let objects = |yaml: &str| {
        let all = serde_saphyr::from_multiple::<Value>(yaml).unwrap().into_iter();
        let unmarked = |object| with(object, json!({"metadata": {"annotations": null}}));
        let mut objects: Vec<_> =
            all.filter(|object| object["apiVersion"] != "talos.dev/v1alpha1").map(unmarked).collect();
        objects.sort_by_key(ToString::to_string);
        objects
    };
    let folder = metes.dir().join(format!("overlay-{name}"));
    inject(metes, manifest, &["--class", name, "-o", "kustomize", "--folder", folder.to_str().unwrap()]).await;
    assert_eq!(
        objects(&kubectl(metes, &["kustomize", folder.to_str().unwrap()], None).await),
        objects(&injected),
        "{name}"
    );

    // `create` fails on a name that an earlier vendor's manifest has taken.
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects(&injected)});
    kubectl(metes, &["create", "--validate=strict", "-f", "-"], Some(&list.to_string())).await;
    metes.condition(name, "Ready", "Ready").await;
    let user = metes.classes().get(name).await.unwrap().data["spec"]["controller"]["identities"][0]
        .as_str()
        .unwrap()
        .to_owned();
    let lease = format!("leases/{name}.leader");
    for right in [
        &["update", "nodes"][..],
        &["patch", "nodes", "--subresource=status"],
        &["update", &lease, "-n", "metes-system"],
    ] {
        kubectl(metes, &[&["--as", &user, "auth", "can-i"], right].concat(), None).await;
    }
}

#[tokio::test]
async fn injected_manifests_are_valid_and_collide_in_nothing() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    check_injection(&metes, "own", &vendor_manifest(&Cloud::start(&metes, "alpha", "a").await)).await;
    // Vendors' own files are not part of this project. Whoever has a folder of them beside it gets them checked too.
    let stock = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/manifests");
    for path in stock
        .read_dir()
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "yaml"))
    {
        check_injection(&metes, path.file_stem().unwrap().to_str().unwrap(), &std::fs::read_to_string(&path).unwrap())
            .await;
    }
    let found: Value = serde_json::from_slice(&metes.cli(&["doctor", "-o", "json"]).await.stdout).unwrap();
    assert!(found.as_array().unwrap().iter().all(|finding| finding["reason"] == "NoHeartbeat"), "{found:#}");

    let none = metes
        .cli_with_input(&["inject", IMAGE, "--class=c"], "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n")
        .await;
    assert!(!none.status.success() && none.stdout.is_empty());
    assert_mentions(&String::from_utf8_lossy(&none.stderr), &["standard input", "it has no CCM"]);
}

#[tokio::test]
async fn uninstall_refuses_what_is_unsafe_and_then_leaves_the_cluster_as_it_was() {
    let mut metes = Metes::new(BINARY, Cluster::fresh().await);
    let _manager = metes.start_controller_manager(&["--controllers=namespace"]).await;
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "beta", "b").await);
    for class in ["a", "b", "managed"] {
        metes.grant_ccm(&metes_testbed::identity(class)).await;
    }
    let direct_ccm = a.run_ccm(&metes.kubeconfig_as(&metes_testbed::identity("a"), &[]), &[]);
    join_machine(&metes, &a, "w-1").await;
    metes.create_service(NewService::named("web")).await;
    let balancer = a.balances("web", &["w-1"]).await;
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    metes.node_where("w-1", "initialised", NodeExt::is_initialised).await;
    drop(direct_ccm);
    metes.create_node(NewNode::named("provisioned").ready().untainted().label(REQUESTED_CLASS, "b")).await;
    let before = everything(&metes).await;

    metes.ok(&["install", IMAGE]).await;
    metes.start_controller(&[]).await;
    metes.ok(&["protect", "--identity=other", "--provider-id=x://*"]).await;
    let excluding = with(direct("gamma"), json!({"services": {"default": false, "foreignNodes": "Exclude"}}));
    metes.ready_classes(&[("a", class_for("alpha")), ("b", class_for("beta")), ("managed", excluding)]).await;
    metes.ok(&["assign", "node/w-1", "service/default/web", "a"]).await;
    let (ccm, other) = (metes.run("a", &a, &["--leader-elect=false"]), metes.run("b", &b, &[]));
    metes.create_service(NewService::named("classed").class("metes.dev/b")).await;
    b.balances("classed", &[]).await;
    for class in ["a", "b"] {
        metes.condition(class, "Connected", "Connected").await;
    }

    let refused = metes.cli(&["uninstall"]).await;
    assert!(!refused.status.success() && metes.node("w-1").await.unwrap().labels()[EXCLUDED] == "metes");
    assert_mentions(
        &String::from_utf8_lossy(&refused.stdout),
        &["CCMs of a, b, managed still run", "default/classed would leak", "provisioned"],
    );

    services(metes.admin()).delete("classed", &Default::default()).await.unwrap();
    wait::for_("it to go", async || metes.service("default", "classed").await.is_none()).await;
    drop(other);
    let as_kubelet = async {
        let deployment = "/apis/apps/v1/namespaces/metes-system/deployments/metes-controller";
        wait::for_("the Deployment to go", async || get(&metes.admin(), deployment).await.code == 404).await;
        metes.controller().signal(Signal::TERM);
    };
    tokio::join!(metes.ok(&["uninstall", "--force"]), as_kubelet);
    wait::for_("the cluster to be as it was", async || everything(&metes).await == before).await;
    // The CCM that was still running never saw its Nodes go.
    assert!(ccm.is_running());
    assert_eq!(a.load_balancers().await, [balancer]);
}
