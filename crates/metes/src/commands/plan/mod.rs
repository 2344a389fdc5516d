//! `metes plan`.

mod dry_run;
mod pods;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Result, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, ConditionType, ControllerType};
use metes_policy::{
    Classes, list,
    node::{self, Node, Stamp, State},
    routes::{self, NoRoutes},
    service::{self, Service},
};
use serde::Serialize;
use serde_json::Value;

use crate::{
    cluster::{Cluster, Connection, Snapshot},
    input::Manifest,
    launch::workload::{Ccm, as_add_on, ccms_named, user},
    report::{Format, Tone, print, summary},
};

/// The exit codes are those of `kubectl diff`.
const DIFFERENT: u8 = 1;
const FAILED: u8 = 2;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file of CloudClasses, or - for standard input. They replace the classes of the same names. If a file has a CCM's
    /// manifest, the command warns unless a class lists that CCM. For any other workload, the command shows which pods would move.
    /// Can be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print every change in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Plan {
    /// The classes that are new or edited.
    classes: BTreeMap<String, &'static str>,
    /// What each of those classes does.
    #[serde(skip)]
    summaries: BTreeMap<String, Vec<String>>,
    changes: Vec<Change>,
    /// The objects that would have no owner, including those that have none now.
    unclaimed: Vec<String>,
    warnings: Vec<String>,
    #[serde(flatten)]
    effects: pods::Effects,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    object: String,
    from: String,
    to: String,
    address_changes: bool,
}

/// Merges the `given` classes into the `live` ones, and marks them `Ready` as the controller would.
fn merged(live: &[CloudClass], given: Vec<CloudClass>, plan: &mut Plan) -> Vec<CloudClass> {
    let mut all: BTreeMap<_, _> = live.iter().map(|class| (class.name_any(), class.clone())).collect();
    for mut class in given {
        let present = all.get(&class.name_any());
        if present.is_some_and(|present| present.spec == class.spec) {
            continue;
        }
        plan.classes.insert(class.name_any(), if present.is_some() { "edited" } else { "new" });
        plan.summaries.insert(class.name_any(), summary::sentences(&class.spec, present.is_none()));
        match present {
            Some(present) => (class.metadata, class.status) = (present.metadata.clone(), present.status.clone()),
            None => (class.metadata.creation_timestamp, class.status) = (None, None),
        }
        if !class.is(ConditionType::Ready) {
            let holds = |kind: ConditionType| Condition {
                type_: kind.to_string(),
                status: "True".into(),
                last_transition_time: Time(jiff::Timestamp::MAX),
                message: String::new(),
                reason: String::new(),
                observed_generation: None,
            };
            class.status.get_or_insert_default().conditions =
                [ConditionType::Ready, ConditionType::Connected].map(holds).into();
        }
        all.insert(class.name_any(), class);
    }
    all.into_values().collect()
}

/// Describes a Node's owner, and any other class with rights on the Node.
fn holders(stamp: &Stamp) -> String {
    let rights = || list(stamp.rights.iter().map(|(class, rights)| format!("{class}: {}", rights.as_str())));
    match (stamp.state, &stamp.owner) {
        (Some(State::Owned), Some(owner)) if stamp.rights == [(owner.clone(), metes_policy::rights::Rights::All)] => {
            owner.to_string()
        }
        (Some(State::Owned), Some(owner)) => format!("{owner} ({})", rights()),
        (Some(State::Pending), _) => format!("Pending ({})", rights()),
        _ if stamp.rights.is_empty() => "nobody".into(),
        _ => format!("nobody ({})", rights()),
    }
}

impl Plan {
    /// Returns the classes that would see the Node.
    fn add_node(
        &mut self,
        node: &Node,
        classes: &Classes,
        waits: &mut BTreeMap<ClassName, Vec<String>>,
    ) -> Vec<ClassName> {
        let (object, decision) = (format!("node/{}", node.name), node::decide(node, classes));
        let (from, to) = (holders(&Stamp::read(node.labels.iter())), holders(&decision.stamp));
        decision.contenders(node).into_iter().for_each(|class| waits.entry(class).or_default().push(object.clone()));
        if decision.stamp.state == Some(State::Unclaimed) {
            self.unclaimed.push(object.clone());
        }
        if from != to {
            self.changes.push(Change { object, from, to, address_changes: false });
        }
        decision.stamp.rights.into_iter().map(|(class, _)| class).collect()
    }

    /// Returns the classes that have a load balancer for the Service, or may have one.
    fn add_service(&mut self, service: &Service, snapshot: &Snapshot, classes: &Classes) -> Vec<ClassName> {
        let object = service.reference();
        let decision = snapshot.decide(service, classes);
        let mut serving = decision.possible_makers(service).to_vec();
        serving.extend(decision.stamp.iter().filter(|_| service.has_load_balancer()).map(|it| it.owner.clone()));
        let owner =
            |stamp: &Option<service::Stamp>| stamp.as_ref().map_or("nobody".into(), |stamp| stamp.owner.to_string());
        let (to, moves) = match &decision.why {
            service::Why::Moving(target) => (target.to_string(), true),
            _ => (owner(&decision.stamp), false),
        };
        if decision.state() == "Unclaimed" {
            self.unclaimed.push(object.clone());
        }
        let from = owner(&service.stamp);
        if from != to {
            self.changes.push(Change { object, from, to, address_changes: moves && service.has_address });
        }
        serving
    }

    async fn new(cluster: &Cluster, snapshot: &Snapshot, given: Vec<CloudClass>, workloads: &[Value]) -> Self {
        let mut plan = Self::default();
        let has_started = |name: &ClassName| snapshot.classes.get(name.as_str()).is_some_and(|live| live.is_ready());
        let resolve = |objects: &[CloudClass]| {
            Classes::new(objects, None)
                .with_key(snapshot.classes.key().cloned())
                .with_adoption_by(|name| !has_started(name))
        };
        let objects = merged(&snapshot.class_objects, given, &mut plan);
        let classes = resolve(&objects);
        match pods::Effects::new(cluster, &snapshot.nodes, objects, resolve, workloads).await {
            Ok(effects) => plan.effects = effects,
            Err(error) => plan.warnings.push(format!("The plan does not show which pods would move: {error:#}")),
        }
        plan.warnings.append(&mut plan.effects.warnings);
        let mut waits = BTreeMap::new();
        let with_rights: BTreeSet<_> =
            snapshot.nodes.iter().flat_map(|node| plan.add_node(node, &classes, &mut waits)).collect();
        let serving: BTreeSet<_> =
            snapshot.services.iter().flat_map(|it| plan.add_service(it, snapshot, &classes)).collect();
        plan.warnings.extend(classes.doubt_about_defaults());
        for class in classes.iter() {
            let name = &class.name;
            plan.warnings.extend(
                class.conflict.as_ref().map(|conflict| format!("Class {name} would not be Accepted: {conflict}.")),
            );
            if let Err(conflict @ NoRoutes::Conflict(_)) = routes::check(class, None) {
                plan.warnings.push(format!("Class {name} would not be allowed to manage routes: {conflict}."));
            }
            let is_blind = !with_rights.contains(name) && !waits.contains_key(name) && !snapshot.nodes.is_empty();
            if is_blind && class.is_scoped() && serving.contains(name) {
                plan.warnings.push(format!(
                    "Class {name} would have load balancers but no Node, so its CCM would remove all their backends. \
                     Check nodes.providerIDs."
                ));
            }
            let needs_every_node = serving.contains(name) || routes::check(class, None).is_ok();
            if let Some(objects) =
                waits.get(name).filter(|_| class.is_scoped() && needs_every_node && !has_started(name))
            {
                plan.warnings.push(format!("The CCM of class {name} would wait until you assign {}.", list(objects)));
            }
        }
        plan
    }

    fn differs(&self) -> bool {
        !self.classes.is_empty() || !self.changes.is_empty() || !self.effects.lines().is_empty()
    }

    fn text(&self) -> Result<String> {
        let mut text = String::new();
        for (class, change) in &self.classes {
            let sign = Tone::Good.paint(if *change == "new" { "+" } else { "~" });
            writeln!(text, "{sign} cloudclass/{class} ({change})")?;
            self.summaries
                .get(class)
                .into_iter()
                .flatten()
                .try_for_each(|sentence| writeln!(text, "    {sentence}"))?;
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for change in &self.changes {
            groups.entry((change.address_changes, &change.from, &change.to)).or_default().push(&change.object);
        }
        for ((address_changes, from, to), objects) in groups {
            let warning = if address_changes { Tone::Bad.paint(", and the address changes") } else { String::new() };
            writeln!(text, "{from} -> {to}{warning}: {}", list(objects))?;
        }
        self.effects.lines().iter().try_for_each(|line| writeln!(text, "{line}"))?;
        if !self.differs() {
            text.push_str("Nothing would change.\n");
        }
        if !self.unclaimed.is_empty() {
            writeln!(text, "{}: {}", Tone::Warning.paint("Unclaimed"), list(&self.unclaimed))?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(text, "{}: {warning}", Tone::Warning.paint("Warning")))?;
        Ok(text)
    }
}

/// Describes each CCM among `workloads` that no class would restrict.
fn unlisted_ccms<'a>(workloads: &[Value], classes: impl Iterator<Item = &'a CloudClass>) -> Vec<String> {
    let users: Vec<_> = classes.flat_map(|class| &class.spec.controller.identities).collect();
    let mut ccms = ccms_named(workloads, |_| None);
    // A rendered chart often leaves the namespace out.
    ccms.retain(|ccm| {
        let end = ccm.namespace().map_or(format!(":{}", ccm.service_account()), |_| user(ccm.workload));
        !users.iter().any(|listed| listed.ends_with(&end))
    });
    let describe = |ccm: &Ccm<'_>| {
        format!(
            "{} runs as the ServiceAccount {}, which no class lists, so that CCM could delete any Node. Correct \
             spec.controller.identities.",
            ccm.label(),
            ccm.service_account()
        )
    };
    ccms.iter().map(describe).collect()
}

async fn differs(args: Args, connection: &Connection) -> Result<bool> {
    let (mut given, mut workloads) = (Vec::<CloudClass>::new(), Vec::new());
    for manifest in args.files.iter().map(|path| Manifest::read(path)).collect::<Result<Vec<_>>>()? {
        let (file, classes) = (&manifest.name, manifest.classes()?);
        // An empty file is allowed, because `init` prints no objects if the cluster needs no classes.
        let has_ccm = !ccms_named(&manifest.objects, |_| None).is_empty();
        let is_known = has_ccm || manifest.objects.iter().any(|it| as_add_on(it).is_some());
        ensure!(
            !classes.is_empty() || is_known || manifest.objects.is_empty(),
            "{file} has no CloudClass and no CCM; for another workload, set its metadata.namespace"
        );
        workloads.extend(manifest.objects.iter().cloned());
        for class in classes {
            let (name, controller) = (class.name_any(), &class.spec.controller);
            ensure!(
                controller.identities.is_empty() == (controller.kind == ControllerType::None),
                "{file}: class {name}: spec.controller.identities must list the CCM's API user, or be absent if the \
                 type is None"
            );
            ensure!(given.iter().all(|other| other.name_any() != name), "{file}: class {name} is defined twice");
            given.push(class);
        }
    }
    let cluster = connection.open().await?;
    let live = cluster.classes_if_installed().await?;
    let unchecked = dry_run::check(&cluster, &live, &given).await?;
    let unlisted = unlisted_ccms(
        &workloads,
        given.iter().chain(live.iter().filter(|it| given.iter().all(|new| new.name_any() != it.name_any()))),
    );
    let mut plan = Plan::new(&cluster, &Snapshot::read(&cluster, live).await?, given, &workloads).await;
    plan.warnings.extend(unchecked.into_iter().chain(unlisted));
    print(&args.output.map_or_else(|| plan.text(), |format| format.render(&plan))?)?;
    Ok(plan.differs())
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> ExitCode {
    match differs(args, connection).await {
        Ok(differs) => ExitCode::from(if differs { DIFFERENT } else { 0 }),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(FAILED)
        }
    }
}
