//! The `metes` command.

mod assign;
mod attention;
mod attest;
mod background;
mod ccm;
mod confirm;
mod connect;
mod controller;
mod doctor;
mod explain;
mod gateway;
mod init;
mod inject;
mod input;
mod install;
mod output;
mod plan;
mod protect;
#[cfg(test)]
mod reference;
mod run;
mod setup;
mod signals;
mod snapshot;
mod status;
mod takeover;
mod trial;
mod uninstall;
mod vendors;
mod wait;
mod workload;
mod writers;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::connect::Connection;

/// Lets any number of cloud controller managers (CCMs) share one Kubernetes cluster.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log more, such as each request to a gateway
    #[arg(short, long, global = true)]
    verbose: bool,
    /// How to write the log
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: output::LogFormat,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Install or upgrade metes
    Install(install::Args),
    /// Remove metes, with every stamp, finalizer and policy
    Uninstall(uninstall::Args),
    /// Propose the classes that keep everything with its present owner
    Init(init::Args),
    /// Show what a file of classes would change. Exits with 0 if nothing, 1 if something, and 2 on an error
    Plan(plan::Args),
    /// Rewrite a vendor's manifest to run its CCM behind a gateway
    Inject(inject::Args),
    /// Run the controller, which stamps each object with its owner and keeps the guard
    Controller(controller::Args),
    /// Run a CCM behind a gateway, so that it sees only what is its own
    Run(run::Args),
    /// Run a gateway alone, as a CCM's sidecar
    Gateway(gateway::Args),
    /// Run the built-in CCM, for machines that no cloud knows
    Ccm(Box<ccm::Args>),
    /// Run a CCM under test beside the production one, and clean up after it
    Try(trial::Args),
    /// Limit one CCM to deleting Nodes with its own providerIDs, with one admission policy and nothing else
    Protect(protect::Args),
    /// Show the classes, what they own, and what needs attention
    Status(status::Args),
    /// Show why a Node or a Service has the owner that it has
    Explain(explain::Args),
    /// Look for trouble, and fail if there is any
    Doctor(doctor::Args),
    /// Prove where this machine comes from, by attaching evidence to its Node
    Attest(attest::Args),
    /// Print a completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Give Nodes or Services to a class
    Assign(assign::Args),
    #[command(hide = true, subcommand)]
    Tether(run::Tether),
    #[command(hide = true)]
    Abandon(trial::abandon::Args),
}

fn main() -> ExitCode {
    let is_plugin = std::env::args_os().next().is_some_and(|name| name.to_string_lossy().ends_with("kubectl-metes"));
    let matches = Cli::command().bin_name(if is_plugin { "kubectl metes" } else { "metes" }).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    execute(cli).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(Cli { command, verbose, log_format, connection }: Cli) -> anyhow::Result<ExitCode> {
    output::start_logging(verbose, log_format);
    // One thread is enough for every part, and keeps a sidecar small.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::Install(args) => install::execute(args, &connection).await?,
            Command::Uninstall(args) => uninstall::execute(args, &connection).await?,
            Command::Init(args) => init::execute(args, &connection).await?,
            Command::Plan(args) => return Ok(plan::execute(args, &connection).await),
            Command::Inject(args) => inject::execute(args)?,
            Command::Explain(args) => explain::execute(args, &connection).await?,
            Command::Doctor(args) => return doctor::execute(args, &connection).await,
            Command::Attest(args) => attest::execute(args, &connection).await?,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "metes", &mut script);
                output::print(&String::from_utf8_lossy(&script))?;
            }
            Command::Controller(args) => controller::execute(args, &connection).await?,
            Command::Gateway(args) => gateway::execute(args, &connection).await?,
            Command::Ccm(args) => ccm::execute(*args, &connection).await?,
            Command::Status(args) => status::execute(args, &connection).await?,
            Command::Assign(args) => assign::execute(args, &connection).await?,
            Command::Run(args) => return run::execute(args, connection).await,
            Command::Try(args) => return trial::execute(args, &connection).await,
            Command::Protect(args) => protect::execute(args, &connection).await?,
            Command::Abandon(args) => trial::abandon::execute(args, &connection).await?,
            Command::Tether(tether) => tether.execute()?,
        }
        Ok(ExitCode::SUCCESS)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_commands_flags_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
