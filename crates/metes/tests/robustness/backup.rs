//! Backup and restore as Velero does them: an object comes back with its metadata and spec, a new UID and no status.

use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::DynamicObject;
use metes_testbed::{Rng, ServiceExt, wait};
use serde_json::{Value, from_value, json};
use tokio::time::timeout;

use crate::accidents::{Subject, is_whole};
use crate::accounts::OWNER_AT_BACKUP;
use crate::people;
use crate::rig::{Rig, attempt};

/// How long a fault waits for a Service's owner to clean up. Another fault may be keeping that owner down.
const CLEANUP: Duration = Duration::from_secs(2);

/// What a restore creates for this Service or class.
pub(crate) fn of(object: &Value) -> DynamicObject {
    let mut copy = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "spec": object["spec"]});
    for field in ["name", "labels", "annotations", "finalizers"] {
        copy["metadata"][field] = object["metadata"][field].clone();
    }
    if object["kind"] == "Service" {
        let service: Service = from_value(object.clone()).unwrap();
        let owner = json!({"annotations": {OWNER_AT_BACKUP: service.stamp().map(|(owner, _)| owner)}});
        json_patch::merge(&mut copy, &json!({"metadata": owner, "spec": {"clusterIP": null, "clusterIPs": null}}));
    }
    from_value(copy).unwrap()
}

/// Backs up one served Service, deletes it, and restores it once it has gone. Tells whether all of that happened.
pub(crate) async fn restore_a_service(rig: &Rig, mut dice: Rng) -> bool {
    let is_served = |it: &Service| {
        it.stamp().is_some_and(|(_, reason)| reason == "Owned")
            && it.address().is_some()
            && it.metadata.deletion_timestamp.is_none()
    };
    let objects = Subject::Service.list(rig).await.unwrap_or_default();
    let services = objects.iter().filter(|it| is_whole(rig, it)).map(|it| (it, from_value(it.clone()).unwrap()));
    let Some((object, service)) = dice.choice(services.filter(|(_, it)| is_served(it)).collect::<Vec<_>>()) else {
        return false;
    };
    let (api, backup) = (Subject::Service.api(rig), of(object));
    if !people::delete(rig, &service).await {
        return false;
    }
    rig.note(format!("Service {} is deleted, to be restored", service.name_any()));
    let restored = wait::for_("a restore", async || attempt(api.create(&Default::default(), &backup)).await.is_some());
    timeout(CLEANUP, restored).await.is_ok()
}
