//! The commands. Each has its arguments and an `execute`, and none imports another.

mod assign;
mod attest;
mod ccm;
mod controller;
mod doctor;
mod explain;
mod gateway;
mod init;
mod inject;
mod install;
mod plan;
mod protect;
mod run;
mod status;
mod trial;
mod uninstall;

use std::process::ExitCode;

use crate::{cluster::connect::Connection, report::output, supervise::child_process::Helper};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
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
    Tether(Helper),
}

impl Command {
    /// `cli` builds the whole command line, for the completion script.
    pub(crate) async fn execute(self, connection: Connection, cli: fn() -> clap::Command) -> anyhow::Result<ExitCode> {
        match self {
            Self::Install(args) => install::execute(args, &connection).await?,
            Self::Uninstall(args) => uninstall::execute(args, &connection).await?,
            Self::Init(args) => init::execute(args, &connection).await?,
            Self::Plan(args) => return Ok(plan::execute(args, &connection).await),
            Self::Inject(args) => inject::execute(args)?,
            Self::Explain(args) => explain::execute(args, &connection).await?,
            Self::Doctor(args) => return doctor::execute(args, &connection).await,
            Self::Attest(args) => attest::execute(args, &connection).await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut cli(), "metes", &mut script);
                output::print(&String::from_utf8_lossy(&script))?;
            }
            Self::Controller(args) => controller::execute(args, &connection).await?,
            Self::Gateway(args) => gateway::execute(args, &connection).await?,
            Self::Ccm(args) => ccm::execute(*args, &connection).await?,
            Self::Status(args) => status::execute(args, &connection).await?,
            Self::Assign(args) => assign::execute(args, &connection).await?,
            Self::Run(args) => return run::execute(args, connection).await,
            Self::Try(args) => return trial::execute(args, &connection).await,
            Self::Protect(args) => protect::execute(args, &connection).await?,
            Self::Tether(helper) => helper.execute()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
