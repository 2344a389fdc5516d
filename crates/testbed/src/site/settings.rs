//! The settings with which a Node's programs run inside a user namespace, without cgroups.

use std::path::Path;

use serde_json::{Value, json};

use super::kit::PAUSE_IMAGE;

pub(super) const KUBE_PROXY: [&str; 8] = [
    "kube-proxy",
    "--kubeconfig=/etc/kubernetes/proxy.conf",
    "--proxy-mode=nftables",
    // By default only a Node's first address has node ports, and that may be a mesh address.
    "--nodeport-addresses=10.0.0.0/10,fd00:10::/64",
    // Any other value is a write to a setting of the host.
    "--oom-score-adj=0",
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-established=0",
    "--conntrack-tcp-timeout-close-wait=0",
];

pub(super) fn containerd(kit: &Path) -> String {
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni.bin_dir = {plugins}
registry.config_path = "/etc/containerd/certs.d"
"#,
        plugins = json!(kit.join("usr/lib/cni"))
    )
}

pub(super) fn kubelet() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": "/etc/kubernetes/ca.crt"}},
        "featureGates": {"KubeletInUserNamespace": true},
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failCgroupV1": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "localStorageCapacityIsolation": false,
        "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "makeIPTablesUtilChains": false,
        "volumePluginDir": "/run/volume-plugins",
        // The Node becomes Ready at the first update after its pod network starts.
        "nodeStatusUpdateFrequency": "2s",
    })
}
