//! metes itself, driven through its command line. Labels and conditions are spelled out here, as a user's program would.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};

use crate::binaries::Binary;
use crate::controller_rights::{CONTROLLER_GROUPS, CONTROLLER_USER};
use crate::{Cloud, Cluster, Port, Process, Signal, wait};

/// The API user of `class`'s CCM, unless the class names its own.
pub fn identity(class: &str) -> String {
    format!("system:serviceaccount:kube-system:ccm-{class}")
}

/// The API user of a companion of `class`, if the class lists it.
pub fn companion(class: &str) -> String {
    format!("system:serviceaccount:kube-system:companion-{class}")
}

/// A cluster with metes installed.
pub struct Metes {
    controller: Option<Process>,
    has_granted_controller: bool,
    binary: PathBuf,
    cluster: Cluster,
}

impl Deref for Metes {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Metes {
    /// Takes a cluster and the `metes` binary, and installs nothing yet.
    pub fn new(binary: impl Into<PathBuf>, cluster: Cluster) -> Self {
        let binary = std::env::var_os("METES_TEST_BINARY").map_or_else(|| binary.into(), PathBuf::from);
        Self { controller: None, has_granted_controller: false, binary, cluster }
    }

    /// Installs metes, and starts its controller.
    pub async fn start(binary: impl Into<PathBuf>, cluster: Cluster) -> Self {
        let mut metes = Self::new(binary, cluster);
        metes.ok(&["install", "--no-workloads"]).await;
        metes.start_controller(&[]).await;
        metes
    }

    pub(crate) fn binary(&self) -> &Path {
        &self.binary
    }

    /// Runs `metes` to its end, as the admin unless `args` has a `--kubeconfig`.
    pub async fn cli(&self, args: &[&str]) -> Output {
        self.cluster.run_as_admin(&self.binary, args, None).await
    }

    /// As [`Self::cli`], with this on its standard input.
    pub async fn cli_with_input(&self, args: &[&str], input: &str) -> Output {
        self.cluster.run_as_admin(&self.binary, args, Some(input)).await
    }

    /// Runs a script in the test's folder, as the admin. `metes`, `kubectl` and what is in that folder are on its path.
    pub async fn shell(&self, script: &str) -> Output {
        let kubectl = Binary::Kubectl.path().await;
        let folders =
            [self.dir(), self.binary.parent().unwrap(), kubectl.parent().unwrap()].map(|it| it.to_str().unwrap());
        let script = format!("cd \"$1\"; PATH=\"$1:$2:$3:$PATH\"\n{script}");
        self.cluster
            .run_as_admin(
                Path::new("bash"),
                &[&["-eo", "pipefail", "-c", &script, "bash"][..], &folders].concat(),
                None,
            )
            .await
    }

    /// Runs `metes`, expects success, and returns its output.
    pub async fn ok(&self, args: &[&str]) -> String {
        let output = self.cli(args).await;
        assert!(output.status.success(), "metes {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs `metes`, expects failure, and returns its errors.
    pub async fn fails(&self, args: &[&str]) -> String {
        let output = self.cli(args).await;
        assert!(!output.status.success(), "metes {args:?} succeeded: {}", String::from_utf8_lossy(&output.stdout));
        String::from_utf8(output.stderr).unwrap()
    }

    /// Starts `metes` with this kubeconfig.
    pub fn spawn(&self, name: &str, kubeconfig: &Path, args: &[&str]) -> Process {
        let mut command = Command::new(&self.binary);
        command.env("KUBECONFIG", kubeconfig).env("TMPDIR", self.dir()).arg("--verbose").args(args);
        Process::spawn(name, command, self.dir())
    }

    /// As [`Self::spawn`], for a command that serves health checks and metrics. `args` begins with the subcommand.
    pub fn spawn_with_health(&self, name: &str, kubeconfig: &Path, args: &[&str]) -> Process {
        let port = Port::reserve();
        self.spawn(name, kubeconfig, &[&[args[0], &port.health_flag()], &args[1..]].concat()).with_health_port(port)
    }

    /// Starts a further controller. [`Self::start_controller`] must have given [`CONTROLLER_USER`] its rights.
    pub fn spawn_controller(&self, extra: &[&str]) -> Process {
        let kubeconfig = self.kubeconfig_as(CONTROLLER_USER, CONTROLLER_GROUPS);
        self.spawn_with_health("controller", &kubeconfig, &[&["controller"], extra].concat())
    }

    /// Starts the controller, in place of any earlier one, and waits until it leads.
    ///
    /// It has only the rights that `metes install` gives it. A restart keeps what the test has done to them since.
    pub async fn start_controller(&mut self, extra: &[&str]) {
        self.stop_controller().await;
        if !std::mem::replace(&mut self.has_granted_controller, true) {
            self.grant_controller().await;
        }
        let controller = self.spawn_controller(extra);
        wait::for_("the controller to lead", async || {
            controller.assert_running();
            self.leader().await.is_some_and(|holder| controller.is_holder(&holder))
        })
        .await;
        self.controller = Some(controller);
    }

    /// The holder of the controllers' Lease.
    pub async fn leader(&self) -> Option<String> {
        self.lease_holder("controller").await
    }

    /// The holder of a Lease in `metes-system`.
    pub async fn lease_holder(&self, name: &str) -> Option<String> {
        let lease =
            Api::<Lease>::namespaced(self.admin(), "metes-system").get_opt(name).await.expect("cannot get a Lease");
        lease?.spec?.holder_identity.filter(|holder| !holder.is_empty())
    }

    /// Stops the controller, which gives up its Lease.
    pub async fn stop_controller(&mut self) {
        if let Some(controller) = self.controller.take() {
            controller.signal(Signal::TERM);
            assert!(controller.wait().await.success());
        }
    }

    /// The controller's process.
    pub fn controller(&self) -> &Process {
        self.controller.as_ref().expect("the controller is stopped")
    }

    /// The CloudClasses.
    pub fn classes(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("metes.dev", "v1alpha1", "CloudClass");
        Api::all_with(self.admin(), &ApiResource::from_gvk_with_plural(&kind, "cloudclasses"))
    }

    /// Creates or replaces a class. Unless it has no CCM or names one, its identity is [`identity`], with a CCM's rights.
    pub async fn apply_class(&self, name: &str, mut spec: Value) {
        if spec["controller"]["type"] != "None" && spec["controller"]["identities"].is_null() {
            spec["controller"]["identities"] = json!([identity(name)]);
            self.grant_ccm(&identity(name)).await;
        }
        let class =
            json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": name}, "spec": spec});
        let applied = self.classes().patch(name, &PatchParams::apply("testbed").force(), &Patch::Apply(class)).await;
        applied.unwrap_or_else(|error| panic!("cannot apply class {name}: {error}"));
    }

    /// Applies these classes, and waits until each is `Ready` with its guard in force.
    pub async fn ready_classes(&self, classes: &[(&str, Value)]) {
        for (name, spec) in classes {
            self.apply_class(name, spec.clone()).await;
        }
        for (name, _) in classes {
            for condition in ["Programmed", "Synced", "Ready"] {
                self.condition(name, condition, condition).await;
            }
        }
    }

    /// Waits until a condition of the class's present spec has this reason, and returns its message.
    pub async fn condition(&self, class: &str, kind: &str, reason: &str) -> String {
        wait::until(&format!("class {class} to have {kind} for the reason {reason}"), async || {
            let class = self.classes().get(class).await.ok()?;
            let condition = class.data["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind)?;
            let current = condition["observedGeneration"].as_i64() == class.metadata.generation;
            (current && condition["reason"] == reason).then(|| condition["message"].as_str().unwrap().to_owned())
        })
        .await
    }

    /// Starts the cloud's CCM with `metes run`, as [`identity`], with `extra` flags and no secure port.
    pub fn run(&self, class: &str, cloud: &Cloud, extra: &[&str]) -> Process {
        self.run_under(&[], class, cloud, extra)
    }

    /// As [`Self::run`], with a command such as `env NAME=value` before the CCM's.
    pub fn run_under(&self, wrapper: &[&str], class: &str, cloud: &Cloud, extra: &[&str]) -> Process {
        let ccm = cloud.ccm_command();
        let mut args = [&["run", "--class", class, "--"], wrapper].concat();
        args.extend(ccm.iter().map(String::as_str).chain(["--secure-port=0"]).chain(extra.iter().copied()));
        self.spawn_with_health(&format!("run-{class}"), &self.kubeconfig_as(&identity(class), &[]), &args)
    }

    /// Where [`Self::gateway`] has the kubeconfig written.
    pub fn gateway_kubeconfig(&self, class: &str) -> PathBuf {
        self.dir().join(format!("gateway-{class}"))
    }

    /// Starts the class's gateway alone, waits until it is ready, and returns it with a client that goes through it.
    pub async fn gateway(&self, class: &str) -> (Process, Client) {
        let process = self.spawn_gateway(class, &self.kubeconfig_as(&identity(class), &[]));
        process.wait_until_ready().await;
        (process, self.gateway_client(class).await)
    }

    /// Starts the class's gateway with these credentials, and does not wait for it.
    pub fn spawn_gateway(&self, class: &str, kubeconfig: &Path) -> Process {
        let file = self.gateway_kubeconfig(class);
        let args = ["gateway", "--class", class, "--write-kubeconfig", file.to_str().unwrap()];
        self.spawn_with_health(&format!("gateway-{class}"), kubeconfig, &args)
    }

    /// Starts a gateway for [`companion`], and does not wait for it. To reach that gateway, pass `companion-CLASS` to
    /// [`Self::gateway_kubeconfig`] or [`Self::gateway_client`].
    pub fn spawn_companion_gateway(&self, class: &str, kubeconfig: &Path) -> Process {
        let file = self.gateway_kubeconfig(&format!("companion-{class}"));
        let args = ["gateway", "--class", class, "--write-kubeconfig", file.to_str().unwrap()];
        self.spawn_with_health(&format!("companion-gateway-{class}"), kubeconfig, &args)
    }

    /// A client that goes through the class's gateway, which must be live.
    pub async fn gateway_client(&self, class: &str) -> Client {
        let kubeconfig = Kubeconfig::read_from(self.gateway_kubeconfig(class)).unwrap();
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        config.default_retry = false;
        config.try_into().unwrap()
    }

    /// Waits until the Node exists and `holds`.
    pub async fn node_where(&self, name: &str, what: &str, holds: impl Fn(&Node) -> bool) -> Node {
        wait::until(&format!("Node {name} to be {what}"), async || self.node(name).await.filter(&holds)).await
    }

    /// Waits until the Node is in this state.
    pub async fn node_in(&self, name: &str, state: &str) -> Node {
        self.node_where(name, state, |node| node.state() == Some(state)).await
    }

    /// Waits until the Node is `class`'s.
    pub async fn node_owned(&self, name: &str, class: &str) -> Node {
        self.node_where(name, &format!("owned by {class}"), |it| {
            it.state() == Some("Owned") && it.owner() == Some(class)
        })
        .await
    }

    /// Waits until the Node is `class`'s, and has lost its uninitialized taint and got an address.
    pub async fn node_initialized(&self, name: &str, class: &str) -> Node {
        self.node_where(name, "initialized", |node| node.is_initialized()).await;
        self.node_owned(name, class).await
    }

    /// Waits until the Service in `default` exists and `holds`.
    pub async fn service_where(&self, name: &str, what: &str, holds: impl Fn(&Service) -> bool) -> Service {
        wait::until(&format!("Service {name} to be {what}"), async || {
            self.service("default", name).await.filter(&holds)
        })
        .await
    }

    /// Waits for an Event with this reason, and returns its message.
    pub async fn event(&self, kind: &str, name: &str, reason: &str) -> String {
        wait::until(&format!("an Event {reason} on {kind} {name}"), async || {
            self.events(kind, name).await.into_iter().find(|event| event.reason.as_deref() == Some(reason))?.message
        })
        .await
    }
}

/// What tests ask of a Node.
pub trait NodeExt {
    /// The label `metes.node-restriction.kubernetes.io/<name>`.
    fn stamp(&self, name: &str) -> Option<&str>;
    /// What `class` may do to it.
    fn rights(&self, class: &str) -> Option<&str>;
    /// Whether it has a taint with this key.
    fn has_taint(&self, key: &str) -> bool;
    /// Its first `InternalIP`.
    fn address(&self) -> Option<&str>;
    /// Its providerID.
    fn provider_id(&self) -> Option<&str>;

    /// Its state.
    fn state(&self) -> Option<&str> {
        self.stamp("state")
    }

    /// Its owner.
    fn owner(&self) -> Option<&str> {
        self.stamp("owner")
    }

    /// Whether it has lost its uninitialized taint and got an address.
    fn is_initialized(&self) -> bool {
        !self.has_taint(crate::UNINITIALIZED_TAINT) && self.address().is_some()
    }
}

impl NodeExt for Node {
    fn stamp(&self, name: &str) -> Option<&str> {
        self.labels().get(&format!("metes.node-restriction.kubernetes.io/{name}")).map(String::as_str)
    }

    fn rights(&self, class: &str) -> Option<&str> {
        self.labels().get(&format!("rights.metes.node-restriction.kubernetes.io/{class}")).map(String::as_str)
    }

    fn has_taint(&self, key: &str) -> bool {
        self.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == key)
    }

    fn address(&self) -> Option<&str> {
        let addresses = self.status.as_ref()?.addresses.as_ref()?;
        addresses.iter().find(|address| address.type_ == "InternalIP").map(|address| address.address.as_str())
    }

    fn provider_id(&self) -> Option<&str> {
        self.spec.as_ref()?.provider_id.as_deref()
    }
}

/// What tests ask of a Service.
pub trait ServiceExt {
    /// Its owner, and the reason of that condition.
    fn stamp(&self) -> Option<(&str, &str)>;
    /// Its load balancer's address.
    fn address(&self) -> Option<&str>;
    /// Its type.
    fn service_type(&self) -> &str;
}

impl ServiceExt for Service {
    fn stamp(&self) -> Option<(&str, &str)> {
        let mut conditions = self.status.as_ref()?.conditions.iter().flatten();
        conditions.find_map(|it| Some((it.type_.strip_prefix("owner.metes.dev/")?, it.reason.as_str())))
    }

    fn address(&self) -> Option<&str> {
        self.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?.ip.as_deref()
    }

    fn service_type(&self) -> &str {
        self.spec.as_ref().and_then(|spec| spec.type_.as_deref()).unwrap_or_default()
    }
}
