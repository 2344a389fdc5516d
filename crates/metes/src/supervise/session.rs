//! A gateway, and the CCM behind it.

use std::{
    os::unix::process::ExitStatusExt,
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
    cluster::Cluster,
    launch::{CommandLine, Duties},
};

/// How many times a CCM is restarted after another process took its port. That happens when two CCMs start together,
/// because both find the default port free.
const RELAUNCHES: u8 = 3;

/// The exit code that a shell reports for a process that was killed by `signal`.
pub(crate) fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128_u8.saturating_add(signal.try_into().unwrap_or(0)))
}

pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    match status.code() {
        Some(code) => ExitCode::from(code.try_into().unwrap_or(u8::MAX)),
        None => killed_by(status.signal().unwrap_or_default()),
    }
}

/// Dropping a session kills the CCM, and then stops the gateway.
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
        let folder =
            folder.context("cannot create a folder for the CCM's kubeconfig; set TMPDIR to a writable folder")?;
        let kubeconfig = folder.path().join("kubeconfig");
        let gateway =
            gateway::start(&cluster, class, &kubeconfig, None, |_, user| metes_client::serving::User::Ccm(user))
                .await?;
        let (ready, is_ready) = watch::channel(false);
        let mut admin = JoinSet::new();
        admin.spawn(metes_client::admin::serve(health, is_ready, gateway.metrics.clone()));
        let serving = tokio::select! {
            serving = gateway.until(|_| true) => serving,
            () = gateway.until_handed_over() => bail!("class {class} has been handed over; use the new class in --class"),
        };
        ready.send_replace(true);

        let kubeconfig = kubeconfig.to_str().context("TMPDIR is not UTF-8")?.into();
        let launcher = Launcher::new(&cluster, &serving, command, kubeconfig).await?;
        let ccm = launcher.launch().await?;
        gateway.reporter.update(|activity| activity.skipped = ccm.skipped.clone());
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

    /// Returns when the CCM has exited. This is cancel safe.
    pub(crate) async fn wait(&mut self) -> Result<ExitStatus> {
        loop {
            let Launcher { duties, given, .. } = &self.launcher;
            let outdated =
                self.gateway.until(|serving| Duties::of(&serving.class, &serving.classes, &given.line) != *duties);
            let handed_over = self.gateway.until_handed_over();
            let status = tokio::select! {
                // With its stale cache, the CCM would delete the route of each Node that joins from now on.
                () = handed_over => bail!("the class has been handed over, so its CCM was stopped; use the new class in --class"),
                status = self.ccm.process.child.wait() => status?,
                () = self.gateway.failed() => bail!("the gateway has crashed, so its CCM was stopped"),
                _ = outdated, if !self.has_warned_of_duties => {
                    tracing::warn!("the class's duties or routes have changed; restart this command to change the \
                                    CCM's controllers");
                    self.has_warned_of_duties = true;
                    continue;
                }
            };
            if status.code().is_none_or(|code| code == 0) || self.relaunches_left == 0 || !self.ccm.lost_a_port() {
                return Ok(status);
            }
            tracing::warn!("restarting the CCM, because it has exited and another process has taken its port");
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
