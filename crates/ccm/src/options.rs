//! The flags, under upstream's names.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
    time::Duration,
};

use clap::{Arg, ArgAction, ArgMatches, Command};
use ipnet::IpNet;
use metes_api::ClassName;
use metes_client::Timing;
use metes_policy::controllers::LeaderLease;

use crate::{Error, Result, pace::Pace};

/// The flags of every CCM on this runtime, for a program with a command line of its own. See [`run`](crate::run).
#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
#[command(args_override_self = true)]
pub struct Options {
    /// The provider's name
    #[arg(long, value_name = "NAME")]
    pub(crate) cloud_provider: Option<String>,
    /// The provider's configuration
    #[arg(long, value_name = "FILE")]
    pub(crate) cloud_config: Option<PathBuf>,
    /// Serve only what metes gives to this CloudClass
    #[arg(long, value_name = "CLASS")]
    pub(crate) class: Option<ClassName>,
    /// In a cluster with no metes, leave alone the Nodes whose providerID is not this provider's
    #[arg(long, conflicts_with = "class")]
    pub(crate) hybrid_cloud: bool,
    /// The controllers to run: * is all, NAME turns one on and -NAME off. The first mention counts
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    pub(crate) controllers: Vec<String>,
    /// What the provider calls this cluster in its cloud
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    pub(crate) cluster_name: String,
    /// The ranges of the cluster's pods, within which routes are kept
    #[arg(long, value_name = "RANGES", value_delimiter = ',')]
    pub(crate) cluster_cidr: Vec<IpNet>,
    /// Keep a route to each Node, if the provider has routes and the class allows them
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    pub(crate) configure_cloud_routes: bool,
    /// How often the cloud is asked about a Node that is not Ready
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = period)]
    pub(crate) node_monitor_period: Duration,
    /// How often a Node's addresses are brought up to date
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub(crate) node_status_update_frequency: Duration,
    /// How often the routes are listed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub(crate) route_reconciliation_period: Duration,
    /// How long a call of the provider may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub(crate) cloud_timeout: Duration,
    /// Calls at once of the node controller, and of each of the provider's own
    #[arg(long, value_name = "COUNT", default_value = "32")]
    pub(crate) concurrent_node_syncs: NonZeroUsize,
    /// Calls at once of the node lifecycle controller
    #[arg(long, value_name = "COUNT", default_value = "32")]
    pub(crate) concurrent_node_lifecycle_syncs: NonZeroUsize,
    /// Calls at once of the service controller
    #[arg(long, value_name = "COUNT", default_value = "16")]
    pub(crate) concurrent_service_syncs: NonZeroUsize,
    /// Calls at once of the route controller
    #[arg(long, value_name = "COUNT", default_value = "32")]
    pub(crate) concurrent_route_syncs: NonZeroUsize,
    /// Requests a second about Nodes and Services [default: no limit but 16 at once]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    kube_api_qps: Option<f64>,
    /// Requests that may exceed that rate
    #[arg(long, value_name = "COUNT", default_value = "30")]
    kube_api_burst: u32,
    /// The API server's address, in place of the kubeconfig's
    #[arg(long, value_name = "URL")]
    pub(crate) master: Option<http::Uri>,
    /// Run the controllers only while holding a Lease, and exit on losing it
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    pub(crate) leader_elect: bool,
    /// The Lease's namespace [default: kube-system; metes-system for CLASS.leader]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_namespace: Option<String>,
    /// The Lease [default: cloud-controller-manager; with --hybrid-cloud, that and -PROVIDER; with --class, CLASS.leader]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,
    /// How long the others wait for a leader that has fallen silent
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    leader_elect_lease_duration: Duration,
    /// How long the leader goes on without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    leader_elect_renew_deadline: Duration,
    /// How often the Lease is renewed, or tried for
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    leader_elect_retry_period: Duration,
    /// The port for /healthz, /readyz and /metrics over self-signed TLS; 0 for none [default: 10258, if that is free]
    #[arg(long, value_name = "PORT")]
    pub(crate) secure_port: Option<u16>,
    /// The address of that port
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub(crate) bind_address: IpAddr,
    /// Where to serve the same over plain HTTP [default: nowhere]
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) health_address: Option<SocketAddr>,
    #[command(flatten)]
    pub(crate) ignored: Ignored,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let is_sensible = |period: &Duration| !period.is_zero() && *period <= Duration::from_hours(24 * 366);
    Some(metes_client::duration(text)?).filter(is_sensible).ok_or("give more than 0s, and at most a year")
}

impl Options {
    /// The value of `--cloud-provider`.
    pub fn cloud_provider(&self) -> Option<&str> {
        self.cloud_provider.as_deref()
    }

    /// The value of `--cloud-config`.
    pub fn cloud_config(&self) -> Option<&std::path::Path> {
        self.cloud_config.as_deref()
    }

    /// Whether `--hybrid-cloud` is given.
    pub fn is_hybrid_cloud(&self) -> bool {
        self.hybrid_cloud
    }

    /// The value of `--class`.
    pub fn class(&self) -> Option<&str> {
        self.class.as_ref().map(ClassName::as_str)
    }

    pub(crate) fn lease(&self, provider: &str) -> LeaderLease {
        let given = [&self.leader_elect_resource_namespace, &self.leader_elect_resource_name].map(Option::as_deref);
        LeaderLease::chosen(given, self.class.as_ref(), self.hybrid_cloud.then_some(provider))
    }

    pub(crate) fn timing(&self) -> Result<Timing> {
        let (duration, validity) = (self.leader_elect_lease_duration, self.leader_elect_renew_deadline);
        let period = self.leader_elect_retry_period;
        (period < validity && validity < duration).then_some(Timing { duration, validity, period }).ok_or_else(|| {
            Error::new(
                "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, and that shorter than \
                 --leader-elect-lease-duration",
            )
        })
    }

    /// As upstream, a negative rate is no limit.
    pub(crate) fn pace(&self) -> Option<Pace> {
        let interval = Duration::try_from_secs_f64(self.kube_api_qps?.recip()).ok()?;
        Some(Pace::new(interval.min(Duration::from_hours(1)), self.kube_api_burst))
    }
}

/// Upstream's flags that mean nothing here, and whether each can stand without a value. Vendors' manifests and
/// `metes run` pass them.
const IGNORED: [(&str, bool); 19] = [
    ("allocate-node-cidrs", true),
    ("allow-untagged-cloud", true),
    ("authentication-kubeconfig", false),
    ("authentication-skip-lookup", true),
    ("authentication-tolerate-lookup-failure", true),
    ("authorization-always-allow-paths", false),
    ("authorization-kubeconfig", false),
    ("cert-dir", false),
    ("concurrent-node-status-updates", false),
    ("contention-profiling", true),
    ("controller-start-interval", false),
    ("feature-gates", false),
    ("kube-api-content-type", false),
    ("leader-elect-resource-lock", false),
    ("min-resync-period", false),
    ("profiling", true),
    ("use-service-account-credentials", true),
    ("v", false),
    ("webhook-secure-port", false),
];

/// Those of them that were given.
#[derive(Clone, Debug)]
pub(crate) struct Ignored(pub(crate) Vec<&'static str>);

impl clap::Args for Ignored {
    fn augment_args(command: Command) -> Command {
        command.args(IGNORED.map(|(name, is_switch)| {
            let flag = Arg::new(name).long(name).hide(true);
            if is_switch { flag.num_args(0..=1).require_equals(true).default_missing_value("true") } else { flag }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(IGNORED.iter().map(|(name, _)| *name).filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}
