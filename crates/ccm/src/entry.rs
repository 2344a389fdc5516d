//! The `main` function of a CCM: flags, logging and signals.

use std::{path::PathBuf, pin::pin, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser};
use futures::future::select;
use metes_client::log;
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::{Cluster, Error, Options, Provider, Result};

/// A cloud controller manager.
#[derive(Parser)]
#[command(max_term_width = 110, args_override_self = true)]
struct Cli {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The format of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: log::Format,
    #[command(flatten)]
    log_levels: log::Levels,
    #[command(flatten)]
    options: Options,
}

/// The `-v` level from which upstream logs each decision.
const VERBOSE: u8 = 4;

/// Runs the CCM whose `--cloud-provider` is `name`, with this process's command line, until SIGINT or SIGTERM.
///
/// `build` creates the provider. It is called in every replica, before leader election.
pub fn main(name: &'static str, build: impl AsyncFnOnce(Cluster) -> Result<Provider>) -> ExitCode {
    let help = "Log verbosity; 4 or higher adds debug messages";
    let shown = |flag: clap::Arg| flag.short('v').hide(false).value_name("LEVEL").help(help);
    let command = Cli::command().name(name).mut_arg("v", |flag| shown(flag).value_parser(clap::value_parser!(u8)));
    let matches = command.get_matches();
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.options.ignored.0.retain(|flag| *flag != "v");
    let verbose = matches.get_one("v").is_some_and(|level: &u8| *level >= VERBOSE);
    cli.log_levels.start(cli.logging_format, verbose, LevelFilter::INFO);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::from);
    let serve = async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let stop = async { _ = select(pin!(interrupt.recv()), pin!(terminate.recv())).await };
        let config = metes_client::credentials(cli.kubeconfig.as_deref(), &Default::default()).await?;
        crate::run(name, cli.options, config, build, stop).await
    };
    match runtime.and_then(|runtime| runtime.block_on(serve)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
