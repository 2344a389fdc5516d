//! The label that says whether a trial is running or abandoned. An abandoned trial's class takes no new objects.

use std::convert::Infallible;

use kube::ResourceExt;
use metes_api::{CloudClass, keys};
use metes_client::{heartbeat, merge_patch, timed};
use serde_json::json;

use crate::cluster::{Cluster, send};

pub(super) fn is_abandoned(class: &CloudClass) -> bool {
    class.labels().get(keys::TRIAL).is_some_and(|state| state == keys::ABANDONED)
}

pub(super) async fn mark(cluster: &Cluster, class: &CloudClass, state: &str) {
    let (name, patch) = (class.name_any(), json!({"metadata": {"uid": class.uid(), "labels": {keys::TRIAL: state}}}));
    if let Err(error) = send(merge_patch(&cluster.all::<CloudClass>(), &name, patch)).await {
        tracing::warn!(class = name, error = error.to_string(), "cannot label the trial as {state}");
    }
}

/// The controller labels a trial as abandoned when its heartbeat stops. After an outage, this sets the label back.
pub(super) async fn keep_running(cluster: &Cluster, class: &CloudClass) -> Infallible {
    let classes = cluster.all::<CloudClass>();
    loop {
        tokio::time::sleep(heartbeat::PERIOD).await;
        if timed(classes.get(&class.name_any())).await.is_ok_and(|now| is_abandoned(&now)) {
            mark(cluster, class, keys::RUNNING).await;
        }
    }
}
