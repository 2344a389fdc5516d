//! Whether the controller or a gateway grows while Nodes, Services, classes and connections come and go.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Service;
use kube::Api;
use metes_testbed::{Cloud, Metes, NewNode, NewService, Process, ServiceExt, wait};
use serde_json::json;

use crate::{
    fleet::{STOCK, class_for, installed},
    load::{self, JSON, STREAMING_LIST, Watch},
    progress,
    report::{Goal, Report},
    sidecar::Sidecar,
    usage::{descriptors, heap},
};

const PERIOD: Duration = Duration::from_millis(500);
/// For how many turns a Node and a Service live.
const LIFE: usize = 8;
/// The turns between two edits of the classes.
const EDITS: usize = 20;
const MEASURES: [(&str, &str); 3] = [("memory without its binary", "MB"), ("tasks", ""), ("descriptors", "")];

/// A process, with the samples of [`MEASURES`] so far.
struct Watched<'a> {
    name: &'static str,
    process: &'a Process,
    samples: Vec<[f64; 3]>,
}

impl<'a> Watched<'a> {
    fn new(name: &'static str, process: &'a Process) -> Self {
        Self { name, process, samples: Vec::new() }
    }

    async fn sample(&mut self) {
        let (pid, tasks) = (self.process.pid(), self.process.metric("metes_tasks").await);
        self.samples.push([heap(pid), tasks.expect("it does not count its tasks") as f64, descriptors(pid)]);
    }

    /// The last sixth of the time beside the second, when it has warmed up.
    fn report(&self, report: &mut Report) {
        let sixth = self.samples.len() / 6;
        for (index, (measure, unit)) in MEASURES.into_iter().enumerate() {
            let series: Vec<_> = self.samples.iter().map(|sample| sample[index]).collect();
            let (early, late) = (&series[sixth..2 * sixth], &series[5 * sixth..]);
            let what = format!("Churn, {}'s {measure} at the end", self.name);
            report.samples(&what, unit, late, Some(("early on", early)), Goal::Times(1.1));
        }
    }
}

fn name(turn: usize) -> String {
    format!("turn-{turn}")
}

/// A stock CCM initializes one Node and deletes another, and makes one load balancer and removes another.
async fn take_turn(metes: &Metes, cloud: &Cloud, turn: usize) {
    let new = name(turn);
    metes.create_node(NewNode::named(&new).provider_id(cloud.add_machine(&new).await.provider_id).realistic()).await;
    metes.create_service(NewService::named(&new).class(format!("metes.dev/{STOCK}"))).await;
    if let Some(old) = turn.checked_sub(LIFE).map(name) {
        metes.node_initialized(&old, STOCK).await;
        metes.service_where(&old, "served", |service| service.address().is_some()).await;
        cloud.remove_machine(&old).await;
        Api::<Service>::namespaced(metes.admin(), "default").delete(&old, &Default::default()).await.unwrap();
    }
    if let Some(gone) = turn.checked_sub(2 * LIFE).map(name) {
        let is_gone = async || metes.node(&gone).await.is_none() && metes.service("default", &gone).await.is_none();
        wait::for_(&format!("{gone} to be cleaned up"), is_gone).await;
    }
    if turn.is_multiple_of(EDITS) {
        metes.apply_class(&name(turn), json!({"controller": {"identities": [name(turn)]}})).await;
        if let Some(old) = turn.checked_sub(EDITS).map(name) {
            metes.classes().delete(&old, &Default::default()).await.unwrap();
        }
    }
}

pub(crate) async fn churn(binary: &Path, duration: Duration, report: &mut Report) {
    progress(&format!("churning for {} minutes", duration.as_secs() / 60));
    let mut metes = installed(binary).await;
    metes.start_controller(&[]).await;
    let mut class = class_for("alpha");
    class["nodes"]["deletion"] = json!({"gracePeriodSeconds": 0, "maxNodes": 1000, "periodSeconds": 60});
    metes.ready_classes(&[(STOCK, class)]).await;
    let (cloud, gateway) = (Cloud::start(&metes, "alpha", STOCK).await, Sidecar::start(binary, &metes, STOCK).await);
    let _ccm = cloud.run_ccm(&gateway.kubeconfig, &["--node-monitor-period=1s"]);

    let mut watched = [Watched::new("controller", metes.controller()), Watched::new("gateway", &gateway.process)];
    let (began, mut ticks, mut turns) = (Instant::now(), tokio::time::interval(PERIOD), 0);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    while began.elapsed() < duration {
        ticks.tick().await;
        for process in &mut watched {
            process.sample().await;
        }
        take_turn(&metes, &cloud, turns).await;
        // A client that comes, lists, and leaves in the middle of a watch.
        let visitor = load::client(&gateway.kubeconfig).await;
        load::get(&visitor, "/api/v1/services", JSON).await;
        Watch::open(&visitor, STREAMING_LIST).await.events(1).await;
        turns += 1;
    }
    report.add("Churn, Nodes and Services that came, of each", "", turns as f64, None, "");
    watched.iter().for_each(|process| process.report(report));
}
