//! What people do to Services and classes.

use k8s_openapi::api::core::v1::Service;
use kube::api::{DeleteParams, DynamicObject, Patch, Preconditions};
use kube::{Api, ResourceExt};
use metes_testbed::{NewService, NodeExt, Rng, ServiceExt};
use serde_json::{Value, from_value, json};

use crate::accidents::{Accident, Subject};
use crate::accounts::{ACCOUNTS, Account, B};
use crate::fleet;
use crate::rig::{Rig, attempt};

const NAMES: usize = 10;
pub(crate) const CLASS_LABEL: &str = "metes.dev/class";
const FOREIGN_CLASS: &str = "metallb.io/metallb";

pub(crate) fn services(rig: &Rig) -> Api<Service> {
    Api::namespaced(rig.person.clone(), "default")
}

fn scoped() -> Vec<Account> {
    ACCOUNTS.into_iter().filter(|account| !account.is_direct()).collect()
}

/// What people may do to one Service.
///
/// A Service that passes between two classes of one account by a change of type can be hit by its former owner's late
/// retry, which is a known limit. So in a shared account a Service either keeps its type, or is never given to `b`.
struct Choices {
    classes: Vec<Account>,
    retypes: bool,
}

impl Choices {
    fn of(rig: &Rig, number: usize) -> Self {
        let retypes = !rig.setup.shared || number.is_multiple_of(3);
        Self {
            classes: scoped().into_iter().filter(|it| !(rig.setup.shared && retypes && *it == B)).collect(),
            retypes,
        }
    }

    /// The name of a class to ask for, which now and then does not exist.
    fn wish(&self, dice: &mut Rng) -> &'static str {
        if dice.u8(..8) == 0 { "typo" } else { dice.choice(&self.classes).unwrap().name }
    }

    fn load_balancer_class(&self, dice: &mut Rng) -> String {
        if dice.u8(..8) == 0 { FOREIGN_CLASS.into() } else { format!("metes.dev/{}", self.wish(dice)) }
    }
}

/// Creates, retypes, moves, replaces or deletes one Service. Each write is conditional on the version that was read.
pub(crate) async fn stir_services(rig: &Rig, mut dice: Rng) {
    let number = dice.usize(..NAMES);
    let (name, classed, choices) = (format!("s-{number}"), dice.bool(), Choices::of(rig, number));
    let Some(found) = attempt(services(rig).get_opt(&name)).await else { return };
    let Some(service) = found else {
        let new = match NewService::named(&name) {
            new if classed => new.class(choices.load_balancer_class(&mut dice)),
            new if !rig.setup.direct_serves && dice.bool() => new.label(CLASS_LABEL, choices.wish(&mut dice)),
            new => new,
        };
        let new = if rig.setup.companion && number.is_multiple_of(2) { new.external("instance") } else { new };
        attempt(services(rig).create(&Default::default(), &new.build())).await;
        return;
    };
    let is_balanced = service.service_type() == "LoadBalancer";
    let has_class = service.spec.as_ref().is_some_and(|spec| spec.load_balancer_class.is_some());
    let to_cluster_ip = json!({"spec": {"type": "ClusterIP"}});
    match dice.u8(..10) {
        _ if service.metadata.deletion_timestamp.is_some() => {}
        0..3 if !has_class && !rig.setup.direct_serves => {
            patch(rig, &service, json!({"metadata": {"labels": {CLASS_LABEL: choices.wish(&mut dice)}}})).await;
        }
        _ if has_lost_finalizer(&service) => {}
        0..4 if !choices.retypes => {}
        0..5 if !is_balanced => to_load_balancer(rig, &service, &choices, dice).await,
        0..3 => {
            if let Some(plain) = patch(rig, &service, to_cluster_ip).await {
                to_load_balancer(rig, &plain, &choices, dice).await;
            }
        }
        3 => drop(patch(rig, &service, to_cluster_ip).await),
        4 if is_balanced && (owed(&service) > 0 || service.finalizers().is_empty()) => replace(rig, service).await,
        5..7 => drop(delete(rig, &service).await),
        _ => {}
    }
}

/// How many finalizers the owner has added.
fn owed(service: &Service) -> usize {
    let mut conditions = service.status.iter().flat_map(|it| it.conditions.iter().flatten());
    conditions.find(|it| it.type_ == "metes.dev/CleanupOwed").map_or(0, |it| it.message.split(' ').count())
}

/// Deleted now, it would not wait for a CCM or a companion that is down, which would never hear of it.
fn has_lost_finalizer(service: &Service) -> bool {
    owed(service) > service.finalizers().len()
}

pub(crate) async fn patch(rig: &Rig, service: &Service, mut patch: Value) -> Option<Service> {
    patch["metadata"]["resourceVersion"] = service.resource_version().into();
    attempt(services(rig).patch(&service.name_any(), &Default::default(), &Patch::Merge(patch))).await
}

async fn to_load_balancer(rig: &Rig, service: &Service, choices: &Choices, mut dice: Rng) {
    // A Direct CCM cannot be shown a release, so nothing passes to it or from it until the last cleanup has ended.
    let owner = service.stamp().and_then(|(owner, _)| Account::named(owner));
    let classed = match (owner, service.finalizers()) {
        (Some(owner), _) if !owner.is_direct() => rig.setup.direct_serves || dice.bool(),
        (None, []) => dice.bool(),
        // An accident or a restore has taken the condition, so the owner is unknown here.
        (None, _)
            if rig.damage.lasts_on(service) || service.labels().keys().any(|it| it.starts_with("owner.metes.dev/")) =>
        {
            return;
        }
        _ => false,
    };
    // A new port, since a stock CCM that has missed both changes of type would not put the address back.
    let ports = json!([{"port": dice.u16(1..)}]);
    let class = classed.then(|| choices.load_balancer_class(&mut dice));
    let spec = json!({"type": "LoadBalancer", "loadBalancerClass": class, "allocateLoadBalancerNodePorts": false, "ports": ports});
    patch(rig, service, json!({"spec": spec})).await;
}

/// As `kubectl replace` with a file that has no labels and no finalizers.
async fn replace(rig: &Rig, service: Service) {
    if !rig.damage.lasts_on(&service) {
        Accident::Replace.befall(rig, Subject::Service, &json!(service)).await;
    }
}

/// Tells whether the deletion was accepted.
pub(crate) async fn delete(rig: &Rig, service: &Service) -> bool {
    let as_read = Preconditions { uid: service.uid(), resource_version: service.resource_version() };
    attempt(services(rig).delete(&service.name_any(), &DeleteParams::default().preconditions(as_read))).await.is_some()
}

/// Edits or deletes one class, or goes on with its replacement.
pub(crate) async fn stir_classes(rig: &Rig, mut dice: Rng) {
    let account = dice.choice(ACCOUNTS).unwrap();
    let Some(class) = renew_class(rig, account).await else { return };
    let spec = match dice.u8(..12) {
        // A class whose finalizer an accident has taken would be gone at once, whatever it owns.
        0 if scoped()[1..].contains(&account) && !rig.damage.lasts_on(&class) => {
            rig.note(format!("class {} is deleted", account.name));
            let as_read = Preconditions { uid: class.uid(), resource_version: class.resource_version() };
            attempt(rig.metes.classes().delete(account.name, &DeleteParams::default().preconditions(as_read))).await;
            return;
        }
        0..3 => json!({"priority": dice.u8(..10)}),
        3..5 => json!({"nodes": {"observe": {"classes": ["*"]}}}),
        5 => json!({"nodes": {"discovery": "Disabled"}}),
        6 if !rig.setup.direct_serves && Choices::of(rig, 0).classes.contains(&account) => {
            json!({"services": {"default": dice.bool()}})
        }
        _ => rig.setup.class(account)["spec"].take(),
    };
    rig.note(format!("class {} is edited: {:.60}", account.name, spec.to_string()));
    edit_class(rig, account, spec).await;
}

pub(crate) async fn edit_class(rig: &Rig, account: Account, spec: Value) {
    attempt(rig.metes.classes().patch(account.name, &Default::default(), &Patch::Merge(json!({"spec": spec})))).await;
}

/// The class, if it is in use. One that has been deleted is emptied instead, and one that is gone is made anew.
pub(crate) async fn renew_class(rig: &Rig, account: Account) -> Option<DynamicObject> {
    let classes = rig.metes.classes();
    match attempt(classes.get_opt(account.name)).await? {
        Some(class) if class.metadata.deletion_timestamp.is_none() => return Some(class),
        Some(_) => {
            for node in attempt(fleet::nodes(rig).list(&Default::default())).await? {
                if node.owner() == Some(account.name) {
                    fleet::delete(rig, &node).await;
                }
            }
            for service in attempt(services(rig).list(&Default::default())).await? {
                if service.stamp().is_some_and(|(owner, _)| owner == account.name) && !has_lost_finalizer(&service) {
                    delete(rig, &service).await;
                }
            }
        }
        None => {
            drop(attempt(classes.create(&Default::default(), &from_value(rig.setup.class(account)).unwrap())).await)
        }
    }
    None
}
