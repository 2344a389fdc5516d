//! `metes assign`.

mod forecast;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::{Api, Client, api::Patch};
use metes_api::{ClassName, ConditionType, keys};
use metes_client::{Slim, timed};
use metes_policy::{
    node::{self, Node},
    service::{Role, Service},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    cluster::{
        assign::{as_manager, request},
        connect::{Connection, find_class, plain},
        snapshot::{Snapshot, list},
        target::{self, Target},
    },
    report::{
        confirm::confirm,
        output::{Format, print},
    },
};

#[derive(clap::Args)]
#[command(override_usage = "metes assign [OPTIONS] <OBJECT>... <CLASS>")]
pub(crate) struct Args {
    /// Each node/NAME or service/NAMESPACE/NAME, or nodes or services with --selector; then the CloudClass to have them
    // One list, since clap allows no flag between a list and the argument after it.
    #[arg(required = true, value_name = "OBJECT")]
    words: Vec<String>,
    /// A label selector, for `nodes` and `services`
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// The namespace, for `services` [default: all]
    #[arg(short, long, value_parser = target::name)]
    namespace: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before a load balancer is deleted or emptied. Only a terminal is ever asked
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for it to happen; 0s does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = metes_client::duration)]
    timeout: Duration,
    /// Print what happens, for a program to read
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
    ensure!(by_selector == args.selector.is_some(), "--selector goes with `nodes` or `services`, and they need it");
    let cluster = connection.open().await?;
    let (client, name) = (&cluster.client, &name);
    let class_objects = cluster.classes().await?;
    let connected = find_class(&class_objects, name)?.is(ConditionType::Connected);

    let mut objects = Vec::new();
    for target in &targets {
        objects.extend(read(client, target, &args).await?);
    }
    ensure!(!objects.is_empty(), "no Node or LoadBalancer Service matches the selector");
    let (snapshot, is_whole) = Snapshot::read_if_allowed(&cluster, class_objects).await?;
    if !is_whole {
        eprintln!(
            "You may not list all Nodes and Services, so the forecast cannot tell if a load balancer loses its backends."
        );
    }
    let class = snapshot.classes.get(name.as_str()).context("the class has gone")?;
    let moved =
        objects.iter().filter_map(|it| if let Object::Node(node) = it { Some(&*node.facts.name) } else { None });
    let with_backends = forecast::with_backends(&moved.collect(), name, &snapshot);
    let (mut lines, mut refusals, mut stops_traffic) = (Vec::new(), Vec::new(), false);
    for object in &objects {
        let forecast = match object {
            Object::Node(node) => forecast::for_node(&node.facts, class, &snapshot, &with_backends),
            Object::Service(Slim { facts, .. }) => {
                forecast::for_service(facts, class, &snapshot, is_whole.then_some(&with_backends))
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
    ensure!(refusals.is_empty(), "nothing was changed, since these cannot go to {name}:{}", refusals.concat());
    print(&match args.output {
        Some(format) => format.render(&lines)?,
        None => lines.iter().map(|line| format!("{}: {}\n", line.object, line.effect)).collect(),
    })?;
    if args.dry_run {
        eprintln!("Nothing was changed (--dry-run).");
        return Ok(());
    }
    ensure!(!stops_traffic || args.yes || confirm("This stops traffic. Go on?")?, "nothing was changed");

    for object in &objects {
        object
            .request(client, name, &snapshot)
            .await
            .map_err(plain)
            .with_context(|| format!("cannot label {}", object.label()))?;
    }
    if !args.timeout.is_zero() {
        wait(client, &objects, name, connected, args.timeout).await?;
        eprintln!("Done: {} assigned to {name}.", objects.len());
    }
    Ok(())
}

async fn read(client: &Client, target: &Target, args: &Args) -> Result<Vec<Object>> {
    let services = |namespace: Option<&str>| match namespace {
        Some(namespace) => Api::<Slim<Service>>::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let (nodes, selector) = (Api::<Slim<Node>>::all(client.clone()), args.selector.as_deref());
    Ok(match target {
        Target::Node(name) => vec![Object::Node(timed(nodes.get(name)).await.map_err(plain)?)],
        Target::Service { namespace, name } => {
            vec![Object::Service(timed(services(Some(namespace)).get(name)).await.map_err(plain)?)]
        }
        Target::Nodes => list(nodes, selector).await?.into_iter().map(Object::Node).collect(),
        Target::Services => {
            let all = list(services(args.namespace.as_deref()), selector).await?;
            all.into_iter().filter(|service| service.facts.is_relevant()).map(Object::Service).collect()
        }
    })
}

/// `connected`: the class's CCM is running, so a Service is done only once it has its address.
async fn wait(
    client: &Client,
    objects: &[Object],
    class: &ClassName,
    connected: bool,
    timeout: Duration,
) -> Result<()> {
    let began = std::time::Instant::now();
    for object in objects {
        while let Some(awaited) = object.awaited(client, class, connected).await? {
            if began.elapsed() >= timeout {
                bail!("{} still waits for {awaited}; the request stands, see `metes status`", object.label());
            }
            tokio::time::sleep(metes_client::backoff(0)).await;
        }
    }
    Ok(())
}

impl Object {
    fn label(&self) -> String {
        match self {
            Self::Node(node) => format!("node/{}", node.facts.name),
            Self::Service(service) => service.facts.reference(),
        }
    }

    async fn request(&self, client: &Client, class: &ClassName, cluster: &Snapshot) -> kube::Result<()> {
        match self {
            Self::Node(node) => {
                request(&Api::<Slim<Node>>::all(client.clone()), &node.metadata, keys::REQUESTED_CLASS, class).await
            }
            Self::Service(Slim { facts, metadata }) => {
                let services = Api::<Slim<Service>>::namespaced(client.clone(), &facts.namespace);
                let assigned = forecast::assigned(facts, class, cluster);
                if assigned.approved.is_none() {
                    return request(&services, metadata, keys::CLASS, class).await;
                }
                // The approval is written even if it was there, since the controller may have removed it meanwhile.
                let mut patch = Service { approved: None, ..facts.clone() }.patch_to(&assigned, jiff::Timestamp::now());
                patch["metadata"]["uid"] = json!(metadata.uid);
                timed(services.patch_status(&facts.name, &as_manager(), &Patch::Strategic(patch))).await.map(drop)
            }
        }
    }

    /// What has yet to happen.
    async fn awaited(&self, client: &Client, class: &ClassName, connected: bool) -> Result<Option<String>> {
        const CONTROLLER: &str = "the controller to stamp it";
        let failed = |error| anyhow!("cannot follow {}: {}", self.label(), plain(error));
        Ok(match self {
            Self::Node(node) => {
                let node = timed(Api::<Slim<Node>>::all(client.clone()).get(&node.facts.name)).await.map_err(failed)?;
                let stamp = node::Stamp::read(node.facts.labels.iter());
                (stamp.owner.as_ref() != Some(class) || !stamp.is_settled()).then(|| CONTROLLER.into())
            }
            Self::Service(Slim { facts, .. }) => {
                let services = Api::<Slim<Service>>::namespaced(client.clone(), &facts.namespace);
                // One that was waiting for an owner to clean it up is gone once that has happened.
                let Some(Slim { facts: now, .. }) = timed(services.get_opt(&facts.name)).await.map_err(failed)? else {
                    return Ok(None);
                };
                match (now.role(class), &now.stamp) {
                    (Role::Owned, _) if connected && now.is_load_balancer && !now.has_address => {
                        Some(format!("class {class} to make its load balancer"))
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
