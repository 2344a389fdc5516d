//! `metes init`.

mod ccms;
mod gateways;
mod leftovers;
mod proposal;
mod traces;

use anyhow::Result;
use proposal::Proposal;
use traces::Traces;

use crate::{
    cluster::{Connection, Snapshot, send, workloads, writers::address_writers},
    report::{Format, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print complete classes that adopt the running CCMs, whose manifests then stay as they are
    #[arg(long)]
    in_place: bool,
    /// Print the classes, commands and notes as one object in this format [default: a manifest with comments]
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// How the proposed classes' CCMs get their gateways.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// With `metes inject`, which renames the CCM's objects.
    Renaming,
    /// With `metes inject --in-place`, because the API server does not serve MutatingAdmissionPolicy.
    Offline,
    Admission,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let snapshot = Snapshot::read(&cluster, cluster.classes_if_installed().await?).await?;
    let mode = match args.in_place {
        false => Mode::Renaming,
        true if send(metes_controller::injection_api_version(&cluster.client)).await?.is_some() => Mode::Admission,
        true => Mode::Offline,
    };
    let mut proposal = Proposal::new(&snapshot, mode);
    ccms::propose(&mut proposal, &workloads::read(&cluster).await?, &Traces::read(&cluster).await?)?;
    leftovers::assign(&mut proposal, &address_writers(&cluster).await?)?;
    print(&args.output.map_or_else(|| proposal.manifest(), |format| format.render(&proposal))?)?;
    // In a pipe to kubectl, nobody would see the manifest's comments.
    if args.in_place && args.output.is_none() && !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        eprint!("{}{}", proposal.commented_notes(), proposal.commented_commands());
    }
    Ok(())
}
