//! How long the commands take.

use std::{path::Path, time::Instant};

use metes_testbed::{Cluster, Metes, wait};

use crate::{
    progress,
    report::{Goal, Report},
};

const ROUNDS: usize = 3;

/// On a cluster that has never seen metes. The trial's CCM is a shell that only waits, so its own start does not count.
pub(crate) async fn start_up(binary: &Path, report: &mut Report) {
    progress("starting try and protect");
    let (mut protect, mut trial) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let metes = Metes::new(binary, Cluster::fresh().await);
        let began = Instant::now();
        metes.ok(&["protect", "--identity=ccm", "--provider-id=alpha://*"]).await;
        protect.push(began.elapsed().as_secs_f64());

        let script = r#"case "$*" in *--help*) exit;; esac; touch "$TMPDIR/started"; exec sleep 600"#;
        let ccm = ["sh", "-c", script, "ccm", "--secure-port=0"];
        let began = Instant::now();
        let _trial = metes.spawn("try", &metes.admin_kubeconfig(), &[&["try", "--name=t", "--"][..], &ccm].concat());
        wait::for_("the CCM to start", async || metes.dir().join("started").exists()).await;
        trial.push(began.elapsed().as_secs_f64());
    }
    report.samples("`protect`, until it is in force", "s", &protect, None, Goal::AtMost(5.0));
    report.samples("`try`, until it starts the CCM", "s", &trial, None, Goal::AtMost(5.0));
}

/// Beside kubectl listing the same objects.
pub(crate) async fn reads(metes: &Metes, report: &mut Report) {
    progress("running status, doctor and plan");
    let class = "{apiVersion: metes.dev/v1alpha1, kind: CloudClass, metadata: {name: new}, spec: {controller: {identities: [new]}}}";
    let (mut own, mut doctor, mut plan, mut peer) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let began = Instant::now();
        metes.ok(&["status"]).await;
        own.push(began.elapsed().as_secs_f64());
        let began = Instant::now();
        // No CCM runs here, so every class and every Service has a finding.
        assert!(!metes.cli(&["doctor"]).await.stdout.is_empty());
        doctor.push(began.elapsed().as_secs_f64());
        let began = Instant::now();
        assert_eq!(metes.cli_with_input(&["plan", "-f", "-"], class).await.status.code(), Some(1));
        plan.push(began.elapsed().as_secs_f64());
        let began = Instant::now();
        assert!(metes.kubectl(&["get", "nodes,services", "--all-namespaces"], None).await.status.success());
        peer.push(began.elapsed().as_secs_f64());
    }
    for (command, times) in [("`status`", own), ("`doctor`", doctor), ("`plan`", plan)] {
        report.samples(command, "s", &times, Some(("`kubectl get`", &peer)), Goal::AtMost(2.0));
    }
}
