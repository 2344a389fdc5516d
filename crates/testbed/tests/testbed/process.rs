use std::process::Command;

use metes_testbed::{Cluster, Process, Signal, wait};

const VICTIM: &str = "METES_TESTBED_VICTIM";

/// The live processes that inherited `variable` from the victim.
fn marked(variable: &str) -> usize {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let environments = processes.filter_map(|process| std::fs::read(process.path().join("environ")).ok());
    environments.filter(|all| all.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())).count()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn nothing_survives_a_sigkill_of_the_test() {
    // The test runs itself a second time, as the victim.
    if std::env::var_os(VICTIM).is_some() {
        let cluster = Cluster::shared().await;
        let mut command = Command::new("sh");
        command.args(["-c", "sleep 600 & echo forked; wait"]);
        let parent = Process::spawn("parent", command, cluster.dir());
        parent.wait_for_log("forked").await;
        parent.signal(Signal::STOP);
        println!("all running");
        return std::future::pending().await;
    }

    // Any installing happens here, where no deadline applies.
    let cluster = Cluster::shared().await;
    let temp = cluster.dir().join("tmp");
    std::fs::create_dir(&temp).unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["nothing_survives", "--nocapture"]).env(VICTIM, &temp).env("TMPDIR", &temp);
    let victim = Process::spawn("victim", command, cluster.dir());
    victim.wait_for_log("all running").await;

    let mark = format!("{VICTIM}={}", temp.display());
    assert!(marked(&mark) >= 5, "the victim, etcd, the API server, a shell and its child");
    victim.signal(Signal::KILL);
    assert!(!victim.wait().await.success());
    wait::for_("its processes to end", async || marked(&mark) == 0).await;
    assert_eq!(std::fs::read_dir(&temp).unwrap().count(), 0);
}
