//! `metes assign`.

mod clear;
mod forecast;
mod object;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use metes_api::{ClassName, ConditionType};
use metes_client::Slim;
use object::Object;
use serde::Serialize;

use crate::{
    cluster::{Connection, Snapshot, find_class, target},
    report::{Format, confirm, print},
};

#[derive(clap::Args)]
#[command(
    override_usage = "metes assign [OPTIONS] <OBJECT>... <CLASS>\n       metes assign [OPTIONS] --from <CLASS> <CLASS>\n       metes assign [OPTIONS] --clear <OBJECT>..."
)]
pub(crate) struct Args {
    /// The objects, followed by their new CloudClass. Name them as for kubectl, such as node/NAME, `node NAME` or
    /// service/NAME, or as service/NAMESPACE/NAME. With --selector, give `nodes` or `services` instead
    // These are one list because clap allows no flag between a list and the argument after it.
    #[arg(required = true, value_name = "OBJECT")]
    words: Vec<String>,
    /// The label selector that chooses the `nodes` or `services`
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Choose the objects that this class owns. With no OBJECT, that is all its Nodes and Services
    #[arg(long, value_name = "CLASS")]
    from: Option<ClassName>,
    /// Withdraw the objects' requests for a class, and take no CLASS. An object that has an owner keeps it
    #[arg(long)]
    clear: bool,
    /// The Services' namespace [default: the kubeconfig's for a name, and all for --selector and --from]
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

#[derive(Serialize)]
struct Line {
    object: String,
    effect: String,
}

/// Prints the effects, and tells whether to bring them about.
fn show(lines: &[Line], args: &Args) -> Result<bool> {
    print(&match args.output {
        Some(format) => format.render(&lines)?,
        None => lines.iter().map(|line| format!("{}: {}\n", line.object, line.effect)).collect(),
    })?;
    if args.dry_run {
        eprintln!("Nothing was changed (--dry-run).");
    }
    Ok(!args.dry_run)
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    if args.clear {
        return clear::execute(&cluster, &object::select(&cluster, &args.words, &args).await?, &args).await;
    }
    let last = args.words.split_last().filter(|(class, _)| !class.contains('/'));
    let (name, words) = last.context("name the objects, then the class: metes assign node/NAME CLASS")?;
    let name = &name.parse()?;
    let class_objects = cluster.classes().await?;
    let connected = find_class(&class_objects, name)?.is(ConditionType::Connected);
    let objects = object::select(&cluster, words, &args).await?;
    let (snapshot, is_complete) = Snapshot::read_if_allowed(&cluster, class_objects).await?;
    if !is_complete {
        eprintln!(
            "You may not list all Nodes and Services, so metes cannot tell whether a load balancer loses its backends."
        );
    }
    let class = snapshot.classes.get(name.as_str()).context("the class has just been deleted")?;
    ensure!(
        !class.is_replaced(),
        "class {name} has been handed over, and takes no objects; run: metes explain class {name}"
    );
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
    if !show(&lines, &args)? {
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
