//! `metes gateway`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use metes_api::ClassName;
use metes_gateway::Gateway;

use crate::{
    connect::{Cluster, Connection, find_class},
    signals::Signals,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The CCM's CloudClass
    #[arg(long, value_name = "CLASS")]
    class: ClassName,
    /// Where to write the kubeconfig for the CCM. FILE.state beside it lets a restarted gateway keep its port and token
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: PathBuf,
}

pub(crate) async fn start(cluster: &Cluster, name: &ClassName, kubeconfig: &Path) -> Result<Gateway> {
    let class = find_class(&cluster.classes().await?, name)?.clone();
    Ok(Gateway::start(cluster.config.clone(), cluster.user.clone(), name.clone(), &class, kubeconfig).await?)
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let mut signals = Signals::catch_shutdown()?;
    let mut gateway = start(&cluster, &args.class, &args.write_kubeconfig).await?;
    drop(cluster);
    tracing::info!("wrote {}", args.write_kubeconfig.display());
    tokio::select! {
        _ = signals.next() => Ok(()),
        () = gateway.failed() => bail!("the gateway has crashed"),
    }
}
