//! The other Kubernetes programs that a test can point at its cluster.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use tokio::io::AsyncWriteExt;

use super::Cluster;
use crate::Process;
use crate::binaries::Binary;
use crate::watchdog::Group;

impl Cluster {
    /// Runs kubectl to its end, as the admin unless `args` has a `--kubeconfig`.
    pub async fn kubectl(&self, args: &[&str], stdin: Option<&str>) -> Output {
        self.run_as_admin(&Binary::Kubectl.path().await, args, stdin).await
    }

    /// Starts `kubectl proxy` as the admin, and returns it with a client that goes through it.
    pub async fn kubectl_proxy(&self) -> (Process, kube::Client) {
        let mut command = Command::new(Binary::Kubectl.path().await);
        command.args(["proxy", "--address=127.0.0.1", "--port=0"]).env("KUBECONFIG", self.admin_kubeconfig());
        let process = Process::spawn("kubectl-proxy", command, self.dir());
        process.wait_for_log("\n").await;
        let address = process.log().trim().rsplit(' ').next().unwrap().to_owned();
        (process, kube::Config::new(format!("http://{address}").parse().unwrap()).try_into().unwrap())
    }

    pub(crate) async fn run_as_admin(&self, program: &Path, args: &[&str], stdin: Option<&str>) -> Output {
        let mut command = tokio::process::Command::new(program);
        let group = Group::new();
        let mut child = command
            .args(args)
            .env("KUBECONFIG", self.admin_kubeconfig())
            .env("KUBECACHEDIR", self.dir().join("kubectl-cache"))
            .env("KUBERC", "off")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(group.id())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", program.display()));
        let mut pipe = child.stdin.take().unwrap();
        // If the program ends without reading, its own output says why.
        let feed = async move { pipe.write_all(stdin.unwrap_or_default().as_bytes()).await.ok() };
        tokio::join!(feed, child.wait_with_output()).1.expect("cannot wait for a program")
    }

    pub(crate) async fn start_scheduler(&self) -> Process {
        let mut command = Command::new(Binary::Scheduler.path().await);
        command.arg("--kubeconfig").arg(self.kubeconfig_as("system:kube-scheduler", &[]));
        command.args(["--leader-elect=false", "--secure-port=0"]);
        Process::spawn("kube-scheduler", command, self.dir()).quiet()
    }

    /// Starts kube-controller-manager with a ServiceAccount per controller, as kubeadm does.
    /// `extra_args` may override any flag. The cluster is not reused afterwards.
    pub async fn start_controller_manager(&self, extra_args: &[&str]) -> Process {
        self.discard();
        let mut command = Command::new(Binary::ControllerManager.path().await);
        for (flag, path) in [
            ("--kubeconfig", self.kubeconfig_as("system:kube-controller-manager", &[])),
            ("--root-ca-file", self.ca_file()),
            ("--service-account-private-key-file", self.plane.file("service-account.key")),
            ("--cluster-signing-cert-file", self.ca_file()),
            ("--cluster-signing-key-file", self.plane.file("ca.key")),
            // It creates this directory, by default under /usr.
            ("--flex-volume-plugin-dir", self.dir().join("flex-volumes")),
        ] {
            command.arg(flag).arg(path);
        }
        command.args(["--use-service-account-credentials", "--leader-elect=false"]);
        command.args(["--bind-address=127.0.0.1", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=2000"]);
        command.args(extra_args);
        let process = Process::spawn("kube-controller-manager", command, self.dir());
        process.wait_for_log("Caches are synced").await;
        process
    }
}
