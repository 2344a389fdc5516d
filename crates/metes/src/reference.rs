//! Keeps the docs consistent with the code: generates the reference pages, and parses every documented command.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use clap::{CommandFactory, Parser};
use kube::CustomResourceExt;
use metes_testbed::manual::{blocks, pages, root};
use serde_json::{Value, json};

use crate::Cli;

fn assert_current(file: &str, text: &str) {
    let path = root().join(file);
    if std::env::var_os("METES_UPDATE").is_some() {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).is_ok_and(|present| present == text),
        "{file} is stale; run: METES_UPDATE=1 cargo test --bin metes"
    );
}

fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|").replace('*', "\\*").replace('<', "&lt;")
}

fn fields(schema: &Value, path: &str, page: &mut String) {
    for (name, field) in
        schema["properties"].as_object().into_iter().flatten().filter(|(name, _)| *name != "conditions")
    {
        let path = format!("{path}.{name}");
        let kind = match (&field["enum"], field["type"].as_str()) {
            (Value::Array(values), _) => {
                values.iter().filter_map(Value::as_str).map(|it| format!("`{it}`")).collect::<Vec<_>>().join(", ")
            }
            (_, Some("array")) => format!("up to {} {}s", field["maxItems"], field["items"]["type"].as_str().unwrap()),
            (_, kind) => kind.unwrap_or("integer or string").into(),
        };
        let default =
            field.get("default").filter(|default| !default.is_object()).map(|it| format!("`{it}`")).unwrap_or_default();
        writeln!(page, "| `{}` | {kind} | {default} | {} |", &path[1..], cell(field["description"].as_str().unwrap()))
            .unwrap();
        if field["properties"].get("matchLabels").is_none() {
            fields(field, &path, page);
            fields(&field["items"], &format!("{path}[]"), page);
        }
    }
}

#[test]
fn the_api_reference_is_the_crd() {
    let mut page = "# API reference\n\n<!-- Generated from the CRD. -->\n\nThe fields of a `CloudClass` in `metes.dev/v1alpha1`. \
                    [CloudClass](cloudclass.md) has its conditions.\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n"
        .to_owned();
    fields(&json!(metes_api::CloudClass::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"], "", &mut page);
    assert_current("docs/reference/api.md", &page);
}

#[test]
fn the_charts_crd_is_the_crd() {
    let crd = crate::install::manifest::objects()
        .into_iter()
        .find(|object| object["kind"] == "CustomResourceDefinition")
        .unwrap();
    assert_current("charts/metes/files/crd.json", &format!("{crd:#}\n"));
}

/// A template can read neither `values.yaml` nor a file outside the chart.
#[test]
fn the_charts_copies_are_current() {
    for (original, copy) in [
        ("charts/metes/values.yaml", "defaults.yaml"),
        ("monitoring/alerts.yaml", "alerts.yaml"),
        ("monitoring/dashboard.json", "dashboard.json"),
    ] {
        assert_current(&format!("charts/metes/files/{copy}"), &std::fs::read_to_string(root().join(original)).unwrap());
    }
}

fn flags<'a>(arguments: impl Iterator<Item = &'a clap::Arg>, page: &mut String) {
    page.push_str("\n| Argument | Meaning |\n|---|---|\n");
    for argument in arguments.filter(|it| !it.is_hide_set() && !["help", "version"].contains(&it.get_id().as_str())) {
        let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        let values: Vec<_> = argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        let mut help = argument.get_help().unwrap().to_string();
        if argument.get_action().takes_values() {
            help.extend((!values.is_empty()).then(|| format!(" [one of: {}]", values.join(", "))));
            help.extend(argument.get_default_values().first().map(|value| format!(" [default: {}]", value.display())));
        }
        writeln!(page, "| `{short}{argument}` | {} |", cell(&help)).unwrap();
    }
}

#[test]
fn the_command_reference_is_the_command_line() {
    let mut cli = Cli::command();
    cli.build();
    let mut page = "# Command reference\n\n<!-- Generated from the command line. -->\n\n## Every command\n".to_owned();
    flags(cli.get_arguments(), &mut page);
    for command in cli.get_subcommands().filter(|command| !command.is_hide_set() && command.get_name() != "help") {
        writeln!(page, "\n## metes {}\n\n{}.", command.get_name(), command.get_about().unwrap()).unwrap();
        flags(command.get_arguments().filter(|argument| !argument.is_global_set()), &mut page);
    }
    assert_current("docs/reference/commands.md", &page);
}

#[test]
fn the_vendor_table_is_the_presets() {
    let mut page = "# Vendors\n\n<!-- Generated from the presets. -->\n\n\
        `init`, `inject` and `run` take what they know of a vendor's CCM from the presets in\n\
        [`vendors.yaml`](../../crates/metes/src/launch/vendors.yaml). For a provider that is not listed, metes assumes the\n\
        providerIDs `NAME://*` and the flags of `k8s.io/cloud-provider`. You can also [supply a preset](../guides/adopt.md#your-own-preset).\n\n\
        The column *Tested* says how far each preset has been checked:\n\n\
        - **run:** the vendor's unmodified binary runs in the tests.\n\
        - **injected:** the vendor's manifest went through admission and through `metes inject`, on a real API server. The\n  \
        vendor's binary did not run.\n\
        - **read:** the preset comes only from reading the vendor's source.\n\n\
        | Vendor | `--cloud-provider` | providerIDs | Tested | Notes |\n|---|---|---|---|---|\n"
        .to_owned();
    let mut details = String::new();
    for vendor in crate::launch::presets::all().unwrap() {
        let [name, tested, note] = vendor.manual;
        let code = |items: &[String]| items.iter().map(|it| format!("`{it}`")).collect::<Vec<_>>();
        let ids = code(&vendor.provider_ids);
        let ports: Vec<_> = vendor.servers.iter().filter_map(|server| Some(server.port?.to_string())).collect();
        let facts = [
            ("Source", code(vendor.source.as_slice())),
            ("Example providerID", code(&vendor.examples[..vendor.examples.len().min(1)])),
            ("Ports", ports),
            ("Routes", vendor.routes.then(|| "yes".into()).into_iter().collect()),
            ("Lease", code(vendor.lease.as_slice())),
            ("Finalizers", code(&vendor.finalizers)),
            ("Load balancer classes", code(&vendor.load_balancer_classes)),
            ("Annotations that identify a load balancer", code(&vendor.load_balancer_annotations)),
        ];
        let facts =
            facts.iter().filter(|(_, it)| !it.is_empty()).map(|(what, it)| format!(" {what}: {}.", it.join(", ")));
        writeln!(details, "- **`{}`.**{}", vendor.provider, facts.collect::<String>()).unwrap();
        let notes = [
            Some(&*note).filter(|note| !note.is_empty()),
            vendor.caution.as_deref(),
            vendor.ipam.then_some("The CCM can [allocate pod CIDRs](#pod-cidrs)."),
            vendor
                .sweeps
                .then_some("The CCM deletes every load balancer of its `--cluster-name` that it does not serve."),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(" ");
        let ids = if ids.is_empty() { "any".into() } else { ids.join(", ") };
        writeln!(page, "| {name} | `{}` | {ids} | {tested} | {notes} |", vendor.provider).unwrap();
    }
    page += "\n## Details\n\nEach source is a repository on GitHub. Where no Lease is given, the CCM uses \
        `kube-system/cloud-controller-manager`.\n\n";
    page += &details;
    page += "\n## Pod CIDRs\n\nA CCM that allocates pod CIDRs learns which are taken from the Nodes that it sees. Behind a gateway \
        it does not see\nother classes' Nodes, so give the CCM a `--cluster-cidr` that no other Node uses.\n";
    assert_current("docs/reference/vendors.md", &page);
}

#[test]
fn every_documented_command_parses() {
    let mut count = 0;
    for page in pages() {
        let script = blocks(&page, "sh").concat().replace("\\\n", " ");
        let commands = script.lines().flat_map(|line| line.split(['|', '>', '&'])).map(str::trim);
        for command in commands.filter(|command| command.starts_with("metes ")) {
            let words = shlex::split(&command.replace("$BUILD", "1")).unwrap();
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{}: {command}: {error}", page.display()));
            count += 1;
        }
    }
    assert!(count > 25, "only {count} commands were found");
}

/// The lines of a page that are outside its code blocks.
fn prose(page: &Path) -> String {
    std::fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The file and the anchor of each link from a page into the repository.
fn links(page: &Path) -> Vec<(PathBuf, String)> {
    let text = prose(page);
    let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    let resolve = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let path = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
        let path = path.canonicalize().unwrap_or_else(|error| panic!("{}: {target}: {error}", page.display()));
        (path, anchor.to_owned())
    };
    targets.filter(|target| !target.contains("://")).map(resolve).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    text.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in pages() {
        for (file, wanted) in links(&page).into_iter().filter(|(_, wanted)| !wanted.is_empty()) {
            let found = prose(&file).lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            assert!(found, "{} links to #{wanted}, which {} lacks", page.display(), file.display());
        }
    }
}

#[test]
fn the_index_links_to_every_page() {
    let docs = root().join("docs").canonicalize().unwrap();
    let index = docs.join("README.md");
    let linked: Vec<_> = links(&index).into_iter().map(|(file, _)| file).chain([index]).collect();
    for page in pages().iter().map(|page| page.canonicalize().unwrap()).filter(|page| page.starts_with(&docs)) {
        assert!(linked.contains(&page), "docs/README.md does not link to {}", page.display());
    }
}
