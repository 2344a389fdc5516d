//! `metes try`.

mod abandon;
mod end;
mod forecast;
mod joiners;
mod loan;
mod selector;

use std::{collections::BTreeSet, ffi::OsStr, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::{Api, ResourceExt};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::Slim;
use metes_policy::{Classes, node::Node, service::Service};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    cluster::{
        connect::{Cluster, Connection, find_class},
        heartbeat,
        loan::give_back,
        snapshot::list,
    },
    install::{self, Purpose, preflight, service_account},
    launch::command_line::CommandLine,
    report::confirm::confirm,
    supervise::{
        child_process::{ChildProcess, check_program},
        controller::Embedded,
        session::{Session, exit_code, killed_by},
        signals::Signals,
    },
};

/// The highest that a class can have, so that a new Node that `--nodes` matches goes to the trial.
const PRIORITY: i32 = 1_000_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name for the trial's class. The CCM serves the Services with loadBalancerClass: metes.dev/NAME
    #[arg(long, value_name = "NAME")]
    name: ClassName,
    /// Also lend it the Nodes with these labels, and those that join with them, to test its node controllers
    #[arg(long, value_name = "SELECTOR", conflicts_with = "cleanup")]
    nodes: Option<String>,
    /// Show the CCM only this class's Nodes as backends, and not every Node
    #[arg(long, value_name = "CLASS", conflicts_with = "cleanup")]
    beside: Option<ClassName>,
    /// Do not ask before --nodes leaves a class with no Nodes, or its load balancers with no backends
    #[arg(short, long)]
    yes: bool,
    /// Run this shell command once the CCM has started, then clean up and exit with its code
    #[arg(long, value_name = "COMMAND", conflicts_with = "cleanup")]
    exec: Option<String>,
    /// Finish a trial that was killed. Give its CCM again if it has left load balancers
    #[arg(long)]
    cleanup: bool,
    /// A further ClusterRole for the CCM, such as its vendor's. Can be repeated
    #[arg(long = "cluster-role", value_name = "NAME")]
    cluster_roles: Vec<String>,
    /// How long to wait for each step of the start and of the cleanup
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = metes_client::duration)]
    timeout: Duration,
    /// The CCM under test, and its flags
    #[arg(last = true, required_unless_present = "cleanup", value_name = "CCM ARGS")]
    command: Vec<String>,
}

struct Trial<'a> {
    args: &'a Args,
    connection: &'a Connection,
    cluster: &'a Cluster,
    class: CloudClass,
    to_lend: Vec<Slim<Node>>,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<ExitCode> {
    if !args.command.is_empty() {
        check_program(&args.command)?;
    }
    ensure!(
        args.exec.is_none() || connection.is_whole_kubeconfig(),
        "the suite would not get --context, --cluster, --user or --server, and could reach another cluster; set KUBECONFIG to a file for this one"
    );
    let cluster = connection.open().await?;
    preflight::check(&cluster, &[preflight::INSTALL, preflight::HOST]).await?;
    let classes = cluster.classes_if_installed().await?;
    Embedded::check(&cluster, &classes)?;
    if args.cleanup && find_class(&classes, &args.name).is_err() && give_back(&cluster, &args.name).await? > 0 {
        return Ok(ExitCode::SUCCESS);
    }
    // Until signals are caught, Ctrl-C at a question simply ends the command.
    let plan = if args.cleanup { None } else { Some(plan(&args, &cluster, &classes).await?) };
    let mut signals = Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP])?;
    let (class, to_lend) = match plan {
        Some(Plan { class, to_lend }) => (begin(&args.name, &cluster, class).await?, to_lend),
        None => (resume(&args, &cluster, &classes).await?, Vec::new()),
    };

    let name = &args.name;
    let controller = Embedded::start(&cluster);
    let trial = Trial { args: &args, connection, cluster: &cluster, class, to_lend };
    let mut session = None;
    let outcome = tokio::select! {
        outcome = trial.run(&mut session) => outcome,
        never = abandon::keep_running(&cluster, &trial.class), if !args.cleanup => match never {},
        // Ctrl-C is how a trial with no suite is meant to end.
        signal = signals.next() => Ok(if args.exec.is_some() { killed_by(signal.as_raw()) } else { ExitCode::SUCCESS }),
    };

    tracing::info!("cleaning up; a further Ctrl-C abandons that");
    let finished = tokio::select! {
        finished = end::finish(&cluster, name, session, args.timeout) => finished,
        _ = signals.next() => Err(anyhow!("it was interrupted")),
    };
    controller.stop().await;
    if let Err(error) = finished {
        abandon::mark(&cluster, &trial.class, keys::ABANDONED).await;
        let cause = outcome.err().map(|cause| format!("{cause:#}; then ")).unwrap_or_default();
        bail!("{cause}the cleanup did not end: {error:#}. Finish it: metes try --name {name} --cleanup -- CCM ARGS");
    }
    let uninstalled = install::remove_after_trials(&cluster).await?;
    tracing::info!("the trial {name} has been removed{}", if uninstalled { ", and metes with it" } else { "" });
    outcome
}

/// What a new trial will create and borrow.
struct Plan {
    class: Value,
    to_lend: Vec<Slim<Node>>,
}

fn taken(name: &ClassName) -> anyhow::Error {
    anyhow!(
        "the name {name} is taken; choose another, or if that trial was killed run: metes try --name {name} --cleanup"
    )
}

/// Checks all that can be checked without a change.
async fn plan(args: &Args, cluster: &Cluster, classes: &[CloudClass]) -> Result<Plan> {
    let name = &args.name;
    if let Ok(class) = find_class(classes, name) {
        ensure!(
            class.labels().contains_key(keys::TRIAL),
            "the name {name} is taken by a lasting class; choose another"
        );
        return Err(taken(name));
    }
    if let Some(beside) = &args.beside {
        find_class(classes, beside).context("--beside")?;
    }
    let observed = args.beside.as_ref().map_or("*", ClassName::as_str);
    let mut class = json!({
        "metadata": {"name": name, "labels": {keys::TRIAL: keys::RUNNING}},
        "spec": {
            "controller": {"identities": [service_account::identity(name)]},
            "nodes": {"discovery": "Disabled", "observe": {"classes": [observed]}},
        },
    });
    let Some(text) = &args.nodes else { return Ok(Plan { class, to_lend: Vec::new() }) };
    class["spec"]["nodes"]["match"] = json!([{"labelSelector": selector::parse(text).context("--nodes")?}]);
    class["spec"]["priority"] = PRIORITY.into();
    let to_lend = loan::choose(cluster, text, &Classes::new(classes, None)).await?;
    let trial: CloudClass = serde_json::from_value(class.clone())?;
    approve_loan(args, cluster, &Classes::new(classes.iter().chain([&trial]), None), &to_lend).await?;
    Ok(Plan { class, to_lend })
}

/// Shows what the trial would borrow, and asks before that empties a class or its load balancers.
async fn approve_loan(args: &Args, cluster: &Cluster, classes: &Classes, to_lend: &[Slim<Node>]) -> Result<()> {
    if to_lend.is_empty() {
        tracing::info!("--nodes matches no Node yet, so the trial gets only the Nodes that join with those labels");
        return Ok(());
    }
    let nodes = list::<Node>(Api::all(cluster.client.clone()), None).await?;
    let services = list::<Service>(Api::all(cluster.client.clone()), None).await?;
    let nodes: Vec<_> = nodes.into_iter().map(|node| node.facts).collect();
    let services: Vec<_> = services.into_iter().map(|service| service.facts).collect();
    let lent: BTreeSet<_> = to_lend.iter().map(|node| &node.facts.name).collect();
    let forecast = forecast::forecast(&args.name, classes, &nodes, &services, |node| lent.contains(&node.name));
    for borrowed in &forecast.borrowed {
        tracing::info!("{borrowed}");
    }
    for harm in &forecast.harms {
        tracing::warn!("{harm}. To avoid that, narrow --nodes");
    }
    ensure!(
        forecast.harms.is_empty() || args.yes || confirm("Borrow these Nodes all the same?")?,
        "nothing was changed. Narrow --nodes, or pass --yes to borrow those Nodes"
    );
    Ok(())
}

/// Installs what is missing, and makes the class.
async fn begin(name: &ClassName, cluster: &Cluster, class: Value) -> Result<CloudClass> {
    install::install(cluster, Purpose::Trial).await?;
    service_account::create_class(cluster, name, class).await?.ok_or_else(|| taken(name))
}

/// Takes over the class of a trial that was killed.
async fn resume(args: &Args, cluster: &Cluster, classes: &[CloudClass]) -> Result<CloudClass> {
    let name = &args.name;
    let class = find_class(classes, name).ok().filter(|class| class.labels().contains_key(keys::TRIAL));
    let class =
        class.with_context(|| format!("there is no trial {name}; see: kubectl get cloudclasses -l {}", keys::TRIAL))?;
    ensure!(
        abandon::is_abandoned(class) || !heartbeat::is_served(cluster, name).await?,
        "the trial {name} is still running; end that `metes try` with Ctrl-C, and it cleans up by itself"
    );
    let left = end::load_balancers(cluster, name).await?;
    ensure!(
        left.is_empty() || !args.command.is_empty(),
        "nothing was changed: only its CCM can delete the load balancers of {}. Run: metes try --name {name} --cleanup -- CCM ARGS",
        metes_policy::list(left)
    );
    Ok(class.clone())
}

impl Trial<'_> {
    /// Returns when the trial should end. `session` outlives that, since the CCM is needed to clean up.
    async fn run(&self, session: &mut Option<Session>) -> Result<ExitCode> {
        let Args { name, timeout, .. } = self.args;
        if self.args.command.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        service_account::grant(self.cluster, name, &self.class, &self.args.cluster_roles).await?;
        let starting = Session::start(
            self.cluster.acting_as(service_account::identity(name))?,
            name,
            CommandLine::given(self.args.command.clone()),
            None,
        );
        let started = tokio::time::timeout(*timeout, starting)
            .await
            .with_context(|| format!("class {name} did not become Ready"))?;
        let session = session.insert(started?);
        if self.args.cleanup {
            return Ok(ExitCode::SUCCESS);
        }
        loan::lend(self.cluster, &self.to_lend, name, *timeout).await?;

        let watched = tokio::time::timeout(*timeout, session.gateway.until_watched());
        let testing = async {
            watched.await.context("the CCM did not begin to watch Services")?;
            tracing::info!(
                "ready: the CCM serves Services with loadBalancerClass: {}{name}",
                keys::LOAD_BALANCER_CLASS_PREFIX
            );
            match &self.args.exec {
                Some(suite) => self.run_suite(suite).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            code = testing => code,
            status = session.wait() => bail!("the CCM ended before the trial did ({})", status?),
        }
    }

    async fn run_suite(&self, suite: &str) -> Result<ExitCode> {
        let class = format!("{}{}", keys::LOAD_BALANCER_CLASS_PREFIX, self.args.name);
        let mut environment = vec![("METES_LOAD_BALANCER_CLASS", OsStr::new(&class))];
        environment.extend(self.connection.kubeconfig.as_ref().map(|path| ("KUBECONFIG", path.as_os_str())));
        let mut suite = ChildProcess::spawn(&["sh".into(), "-c".into(), suite.into()], &environment)?;
        Ok(exit_code(suite.child.wait().await?))
    }
}
