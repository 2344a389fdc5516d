//! Marks a trial's class as abandoned when its command ends without cleaning up, even by `kill -9`.

use std::{io::Read, process::Stdio};

use anyhow::{Context, Result};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::timed;
use serde_json::json;
use tokio::process::{Child, Command};

use crate::cluster::connect::{Cluster, Connection, plain};

/// What `try` starts itself with.
#[derive(clap::Args)]
pub(crate) struct Args {
    class: ClassName,
    uid: String,
}

pub(super) async fn mark(cluster: &Cluster, class: &ClassName, uid: &str, state: &str) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"uid": uid, "labels": {keys::TRIAL: state}}}));
    let marked =
        timed(Api::<CloudClass>::all(cluster.client.clone()).patch(class.as_str(), &PatchParams::default(), &patch))
            .await;
    marked.map(drop).map_err(plain)
}

/// Starts a process that marks the class once this one has ended. Dropping it calls that off.
pub(super) fn watch(connection: &Connection, class: &ClassName, uid: &str) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe().context("cannot find metes' own binary")?);
    command.args(["abandon", class.as_str(), uid]).args(connection.to_args());
    Ok(command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?)
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let _ = std::io::stdin().read(&mut [0]);
    mark(&connection.open().await?, &args.class, &args.uid, keys::ABANDONED).await
}
