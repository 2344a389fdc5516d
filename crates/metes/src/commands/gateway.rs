//! `metes gateway`.

use std::{net::SocketAddr, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::{Result, bail};
use metes_api::ClassName;
use metes_gateway::Serving;
use metes_policy::routes;
use tokio::sync::watch;

use crate::{
    cluster::connect::Connection,
    supervise::{
        gateway::{listen, start},
        signals::Signals,
    },
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The CCM's CloudClass
    #[arg(long, value_name = "CLASS")]
    class: ClassName,
    /// Where to write the kubeconfig for the CCM. FILE.state beside it lets a restarted gateway keep its port and token
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: PathBuf,
    /// Let every user read that file, for a volume that only the CCM's container shares
    #[arg(long)]
    readable_by_all: bool,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, value_name = "IP:PORT")]
    health_address: Option<SocketAddr>,
    /// The CCM's own --cluster-cidr, if it keeps routes. /readyz then waits until the class may keep them
    #[arg(long, value_name = "RANGES")]
    cluster_cidr: Option<String>,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let mut signals = Signals::catch_shutdown()?;
    let health = listen(args.health_address).await?;
    // The start can wait for a port.
    let mut gateway = tokio::select! {
        gateway = start(&cluster, &args.class, &args.write_kubeconfig) => gateway?,
        _ = signals.next() => return Ok(()),
    };
    drop(cluster);
    if args.readable_by_all {
        std::fs::set_permissions(&args.write_kubeconfig, std::fs::Permissions::from_mode(0o644))?;
    }
    tracing::info!("wrote {}", args.write_kubeconfig.display());

    let (ready, is_ready) = watch::channel(false);
    let range = args.cluster_cidr.as_deref();
    let routes = move |serving: &Serving| range.map_or(Ok(()), |_| routes::check(&serving.class, range));
    let (serves, may_start) = (gateway.until(|_| true), gateway.until(move |serving| routes(serving).is_ok()));
    let readiness = async {
        if let Err(why) = routes(&*serves.await) {
            tracing::warn!(class = %args.class, reason = %why, "the CCM may not start, because it would manage routes");
        }
        may_start.await;
        ready.send_replace(true);
        std::future::pending().await
    };
    tokio::select! {
        _ = signals.next() => Ok(()),
        () = readiness => Ok(()),
        never = metes_client::admin::serve(health, is_ready, gateway.metrics()) => match never {},
        () = gateway.failed() => bail!("the gateway has crashed"),
    }
}
