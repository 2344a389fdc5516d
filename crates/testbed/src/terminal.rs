//! Running metes on a pseudo-terminal, as a person does.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;

use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use rustix::pty::{self, OpenptFlags};

use crate::Metes;
use crate::watchdog::Group;

impl Metes {
    /// Runs `metes` to its end as the admin, with a terminal as its standard input, output and error.
    ///
    /// `typed` is typed ahead, such as `"y\n"`, and then Ctrl-D, so that a question with no answer does not wait.
    /// Returns the exit status and all that the terminal showed.
    pub async fn cli_on_terminal(&self, args: &[&str], typed: &str) -> (ExitStatus, String) {
        let (mut keyboard, terminal) = open_terminal();
        keyboard.write_all(format!("{typed}\x04").as_bytes()).expect("cannot type on the terminal");
        let group = Group::new();
        let mut child = tokio::process::Command::new(self.binary())
            .args(args)
            .env("KUBECONFIG", self.admin_kubeconfig())
            .env("TMPDIR", self.dir())
            .stdin(terminal.try_clone().unwrap())
            .stdout(terminal.try_clone().unwrap())
            .stderr(terminal)
            .process_group(group.id())
            .spawn()
            .expect("cannot run metes");
        let screen = tokio::task::spawn_blocking(move || {
            let mut shown = Vec::new();
            // Linux reports an error in place of the end of the file once the last process has closed the terminal.
            let _ = keyboard.read_to_end(&mut shown);
            String::from_utf8_lossy(&shown).replace("\r\n", "\n")
        });
        let status = child.wait().await.expect("cannot wait for metes");
        drop(group);
        (status, screen.await.unwrap())
    }
}

/// The person's end of a new pseudo-terminal, and the program's.
fn open_terminal() -> (File, File) {
    let person = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).expect("cannot open a pseudo-terminal");
    rustix::io::fcntl_setfd(&person, FdFlags::CLOEXEC).unwrap();
    pty::grantpt(&person).and_then(|()| pty::unlockpt(&person)).expect("cannot unlock the pseudo-terminal");
    let name = pty::ptsname(&person, Vec::new()).unwrap();
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let program = rustix::fs::open(OsStr::from_bytes(name.as_bytes()), flags, Mode::empty()).unwrap();
    (person.into(), program.into())
}
