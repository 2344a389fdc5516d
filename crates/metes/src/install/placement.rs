//! Which Nodes the controller may run on.

use std::str::FromStr;

use metes_api::keys;
use serde_json::{Value, json};

/// The label and the taint of a control-plane Node. NodeRestriction keeps a kubelet from setting this label.
pub(crate) const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// In a new cluster every Node has some of these taints, and many are removed only after a CCM has run.
const TOLERATED: [&str; 7] = [
    keys::UNINITIALIZED_TAINT,
    "node.kubernetes.io/network-unavailable",
    // Cilium's agent needs its Node's address, which a CCM sets.
    "node.cilium.io/agent-not-ready",
    CONTROL_PLANE,
    // OpenShift and RKE2 put these two on their control-plane Nodes.
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
    "CriticalAddonsOnly",
];

#[derive(clap::Args, Default)]
pub(crate) struct Placement {
    /// Run the controller only on Nodes with this label. Can be repeated
    #[arg(long = "node-selector", value_name = "KEY=VALUE")]
    labels: Vec<Label>,
    /// Also tolerate the taints with this key. Can be repeated
    #[arg(long = "tolerate", value_name = "KEY", value_parser = label_key)]
    taints: Vec<String>,
}

#[derive(Clone)]
struct Label(String, String);

/// Whether `text` is a valid label value, or the part of a key after its prefix.
fn is_label_word(text: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    text.len() <= 63 && text.chars().all(is_allowed) && text.trim_matches(['-', '_', '.']) == text
}

/// The name of an object such as a Secret, which is a DNS subdomain.
pub(super) fn object_name(text: &str) -> Result<String, &'static str> {
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    let is_part = |part: &str| !part.is_empty() && part.chars().all(is_allowed) && part.trim_matches('-') == part;
    (text.len() <= 253 && text.split('.').all(is_part))
        .then(|| text.into())
        .ok_or("expected a name of a-z, 0-9, '-' and '.', without a namespace")
}

fn label_key(text: &str) -> Result<String, &'static str> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    (prefix.is_none_or(|prefix| object_name(prefix).is_ok()) && !name.is_empty() && is_label_word(name))
        .then(|| text.into())
        .ok_or("expected a key such as dedicated or example.com/pool")
}

impl FromStr for Label {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').filter(|(_, value)| is_label_word(value));
        let (key, value) = parts.ok_or("expected one KEY=VALUE, such as node-role.kubernetes.io/control-plane=")?;
        Ok(Self(label_key(key)?, value.into()))
    }
}

impl Placement {
    /// The scheduling fields of the pod's spec.
    pub(super) fn pod_spec(&self) -> Value {
        let any = |key: &str| json!({"key": key, "operator": "Exists"});
        let mut tolerations = Vec::from(TOLERATED.map(any));
        tolerations.extend([
            json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoSchedule"}),
            // Without this, the pod stays on a dead Node for five minutes.
            json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}),
        ]);
        tolerations.extend(self.taints.iter().map(|key| any(key)));
        let mut selector = json!({"kubernetes.io/os": "linux"});
        for Label(key, value) in &self.labels {
            selector[key] = json!(value);
        }
        // Only a preference, because a managed cluster has no control-plane Nodes.
        let preferred = json!([{"weight": 100, "preference": {"matchExpressions": [any(CONTROL_PLANE)]}}]);
        json!({
            "nodeSelector": selector,
            "tolerations": tolerations,
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}},
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_that_the_api_server_would_refuse_is_refused_before_anything_is_applied() {
        for good in ["pool=a", "node-role.kubernetes.io/control-plane=", "A_b=1.10"] {
            assert!(good.parse::<Label>().is_ok(), "{good}");
        }
        for bad in ["pool", "=a", "a=b,c=d", "a/b/c=d", "/a=b", "a=-b", "a!=b", "Example.com/a=b"] {
            assert!(bad.parse::<Label>().is_err(), "{bad}");
        }
        assert!(label_key("dedicated=infra:NoSchedule").is_err());
        assert!(object_name("my.registry-1").is_ok());
        assert!(["", "kube-system/registry", "a,b", "a."].iter().all(|bad| object_name(bad).is_err()));
    }
}
