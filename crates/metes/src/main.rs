//! The `metes` command.

mod assign;
mod connect;
mod controller;
mod gateway;
mod install;
mod output;
mod protect;
mod run;
mod setup;
mod signals;
mod snapshot;
mod status;
mod trial;
mod vendors;
mod wait;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Install the CloudClass API and the roles that metes needs
    Install(install::Args),
    /// Run the controller, which stamps each object with its owner and keeps the guard
    Controller(controller::Args),
    /// Run a CCM behind a gateway, so that it sees only what is its own
    Run(run::Args),
    /// Run a gateway alone, as a CCM's sidecar
    Gateway(gateway::Args),
    /// Run a CCM under test beside the production one, and clean up after it
    Try(trial::Args),
    /// Limit one CCM to deleting Nodes with its own providerIDs, with one admission policy and nothing else
    Protect(protect::Args),
    /// Show the classes, what they own, and what needs attention
    Status(status::Args),
    /// Give Nodes or Services to a class
    Assign(assign::Args),
    #[command(hide = true, subcommand)]
    Tether(run::Tether),
    #[command(hide = true)]
    Abandon(trial::abandon::Args),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    execute(cli).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn execute(Cli { command, verbose, connection }: Cli) -> anyhow::Result<ExitCode> {
    output::start_logging(verbose);
    // One thread is enough for every part, and keeps a sidecar small.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        match command {
            Command::Install(args) => install::execute(args, &connection).await?,
            Command::Controller(args) => controller::execute(args, &connection).await?,
            Command::Gateway(args) => gateway::execute(args, &connection).await?,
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
