//! Other people's admission webhooks and policies, which change or refuse writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::Timestamp;
use kube::api::Patch;
use metes_testbed::{NodeExt, wait};
use serde_json::{Value, json};

use super::{play, restart, web};
use crate::accidents::Subject;
use crate::accounts::{A, B, N, SEEN_BY_WEBHOOK};
use crate::fleet::{Health, Origin};
use crate::marks::{Mark, marks};
use crate::setup::Setup;
use crate::stuck;

const RESOURCES: [&str; 4] = ["nodes", "nodes/status", "services", "services/status"];

/// A JSON patch that gives the object an annotation that differs on each update.
fn annotate(object: &Value) -> Value {
    let mut annotations = object["metadata"]["annotations"].clone();
    annotations[SEEN_BY_WEBHOOK] = object["metadata"]["resourceVersion"].clone();
    json!({"op": "add", "path": "/metadata/annotations", "value": annotations})
}

/// The JSON patch that removes each label of metes.
fn strip(object: &Value) -> impl Iterator<Item = Value> {
    marks(object).into_iter().filter_map(|mark| match mark {
        Mark::Label(key) => {
            Some(json!({"op": "remove", "path": format!("/metadata/labels/{}", key.replace('/', "~1"))}))
        }
        _ => None,
    })
}

#[tokio::test]
async fn webhooks_and_stuck_objects_cost_nothing_and_delay_nothing_else() {
    play("webhooks", Setup { shared: true, delegated: Some("Lifecycle"), ..Setup::PLAIN }, async |stage| {
        let rig = stage.rig;
        let victims = [A, N].map(|it| [(Subject::Node, it.anchor()), (Subject::Service, web(it))]).concat();
        let strips = Arc::new(AtomicBool::new(true));
        let (is_on, names) = (strips.clone(), Vec::from_iter(victims.iter().map(|(_, name)| json!(name))));
        let mutate = move |request: &Value| {
            let object = &request["object"];
            let is_victim = is_on.load(Relaxed) && names.contains(&request["name"]);
            let annotation = (object["kind"] == "Node").then(|| annotate(object));
            strip(object).filter(|_| is_victim).chain(annotation).collect()
        };
        let _webhook = rig.metes.webhook(&RESOURCES, &["UPDATE"], mutate).await;
        stuck::plant(rig).await;
        let touch = async |round: &str| {
            for (subject, name) in &victims {
                let edit = Patch::Merge(json!({"metadata": {"labels": {"test.example/round": round}}}));
                subject.api(rig).patch(name, &Default::default(), &edit).await.unwrap();
            }
        };
        touch("1").await;
        assert_eq!(rig.metes.node(&A.anchor()).await.unwrap().state(), None, "the webhook has not stripped the stamp");

        restart(rig, A, "classed").await;
        stage.calm = Timestamp::now();
        stuck::welcome(rig).await;
        // `a` has only `Lifecycle` on this Node, and the webhook adds an annotation to the write that sets the taint.
        stage.fleet.order(rig, 0, B, Origin::Requested).await;
        let fleet = &mut stage.fleet;
        let mut has_stopped = false;
        let tainted = wait::for_("the shutdown taint", async || {
            fleet.tend(rig).await;
            let Some(node) = rig.metes.node(&fleet.0[0].name).await else { return false };
            if node.is_initialized() && !std::mem::replace(&mut has_stopped, true) {
                fleet.0[0].set_health(rig, Health::Stopped).await;
            }
            node.has_taint("node.cloudprovider.kubernetes.io/shutdown")
        });
        tainted.await;

        strips.store(false, Relaxed);
        touch("2").await;
        stage.settle().await;
    })
    .await;
}
