//! An image registry that asks for a password.

use std::net::SocketAddr;

use serde_json::json;

use super::kit::{Kit, METES_IMAGE, succeed};
use super::{Host, Site};
use crate::{Port, Process};

/// The user `robot` with the password `secret`, hashed with bcrypt.
const USERS: &str = "robot:$2b$04$lR90GOxd7smRs3rqPHCSju7WN.mEwPm0t8e8gqZeKYI2AOxrkgLCm";
/// The name under which machines know the registry. containerd 1.6 takes no IPv6 address in an image's name.
const NAME: &str = "registry.test";

/// A registry that has the image of metes.
pub struct Registry {
    _server: Process,
    address: SocketAddr,
    _port: Port,
}

impl Registry {
    /// The image of metes in the registry. No machine has it under this name.
    pub const IMAGE: &str = "registry.test/metes:test";

    /// Starts the registry in the site's network.
    pub async fn start(site: &Site) -> Self {
        let (kit, port, dir) = (Kit::get().await, Port::reserve(), site.dir());
        let address = SocketAddr::new(site.family.site_address(), port.number());
        site.write("registry.users", USERS);
        let settings = json!({
            "version": "0.1",
            "http": {"addr": format!(":{}", port.number())},
            "storage": {"filesystem": {"rootdirectory": dir.join("registry")}},
            "auth": {"htpasswd": {"realm": NAME, "path": dir.join("registry.users")}},
        });
        site.write("registry.yaml", settings.to_string());
        let mut command = kit.command("docker-registry");
        command.arg("serve").arg(dir.join("registry.yaml"));
        let server = Process::spawn("registry", command, dir).quiet();
        server.wait_for_log("listening on").await;

        let archive = format!("docker-archive:{}", kit.archive(METES_IMAGE).display());
        let id = succeed(kit.command("buildah").args(["pull", "--quiet", &archive])).await;
        let target = format!("docker://127.0.0.1:{}/metes:test", port.number());
        succeed(kit.command("buildah").args([
            "push",
            "--tls-verify=false",
            "--creds=robot:secret",
            id.trim(),
            &target,
        ]))
        .await;
        Self { _server: server, address, _port: port }
    }

    /// Tells the machine where the registry is.
    pub fn announce_to(&self, host: &Host) {
        host.write(
            &format!("/etc/containerd/certs.d/{NAME}/hosts.toml"),
            format!("server = \"http://{0}\"\n[host.\"http://{0}\"]\n", self.address),
        );
    }

    /// The command that stores the password in the Secret `registry` of a namespace.
    pub fn login(namespace: &str) -> String {
        format!(
            "kubectl create secret docker-registry registry --namespace={namespace} \
             --docker-server={NAME} --docker-username=robot --docker-password=secret"
        )
    }
}
