//! `metes init`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::ListParams};
use metes_api::{CloudClass, ControllerType, keys};
use metes_client::timed;
use metes_policy::{Classes, list, node, service};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cluster::{
        connect::{Connection, plain},
        snapshot::Snapshot,
        writers::address_writers,
    },
    launch::{
        presets,
        workload::{Ccm, ccms},
    },
    report::output::{Format, print, yaml_documents},
};

const NO_CLOUD: &str = "on-premises";
/// Stands where only the user can know the class.
const UNKNOWN: &str = "CLASS";
const OBJECTS_PER_COMMAND: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the classes, commands and notes as one object, for a program to read [default: a manifest with comments]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Default, Serialize)]
struct Proposal {
    classes: Vec<Value>,
    commands: Vec<String>,
    notes: Vec<String>,
    /// For each class with a workload, the words by which its CCM's field manager is known.
    #[serde(skip)]
    marks: BTreeMap<String, Vec<String>>,
}

impl Proposal {
    /// Adds a class under the first free name that begins with `stem`, and returns that name.
    fn add(&mut self, snapshot: &Snapshot, stem: &str, spec: Value) -> String {
        let stem: String =
            stem.to_lowercase().chars().take(50).map(|it| if it.is_ascii_alphanumeric() { it } else { '-' }).collect();
        let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("cloud");
        let is_free = |name: &String| {
            snapshot.classes.get(name).is_none() && self.classes.iter().all(|it| it["metadata"]["name"] != *name)
        };
        let name = std::iter::once(stem.into())
            .chain((2..).map(|number| format!("{stem}-{number}")))
            .find(is_free)
            .unwrap_or_default();
        self.classes.push(
            json!({"apiVersion": keys::API_VERSION, "kind": "CloudClass", "metadata": {"name": name}, "spec": spec}),
        );
        name
    }

    fn add_workload(&mut self, snapshot: &Snapshot, ccm: &Ccm<'_>) -> Result<()> {
        let Some(vendor) = ccm.vendor()? else {
            self.notes
                .push(format!("{} looks like a CCM, but shows no provider; write its class yourself.", ccm.label()));
            return Ok(());
        };
        let mut spec = vendor.class_spec(&[]);
        spec["controller"]["identities"] = json!(ccm.identities()[..1]);
        ccm.add_routes(&mut spec);
        let name = self.add(snapshot, &vendor.provider, spec);
        self.notes.push(format!(
            "Class {name} is for {}. Put that behind a gateway: metes inject --class {name} -f ITS_MANIFEST",
            ccm.label()
        ));
        let program = ccm.line.program();
        self.marks.insert(name, program.map(Into::into).into_iter().chain([vendor.provider]).collect());
        Ok(())
    }

    fn classes(&self, snapshot: &Snapshot) -> Result<Classes> {
        let proposed: Vec<CloudClass> = serde_json::from_value(json!(self.classes))?;
        Ok(Classes::new(snapshot.class_objects.iter().chain(&proposed), None))
    }

    /// Nodes with a vendor's providerIDs and no workload of that vendor: its CCM runs where it cannot be seen.
    fn add_managed(&mut self, snapshot: &Snapshot, leases: &[String]) -> Result<()> {
        let classes = self.classes(snapshot)?;
        let unmatched = snapshot.nodes.iter().filter(|node| node::decide(node, &classes).why == node::Why::NoMatch);
        let mut seen = BTreeSet::new();
        for id in unmatched.filter_map(|node| node.provider_id.as_deref()) {
            let is_new = seen.insert(id.split(['/', '.', '-']).next());
            let Some(vendor) = is_new.then(|| presets::by_provider_id(id)).transpose()?.flatten() else { continue };
            // With no Lease either, the providerIDs are only the kubelets' own.
            let is_lone =
                leases.len() > self.classes.len() + snapshot.classes.iter().filter(|it| it.is_direct()).count();
            if is_lone || leases.iter().any(|lease| lease.contains(&vendor.provider)) {
                let mut spec = vendor.class_spec(&[]);
                json_patch::merge(
                    &mut spec,
                    &json!({"controller": {"type": ControllerType::Direct, "enforcement": "Audit", "identities": [vendor.identity]}}),
                );
                let name = self.add(snapshot, &vendor.provider, spec);
                self.notes.push(format!("Class {name} is for a CCM with a Lease and no workload. Its identity is a guess: check the audit log, then enforce it."));
                self.marks.insert(name, vec![vendor.provider]);
            }
        }
        Ok(())
    }

    fn assign(&mut self, wanted: BTreeMap<String, Vec<String>>) {
        for (class, objects) in wanted {
            if class == UNKNOWN {
                self.notes.push(format!(
                    "Nothing shows which CCM has served {}. Put its class in place of {UNKNOWN}.",
                    list(&objects)
                ));
            }
            self.commands.extend(
                objects.chunks(OBJECTS_PER_COMMAND).map(|some| format!("metes assign {} {class}", some.join(" "))),
            );
        }
    }

    fn new(
        snapshot: &Snapshot,
        workloads: &[Value],
        leases: &[String],
        writers: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let mut proposal = Self::default();
        ccms(workloads)
            .iter()
            .filter(|ccm| ccm.class_in(&snapshot.classes).is_none())
            .try_for_each(|ccm| proposal.add_workload(snapshot, ccm))?;
        proposal.add_managed(snapshot, leases)?;
        // A lone CCM has served every Service so far, and should go on doing so.
        let lone = proposal
            .marks
            .keys()
            .next()
            .filter(|_| proposal.marks.len() == 1 && snapshot.classes.iter().all(|it| !it.has_ccm()))
            .cloned();
        if let (Some(_), Some(class)) = (&lone, proposal.classes.first_mut()) {
            class["spec"]["services"] = json!({"default": true});
        }

        let (classes, mut wanted) = (proposal.classes(snapshot)?, BTreeMap::<String, Vec<String>>::new());
        proposal.notes.extend(
            classes.iter().filter_map(|it| {
                Some(format!("Class {}: {}. `metes inject` does that.", it.name, it.conflict.as_ref()?))
            }),
        );
        let mut no_cloud = None;
        for node in &snapshot.nodes {
            let decision = node::decide(node, &classes);
            let class = match decision.why {
                node::Why::NoMatch if !node.uninitialized => no_cloud
                    .get_or_insert_with(|| proposal.add(snapshot, NO_CLOUD, json!({"controller": {"type": "None"}})))
                    .clone(),
                node::Why::Tie(_) => UNKNOWN.into(),
                _ if decision.doubt.is_some() => UNKNOWN.into(),
                _ => continue,
            };
            wanted.entry(class).or_default().push(format!("node/{}", node.name));
        }
        for service in &snapshot.services {
            let decision = service::decide(service, snapshot.namespaces.labels(&service.namespace), &classes);
            // With no finalizer, the address is not a CCM's.
            if matches!(decision.why, service::Why::Preexisting(_)) && service.has_cleanup() {
                let key = format!("{}/{}", service.namespace, service.name);
                let wrote = |marks: &[String]| {
                    writers.get(&key).is_some_and(|manager| marks.iter().any(|mark| manager.contains(mark)))
                };
                let served: Vec<_> =
                    proposal.marks.iter().filter(|(_, marks)| wrote(marks)).map(|(class, _)| class.clone()).collect();
                let class =
                    lone.clone().or(served.first().filter(|_| served.len() == 1).cloned()).unwrap_or(UNKNOWN.into());
                wanted.entry(class).or_default().push(format!("service/{key}"));
            }
        }
        proposal.assign(wanted);
        Ok(proposal)
    }

    fn manifest(&self) -> Result<String> {
        if self.classes.is_empty() && self.commands.is_empty() && self.notes.is_empty() {
            return Ok("# Every CCM, Node and load balancer that was found already has its class.\n".into());
        }
        let commented = |lines: &[String]| {
            lines.iter().flat_map(|text| text.split(['\n', '\r'])).map(|line| format!("# {line}\n")).collect::<String>()
        };
        let commands = if self.commands.is_empty() {
            String::new()
        } else {
            format!("# Once the classes are applied, run:\n{}", commented(&self.commands))
        };
        Ok(commented(&self.notes) + &yaml_documents(&self.classes)? + &commands)
    }
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let snapshot = Snapshot::read(&cluster, cluster.classes_if_installed().await?).await?;
    let leases =
        timed(Api::<Lease>::namespaced(cluster.client.clone(), "kube-system").list_metadata(&ListParams::default()))
            .await;
    let leases: Vec<_> = leases
        .map_err(plain)?
        .iter()
        .map(ResourceExt::name_any)
        .filter(|name| name.contains("cloud-controller") || name == "ccm")
        .collect();
    let proposal = Proposal::new(
        &snapshot,
        &crate::cluster::workloads::read(&cluster).await?,
        &leases,
        &address_writers(&cluster).await?,
    )?;
    print(&args.output.map_or_else(|| proposal.manifest(), |format| format.render(&proposal))?)
}
