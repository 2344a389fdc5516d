//! Breaks one healthy cluster in many ways. Each time, `doctor` must name the cause, and its fix must mend the cluster.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Node, rbac::v1::ClusterRoleBinding};
use kube::{Api, ResourceExt, api::Patch};
use metes_testbed::{Cloud, Process, wait};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{world::*, *};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Case {
    name: String,
    script: String,
    /// After the script, the class `third` gets a CCM with these flags, or only a gateway.
    ccm: Option<Vec<String>>,
    gateway: bool,
    /// What `doctor` must find, as `REASON` or `REASON OBJECT`. The fix of each is run in turn.
    finds: Vec<String>,
    /// What the user chooses for the placeholders in those fixes.
    choose: BTreeMap<String, String>,
    /// What the user does in place of the fixes, where no one command can mend the cluster.
    by_hand: Option<String>,
    /// The CCM of the class `third` is then started anew, with these flags.
    ccm_after: Option<Vec<String>>,
    /// How many dead or misconfigured Nodes the fix deletes.
    removes: usize,
}

fn cases() -> BTreeMap<String, Vec<Case>> {
    serde_saphyr::from_str(include_str!("cases.yaml")).unwrap()
}

struct Rig {
    third: Option<Process>,
    third_cloud: Cloud,
    bindings: BTreeSet<String>,
    world: World,
}

impl Rig {
    async fn start() -> Self {
        let world = World::start().await;
        world.aws.add_machine("aws-2").await;
        let bindings = Api::<ClusterRoleBinding>::all(world.metes.admin()).list(&Default::default()).await.unwrap();
        let third_cloud = Cloud::start(&world.metes, "alpha", "third").await;
        Self { third: None, third_cloud, bindings: bindings.iter().map(ResourceExt::name_any).collect(), world }
    }

    async fn sh(&self, script: &str) {
        sh(&self.world.metes, &format!("{}\n{script}", include_str!("prelude.sh"))).await;
    }

    async fn restart_third(&mut self, flags: Option<&[String]>) {
        if let Some(running) = self.third.take() {
            stop(running).await;
        }
        if let Some(flags) = flags {
            self.world.metes.condition("third", "Programmed", "Programmed").await;
            self.third = Some(run(&self.world.metes, "third", &self.third_cloud, &as_strs(flags)));
        }
    }

    async fn change(&mut self, case: &Case) {
        self.sh(&case.script).await;
        self.restart_third(case.ccm.as_deref()).await;
        if case.gateway {
            self.third = Some(self.world.metes.gateway("third").await.0);
        }
    }

    async fn mend(&mut self, case: &Case) {
        let metes = &self.world.metes;
        for wanted in &case.finds {
            let is_it = |it: &&Value| format!("{} {}", it["reason"], it["object"]).replace('"', "").starts_with(wanted);
            let found = doctor_until(metes, IMPATIENT, &case.name, |all| all.iter().any(|it| is_it(&it))).await;
            if case.by_hand.is_none() {
                let fix = found.iter().find(is_it).unwrap()["fix"].as_str().expect("the finding has no fix");
                self.sh(&case.choose.iter().fold(fix.to_owned(), |fix, (word, choice)| fix.replace(word, choice)))
                    .await;
            }
        }
        self.sh(case.by_hand.as_deref().unwrap_or_default()).await;
        if case.ccm_after.is_some() {
            self.restart_third(case.ccm_after.as_deref()).await;
        }
    }

    async fn deleted_load_balancers(&self) -> usize {
        self.world.aws.counts().await.deleted + self.world.hetzner.counts().await.deleted
    }

    /// Removes what a case has added, and puts the classes back as they were.
    async fn reset(&mut self) {
        let (admin, options) = (self.world.metes.admin(), Default::default());
        let services = services(admin.clone());
        wait::for_("the case's Services to go", async || {
            let mut added: Vec<_> =
                services.list(&Default::default()).await.unwrap().iter().map(ResourceExt::name_any).collect();
            added.retain(|name| !["web", "api", "kubernetes"].contains(&&**name));
            for name in &added {
                let _ = services.delete(name, &options).await;
            }
            added.is_empty()
        })
        .await;
        self.restart_third(None).await;
        let metes = &self.world.metes;
        for name in metes.nodes().await.iter().map(ResourceExt::name_any) {
            if !["aws-1", "hetzner-1", "rack-1"].contains(&&*name) {
                Api::<Node>::all(admin.clone()).delete(&name, &options).await.unwrap();
            }
        }
        let deployments = Api::<Deployment>::namespaced(admin.clone(), "kube-system");
        deployments.delete_collection(&options, &Default::default()).await.unwrap();
        let bindings = Api::<ClusterRoleBinding>::all(admin);
        for binding in bindings.list(&Default::default()).await.unwrap() {
            if !self.bindings.contains(&binding.name_any()) && !binding.name_any().starts_with("metes:gateway") {
                bindings.delete(&binding.name_any(), &options).await.unwrap();
            }
        }
        let original = BTreeMap::from(classes());
        for class in metes.classes().list(&Default::default()).await.unwrap() {
            let name = class.name_any();
            let Some(spec) = original.get(&*name) else {
                metes.classes().delete(&name, &options).await.unwrap();
                continue;
            };
            let identities = json!({"controller": {"identities": class.data["spec"]["controller"]["identities"]}});
            let replace = json!([{"op": "replace", "path": "/spec", "value": with(spec.clone(), identities)}]);
            let replace = Patch::<()>::Json(serde_json::from_value(replace).unwrap());
            metes.classes().patch(&name, &Default::default(), &replace).await.unwrap();
        }
        wait::for_("the case's classes to go", async || {
            metes.classes().list(&Default::default()).await.unwrap().items.len() == original.len()
        })
        .await;
        self.world.becomes_healthy("the reset").await;
    }
}

async fn each_is_found_and_mended(group: &str) {
    let mut rig = Rig::start().await;
    for case in &cases()[group] {
        let deleted = rig.deleted_load_balancers().await;
        rig.change(case).await;
        let nodes = rig.world.metes.nodes().await.len();
        rig.mend(case).await;
        rig.world.becomes_healthy(&case.name).await;
        rig.world.has_lost_nothing().await;
        let lost = (rig.deleted_load_balancers().await - deleted, nodes - rig.world.metes.nodes().await.len());
        assert_eq!(lost, (0, case.removes), "{}: load balancers and Nodes", case.name);
        rig.reset().await;
    }
}

#[test]
fn at_least_forty_broken_clusters_are_mended_by_the_printed_fix() {
    let cases = cases();
    assert_eq!(Vec::from_iter(cases.keys()), ["classes", "healthy", "nodes", "services"], "each group needs its test");
    assert!(cases.values().flatten().filter(|case| !case.finds.is_empty() && case.by_hand.is_none()).count() >= 40);
}

#[tokio::test]
async fn doctor_finds_and_mends_broken_nodes() {
    each_is_found_and_mended("nodes").await;
}

#[tokio::test]
async fn doctor_finds_and_mends_broken_services() {
    each_is_found_and_mended("services").await;
}

#[tokio::test]
async fn doctor_finds_and_mends_broken_classes() {
    each_is_found_and_mended("classes").await;
}

#[tokio::test]
async fn doctor_finds_nothing_in_healthy_clusters() {
    let mut rig = Rig::start().await;
    for case in &cases()["healthy"] {
        rig.change(case).await;
        let metes = &rig.world.metes;
        // Only a class that has just been created or edited may have a finding, until its conditions catch up.
        for class in metes.classes().list(&Default::default()).await.unwrap() {
            for condition in ["Programmed", "Synced"]
                .into_iter()
                .chain(class.data["spec"]["controller"]["type"].eq("Scoped").then_some("Serving"))
            {
                metes.condition(&class.name_any(), condition, condition).await;
            }
        }
        assert_eq!(doctor(metes, &[]).await, [Value::Null; 0], "{}", case.name);
        rig.reset().await;
    }
}
