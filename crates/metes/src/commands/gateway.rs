//! `metes gateway`.

use std::{net::SocketAddr, os::unix::fs::PermissionsExt, path::PathBuf};

use anyhow::{Result, bail};
use metes_api::ClassName;
use metes_gateway::Serving;
use metes_policy::routes;
use tokio::sync::watch;

use crate::{
    cluster::Connection,
    supervise::{
        Signals,
        gateway::{listen, start},
    },
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The CCM's CloudClass
    #[arg(long, value_name = "CLASS")]
    class: ClassName,
    /// Where to write the CCM's kubeconfig. The gateway also writes FILE.state, to keep its port and token across
    /// restarts
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: PathBuf,
    /// Make the kubeconfig world-readable. Use this only on a volume that is shared with the CCM's container alone
    #[arg(long)]
    readable_by_all: bool,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, value_name = "IP:PORT")]
    health_address: Option<SocketAddr>,
    /// The CCM's --cluster-cidr, if it manages routes. /readyz then fails until the class may manage those routes
    #[arg(long, value_name = "RANGES")]
    cluster_cidr: Option<String>,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let mut signals = Signals::catch_shutdown()?;
    let health = listen(args.health_address).await?;
    // Starting can block until the gateway's former port is free, so it must be interruptible.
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
            tracing::warn!(class = %args.class, reason = %why, "the gateway stays unready, because the CCM would manage routes and its class may not");
        }
        may_start.await;
        ready.send_replace(true);
        std::future::pending().await
    };
    tokio::select! {
        _ = signals.next() => Ok(()),
        () = readiness => Ok(()),
        never = metes_client::admin::serve(health, is_ready, gateway.metrics.clone()) => match never {},
        () = gateway.failed() => bail!("the gateway has crashed"),
    }
}
