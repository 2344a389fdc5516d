//! A site's own network: a bridge with no route out.

use std::fs::{self, File};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::kit::{Kit, succeed};
use crate::{Process, wait};

/// The host's ID for root inside a site. No account or container manager uses this range, so the kernel refuses every
/// write of a Node to the host.
pub(super) const ROOT_ID: u32 = 0x7000_0000;

/// The IP family of a site's Nodes, pods and Services. Load balancers always have IPv4 addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// IPv4 only.
    V4,
    /// IPv6 only.
    V6,
}

impl Family {
    fn pick<T>(self, v4: T, v6: T) -> T {
        if self == Self::V4 { v4 } else { v6 }
    }

    /// The address of the control plane and the clouds. The clouds' machines are in the same subnet.
    pub(crate) fn site_address(self) -> IpAddr {
        self.pick("10.63.255.254", "fd00:10::ffff:1").parse().unwrap()
    }

    pub(crate) fn services(self) -> &'static str {
        self.pick("10.96.0.0/16", "fd00:10:96::/108")
    }

    /// The address of the Service `kubernetes`.
    pub(crate) fn api_service(self) -> &'static str {
        self.pick("10.96.0.1", "fd00:10:96::1")
    }

    pub(super) fn pods(self, machine: usize) -> String {
        self.pick(format!("10.244.{machine}.0/24"), format!("fd00:244:{machine}::/64"))
    }

    pub(super) fn everywhere(self) -> &'static str {
        self.pick("0.0.0.0/0", "::/0")
    }

    /// A script that gives `device` this address, and makes its network namespace a router.
    pub(super) fn configure(self, device: &str, address: IpAddr) -> String {
        let length = self.pick("10", "64 nodad");
        let forwarding = self.pick("ipv4/ip_forward", "ipv6/conf/all/forwarding");
        format!(
            "ip link set lo up; ip address add {address}/{length} dev {device}; ip link set {device} up
             echo 1 >/proc/sys/net/{forwarding}"
        )
    }
}

/// While this value lives, the thread that made it is in the site's network, as is every process that the thread starts.
pub(super) struct Network {
    /// Keeps the user and network namespaces alive.
    holder: Process,
    outside: File,
}

impl Network {
    pub(super) async fn enter(family: Family, kit: &Kit) -> Self {
        let mut command = Command::new("unshare");
        command.args(["--user", "--net", "sh", "-c", "echo unshared; exec sleep infinity"]);
        let holder = Process::spawn("namespaces", command, kit.path());
        wait::for_("new user and network namespaces, which real kubelets need", async || {
            holder.assert_running();
            holder.log().contains("unshared")
        })
        .await;
        let holder = holder.quiet();
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{}/{map}", holder.pid()), format!("0 {ROOT_ID} 65536")).unwrap_or_else(|error| {
                panic!("cannot map the host's IDs from {ROOT_ID} into a user namespace: {error}")
            });
        }
        let network = Self { holder, outside: File::open("/proc/thread-self/ns/net").unwrap() };
        switch_to(&File::open(Path::new(&network.namespace("net"))).unwrap());

        // The local route lets the clouds listen on their load balancers' addresses.
        let bridge = family.configure("site", family.site_address());
        let script = format!("ip link add site type bridge; {bridge}; ip route add local 100.64.0.0/10 dev lo");
        succeed(kit.command("sh").args(["-ec", &script])).await;
        network
    }

    pub(super) fn namespace(&self, kind: &str) -> String {
        format!("/proc/{}/ns/{kind}", self.holder.pid())
    }
}

fn switch_to(namespace: &File) {
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).expect("cannot change network");
}

impl Drop for Network {
    fn drop(&mut self) {
        switch_to(&self.outside);
    }
}
