//! `metes doctor`.

mod cluster;
mod controller;
mod duties;
mod rights;
mod sharing;
mod workloads;

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    cluster::{Connection, Diagnostics, Snapshot, writers::address_writers},
    report::{Finding, Format, Tone, findings, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List every finding, instead of the first few for each reason
    #[arg(short, long)]
    all: bool,
    /// Print the findings in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<ExitCode> {
    let cluster = connection.open().await?;
    let snapshot = Snapshot::read(&cluster, cluster.classes().await?).await?;
    let diagnostics = Diagnostics::read(&cluster, &snapshot).await?;
    let mut found: Vec<Finding> =
        cluster::guard(&cluster).await.into_iter().chain(cluster::node_restriction(&cluster).await?).collect();
    found.extend(cluster::skew(&cluster, &diagnostics).await?);
    found.extend(controller::check(&cluster, &snapshot).await);
    found.extend(rights::check(&cluster, &snapshot.classes).await);
    let deployed = crate::cluster::workloads::read(&cluster).await?;
    found.extend(workloads::check(&deployed, &snapshot, &address_writers(&cluster).await?)?);
    let attention = findings::collect(&snapshot, &diagnostics, jiff::Timestamp::now());
    found.extend(attention.into_iter().filter(|it| it.is_fault));

    print(&match args.output {
        Some(format) => format.render(&found)?,
        None if found.is_empty() => Tone::Good.paint("Nothing is wrong.") + "\n",
        None => format!("{} found:\n{}", Tone::Bad.paint(&found.len().to_string()), findings::text(&found, args.all)),
    })?;
    Ok(if found.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
