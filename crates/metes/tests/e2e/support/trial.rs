//! Starting and ending `metes try`.

use kube::ResourceExt;
use metes_testbed::{Cloud, Metes, NodeExt, Process, ServiceExt, Signal};

use crate::support::*;

pub(crate) fn try_command(cloud: &Cloud, name: &str, flags: &[&str]) -> Vec<String> {
    let own = ["try", "--name", name].into_iter().chain(flags.iter().copied()).chain(["--"]).map(str::to_owned);
    own.chain(cloud.ccm_command()).chain(["--secure-port=0".into()]).collect()
}

pub(crate) async fn start_trial(metes: &Metes, cloud: &Cloud, name: &str, flags: &[&str]) -> Process {
    let trial =
        metes.spawn(&format!("try-{name}"), &metes.admin_kubeconfig(), &as_strs(&try_command(cloud, name, flags)));
    trial.wait_for_log("ready: the CCM serves").await;
    trial
}

pub(crate) async fn end_trial(trial: Process) {
    trial.signal(Signal::INT);
    assert!(trial.wait().await.success());
}
