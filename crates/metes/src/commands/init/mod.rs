//! `metes init`.

mod add_ons;
mod ccms;
mod gateways;
mod leftovers;
mod proposal;
mod traces;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use metes_api::ClassName;
use proposal::Proposal;
use traces::Traces;

use crate::{
    cluster::{Connection, Snapshot, send, workloads},
    report::{Format, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print complete classes that adopt the running CCMs, whose manifests then stay as they are
    #[arg(long)]
    in_place: bool,
    /// The name for the class of the one CCM that has none. With several CCMs, give PROPOSED=NAME for each class that
    /// you want to rename
    #[arg(long = "class", value_name = "NAME")]
    names: Vec<String>,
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

/// The user's name for each class of `proposal` that `--class` renames.
fn chosen_names(given: &[String], proposal: &Proposal<'_>) -> Result<BTreeMap<String, String>> {
    let proposed: Vec<_> = proposal.classes.iter().filter_map(|class| class["metadata"]["name"].as_str()).collect();
    let all = if proposed.is_empty() { "none".into() } else { metes_policy::list(&proposed) };
    let mut names = BTreeMap::new();
    for word in given {
        let (old, new) = match (word.split_once('='), &Vec::from_iter(proposal.manager_hints.keys())[..]) {
            (Some(pair), _) => pair,
            (None, [only]) => (only.as_str(), word.as_str()),
            (None, _) => bail!("--class {word}: say which class to rename, as PROPOSED={word} (proposed: {all})"),
        };
        new.parse::<ClassName>().context("--class")?;
        ensure!(proposed.contains(&old), "--class {word}: no class {old:?} is proposed (proposed: {all})");
        let is_taken = proposal.snapshot.classes.get(new).is_some()
            || names.values().any(|it| it == new)
            || (new != old && proposed.contains(&new));
        ensure!(!is_taken, "--class {word}: another class has the name {new}; choose another name");
        names.insert(old.to_owned(), new.to_owned());
    }
    Ok(names)
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let snapshot = Snapshot::read(&cluster, cluster.classes_if_installed().await?).await?;
    let mode = match args.in_place {
        false => Mode::Renaming,
        true if send(metes_controller::injection_api_version(&cluster.client)).await?.is_some() => Mode::Admission,
        true => Mode::Offline,
    };
    let (workloads, traces) = (workloads::read(&cluster, |_| true).await?, Traces::read(&cluster).await?);
    let propose = |names| {
        let mut proposal = Proposal::new(&snapshot, mode, names);
        ccms::propose(&mut proposal, &workloads, &traces)?;
        if mode != Mode::Renaming {
            add_ons::propose(&mut proposal, &workloads)?;
        }
        leftovers::assign(&mut proposal, &snapshot.writers).map(|()| proposal)
    };
    let mut proposal = propose(BTreeMap::new())?;
    if !args.names.is_empty() {
        proposal = propose(chosen_names(&args.names, &proposal)?)?;
    }
    print(&args.output.map_or_else(|| proposal.manifest(), |format| format.render(&proposal))?)?;
    // In a pipe to kubectl, nobody would see the manifest's comments.
    if args.in_place && args.output.is_none() && !std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        eprint!("{}{}", proposal.commented_notes(), proposal.commented_commands());
    }
    Ok(())
}
