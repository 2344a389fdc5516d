//! Starts and stops a CCM: checks its class, runs the leader election, and runs the controllers.

use std::sync::Arc;

use kube::{Client, Config};
use metes_api::{ClassName, CloudClass};
use metes_client::{
    Recorder, code, heartbeat,
    serving::{self, ServingState},
    timed,
};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    Cluster, Error, Options, Provider, Result,
    api::Api,
    cloud::Cloud,
    controllers::{Controllers, Runtime},
    events::Events,
    health,
    leader::Candidate,
    metrics::Metrics,
    scope::Scope,
};

const COMPONENT: &str = "metes-ccm";

/// As [`main`](crate::main), for a program that has its own command line, logging and Tokio runtime.
///
/// Releases the leader Lease and returns when `stop` completes. Fails if the CCM cannot start, or loses the Lease.
pub async fn run(
    name: &'static str,
    options: Options,
    mut config: Config,
    build: impl AsyncFnOnce(Cluster) -> Result<Provider>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    if let Some(other) = options.cloud_provider().filter(|given| *given != name) {
        return Err(Error::new(format!("--cloud-provider is {other:?}, but this program supports only {name}")));
    }
    options.ignored.0.iter().for_each(|flag| tracing::warn!("--{flag} has no effect on this CCM"));
    for gate in options.feature_gates.iter().filter(|gate| gate.is_on.is_none() && !gate.name.is_empty()) {
        tracing::warn!("the feature gate {} has no effect on this CCM", gate.name);
    }
    let (timing, recovery) = (options.timing()?, options.recovery()?);
    config.cluster_url = options.master.clone().unwrap_or(config.cluster_url);
    // The work queues decide when to retry.
    config.default_retry = false;
    let url = config.cluster_url.clone();
    let client =
        metes_client::connect(config).map_err(|error| Error::from(error).context("cannot use the credentials"))?;
    let unreachable = |error| match code(&error) {
        Some(_) => Error::from(error).context(format!("cannot use the API server at {url}")),
        None => Error::new(metes_client::unreachable(&url, &error)),
    };
    let user = metes_client::whoami(&client).await.map_err(unreachable)?;

    let cluster = Cluster::new(client.clone(), &options);
    let mut provider = build(cluster.clone()).await?;
    let controllers = Controllers::choose(&provider, &options)?;
    let metrics = Metrics::new(&mut provider.registry, options.class.as_ref());

    let (mut tasks, reporter) = (JoinSet::new(), heartbeat::Reporter::default());
    reporter.update(|activity| activity.skipped = controllers.skipped());
    let scope = Arc::new(match &options.class {
        Some(class) => Scope::Class(class.clone(), follow(&client, class, user, reporter.clone(), &mut tasks).await?),
        None if options.hybrid_cloud => {
            let scheme = format!("{name}://");
            Scope::OwnIds(provider.owns_id.unwrap_or_else(|| Arc::new(move |id| id.starts_with(&scheme))))
        }
        None => Scope::Everything,
    });
    let (is_ready, readiness) = watch::channel(false);
    tasks.spawn(health::listen(&options, readiness, provider.registry.into()).await?);

    let mut candidate = options.leader_elect.then(|| Candidate::new(client.clone(), options.lease(name), timing));
    let leadership = candidate.as_ref().map(|candidate| candidate.leadership.clone());
    let cloud = Cloud { timeout: options.cloud_timeout, metrics: metrics.clone(), leadership };
    let runtime = Arc::new(Runtime {
        api: Api::new(cluster.clone(), scope.clone(), cloud.clone(), options.pace()),
        cloud,
        events: Events::new(Recorder::start(client, COMPONENT)),
        cluster,
        scope,
        metrics,
        options,
    });

    let mut has_joined_election = false;
    let serve = async {
        // Wait until the class is Ready. Before that, Nodes may lack their stamps, and the cluster would look empty.
        if let Scope::Class(_, state) = &*runtime.scope {
            let _ = state.clone().wait_for(Result::is_ok).await;
        }
        is_ready.send_replace(true);
        has_joined_election = true;
        let controllers = controllers.run(runtime.clone(), reporter);
        match &mut candidate {
            Some(candidate) => candidate.lead(controllers, recovery).await,
            None => controllers.await,
        }
    };
    let outcome = tokio::select! {
        error = serve => Err(error),
        _ = tasks.join_next() => Err(Error::new("a part of the runtime has crashed")),
        () = stop => Ok(()),
    };
    if let Some(candidate) = candidate.filter(|_| has_joined_election) {
        candidate.resign().await;
    }
    outcome
}

/// Checks that `user` may serve the class `name`. Then starts tasks that watch the class and send its heartbeat.
async fn follow(
    client: &Client,
    name: &ClassName,
    user: String,
    reporter: heartbeat::Reporter,
    tasks: &mut JoinSet<()>,
) -> Result<watch::Receiver<ServingState>> {
    let class = timed(kube::Api::<CloudClass>::all(client.clone()).get(name.as_str())).await.map_err(|error| {
        let fix = match code(&error) {
            Some(403 | 404) => "; run `metes install` and create the class, or omit --class",
            _ => "",
        };
        Error::new(format!("cannot read the CloudClass {name}: {}{fix}", Error::from(error)))
    });
    let user = serving::User::Ccm(user);
    match class {
        Ok(class) => serving::check_identity(name, &class, &user)?,
        // A pod is often created before its class, and an exit would cost it the kubelet's restart backoff.
        Err(error) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            tracing::warn!(class = %name, reason = %error, "the CCM waits for its class");
        }
        Err(error) => return Err(error),
    }
    let (sender, state) = watch::channel(Err("the CCM is starting".into()));
    let following = serving::follow(client.clone(), name.clone(), user.clone(), sender);
    // The runtime reads a Service again before deleting its load balancer. So it never reports that it watches
    // Services, and moves need not wait for its cache.
    let beating = heartbeat::Renewer::new(client.clone(), name.clone(), &user).run(state.clone(), reporter);
    tasks.spawn(async { match futures::future::join(following, beating).await {} });
    Ok(state)
}
