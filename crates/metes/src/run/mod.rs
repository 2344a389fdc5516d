//! `metes run`.

mod flags;
mod lease;
mod port;
mod tether;

use std::{os::unix::process::ExitStatusExt, path::Path, process::ExitCode};

use anyhow::{Context, Result, bail};
use flags::CommandLine;
use metes_api::ClassName;
use rustix::process::Signal;
pub(crate) use tether::Tether;
use tether::Tethered;

use crate::{connect::Connection, gateway, signals::Signals};

const PASSED_ON: [Signal; 6] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The CCM's CloudClass
    #[arg(long, value_name = "CLASS")]
    class: ClassName,
    /// The CCM and its flags. If metes is given no --kubeconfig, the gateway uses the CCM's
    #[arg(last = true, required = true, value_name = "CCM ARGS")]
    command: Vec<String>,
}

/// As a shell reports it.
fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128_u8.saturating_add(signal.try_into().unwrap_or(0)))
}

pub(crate) async fn execute(Args { class, command }: Args, mut connection: Connection) -> Result<ExitCode> {
    tether::check_program(command.first().context("no CCM was given")?)?;
    let mut command = CommandLine(command);
    // So that putting `metes run --class C --` before a working command line is all it takes.
    if connection.kubeconfig.is_none() {
        connection.kubeconfig = command.get("kubeconfig").map(Path::new).filter(|path| path.exists()).map(Into::into);
        connection.server = connection.server.or(command.get("master").filter(|url| !url.is_empty()).map(Into::into));
    }
    let cluster = connection.open().await?;

    let mut signals = Signals::catch(&PASSED_ON)?;
    let folder = tempfile::Builder::new().prefix("metes-").tempdir();
    let folder = folder.context("cannot make a folder for the CCM's kubeconfig; set TMPDIR to a writable one")?;
    let kubeconfig = folder.path().join("kubeconfig");
    let mut gateway = gateway::start(&cluster, &class, &kubeconfig).await?;
    tokio::select! {
        () = gateway.ready() => {}
        signal = signals.next() => return Ok(killed_by(signal.as_raw())),
    }

    command.point_at(kubeconfig.to_str().context("TMPDIR is not UTF-8")?);
    command.disable_routes();
    lease::make_own(&mut command, &cluster.client, &class).await;
    drop(cluster);
    let _port = port::make_free(&mut command)?;
    let mut ccm = Tethered::spawn(&command.0, &kubeconfig)?;
    tracing::info!("started the CCM as process {}", ccm.child.id().unwrap_or_default());
    loop {
        tokio::select! {
            signal = signals.next() => ccm.signal(signal),
            () = gateway.failed() => bail!("the gateway has crashed, so its CCM was stopped"),
            status = ccm.child.wait() => {
                let status = status?;
                return Ok(match status.code() {
                    Some(code) => ExitCode::from(code.try_into().unwrap_or(u8::MAX)),
                    None => killed_by(status.signal().unwrap_or_default()),
                });
            }
        }
    }
}
