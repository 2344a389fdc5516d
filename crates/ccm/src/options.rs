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

use crate::{
    Error, Result,
    gates::{Gate, LEADER_RECOVERY},
    pace::Pace,
};

/// The flags of every CCM on this runtime, for a program with a command line of its own. See [`run`](crate::run).
#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
#[command(args_override_self = true)]
pub struct Options {
    /// The name of the cloud provider
    #[arg(long, value_name = "NAME")]
    pub(crate) cloud_provider: Option<String>,
    /// The cloud provider's configuration file
    #[arg(long, value_name = "FILE")]
    pub(crate) cloud_config: Option<PathBuf>,
    /// Serve only the Nodes and Services that metes gives to this CloudClass
    #[arg(long, value_name = "CLASS")]
    pub(crate) class: Option<ClassName>,
    /// In a cluster without metes, ignore Nodes whose providerID belongs to another provider
    #[arg(long, conflicts_with = "class")]
    pub(crate) hybrid_cloud: bool,
    /// The controllers to run: * enables all, NAME enables one, and -NAME disables one. The first mention wins
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "*", allow_hyphen_values = true)]
    pub(crate) controllers: Vec<String>,
    /// The name by which the provider identifies this cluster in the cloud
    #[arg(long, value_name = "NAME", default_value = "kubernetes")]
    pub(crate) cluster_name: String,
    /// The cluster's pod CIDRs. Only routes within these ranges are managed
    #[arg(long, value_name = "RANGES", value_delimiter = ',')]
    pub(crate) cluster_cidr: Vec<IpNet>,
    /// Create a cloud route to each Node, if the provider supports routes and the class allows them
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    pub(crate) configure_cloud_routes: bool,
    /// How often to check the machine of a Node that is not Ready
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = period)]
    pub(crate) node_monitor_period: Duration,
    /// How often to update each Node's addresses from the cloud
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub(crate) node_status_update_frequency: Duration,
    /// How often to reconcile the cloud's routes
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub(crate) route_reconciliation_period: Duration,
    /// The timeout of each call to the provider
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub(crate) cloud_timeout: Duration,
    /// Concurrent provider calls in the node controller, and in each of the provider's own controllers
    #[arg(long, value_name = "COUNT", default_value = "32")]
    pub(crate) concurrent_node_syncs: NonZeroUsize,
    /// Concurrent provider calls in the node lifecycle controller
    #[arg(long, value_name = "COUNT", default_value = "32")]
    pub(crate) concurrent_node_lifecycle_syncs: NonZeroUsize,
    /// Concurrent provider calls in the service controller
    #[arg(long, value_name = "COUNT", default_value = "16")]
    pub(crate) concurrent_service_syncs: NonZeroUsize,
    /// Concurrent provider calls in the route controller
    #[arg(long, value_name = "COUNT", default_value = "32")]
    pub(crate) concurrent_route_syncs: NonZeroUsize,
    /// API requests per second for Nodes and Services [default: no rate limit, and at most 16 at once]
    #[arg(long, value_name = "RATE", allow_negative_numbers = true)]
    kube_api_qps: Option<f64>,
    /// How many requests may exceed --kube-api-qps in a burst
    #[arg(long, value_name = "COUNT", default_value = "30")]
    kube_api_burst: u32,
    /// The API server's address, overriding the one in the kubeconfig
    #[arg(long, value_name = "URL")]
    pub(crate) master: Option<http::Uri>,
    /// Run the controllers only while holding the leader Lease, and exit if it is lost
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    pub(crate) leader_elect: bool,
    /// The leader Lease's namespace [default: kube-system, or metes-system for CLASS.leader]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_namespace: Option<String>,
    /// The leader Lease's name [default: cloud-controller-manager; with --hybrid-cloud,
    /// cloud-controller-manager-PROVIDER; with --class, CLASS.leader]
    #[arg(long, value_name = "NAME")]
    leader_elect_resource_name: Option<String>,
    /// How long a standby waits after the leader's last renewal before taking over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = period)]
    leader_elect_lease_duration: Duration,
    /// How long the leader keeps running without renewing the Lease
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    leader_elect_renew_deadline: Duration,
    /// How often to try to acquire or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = period)]
    leader_elect_retry_period: Duration,
    /// How long after --leader-elect-renew-deadline the leader keeps trying to renew the Lease before it exits; 0 is
    /// no limit. This needs the feature gate LeaderElectionRecovery
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = limit)]
    leader_elect_recovery_deadline: Duration,
    /// NAME=BOOL pairs. CloudControllerManagerWatchBasedRoutesReconciliation, CloudNodeAdditionalLabelsReconciliation
    /// and LeaderElectionRecovery work as upstream. Other gates have no effect
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub(crate) feature_gates: Vec<Gate>,
    /// The port for /healthz, /readyz and /metrics over self-signed TLS; 0 disables it [default: 10258, if free]
    #[arg(long, value_name = "PORT")]
    pub(crate) secure_port: Option<u16>,
    /// The IP address on which --secure-port listens. 0.0.0.0 and :: both mean all IPv4 and IPv6 addresses
    #[arg(long, value_name = "IP", default_value = "0.0.0.0")]
    pub(crate) bind_address: IpAddr,
    /// Also serve /healthz, /readyz and /metrics over plain HTTP at this address [default: off]
    #[arg(long, value_name = "IP:PORT")]
    pub(crate) health_address: Option<SocketAddr>,
    #[command(flatten)]
    pub(crate) ignored: Ignored,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let is_sensible = |period: &Duration| !period.is_zero() && *period <= Duration::from_hours(24 * 366);
    Some(metes_client::duration(text)?).filter(is_sensible).ok_or("must be more than 0s and at most a year")
}

/// As in Go, zero needs no unit.
fn limit(text: &str) -> Result<Duration, &'static str> {
    if text == "0" { Ok(Duration::ZERO) } else { metes_client::duration(text) }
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
                "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, which must be \
                 shorter than --leader-elect-lease-duration",
            )
        })
    }

    /// The last mention of a gate wins.
    pub(crate) fn has_gate(&self, name: &str) -> bool {
        self.feature_gates.iter().rfind(|gate| gate.name == name).is_some_and(|gate| gate.is_on == Some(true))
    }

    /// How long a leader may try to renew an overdue Lease. `None` if it must exit at once.
    pub(crate) fn recovery(&self) -> Result<Option<Duration>> {
        let deadline = Some(self.leader_elect_recovery_deadline).filter(|deadline| !deadline.is_zero());
        match (self.has_gate(LEADER_RECOVERY), deadline) {
            (true, deadline) => Ok(Some(deadline.unwrap_or(Duration::MAX))),
            (false, None) => Ok(None),
            (false, Some(_)) => Err(Error::new(format!(
                "--leader-elect-recovery-deadline needs --feature-gates={LEADER_RECOVERY}=true"
            ))),
        }
    }

    /// As upstream, a negative rate is no limit.
    pub(crate) fn pace(&self) -> Option<Pace> {
        let interval = Duration::try_from_secs_f64(self.kube_api_qps?.recip()).ok()?;
        Some(Pace::new(interval.min(Duration::from_hours(1)), self.kube_api_burst))
    }
}

/// Upstream flags that are accepted and ignored, because vendors' manifests and `metes run` pass them. The boolean is
/// whether the flag may be given without a value.
const IGNORED: [(&str, bool); 18] = [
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
    ("kube-api-content-type", false),
    ("leader-elect-resource-lock", false),
    ("min-resync-period", false),
    ("profiling", true),
    ("use-service-account-credentials", true),
    ("v", false),
    ("webhook-secure-port", false),
];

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
