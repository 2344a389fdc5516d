//! The test cluster changes nothing of the host.

use std::fs;

use metes_testbed::Family;

use crate::support::*;

#[tokio::test]
async fn a_node_cannot_write_to_the_host_and_leaves_nothing_behind() {
    let devices = || fs::read_to_string("/proc/thread-self/net/dev").unwrap().contains("site:");
    let site = site(Family::V4).await;
    let host = site.boot_at("probe", "10.62.0.1", &[]).await;
    assert!(devices());

    // `test -w` asks the kernel, and writes nothing. The last two paths are the Node's own.
    let paths = "/usr /sys/fs/cgroup /sys/fs/cgroup/*/ /proc/sys/vm/overcommit_memory /proc/sys/kernel/panic \
                 /var/lib /proc/sys/net/ipv4/ip_forward";
    let writable =
        host.run(&["sh", "-c", &format!("for path in {paths}; do test ! -w $path || echo $path; done")]).await;
    assert_eq!(writable, "/var/lib\n/proc/sys/net/ipv4/ip_forward\n");

    let namespace = host.run(&["readlink", "/proc/self/ns/pid"]).await;
    let processes = || {
        let namespaces =
            fs::read_dir("/proc").unwrap().filter_map(|it| fs::read_link(it.ok()?.path().join("ns/pid")).ok());
        namespaces.filter(|it| it.as_os_str() == namespace.trim()).count()
    };
    assert!(processes() >= 3, "the Node runs its init process, containerd and a kubelet");
    drop((host, site));
    metes_testbed::wait::for_("the Node's processes to end", async || processes() == 0).await;
    assert!(!devices());
}
