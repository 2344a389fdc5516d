//! `metes doctor`.

mod preflight;
mod probes;

use std::process::ExitCode;

use anyhow::Result;
use metes_api::CloudClass;
use metes_policy::findings::Problem;

use crate::{
    cluster::{Cluster, Connection},
    findings::{Patience, Survey, rights::token_note},
    report::{Format, Tone, findings, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List every finding, instead of the first few for each reason
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    patience: Patience,
    /// Print the findings in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

async fn examine(cluster: &Cluster, classes: Vec<CloudClass>, patience: Patience) -> Result<Vec<Problem>> {
    let probes = async { anyhow::Ok([probes::guard(cluster).await, probes::node_restriction(cluster).await?]) };
    let (probed, survey) = tokio::try_join!(probes, Survey::read(cluster, classes, patience))?;
    // If the permissions cannot be checked, the survey says so.
    if let Ok(Some(note)) = token_note(cluster, &survey.snapshot.classes).await {
        eprintln!("note: {note}");
    }
    Ok(probed.into_iter().flatten().chain(survey.problems).collect())
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<ExitCode> {
    let cluster = connection.open().await?;
    let (found, all_clear) = match cluster.read_classes().await? {
        Some(classes) => (examine(&cluster, classes, args.patience).await?, "Nothing is wrong."),
        None => (preflight::check(&cluster).await?, "metes is not installed, and nothing stands in the way of that."),
    };
    let (faults, notes): (Vec<_>, Vec<_>) = found.into_iter().partition(|it| it.is_fault);
    let mut text = match faults.len() {
        0 => Tone::Good.paint(all_clear) + "\n",
        count => format!("{} found:\n{}", Tone::Bad.paint(&count.to_string()), findings::text(&faults, args.all)),
    };
    if !notes.is_empty() {
        text += &format!("\nWorth knowing:\n{}", findings::text(&notes, args.all));
    }
    print(&args.output.map_or(Ok(text), |format| format.render(&faults))?)?;
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
