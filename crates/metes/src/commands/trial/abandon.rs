//! The label that says whether a trial is running or abandoned. An abandoned trial's class takes no new objects.

use std::convert::Infallible;

use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use metes_api::{CloudClass, keys};
use metes_client::{describe, heartbeat, timed};
use serde_json::json;

use crate::cluster::connect::Cluster;

pub(super) fn is_abandoned(class: &CloudClass) -> bool {
    class.labels().get(keys::TRIAL).is_some_and(|state| state == keys::ABANDONED)
}

pub(super) async fn mark(cluster: &Cluster, class: &CloudClass, state: &str) {
    let patch = Patch::Merge(json!({"metadata": {"uid": class.uid(), "labels": {keys::TRIAL: state}}}));
    let (classes, name) = (Api::<CloudClass>::all(cluster.client.clone()), class.name_any());
    if let Err(error) = timed(classes.patch(&name, &PatchParams::default(), &patch)).await {
        tracing::warn!(class = name, error = describe(&error), "cannot label the trial as {state}");
    }
}

/// The controller labels a trial as abandoned when its heartbeats stop. After a mere outage, this takes that back.
pub(super) async fn keep_running(cluster: &Cluster, class: &CloudClass) -> Infallible {
    let classes = Api::<CloudClass>::all(cluster.client.clone());
    loop {
        tokio::time::sleep(heartbeat::PERIOD).await;
        if timed(classes.get(&class.name_any())).await.is_ok_and(|now| is_abandoned(&now)) {
            mark(cluster, class, keys::RUNNING).await;
        }
    }
}
