//! `metes status`.

use std::{collections::BTreeMap, io::IsTerminal, time::Duration};

use anyhow::Result;
use kube::ResourceExt;
use metes_api::{ClassName, ConditionType, ControllerType, keys};
use metes_client::heartbeat::Heartbeat;
use metes_policy::{findings::Problem, list, node::Stamp};
use serde::Serialize;

use crate::{
    cluster::{Cluster, Connection, find_class},
    findings::{Patience, Survey},
    report::{Format, findings, print, table},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also list every Node and LoadBalancer Service, and every finding
    #[arg(short, long)]
    all: bool,
    /// Show only this class, what it owns, and the findings that concern it
    #[arg(long, value_name = "CLASS")]
    class: Option<ClassName>,
    #[command(flatten)]
    patience: Patience,
    /// Keep running, and print the status again whenever it changes
    #[arg(short, long)]
    watch: bool,
    /// Print the full status in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct Report {
    classes: Vec<ClassRow>,
    nodes: Vec<ObjectRow>,
    services: Vec<ObjectRow>,
    attention: Vec<Problem>,
}

#[derive(Serialize)]
struct ClassRow {
    name: String,
    #[serde(rename = "type")]
    kind: ControllerType,
    ready: bool,
    /// `None` for a class that has no gateway.
    connected: Option<bool>,
    nodes: usize,
    services: usize,
    /// `None` for a class that has no gateway, or whose gateway does not report this.
    serving: Option<bool>,
    paused: bool,
    terminating: bool,
}

#[derive(Serialize)]
struct ObjectRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    state: &'static str,
    owner: Option<ClassName>,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let mut shown = String::new();
    loop {
        let began = std::time::Instant::now();
        let rendered = Report::read(&cluster, &args)
            .await
            .and_then(|report| args.output.map_or_else(|| Ok(report.text(args.all)), |it| it.render(&report)));
        match rendered {
            Ok(text) if !args.watch => return print(&text),
            Err(error) if !args.watch || shown.is_empty() => return Err(error),
            Err(error) => eprintln!("error: {error:#}"),
            Ok(text) if text == shown => {}
            Ok(text) => {
                let before = match args.output {
                    None if std::io::stdout().is_terminal() => "\x1b[2J\x1b[H",
                    None | Some(Format::Yaml) if !shown.is_empty() => "---\n",
                    _ => "",
                };
                std::io::Write::write_all(&mut std::io::stdout(), format!("{before}{text}").as_bytes())?;
                shown = text;
            }
        }
        // Each poll lists the whole cluster, so a large cluster is polled less often.
        tokio::time::sleep((began.elapsed() * 9).clamp(Duration::from_secs(1), Duration::from_secs(30))).await;
    }
}

impl Report {
    async fn read(cluster: &Cluster, args: &Args) -> Result<Self> {
        let classes = cluster.classes().await?;
        args.class.as_ref().map(|name| find_class(&classes, name)).transpose()?;
        let report = Self::of(Survey::read(cluster, classes, args.patience).await?);
        Ok(match &args.class {
            Some(name) => report.only(name),
            None => report,
        })
    }

    fn only(mut self, name: &ClassName) -> Self {
        self.classes.retain(|row| row.name == name.as_str());
        [&mut self.nodes, &mut self.services]
            .into_iter()
            .for_each(|rows| rows.retain(|it| it.owner.as_ref() == Some(name)));
        self.attention.retain(|it| it.class.as_ref().map_or(!it.is_of_node_or_service(), |class| class == name));
        self
    }

    fn of(Survey { snapshot, diagnostics, problems: attention }: Survey) -> Self {
        let nodes = snapshot.nodes.iter().map(|node| {
            let stamp = Stamp::read(node.labels.iter());
            ObjectRow { namespace: None, name: node.name.to_string(), state: stamp.state_name(), owner: stamp.owner }
        });
        let services = snapshot.services.iter().map(|service| {
            let state = service.state_name(|| snapshot.decide(service, &snapshot.classes));
            let owner = service.stamp.as_ref().map(|stamp| stamp.owner.clone());
            ObjectRow { namespace: Some(service.namespace.to_string()), name: service.name.to_string(), state, owner }
        });
        let (nodes, services): (Vec<_>, Vec<_>) = (nodes.collect(), services.collect());
        let classes = snapshot.class_objects.iter().map(|class| {
            let (name, kind) = (class.name_any(), class.spec.controller.kind);
            let owned = |rows: &[ObjectRow]| {
                rows.iter().filter(|row| row.owner.as_ref().is_some_and(|owner| owner.as_str() == name)).count()
            };
            // The conditions are out of date while no controller runs, so these two come from the heartbeat itself.
            let lease = name.parse().ok().and_then(|name| diagnostics.lease(&keys::heartbeat_lease(&name)));
            let heartbeat = (kind == ControllerType::Scoped).then(|| lease.map(Heartbeat::read).unwrap_or_default());
            let now = jiff::Timestamp::now();
            ClassRow {
                kind,
                ready: class.is(ConditionType::Ready),
                connected: heartbeat.as_ref().map(|it| it.fresh(now).is_some()),
                nodes: owned(&nodes),
                services: owned(&services),
                serving: heartbeat.filter(|it| !it.has_unnamed_process(now)).map(|it| it.serving(now).is_some()),
                paused: class.annotations().contains_key(keys::PAUSED),
                terminating: class.metadata.deletion_timestamp.is_some(),
                name,
            }
        });
        Self { classes: classes.collect(), nodes, services, attention }
    }

    fn text(&self, all: bool) -> String {
        let yes_no = |flag: Option<bool>| flag.map_or("-", |flag| if flag { "yes" } else { "no" }).to_owned();
        let rows = self.classes.iter().map(|row| {
            let (kind, nodes, services) = (format!("{:?}", row.kind), row.nodes.to_string(), row.services.to_string());
            let state =
                list([row.paused.then_some("Paused"), row.terminating.then_some("Terminating")].into_iter().flatten());
            [
                row.name.clone(),
                kind,
                yes_no(Some(row.ready)),
                yes_no(row.connected),
                nodes,
                services,
                yes_no(row.serving),
                state,
            ]
        });
        let mut text = match self.classes.len() {
            0 => "There are no CloudClasses. Run `metes init` to see which ones this cluster needs.\n".to_owned(),
            _ => table(["CLASS", "TYPE", "READY", "CONNECTED", "NODES", "SERVICES", "SERVING", "NOTE"], rows),
        };
        text.push('\n');
        for (heading, plural, rows) in [("NODE", "Nodes", &self.nodes), ("SERVICE", "Services", &self.services)] {
            if all && !rows.is_empty() {
                text += &(table([heading, "STATE", "OWNER"], rows.iter().map(ObjectRow::cells)) + "\n");
            } else {
                text += &format!("{plural}: {}\n", summary(rows));
            }
        }
        let heading = if self.attention.is_empty() { "" } else { "\nNeeds attention:\n" };
        format!("{}\n{heading}{}", text.trim_end(), findings::text(&self.attention, all))
    }
}

impl ObjectRow {
    fn cells(&self) -> [String; 3] {
        let name =
            self.namespace.as_ref().map_or_else(|| self.name.clone(), |namespace| format!("{namespace}/{}", self.name));
        [name, self.state.into(), self.owner.as_ref().map_or("-".into(), ToString::to_string)]
    }
}

fn summary(rows: &[ObjectRow]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter().for_each(|row| *counts.entry(row.state).or_default() += 1);
    if counts.is_empty() { "none".into() } else { list(counts.iter().map(|(state, count)| format!("{count} {state}"))) }
}
