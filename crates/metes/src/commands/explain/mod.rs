//! `metes explain`.

mod class;
mod node;
mod object;
mod obstacles;
mod service;

use std::fmt::Display;

use anyhow::{Result, bail};
use metes_client::Slim;
use metes_policy::{node::Node, service::Service};

use crate::{
    cluster::{
        Cluster, Connection, Snapshot, find_class, send,
        target::{self, Target},
    },
    findings::{Patience, Survey},
    report::{Format, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A Node, a Service or a class, named as for kubectl: node/NAME, `node NAME`, service/NAME, class/NAME. A Service
    /// can also be service/NAMESPACE/NAME
    #[arg(value_name = "OBJECT", required = true, num_args = 1..=2)]
    words: Vec<String>,
    /// The Service's namespace [default: the kubeconfig's]
    #[arg(short, long, value_parser = target::name)]
    namespace: Option<String>,
    #[command(flatten)]
    patience: Patience,
    /// Print the explanation in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

fn section(heading: &str, lines: impl IntoIterator<Item = impl Display>) -> String {
    let lines: String = lines.into_iter().map(|line| format!("  {line}\n")).collect();
    if lines.is_empty() { lines } else { format!("\n{heading}:\n{lines}") }
}

fn pairs(heading: &str, entries: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    section(heading, entries.into_iter().map(|(key, value)| format!("{key}: {value}")))
}

/// Surveys as much of the cluster as the user may read. `service` is included even if the user may list no Services.
async fn survey(cluster: &Cluster, service: Option<&Service>, patience: Patience) -> Result<Survey> {
    let classes = cluster.classes().await?;
    let snapshot = async {
        let (mut snapshot, is_complete) = Snapshot::read_if_allowed(cluster, classes.clone()).await?;
        snapshot.services.extend(service.filter(|_| !is_complete).cloned());
        Ok((snapshot, is_complete))
    };
    Survey::with(cluster, &classes, snapshot, patience).await
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let (cluster, patience) = (connection.open().await?, args.patience);
    let namespace = args.namespace.as_deref().unwrap_or(&cluster.config.default_namespace);
    let explanation = match &target::parse(&args.words, namespace, false)?[..] {
        [Target::Node(name)] => {
            let node = send(cluster.all::<Slim<Node>>().get(name)).await?;
            node::explain(&cluster, &node, &survey(&cluster, None, patience).await?, patience).await
        }
        [Target::Service { namespace, name }] => {
            let service = send(cluster.namespaced::<Slim<Service>>(namespace).get(name)).await?;
            service::explain(&cluster, &service, &survey(&cluster, Some(&service.facts), patience).await?).await
        }
        [Target::Class(name)] => {
            let survey = survey(&cluster, None, patience).await?;
            let class = class::explain(name, find_class(&survey.snapshot.class_objects, name)?, &survey);
            return print(&args.output.map_or_else(|| Ok(class.text()), |format| format.render(&class))?);
        }
        _ => bail!("name one object: node/NAME, service/NAMESPACE/NAME or class/NAME"),
    };
    print(&args.output.map_or_else(|| Ok(explanation.text()), |format| format.render(&explanation))?)
}
