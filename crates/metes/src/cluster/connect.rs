//! kubectl's connection flags, and the first checks that every command makes.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use kube::{Api, Client, Config, api::ListParams, config::KubeConfigOptions};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{code, describe, stamp_key, timed};
use metes_policy::Classes;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL")]
    pub(crate) server: Option<String>,
    /// The API user to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    impersonate: Option<String>,
    /// A group to act as; can be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "impersonate")]
    impersonate_groups: Vec<String>,
}

/// An API server that has answered.
pub(crate) struct Cluster {
    pub(crate) config: Config,
    pub(crate) client: Client,
    /// Who it takes these credentials for.
    pub(crate) user: String,
}

/// The API server's own words, without the client library's dump of the whole `Status`.
pub(crate) fn plain(error: kube::Error) -> anyhow::Error {
    anyhow!(describe(&error))
}

impl Connection {
    /// Whether a program that is given the same kubeconfig reaches the same cluster.
    pub(crate) fn is_whole_kubeconfig(&self) -> bool {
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
        Ok(config)
    }

    pub(crate) async fn open(&self) -> Result<Cluster> {
        let config = self.config().await?;
        let client = Client::try_from(config.clone()).map_err(plain).context("cannot use the credentials")?;
        let url = &config.cluster_url;
        let user = metes_client::whoami(&client).await.map_err(|error| match code(&error) {
            Some(401 | 403) => anyhow!("the API server at {url} does not accept these credentials; renew them"),
            _ => anyhow!(
                "cannot reach the API server at {url}: {}; check that it is up, and the address in the kubeconfig",
                describe(&error)
            ),
        })?;
        Ok(Cluster { config, client, user })
    }
}

impl Cluster {
    /// The same server, as a ServiceAccount. Unlike one of its tokens, this never expires.
    pub(crate) fn acting_as(&self, user: String) -> Result<Self> {
        let mut config = self.config.clone();
        (config.auth_info.impersonate, config.auth_info.impersonate_groups) = (Some(user.clone()), None);
        Ok(Self { client: Client::try_from(config.clone()).map_err(plain)?, config, user })
    }

    /// `None` if metes is not installed.
    async fn read_classes(&self) -> Result<Option<Vec<CloudClass>>> {
        let error = match timed(Api::<CloudClass>::all(self.client.clone()).list(&ListParams::default())).await {
            Ok(classes) => return Ok(Some(classes.items)),
            Err(error) if code(&error) == Some(404) => return Ok(None),
            Err(error) => error,
        };
        // Without metes, most users get 403 and not 404. Anybody may ask which APIs there are.
        match timed(self.client.list_api_group_resources(keys::API_VERSION)).await {
            Err(error) if code(&error) == Some(404) => Ok(None),
            _ => Err(plain(error).context("cannot read the CloudClasses")),
        }
    }

    /// Every class, or an error that says to install metes.
    pub(crate) async fn classes(&self) -> Result<Vec<CloudClass>> {
        self.read_classes()
            .await?
            .context("this cluster has no CloudClass CRD; run `metes install` as an administrator")
    }

    /// These classes as the controller decides by them. Whoever may not read the stamp key is shown no restored stamps.
    pub(crate) async fn deciding_by(&self, classes: &[CloudClass]) -> Classes {
        Classes::new(classes, None).with_key(stamp_key::read(&self.client).await.ok().flatten())
    }

    pub(crate) async fn classes_if_installed(&self) -> Result<Vec<CloudClass>> {
        Ok(self.read_classes().await?.unwrap_or_default())
    }
}

/// The class of this name, or an error that says which there are.
pub(crate) fn find_class<'a>(classes: &'a [CloudClass], name: &ClassName) -> Result<&'a CloudClass> {
    let names = || classes.iter().filter_map(|class| class.metadata.name.as_deref());
    classes.iter().find(|class| class.metadata.name.as_deref() == Some(name.as_str())).with_context(|| {
        let others = if classes.is_empty() { "none".into() } else { metes_policy::list(names()) };
        format!(
            "there is no CloudClass {name} (classes: {others}); create it with `kubectl apply`, or correct the name"
        )
    })
}

/// What has gone in the meantime needs nothing.
pub(crate) fn unless_gone<T>(outcome: kube::Result<T>) -> Result<()> {
    match outcome {
        Err(error) if code(&error) != Some(404) => Err(plain(error)),
        _ => Ok(()),
    }
}
