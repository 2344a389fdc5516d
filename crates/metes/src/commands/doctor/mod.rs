//! `metes doctor`.

mod cluster;
mod rights;
mod workloads;

use std::process::ExitCode;

use anyhow::Result;

use crate::{
    cluster::{background::Background, connect::Connection, snapshot::Snapshot, writers::address_writers},
    report::{
        findings::{self, Finding, SHOWN},
        output::{Format, Tone, print},
    },
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// List every finding, however many are alike
    #[arg(short, long)]
    all: bool,
    /// Print the findings for a program to read
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<ExitCode> {
    let cluster = connection.open().await?;
    let snapshot = Snapshot::read(&cluster, cluster.classes().await?).await?;
    let background = Background::read(&cluster, &snapshot).await?;
    let mut found: Vec<Finding> =
        cluster::guard(&cluster).await.into_iter().chain(cluster::node_restriction(&cluster).await?).collect();
    found.extend(cluster::skew(&cluster, &background).await?);
    found.extend(rights::check(&cluster, &snapshot.classes).await);
    found.extend(workloads::check(
        &crate::cluster::workloads::read(&cluster).await?,
        &snapshot,
        &address_writers(&cluster).await?,
    )?);
    found
        .extend(findings::collect(&snapshot, &background, jiff::Timestamp::now()).into_iter().filter(|it| it.is_fault));

    print(&match args.output {
        Some(format) => format.render(&found)?,
        None if found.is_empty() => Tone::Good.paint("Nothing is wrong.") + "\n",
        None => format!(
            "{} found:\n{}",
            Tone::Bad.paint(&found.len().to_string()),
            findings::text(&found, if args.all { usize::MAX } else { SHOWN })
        ),
    })?;
    Ok(if found.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
