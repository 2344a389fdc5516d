//! `metes protect`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use metes_api::Pattern;
use metes_controller::protect;
use metes_policy::pattern;

use crate::{
    cluster::{Connection, wait},
    install::{Object, preflight},
    report::{Format, print},
};

const UNLOAD_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The user name with which the CCM deletes Nodes, such as
    /// system:serviceaccount:kube-system:cloud-controller-manager
    #[arg(long, value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    identity: String,
    /// A pattern for the providerIDs of the Nodes that the CCM may delete, where * matches anything. Can be repeated
    #[arg(long = "provider-id", value_name = "PATTERN", required_unless_present = "undo", value_parser = NonEmptyStringValueParser::new())]
    provider_ids: Vec<String>,
    /// Print the admission policy (with --undo, only its name), and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print the policy in this format
    #[arg(short, long, value_name = "FORMAT", requires = "dry_run", conflicts_with = "undo")]
    output: Option<Format>,
    /// Remove the admission policy for this --identity
    #[arg(long)]
    undo: bool,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    if let Some((namespace, name)) =
        args.identity.split_once('/').filter(|_| !args.identity.contains(':') && !args.undo)
    {
        bail!("--identity takes a user name; for that ServiceAccount, use system:serviceaccount:{namespace}:{name}");
    }
    crate::launch::presets::wildcard_note(&args.provider_ids).iter().for_each(|note| eprintln!("note: {note}"));
    let (user, patterns): (_, Vec<_>) = (&args.identity, args.provider_ids.into_iter().map(Pattern).collect());
    let (name, policy) = (protect::name(user), protect::policy(user, &patterns));
    match (args.dry_run, args.undo) {
        (true, true) => return print(&format!("Would delete the admission policy {name} and its binding.\n")),
        (true, false) => return print(&args.output.unwrap_or(Format::Yaml).manifest(&policy.objects)?),
        (false, _) => {}
    }
    let cluster = connection.open().await?;
    preflight::check(&cluster, &[preflight::PROTECT]).await?;
    let objects = Object::all(&cluster.client, policy.objects.iter().cloned())?;

    if args.undo {
        let mut existed = false;
        for object in &objects {
            existed |= object.delete().await?;
        }
        let unloaded = async || Ok((!policy.has_any_revision_in_force(&cluster.client).await).then_some(()));
        wait::until(UNLOAD_TIMEOUT, "the API server to stop enforcing the admission policy", unloaded).await?;
        let outcome = if existed { "is no longer restricted" } else { "had no admission policy from `metes protect`" };
        return print(&format!("{user} {outcome}.\n"));
    }
    for object in &objects {
        object.apply().await?;
    }
    policy.prove(&cluster.client).await.map_err(|why| anyhow!(why))?;
    print(&format!(
        "{user} can now delete only Nodes whose providerID matches {} (admission policy {name}).\n\
         With --use-service-account-credentials, a CCM deletes Nodes as {}, so protect that identity instead.\n",
        pattern::quoted(&patterns),
        metes_api::keys::SHARED_IDENTITIES[1]
    ))
}
