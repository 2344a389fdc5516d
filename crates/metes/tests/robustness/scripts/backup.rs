//! The whole cluster is lost, and its classes and Services are restored from a backup.

use jiff::Timestamp;
use kube::api::{DynamicObject, Patch};
use kube::{Api, ResourceExt};
use metes_testbed::{NewService, ServiceExt, wait};
use serde_json::json;

use super::{play, stop};
use crate::accidents::{Subject, name};
use crate::accounts::{A, B, N, OWNER_AT_BACKUP, REMOVER};
use crate::backup;
use crate::people::edit_class;
use crate::rig::Rig;
use crate::setup::Setup;

#[tokio::test]
async fn a_restored_service_returns_to_its_owner_and_a_copy_does_not() {
    play("backup", Setup::PLAIN, async |stage| {
        let rig = stage.rig;
        // These get their classes by a rule that no longer holds when the backup is taken.
        for account in [B, N] {
            let name = format!("matched-{}", account.name);
            let rule = json!([{"labelSelector": {"matchLabels": {"app": name}}}]);
            edit_class(rig, account, json!({"services": {"match": rule}})).await;
            rig.metes.condition(account.name, "Synced", "Synced").await;
            rig.metes.create_service(NewService::named(&name).label("app", &name)).await;
            rig.metes.service_where(&name, "owned", |it| it.stamp() == Some((account.name, "Owned"))).await;
            edit_class(rig, account, json!({"services": {"match": null}})).await;
        }
        stage.settle().await;
        let classes = Subject::Class.list(rig).await.unwrap();
        let mut services = Subject::Service.list(rig).await.unwrap();
        services.retain(|service| name(service) != "kubernetes");

        lose_the_cluster(rig).await;
        stage.calm = Timestamp::now();
        for (subject, objects) in [(Subject::Service, &services), (Subject::Class, &classes)] {
            for object in objects {
                subject.api(rig).create(&Default::default(), &backup::of(object)).await.unwrap();
            }
        }
        let mut copy = backup::of(services.iter().find(|it| name(it) == "matched-b").unwrap());
        (copy.metadata.name, copy.metadata.finalizers) = (Some("copy".into()), None);
        copy.annotations_mut().remove(OWNER_AT_BACKUP);
        Subject::Service.api(rig).create(&Default::default(), &copy).await.unwrap();
        rig.parts.iter().for_each(|part| part.keep_down(false));
        stage.settle().await;

        for (name, owner) in [("matched-b", B), ("matched-n", N), ("copy", A)] {
            let service = rig.metes.service("default", name).await.unwrap();
            assert_eq!(service.stamp(), Some((owner.name, "Owned")), "the owner of {name}");
        }
    })
    .await;
}

/// Leaves what a new cluster has after `metes install`. The Leases go too, and with them the key that signed the stamps.
async fn lose_the_cluster(rig: &Rig) {
    for part in &rig.parts {
        stop(rig, part.role).await;
    }
    for (_, cloud) in rig.clouds() {
        let balancers = cloud.load_balancers().await;
        rig.abandoned.borrow_mut().extend(balancers.into_iter().map(|balancer| balancer.address));
    }
    let remover = rig.metes.client_as(REMOVER, &["system:masters"]);
    let release = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    for subject in [Subject::Service, Subject::Node, Subject::Class, Subject::Lease] {
        let api: Api<DynamicObject> = subject.api_of(remover.clone());
        let left = async || {
            api.list(&Default::default()).await.unwrap().into_iter().filter(|it| it.name_any() != "kubernetes")
        };
        for object in left().await {
            api.patch(&object.name_any(), &Default::default(), &release).await.unwrap();
            api.delete(&object.name_any(), &Default::default()).await.unwrap();
        }
        wait::for_("the cluster to be empty", async || left().await.count() == 0).await;
    }
}
