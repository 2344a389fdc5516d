//! `metes install`.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    cluster::Connection,
    install::{
        self, Mode, Object,
        deployment::{self, NO_IMAGE, PodArgs, Settings},
        manifest, preflight,
    },
    report::{Format, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Do not install the controller's Deployment. You must then run `metes controller` yourself
    #[arg(long)]
    no_workloads: bool,
    #[command(flatten)]
    pod: PodArgs,
    #[command(flatten)]
    settings: Settings,
    /// Print the objects, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the objects in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let workloads = if args.no_workloads {
        Vec::new()
    } else {
        let image = args.pod.image.as_deref().with_context(|| format!("{NO_IMAGE}, or use --no-workloads"))?;
        deployment::objects(image, args.pod.api_server.as_ref(), &args.settings)
    };
    let all: Vec<Value> = [manifest::objects(), workloads.clone()].concat();
    let rendered = args.output.unwrap_or(Format::Yaml).manifest(&all)?;
    if args.dry_run {
        return print(&rendered);
    }

    let cluster = connection.open().await?;
    preflight::check(&cluster, &[preflight::INSTALL, if args.no_workloads { &[] } else { preflight::WORKLOADS }])
        .await?;
    let mut applied = install::install(&cluster, Mode::Install).await?;
    for object in Object::all(&cluster.client, workloads)? {
        object.apply().await?;
        applied.push(object.label());
    }
    if args.output.is_some() {
        return print(&rendered);
    }
    let next = if args.no_workloads { "start the controller with `metes controller`, and run" } else { "run" };
    let applied = applied.join(" applied\n");
    print(&format!("{applied} applied\n\nNext, {next} `metes init` to see the classes that this cluster needs.\n"))
}
