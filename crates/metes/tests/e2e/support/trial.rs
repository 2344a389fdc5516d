//! Starting and ending `metes try`.

use metes_testbed::wait;
use metes_testbed::{Cloud, Metes, Process, Signal};

use crate::support::*;

pub(crate) fn try_command(cloud: &Cloud, name: &str, flags: &[&str]) -> Vec<String> {
    let own = ["try", "--name", name].into_iter().chain(flags.iter().copied()).chain(["--"]).map(str::to_owned);
    own.chain(cloud.ccm_command()).chain(["--secure-port=0".into()]).collect()
}

pub(crate) async fn start_trial(metes: &Metes, cloud: &Cloud, name: &str, flags: &[&str]) -> Process {
    let trial =
        metes.spawn(&format!("try-{name}"), &metes.admin_kubeconfig(), &as_strs(&try_command(cloud, name, flags)));
    wait_until_trial_runs(metes, name).await;
    trial
}

/// Waits until the trial's gateway is connected and its CCM leads.
pub(crate) async fn wait_until_trial_runs(metes: &Metes, name: &str) {
    metes.condition(name, "Connected", "Connected").await;
    wait::for_("the trial's CCM to lead", async || metes.lease_holder(&format!("{name}.leader")).await.is_some()).await;
}

pub(crate) async fn end_trial(trial: Process) {
    trial.signal(Signal::INT);
    assert!(trial.wait().await.success());
}
