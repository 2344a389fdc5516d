//! `metes controller`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use metes_client::process_identity;
use metes_controller::Options;
use metes_policy::node::PENDING_WARNING;
use tokio::net::TcpListener;

use crate::{
    cluster::Connection,
    install::deployment::HEALTH_PORT,
    launch::{admission::Admission, sidecar::SidecarArgs},
    supervise::{Signals, controller::client_without_retries},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to serve /healthz, /readyz and /metrics [default: 127.0.0.1:10271, or a free port if that is taken]
    #[arg(long, value_name = "IP:PORT")]
    health_address: Option<SocketAddr>,
    /// How long a Node or a Service may wait for a CCM before the controller warns about it [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = metes_client::duration)]
    pending_warning: Option<Duration>,
    #[command(flatten, next_help_heading = "The gateway that pods get at admission")]
    sidecar: SidecarArgs,
}

async fn listen(address: Option<SocketAddr>) -> Result<TcpListener> {
    match address {
        Some(address) => {
            metes_client::admin::bind(address).await.with_context(|| format!("--health-address {address}"))
        }
        None => Ok(TcpListener::bind(&[HEALTH_PORT, 0].map(|port| (Ipv4Addr::LOCALHOST, port).into())[..]).await?),
    }
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    cluster.classes().await?;
    let health = listen(args.health_address).await?;
    let mut signals = Signals::catch_shutdown()?;
    tracing::info!("health is served on http://{}", health.local_addr()?);
    let client = client_without_retries(&cluster);
    let pending_warning = args.pending_warning.unwrap_or(PENDING_WARNING);
    let injector = Arc::new(Admission(args.sidecar.resolve().ok()));
    let (user, inspector) = (cluster.user.clone(), Some(crate::findings::inspector(cluster)));
    let options =
        Options { user, identity: process_identity(), health: Some(health), pending_warning, injector, inspector };
    metes_controller::run(client, options, async { _ = signals.next().await }).await;
    Ok(())
}
