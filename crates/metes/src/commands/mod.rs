//! The commands. Each has its arguments and an `execute`, and none imports another.

mod assign;
mod attest;
mod ccm;
mod controller;
mod doctor;
mod explain;
mod gateway;
mod handover;
mod init;
mod inject;
mod install;
mod pause;
mod plan;
mod protect;
mod run;
mod status;
mod trial;
mod uninstall;

use std::process::ExitCode;

use crate::{cluster::Connection, report::print, supervise::Helper};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Install or upgrade metes
    Install(install::Args),
    /// Remove metes, including its stamps, finalizers and admission policies
    Uninstall(uninstall::Args),
    /// Propose CloudClasses that keep every Node and Service with the CCM that serves it now
    Init(init::Args),
    /// Show what applying a file of classes would change. Exits with 0 for no changes, 1 for changes, and 2 on an error
    Plan(plan::Args),
    /// Rewrite a vendor's manifest to run its CCM behind a gateway
    Inject(Box<inject::Args>),
    /// Run the controller, which records each object's owner and maintains the admission policies
    Controller(controller::Args),
    /// Run a CCM behind a gateway, so that it sees only the Nodes and Services of its class
    Run(run::Args),
    /// Run only a gateway, as the sidecar of a CCM
    Gateway(gateway::Args),
    /// Run the built-in CCM, which serves bare-metal machines from an inventory file
    Ccm(Box<ccm::Args>),
    /// Test a CCM build beside the production CCM, and clean up afterwards
    Try(trial::Args),
    /// Stop a CCM from deleting Nodes with other providerIDs. This installs only one admission policy
    Protect(protect::Args),
    /// Show the classes, what they own, and what needs attention
    Status(status::Args),
    /// Explain a Node, a Service or a class: who owns what and why, what is in the way, and what to do next
    Explain(explain::Args),
    /// Check that the cluster's work is getting done, or that metes can be installed. Exits with 1 if not
    Doctor(doctor::Args),
    /// Prove which class this machine belongs to, by attaching evidence to its Node
    Attest(attest::Args),
    /// Print a shell completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Assign Nodes or Services to a class
    Assign(assign::Args),
    /// Rename a class, or pass all its objects to a new install in the same account. No load balancer or route is lost
    Handover(handover::Args),
    /// Stop the deletion of a class's Nodes, and all moves to and from the class
    Pause(pause::PauseArgs),
    /// Let a paused class delete Nodes and take part in moves again
    Resume(pause::ResumeArgs),
    #[command(name = "tether", hide = true, subcommand)]
    Helper(Helper),
}

impl Command {
    /// `cli` builds the whole command line, for the completion script.
    pub(crate) async fn execute(self, connection: Connection, cli: fn() -> clap::Command) -> anyhow::Result<ExitCode> {
        match self {
            Self::Install(args) => install::execute(args, &connection).await?,
            Self::Uninstall(args) => uninstall::execute(args, &connection).await?,
            Self::Init(args) => init::execute(args, &connection).await?,
            Self::Plan(args) => return Ok(plan::execute(args, &connection).await),
            Self::Inject(args) => inject::execute(*args)?,
            Self::Explain(args) => explain::execute(args, &connection).await?,
            Self::Doctor(args) => return doctor::execute(args, &connection).await,
            Self::Attest(args) => attest::execute(args, &connection).await?,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut cli(), "metes", &mut script);
                print(&String::from_utf8_lossy(&script))?;
            }
            Self::Controller(args) => controller::execute(args, &connection).await?,
            Self::Gateway(args) => gateway::execute(args, &connection).await?,
            Self::Ccm(args) => ccm::execute(*args, &connection).await?,
            Self::Status(args) => status::execute(args, &connection).await?,
            Self::Assign(args) => assign::execute(args, &connection).await?,
            Self::Handover(args) => handover::execute(args, &connection).await?,
            Self::Pause(args) => pause::pause(args, &connection).await?,
            Self::Resume(args) => pause::resume(args, &connection).await?,
            Self::Run(args) => return run::execute(args, connection).await,
            Self::Try(args) => return trial::execute(args, &connection).await,
            Self::Protect(args) => protect::execute(args, &connection).await?,
            Self::Helper(helper) => helper.execute()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
