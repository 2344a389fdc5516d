//! `metes run`.

mod hybrid;

use std::{path::Path, process::ExitCode};

use anyhow::{Context, Result};
use clap::ArgAction;
use metes_api::ClassName;
use rustix::process::Signal;

use crate::{
    cluster::Connection,
    install::service_account,
    launch::CommandLine,
    supervise::{Embedded, Session, Signals, check_program, exit_code, killed_by},
};

const FORWARDED: [Signal; 6] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The CCM's CloudClass [default with --hybrid-cloud: its --cloud-provider]
    #[arg(long, value_name = "CLASS", required_unless_present = "hybrid_cloud")]
    class: Option<ClassName>,
    /// Set everything up without YAML: install metes, create a permanent class and ServiceAccount, and run a controller
    /// if none is running. Needs a cluster administrator's credentials
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    hybrid_cloud: Option<bool>,
    /// Where to serve the gateway's /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, value_name = "IP:PORT")]
    health_address: Option<std::net::SocketAddr>,
    /// The CCM's command line. If metes has no --kubeconfig of its own, it uses the CCM's
    #[arg(last = true, required = true, value_name = "CCM ARGS")]
    command: Vec<String>,
    #[command(flatten)]
    hybrid: hybrid::Args,
}

pub(crate) async fn execute(args: Args, mut connection: Connection) -> Result<ExitCode> {
    check_program(&args.command)?;
    let command = CommandLine::given(args.command);
    // Use the CCM's own connection flags, so that any working command line works after `metes run --class C --`.
    if connection.kubeconfig.is_none() {
        connection.kubeconfig = command.get("kubeconfig").map(Path::new).filter(|path| path.exists()).map(Into::into);
        connection.server = connection.server.or(command.get("master").filter(|url| !url.is_empty()).map(Into::into));
    }
    let cluster = connection.open().await?;
    let (class, cluster, controller) = if args.hybrid_cloud == Some(true) {
        let class = hybrid::prepare(&cluster, &args.hybrid, args.class, &command).await?;
        let controller = Embedded::start(&cluster);
        (class.clone(), cluster.acting_as(service_account::identity(&class), None)?, Some(controller))
    } else {
        (args.class.context("name the CCM's class with --class, or use --hybrid-cloud")?, cluster, None)
    };

    let mut signals = Signals::catch(&FORWARDED)?;
    let health = crate::supervise::gateway::listen(args.health_address).await?;
    let outcome = async {
        let mut session = tokio::select! {
            session = Session::start(cluster, &class, command, health) => session?,
            signal = signals.next() => return Ok(killed_by(signal.as_raw())),
        };
        let status = loop {
            tokio::select! {
                signal = signals.next() => session.signal(signal),
                status = session.wait() => break status,
            }
        };
        session.end().await;
        status.map(exit_code)
    };
    let outcome = outcome.await;
    if let Some(controller) = controller {
        controller.stop().await;
    }
    outcome
}
