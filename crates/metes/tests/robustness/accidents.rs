//! What tools that know nothing of metes do to its labels, annotations, conditions and finalizers.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use kube::{Api, Client};
use metes_testbed::{Rng, wait};
use serde_json::{Value, from_value, json};

use crate::accounts::{STAMP, STUCK};
use crate::marks::{Mark, marks, records};
use crate::rig::{Rig, attempt};

pub(crate) const GARBAGE: &str = "garbage";
/// The Lease with the key that signs the stamps.
pub(crate) const KEY_LEASE: &str = "stamp-key";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Node,
    Service,
    Class,
    Lease,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Accident {
    /// `kubectl replace` with a file that has no labels and no finalizers.
    Replace,
    /// Another controller merge-patches the conditions, which replaces the whole list with its own condition.
    ForeignCondition,
    Drop(Mark),
    Garble(Mark),
}

/// The kinds of accident, for a fault that has yet to choose its object and its mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Harm {
    Replace,
    ForeignCondition,
    Drop,
    Garble,
}

impl Subject {
    pub(crate) fn api(self, rig: &Rig) -> Api<DynamicObject> {
        self.api_of(rig.stranger.clone())
    }

    pub(crate) fn api_of(self, client: Client) -> Api<DynamicObject> {
        match self {
            Self::Node => Api::all_with(client, &ApiResource::erase::<Node>(&())),
            Self::Service => Api::namespaced_with(client, "default", &ApiResource::erase::<Service>(&())),
            Self::Lease => Api::namespaced_with(client, "metes-system", &ApiResource::erase::<Lease>(&())),
            Self::Class => {
                let kind = GroupVersionKind::gvk("metes.dev", "v1alpha1", "CloudClass");
                Api::all_with(client, &ApiResource::from_gvk_with_plural(&kind, "cloudclasses"))
            }
        }
    }

    /// Its objects, each with its `apiVersion` and `kind`, which the items of a list lack.
    pub(crate) async fn list(self, rig: &Rig) -> Option<Vec<Value>> {
        let list = attempt(self.api(rig).list(&Default::default())).await?;
        let typed = |object: &DynamicObject| {
            let mut object = json!(object);
            object["apiVersion"] = list.types.api_version.as_str().into();
            object["kind"] = list.types.kind.trim_end_matches("List").into();
            object
        };
        Some(list.iter().map(typed).collect())
    }
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

impl Harm {
    pub(crate) const ALL: [Self; 4] = [Self::Replace, Self::ForeignCondition, Self::Drop, Self::Garble];

    /// Every accident of this kind that would change a mark of the object.
    pub(crate) fn accidents(self, object: &Value) -> Vec<Accident> {
        let marks = marks(object).into_iter();
        let mut all: Vec<_> = match self {
            Self::Replace => vec![Accident::Replace],
            Self::ForeignCondition => vec![Accident::ForeignCondition],
            Self::Drop => marks.map(Accident::Drop).collect(),
            Self::Garble => marks.filter(can_be_garbled).map(Accident::Garble).collect(),
        };
        all.retain(|accident| {
            let damaged = accident.done_to(object);
            let loses_finalizer = damaged["metadata"]["finalizers"] != object["metadata"]["finalizers"];
            records(&damaged) != records(object) && (!loses_finalizer || can_regain_finalizer(object))
        });
        all
    }
}

fn can_be_garbled(mark: &Mark) -> bool {
    match mark {
        // A finalizer has no value. To overwrite it is to drop it, and to add a foreign one.
        Mark::Finalizer(_) => false,
        // That label is Kubernetes' own. With any other value, it asks every CCM to leave the Node out.
        Mark::Label(key) => key != "node.kubernetes.io/exclude-from-external-load-balancers",
        Mark::Annotation(_) | Mark::Condition(_) => true,
    }
}

/// A terminating object goes with its last finalizer, and a Service's finalizer comes back only once metes has noted it.
fn can_regain_finalizer(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_null()
        && (object["kind"] != "Service"
            || object["spec"]["type"] == "LoadBalancer"
                && marks(object).contains(&Mark::Condition("metes.dev/CleanupOwed".into())))
}

impl Accident {
    fn done_to(&self, object: &Value) -> Value {
        let mut object = object.clone();
        let garbage = matches!(self, Self::Garble(_)).then_some(GARBAGE);
        let mut edit = |patch| json_patch::merge(&mut object, &patch);
        match self {
            Self::Replace => edit(json!({"metadata": {"labels": null, "finalizers": null}})),
            Self::ForeignCondition => edit(json!({"status": {"conditions": [condition("test.example/Foreign")]}})),
            Self::Drop(mark) | Self::Garble(mark) => match mark {
                Mark::Label(key) => edit(json!({"metadata": {"labels": {key: garbage}}})),
                Mark::Annotation(key) => edit(json!({"metadata": {"annotations": {key: garbage}}})),
                Mark::Finalizer(name) => {
                    object["metadata"]["finalizers"].as_array_mut().unwrap().retain(|it| it != name)
                }
                Mark::Condition(kind) => {
                    let conditions = object["status"]["conditions"].as_array_mut().unwrap();
                    conditions.retain(|it| it["type"] != **kind);
                    conditions.extend(garbage.map(|_| condition(kind)));
                }
            },
        }
        object
    }

    /// Writes the damage, on the condition that the object is still as it was read. Tells whether the write succeeded.
    pub(crate) async fn befall(&self, rig: &Rig, subject: Subject, object: &Value) -> bool {
        let (damaged, name, api) = (self.done_to(object), name(object), subject.api(rig));
        if subject != Subject::Lease {
            rig.damage.note(object, &damaged);
        } else if let Some(class) = name.strip_suffix(".deletions") {
            rig.note_lost_ledger(class);
        }
        rig.note(format!("{subject:?} {name} suffers {self:?}"));
        let written = if damaged["status"] == object["status"] {
            attempt(api.replace(name, &Default::default(), &from_value(damaged).unwrap())).await
        } else {
            let version = json!({"resourceVersion": object["metadata"]["resourceVersion"]});
            let patch = json!({"metadata": version, "status": {"conditions": damaged["status"]["conditions"]}});
            attempt(api.patch_status(name, &Default::default(), &Patch::Merge(patch))).await
        };
        written.is_some()
    }
}

fn condition(kind: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({"type": kind, "status": "Unknown", "reason": "Garbage", "message": GARBAGE, "lastTransitionTime": now})
}

/// Whether the object has both of its records, so that it can lose one.
pub(crate) fn is_whole(rig: &Rig, object: &Value) -> bool {
    // A CCM's claim is a label alone, until the controller has copied it into the Node's condition.
    let labels = &object["metadata"]["labels"];
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    let mut copies = conditions.filter(|it| it["type"] == "metes.dev/Stamp").filter_map(|it| it["message"].as_str());
    let lacks_claim = |copy: &str| !copy.contains("claimed-by=") && !copy.contains("expected-claim=");
    let has_lone_claim = labels[format!("{STAMP}/claimed-by")].is_string() && copies.any(lacks_claim);
    // A restored Service has only its label, until the controller has written its condition.
    let is_owner = |mark: &Mark| matches!(mark, Mark::Label(key) if key.starts_with("owner.metes.dev/"));
    let has_lone_label =
        marks(object).iter().any(is_owner) && !object["status"]["conditions"].to_string().contains("owner.metes.dev/");
    !has_lone_claim && !has_lone_label && !rig.damage.lasts_on(object) && !name(object).starts_with(STUCK)
}

/// Has one accident of this kind befall one object. Tells whether that happened.
pub(crate) async fn strike(rig: &Rig, subject: Subject, harm: Harm, mut dice: Rng) -> bool {
    // The cluster is busy, so the chosen object has often changed by the time of the write.
    for _ in 0..3 {
        let Some(mut objects) = subject.list(rig).await else { return false };
        objects.retain(|object| name(object) != KEY_LEASE && is_whole(rig, object));
        dice.shuffle(&mut objects);
        // Only the anchors are sure to have routes and to be backends, so they get half of the Nodes' accidents.
        if dice.bool() {
            objects.sort_by_key(|object| !name(object).starts_with("anchor"));
        }
        let chosen = objects.iter().find_map(|object| Some((object, dice.choice(harm.accidents(object))?)));
        let Some((object, accident)) = chosen else { return false };
        if accident.befall(rig, subject, object).await {
            return true;
        }
    }
    false
}

/// Deletes one of metes' Leases. Tells whether that happened.
pub(crate) async fn delete_lease(rig: &Rig, mut dice: Rng) -> bool {
    let leases = Subject::Lease.list(rig).await.unwrap_or_default();
    let names: Vec<_> = leases.iter().map(name).filter(|name| *name != KEY_LEASE).collect();
    let Some(name) = dice.choice(names) else { return false };
    name.strip_suffix(".deletions").inspect(|class| rig.note_lost_ledger(class));
    rig.note(format!("Lease {name} is deleted"));
    attempt(Subject::Lease.api(rig).delete(name, &Default::default())).await.is_some()
}

/// Deletes or damages the Lease with the signing key, and waits for the controller to put the same key back.
pub(crate) async fn lose_key(rig: &Rig, mut dice: Rng) -> bool {
    let api = Subject::Lease.api(rig);
    let read = async || attempt(api.get(KEY_LEASE)).await.map(|lease| json!(lease));
    let Some(lease) = read().await else { return false };
    let has_hit = match dice.choice([Harm::Drop, Harm::Garble].map(|harm| harm.accidents(&lease)).concat()) {
        Some(accident) if dice.bool() => accident.befall(rig, Subject::Lease, &lease).await,
        _ => attempt(api.delete(KEY_LEASE, &Default::default())).await.is_some(),
    };
    let is_back = async || read().await.filter(|it| it["metadata"]["annotations"] == lease["metadata"]["annotations"]);
    wait::within(Duration::from_secs(90), "the controller to put the signing key back", is_back).await;
    has_hit
}
