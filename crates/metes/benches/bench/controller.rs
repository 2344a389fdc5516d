//! The controller's first stamp of a large cluster, and its restart.

use std::time::{Duration, Instant};

use metes_testbed::{Metes, wait};
use serde_json::Value;

use crate::{
    fleet::{CLASSES, Fleet, STOCK},
    progress,
    report::{Goal, Report, megabytes},
};

/// Polls rarely, so as not to be part of the load.
pub(crate) async fn patiently(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let probe = async || {
        tokio::time::sleep(Duration::from_millis(500)).await;
        holds().await.then_some(())
    };
    wait::within(Duration::from_secs(3600), what, probe).await;
}

/// Starts the controller afresh, and returns the seconds until it has looked at every object. It has when a class,
/// edited while it was stopped, is `Synced` again.
pub(crate) async fn restart(metes: &mut Metes, class: &str) -> f64 {
    metes.stop_controller().await;
    let mut spec = metes.classes().get(class).await.unwrap().data["spec"].take();
    spec["priority"] = (spec["priority"].as_i64().unwrap_or_default() + 1).into();
    metes.apply_class(class, spec).await;
    let began = Instant::now();
    metes.start_controller(&[]).await;
    metes.condition(class, "Synced", "Synced").await;
    began.elapsed().as_secs_f64()
}

pub(crate) async fn stamp_and_restart(Fleet { metes, nodes, .. }: &mut Fleet, report: &mut Report) {
    progress("stamping them");
    let began = Instant::now();
    metes.start_controller(&[]).await;
    patiently("every class to be Ready, and everything to be stamped", async || {
        let classes = metes.classes().list(&Default::default()).await.unwrap();
        let statuses = || classes.iter().map(|class| &class.data["status"]);
        let sum = |kind| statuses().filter_map(|status| status[kind].as_u64()).sum::<u64>() as usize;
        let conditions = statuses().filter_map(|status| status["conditions"].as_array()).flatten();
        let ready = conditions.filter(|it: &&Value| it["type"] == "Ready" && it["status"] == "True").count();
        (ready, sum("nodes"), sum("services")) == (CLASSES, *nodes, 2 * *nodes)
    })
    .await;
    report.add("Controller, first stamp of every object", "s", began.elapsed().as_secs_f64(), None, "");
    let mut peak = metes.controller().peak_rss_kib();

    let writes_to = |metes: &Metes, resources: &[&str]| {
        let all =
            metes.writes().into_iter().filter(|write| write.user == metes_testbed::CONTROLLER_USER && !write.dry_run);
        all.filter(|write| resources.contains(&&*write.resource)).count()
    };
    report.add("Controller, writes to classes meanwhile", "", writes_to(metes, &["cloudclasses"]) as f64, None, "");
    let writes = |metes: &Metes| writes_to(metes, &["nodes", "services"]);
    let before = writes(metes);
    assert!(before >= 3 * *nodes, "the audit log has only {before} of the controller's writes");
    // This also drops the Events of the first stamp, which would compete with what is measured next.
    let seconds = restart(metes, STOCK).await;
    peak = peak.max(metes.controller().peak_rss_kib());
    report.add("Controller, restart until all is checked", "s", seconds, None, "");
    report.samples(
        "Controller, writes after a restart",
        "",
        &[(writes(metes) - before) as f64],
        None,
        Goal::AtMost(0.0),
    );
    // With this flag the controller soon inspects the CCMs' workloads, and finds every unserved Service overdue.
    metes.start_controller(&["--pending-warning=10s"]).await;
    patiently("an inspection", async || metes.controller().log().contains("metes_controller::inspection")).await;
    peak = peak.max(metes.controller().peak_rss_kib());
    metes.start_controller(&[]).await;
    report.samples("Controller, peak memory", "MB", &[megabytes(peak)], None, Goal::AtMost(40.0));
}
