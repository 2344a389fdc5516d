//! `metes ccm` with an inventory: Nodes, and the file's changes.

use kube::{Api, ResourceExt};
use metes_testbed::{Cloud, Metes, NewNode, NodeExt, Process, wait};
use serde_json::json;

use crate::support::{inventory::*, *};

/// Waits until each of so many silent Nodes has been asked about again.
async fn lifecycle_rounds(ccm: &Process, nodes: u64) {
    let series = r#"metes_ccm_cloud_calls_total{operation="existence",outcome="ok"}"#;
    let before = ccm.metric(series).await.unwrap_or(0);
    ccm.wait_for_metric(series, |asked| asked >= before + 3 * nodes).await;
}

const RACK: &str = "machines:
- name: a
  providerID: metal://a
  instanceType: r650
  region: fra
  zone: fra-1
  addresses:
  - {type: InternalIP, address: 10.0.0.11}
  - {type: InternalIP, address: 10.0.0.12}
  - {type: InternalIP, address: 'fd00::11'}
  - {type: ExternalIP, address: 192.0.2.11}
  labels: {rack: 1}
- name: b
  addresses: [{type: InternalIP, address: 10.0.0.21}]
";

#[tokio::test]
async fn it_initializes_the_listed_nodes_beside_a_cloud_and_follows_a_mounted_file() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    metes.ready_classes(&[("metal", metal_class()), ("cloud", class_for("alpha"))]).await;
    let mount = Mount::new(&metes, RACK);
    let _ccms = (mount.serve(&metes, &[]), metes.run("cloud", &cloud, &[]));
    let mut dual = NewNode::named("a").build();
    dual.annotations_mut().insert("alpha.kubernetes.io/provided-node-ip".into(), "fd00::11,10.0.0.12".into());
    Api::all(metes.kubelet("a")).create(&Default::default(), &dual).await.unwrap();
    cloud.add_machine("vm").await;
    for name in ["b", "late", "vm"] {
        metes.join(NewNode::named(name)).await;
    }

    let first = json!(metes.node_initialized("a", "metal").await);
    let addresses: Vec<_> = first["status"]["addresses"].as_array().unwrap().iter().map(|it| &it["address"]).collect();
    assert_eq!(addresses, ["fd00::11", "10.0.0.12", "192.0.2.11"]);
    let keys =
        ["node.kubernetes.io/instance-type", "topology.kubernetes.io/region", "topology.kubernetes.io/zone", "rack"];
    assert_eq!(keys.map(|key| &first["metadata"]["labels"][key]), ["r650", "fra", "fra-1", "1"]);
    assert_eq!(first["spec"]["providerID"], "metal://a");
    assert_eq!(metes.node_initialized("b", "metal").await.provider_id(), Some("inventory://b"));
    metes.node_initialized("vm", "cloud").await;
    metes.node_in("late", "Pending").await;

    let late = "  state: stopped\n- {name: late, addresses: [{type: InternalIP, address: 10.0.0.31}]}\n";
    mount.write(&(RACK.replace("rack: 1", "rack: 2").replace("10.0.0.21", "10.0.0.22") + late));
    metes.node_initialized("late", "metal").await;
    metes.node_where("a", "relabeled", |node| node.labels()["rack"] == "2").await;
    metes.node_where("b", "stopped", |node| node.has_taint(SHUTDOWN) && node.address() == Some("10.0.0.22")).await;

    mount.write("machines: [{name: unfit, providerID: 'ipmi://1'}]");
    metes.join(NewNode::named("unfit")).await;
    metes.event("Node", "unfit", "InitializationFailed").await;
    let explained = json_output(&metes, &["explain", "node/unfit"]).await;
    assert_eq!(explained["state"], "Pending");
    assert_mentions(explained["warnings"]["InitializationFailed"].as_str().unwrap(), &["metal://*"]);
}

#[tokio::test]
async fn only_removed_deletes_and_a_bad_or_cut_file_changes_nothing() {
    let metes = metes().await;
    metes.ready_classes(&[("metal", metal_class())]).await;
    let mount = Mount::new(&metes, RACK);
    let ccm = mount.serve(&metes, &[]);
    for name in ["a", "b"] {
        metes.join(NewNode::named(name)).await;
        metes.node_initialized(name, "metal").await;
    }
    metes.join(NewNode::named("namesake").provider_id("metal://another").untainted()).await;
    metes.node_owned("namesake", "metal").await;

    mount.write(&format!("{RACK}  state: Removed\n- name: a\n"));
    ccm.wait_for_metric("metes_inventory_valid", |valid| valid == 0).await;
    assert_eq!(ccm.metric("metes_inventory_machines").await, Some(2));
    // Only the log can tell the operator where the mistake is.
    for place in ["inventory.yaml:16", "machines[2].name"] {
        ccm.wait_for_log(place).await;
    }
    lifecycle_rounds(&ccm, 3).await;

    std::fs::write(mount.file(), "machines:\n").unwrap();
    ccm.wait_for_metric("metes_inventory_machines", |machines| machines == 0).await;
    lifecycle_rounds(&ccm, 3).await;
    assert_eq!((metes.nodes().await.len(), ccm.metric("metes_inventory_valid").await), (3, Some(1)));

    metes.create_node(NewNode::named("replacement").label(REQUESTED_CLASS, "metal")).await;
    metes.node_owned("replacement", "metal").await;
    let others = "- {name: namesake, state: Removed}\n- {name: replacement, state: Removed}";
    mount.write(&format!("{RACK}  state: Removed\n{others}"));
    wait::for_("b to be deleted", async || metes.node("b").await.is_none()).await;
    lifecycle_rounds(&ccm, 3).await;
    assert_eq!(
        metes.nodes().await.iter().map(ResourceExt::name_any).collect::<Vec<_>>(),
        ["a", "namesake", "replacement"]
    );
    assert_mentions(&metes.event("Node", "namesake", "ProviderIDMismatch").await, &["inventory://namesake"]);
}

#[test]
fn a_bad_file_is_fatal_at_the_start_before_any_cluster_is_asked() {
    let folder = tempfile::tempdir().unwrap();
    let run = |text: &str, flags: &[&str]| {
        std::fs::write(folder.path().join("i.yaml"), text).unwrap();
        let mut command = std::process::Command::new(BINARY);
        command.current_dir(&folder).args(["ccm", "--kubeconfig=absent", "--cloud-config=i.yaml"]).args(flags);
        let output = command.output().unwrap();
        (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (is_ok, summary) = run(RACK, &["--check"]);
    assert_eq!((is_ok, numbers(&summary)), (true, vec![2, 0, 0, 0, 0]), "{summary}");
    for (text, flags, expected) in [
        (&*RACK.replace("zone", "zones"), &[][..], &["i.yaml:6", "zones"][..]),
        (RACK, &["--cloud-config=typo.yaml"], &["typo.yaml"]),
        (RACK, &["--cloud-provider=aws"], &["metes run"]),
    ] {
        let (is_ok, output) = run(text, flags);
        assert!(!is_ok, "{output}");
        assert_mentions(&output, expected);
    }
}

#[tokio::test]
async fn with_hybrid_cloud_and_no_pools_it_leaves_the_other_ccms_nodes_and_services_alone() {
    let metes = Metes::new(BINARY, metes_testbed::Cluster::shared().await);
    let mount = Mount::new(&metes, &format!("{RACK}- {{name: vm, state: Removed}}\n"));
    metes.create_service(metes_testbed::NewService::named("web")).await;
    for node in [NewNode::named("a"), NewNode::named("vm").provider_id("alpha://1")] {
        metes.join(node).await;
    }
    let config = format!("--cloud-config={}", mount.file().display());
    let flags = ["--secure-port=0", "--node-monitor-period=100ms"];
    let ccm = metes.spawn_with_health(
        "ccm",
        &metes.admin_kubeconfig(),
        &[&["ccm", &config, "--hybrid-cloud"][..], &flags].concat(),
    );
    metes.node_where("a", "initialized", NodeExt::is_initialized).await;
    lifecycle_rounds(&ccm, 1).await;
    assert!(metes.node("vm").await.is_some() && metes.service("default", "web").await.unwrap().finalizers().is_empty());
    kubectl(&metes, &["get", "lease", "-n", "kube-system", "cloud-controller-manager-inventory"], None).await;
}
