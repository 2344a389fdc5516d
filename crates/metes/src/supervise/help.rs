//! Asks a CCM what it understands. Vendors differ in their flags and in their controllers' names.

use std::{process::Stdio, time::Duration};

use crate::launch::command_line::CommandLine;

const TIMEOUT: Duration = Duration::from_secs(10);

/// What the CCM prints for `--help`; nothing if that fails. `command` must already point at the gateway.
pub(super) async fn ask(command: &CommandLine) -> String {
    let mut asking = command.clone();
    asking.set("help", "true", "");
    let [program, arguments @ ..] = &asking.0[..] else { return String::new() };
    let mut child = tokio::process::Command::new(program);
    child.args(arguments).envs(command.get("kubeconfig").map(|path| ("KUBECONFIG", path)));
    match tokio::time::timeout(TIMEOUT, child.stdin(Stdio::null()).kill_on_drop(true).output()).await {
        Ok(Ok(output)) => String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        _ => String::new(),
    }
}
