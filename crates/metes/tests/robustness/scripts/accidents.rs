//! Each accident to each mark in turn. The random runs choose among the same accidents.

use metes_testbed::{NewService, wait};
use serde_json::Value;

use super::{CONTROLLER, Stage, play, restart, stop, web};
use crate::accidents::{Accident, Harm, Subject, name};
use crate::accounts::{A, N};
use crate::marks::records;
use crate::people::CLASS_LABEL;
use crate::rig::Rig;
use crate::run::judge;
use crate::setup::Setup;

#[tokio::test]
async fn every_mark_comes_back_and_nothing_is_lost() {
    play("accidents", Setup::PLAIN, async |stage| {
        let rig = stage.rig;
        let (nodes, services) = ([A.anchor(), N.anchor()], [web(A), "classed".into(), web(N)]);
        let objects =
            nodes.iter().map(|it| (Subject::Node, it)).chain(services.iter().map(|it| (Subject::Service, it)));
        for account in [A, N] {
            let witness = NewService::named(&format!("witness-{}", account.name)).label(CLASS_LABEL, account.name);
            rig.metes.create_service(witness).await;
        }
        stage.settle().await;

        for accident in [Accident::ForeignCondition, Accident::Replace] {
            stop(rig, CONTROLLER).await;
            let mut struck = Vec::new();
            for (subject, name) in objects.clone() {
                struck.push((subject, strike(rig, subject, name, &accident).await));
            }
            tokio::join!(restart(rig, A, "witness-a"), restart(rig, N, "witness-n"));
            rig.part(CONTROLLER).keep_down(false);
            for (subject, whole) in struck {
                heals(stage, subject, &whole).await;
            }
        }

        for (subject, name) in objects {
            let object = read(rig, subject, name).await;
            for accident in Harm::ALL.map(|harm| harm.accidents(&object)).concat() {
                let whole = strike(rig, subject, name, &accident).await;
                heals(stage, subject, &whole).await;
            }
        }
    })
    .await;
}

async fn read(rig: &Rig, subject: Subject, wanted: &str) -> Value {
    wait::until(wanted, async || subject.list(rig).await?.into_iter().find(|it| name(it) == wanted)).await
}

/// Returns the object as it was before the accident.
async fn strike(rig: &Rig, subject: Subject, name: &str, accident: &Accident) -> Value {
    wait::until("the accident", async || {
        let object = read(rig, subject, name).await;
        accident.befall(rig, subject, &object).await.then_some(object)
    })
    .await
}

async fn heals(stage: &Stage<'_>, subject: Subject, whole: &Value) {
    let (rig, name) = (stage.rig, name(whole));
    // A replaced Service has lost its class label too, which is the user's and no mark.
    let is_whole = async || records(&read(rig, subject, name).await) == records(whole);
    if tokio::time::timeout(rig.setup.patience / 2, wait::for_("the marks", is_whole)).await.is_err() {
        let now = records(&read(rig, subject, name).await);
        let open = crate::settle::unsettled(name, format!("its marks are {now:?}, not {:?}", records(whole)));
        judge(rig, stage.title, stage.calm, vec![open]).await;
    }
}
