//! Services as users write them.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use kube::ResourceExt;
use serde_json::{from_value, json};

/// A Service to be created.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewService(Service);

impl NewService {
    /// Of type `LoadBalancer`, in `default`, with one port. It takes no node port, as there are only a few thousand.
    pub fn named(name: &str) -> Self {
        let service = json!({
            "metadata": {"name": name, "namespace": "default"},
            "spec": {"type": "LoadBalancer", "ports": [{"port": 80}], "allocateLoadBalancerNodePorts": false},
        });
        Self(from_value(service).unwrap())
    }

    /// Puts it in another namespace, which must exist.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.0.metadata.namespace = Some(namespace.into());
        self
    }

    /// Adds a label.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.labels_mut().insert(key.into(), value.into());
        self
    }

    /// Asks for a load balancer of the companion's, with targets of the type `instance` or `ip`.
    pub fn external(mut self, targets: &str) -> Self {
        self.0.annotations_mut().insert("example.com/external".into(), targets.into());
        self
    }

    /// Sets `spec.loadBalancerClass`.
    pub fn class(mut self, class: impl Into<String>) -> Self {
        self.spec().load_balancer_class = Some(class.into());
        self
    }

    /// Makes it of type `ClusterIP`.
    pub fn cluster_ip(mut self) -> Self {
        self.spec().type_ = Some("ClusterIP".into());
        self.spec().allocate_load_balancer_node_ports = None;
        self
    }

    /// The object, not yet created.
    pub fn build(self) -> Service {
        self.0
    }

    fn spec(&mut self) -> &mut ServiceSpec {
        self.0.spec.get_or_insert_default()
    }
}
