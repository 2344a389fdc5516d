//! One account of a pretend cloud, and the stock CCM that manages it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::binaries::Binary;
use crate::{Cluster, Process, wait};

/// A machine. No other in any cloud of the same cluster has had its ID or address.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Machine {
    /// `<vendor>://<machine ID>`, which does not name the account.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Its internal IP address.
    pub address: String,
}

/// A call that a CCM made, recorded on arrival, even if it then failed.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Call {
    /// The method of the provider interface, such as `InstanceExists`, `EnsureLoadBalancer` or `DeleteRoute`; or
    /// `FindMachine`, from the habit `earlyProviderID`.
    pub op: String,
    /// A Node's name, a Service's `namespace/name` or a route's CIDR. Empty for `ListRoutes`.
    pub subject: String,
}

/// A load balancer.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct LoadBalancer {
    /// Its Service, as `namespace/name`.
    pub service: String,
    /// An IP address that no other load balancer of the same cluster has had.
    pub address: String,
    /// Node names, sorted.
    pub backends: Vec<String>,
}

/// A call that took effect on a load balancer.
#[derive(Clone, Debug, Deserialize)]
pub struct Change {
    /// When.
    pub at: jiff::Timestamp,
    /// `Created`, `Updated` or `Deleted`.
    pub effect: String,
    /// The load balancer's name, which a CCM makes from its Service's UID.
    pub name: String,
    /// Its Service, as `namespace/name`.
    pub service: String,
    /// Its backends, each with `name` and `providerID`.
    pub nodes: Vec<Value>,
}

/// How many load balancers have come and gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Counts {
    /// Ever created.
    pub created: usize,
    /// Ever deleted.
    pub deleted: usize,
}

/// An entry of the account's route table.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Route {
    /// The target Node's name.
    pub node: String,
    /// The destination.
    pub cidr: String,
}

/// A cloud server for one account. Its machines are of type `<vendor>-small`, in region `<account>` and zone
/// `<account>-a`.
pub struct Cloud {
    vendor: String,
    account: String,
    endpoint: String,
    ccm: PathBuf,
    config: PathBuf,
    dir: PathBuf,
    http: Client<HttpConnector, Full<Bytes>>,
    _server: Process,
}

impl Cloud {
    /// Starts an empty account with the vendor `alpha` or `beta`. A cluster can have 64 of them.
    pub async fn start(cluster: &Cluster, vendor: &str, account: &str) -> Self {
        assert!(matches!(vendor, "alpha" | "beta"), "the vendors are alpha and beta, not {vendor}");
        let ccm = Binary::Ccm.path().await;
        let index = cluster.next_cloud_index();
        let mut command = Command::new(Binary::Cloud.path().await);
        command.args(["--vendor", vendor, "--account", account, "--index", &index.to_string()]);
        command.args(cluster.site().map(|family| format!("--site={}", family.site_address())));
        let server = Process::spawn(&format!("cloud-{account}"), command, cluster.dir()).quiet();
        let endpoint = wait::until("the cloud to print its address", async || {
            server.assert_running();
            Some(server.log().strip_prefix("listening on ")?.split_once('\n')?.0.to_owned())
        })
        .await;

        let config = cluster.dir().join(format!("cloud-{index}.json"));
        std::fs::write(&config, json!({"endpoint": endpoint}).to_string()).expect("cannot write the cloud config");
        Self {
            vendor: vendor.to_owned(),
            account: account.to_owned(),
            endpoint,
            ccm,
            config,
            dir: cluster.dir().to_owned(),
            http: Client::builder(TokioExecutor::new()).build_http(),
            _server: server,
        }
    }

    /// Gives the CCMs that start from now on these habits of real vendors, besides any that were set before; `null`
    /// takes one back. `interop/cmd/ccm/habits.go` lists them.
    pub fn set_habits(&self, habits: Value) {
        let Value::Object(habits) = habits else { panic!("habits are a JSON object, not {habits}") };
        let mut config: Map<String, Value> = serde_json::from_slice(&std::fs::read(&self.config).unwrap()).unwrap();
        config.extend(habits);
        // A CCM that is starting must not read half a file.
        let partial = self.config.with_extension("partial");
        std::fs::write(&partial, Value::Object(config).to_string()).expect("cannot write the cloud config");
        std::fs::rename(partial, &self.config).unwrap();
    }

    /// The command line of this account's CCM, with short periods. It says nothing of a kubeconfig, leader
    /// election, the secure port or whether to configure routes.
    pub fn ccm_command(&self) -> Vec<String> {
        vec![
            self.ccm.display().to_string(),
            format!("--cloud-provider={}", self.vendor),
            format!("--cloud-config={}", self.config.display()),
            "--node-monitor-period=200ms".into(),
            "--route-reconciliation-period=200ms".into(),
            "--kube-api-qps=1000".into(),
            "--kube-api-burst=2000".into(),
            "--bind-address=127.0.0.1".into(),
        ]
    }

    /// The manifest with which the vendor installs this account's CCM in a [`crate::Site`].
    pub fn manifest(&self) -> String {
        include_str!("site/ccm.yaml")
            .replace("$IMAGE", crate::CCM_IMAGE)
            .replace("$VENDOR", &self.vendor)
            .replace("$ACCOUNT", &self.account)
            .replace("$CONFIG", &json!(self.credentials()).to_string())
    }

    /// The content of the CCM's `--cloud-config`.
    pub fn credentials(&self) -> String {
        std::fs::read_to_string(&self.config).unwrap()
    }

    /// Runs the CCM without metes, leader election, a secure port or routes. `extra` may override any flag.
    pub fn run_ccm(&self, kubeconfig: &Path, extra: &[&str]) -> Process {
        let mut command = Command::new(&self.ccm);
        command.args(&self.ccm_command()[1..]).arg("--kubeconfig").arg(kubeconfig);
        command.args(["--leader-elect=false", "--secure-port=0", "--configure-cloud-routes=false"]).args(extra);
        Process::spawn(&format!("ccm-{}", self.account), command, &self.dir)
    }

    /// Runs the account's stand-in for the AWS Load Balancer Controller, which `interop/cmd/companion` describes.
    pub async fn run_companion(&self, kubeconfig: &Path, extra: &[&str]) -> Process {
        let mut command = Command::new(Binary::Companion.path().await);
        command.args(["--vendor", &self.vendor]).arg("--cloud-config").arg(&self.config);
        command.arg("--kubeconfig").arg(kubeconfig).args(extra);
        Process::spawn(&format!("companion-{}", self.account), command, &self.dir)
    }

    /// Adds a running machine. The CCM finds it by this name for a Node that has no providerID.
    pub async fn add_machine(&self, name: &str) -> Machine {
        self.ask("add-machine", json!(name)).await
    }

    /// Shuts a machine down; it still exists.
    pub async fn stop_machine(&self, name: &str) {
        self.ask("stop-machine", json!(name)).await
    }

    /// Starts a stopped machine.
    pub async fn start_machine(&self, name: &str) {
        self.ask("start-machine", json!(name)).await
    }

    /// Deletes a machine.
    pub async fn remove_machine(&self, name: &str) {
        self.ask("remove-machine", json!(name)).await
    }

    /// Adds a route, as if an earlier CCM had.
    pub async fn add_route(&self, node: &str, cidr: &str) {
        self.ask("add-route", json!({"node": node, "cidr": cidr})).await
    }

    /// Delays each call that arrives from now on.
    pub async fn set_latency(&self, latency: Duration) {
        self.ask("behave", json!({"latencyMicros": u64::try_from(latency.as_micros()).unwrap()})).await
    }

    /// Answers every call with a 500.
    pub async fn set_failing(&self, on: bool) {
        self.ask("behave", json!({"failing": on})).await
    }

    /// Says, wrongly, that all machines are gone.
    pub async fn set_amnesia(&self, on: bool) {
        self.ask("behave", json!({"amnesia": on})).await
    }

    /// Fails to ensure or update a load balancer if a backend is not one of this account's machines.
    pub async fn set_strict_backends(&self, on: bool) {
        self.ask("behave", json!({"strictBackends": on})).await
    }

    /// Leaves Nodes that have no address in their status out of load balancers.
    pub async fn set_skip_addressless(&self, on: bool) {
        self.ask("behave", json!({"skipAddressless": on})).await
    }

    /// Keeps each change to a load balancer from now on.
    pub async fn record_changes(&self) {
        self.ask("behave", json!({"records": true})).await
    }

    /// The changes since [`Self::record_changes`], oldest first.
    pub async fn changes(&self) -> Vec<Change> {
        self.ask("changes", Value::Null).await
    }

    /// Every call so far, oldest first.
    pub async fn calls(&self) -> Vec<Call> {
        self.ask("calls", Value::Null).await
    }

    /// How many calls were about this Node or Service.
    pub async fn calls_about(&self, subject: &str) -> usize {
        self.calls().await.iter().filter(|call| call.subject == subject).count()
    }

    /// Waits until the CCM's lifecycle controller has been through all Nodes twice more, so that it has had its chance
    /// at each. `witness` is a Node that it sees and that is not Ready, which it asks about once per round.
    pub async fn lifecycle_rounds(&self, witness: &str) {
        let asked =
            async || self.calls().await.iter().filter(|it| it.op == "InstanceExists" && it.subject == witness).count();
        let before = asked().await;
        wait::for_(&format!("{} to be asked about {witness}", self.account), async || asked().await >= before + 3)
            .await;
    }

    /// Waits until the Service in `default` has a load balancer with exactly these backends.
    pub async fn balances(&self, service: &str, backends: &[&str]) -> LoadBalancer {
        wait::until(&format!("{} to balance {service} onto {backends:?}", self.account), async || {
            self.load_balancer("default", service).await.filter(|balancer| balancer.backends == backends)
        })
        .await
    }

    /// The load balancers that exist, by Service.
    pub async fn load_balancers(&self) -> Vec<LoadBalancer> {
        let mut balancers: Vec<LoadBalancer> = self.ask("load-balancers", Value::Null).await;
        balancers.sort_by(|a, b| a.service.cmp(&b.service));
        balancers
    }

    /// The load balancer of that Service, if it has one.
    pub async fn load_balancer(&self, namespace: &str, name: &str) -> Option<LoadBalancer> {
        let service = format!("{namespace}/{name}");
        self.load_balancers().await.into_iter().find(|balancer| balancer.service == service)
    }

    /// How many load balancers were ever created and deleted.
    pub async fn counts(&self) -> Counts {
        self.ask("counts", Value::Null).await
    }

    /// The route table, by CIDR.
    pub async fn routes(&self) -> Vec<Route> {
        self.ask("routes", Value::Null).await
    }

    async fn ask<T: DeserializeOwned>(&self, what: &str, argument: Value) -> T {
        let request = http::Request::post(format!("{}/control/{what}", self.endpoint));
        let response = self.http.request(request.body(argument.to_string().into()).unwrap()).await;
        let (head, body) =
            response.unwrap_or_else(|error| panic!("cloud {}: {what}: {error}", self.account)).into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        assert!(head.status.is_success(), "cloud {}: {what}: {}", self.account, String::from_utf8_lossy(&body));
        serde_json::from_slice(&body).unwrap()
    }
}
