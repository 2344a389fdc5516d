//! Clean-up that does not depend on destructors, which statics, Ctrl-C and SIGKILL all skip.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

/// A shell that runs a script when its input closes: on drop, or when this process ends in any way.
struct Watchdog(Child);

impl Watchdog {
    fn spawn(script: &str, argument: impl AsRef<OsStr>) -> Self {
        // The kernel sends SIGHUP to an orphaned group that has a stopped member.
        let script = format!("trap '' HUP INT TERM; read -r _; {script}");
        let shell = Command::new("sh")
            .args(["-c", &script, "watchdog"])
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Self(shell.expect("cannot run sh"))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes the input first.
        let _ = self.0.wait();
    }
}

/// A process group that is killed on drop or when this process ends.
pub(crate) struct Group(Watchdog);

impl Group {
    /// The watchdog leads the group, so no member is ever unwatched and the group's ID cannot be reused.
    pub(crate) fn new() -> Self {
        Self(Watchdog::spawn("kill -s KILL 0", ""))
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        command.stdin(Stdio::null()).process_group(self.id()).spawn()
    }

    pub(crate) fn id(&self) -> i32 {
        self.0.0.id().cast_signed()
    }
}

/// A temporary directory that is removed on drop or when this process ends.
pub(crate) struct Scratch {
    path: PathBuf,
    _watchdog: Watchdog,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        let path =
            tempfile::Builder::new().prefix("metes-").tempdir().expect("cannot make a temporary directory").keep();
        // Processes that are being killed at the same moment may still add files.
        let watchdog = Watchdog::spawn(r#"for _ in 1 2 3; do rm -rf -- "$1" && break; sleep 1; done"#, &path);
        Self { path, _watchdog: watchdog }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        std::fs::write(&path, contents).unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        path
    }
}
