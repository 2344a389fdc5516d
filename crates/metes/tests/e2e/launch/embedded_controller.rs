//! When `metes try` and `metes run --hybrid-cloud` run a controller of their own.

use metes_testbed::{Cloud, Cluster, Metes, NodeExt, Process, wait};
use serde_json::{Value, json};

use crate::support::{trial::*, *};

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/metes-system/deployments/metes-controller";

fn hybrid(metes: &Metes, cloud: &Cloud) -> Process {
    let ccm = cloud.ccm_command();
    let args = [&["run", "--hybrid-cloud", "--"][..], &as_strs(&ccm), &["--secure-port=0"]].concat();
    metes.spawn("hybrid", &metes.admin_kubeconfig(), &args)
}

#[tokio::test]
async fn an_embedded_controller_steps_down_for_as_long_as_the_deployment_exists() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    let run = hybrid(&metes, &cloud);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "alpha").await;

    // No pod runs here, which is what an installed controller looks like while it restarts.
    metes.ok(&["install", "--image=example.com/metes:0"]).await;
    wait::for_("the Lease to be given up", async || metes.leader().await.is_none()).await;
    // Each command tells the user which Deployment it leaves the work to.
    run.wait_for_log("metes-system/metes-controller").await;
    let trial = metes.spawn("try", &metes.admin_kubeconfig(), &as_strs(&try_command(&cloud, "t", &[])));
    trial.wait_for_log("metes-system/metes-controller").await;
    assert_eq!(metes.leader().await, None);

    send(&metes.admin(), "DELETE", DEPLOYMENT, JSON, json!({})).await.ok();
    wait_until_trial_runs(&metes, "t").await;
}

#[tokio::test]
async fn a_trial_does_not_take_over_from_a_standalone_controller_that_stops() {
    let mut metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "build").await;
    let trial = start_trial(&metes, &cloud, "t", &[]).await;
    let standalone = metes.leader().await.unwrap();
    metes.stop_controller().await;

    // The trial's gateway is the clock: between two of its heartbeats the trial looks at the Lease several times.
    let heartbeat = "/apis/coordination.k8s.io/v1/namespaces/metes-system/leases/t.gateway";
    let renewed = async || get(&metes.admin(), heartbeat).await.ok()["spec"]["renewTime"].take();
    for _ in 0..2 {
        let last = renewed().await;
        wait::for_("a heartbeat", async || renewed().await != last).await;
    }
    assert_eq!(metes.leader().await, None);
    assert_mentions(&trial.log(), &[&standalone]);
    metes.start_controller(&[]).await;
    end_trial(trial).await;
}
