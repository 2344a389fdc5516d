//! `metes inject`.

mod pod;
mod record;
mod rewrite;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use metes_api::ClassName;
use rewrite::Rewritten;
use serde_json::{Value, json};

use crate::{
    input::Manifest,
    output::{Format, print, yaml_documents},
    setup::workloads::{ApiServer, Placement},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A name for the CCM's CloudClass
    #[arg(long, value_name = "CLASS", required_unless_present = "undo")]
    class: Option<ClassName>,
    /// The vendor's manifest; - is standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    placement: Placement,
    /// Make the class the default for Services that name none
    #[arg(long)]
    default: bool,
    /// The CCM's --cloud-provider, if the manifest does not show it
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// A pattern for the CCM's providerIDs, in place of the vendor's preset. Can be repeated
    #[arg(long = "provider-id", value_name = "PATTERN")]
    provider_ids: Vec<String>,
    /// The namespace that the manifest is applied to, if it names none
    #[arg(short, long)]
    namespace: Option<String>,
    /// The first of the class's ten ports [default: from the class's name, between 11000 and 29990]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1024..=65526))]
    first_port: Option<u16>,
    /// How to give the result; kustomize writes a folder
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Output,
    /// The folder for -o kustomize [default: metes-CLASS]
    #[arg(long, value_name = "FOLDER")]
    folder: Option<PathBuf>,
    /// Print the manifest as it was before it was injected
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
    api_server: Option<ApiServer>,
    default: bool,
    provider: Option<String>,
    provider_ids: Vec<String>,
    namespace: Option<String>,
    first_port: u16,
}

/// Below the node ports. `doctor` reports the rare two classes that get the same.
fn first_port(class: &ClassName) -> u16 {
    11_000 + 10 * u16::try_from(metes_policy::stable_hash(class.as_str()) % 1900).unwrap_or(0)
}

/// The vendor's own objects, and what becomes of them.
fn inject(objects: Vec<Value>, settings: &Settings) -> Result<(Vec<Value>, Rewritten)> {
    let (original, earlier_class) = record::undo(objects)?;
    let mut rewritten = rewrite::rewrite(&original, settings)?;
    // What the user has edited in the class that an earlier run added outlives this one.
    let class = rewritten.added.iter_mut().find(|object| object["kind"] == "CloudClass");
    if let (Some(class), Some(mut earlier)) =
        (class, earlier_class.filter(|it| it["metadata"]["name"] == settings.class.as_str()))
    {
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
    let settings = Settings {
        first_port: args.first_port.unwrap_or_else(|| first_port(&class)),
        class,
        image: args
            .placement
            .image
            .context("give the image of metes with --image or METES_IMAGE; docs/install.md says how to build one")?,
        api_server: args.placement.api_server,
        default: args.default,
        provider: args.provider,
        provider_ids: args.provider_ids,
        namespace: args.namespace,
    };
    let (original, rewritten) = inject(objects, &settings).context(name)?;
    if args.output == Output::Kustomize {
        let folder = args.folder.unwrap_or_else(|| format!("metes-{}", settings.class).into());
        write_overlay(&folder, &original, &rewritten).with_context(|| format!("cannot write {}", folder.display()))?;
        print(&format!("Wrote {0}. Apply it with: kubectl apply -k {0}\n", folder.display()))?;
    } else {
        print(&render(record::record(&original, &rewritten)?)?)?;
    }
    rewritten.notes.iter().for_each(|note| eprintln!("note: {note}"));
    Ok(())
}

/// The vendor's objects as they were, and a kustomization that makes the changes.
fn write_overlay(folder: &Path, original: &[Value], rewritten: &Rewritten) -> Result<()> {
    const HEADER: &str = "# Written by metes inject.\n";
    // It is replaced, since kustomize would carry a new name over to every User subject that has the old one.
    let is_account = |object: &Value| object["kind"] == "ServiceAccount";
    let patch = |(old, new): (&Value, &Value)| {
        let api_version = old["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        // A target's fields are regular expressions, in which an empty one matches anything.
        let name = metes_policy::pattern::regex(&[metes_api::Pattern(
            old["metadata"]["name"].as_str().unwrap_or_default().into(),
        )]);
        let target = json!({"group": format!("({group})"), "version": version, "kind": old["kind"], "name": name, "namespace": old["metadata"]["namespace"]});
        let deletion =
            json!({"apiVersion": "v1", "kind": old["kind"], "metadata": {"name": "any"}, "$patch": "delete"});
        json!({"target": target, "patch": if is_account(old) { deletion } else { json!(json_patch::diff(old, new)) }.to_string()})
    };
    let changed = || original.iter().zip(&rewritten.objects).filter(|(old, new)| old != new);
    let patches: Vec<_> = changed().map(patch).collect();
    let accounts = changed().filter(|(old, _)| is_account(old)).map(|(_, new)| new.clone());
    let added: Vec<_> = accounts.chain(rewritten.added.iter().cloned()).collect();
    let kustomization = json!({
        "apiVersion": "kustomize.config.k8s.io/v1beta1",
        "kind": "Kustomization",
        "resources": ["vendor.yaml", "metes.yaml"],
        "patches": patches,
    });
    let files = [("kustomization.yaml", &[kustomization][..]), ("vendor.yaml", original), ("metes.yaml", &added)];
    for (file, _) in &files {
        let present = std::fs::read(folder.join(file)).unwrap_or(HEADER.into());
        ensure!(
            present.starts_with(HEADER.as_bytes()),
            "{file} is there, and inject did not write it; choose another --folder"
        );
    }
    std::fs::create_dir_all(folder)?;
    files.iter().try_for_each(|(file, objects)| {
        Ok(std::fs::write(folder.join(file), HEADER.to_owned() + &yaml_documents(objects)?)?)
    })
}
