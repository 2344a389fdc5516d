//! Child processes with a log file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::Mutex;

use rustix::process::{Pid, Signal, kill_process};

use crate::watchdog::Group;
use crate::{Port, wait};

const TAIL_LINES: usize = 30;

/// A child process. It is killed, with its process group, on drop or when the test process ends in any way.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    /// Kept open, so the log can be read after its directory is gone.
    log: File,
    quiet: bool,
    health_port: Option<Port>,
    _group: Group,
}

impl Process {
    /// Runs `command` with its stdout and stderr in a new file in `log_dir`.
    pub fn spawn(name: &str, mut command: Command, log_dir: &Path) -> Self {
        let prefix = format!("{}-", name.replace('/', "-"));
        let file = tempfile::Builder::new().prefix(&prefix).suffix(".log").append(true).tempfile_in(log_dir);
        let file = file.unwrap_or_else(|error| panic!("cannot make a log in {}: {error}", log_dir.display()));
        let (log, _) = file.keep().unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());

        let group = Group::new();
        let child =
            group.spawn(&mut command).unwrap_or_else(|error| panic!("cannot run {name} ({command:?}): {error}"));
        Self { name: name.to_owned(), child: Mutex::new(child), log, quiet: false, health_port: None, _group: group }
    }

    /// Keeps the log out of a failing test's output.
    pub(crate) fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Keeps the port whose [`Port::health_flag`] the process was given.
    pub fn with_health_port(mut self, port: Port) -> Self {
        self.health_port = Some(port);
        self
    }

    pub(crate) fn health_port(&self) -> u16 {
        self.health_port.as_ref().unwrap_or_else(|| panic!("{} was started with no health port", self.name)).number()
    }

    /// Whether this process is the one that a Lease's `holderIdentity` names.
    pub fn is_holder(&self, holder: &str) -> bool {
        holder.contains(&format!("_{}_", self.pid()))
    }

    /// All that the process has printed so far.
    pub fn log(&self) -> String {
        let mut bytes = vec![0; self.log.metadata().unwrap().len().try_into().unwrap()];
        self.log.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Waits until the log contains `text`. Panics if the process ends without having printed it.
    ///
    /// The wording of metes' own log may change, so give only an identifier, such as a name or a flag, that a line must have.
    pub async fn wait_for_log(&self, text: &str) {
        wait::for_(&format!("{} to log {text:?}", self.name), async || {
            let status = self.status();
            let found = self.log().contains(text);
            if let (false, Some(status)) = (found, status) {
                panic!("{} ended ({status}) without logging {text:?}", self.name);
            }
            found
        })
        .await;
    }

    /// The process ID.
    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Signals the process alone, not its children. Does nothing if it has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock().unwrap();
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
    }

    /// Waits for the process to end.
    pub async fn wait(&self) -> ExitStatus {
        wait::until(&format!("{} to end", self.name), async || self.status()).await
    }

    /// Whether the process has yet to end.
    pub fn is_running(&self) -> bool {
        self.status().is_none()
    }

    /// Resident memory now, without that of its children. Linux only.
    pub fn rss_kib(&self) -> u64 {
        self.memory("VmRSS:")
    }

    /// The most resident memory so far, without that of its children. Linux only.
    pub fn peak_rss_kib(&self) -> u64 {
        self.memory("VmHWM:")
    }

    pub(crate) fn assert_running(&self) {
        if let Some(status) = self.status() {
            panic!("{} ended ({status}):\n{}", self.name, self.tail());
        }
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    fn memory(&self, field: &str) -> u64 {
        self.assert_running();
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("measuring memory needs /proc");
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
        kib.unwrap_or_else(|| panic!("{} has no {field}", self.name))
    }

    fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() && !self.quiet {
            eprintln!("---- end of the log of {} ----\n{}", self.name, self.tail());
        }
    }
}
