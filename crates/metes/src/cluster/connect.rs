//! kubectl's connection flags, and the first checks that every command makes.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use kube::{Api, Client, Config, Resource, api::ListParams, config::KubeConfigOptions, core::NamespaceResourceScope};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{code, stamp_key, timed};
use metes_policy::Classes;

use super::api_error;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig user to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL")]
    pub(crate) server: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// A group to impersonate. Can be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "impersonate")]
    impersonate_groups: Vec<String>,
    /// Do not ask the API server to compress responses. This saves CPU time where the network is fast
    #[arg(long, global = true)]
    disable_compression: bool,
}

/// A connection to an API server that has accepted the credentials.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) config: Config,
    pub(crate) client: Client,
    /// The user name that the API server sees.
    pub(crate) user: String,
}

impl Connection {
    /// Whether the kubeconfig alone selects the cluster, so that a child process with that file reaches the same one.
    pub(crate) fn uses_only_kubeconfig(&self) -> bool {
        [&self.context, &self.cluster, &self.user, &self.server].iter().all(|flag| flag.is_none())
    }

    pub(crate) async fn config(&self) -> Result<Config> {
        let options =
            KubeConfigOptions { context: self.context.clone(), cluster: self.cluster.clone(), user: self.user.clone() };
        let mut config = metes_client::credentials(self.kubeconfig.as_deref(), &options).await?;
        if let Some(server) = &self.server {
            config.cluster_url = server.parse().with_context(|| format!("--server {server:?} is not a URL"))?;
        }
        if let Some(user) = &self.impersonate {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(self.impersonate_groups.clone());
        }
        config.disable_compression |= self.disable_compression;
        Ok(config)
    }

    pub(crate) async fn open(&self) -> Result<Cluster> {
        let config = self.config().await?;
        let client = metes_client::connect(config.clone()).map_err(api_error).context("cannot create an API client")?;
        let url = &config.cluster_url;
        let user = metes_client::whoami(&client).await.map_err(|error| match code(&error) {
            Some(401 | 403) => anyhow!("the API server at {url} rejected your credentials; renew them"),
            _ => anyhow!(metes_client::unreachable(url, &error)),
        })?;
        Ok(Cluster { config, client, user })
    }
}

impl Cluster {
    pub(crate) fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub(crate) fn namespaced<K>(&self, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// A connection that impersonates `user`. Unlike a ServiceAccount token, impersonation never expires.
    pub(crate) fn acting_as(&self, user: String, groups: Option<Vec<String>>) -> Result<Self> {
        let mut config = self.config.clone();
        (config.auth_info.impersonate, config.auth_info.impersonate_groups) = (Some(user.clone()), groups);
        Ok(Self { client: metes_client::connect(config.clone()).map_err(api_error)?, config, user })
    }

    /// Merges `patch` into the class `name`.
    pub(crate) async fn edit_class(&self, name: &ClassName, patch: serde_json::Value) -> Result<CloudClass> {
        let patched = super::send(metes_client::merge_patch(&self.all(), name.as_str(), patch)).await;
        patched.with_context(|| format!("cannot edit class {name}"))
    }

    /// `None` if metes is not installed.
    pub(crate) async fn read_classes(&self) -> Result<Option<Vec<CloudClass>>> {
        let error = match timed(self.all().list(&ListParams::default())).await {
            Ok(classes) => return Ok(Some(classes.items)),
            Err(error) if code(&error) == Some(404) => return Ok(None),
            Err(error) => error,
        };
        // Without metes, most users get 403 instead of 404. API discovery is open to everyone, so it tells which.
        match timed(self.client.list_api_group_resources(keys::API_VERSION)).await {
            Err(error) if code(&error) == Some(404) => Ok(None),
            _ => Err(api_error(error).context("cannot read the CloudClasses")),
        }
    }

    /// Every class, or an error that says to install metes.
    pub(crate) async fn classes(&self) -> Result<Vec<CloudClass>> {
        let classes = self.read_classes().await?;
        classes.context("metes is not installed (there is no CloudClass CRD); run `metes install` as an administrator")
    }

    /// The classes as the controller sees them. A user who may not read the stamp key sees no restored stamps.
    pub(crate) async fn resolve_classes(&self, classes: &[CloudClass]) -> Classes {
        Classes::new(classes, None).with_key(stamp_key::read(&self.client).await.ok().flatten())
    }

    pub(crate) async fn classes_if_installed(&self) -> Result<Vec<CloudClass>> {
        Ok(self.read_classes().await?.unwrap_or_default())
    }
}

/// The class of this name, or an error that lists the existing classes.
pub(crate) fn find_class<'a>(classes: &'a [CloudClass], name: &ClassName) -> Result<&'a CloudClass> {
    let names = || classes.iter().filter_map(|class| class.metadata.name.as_deref());
    classes.iter().find(|class| class.metadata.name.as_deref() == Some(name.as_str())).with_context(|| {
        if let Some(successor) = classes.iter().find(|class| class.spec.former_names.contains(name)) {
            return format!("class {name} has been handed over; use class {}", kube::ResourceExt::name_any(successor));
        }
        let others = if classes.is_empty() { "none".into() } else { metes_policy::list(names()) };
        format!("there is no CloudClass {name} (classes: {others}); correct the name, or `kubectl apply` the class")
    })
}
