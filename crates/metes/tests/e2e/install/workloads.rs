//! `metes install`.

use metes_testbed::{CONTROLLER_USER, Cloud, Cluster, Metes, NewNode, NewService, NodeExt, Port, helm, manual, wait};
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
        metes.condition(class, "Serving", "Serving").await;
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

#[tokio::test]
async fn a_stock_ccm_with_its_https_port_needs_no_role_but_metes_ccm() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    metes.ok(&["install", "--no-workloads"]).await;
    kubectl(&metes, &["create", "clusterrolebinding", "ccm", "--clusterrole=metes:ccm", "--user=ccm"], None).await;
    wait::for_("the role", async || can_i(&metes, "ccm", &["list", "nodes"]).await).await;
    assert!(!can_i(&metes, "ccm", &["get", "configmaps/other", "-n", "kube-system"]).await);

    let (cloud, kubeconfig, port) =
        (Cloud::start(&metes, "alpha", "a").await, metes.kubeconfig_as("ccm", &[]), Port::reserve());
    let secure = format!("--secure-port={}", port.number());
    let delegated = format!("--authentication-kubeconfig={}", kubeconfig.display());
    let ccm = cloud.run_ccm(&kubeconfig, &[&secure, &delegated, "--bind-address=127.0.0.1"]);
    join_machine(&metes, &cloud, "w-1").await;
    wait::for_("the Node to be initialized", async || {
        assert!(ccm.is_running(), "{}", ccm.log());
        metes.node("w-1").await.unwrap().is_initialized()
    })
    .await;
}

#[tokio::test]
async fn the_charts_inventory_ccm_initializes_a_node_with_only_its_own_rights() {
    let (metes, port) = (Metes::new(BINARY, Cluster::fresh().await), Port::reserve());
    let machine = json!({"name": "rack1-a", "addresses": [{"type": "InternalIP", "address": "10.0.0.11"}], "bgp": {"localASN": 4_200_000_000_u32, "peers": [{"address": "10.0.0.1", "asn": 65530}]}});
    let values = json!({
        "image": "example.com/metes:1",
        "apiServer": metes.url(),
        "inventory": {"enabled": true, "port": port.number(), "config": {"machines": [machine]}},
        "classes": {"metal": {"priority": 3}},
    });
    let file = metes.dir().join("values.json");
    std::fs::write(&file, values.to_string()).unwrap();
    let (program, chart) = (helm().await, manual::root().join("charts/metes"));
    let script = format!("{program:?} install metes {chart:?} --namespace=kube-system --values={file:?}");
    let installed = metes.shell(&script).await;
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));

    let _controller = metes.spawn_controller(&[]);
    let _pod = pod::start(&metes, "metes-system", "metes-inventory").await;
    metes.join(NewNode::named("rack1-a")).await;
    assert_eq!(metes.node_initialized("rack1-a", "metal").await.provider_id(), Some("inventory://rack1-a"));
    let has_peer =
        |node: &_| json!(node)["metadata"]["annotations"]["bgp.metes.dev/bgp-peers-0-node-asn"] == "4200000000";
    metes.node_where("rack1-a", "given its BGP peer", has_peer).await;
    assert_eq!(metes.classes().get("metal").await.unwrap().data["spec"]["priority"], 3);
    assert_eq!(metes_testbed::http_get(port.number(), "/healthz").await.unwrap().0, 200);
}
