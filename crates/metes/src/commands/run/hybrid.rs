//! `metes run --hybrid-cloud`: installs metes, and creates a class from the CCM's provider name.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{Slim, merge_patch};
use metes_policy::service::Service;
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, find_class, heartbeat, send},
    install::{self, Mode, preflight, service_account},
    launch::{CommandLine, presets},
    supervise::Embedded,
};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "With --hybrid-cloud")]
pub(super) struct Args {
    /// A pattern for the CCM's providerIDs, which replaces those of the vendor's preset. * matches anything. Can be
    /// repeated
    #[arg(long = "provider-id", value_name = "PATTERN", requires = "hybrid_cloud")]
    provider_ids: Vec<String>,
    /// Assign the Services that have a load balancer but no owner to this class. With a label selector, only those that
    /// match
    #[arg(long, value_name = "SELECTOR", num_args = 0..=1, require_equals = true, default_missing_value = "", requires = "hybrid_cloud")]
    adopt: Option<String>,
    /// An additional ClusterRole to bind to the CCM, such as its vendor's. Can be repeated
    #[arg(long = "cluster-role", value_name = "NAME", requires = "hybrid_cloud")]
    cluster_roles: Vec<String>,
}

/// Installs what is missing, and creates the class and its ServiceAccount. Returns the class's name.
pub(super) async fn prepare(
    cluster: &Cluster,
    args: &Args,
    given: Option<ClassName>,
    command: &CommandLine,
) -> Result<ClassName> {
    let provider = command
        .provider()
        .context("--hybrid-cloud creates the class from the CCM's --cloud-provider; add that flag after `--`")?;
    let (named, config) = (given.is_some(), command.get("cloud-config").unwrap_or_default());
    let name = given.map_or_else(|| provider.parse().context("name the class with --class"), Ok)?;
    preflight::check(cluster, &[preflight::INSTALL, preflight::HOST]).await?;
    let classes = cluster.classes_if_installed().await?;
    Embedded::check(cluster, &classes)?;
    if let Ok(present) = find_class(&classes, &name) {
        check_is_same_ccm(present, &name, provider, (!named).then_some(config))?;
        ensure!(
            named || !heartbeat::is_served(cluster, &name).await?,
            "a CCM of class {name} is already running. {}",
            class_advice(&name)
        );
    }
    // List these first, so that an invalid selector fails before anything is changed.
    let adoptable = match &args.adopt {
        Some(selector) => cluster.list::<Service>(Some(selector)).await?,
        None => Vec::new(),
    };

    install::install(cluster, Mode::Permanent).await?;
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
        ensure!(named, "another command has just created class {name}. {}", class_advice(&name));
    }
    if created {
        tracing::info!(class = %name, "created the CloudClass for the providerIDs {patterns}");
        keep_one_default(cluster, class, &classes).await?;
    } else if !args.provider_ids.is_empty() {
        edit(cluster, class, json!({"nodes": {"providerIDs": patterns}})).await?;
    }
    service_account::grant(cluster, class, &args.cluster_roles).await?;
    for service in adoptable {
        adopt(cluster, &service, &name).await?;
    }
    Ok(name)
}

fn class_advice(name: &ClassName) -> String {
    format!("For another cloud account, add --class with a new name; for the same account, add --class {name}")
}

/// If two cloud accounts shared a class, each CCM would delete the other's Nodes.
fn check_is_same_ccm(class: &CloudClass, name: &ClassName, provider: &str, config: Option<&str>) -> Result<()> {
    let controller = &class.spec.controller;
    ensure!(
        controller.identities.contains(&service_account::identity(name)) && !class.labels().contains_key(keys::TRIAL),
        "class {name} was not created by --hybrid-cloud; remove that flag and run as one of the class's identities, \
         or choose another --class"
    );
    ensure!(
        controller.provider.as_deref() == Some(provider),
        "class {name} is for another provider; choose another --class"
    );
    if let (Some(config), Some(first)) = (config, class.annotations().get(keys::CLOUD_CONFIG)) {
        ensure!(config == first, "class {name} was created for --cloud-config={first:?}. {}", class_advice(name));
    }
    Ok(())
}

/// Two commands that start together can each create a default class. Only the older class stays the default.
async fn keep_one_default(cluster: &Cluster, class: &CloudClass, classes: &[CloudClass]) -> Result<()> {
    if !class.spec.services.default {
        return Ok(());
    }
    let age = |class: &CloudClass| (class.creation_timestamp(), class.name_any());
    let defaults = || classes.iter().filter(|class| class.spec.services.default);
    if defaults().any(|other| age(other) < age(class)) {
        return edit(cluster, class, json!({"services": {"default": false}})).await;
    }
    // A newer class stays the default if its command listed the classes before this one existed.
    for newer in defaults().filter(|it| age(it) > age(class) && it.annotations().contains_key(keys::CLOUD_CONFIG)) {
        edit(cluster, newer, json!({"services": {"default": false}})).await?;
    }
    Ok(())
}

async fn edit(cluster: &Cluster, class: &CloudClass, spec: Value) -> Result<()> {
    let edited = send(merge_patch(&cluster.all::<CloudClass>(), &class.name_any(), json!({"spec": spec}))).await;
    edited.map(drop).with_context(|| format!("cannot edit class {}", class.name_any()))
}

async fn adopt(cluster: &Cluster, Slim { facts: service, metadata }: &Slim<Service>, class: &ClassName) -> Result<()> {
    let has_no_owner = service.stamp.is_none() && service.class.is_none() && service.labels.get(keys::CLASS).is_none();
    if has_no_owner && service.has_cleanup() {
        let api = cluster.namespaced::<Slim<Service>>(&service.namespace);
        let labeled = crate::cluster::assign::request(&api, metadata, keys::CLASS, Some(class)).await;
        labeled.with_context(|| format!("cannot label {}", service.reference()))?;
        tracing::info!(%class, service = service.key(), "assigned the Service to the class");
    }
    Ok(())
}
