//! Ownership when its records are dropped, forged, or left by an earlier release.

use k8s_openapi::api::core::v1::{Node, NodeCondition};
use kube::ResourceExt;
use metes_testbed::{Cloud, Metes, NewNode, NewService, NodeExt, Process, identity, run_native, wait};
use serde_json::json;

use crate::support::*;

const RANGE: &str = "--cluster-cidr=10.244.0.0/16";

const NODES: [&str; 2] = ["a-1", "a-2"];

#[derive(Clone, Copy, PartialEq)]
enum Runtime {
    Stock,
    /// Lists and then watches, as older builds do.
    StockWithPlainLists,
    Native,
}

/// Class `a` has two Nodes with routes, and the Services `web` and `witness`. Class `b` is another account of the same
/// vendor, and would win each of them by its rules.
struct TwoAccounts {
    ccm: Option<Process>,
    _rival: Process,
    a: Cloud,
    b: Cloud,
    metes: Metes,
}

impl TwoAccounts {
    async fn start(runtime: Runtime) -> Self {
        let metes = metes().await;
        let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "alpha", "b").await);
        a.set_habits(json!({"sweeps": true, "deletesOnEvent": true}));
        let routing = with(default_for("alpha"), json!({"controller": {"routes": "Enabled"}}));
        metes.ready_classes(&[("a", routing), ("b", class_for("alpha"))]).await;
        let mut accounts = Self { ccm: None, _rival: metes.run("b", &b, &[]), a, b, metes };
        accounts.restart_ccm(runtime).await;
        let Self { metes, a, b, .. } = &accounts;
        for (index, name) in NODES.into_iter().enumerate() {
            a.add_machine(name).await;
            metes.join(NewNode::named(name).pod_cidr(format!("10.244.{index}.0/24"))).await;
            metes.node_initialized(name, "a").await;
        }
        for name in ["web", "witness"] {
            metes.create_service(NewService::named(name)).await;
            wait_until_served(metes, name, "a", a).await;
            a.balances(name, &NODES).await;
        }
        wait::for_("the routes", async || a.routes().await.len() == 2).await;
        metes.ready_classes(&[("b", with(default_for("alpha"), json!({"priority": 9})))]).await;
        b.add_machine("b-1").await;
        metes.create_node(NewNode::named("b-1").label(REQUESTED_CLASS, "b")).await;
        metes.node_initialized("b-1", "b").await;
        a.record_changes().await;
        accounts
    }

    async fn restart_ccm(&mut self, runtime: Runtime) {
        let (metes, flags) = (&self.metes, [RANGE, "--leader-elect=false"]);
        self.ccm = None;
        self.ccm = Some(match runtime {
            Runtime::Stock => metes.run("a", &self.a, &flags),
            Runtime::StockWithPlainLists => {
                metes.run_under(&["env", "KUBE_FEATURE_WatchListClient=false"], "a", &self.a, &flags)
            }
            Runtime::Native => {
                let flags = ["--class", "a", RANGE, "--configure-cloud-routes=true"];
                run_native(metes, &self.a, &metes.kubeconfig_as(&identity("a"), &[]), &flags).await
            }
        });
    }

    /// Waits until both CCMs have acted on all that they have been shown, and checks that this has cost nothing.
    async fn assert_nothing_lost(&self) {
        sync_service(&self.metes, &self.a, "witness").await;
        wait_for_more_calls(&self.a, "ListRoutes", 3).await;
        self.b.lifecycle_rounds("b-1").await;
        let short = |change: &&metes_testbed::Change| change.effect != "Updated" || change.nodes.len() < NODES.len();
        assert_eq!(
            self.a.changes().await.iter().filter(short).map(|it| (&it.effect, &it.service)).collect::<Vec<_>>(),
            []
        );
        assert!(self.a.calls().await.iter().all(|call| call.op != "DeleteRoute"));
        assert_eq!((self.b.counts().await.created, self.metes.nodes().await.len()), (0, 3));
    }

    async fn wipe_conditions(&self) {
        let own = json!({"type": "example.com/Checked", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let path = "/api/v1/namespaces/default/services/web/status";
        send(&self.metes.admin(), "PATCH", path, MERGE, json!({"status": {"conditions": [own]}})).await.ok();
    }

    async fn replace_nodes(&self) {
        for name in NODES {
            let node = self.metes.node(name).await.unwrap();
            let bare = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": node.spec});
            kubectl(&self.metes, &["replace", "-f", "-"], Some(&bare.to_string())).await;
        }
    }

    async fn assert_stamps_return(&self) {
        wait_until_served(&self.metes, "web", "a", &self.a).await;
        for name in NODES {
            let node = self.metes.node_owned(name, "a").await;
            assert_eq!((node.rights("a"), node.stamp("claimed-by")), (Some("All"), Some("a")));
        }
        self.assert_nothing_lost().await;
    }
}

#[tokio::test]
async fn wiped_conditions_and_wiped_labels_come_back_with_no_cloud_call() {
    let accounts = TwoAccounts::start(Runtime::Stock).await;
    let asked = accounts.a.calls_about("default/web").await;
    accounts.wipe_conditions().await;
    accounts.metes.event("Service", "web", "StampRestored").await;
    sync_service(&accounts.metes, &accounts.a, "witness").await;
    assert_eq!(accounts.a.calls_about("default/web").await, asked);

    accounts.replace_nodes().await;
    accounts.metes.event("Node", "a-1", "StampRestored").await;
    accounts.assert_stamps_return().await;
}

async fn with_the_controller_down(runtime: Runtime, restarted: Runtime) {
    let mut accounts = TwoAccounts::start(runtime).await;
    accounts.metes.stop_controller().await;
    accounts.wipe_conditions().await;
    accounts.replace_nodes().await;
    accounts.assert_nothing_lost().await;
    // A CCM that starts now has only its first lists to go by.
    accounts.restart_ccm(restarted).await;
    accounts.assert_nothing_lost().await;
    accounts.metes.start_controller(&[]).await;
    accounts.assert_stamps_return().await;
}

#[tokio::test]
async fn with_the_controller_down_a_stock_ccm_loses_nothing_to_a_wiped_record() {
    with_the_controller_down(Runtime::Stock, Runtime::Stock).await;
}

#[tokio::test]
async fn with_the_controller_down_a_ccm_with_plain_lists_loses_nothing_to_a_wiped_record() {
    with_the_controller_down(Runtime::StockWithPlainLists, Runtime::StockWithPlainLists).await;
}

#[tokio::test]
async fn with_the_controller_down_a_native_ccm_loses_nothing_to_a_wiped_record() {
    with_the_controller_down(Runtime::Native, Runtime::Native).await;
}

/// Removes the second records, which leaves each object as release 0.1 stamped it.
async fn drop_second_records(metes: &Metes) {
    for name in ["web", "witness"] {
        patch_service(metes, name, labels("owner.metes.dev/a", None)).await;
    }
    for name in NODES {
        let patch = json!({"status": {"conditions": [{"type": "metes.dev/Stamp", "$patch": "delete"}]}});
        send(&metes.admin(), "PATCH", &format!("/api/v1/nodes/{name}/status"), STRATEGIC, patch).await.ok();
    }
}

#[tokio::test]
async fn what_release_0_1_stamped_gains_its_second_record_with_no_cloud_call() {
    let mut accounts = TwoAccounts::start(Runtime::Stock).await;
    accounts.metes.stop_controller().await;
    drop_second_records(&accounts.metes).await;
    sync_service(&accounts.metes, &accounts.a, "witness").await;
    let asked = accounts.a.calls_about("default/web").await;

    accounts.metes.start_controller(&[]).await;
    accounts.metes.service_where("web", "labeled", |it| it.labels().contains_key("owner.metes.dev/a")).await;
    for name in NODES {
        accounts
            .metes
            .node_where(name, "recorded", |node| json!(node.status).to_string().contains("metes.dev/Stamp"))
            .await;
    }
    accounts.assert_nothing_lost().await;
    assert_eq!(accounts.a.calls_about("default/web").await, asked);
}

#[tokio::test]
async fn with_both_records_lost_the_running_controller_remembers_the_owner() {
    let accounts = TwoAccounts::start(Runtime::Stock).await;
    let bare = json!({"metadata": {"labels": null}, "status": {"conditions": null}});
    for path in ["namespaces/default/services/web", "nodes/a-1", "nodes/a-2"] {
        send(&accounts.metes.admin(), "PATCH", &format!("/api/v1/{path}/status"), MERGE, bare.clone()).await.ok();
    }
    accounts.assert_stamps_return().await;
}

#[tokio::test]
async fn with_both_records_lost_and_the_controller_down_nothing_is_deleted() {
    let mut accounts = TwoAccounts::start(Runtime::Stock).await;
    accounts.metes.stop_controller().await;
    drop_second_records(&accounts.metes).await;
    accounts.wipe_conditions().await;
    accounts.replace_nodes().await;
    accounts.assert_nothing_lost().await;
}

#[tokio::test]
async fn with_both_records_lost_a_gateway_that_restarts_still_shows_what_its_class_had() {
    let mut accounts = TwoAccounts::start(Runtime::Stock).await;
    accounts.ccm = None;
    let (kubeconfig, flags) = (accounts.metes.gateway_kubeconfig("a"), [RANGE, "--configure-cloud-routes"]);
    let (gateway, _) = accounts.metes.gateway("a").await;
    accounts.ccm = Some(accounts.a.run_ccm(&kubeconfig, &flags));
    accounts.assert_nothing_lost().await;
    // The file has eight bytes for each of the two Nodes and two Services.
    let saved = async || std::fs::metadata(kubeconfig.with_added_extension("owned")).is_ok_and(|it| it.len() == 32);
    wait::for_("the gateway to save what it has shown", saved).await;

    accounts.metes.stop_controller().await;
    drop(gateway);
    drop_second_records(&accounts.metes).await;
    accounts.wipe_conditions().await;
    accounts.replace_nodes().await;
    accounts.ccm = None;
    let _gateway = accounts.metes.gateway("a").await;
    accounts.ccm = Some(accounts.a.run_ccm(&kubeconfig, &flags));
    accounts.assert_nothing_lost().await;
}

#[tokio::test]
async fn a_lost_stamp_key_comes_back_and_the_records_still_count() {
    let mut accounts = TwoAccounts::start(Runtime::Stock).await;
    let path = "/apis/coordination.k8s.io/v1/namespaces/metes-system/leases/stamp-key";
    let admin = accounts.metes.admin();
    let key = async || get(&admin, path).await.json()["metadata"]["annotations"]["metes.dev/stamp-key"].take();
    let before = key().await;
    assert!(before.is_string());
    send(&admin, "DELETE", path, JSON, json!({})).await.ok();
    wait::for_("the same key", async || key().await == before).await;
    send(&admin, "PATCH", path, MERGE, json!({"metadata": {"annotations": {"metes.dev/stamp-key": "x"}}})).await.ok();
    wait::for_("the same key again", async || key().await == before).await;

    accounts.metes.stop_controller().await;
    accounts.replace_nodes().await;
    accounts.metes.start_controller(&[]).await;
    accounts.assert_stamps_return().await;
}

/// The signed second record of the Node's stamp.
fn stamp_record(node: &Node) -> Option<NodeCondition> {
    node.status.as_ref()?.conditions.iter().flatten().find(|it| it.type_ == "metes.dev/Stamp").cloned()
}

#[tokio::test]
async fn a_kubelet_cannot_forge_a_record_that_moves_its_node() {
    let metes = metes().await;
    let strict = with(class_for("beta"), json!({"nodes": {"minimumEvidence": "Provisioned"}}));
    metes.ready_classes(&[("a", class_for("alpha")), ("strict", strict)]).await;
    metes.create_node(NewNode::named("genuine").untainted().label(REQUESTED_CLASS, "strict")).await;

    let genuine = stamp_record(&metes.node_owned("genuine", "strict").await).expect("the stamp has a second record");

    let forger =
        with(json!(NewNode::named("forger").untainted().build()), json!({"status": {"conditions": [genuine]}}));
    send(&metes.kubelet("forger"), "POST", "/api/v1/nodes", JSON, forger).await.ok();
    let node = metes.node_in("forger", "Unclaimed").await;
    assert!(node.rights("strict").is_none() && node.stamp("requested-class").is_none());
}

#[tokio::test]
async fn a_kubelet_cannot_replay_an_old_record_that_moves_its_node_back() {
    let mut metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha")), ("b", json!({}))]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1").untainted()).await;
    let old = stamp_record(&metes.node_owned("w-1", "a").await).unwrap();

    // The request is withdrawn after the move, so that it cannot be what keeps the Node with class b.
    metes.ok(&["assign", "node/w-1", "b"]).await;
    let requested = stamp_record(&metes.node_owned("w-1", "b").await);
    label_node(&metes, "w-1", REQUESTED_CLASS, None).await;
    let moved = metes.node_where("w-1", "recorded anew", |node| stamp_record(node) != requested).await;
    assert_eq!((moved.owner(), moved.rights("a")), (Some("b"), None));

    // While the controller is down the old record stays, and a gateway must judge it alone.
    metes.stop_controller().await;
    let replay = json!({"status": {"conditions": [old]}});
    send(&metes.kubelet("w-1"), "PATCH", "/api/v1/nodes/w-1/status", STRATEGIC, replay).await.ok();
    assert_eq!(stamp_record(&metes.node("w-1").await.unwrap()), Some(old.clone()));
    let (_gateway, former_owner) = metes.gateway("a").await;
    get(&former_owner, "/api/v1/nodes/w-1").await.refused(404);

    metes.start_controller(&[]).await;
    let node = metes.node_where("w-1", "rid of the old record", |node| stamp_record(node).as_ref() != Some(&old)).await;
    assert_eq!(node.labels(), moved.labels());
    assert_eq!(stamp_record(&node).map(|it| it.message), stamp_record(&moved).map(|it| it.message));
}
