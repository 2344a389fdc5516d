//! `metes controller`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::net::TcpListener;

use crate::{connect::Connection, signals::Signals};

const HEALTH_PORT: u16 = 10271;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to serve /healthz and /readyz [default: 127.0.0.1:10271, or a free port if that is taken]
    #[arg(long, value_name = "IP:PORT")]
    health_address: Option<SocketAddr>,
    /// How long a Node may be Pending before a warning says what to do
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pending_warning: Duration,
}

/// Reads a duration such as `90s` or `2m30s`.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let signed = text.parse::<jiff::SignedDuration>().ok();
    signed.and_then(|it| it.try_into().ok()).ok_or("give a number and a unit, such as 500ms, 90s or 2m30s")
}

async fn listen(address: Option<SocketAddr>) -> Result<TcpListener> {
    match address {
        Some(address) => TcpListener::bind(address).await.with_context(|| format!("--health-address {address}")),
        None => Ok(TcpListener::bind(&[HEALTH_PORT, 0].map(|port| (Ipv4Addr::LOCALHOST, port).into())[..]).await?),
    }
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    cluster.classes().await?;
    let health = listen(args.health_address).await?;
    let mut signals = Signals::catch_shutdown()?;
    tracing::info!("health is served on http://{}", health.local_addr()?);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let identity = format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().as_nanosecond());
    let options =
        metes_controller::Options { user: cluster.user, identity, health, pending_warning: args.pending_warning };
    metes_controller::run(cluster.client, options, async { _ = signals.next().await }).await;
    Ok(())
}
