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

use super::{
    gateway,
    launcher::{Launched, Launcher},
};
use crate::{
    cluster::connect::Cluster,
    launch::{command_line::CommandLine, duties::Duties},
};

/// How often a CCM is started again after another process took its port. Two CCMs that start together both find the
/// default port free.
const RELAUNCHES: u8 = 3;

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
    ccm: Launched,
    pub(crate) gateway: Gateway,
    launcher: Launcher,
    relaunches_left: u8,
    has_warned_of_duties: bool,
    _admin: JoinSet<std::convert::Infallible>,
    _folder: TempDir,
}

impl Session {
    /// Starts the gateway with `cluster`'s credentials, waits until the class is `Ready`, and starts the CCM.
    pub(crate) async fn start(
        cluster: Cluster,
        class: &ClassName,
        command: CommandLine,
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

        let kubeconfig = kubeconfig.to_str().context("TMPDIR is not UTF-8")?.into();
        let launcher = Launcher::new(&cluster, &serving, command, kubeconfig).await?;
        let ccm = launcher.launch().await?;
        Ok(Self {
            ccm,
            gateway,
            launcher,
            relaunches_left: RELAUNCHES,
            has_warned_of_duties: false,
            _admin: admin,
            _folder: folder,
        })
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        self.relaunches_left = 0;
        self.ccm.process.signal(signal);
    }

    /// Returns when the CCM has ended. Canceling this loses nothing.
    pub(crate) async fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            let Launcher { duties, given, .. } = &self.launcher;
            let outdated =
                self.gateway.until(|serving| Duties::of(&serving.class, &serving.classes, &given.line) != *duties);
            let status = tokio::select! {
                status = self.ccm.process.child.wait() => status?,
                () = self.gateway.failed() => bail!("the gateway has crashed, so its CCM was stopped"),
                _ = outdated, if !self.has_warned_of_duties => {
                    tracing::warn!("the class's duties or routes have changed; restart this command to change the CCM's controllers");
                    self.has_warned_of_duties = true;
                    continue;
                }
            };
            if status.code().is_none_or(|code| code == 0) || self.relaunches_left == 0 || !self.ccm.lost_a_port() {
                return Ok(status);
            }
            tracing::warn!("the CCM has exited, and another process has its port, so metes starts the CCM again");
            self.ccm = self.launcher.launch().await?;
            self.relaunches_left -= 1;
        }
    }

    /// Kills what is left of the CCM, stops the gateway, and withdraws its heartbeat.
    pub(crate) async fn end(self) {
        drop(self.ccm);
        self.gateway.stop().await;
    }
}
