//! `metes status`.

use std::fmt::Write;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::ListParams};
use metes_api::{CloudClass, ConditionType, ControllerType, keys};
use metes_client::{read_ledger, timed};
use metes_policy::{
    Classes, Finding,
    node::{self, Node, State},
    service::{self, Service},
};
use serde::Serialize;

use crate::{
    connect::{Connection, plain},
    output::{Format, print, table},
    snapshot::{Namespaces, list},
};

/// How many findings the short form prints.
const SHOWN: usize = 20;
/// The state of an object that has no stamp.
const UNSTAMPED: &str = "Unstamped";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also list every Node and LoadBalancer Service, and every finding
    #[arg(short, long)]
    all: bool,
    /// Print everything, for a program to read
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    classes: Vec<ClassRow>,
    nodes: Vec<ObjectRow>,
    services: Vec<ObjectRow>,
    attention: Vec<Attention>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ClassRow {
    name: String,
    #[serde(rename = "type")]
    kind: ControllerType,
    ready: bool,
    /// `None` for a class that has no gateway.
    connected: Option<bool>,
    nodes: usize,
    services: usize,
}

#[derive(Serialize)]
struct ObjectRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    state: &'static str,
    owner: Option<String>,
}

#[derive(Serialize)]
struct Attention {
    object: String,
    reason: String,
    message: String,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let objects = cluster.classes().await?;
    let client = || cluster.client.clone();
    let leases = async {
        let leases = timed(Api::<Lease>::namespaced(client(), keys::NAMESPACE).list(&ListParams::default())).await;
        leases.map_err(plain).context("cannot list the Leases of metes")
    };
    let (nodes, services, namespaces, leases) = tokio::try_join!(
        list::<Node>(Api::all(client()), None),
        list::<Service>(Api::all(client()), None),
        Namespaces::read(&cluster),
        leases
    )?;

    let classes = Classes::new(&objects, None);
    let mut report = Report::default();
    report.check_controller(&leases.items);
    nodes.iter().for_each(|node| report.add_node(&node.facts, &classes));
    for service in services.iter().map(|service| &service.facts).filter(|service| service.is_relevant()) {
        report.add_service(service, &namespaces, &classes);
    }
    objects.iter().for_each(|class| report.add_class(class, &leases.items));
    // What concerns a whole class, or all of them, explains much of the rest.
    report.attention.sort_by_key(|item| item.object.starts_with("node/") || item.object.starts_with("service/"));
    print(&match args.output {
        Some(format) => format.render(&report)?,
        None => report.text(args.all)?,
    })
}

impl Report {
    fn attend(&mut self, object: String, reason: &str, message: String) {
        self.attention.push(Attention { object, reason: reason.into(), message });
    }

    fn attend_to(&mut self, object: String, finding: Finding, classes: &Classes) {
        if let Some(finding) = finding.standing(classes) {
            self.attend(object, finding.reason, finding.message);
        }
    }

    fn check_controller(&mut self, leases: &[Lease]) {
        let lease = leases.iter().find(|lease| lease.name_any() == metes_controller::LEASE);
        if !lease.is_some_and(|lease| metes_client::is_held(lease, Timestamp::now())) {
            let message = "No controller is running, so new Nodes and Services wait. Start one: metes controller";
            self.attend("controller".into(), "NotRunning", message.into());
        }
    }

    fn add_node(&mut self, node: &Node, classes: &Classes) {
        let (stamp, decision) = (node::Stamp::read(node.labels.iter()), node::decide(node, classes));
        let pending = stamp.state == Some(State::Pending) && decision.stamp == stamp;
        self.attend_to(
            format!("node/{}", node.name),
            if pending { decision.overdue(node) } else { decision.finding(node) },
            classes,
        );
        let (state, owner) = (stamp.state.map_or(UNSTAMPED, State::as_str), stamp.owner.map(|it| it.to_string()));
        self.nodes.push(ObjectRow { namespace: None, name: node.name.to_string(), state, owner });
    }

    fn add_service(&mut self, service: &Service, namespaces: &Namespaces, classes: &Classes) {
        let decision = service::decide(service, namespaces.labels(&service.namespace), classes);
        self.attend_to(format!("service/{}/{}", service.namespace, service.name), decision.finding(service), classes);
        let state = match (&service.stamp, &decision.stamp, &decision.why) {
            (Some(stamp), ..) => stamp.reason(),
            (None, Some(_), _) => UNSTAMPED,
            (None, None, service::Why::Foreign) => "Foreign",
            (None, None, _) => "Unclaimed",
        };
        let owner = service.stamp.as_ref().map(|stamp| stamp.owner.to_string());
        self.services.push(ObjectRow {
            namespace: Some(service.namespace.to_string()),
            name: service.name.to_string(),
            state,
            owner,
        });
    }

    fn add_class(&mut self, class: &CloudClass, leases: &[Lease]) {
        let name = class.name_any();
        let owned = |rows: &[ObjectRow]| rows.iter().filter(|row| row.owner.as_ref() == Some(&name)).count();
        let (nodes, services) = (owned(&self.nodes), owned(&self.services));
        let object = format!("cloudclass/{name}");
        let conditions = [
            ConditionType::Accepted,
            ConditionType::Programmed,
            ConditionType::Synced,
            ConditionType::RoutesAllowed,
            ConditionType::Connected,
        ];
        if let Some(unmet) =
            conditions.into_iter().filter(|kind| !class.is(*kind)).find_map(|kind| class.condition(kind))
        {
            self.attend(object.clone(), &unmet.reason, unmet.message.clone());
        }
        if class.metadata.deletion_timestamp.is_some() {
            let message =
                format!("It is deleted once its {nodes} Nodes and {services} Services are gone or assigned elsewhere.");
            self.attend(object.clone(), "Terminating", message);
        }
        let ledger =
            name.parse().ok().and_then(|name| leases.iter().find(|it| it.name_any() == keys::deletions_lease(&name)));
        match ledger.map(read_ledger) {
            Some(Ok(Some(ledger)))
                if !ledger.held.is_empty() && ledger.is_current(&class.spec.nodes.deletion, Timestamp::now()) =>
            {
                let message = format!(
                    "Its CCM has used this period's {} deletions, and asked for more: {}. If the machines are really gone, \
                     wait or raise spec.nodes.deletion.maxNodes; if not, check the CCM's credentials.",
                    ledger.spent,
                    metes_policy::list(&ledger.held)
                );
                self.attend(object, "DeletionHeld", message);
            }
            Some(Err(error)) => self.attend(object, "DeletionHeld", error.to_string()),
            _ => {}
        }
        let kind = class.spec.controller.kind;
        let connected = (kind == ControllerType::Scoped).then(|| class.is(ConditionType::Connected));
        self.classes.push(ClassRow { name, kind, ready: class.is(ConditionType::Ready), connected, nodes, services });
    }

    fn text(&self, all: bool) -> Result<String> {
        let yes_no = |flag: Option<bool>| flag.map_or("-", |flag| if flag { "yes" } else { "no" }).to_owned();
        let rows = self.classes.iter().map(|row| {
            let (kind, nodes, services) = (format!("{:?}", row.kind), row.nodes.to_string(), row.services.to_string());
            [row.name.clone(), kind, yes_no(Some(row.ready)), yes_no(row.connected), nodes, services]
        });
        let mut text = match self.classes.len() {
            0 => "There are no CloudClasses.\n".to_owned(),
            _ => table(["CLASS", "TYPE", "READY", "CONNECTED", "NODES", "SERVICES"], rows),
        };
        text.push('\n');
        for (heading, plural, rows) in [("NODE", "Nodes", &self.nodes), ("SERVICE", "Services", &self.services)] {
            if all && !rows.is_empty() {
                writeln!(text, "{}", table([heading, "STATE", "OWNER"], rows.iter().map(ObjectRow::cells)))?;
            } else {
                writeln!(text, "{plural}: {}", summary(rows))?;
            }
        }
        let mut text = text.trim_end().to_owned() + "\n";
        if !self.attention.is_empty() {
            text.push_str("\nNeeds attention:\n");
        }
        let shown = if all { self.attention.len() } else { SHOWN };
        for item in self.attention.iter().take(shown) {
            writeln!(text, "  {}: {}", item.object, item.message)?;
        }
        if self.attention.len() > shown {
            writeln!(text, "  and {} more; see: metes status --all", self.attention.len() - shown)?;
        }
        Ok(text)
    }
}

impl ObjectRow {
    fn cells(&self) -> [String; 3] {
        let name =
            self.namespace.as_ref().map_or_else(|| self.name.clone(), |namespace| format!("{namespace}/{}", self.name));
        [name, self.state.into(), self.owner.clone().unwrap_or_else(|| "-".into())]
    }
}

fn summary(rows: &[ObjectRow]) -> String {
    let mut counts = std::collections::BTreeMap::<_, usize>::new();
    rows.iter().for_each(|row| *counts.entry(row.state).or_default() += 1);
    if counts.is_empty() {
        "none".into()
    } else {
        metes_policy::list(counts.iter().map(|(state, count)| format!("{count} {state}")))
    }
}
