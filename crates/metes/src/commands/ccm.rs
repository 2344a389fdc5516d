//! `metes ccm`.

use anyhow::{Context, Result, anyhow, ensure};
use metes_inventory::{NAME, Source};

use crate::{cluster::Connection, report::print, supervise::Signals};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    /// Validate the --cloud-config file, print a summary of it, and exit. This needs no cluster
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    options: metes_ccm::Options,
}

pub(crate) async fn execute(Args { check, options }: Args, connection: &Connection) -> Result<()> {
    let provider = options.cloud_provider().unwrap_or(NAME);
    ensure!(
        provider == NAME,
        "the only built-in --cloud-provider is {NAME}; for {provider:?}, start the vendor's CCM with `metes run`"
    );
    let file = options.cloud_config().context("pass the inventory file with --cloud-config")?;
    let source = Source::open(file).map_err(|error| anyhow!("{error}"))?;
    if check {
        return print(&format!("{}\n", source.inventory));
    }
    let build = async |cluster| Ok(metes_inventory::provider(source, cluster, &options));
    let mut signals = Signals::catch_shutdown()?;
    let stop = async { _ = signals.next().await };
    let config = connection.config().await?;
    metes_ccm::run(NAME, options.clone(), config, build, stop).await.map_err(|error| anyhow!("{error}"))
}
