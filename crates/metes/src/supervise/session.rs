//! A gateway, and the CCM behind it.

use std::{
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitCode, ExitStatus},
};

use anyhow::{Context, Result, bail};
use metes_api::ClassName;
use metes_gateway::Gateway;
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use super::{child_process::ChildProcess, duties::Duties, gateway, lease, ports};
use crate::{cluster::connect::Cluster, launch::command_line::CommandLine};

/// As a shell reports it.
pub(crate) fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128_u8.saturating_add(signal.try_into().unwrap_or(0)))
}

pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    match status.code() {
        Some(code) => ExitCode::from(code.try_into().unwrap_or(u8::MAX)),
        None => killed_by(status.signal().unwrap_or_default()),
    }
}

/// Dropping it kills the CCM, and then stops the gateway.
pub(crate) struct Session {
    ccm: ChildProcess,
    pub(crate) gateway: Gateway,
    duties: Option<(Duties, Option<String>)>,
    _ports: Vec<ports::Reservation>,
    _admin: JoinSet<std::convert::Infallible>,
    _folder: TempDir,
}

impl Session {
    /// Starts the gateway with `cluster`'s credentials, waits until the class is `Ready`, and starts the CCM.
    pub(crate) async fn start(
        cluster: Cluster,
        class: &ClassName,
        mut command: CommandLine,
        health: Option<TcpListener>,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("metes-").tempdir();
        let folder = folder.context("cannot make a folder for the CCM's kubeconfig; set TMPDIR to a writable one")?;
        let kubeconfig: PathBuf = folder.path().join("kubeconfig");
        let gateway = gateway::start(&cluster, class, &kubeconfig).await?;
        let (ready, is_ready) = watch::channel(false);
        let mut admin = JoinSet::new();
        admin.spawn(metes_client::admin::serve(health, is_ready, gateway.metrics()));
        let serving = gateway.until(|_| true).await;
        ready.send_replace(true);

        command.point_at(kubeconfig.to_str().context("TMPDIR is not UTF-8")?);
        let cluster_cidr = command.get("cluster-cidr").map(str::to_owned);
        let duties = Duties::of(&serving, cluster_cidr.as_deref());
        duties.impose(&mut command).await;
        lease::make_own(&mut command, &cluster, class).await;
        let ports = ports::make_free(&mut command).await?;
        let ccm = ChildProcess::spawn(&command.0, &[("KUBECONFIG", kubeconfig.as_os_str())])?;
        tracing::info!("started the CCM as process {}", ccm.child.id().unwrap_or_default());
        Ok(Self { ccm, gateway, duties: Some((duties, cluster_cidr)), _ports: ports, _admin: admin, _folder: folder })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.ccm.signal(signal);
    }

    /// Returns when the CCM has ended.
    pub(crate) async fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            let started_with = self.duties.clone();
            let outdated = self.gateway.until(move |serving| {
                started_with.as_ref().is_some_and(|(duties, cidr)| Duties::of(serving, cidr.as_deref()) != *duties)
            });
            tokio::select! {
                status = self.ccm.child.wait() => return Ok(status?),
                () = self.gateway.failed() => bail!("the gateway has crashed, so its CCM was stopped"),
                _ = outdated => {
                    tracing::warn!("the class's duties or routes have changed; restart this command to change the CCM's controllers");
                    self.duties = None;
                }
            }
        }
    }
}
