//! One machine of a site: namespaces of its own, containerd, a kubelet and kube-proxy.

use std::fs;
use std::net::IpAddr;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use serde_json::json;

use super::kit::{CCM_IMAGE, Kit, METES_IMAGE, PAUSE_IMAGE, WEB_IMAGE, public_scratch, succeed};
use super::network::{Family, Network, ROOT_ID};
use super::settings;
use crate::watchdog::Scratch;
use crate::{Cluster, Process, wait};

/// A machine. Dropping the value ends every process on the machine, as a power cut would.
pub struct Host {
    // Fields drop in order: processes before their files.
    services: Mutex<Vec<Process>>,
    init: Process,
    dir: Scratch,
    name: String,
    family: Family,
    pods: String,
    kit: &'static Kit,
}

impl Host {
    pub(super) async fn boot(name: &str, address: IpAddr, number: usize, family: Family, network: &Network) -> Self {
        let (kit, dir) = (Kit::get().await, public_scratch());
        for folder in ["cgroup", "etc/cni/net.d", "var/lib/kubelet/pki", "var/log"] {
            fs::create_dir_all(dir.path().join(folder)).unwrap();
        }
        succeed(Command::new("chown").args(["-R", &format!("{ROOT_ID}:{ROOT_ID}")]).arg(dir.path())).await;
        let mut command = kit.command("nsenter");
        command.current_dir("/").arg(format!("--user={}", network.namespace("user")));
        command.args(["unshare", "--mount", "--pid", "--uts", "--ipc", "--net", "--mount-proc", "--kill-child"]);
        command.args(["sh", "-c", include_str!("boot.sh"), "boot", name]).arg(dir.path());
        let init = Process::spawn(name, command, dir.path()).quiet();
        wait::for_(&format!("{name} to boot"), async || {
            init.assert_running();
            init.log().contains("booted")
        })
        .await;

        let pods = family.pods(number);
        let plug = format!(
            "ip link add port{number} master site up type veth peer name eth0 netns {}
             ip route add {pods} via {address}",
            init.pid()
        );
        succeed(kit.command("sh").args(["-ec", &plug])).await;
        let host = Self { services: Mutex::default(), init, dir, name: name.into(), family, pods, kit };
        let route = format!("ip route add {} via {}", family.everywhere(), family.site_address());
        host.run(&["sh", "-ec", &format!("{}; {route}", family.configure("eth0", address))]).await;
        host.start_containerd().await;
        host
    }

    async fn start_containerd(&self) {
        self.write("/etc/passwd", "root:x:0:0::/:/bin/sh\n");
        self.write("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n");
        self.write("/etc/machine-id", format!("{:032x}\n", fastrand::u128(..)));
        self.write("/etc/os-release", "PRETTY_NAME=testbed\n");
        self.write("/etc/resolv.conf", "");
        self.write("/etc/containerd/config.toml", settings::containerd(self.kit.path()));
        self.start(&["containerd"]);
        wait::for_("containerd to serve", async || {
            let services = self.services.lock().unwrap();
            services[0].assert_running();
            services[0].log().contains("containerd successfully booted")
        })
        .await;
        for image in [PAUSE_IMAGE, METES_IMAGE, CCM_IMAGE, WEB_IMAGE] {
            self.load_image(image).await;
        }
    }

    pub(super) async fn load_image(&self, image: &str) {
        self.run(&["ctr", "--namespace=k8s.io", "images", "import", self.kit.archive(image).to_str().unwrap()]).await;
    }

    pub(super) fn start_kubelet(&self, cluster: &Cluster, flags: &[&str]) {
        let kubeconfig = cluster.kubeconfig_as(&format!("system:node:{}", self.name), &["system:nodes"]);
        self.write("/etc/kubernetes/kubelet.conf", fs::read(kubeconfig).unwrap());
        self.write("/etc/kubernetes/ca.crt", fs::read(cluster.ca_file()).unwrap());
        self.write("/var/lib/kubelet/config.yaml", settings::kubelet().to_string());
        let kubelet = [
            "kubelet",
            "--config=/var/lib/kubelet/config.yaml",
            "--kubeconfig=/etc/kubernetes/kubelet.conf",
            "--cloud-provider=external",
        ];
        self.start(&[&kubelet, flags].concat());
    }

    /// Gives the Node its pod network and its Service network. The Node must have an address, or kube-proxy waits for one.
    pub(super) fn start_network(&self, cluster: &Cluster) {
        let ipam = json!({
            "type": "host-local",
            "ranges": [[{"subnet": self.pods}]],
            "routes": [{"dst": self.family.everywhere()}],
        });
        let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": ipam});
        self.write(
            "/etc/cni/net.d/pods.conflist",
            json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}).to_string(),
        );
        self.write("/etc/kubernetes/proxy.conf", fs::read(cluster.kubeconfig_as("system:kube-proxy", &[])).unwrap());
        self.start(&settings::KUBE_PROXY);
    }

    /// The name of the machine and of its Node.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Writes a file under the machine's `/etc`, `/var/lib` or `/var/log`.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.file(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        for made in path.ancestors().take_while(|it| *it != self.dir.path()) {
            chown(made, Some(ROOT_ID), Some(ROOT_ID)).unwrap();
        }
    }

    fn file(&self, path: &str) -> PathBuf {
        self.dir.path().join(path.trim_start_matches('/'))
    }

    /// Runs a program as the machine's root user, expects success, and returns the output.
    pub async fn run(&self, args: &[&str]) -> String {
        succeed(&mut self.command(args)).await
    }

    fn start(&self, args: &[&str]) {
        let process = Process::spawn(&format!("{} on {}", args[0], self.name), self.command(args), self.dir.path());
        self.services.lock().unwrap().push(if args[0] == "kubelet" { process } else { process.quiet() });
    }

    fn command(&self, args: &[&str]) -> Command {
        let pid = self.init.pid();
        let mut command = self.kit.command("nsenter");
        command.args([format!("--target={pid}"), format!("--pid=/proc/{pid}/ns/pid_for_children")]);
        command.args(["--user", "--mount", "--uts", "--ipc", "--net"]).args(args);
        // A proxy of the outside world cannot be reached from a site.
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"] {
            command.env_remove(name);
        }
        command
    }

    /// The log file of each container that has run on the machine.
    fn container_logs(&self) -> impl Iterator<Item = PathBuf> {
        let pods = glob::Pattern::escape(self.file("/var/log/pods").to_str().unwrap());
        glob::glob(&format!("{pods}/*/*/*.log")).unwrap().flatten()
    }
}

fn print_tail(log: &Path) {
    let text = fs::read_to_string(log).unwrap_or_default();
    let lines: Vec<_> = text.lines().collect();
    eprintln!("---- end of {} ----\n{}", log.display(), lines[lines.len().saturating_sub(15)..].join("\n"));
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.container_logs().for_each(|log| print_tail(&log));
        }
    }
}
