//! `metes gateway`.

use std::{convert::Infallible, net::SocketAddr, os::unix::fs::PermissionsExt, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use metes_api::ClassName;
use metes_client::{admin, serving::User};
use metes_gateway::{ACCOUNT_FILES, Serving, Sidecar};
use metes_policy::{routes, service::Viewer};
use tokio::sync::watch;

use crate::{
    cluster::{Cluster, Connection, find_class, wait},
    launch::{CommandLine, presets},
    supervise::{
        Signals,
        gateway::{listen, start},
    },
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The CloudClass of the CCM, or of the companion. The gateway waits until the class exists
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
    /// The CCM's command line, from which the gateway reads the CCM's --cluster-cidr and Lease
    #[arg(long, value_name = "TEXT")]
    ccm_command: Option<String>,
    /// Listen on this port, and write token, ca.crt and namespace beside the kubeconfig, for a CCM that uses the
    /// in-cluster configuration. The CCM's leader election then moves to the class's own Lease
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    in_cluster_port: Option<u16>,
}

/// Waits until the class exists, and runs `meanwhile` if it does not yet. A pod is often created before its class, and
/// an exit would cost it the kubelet's restart backoff.
async fn wait_for_class(
    cluster: &Cluster,
    name: &ClassName,
    meanwhile: impl Future<Output = Infallible>,
) -> Result<()> {
    let mut logged = String::new();
    let mut exists = async || {
        let found = cluster.classes().await.and_then(|classes| find_class(&classes, name).map(drop));
        if let Some(reason) = found.as_ref().err().map(|error| format!("{error:#}")).filter(|it| *it != logged) {
            tracing::warn!(class = %name, reason, "the gateway waits for its class");
            logged = reason;
        }
        Ok(found.ok())
    };
    if exists().await?.is_some() {
        return Ok(());
    }
    tokio::select! {
        outcome = wait::until(Duration::MAX, "the class", exists) => outcome,
        never = meanwhile => match never {},
    }
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let mut signals = Signals::catch_shutdown()?;
    // This comes first, so that on the host network no other process answers this container's probes.
    let health = listen(args.health_address).await?;
    let (ready, is_ready) = watch::channel(false);
    let line = CommandLine::of_text(args.ccm_command.as_deref().unwrap_or_default());
    let sidecar =
        args.in_cluster_port.map(|port| presets::leases(&line).map(|leases| Sidecar { port, leases })).transpose()?;
    let starting = async {
        let cluster = connection.open().await?;
        let unready = admin::serve(health.as_ref(), is_ready.clone(), Default::default());
        wait_for_class(&cluster, &args.class, unready).await?;
        start(&cluster, &args.class, &args.write_kubeconfig, sidecar, User::of).await
    };
    let mut gateway = tokio::select! {
        gateway = starting => gateway?,
        _ = signals.next() => return Ok(()),
    };
    if args.readable_by_all {
        let others = args.in_cluster_port.iter().flat_map(|_| ACCOUNT_FILES);
        for file in others.map(|name| args.write_kubeconfig.with_file_name(name)).chain([args.write_kubeconfig.clone()])
        {
            std::fs::set_permissions(file, std::fs::Permissions::from_mode(0o644))?;
        }
    }
    tracing::info!("wrote {}", args.write_kubeconfig.display());

    let range = args.cluster_cidr.as_deref().or(line.route_range());
    // A shell's variable is not expanded here, so only the class's right to manage routes is checked.
    let known = range.filter(|range| !range.contains('$'));
    let routes = move |serving: &Serving| {
        range.filter(|_| serving.viewer == Viewer::Ccm).map_or(Ok(()), |_| routes::check(&serving.class, known))
    };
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
        never = admin::serve(health, is_ready, gateway.metrics.clone()) => match never {},
        () = gateway.failed() => bail!("the gateway has crashed"),
    }
}
