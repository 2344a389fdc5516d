//! Starts the CCM so that it cannot outlive metes, even if metes gets SIGKILL.

use std::{
    ffi::OsStr,
    fs::File,
    io::Read,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::PathBuf,
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

/// The hidden subcommands with which metes starts its own helper processes.
#[derive(clap::Subcommand)]
pub(crate) enum Helper {
    /// Kills its process group when stdin closes. This also kills the processes that a wrapper script has started.
    Watch,
    /// Executes the CCM. On Linux, the kernel then kills the CCM when metes exits, even if the watcher is dead.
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

/// Checks that the CCM's program can be run, so that a typo is reported before metes waits for anything.
pub(crate) fn check_program(command: &[String]) -> Result<()> {
    let program = command.first().context("no CCM was given")?;
    let line = crate::launch::CommandLine(command.to_vec());
    ensure!(
        line.shell_script().is_none_or(|script| ["$@", "${@", "$*"].iter().any(|all| script.contains(all))),
        "this shell script would drop the flags that connect the CCM to its gateway; run the CCM directly, or end its \
         line in the script with \"$@\""
    );
    let candidates: Vec<PathBuf> = if program.contains('/') {
        vec![program.into()]
    } else {
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).map(|dir| dir.join(program)).collect()
    };
    let files: Vec<_> = candidates.iter().filter_map(|path| path.metadata().ok()).filter(|it| it.is_file()).collect();
    ensure!(
        !files.is_empty(),
        "cannot find the CCM {program:?}; give the path of its binary after `--`, or put it on PATH"
    );
    let is_executable = files.iter().any(|file| file.permissions().mode() & 0o111 != 0);
    ensure!(is_executable, "{program} is not executable; run chmod +x on it");
    Ok(())
}

/// A running command. Dropping this kills the command and every process that it has started.
pub(crate) struct ChildProcess {
    pub(crate) child: Child,
    /// Holds the watcher's stdin open.
    _watcher: Child,
}

impl ChildProcess {
    /// With an `output`, the command writes to that file in place of metes' own standard output and error.
    pub(crate) fn spawn(command: &[String], environment: &[(&str, &OsStr)], output: Option<&File>) -> Result<Self> {
        let metes = std::env::current_exe().context("cannot find metes' own binary")?;
        // In a separate process group, the CCM gets Ctrl-C only once, from metes. A second would abort its shutdown.
        let watcher = Command::new(&metes).args(["tether", "watch"]).stdin(Stdio::piped()).process_group(0).spawn()?;
        let group = watcher.id().context("the helper process that watches the CCM has exited")?.try_into()?;
        let stream = || output.map_or(Ok(Stdio::inherit()), |file| file.try_clone().map(Stdio::from));
        let child = Command::new(&metes)
            .args(["tether", "exec", &std::process::id().to_string(), "--"])
            .args(command)
            .envs(environment.iter().copied())
            .stdout(stream()?)
            .stderr(stream()?)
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
