//! The manual's examples, on a real API server.

use metes_testbed::manual::{blocks, pages, root};
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt};

use crate::support::{pod, *};

#[tokio::test]
async fn every_example_object_is_valid() {
    let metes = metes().await;
    let examples = pages().into_iter().flat_map(|page| blocks(&page, "yaml"));
    let examples: Vec<_> = examples
        .filter(|text| text.starts_with("apiVersion: metes.dev") || text.starts_with("apiVersion: v1"))
        .collect();
    assert!(examples.len() >= 6);
    for example in examples {
        kubectl(&metes, &["create", "--dry-run=server", "--validate=strict", "-f", "-"], Some(&example)).await;
    }
}

/// Runs each shell block of the tutorial as it is written, and does in between what a kubelet would.
#[tokio::test]
async fn the_tutorial_for_older_clusters_takes_a_running_cluster_to_two_clouds() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let (first, second) = (Cloud::start(&metes, "alpha", "first").await, Cloud::start(&metes, "beta", "second").await);
    for (file, cloud) in [("alpha.yaml", &first), ("beta.yaml", &second)] {
        std::fs::write(metes.dir().join(file), vendor_manifest(cloud)).unwrap();
    }
    kubectl(&metes, &["create", "-f", "-"], Some(&vendor_manifest(&first))).await;
    let stock = run_directly(&metes, &first, "stock", &[]).await;
    join_machine(&metes, &first, "w-1").await;
    metes.create_service(NewService::named("web")).await;
    let before = first.balances("web", &["w-1"]).await;
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    metes.node_where("w-1", "initialized", NodeExt::is_initialized).await;
    drop(stock);
    kubectl(&metes, &["delete", "clusterrolebinding", "grant:testbed:ccm:stock"], None).await;

    let _port = pod::CONTROLLER_PORT.lock().await;
    let mut pods = Vec::new();
    for block in blocks(&root().join("docs/start/older-clusters.md"), "sh") {
        let output = metes.shell(&block).await;
        let may_differ = block.trim_end().lines().last().unwrap().starts_with("metes plan");
        assert_eq!(
            output.status.code(),
            Some(may_differ.into()),
            "{block}{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
        );
        if block.contains("metes install") {
            pods.push(pod::start(&metes, "metes-system", "metes-controller").await);
        } else if block.contains("-f alpha.yaml") {
            pods.push(pod::start(&metes, "kube-system", "cloud-controller-manager").await);
        } else if block.contains("-f beta.yaml") {
            pods.push(pod::start(&metes, "kube-system", "cloud-controller-manager-beta").await);
            second.add_machine("w-2").await;
            metes.join(NewNode::named("w-2")).await;
            metes.node_initialized("w-2", "beta").await;
            metes.condition("alpha", "Serving", "Serving").await;
            metes.condition("beta", "Serving", "Serving").await;
        }
    }
    first.lifecycle_rounds("w-1").await;
    assert_eq!((first.load_balancers().await, metes.nodes().await.len()), (vec![before], 2));
}

#[tokio::test]
async fn the_inventorys_example_runs_with_only_its_own_rights() {
    let metes = metes().await;
    for file in ["ccm.yaml", "kube-vip.yaml"] {
        let path = root().join("examples/inventory").join(file);
        kubectl(&metes, &["apply", "--validate=strict", "-f", path.to_str().unwrap()], None).await;
    }
    metes.discard();
    let _pod = pod::start(&metes, "kube-system", "metes-inventory").await;
    metes.join(NewNode::named("rack1-a")).await;
    metes.create_service(NewService::named("web").class("metes.dev/metal")).await;
    let node = metes.node_initialized("rack1-a", "metal").await;
    assert_eq!(node.provider_id(), Some("inventory://rack1-a"));
    metes.service_where("web", "addressed", |it| it.address() == Some("192.0.2.16")).await;
    metes.condition("metal", "Serving", "Serving").await;
    // Beside a stock CCM, which has the usual Lease.
    let stock = Cloud::start(&metes, "alpha", "one").await;
    kubectl(&metes, &["create", "-f", "-"], Some(&vendor_manifest(&stock))).await;
    let found = doctor_findings(&metes).await;
    assert_found(&found, "NoClass", &["deployment/kube-system/cloud-controller-manager"]);
    assert!(found.iter().all(|(_, text)| !text.contains("metes-inventory")), "{found:?}");
    let manual = &blocks(&root().join("docs/guides/inventory.md"), "yaml")[0];
    let read = metes.cli_with_input(&["ccm", "--check", "--cloud-config=/dev/stdin"], manual).await;
    assert!(read.status.success(), "{}", String::from_utf8_lossy(&read.stderr));
    assert_eq!(numbers(&String::from_utf8_lossy(&read.stdout))[0], 1, "it lists one running machine");
}
