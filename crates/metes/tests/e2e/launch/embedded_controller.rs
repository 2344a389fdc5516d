//! When `metes try` and `metes run --hybrid-cloud` run a controller of their own.

use metes_testbed::{Cloud, Cluster, Metes, Process, wait};
use serde_json::json;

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

    // Each time that the trial thinks of taking over, it asks whether the controller's Deployment exists.
    let looks = async || {
        api_server_metric(&metes, "apiserver_request_total", &[r#"resource="deployments""#, r#"verb="GET""#]).await
    };
    let before = looks().await;
    wait::for_("the trial to look four more times", async || looks().await >= before + 4).await;
    assert_eq!(metes.leader().await, None);
    assert_mentions(&trial.log(), &[&standalone]);
    metes.start_controller(&[]).await;
    end_trial(trial).await;
}
