//! `metes install`.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{
    cluster::connect::Connection,
    install::{
        self, Object, Purpose,
        deployment::{self, Placement},
        manifest, preflight,
    },
    report::output::{Format, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Install no Deployment: you run `metes controller` yourself
    #[arg(long)]
    no_workloads: bool,
    #[command(flatten)]
    placement: Placement,
    /// How many controllers to run, each on a Node of its own
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..))]
    replicas: u16,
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
        let image = args.placement.image.as_deref().context(
            "give the image of metes with --image or METES_IMAGE (docs/start/install.md says how to build one), or use --no-workloads",
        )?;
        deployment::objects(image, args.placement.api_server.as_ref(), args.replicas)
    };
    let all: Vec<Value> = [manifest::objects(), workloads.clone()].concat();
    let rendered = args.output.unwrap_or(Format::Yaml).manifest(&all)?;
    if args.dry_run {
        return print(&rendered);
    }

    let cluster = connection.open().await?;
    preflight::check(&cluster, &[preflight::INSTALL, if args.no_workloads { &[] } else { preflight::WORKLOADS }])
        .await?;
    let mut applied = install::install(&cluster, Purpose::Install).await?;
    for manifest in workloads {
        let object = Object::new(&cluster.client, manifest)?;
        object.apply().await?;
        applied.push(object.label());
    }
    if args.output.is_some() {
        return print(&rendered);
    }
    let next = if args.no_workloads { "start the controller with `metes controller`, and run" } else { "run" };
    print(&format!(
        "{} applied\n\nNext, {next} `metes init` to see the classes that this cluster needs.\n",
        applied.join(" applied\n")
    ))
}
