//! Reads a cluster and lists its problems, for `status`, `doctor` and `explain`.
//!
//! [`metes_policy::findings`] judges the classes, Nodes and Services. The checks here need the CCMs' workloads, RBAC or
//! the vendors' presets. The controller runs those of [`of_setup`] too.

mod access;
mod add_ons;
mod companions;
mod controller;
mod duties;
mod identities;
mod installation;
pub(crate) mod rights;
mod sharing;
mod storage;
mod workloads;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use jiff::Timestamp;
use kube::ResourceExt;
use metes_api::CloudClass;
use metes_client::{ClassLease, endpoints};
use metes_controller::{Inspector, WRITE_REFUSED};
use metes_policy::{
    Classes,
    findings::{self, Problem},
    node::{PENDING_WARNING, Stamp},
};
use serde_json::Value;

use self::access::Access;
pub(crate) use self::{installation::kubernetes_version, workloads::read as read_workloads};
use crate::{
    cluster::{Cluster, Diagnostics, Snapshot, api_error},
    launch::workload::ccms,
};

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Patience {
    /// How long a Node or a Service may wait for its CCM before that is reported [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = metes_client::duration)]
    overdue_after: Option<Duration>,
}

impl Patience {
    pub(crate) fn get(self) -> Duration {
        self.overdue_after.unwrap_or(PENDING_WARNING)
    }
}

/// A check that could not run has shown nothing, so it counts as a problem.
pub(crate) fn not_checked(object: &str, what: &str, error: &anyhow::Error) -> Problem {
    Problem::new(object, "NotChecked", format!("Cannot check {what}: {error:#}"))
}

fn or_not_checked(object: &str, what: &str, outcome: Result<Vec<Problem>>) -> Vec<Problem> {
    outcome.unwrap_or_else(|error| vec![not_checked(object, what, &error)])
}

/// The problems of the CCMs' workloads and RBAC, and the workloads that were checked.
async fn of_setup(cluster: &Cluster, objects: &[CloudClass]) -> (Vec<Problem>, Vec<Value>) {
    let classes = Classes::new(objects, None);
    let (deployed, access) = tokio::join!(workloads::read(cluster, &classes), Access::read(cluster));
    let (deployed, mut found) = match deployed {
        Ok(deployed) => (deployed, Vec::new()),
        Err(error) => (Vec::new(), vec![not_checked("cloudclasses", "the CCMs' workloads", &error)]),
    };
    let ccms = ccms(&deployed, &classes);
    found.extend(or_not_checked("cloudclasses", "the CCMs' workloads", workloads::check(&ccms, &classes, objects)));
    found.extend(or_not_checked(
        "cloudclasses",
        "the companions",
        companions::check(cluster, &deployed, &classes).await,
    ));
    let of_rbac = async {
        let access = access?;
        let checks = tokio::try_join!(
            rights::excessive(&access, &classes),
            identities::check(&access, &classes, objects, &ccms)
        );
        checks.map(|(excessive, others)| [excessive, others].concat())
    };
    found.extend(or_not_checked("cloudclasses", "the CCMs' RBAC permissions", of_rbac.await));
    (found, deployed)
}

pub(crate) fn inspector(cluster: Cluster) -> Inspector {
    Arc::new(move |objects| {
        let cluster = cluster.clone();
        async move { of_setup(&cluster, &objects).await.0 }.boxed()
    })
}

pub(crate) struct Survey {
    pub(crate) snapshot: Snapshot,
    pub(crate) diagnostics: Diagnostics,
    /// Those of the controller and the classes come first, because they often cause the others.
    pub(crate) problems: Vec<Problem>,
}

impl Survey {
    pub(crate) async fn read(cluster: &Cluster, objects: Vec<CloudClass>, patience: Patience) -> Result<Self> {
        let snapshot = async { Ok((Snapshot::read(cluster, objects.clone()).await?, true)) };
        Self::with(cluster, &objects, snapshot, patience).await
    }

    /// `snapshot` also tells whether the user may list all Nodes and Services.
    pub(crate) async fn with(
        cluster: &Cluster,
        objects: &[CloudClass],
        snapshot: impl Future<Output = Result<(Snapshot, bool)>>,
        patience: Patience,
    ) -> Result<Self> {
        let (snapshot, (of_setup, deployed)) = tokio::join!(snapshot, of_setup(cluster, objects));
        let ((snapshot, is_complete), mut problems) = (snapshot?, Vec::new());
        let diagnostics = match Diagnostics::read(cluster, &snapshot).await {
            Ok(diagnostics) => {
                problems.extend(controller::check(cluster, &snapshot, &diagnostics).await);
                problems.extend(or_not_checked(
                    "crd",
                    "the versions",
                    installation::check(cluster, &diagnostics).await,
                ));
                diagnostics
            }
            Err(error) if is_complete => return Err(error),
            Err(_) => Diagnostics::default(),
        };
        let local = endpoints::local_names(snapshot.services.iter());
        let endpoints = endpoints::read(&cluster.client, &local).await.unwrap_or_else(|error| {
            problems.push(not_checked("services", "where the pods of Services run", &api_error(error)));
            Default::default()
        });

        let (now, classes) = (Timestamp::now(), &snapshot.classes);
        let leases: BTreeMap<_, _> =
            diagnostics.leases.iter().map(|it| (it.name_any(), ClassLease::read(it))).collect();
        let signals = |name| ClassLease::signals(name, |lease| leases.get(lease), now);
        let state = findings::Cluster {
            objects: objects.iter().collect(),
            classes,
            nodes: is_complete.then(|| snapshot.nodes.iter().collect()),
            services: snapshot.services.iter().map(|it| (it, snapshot.namespace_of(it))).collect(),
            signals: classes.iter().map(|class| (class.name.clone(), signals(&class.name))).collect(),
            endpoints: &endpoints,
            node_leases: Some(&diagnostics.node_leases),
            patience: patience.get(),
            now,
        };
        let (mut of_classes, mut of_objects) = (Vec::new(), Vec::new());
        state.for_each_problem(|it| if it.is_of_classes() { of_classes.push(it) } else { of_objects.push(it) });
        // A running CCM's heartbeat and its workload can show the same missing controller.
        let is_known =
            |it: &Problem| of_setup.iter().any(|known| (&known.object, &known.reason) == (&it.object, &it.reason));
        problems.extend(of_classes.into_iter().filter(|it| !is_known(it)));
        problems.extend(of_setup);
        problems.extend(refused_writes(&snapshot, &diagnostics));
        problems.extend(of_objects);
        problems.extend(workloads::second_writers(&deployed, &snapshot)?);
        problems.extend(add_ons::check(&deployed, &snapshot.nodes, classes)?);
        problems.extend(or_not_checked(
            "storageclasses",
            "where volumes can land",
            storage::check(cluster, &snapshot.nodes).await,
        ));
        Ok(Self { snapshot, diagnostics, problems })
    }
}

fn refused_writes(snapshot: &Snapshot, diagnostics: &Diagnostics) -> Vec<Problem> {
    let refusal = |uid: &str| diagnostics.refused_writes.get(uid);
    let nodes = snapshot.nodes.iter().filter_map(|node| {
        let problem = Problem::new(node.reference(), WRITE_REFUSED, refusal(&node.uid)?);
        Some(problem.in_class(Stamp::read(node.labels.iter()).owner.as_ref()))
    });
    let services = snapshot.services.iter().filter_map(|service| {
        let problem = Problem::new(service.reference(), WRITE_REFUSED, refusal(&service.uid)?);
        Some(problem.in_class(service.stamp.as_ref().map(|stamp| &stamp.owner)))
    });
    nodes.chain(services).collect()
}
