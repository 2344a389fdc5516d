//! What the tests share.

pub(crate) mod attestation;
mod ccm;
mod classes;
pub(crate) mod inventory;
mod manifests;
mod messages;
mod objects;
pub(crate) mod pod;
mod reports;
mod requests;
pub(crate) mod trial;
pub(crate) mod world;

use metes_testbed::{Cluster, Metes};
use serde_json::Value;

pub(crate) use self::ccm::*;
pub(crate) use self::classes::*;
pub(crate) use self::manifests::*;
pub(crate) use self::messages::*;
pub(crate) use self::objects::*;
pub(crate) use self::reports::*;
pub(crate) use self::requests::*;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_metes");

pub(crate) const REQUESTED_CLASS: &str = "metes.node-restriction.kubernetes.io/requested-class";

pub(crate) const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

pub(crate) const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

pub(crate) const STOCK_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

pub(crate) async fn metes() -> Metes {
    Metes::start(BINARY, Cluster::shared().await).await
}

/// A cluster that serves MutatingAdmissionPolicy, with a controller that has the image and these further flags.
pub(crate) async fn injecting_metes(flags: &[&str]) -> Metes {
    let mut metes = Metes::new(BINARY, Cluster::with_mutating_policies().await);
    metes.ok(&["install", "--no-workloads"]).await;
    metes.start_controller(&[&[IMAGE], flags].concat()).await;
    metes
}

/// `spec` with more in it.
pub(crate) fn with(mut spec: Value, more: Value) -> Value {
    json_patch::merge(&mut spec, &more);
    spec
}

/// Runs kubectl, expects success, and returns its output.
pub(crate) async fn kubectl(cluster: &Cluster, args: &[&str], input: Option<&str>) -> String {
    let output = cluster.kubectl(args, input).await;
    assert!(output.status.success(), "kubectl {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) const STAMP: &str = "metes.node-restriction.kubernetes.io";

pub(crate) fn as_strs(command: &[String]) -> Vec<&str> {
    command.iter().map(String::as_str).collect()
}

/// Whether `user` has this right. It fails the test if kubectl gives no verdict, or does not know the resource.
pub(crate) async fn can_i(cluster: &Cluster, user: &str, right: &[&str]) -> bool {
    let output = cluster.kubectl(&[&["--as", user, "auth", "can-i"], right].concat(), None).await;
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(!errors.contains("doesn't have a resource type"), "{errors}");
    match String::from_utf8_lossy(&output.stdout).split_whitespace().next() {
        Some("yes") => true,
        Some("no") => false,
        _ => panic!("kubectl auth can-i {right:?} gave no verdict: {errors}"),
    }
}
