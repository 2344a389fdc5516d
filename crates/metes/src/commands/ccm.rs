//! `metes ccm`.

use anyhow::{Context, Result, anyhow, ensure};
use metes_inventory::{NAME, Source};

use crate::{cluster::connect::Connection, report::output, supervise::signals::Signals};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub(crate) struct Args {
    /// Only read the --cloud-config, and say what is in it or what is wrong. Needs no cluster
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    options: metes_ccm::Options,
}

pub(crate) async fn execute(Args { check, options }: Args, connection: &Connection) -> Result<()> {
    let provider = options.cloud_provider().unwrap_or(NAME);
    ensure!(
        provider == NAME,
        "the only built-in --cloud-provider is {NAME}; for {provider:?}, put its vendor's CCM behind `metes run`"
    );
    let file = options.cloud_config().context("name the inventory's file with --cloud-config")?;
    let source = Source::open(file).map_err(|error| anyhow!("{error}"))?;
    if check {
        return output::print(&format!("{}\n", source.inventory()));
    }
    let build = async |cluster| Ok(metes_inventory::provider(source, cluster, &options));
    let mut signals = Signals::catch_shutdown()?;
    let stop = async { _ = signals.next().await };
    metes_ccm::run(NAME, options.clone(), connection.config().await?, build, stop)
        .await
        .map_err(|error| anyhow!("{error}"))
}
