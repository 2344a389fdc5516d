//! Starts the CCM so that it cannot outlive this process, even if that is killed outright.

use std::{
    ffi::OsStr,
    io::Read,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

/// What `run` starts itself as.
#[derive(clap::Subcommand)]
pub(crate) enum Helper {
    /// Kills its process group once its input closes. That reaches what a wrapper script has started.
    Watch,
    /// Becomes the CCM, which on Linux the kernel kills with its parent even if the watcher dies too.
    Exec {
        parent: u32,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
}

impl Helper {
    pub(crate) fn execute(self) -> Result<()> {
        match self {
            Self::Watch => {
                let _ = std::io::stdin().read(&mut [0]);
                Ok(rustix::process::kill_current_process_group(Signal::KILL)?)
            }
            Self::Exec { parent, command } => {
                #[cfg(target_os = "linux")]
                rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
                ensure!(std::os::unix::process::parent_id() == parent, "metes ended before the CCM started");
                let (program, arguments) = command.split_first().context("no command")?;
                let error = std::process::Command::new(program).args(arguments).exec();
                Err(error).with_context(|| format!("cannot run {program}"))
            }
        }
    }
}

/// Fails unless the command's program can be run, so that a typing error shows before any wait.
pub(crate) fn check_program(command: &[String]) -> Result<()> {
    let program = command.first().context("no CCM was given")?;
    let line = crate::launch::command_line::CommandLine(command.to_vec());
    ensure!(
        line.shell_script().is_none_or(|script| ["$@", "${@", "$*"].iter().any(|all| script.contains(all))),
        "this shell script would not pass on the flags that send the CCM to its gateway; give the CCM itself, or end its line with \"$@\""
    );
    let candidates: Vec<PathBuf> = if program.contains('/') {
        vec![program.into()]
    } else {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).map(|dir| dir.join(program)).collect()
    };
    let files: Vec<_> = candidates.iter().filter_map(|path| path.metadata().ok()).filter(|it| it.is_file()).collect();
    if files.is_empty() {
        bail!("cannot find the CCM {program:?}; give the path of its binary after `--`, or put it on PATH");
    }
    ensure!(
        files.iter().any(|file| file.permissions().mode() & 0o111 != 0),
        "{program} is not executable; run chmod +x on it"
    );
    Ok(())
}

/// A running command. It and all that it has started are killed when this is dropped.
pub(crate) struct ChildProcess {
    pub(crate) child: Child,
    /// Holds the watcher's input open.
    _watcher: Child,
}

impl ChildProcess {
    pub(crate) fn spawn(command: &[String], environment: &[(&str, &OsStr)]) -> Result<Self> {
        let metes = std::env::current_exe().context("cannot find metes' own binary")?;
        // In a group of its own the CCM gets a terminal's Ctrl-C once, from here. A second would cut its shutdown short.
        let watcher = Command::new(&metes).args(["tether", "watch"]).stdin(Stdio::piped()).process_group(0).spawn()?;
        let group = watcher.id().context("the watcher has ended")?.try_into()?;
        let child = Command::new(&metes)
            .args(["tether", "exec", &std::process::id().to_string(), "--"])
            .args(command)
            .envs(environment.iter().copied())
            .process_group(group)
            .kill_on_drop(true)
            .spawn()?;
        Ok(Self { child, _watcher: watcher })
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }
}
