//! `metes init`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::ClusterRoleBinding};
use kube::{ResourceExt, api::ListParams};
use metes_api::{CloudClass, ControllerType};
use metes_client::{code, timed};
use metes_policy::{Classes, list, node, service};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    cluster::{
        Cluster, Connection, Snapshot, api_error, send, workloads,
        writers::{Writers, address_writers},
    },
    install::manifest,
    launch::{
        presets::{self, Vendor},
        workload::{Ccm, ccms},
    },
    report::{Format, print, yaml_documents},
};

const NO_CLOUD: &str = "on-premises";
/// The placeholder for a class that the user must fill in.
const UNKNOWN: &str = "CLASS";
const OBJECTS_PER_COMMAND: usize = 50;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the classes, commands and notes as one object in this format [default: a manifest with comments]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// What a CCM without a visible workload leaves in the cluster.
struct Traces {
    /// The names of the Leases that look like a CCM's.
    leases: Vec<String>,
    /// The users that ClusterRoleBindings name. Empty if the caller may not list those.
    bound_users: Vec<String>,
}

impl Traces {
    async fn read(cluster: &Cluster) -> Result<Self> {
        let all = ListParams::default();
        let leases = send(cluster.namespaced::<Lease>("kube-system").list_metadata(&all)).await?;
        let is_ccm_lease = |name: &String| name.contains("cloud-controller") || name == "ccm";
        let bindings = match timed(cluster.all::<ClusterRoleBinding>().list(&all)).await {
            Err(error) if code(&error) == Some(403) => Vec::new(),
            listed => listed.map_err(api_error).context("cannot list the ClusterRoleBindings")?.items,
        };
        let subjects = bindings.into_iter().flat_map(|binding| binding.subjects.unwrap_or_default());
        Ok(Self {
            leases: leases.iter().map(ResourceExt::name_any).filter(is_ccm_lease).collect(),
            bound_users: subjects.filter(|subject| subject.kind == "User").map(|subject| subject.name).collect(),
        })
    }
}

#[derive(Default, Serialize)]
struct Proposal {
    classes: Vec<Value>,
    commands: Vec<String>,
    notes: Vec<String>,
    /// For each proposed class with a CCM, the words that may appear in the name of that CCM's field manager.
    #[serde(skip)]
    manager_hints: BTreeMap<String, Vec<String>>,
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
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let name = std::iter::once(stem.into()).chain(numbered).find(is_free).unwrap_or_default();
        self.classes.push(manifest::class(&name, spec));
        name
    }

    /// Adds a class for a CCM that cannot be given a gateway. `ccm` says which CCM that is.
    fn add_direct(&mut self, snapshot: &Snapshot, vendor: Vendor, identities: Vec<String>, ccm: &str) {
        let mut spec = vendor.class_spec(&[]);
        spec["controller"]["type"] = json!(ControllerType::Direct);
        spec["controller"]["enforcement"] = "Audit".into();
        spec["controller"]["identities"] = identities.into();
        let name = self.add(snapshot, &vendor.provider, spec);
        self.notes.push(format!(
            "Class {name} is for {ccm}. Its identities are a guess: confirm them in the audit log, and then set \
             enforcement: Enforce."
        ));
        self.manager_hints.insert(name, vec![vendor.provider]);
    }

    fn add_workload(&mut self, snapshot: &Snapshot, ccm: &Ccm<'_>) -> Result<()> {
        let Some(vendor) = ccm.vendor()? else {
            self.notes
                .push(format!("{} looks like a CCM of an unknown provider. Write its class yourself.", ccm.label()));
            return Ok(());
        };
        if ccm.is_static() && !ccm.is_scoped() {
            // Each control plane Node has a copy of the pod, and the first copy's class is for them all.
            if self.manager_hints.values().all(|hints| *hints != [&*vendor.provider]) {
                self.add_direct(snapshot, vendor, ccm.identities(), &format!("the static {}", ccm.label()));
            }
            return Ok(());
        }
        let name = self.add(snapshot, &vendor.provider, ccm.class_spec(&vendor, &[], &ccm.identities()[0]));
        self.notes.push(format!(
            "Class {name} is for {}. Put that CCM behind a gateway: metes inject --class {name} -f ITS_MANIFEST",
            ccm.label()
        ));
        let program = ccm.line.program();
        self.manager_hints.insert(name, program.map(Into::into).into_iter().chain([vendor.provider]).collect());
        Ok(())
    }

    fn classes(&self, snapshot: &Snapshot) -> Result<Classes> {
        let proposed: Vec<CloudClass> = serde_json::from_value(json!(self.classes))?;
        Ok(Classes::new(snapshot.class_objects.iter().chain(&proposed), None))
    }

    /// Adds a Direct class for each CCM that has Nodes and a Lease but no workload, as on a managed control plane.
    fn add_managed(&mut self, snapshot: &Snapshot, Traces { leases, bound_users }: &Traces) -> Result<()> {
        let classes = self.classes(snapshot)?;
        let unmatched = snapshot.nodes.iter().filter(|node| node::decide(node, &classes).why == node::Why::NoMatch);
        let mut seen = BTreeSet::new();
        for id in unmatched.filter_map(|node| node.provider_id.as_deref()) {
            let is_new = seen.insert(id.split(['/', '.', '-']).next());
            let Some(vendor) = is_new.then(|| presets::by_provider_id(id)).transpose()?.flatten() else { continue };
            // Without a Lease there is no CCM, and the kubelets have set the providerIDs themselves.
            let has_spare_lease =
                leases.len() > self.classes.len() + snapshot.classes.iter().filter(|it| it.is_direct()).count();
            if has_spare_lease || leases.iter().any(|lease| lease.contains(&vendor.provider)) {
                let identities = vendor.hidden_identities(bound_users);
                self.add_direct(snapshot, vendor, identities, "a CCM that has a Lease but no visible workload");
            }
        }
        Ok(())
    }

    fn assign(&mut self, wanted: BTreeMap<String, Vec<String>>) {
        for (class, objects) in wanted {
            if class == UNKNOWN {
                self.notes.push(format!(
                    "Cannot tell which CCM has served {}. Replace {UNKNOWN} below with that CCM's class.",
                    list(&objects)
                ));
            }
            for chunk in objects.chunks(OBJECTS_PER_COMMAND) {
                self.commands.push(format!("metes assign {} {class}", chunk.join(" ")));
            }
        }
    }

    fn new(snapshot: &Snapshot, workloads: &[Value], traces: &Traces, writers: &Writers) -> Result<Self> {
        let mut proposal = Self::default();
        for ccm in ccms(workloads).iter().filter(|ccm| ccm.class_in(&snapshot.classes).is_none()) {
            proposal.add_workload(snapshot, ccm)?;
        }
        proposal.add_managed(snapshot, traces)?;
        // If there is only one CCM, it has served every Service so far, so its class becomes the default.
        let has_one_ccm = proposal.manager_hints.len() == 1 && snapshot.classes.iter().all(|it| !it.has_ccm());
        let only_class = proposal.manager_hints.keys().next().filter(|_| has_one_ccm).cloned();
        if let (Some(_), Some(class)) = (&only_class, proposal.classes.first_mut()) {
            class["spec"]["services"] = json!({"default": true});
        }

        let (classes, mut wanted) = (proposal.classes(snapshot)?, BTreeMap::<String, Vec<String>>::new());
        for class in classes.iter() {
            let Some(conflict) = &class.conflict else { continue };
            proposal.notes.push(format!("Class {}: {conflict}. `metes inject` does that for you.", class.name));
        }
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
            let namespace = snapshot.namespaces.get(&*service.namespace).cloned().unwrap_or_default();
            let decision = service::decide(service, &namespace, &classes);
            // An address without a cleanup finalizer was not written by a CCM.
            if matches!(decision.why, service::Why::Preexisting(_)) && service.has_cleanup() {
                let key = service.key();
                let wrote = |hint: &String| writers.get(&key).is_some_and(|manager| manager.contains(hint));
                let served: Vec<_> =
                    proposal.manager_hints.iter().filter(|(_, hints)| hints.iter().any(wrote)).collect();
                let class = match (&only_class, &served[..]) {
                    (Some(class), _) | (None, &[(class, _)]) => class.clone(),
                    _ => UNKNOWN.into(),
                };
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
        let heading = if self.commands.is_empty() { "" } else { "# After you apply these classes, run:\n" };
        Ok(commented(&self.notes) + &yaml_documents(&self.classes)? + heading + &commented(&self.commands))
    }
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let snapshot = Snapshot::read(&cluster, cluster.classes_if_installed().await?).await?;
    let traces = Traces::read(&cluster).await?;
    let workloads = workloads::read(&cluster).await?;
    let proposal = Proposal::new(&snapshot, &workloads, &traces, &address_writers(&cluster).await?)?;
    print(&args.output.map_or_else(|| proposal.manifest(), |format| format.render(&proposal))?)
}
