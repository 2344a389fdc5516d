//! A Node or a Service as the audit log has it.

use serde_json::Value;

pub(super) const STAMP: &str = "metes.node-restriction.kubernetes.io/";
pub(super) const RIGHTS: &str = "rights.metes.node-restriction.kubernetes.io/";
pub(super) const OWNER: &str = "owner.metes.dev/";
pub(super) const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

#[derive(Clone, Default)]
pub(super) struct Object(pub(super) std::rc::Rc<Value>);

impl Object {
    pub(super) fn at(&self, pointer: &str) -> &Value {
        self.0.pointer(pointer).unwrap_or(&Value::Null)
    }

    pub(super) fn text(&self, pointer: &str) -> Option<&str> {
        self.at(pointer).as_str()
    }

    pub(super) fn list(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    pub(super) fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        let labels = self.at("/metadata/labels").as_object().into_iter().flatten();
        labels.map(|(key, value)| (key.as_str(), value.as_str().unwrap()))
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.at("/metadata/labels")[key].as_str()
    }

    pub(super) fn stamp(&self, name: &str) -> Option<&str> {
        self.label(&format!("{STAMP}{name}"))
    }

    pub(super) fn rights(&self, class: &str) -> Option<&str> {
        self.label(&format!("{RIGHTS}{class}"))
    }

    pub(super) fn has_taint(&self, key: &str) -> bool {
        self.list("/spec/taints").iter().any(|taint| taint["key"] == key)
    }

    pub(super) fn has_finalizer(&self) -> bool {
        !self.list("/metadata/finalizers").is_empty()
    }

    pub(super) fn is_terminating(&self) -> bool {
        self.text("/metadata/deletionTimestamp").is_some()
    }

    /// A Service's owner, and the reason of that condition.
    pub(super) fn owner_condition(&self) -> Option<(&str, &str)> {
        let mut conditions = self.list("/status/conditions").iter();
        conditions.find_map(|it| Some((it["type"].as_str()?.strip_prefix(OWNER)?, it["reason"].as_str()?)))
    }

    pub(super) fn owner(&self) -> Option<&str> {
        self.stamp("owner").or(self.owner_condition().map(|(owner, _)| owner))
    }

    pub(super) fn is_releasing(&self) -> bool {
        self.owner_condition().is_some_and(|(_, reason)| reason == "Releasing")
    }

    /// Whether the Service's owner has deleted its load balancer, and has yet to forget the Service.
    pub(super) fn is_cleaned_up(&self) -> bool {
        self.owner_condition().is_some_and(|(_, reason)| reason == "CleanedUp")
    }

    /// Whether the Service has the label that is its second record.
    pub(super) fn has_owner_label(&self) -> bool {
        self.labels().any(|(key, _)| key.starts_with(OWNER))
    }

    pub(super) fn class(&self) -> Option<&str> {
        self.text("/spec/loadBalancerClass")
    }

    pub(super) fn wants_load_balancer(&self) -> bool {
        self.text("/spec/type") == Some("LoadBalancer") && !self.is_terminating()
    }

    /// What matters of it, in a line.
    pub(super) fn summary(&self) -> String {
        let labels = self.labels().filter(|(key, _)| key.contains("metes") || key.ends_with("cloud-provider"));
        let labels = labels.map(|(key, value)| format!("{}={value:.12}", key.rsplit('/').next().unwrap()));
        let fields = ["/spec/type", "/spec/loadBalancerClass", "/spec/providerID", "/status/loadBalancer/ingress/0/ip"];
        let fields = fields.into_iter().chain(["/status/addresses/0/address", "/metadata/finalizers/0"]);
        let conditions = self.list("/status/conditions").iter().map(|it| match it["type"].as_str().unwrap() {
            "Ready" => format!("Ready={}", it["status"].as_str().unwrap()),
            kind => format!("{}={}", kind.rsplit('/').next().unwrap(), it["reason"].as_str().unwrap_or_default()),
        });
        let flags = [("uninitialized", self.has_taint(UNINITIALIZED)), ("terminating", self.is_terminating())];
        let words =
            fields.filter_map(|pointer| self.text(pointer)).chain(flags.iter().filter(|it| it.1).map(|it| it.0));
        words.map(Into::into).chain(labels).chain(conditions).collect::<Vec<String>>().join(" ")
    }
}
