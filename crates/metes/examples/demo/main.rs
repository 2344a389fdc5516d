//! The same story twice on a real control plane: two clouds and an on-premises Node, without metes and with it.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "like a test, the demo stops at the first surprise")]

mod kubelets;

use std::{path::PathBuf, process::Command};

use clap::Parser;
use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt, wait};
use serde_json::json;

/// Two clouds and an on-premises Node share a cluster, first without metes and then with it.
#[derive(Parser)]
struct Args {
    /// Keep the second cluster running until Ctrl-C, and print a kubeconfig for it
    #[arg(long)]
    keep: bool,
    /// Run metes and the CCMs as pods under real kubelets, and keep that cluster running until Ctrl-C. Needs root
    #[arg(long)]
    kubelets: bool,
    /// Use this metes, in place of building one
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

const VENDORS: [&str; 2] = ["alpha", "beta"];
const ON_PREMISES: &str = "rack-1";

fn machines(vendor: &str) -> [String; 2] {
    [1, 2].map(|number| format!("{vendor}-{number}"))
}

async fn clouds(cluster: &Cluster) -> [Cloud; 2] {
    [Cloud::start(cluster, VENDORS[0], VENDORS[0]).await, Cloud::start(cluster, VENDORS[1], VENDORS[1]).await]
}

/// As every Node does, they join before they are Ready.
async fn join_nodes(cluster: &Cluster, clouds: &[Cloud; 2]) {
    for (cloud, vendor) in clouds.iter().zip(VENDORS) {
        for name in machines(vendor) {
            cloud.add_machine(&name).await;
            cluster.join(NewNode::named(&name)).await;
        }
    }
    cluster.join(NewNode::named(ON_PREMISES).address("192.0.2.1")).await;
    println!("Five Nodes join: two machines from each cloud, and {ON_PREMISES} from your own rack.\n");
}

async fn without_metes() {
    println!("== Without metes ==\n\nThe stock CCMs of the clouds alpha and beta run side by side.");
    let cluster = Cluster::shared().await;
    let clouds = clouds(&cluster).await;
    let mut ccms = Vec::new();
    for (cloud, vendor) in clouds.iter().zip(VENDORS) {
        cluster.grant_ccm(vendor).await;
        let ccm = cloud.run_ccm(&cluster.kubeconfig_as(vendor, &[]), &[]);
        ccm.wait_for_log("Caches are synced").await;
        ccms.push(ccm);
    }
    join_nodes(&cluster, &clouds).await;

    let deleted = wait::until("the CCMs to delete the Nodes", async || {
        let mut writes = cluster.writes();
        writes.retain(|write| write.resource == "nodes" && write.verb == "delete" && write.code == 200);
        (writes.len() == 5).then_some(writes)
    });
    for write in deleted.await {
        println!("  {}'s CCM deleted Node {}", write.user, write.name);
    }
    println!("\n{} of 5 Nodes are left.\n", cluster.nodes().await.len());
}

async fn with_metes(binary: PathBuf, keep: bool) {
    println!("== With metes ==\n\nThe same two binaries, each started by `metes run --class NAME -- CCM`.");
    let metes = Metes::start(&binary, Cluster::shared().await).await;
    let clouds = clouds(&metes).await;
    let class = |vendor| json!({"nodes": {"providerIDs": [format!("{vendor}://*")]}, "services": {"default": vendor == "alpha"}});
    let rack = json!({"controller": {"type": "None"}, "nodes": {"match": [{"name": "rack-*"}], "uninitializedTaint": "Remove"}});
    metes.ready_classes(&[("alpha", class("alpha")), ("beta", class("beta")), ("on-premises", rack)]).await;
    let _ccms = [metes.run("alpha", &clouds[0], &[]), metes.run("beta", &clouds[1], &[])];
    join_nodes(&metes, &clouds).await;
    metes.create_service(NewService::named("shop")).await;
    metes.create_service(NewService::named("api").class("metes.dev/beta")).await;

    let mut balancers = Vec::new();
    for ((cloud, vendor), service) in clouds.iter().zip(VENDORS).zip(["shop", "api"]) {
        let [one, two] = machines(vendor);
        balancers.push((vendor, cloud.balances(service, &[&one, &two]).await));
        metes.service_where(service, "addressed", |service| service.address().is_some()).await;
        cloud.lifecycle_rounds(&one).await;
        metes.condition(vendor, "Serving", "Serving").await;
    }
    println!("$ metes status --all\n{}", metes.ok(&["status", "--all"]).await);
    println!("What the clouds have made:");
    for (vendor, balancer) in balancers {
        println!("  {vendor}: {} at {} -> {}", balancer.service, balancer.address, balancer.backends.join(", "));
    }
    let nodes = metes.nodes().await;
    println!(
        "\n{} of 5 Nodes are left, {} of them initialized.",
        nodes.len(),
        nodes.iter().filter(|it| it.is_initialized()).count()
    );

    if keep {
        for node in &nodes {
            metes.set_ready(&node.name_any(), true).await;
        }
        println!("\nThe cluster runs until you press Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", metes.admin_kubeconfig().display());
        println!("  kubectl get cloudclasses");
        println!("  {} assign service/default/shop beta", binary.display());
        tokio::signal::ctrl_c().await.unwrap();
    }
}

/// Cargo builds no binary for an example.
fn build_metes() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--bin", "metes"]).args((!cfg!(debug_assertions)).then_some("--release"));
    let status = cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).status().expect("cannot run cargo");
    assert!(status.success(), "metes does not build");
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("metes")
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    let binary = args.binary.unwrap_or_else(build_metes);
    if args.kubelets {
        return kubelets::run(&binary).await;
    }
    without_metes().await;
    with_metes(binary, args.keep).await;
}
