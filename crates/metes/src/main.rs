//! The `metes` command.

mod cluster;
mod commands;
mod findings;
mod input;
mod install;
mod launch;
#[cfg(test)]
mod reference;
mod report;
mod supervise;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser};
use metes_client::log;
use tracing::level_filters::LevelFilter;

use crate::{cluster::Connection, commands::Command};

/// Lets any number of cloud controller managers (CCMs) share one Kubernetes cluster.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log more detail, such as each request to a gateway
    #[arg(short, long, global = true)]
    verbose: bool,
    /// The log format
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
    /// A file of vendor presets, which add to the built-in ones or replace them
    #[arg(long, global = true, env = "METES_PRESETS", value_name = "FILE")]
    presets: Option<PathBuf>,
    #[command(flatten)]
    log_levels: log::Levels,
    #[command(flatten)]
    connection: Connection,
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

fn execute(Cli { command, verbose, log_format, presets, log_levels, connection }: Cli) -> anyhow::Result<ExitCode> {
    log_levels.start(log_format, verbose, LevelFilter::OFF);
    presets.as_deref().map(launch::presets::load).transpose()?;
    // One thread is enough for every command, and keeps the sidecar's memory low.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(command.execute(connection, Cli::command))
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_commands_flags_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
