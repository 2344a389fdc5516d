//! `metes assign`.

mod forecast;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::api::Patch;
use metes_api::{ClassName, ConditionType, keys};
use metes_client::{Slim, as_manager};
use metes_policy::{
    node::{self, Node},
    service::{Role, Service},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    cluster::{
        Cluster, Connection, Snapshot,
        assign::{MANAGER, request},
        find_class, list, send,
        target::{self, Target},
    },
    report::{Format, confirm, print},
};

#[derive(clap::Args)]
#[command(override_usage = "metes assign [OPTIONS] <OBJECT>... <CLASS>")]
pub(crate) struct Args {
    /// The objects, followed by their new CloudClass. An object is node/NAME or service/NAMESPACE/NAME. With
    /// --selector, give `nodes` or `services` instead
    // These are one list because clap allows no flag between a list and the argument after it.
    #[arg(required = true, value_name = "OBJECT")]
    words: Vec<String>,
    /// The label selector that chooses the `nodes` or `services`
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// The namespace in which to look for `services` [default: all]
    #[arg(short, long, value_parser = target::name)]
    namespace: Option<String>,
    /// Print what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before a load balancer is deleted or loses its last backend. metes asks only on a terminal
    #[arg(short, long)]
    yes: bool,
    /// How long to wait until the objects have their new owner. 0s does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = metes_client::duration)]
    timeout: Duration,
    /// Print the effect on each object in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

enum Object {
    Node(Slim<Node>),
    Service(Slim<Service>),
}

#[derive(Serialize)]
struct Line {
    object: String,
    effect: String,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let (targets, name) = target::parse(&args.words)?;
    let by_selector = targets.iter().any(|target| matches!(target, Target::Nodes | Target::Services));
    ensure!(by_selector == args.selector.is_some(), "use --selector together with `nodes` or `services`");
    let cluster = connection.open().await?;
    let name = &name;
    let class_objects = cluster.classes().await?;
    let connected = find_class(&class_objects, name)?.is(ConditionType::Connected);

    let mut objects = Vec::new();
    for target in &targets {
        objects.extend(read(&cluster, target, &args).await?);
    }
    ensure!(!objects.is_empty(), "no Node or LoadBalancer Service matches the selector");
    let (snapshot, is_complete) = Snapshot::read_if_allowed(&cluster, class_objects).await?;
    if !is_complete {
        eprintln!(
            "You may not list all Nodes and Services, so metes cannot tell whether a load balancer loses its backends."
        );
    }
    let class = snapshot.classes.get(name.as_str()).context("the class has just been deleted")?;
    let moved =
        objects.iter().filter_map(|it| if let Object::Node(node) = it { Some(&*node.facts.name) } else { None });
    let with_backends = forecast::with_backends(&moved.collect(), name, &snapshot);
    let (mut lines, mut refusals, mut stops_traffic) = (Vec::new(), Vec::new(), false);
    for object in &objects {
        let forecast = match object {
            Object::Node(node) => forecast::for_node(&node.facts, class, &snapshot, &with_backends),
            Object::Service(Slim { facts, .. }) => {
                forecast::for_service(facts, class, &snapshot, is_complete.then_some(&with_backends))
            }
        };
        match forecast {
            Ok(effect) => {
                stops_traffic |= effect.stops_traffic;
                lines.push(Line { object: object.label(), effect: effect.text });
            }
            Err(why) => refusals.push(format!("\n  {}: {why}", object.label())),
        }
    }
    ensure!(refusals.is_empty(), "nothing was changed, because {name} cannot own these objects:{}", refusals.concat());
    print(&match args.output {
        Some(format) => format.render(&lines)?,
        None => lines.iter().map(|line| format!("{}: {}\n", line.object, line.effect)).collect(),
    })?;
    if args.dry_run {
        eprintln!("Nothing was changed (--dry-run).");
        return Ok(());
    }
    ensure!(!stops_traffic || args.yes || confirm("This stops traffic. Continue?")?, "nothing was changed");

    for object in &objects {
        object.request(&cluster, name, &snapshot).await.with_context(|| format!("cannot label {}", object.label()))?;
    }
    if !args.timeout.is_zero() {
        let began = Instant::now();
        for object in &objects {
            while let Some(step) = object.pending_step(&cluster, name, connected).await? {
                ensure!(
                    began.elapsed() < args.timeout,
                    "{} is still waiting for {step}; the assignment remains in effect, see `metes status`",
                    object.label()
                );
                tokio::time::sleep(metes_client::backoff(0)).await;
            }
        }
        eprintln!("Done: {} assigned to {name}.", objects.len());
    }
    Ok(())
}

async fn read(cluster: &Cluster, target: &Target, args: &Args) -> Result<Vec<Object>> {
    let selector = args.selector.as_deref();
    Ok(match target {
        Target::Node(name) => vec![Object::Node(send(cluster.all().get(name)).await?)],
        Target::Service { namespace, name } => {
            vec![Object::Service(send(cluster.namespaced(namespace).get(name)).await?)]
        }
        Target::Nodes => cluster.list(selector).await?.into_iter().map(Object::Node).collect(),
        Target::Services => {
            let api = args.namespace.as_deref().map_or_else(|| cluster.all(), |name| cluster.namespaced(name));
            let services = list::<Service>(api, selector).await?;
            services.into_iter().filter(|service| service.facts.is_relevant()).map(Object::Service).collect()
        }
    })
}

impl Object {
    fn label(&self) -> String {
        match self {
            Self::Node(node) => format!("node/{}", node.facts.name),
            Self::Service(service) => service.facts.reference(),
        }
    }

    async fn request(&self, cluster: &Cluster, class: &ClassName, snapshot: &Snapshot) -> Result<()> {
        match self {
            Self::Node(node) => request::<Node>(&cluster.all(), &node.metadata, keys::REQUESTED_CLASS, class).await,
            Self::Service(Slim { facts, metadata }) => {
                let services = cluster.namespaced::<Slim<Service>>(&facts.namespace);
                let assigned = forecast::assigned(facts, class, snapshot);
                if assigned.approved.is_none() {
                    return request(&services, metadata, keys::CLASS, class).await;
                }
                // Always write the approval, because the controller may have removed it since the Service was read.
                let mut patch = Service { approved: None, ..facts.clone() }.patch_to(&assigned, jiff::Timestamp::now());
                patch["metadata"]["uid"] = json!(metadata.uid);
                send(services.patch_status(&facts.name, &as_manager(MANAGER), &Patch::Strategic(patch))).await.map(drop)
            }
        }
    }

    /// What the object is still waiting for, if anything. If the CCM is `connected`, that includes a Service's address.
    async fn pending_step(&self, cluster: &Cluster, class: &ClassName, connected: bool) -> Result<Option<String>> {
        const CONTROLLER: &str = "the controller to stamp it";
        let failed = || format!("cannot check the progress of {}", self.label());
        Ok(match self {
            Self::Node(node) => {
                let node = send(cluster.all::<Slim<Node>>().get(&node.facts.name)).await.with_context(failed)?;
                let stamp = node::Stamp::read(node.facts.labels.iter());
                (stamp.owner.as_ref() != Some(class) || !stamp.is_settled()).then(|| CONTROLLER.into())
            }
            Self::Service(Slim { facts, .. }) => {
                let services = cluster.namespaced::<Slim<Service>>(&facts.namespace);
                // A terminating Service disappears once its new owner has cleaned it up.
                let current = send(services.get_opt(&facts.name)).await.with_context(failed)?;
                let Some(Slim { facts: now, .. }) = current else { return Ok(None) };
                match (now.role(class), &now.stamp) {
                    (Role::Owned, _) if connected && now.is_load_balancer && !now.has_address => {
                        Some(format!("class {class} to create its load balancer"))
                    }
                    (Role::Owned | Role::Plain, _) => None,
                    (_, Some(stamp)) if stamp.is_releasing() => {
                        Some(format!("class {} to delete its load balancer", stamp.owner))
                    }
                    _ => Some(CONTROLLER.into()),
                }
            }
        })
    }
}
