//! `metes inject`.

mod class;
mod find;
mod in_place;
mod kustomize;
mod notes;
mod others;
mod patch;
mod pod;
mod record;
mod rename;
mod rollout;
mod secrets;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use metes_api::ClassName;
use metes_policy::{add_ons::injected_class, placement::Placement};
use serde_json::{Value, json};

use crate::{
    input::Manifest,
    launch::{
        sidecar::{Sidecar, SidecarArgs, first_port},
        workload::{ccms_named, pod_spec},
    },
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
    sidecar: SidecarArgs,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    others: others::Others,
    /// The first of the ten ports that the class may use [default: derived from the class's name, between 11000
    /// and 29990]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1024..=65526))]
    first_port: Option<u16>,
    /// The output format. kustomize writes a folder instead of printing. patch prints a kustomize Component for the
    /// vendor's objects, and class prints the objects that metes adds
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Output,
    /// The folder for -o kustomize [default: metes-CLASS]
    #[arg(long, value_name = "FOLDER")]
    folder: Option<PathBuf>,
    /// Reverse an earlier inject, and print the original manifest
    #[arg(long)]
    undo: bool,
}

#[derive(Clone, Default, clap::Args)]
struct Choices {
    /// Keep every object's name, to adopt the CCM that this manifest has installed
    #[arg(long)]
    in_place: bool,
    /// Leave the CloudClass out of the output, because you keep it elsewhere
    #[arg(long)]
    no_class: bool,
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
    /// The name of the CCM's workload, if metes finds no CCM or several
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// The name of the CCM's container, if metes finds no CCM or several
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Make the CCM read the Secret NEW instead of OLD, for another cloud account. Can be repeated
    #[arg(long = "secret", value_name = "OLD=NEW", conflicts_with = "in_place")]
    secrets: Vec<secrets::Replacement>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    Yaml,
    Json,
    Kustomize,
    Patch,
    Class,
}

struct Settings {
    class: ClassName,
    sidecar: Sidecar,
    first_port: u16,
    choices: Choices,
}

struct Rewritten {
    /// The manifest's objects, in their order.
    objects: Vec<Value>,
    added: Vec<Value>,
    notes: Vec<String>,
}

/// Returns the vendor's original objects, and their rewritten form.
fn inject(objects: Vec<Value>, settings: &Settings) -> Result<(Vec<Value>, Rewritten)> {
    let (original, earlier_class) = record::undo(objects)?;
    let earlier_class = earlier_class.filter(|it| it["metadata"]["name"] == settings.class.as_str());
    let found = find::find(&original, &settings.choices)?;
    let mut rewritten = match settings.choices.in_place {
        true => in_place::rewrite(&original, &found, settings)?,
        false => rename::rewrite(&original, &found, earlier_class.as_ref(), settings)?,
    };
    rewritten.added.retain(|object| !settings.choices.no_class || object["kind"] != "CloudClass");
    rewritten.notes.extend(notes::of_class(&found, &rewritten, settings));
    let class = rewritten.added.iter_mut().find(|object| object["kind"] == "CloudClass");
    if let (Some(class), Some(earlier)) = (class, earlier_class) {
        *class = class::keeping_edits(class, earlier, &settings.choices);
    }
    Ok((original, rewritten))
}

/// As [`inject`], with the changes to add-ons and companions.
fn rewrite(
    objects: Vec<Value>,
    settings: &Settings,
    others: &others::Others,
    changes_ccm: bool,
) -> Result<(Vec<Value>, Rewritten)> {
    let has_pin = |object: &&Value| injected_class(&Placement::read(pod_spec(object))).is_some();
    let pins = objects.iter().filter(has_pin).count();
    let (original, mut rewritten) = if changes_ccm {
        inject(objects, settings)?
    } else {
        let original = others.undo(objects)?;
        (original.clone(), Rewritten { objects: original, added: Vec::new(), notes: Vec::new() })
    };
    others.rewrite(&mut rewritten, &settings.class, &settings.sidecar, settings.choices.namespace.as_deref())?;
    if rewritten.objects.iter().filter(has_pin).count() < pins {
        rewritten
            .notes
            .push("an earlier run's pin of an add-on has been removed; to keep it, give --add-on again".into());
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
    ensure!(
        args.choices.in_place || !args.others.is_empty() || args.output != Output::Patch,
        "-o patch renames nothing, so it needs --in-place; for a second install, use -o kustomize"
    );
    let has_ccm =
        args.choices.workload.is_some() || !ccms_named(&objects, |_| args.choices.container.as_deref()).is_empty();
    let changes_ccm = args.others.is_empty() || (args.choices.in_place && has_ccm);
    ensure!(
        changes_ccm || args.output != Output::Class,
        "an add-on or a companion gets no class of its own; remove -o class"
    );
    let first_port = args.first_port.unwrap_or_else(|| first_port(&class, None));
    let sidecar = if changes_ccm || args.others.needs_gateway() { args.sidecar.resolve()? } else { Sidecar::default() };
    let settings = Settings { class, sidecar, first_port, choices: args.choices };
    let (original, mut rewritten) = rewrite(objects, &settings, &args.others, changes_ccm).context(name)?;
    match args.output {
        Output::Yaml | Output::Json => print(&render(record::record(&original, &rewritten)?)?)?,
        Output::Class => print(&render(rewritten.added.clone())?)?,
        Output::Patch => {
            let patches = kustomize::patches(original.iter().zip(&rewritten.objects))?;
            let component =
                json!({"apiVersion": "kustomize.config.k8s.io/v1alpha1", "kind": "Component", "patches": patches});
            print(&render(vec![component])?)?;
            rewritten.notes.extend(
                changes_ccm.then(|| "the gateway waits for its class; to print the class, use -o class".into()),
            );
        }
        Output::Kustomize => {
            let folder = args.folder.unwrap_or_else(|| format!("metes-{}", settings.class).into());
            kustomize::write_overlay(&folder, &original, &rewritten)
                .with_context(|| format!("cannot write {}", folder.display()))?;
            print(&format!("Wrote {0}. Apply it with: kubectl apply -k {0}\n", folder.display()))?;
        }
    }
    rewritten.notes.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(())
}
