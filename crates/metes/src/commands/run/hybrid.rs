//! `metes run --hybrid-cloud`: everything that `run` needs, made from the CCM's provider name.

use anyhow::{Context, Result, ensure};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{Slim, timed};
use metes_policy::service::Service;
use serde_json::{Value, json};

use crate::{
    cluster::{
        connect::{Cluster, find_class, plain},
        heartbeat,
        snapshot::list,
    },
    install::{self, Purpose, preflight, service_account},
    launch::{command_line::CommandLine, presets},
    supervise::controller::Embedded,
};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "With --hybrid-cloud")]
pub(super) struct Args {
    /// A pattern for the CCM's providerIDs, in place of the vendor's preset; * matches anything. Can be repeated
    #[arg(long = "provider-id", value_name = "PATTERN", requires = "hybrid_cloud")]
    provider_ids: Vec<String>,
    /// Assign to the class the Services that already have a load balancer and no owner, or those of them that match
    #[arg(long, value_name = "SELECTOR", num_args = 0..=1, require_equals = true, default_missing_value = "", requires = "hybrid_cloud")]
    adopt: Option<String>,
    /// A further ClusterRole for the CCM, such as its vendor's. Can be repeated
    #[arg(long = "cluster-role", value_name = "NAME", requires = "hybrid_cloud")]
    cluster_roles: Vec<String>,
}

/// Installs what is missing, and makes the class with its ServiceAccount. Returns the class's name.
pub(super) async fn prepare(
    cluster: &Cluster,
    args: &Args,
    given: Option<ClassName>,
    command: &CommandLine,
) -> Result<ClassName> {
    let provider = command
        .provider()
        .context("--hybrid-cloud makes the class from the CCM's --cloud-provider; add that flag after `--`")?;
    let (named, config) = (given.is_some(), command.get("cloud-config").unwrap_or_default());
    let name = given.map_or_else(|| provider.parse().context("name the class with --class"), Ok)?;
    preflight::check(cluster, &[preflight::INSTALL, preflight::HOST]).await?;
    let classes = cluster.classes_if_installed().await?;
    Embedded::check(cluster, &classes)?;
    if let Ok(present) = find_class(&classes, &name) {
        check_is_same_ccm(present, &name, provider, (!named).then_some(config))?;
        ensure!(
            named || !heartbeat::is_served(cluster, &name).await?,
            "a CCM of class {name} is running. {}",
            second_account(&name)
        );
    }
    // Read before anything is changed, since the selector may be wrong.
    let adoptable = match &args.adopt {
        Some(selector) => list::<Service>(Api::all(cluster.client.clone()), Some(selector)).await?,
        None => Vec::new(),
    };

    install::install(cluster, Purpose::Lasting).await?;
    let mut spec = presets::preset(provider)?.class_spec(&args.provider_ids);
    spec["services"] = json!({"default": !classes.iter().any(|class| class.spec.services.default)});
    let patterns = spec["nodes"]["providerIDs"].clone();
    let class = json!({"metadata": {"annotations": {keys::CLOUD_CONFIG: config}}, "spec": spec});
    let created = service_account::create_class(cluster, &name, class).await?.is_some();
    let known = classes;
    let classes = cluster.classes().await?;
    let class = find_class(&classes, &name)?;
    if !created && find_class(&known, &name).is_err() {
        check_is_same_ccm(class, &name, provider, None)?;
        ensure!(named, "another command has just made class {name}. {}", second_account(&name));
    }
    if created {
        tracing::info!(class = %name, "created the CloudClass for the providerIDs {patterns}");
        yield_default(cluster, class, &classes).await?;
    } else if !args.provider_ids.is_empty() {
        edit(cluster, class, json!({"nodes": {"providerIDs": patterns}})).await?;
    }
    service_account::grant(cluster, &name, class, &args.cluster_roles).await?;
    for service in adoptable {
        adopt(cluster, &service, &name).await?;
    }
    Ok(name)
}

fn second_account(name: &ClassName) -> String {
    format!("For a second account, add --class with a new name; for the same account, add --class {name}")
}

/// Two accounts in one class would take turns at deleting each other's Nodes.
fn check_is_same_ccm(class: &CloudClass, name: &ClassName, provider: &str, config: Option<&str>) -> Result<()> {
    let controller = &class.spec.controller;
    ensure!(
        controller.identities.contains(&service_account::identity(name)) && !class.labels().contains_key(keys::TRIAL),
        "class {name} was not made by --hybrid-cloud; drop that flag to run as one of its identities, or choose another --class"
    );
    ensure!(
        controller.provider.as_deref() == Some(provider),
        "class {name} is for another provider; choose another --class"
    );
    if let (Some(config), Some(first)) = (config, class.annotations().get(keys::CLOUD_CONFIG)) {
        ensure!(config == first, "class {name} was made for --cloud-config={first:?}. {}", second_account(name));
    }
    Ok(())
}

/// Of two commands that start at once, each has seen no default class. The later one gives way.
async fn yield_default(cluster: &Cluster, class: &CloudClass, classes: &[CloudClass]) -> Result<()> {
    let age = |class: &CloudClass| (class.creation_timestamp(), class.name_any());
    let defaults: Vec<_> = classes.iter().filter(|class| class.spec.services.default).collect();
    if class.spec.services.default && defaults.iter().any(|other| age(other) < age(class)) {
        edit(cluster, class, json!({"services": {"default": false}})).await?;
    } else if class.spec.services.default {
        // A later class that looked before this one was stored still takes itself for the first.
        for later in defaults
            .into_iter()
            .filter(|other| age(other) > age(class) && other.annotations().contains_key(keys::CLOUD_CONFIG))
        {
            edit(cluster, later, json!({"services": {"default": false}})).await?;
        }
    }
    Ok(())
}

async fn edit(cluster: &Cluster, class: &CloudClass, spec: Value) -> Result<()> {
    let (classes, patch) = (Api::<CloudClass>::all(cluster.client.clone()), Patch::Merge(json!({"spec": spec})));
    let edited = timed(classes.patch(&class.name_any(), &PatchParams::default(), &patch)).await;
    edited.map(drop).map_err(plain).with_context(|| format!("cannot edit class {}", class.name_any()))
}

async fn adopt(cluster: &Cluster, Slim { facts: service, metadata }: &Slim<Service>, class: &ClassName) -> Result<()> {
    let has_no_owner = service.stamp.is_none() && service.class.is_none() && service.labels.get(keys::CLASS).is_none();
    if has_no_owner && service.has_cleanup() {
        let label = service.reference();
        let api = Api::<Slim<Service>>::namespaced(cluster.client.clone(), &service.namespace);
        let labelled = crate::cluster::assign::request(&api, metadata, keys::CLASS, class).await;
        labelled.map_err(plain).with_context(|| format!("cannot label {label}"))?;
        tracing::info!(%class, service = format!("{}/{}", service.namespace, service.name), "assigned the Service to the class");
    }
    Ok(())
}
