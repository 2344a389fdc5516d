//! Nodes as kubelets register them.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeAddress, NodeCondition, NodeSpec, NodeStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::{from_value, json};

/// The key of the taint that a Node has until a CCM initializes it.
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// A Node to be created. The API server adds the taint `node.kubernetes.io/not-ready` to every new Node.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewNode {
    node: Node,
    ready: bool,
    realistic: bool,
}

impl NewNode {
    /// As a kubelet with an external cloud provider starts: uninitialized, not ready, and without a providerID.
    pub fn named(name: &str) -> Self {
        let node = json!({
            "metadata": {"name": name},
            "spec": {"taints": [{"key": UNINITIALIZED_TAINT, "value": "true", "effect": "NoSchedule"}]},
        });
        Self { node: from_value(node).unwrap(), ready: false, realistic: false }
    }

    /// Sets `spec.providerID`.
    pub fn provider_id(mut self, id: impl Into<String>) -> Self {
        self.spec().provider_id = Some(id.into());
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.node.labels_mut().insert(key.into(), value.into());
        self
    }

    /// Sets the annotation in which a kubelet records its `--node-ip`.
    pub fn node_ip(mut self, ip: &str) -> Self {
        self.node.annotations_mut().insert("alpha.kubernetes.io/provided-node-ip".into(), ip.into());
        self
    }

    /// Leaves out the uninitialized taint.
    pub fn untainted(mut self) -> Self {
        self.spec().taints = None;
        self
    }

    /// Makes the `Ready` condition true.
    pub fn ready(mut self) -> Self {
        self.ready = true;
        self
    }

    /// Adds an `InternalIP` address.
    pub fn address(mut self, ip: impl Into<String>) -> Self {
        let address = NodeAddress { type_: "InternalIP".into(), address: ip.into() };
        self.node.status.get_or_insert_default().addresses.get_or_insert_default().push(address);
        self
    }

    /// Adds a pod CIDR; call it twice for dual stack.
    pub fn pod_cidr(mut self, cidr: impl Into<String>) -> Self {
        let (spec, cidr) = (self.spec(), cidr.into());
        spec.pod_cidr.get_or_insert_with(|| cidr.clone());
        spec.pod_cidrs.get_or_insert_default().push(cidr);
        self
    }

    /// Gives it the bulk of a working Node: images, conditions, capacity, system information and labels.
    pub fn realistic(mut self) -> Self {
        self.realistic = true;
        self
    }

    /// The object, not yet created.
    pub fn build(mut self) -> Node {
        if self.realistic {
            add_bulk(&mut self.node);
        }
        self.node.status.get_or_insert_default().conditions.get_or_insert_default().push(ready_condition(self.ready));
        self.node
    }

    fn spec(&mut self) -> &mut NodeSpec {
        self.node.spec.get_or_insert_default()
    }
}

pub(crate) fn ready_condition(ready: bool) -> NodeCondition {
    match ready {
        true => condition("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
        false => condition("Ready", "False", "KubeletNotReady", "container runtime network not ready"),
    }
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> NodeCondition {
    let now = Some(Time(Timestamp::now()));
    NodeCondition {
        type_: kind.into(),
        status: status.into(),
        reason: Some(reason.into()),
        message: Some(message.into()),
        last_heartbeat_time: now.clone(),
        last_transition_time: now,
    }
}

fn add_bulk(node: &mut Node) {
    let name = node.name_any();
    for (key, value) in [
        ("kubernetes.io/hostname", &*name),
        ("kubernetes.io/os", "linux"),
        ("kubernetes.io/arch", "amd64"),
        ("beta.kubernetes.io/os", "linux"),
        ("beta.kubernetes.io/arch", "amd64"),
    ] {
        node.labels_mut().entry(key.into()).or_insert_with(|| value.into());
    }
    node.annotations_mut().insert("volumes.kubernetes.io/controller-managed-attach-detach".into(), "true".into());
    node.annotations_mut().insert("node.alpha.kubernetes.io/ttl".into(), "0".into());

    // A kubelet reports at most 50 images.
    let images = (0..50_u32).map(|n| {
        let image = format!("registry.example/platform/workload-{n}");
        json!({"names": [format!("{image}@sha256:{n:064x}"), format!("{image}:v1.{n}.0")], "sizeBytes": 20_000_000 + n})
    });
    let resources = json!({
        "cpu": "8", "memory": "32863324Ki", "ephemeral-storage": "203056560Ki", "pods": "110",
        "hugepages-1Gi": "0", "hugepages-2Mi": "0",
    });
    let status: NodeStatus = from_value(json!({
        "capacity": resources,
        "allocatable": resources,
        "conditions": [
            condition("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
            condition("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
            condition("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        ],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "images": images.collect::<Vec<_>>(),
        "nodeInfo": {
            "architecture": "amd64",
            "bootID": "7d1c54f0-3b0e-4c5a-9f4e-2a6b8c0d1e2f",
            "containerRuntimeVersion": "containerd://2.1.4",
            "kernelVersion": "6.8.0-79-generic",
            "kubeProxyVersion": "",
            "kubeletVersion": "v1.34.3",
            "machineID": "5f0c2b7e9a8d4c3b8e1f6a2d4c7b9e0a",
            "operatingSystem": "linux",
            "osImage": "Ubuntu 24.04.3 LTS",
            "systemUUID": "5f0c2b7e-9a8d-4c3b-8e1f-6a2d4c7b9e0a",
        },
    }))
    .unwrap();
    node.status = Some(NodeStatus { addresses: node.status.take().and_then(|status| status.addresses), ..status });
}
