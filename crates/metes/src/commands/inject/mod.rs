//! `metes inject`.

mod kustomize;
mod pod;
mod record;
mod resources;
mod rewrite;
mod rollout;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{ValueEnum, builder::NonEmptyStringValueParser};
use metes_api::ClassName;
use resources::Resources;
use rewrite::Rewritten;
use serde_json::{Value, json};

use crate::{
    input::Manifest,
    install::deployment::{ApiServer, NO_IMAGE, PodArgs},
    report::{Format, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name for the CCM's CloudClass
    #[arg(long, value_name = "CLASS", required_unless_present = "undo")]
    class: Option<ClassName>,
    /// The vendor's manifest, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    pod: PodArgs,
    /// A Secret in the CCM's namespace with which to pull the metes image. Can be repeated
    #[arg(long = "image-pull-secret", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    image_pull_secrets: Vec<String>,
    /// The gateway container's resource requests. They are added to the default, or replace its values
    /// [default: cpu=10m,memory=24Mi]
    #[arg(long, value_name = "NAME=QUANTITY,…")]
    gateway_requests: Option<Resources>,
    /// The gateway container's resource limits, such as memory=64Mi [default: none]
    #[arg(long, value_name = "NAME=QUANTITY,…")]
    gateway_limits: Option<Resources>,
    /// Let OpenShift choose the gateway's user and group
    #[arg(long)]
    openshift: bool,
    /// Make this the default class, which serves the Services that ask for no class
    #[arg(long)]
    default: bool,
    /// The CCM's --cloud-provider, if the manifest does not show it
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// A pattern for the CCM's providerIDs, which replaces those of the vendor's preset. Can be repeated
    #[arg(long = "provider-id", value_name = "PATTERN")]
    provider_ids: Vec<String>,
    /// The namespace that you will apply the manifest to, if the manifest does not set one
    #[arg(short, long)]
    namespace: Option<String>,
    /// The first of the ten host ports that the class may use [default: derived from the class's name, between 11000
    /// and 29990]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1024..=65526))]
    first_port: Option<u16>,
    /// The output format. kustomize writes a folder instead of printing
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Output,
    /// The folder for -o kustomize [default: metes-CLASS]
    #[arg(long, value_name = "FOLDER")]
    folder: Option<PathBuf>,
    /// Reverse an earlier inject, and print the original manifest
    #[arg(long)]
    undo: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    Yaml,
    Json,
    Kustomize,
}

struct Settings {
    class: ClassName,
    image: String,
    image_pull_secrets: Vec<String>,
    /// The `resources` of the gateway's container.
    resources: Value,
    openshift: bool,
    api_server: Option<ApiServer>,
    default: bool,
    provider: Option<String>,
    provider_ids: Vec<String>,
    namespace: Option<String>,
    first_port: u16,
}

/// Stays below the NodePort range. In the rare case that two classes get the same ports, `doctor` reports it.
fn first_port(class: &ClassName) -> u16 {
    11_000 + 10 * u16::try_from(metes_policy::stable_hash(class.as_str()) % 1900).unwrap_or(0)
}

/// Returns the vendor's original objects, and their rewritten form.
fn inject(objects: Vec<Value>, settings: &Settings) -> Result<(Vec<Value>, Rewritten)> {
    let (original, earlier_class) = record::undo(objects)?;
    let earlier_class = earlier_class.filter(|it| it["metadata"]["name"] == settings.class.as_str());
    let mut rewritten = rewrite::rewrite(&original, earlier_class.as_ref(), settings)?;
    // Keep the user's edits to the class that an earlier run added.
    let class = rewritten.added.iter_mut().find(|object| object["kind"] == "CloudClass");
    if let (Some(class), Some(mut earlier)) = (class, earlier_class) {
        let mut kept = json!({"controller": {"identities": class["spec"]["controller"]["identities"]}});
        if settings.default {
            kept["services"] = class["spec"]["services"].clone();
        }
        if !settings.provider_ids.is_empty() {
            kept["nodes"] = json!({"providerIDs": settings.provider_ids});
        }
        json_patch::merge(&mut earlier, &json!({"spec": kept}));
        *class = earlier;
    }
    Ok((original, rewritten))
}

pub(crate) fn execute(args: Args) -> Result<()> {
    let manifest = Manifest::read(&args.file)?;
    manifest.classes()?;
    let Manifest { name, objects, .. } = manifest;
    let render =
        |objects: Vec<Value>| if args.output == Output::Json { Format::Json } else { Format::Yaml }.manifest(&objects);
    let Some(class) = args.class.filter(|_| !args.undo) else {
        return print(&render(record::undo(objects).context(name)?.0)?);
    };
    let image = args.pod.image.context(NO_IMAGE)?;
    let settings = Settings {
        first_port: args.first_port.unwrap_or_else(|| first_port(&class)),
        class,
        image,
        image_pull_secrets: args.image_pull_secrets,
        resources: resources::of_gateway(args.gateway_requests, args.gateway_limits),
        openshift: args.openshift,
        api_server: args.pod.api_server,
        default: args.default,
        provider: args.provider,
        provider_ids: args.provider_ids,
        namespace: args.namespace,
    };
    let (original, rewritten) = inject(objects, &settings).context(name)?;
    if args.output == Output::Kustomize {
        let folder = args.folder.unwrap_or_else(|| format!("metes-{}", settings.class).into());
        kustomize::write_overlay(&folder, &original, &rewritten)
            .with_context(|| format!("cannot write {}", folder.display()))?;
        print(&format!("Wrote {0}. Apply it with: kubectl apply -k {0}\n", folder.display()))?;
    } else {
        print(&render(record::record(&original, &rewritten)?)?)?;
    }
    rewritten.notes.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(())
}
