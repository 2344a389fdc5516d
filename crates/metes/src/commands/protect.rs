//! `metes protect`.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use metes_api::Pattern;
use metes_controller::protect;
use metes_policy::pattern;

use crate::{
    cluster::{connect::Connection, wait},
    install::{Object, preflight},
    report::output::{Format, print},
};

const UNLOAD_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The API user that the CCM deletes Nodes as, such as system:serviceaccount:kube-system:cloud-controller-manager
    #[arg(long, value_name = "USER", value_parser = NonEmptyStringValueParser::new())]
    identity: String,
    /// A pattern for the providerIDs of the Nodes that it may delete; * matches anything. Can be repeated
    #[arg(long = "provider-id", value_name = "PATTERN", required_unless_present = "undo", value_parser = NonEmptyStringValueParser::new())]
    provider_ids: Vec<String>,
    /// Print the policy, or with --undo its name, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print the policy in this format
    #[arg(short, long, value_name = "FORMAT", requires = "dry_run", conflicts_with = "undo")]
    output: Option<Format>,
    /// Remove this user's policy
    #[arg(long)]
    undo: bool,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    if let Some((namespace, name)) =
        args.identity.split_once('/').filter(|_| !args.identity.contains(':') && !args.undo)
    {
        bail!("--identity is an API user's name; that ServiceAccount's is system:serviceaccount:{namespace}:{name}");
    }
    crate::launch::presets::doubt_about(&args.provider_ids).iter().for_each(|note| eprintln!("note: {note}"));
    let (user, patterns): (_, Vec<_>) = (&args.identity, args.provider_ids.into_iter().map(Pattern).collect());
    let (name, policy) = (protect::name(user), protect::policy(user, &patterns));
    match (args.dry_run, args.undo) {
        (true, true) => return print(&format!("Would delete the admission policy {name} and its binding.\n")),
        (true, false) => return print(&args.output.unwrap_or(Format::Yaml).manifest(&policy.objects)?),
        (false, _) => {}
    }
    let cluster = connection.open().await?;
    preflight::check(&cluster, &[preflight::PROTECT]).await?;
    let objects =
        policy.objects.iter().map(|object| Object::new(&cluster.client, object.clone())).collect::<Result<Vec<_>>>()?;

    if args.undo {
        let mut existed = false;
        for object in &objects {
            existed |= object.delete().await?;
        }
        let unloaded = async || Ok((!policy.has_any_revision_in_force(&cluster.client).await).then_some(()));
        wait::until(UNLOAD_TIMEOUT, "the API server to drop the policy", unloaded).await?;
        return print(&if existed {
            format!("{user} is limited no more.\n")
        } else {
            format!("{user} had no such policy.\n")
        });
    }
    for object in &objects {
        object.apply().await?;
    }
    policy.prove(&cluster.client).await.map_err(|why| anyhow!(why))?;
    print(&format!(
        "{user} can now delete only Nodes whose providerID fits {} (admission policy {name}).\n\
         With --use-service-account-credentials, a CCM deletes as {} instead.\n",
        pattern::quoted(&patterns),
        metes_api::keys::SHARED_IDENTITIES[1]
    ))
}
