//! `metes try`.

mod abandon;
mod end;
mod forecast;
mod joiners;
mod loan;
mod selector;

use std::{ffi::OsStr, process::ExitCode, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, keys};
use metes_client::Slim;
use metes_policy::{Classes, node::Node};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, Connection, find_class, heartbeat, loan::give_back},
    install::{self, Mode, preflight, service_account},
    launch::CommandLine,
    supervise::{ChildProcess, Embedded, Session, Signals, check_program, exit_code, killed_by},
};

/// The highest priority that a class can have, so that the trial gets every new Node that matches `--nodes`.
const PRIORITY: i32 = 1_000_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name for the trial's class. The CCM serves the Services with loadBalancerClass: metes.dev/NAME
    #[arg(long, value_name = "NAME")]
    name: ClassName,
    /// Lend the trial the Nodes that match this label selector, including any that join later, to test the CCM's node
    /// controllers
    #[arg(long, value_name = "SELECTOR", conflicts_with = "cleanup")]
    nodes: Option<String>,
    /// Use only this class's Nodes as load balancer backends [default: every Node]
    #[arg(long, value_name = "CLASS", conflicts_with = "cleanup")]
    beside: Option<ClassName>,
    /// Do not ask before --nodes leaves a class with no Nodes, or its load balancers with no backends
    #[arg(short, long)]
    yes: bool,
    /// Run this shell command once the CCM has started, then clean up and exit with its code
    #[arg(long, value_name = "COMMAND", conflicts_with = "cleanup")]
    exec: Option<String>,
    /// Clean up after a trial that was killed. If it left load balancers, also pass its CCM's command line
    #[arg(long)]
    cleanup: bool,
    /// An additional ClusterRole to bind to the CCM, such as its vendor's. Can be repeated
    #[arg(long = "cluster-role", value_name = "NAME")]
    cluster_roles: Vec<String>,
    /// How long to wait for each step of the startup and the cleanup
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
        args.exec.is_none() || connection.uses_only_kubeconfig(),
        "the --exec command would not inherit --context, --cluster, --user or --server, so it could reach another \
         cluster; instead, set KUBECONFIG to a file that selects this cluster"
    );
    let cluster = connection.open().await?;
    preflight::check(&cluster, &[preflight::INSTALL, preflight::HOST]).await?;
    let classes = cluster.classes_if_installed().await?;
    Embedded::check(&cluster, &classes)?;
    if args.cleanup && find_class(&classes, &args.name).is_err() && give_back(&cluster, &args.name).await? > 0 {
        return Ok(ExitCode::SUCCESS);
    }
    // Signals are caught only afterwards, so that Ctrl-C at the confirmation prompt exits at once.
    let plan = if args.cleanup { None } else { Some(plan(&args, &cluster, &classes).await?) };
    let mut signals = Signals::catch(&[Signal::INT, Signal::TERM, Signal::HUP])?;
    let (class, to_lend) = match plan {
        Some((class, to_lend)) => {
            install::install(&cluster, Mode::Trial).await?;
            let created = service_account::create_class(&cluster, &args.name, class).await?;
            (created.ok_or_else(|| name_taken(&args.name))?, to_lend)
        }
        None => (resume(&args, &cluster, &classes).await?, Vec::new()),
    };

    let name = &args.name;
    let controller = Embedded::start(&cluster);
    let trial = Trial { args: &args, connection, cluster: &cluster, class, to_lend };
    let mut session = None;
    let outcome = tokio::select! {
        outcome = trial.run(&mut session) => outcome,
        never = abandon::keep_running(&cluster, &trial.class), if !args.cleanup => match never {},
        // Without --exec, Ctrl-C is the normal way to end a trial.
        signal = signals.next() => Ok(if args.exec.is_some() { killed_by(signal.as_raw()) } else { ExitCode::SUCCESS }),
    };

    tracing::info!("cleaning up; press Ctrl-C again to abandon the cleanup");
    let finished = tokio::select! {
        finished = end::finish(&cluster, name, session, args.timeout) => finished,
        _ = signals.next() => Err(anyhow!("interrupted by a signal")),
    };
    controller.stop().await;
    if let Err(error) = finished {
        abandon::mark(&cluster, &trial.class, keys::ABANDONED).await;
        let cause = outcome.err().map(|cause| format!("{cause:#}; then ")).unwrap_or_default();
        bail!("{cause}the cleanup failed: {error:#}. To retry, run: metes try --name {name} --cleanup -- CCM ARGS");
    }
    let uninstalled = install::remove_after_trials(&cluster).await?;
    tracing::info!("the trial {name} has been removed{}", if uninstalled { ", and so has metes" } else { "" });
    outcome
}

fn name_taken(name: &ClassName) -> anyhow::Error {
    anyhow!("trial {name} exists; choose another name, or if it was killed, run: metes try --name {name} --cleanup")
}

/// Runs every check that needs no change to the cluster. Returns the class to create and the Nodes to borrow.
async fn plan(args: &Args, cluster: &Cluster, classes: &[CloudClass]) -> Result<(Value, Vec<Slim<Node>>)> {
    let name = &args.name;
    if let Ok(class) = find_class(classes, name) {
        ensure!(
            class.labels().contains_key(keys::TRIAL),
            "a permanent class named {name} already exists; choose another name"
        );
        return Err(name_taken(name));
    }
    if let Some(beside) = &args.beside {
        find_class(classes, beside).context("--beside")?;
    }
    let observed = args.beside.as_ref().map_or("*", ClassName::as_str);
    let annotations =
        json!({keys::TRIAL_PROVIDER: CommandLine::given(args.command.clone()).provider().unwrap_or_default()});
    let mut class = json!({
        "metadata": {"name": name, "labels": {keys::TRIAL: keys::RUNNING}, "annotations": annotations},
        "spec": {
            "controller": {"identities": [service_account::identity(name)]},
            "nodes": {"discovery": "Disabled", "observe": {"classes": [observed]}},
        },
    });
    let Some(text) = &args.nodes else { return Ok((class, Vec::new())) };
    class["spec"]["nodes"]["match"] = json!([{"labelSelector": selector::parse(text).context("--nodes")?}]);
    class["spec"]["priority"] = PRIORITY.into();
    let to_lend = loan::choose(cluster, text, &Classes::new(classes, None)).await?;
    let trial: CloudClass = serde_json::from_value(class.clone())?;
    forecast::approve(args, cluster, &Classes::new(classes.iter().chain([&trial]), None), &to_lend).await?;
    Ok((class, to_lend))
}

/// Takes over the class of a trial that was killed.
async fn resume(args: &Args, cluster: &Cluster, classes: &[CloudClass]) -> Result<CloudClass> {
    let name = &args.name;
    let class = find_class(classes, name).ok().filter(|class| class.labels().contains_key(keys::TRIAL));
    let class =
        class.with_context(|| format!("there is no trial {name}; see: kubectl get cloudclasses -l {}", keys::TRIAL))?;
    ensure!(
        abandon::is_abandoned(class) || !heartbeat::is_served(cluster, name).await?,
        "the trial {name} is still running; stop its `metes try` with Ctrl-C, which also cleans up"
    );
    let left = end::load_balancers(cluster, name).await?;
    ensure!(
        left.is_empty() || !args.command.is_empty(),
        "nothing was changed, because only the trial's CCM can delete the load balancers of {}. Run: metes try --name \
         {name} --cleanup -- CCM ARGS",
        metes_policy::list(left)
    );
    // Another cloud's CCM would find no load balancer to delete, and would report the cleanup as done.
    let given = CommandLine::given(args.command.clone());
    if let (Some(given), Some(first)) = (given.provider(), class.annotations().get(keys::TRIAL_PROVIDER)) {
        ensure!(
            first.is_empty() || given == first,
            "the trial {name} ran with --cloud-provider={first}; clean up with that CCM"
        );
    }
    Ok(class.clone())
}

impl Trial<'_> {
    /// Returns when the trial should end. The caller keeps `session`, because the cleanup needs the CCM.
    async fn run(&self, session: &mut Option<Session>) -> Result<ExitCode> {
        let Args { name, timeout, .. } = self.args;
        if self.args.command.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        service_account::grant(self.cluster, &self.class, &self.args.cluster_roles).await?;
        let as_ccm = self.cluster.acting_as(service_account::identity(name), None)?;
        let starting = Session::start(as_ccm, name, CommandLine::given(self.args.command.clone()), None);
        let started = tokio::time::timeout(*timeout, starting).await;
        let session = session.insert(started.with_context(|| format!("class {name} did not become Ready"))??);
        let class = format!("{}{name}", keys::LOAD_BALANCER_CLASS_PREFIX);
        if self.args.cleanup {
            return Ok(ExitCode::SUCCESS);
        }
        loan::lend(self.cluster, &self.to_lend, name, *timeout).await?;

        let watched = tokio::time::timeout(*timeout, session.gateway.until_watched());
        let testing = async {
            watched.await.context("the CCM did not begin to watch Services")?;
            tracing::info!("ready: the CCM serves Services with loadBalancerClass: {class}");
            match &self.args.exec {
                Some(suite) => self.run_suite(suite, &class).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            code = testing => code,
            status = session.wait() => bail!("the CCM exited before the trial ended ({})", status?),
        }
    }

    async fn run_suite(&self, suite: &str, class: &str) -> Result<ExitCode> {
        let mut environment = vec![("METES_LOAD_BALANCER_CLASS", OsStr::new(class))];
        environment.extend(self.connection.kubeconfig.as_ref().map(|path| ("KUBECONFIG", path.as_os_str())));
        let mut suite = ChildProcess::spawn(&["sh".into(), "-c".into(), suite.into()], &environment, None)?;
        Ok(exit_code(suite.child.wait().await?))
    }
}
