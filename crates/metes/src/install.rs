//! `metes install`.

use anyhow::Result;

use crate::{
    connect::Connection,
    output::{print, yaml_documents},
    setup::{self, Purpose, manifest, rights},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Install no Deployment: you run `metes controller` yourself
    #[arg(long, required = true)]
    no_workloads: bool,
    /// Print the objects as YAML, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    if args.dry_run {
        return print(&yaml_documents(&manifest::objects())?);
    }
    let cluster = connection.open().await?;
    rights::check(&cluster, &[rights::INSTALL]).await?;
    for label in setup::install(&cluster, Purpose::Install).await? {
        print(&format!("{label} applied\n"))?;
    }
    print("\nNext, start the controller, and create a CloudClass for each CCM:\n  metes controller\n")
}
