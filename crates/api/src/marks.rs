//! The labels and taints that a class may put on Nodes.

use kube::{
    KubeSchema,
    core::{Message, Rule},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    keys,
    selector::{KEY, VALUE},
};

/// A key in or under one of these domains belongs to Kubernetes or to metes.
const RESERVED_DOMAINS: [&str; 3] = [".kubernetes.io/", ".k8s.io/", ".metes.dev/"];
/// Kubernetes leaves these domains to administrators.
const OPEN_DOMAINS: [&str; 2] = [".node-role.kubernetes.io/", ".node-restriction.kubernetes.io/"];
const STAMP_DOMAIN: &str = ".metes.node-restriction.kubernetes.io/";
const RESERVED_KEYS: [&str; 4] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    keys::ALIBABA_EXCLUDE_NODE,
    keys::TO_BE_DELETED_TAINT,
];

/// Whether Kubernetes or metes gives this label or taint key a meaning, so that no class may set it.
pub fn is_reserved_key(key: &str) -> bool {
    let is_under = |domain: &&str| format!(".{key}").contains(domain);
    (RESERVED_DOMAINS.iter().any(is_under) && !OPEN_DOMAINS.iter().any(is_under))
        || is_under(&STAMP_DOMAIN)
        || RESERVED_KEYS.contains(&key)
}

/// [`is_reserved_key`] in CEL, for the expression `key`.
fn reserved(key: &str) -> String {
    let is_under = |domains: &[&str]| {
        domains.iter().map(|domain| format!("('.' + {key}).contains('{domain}')")).collect::<Vec<_>>().join(" || ")
    };
    let [reserved, open, stamp] = [&RESERVED_DOMAINS[..], &OPEN_DOMAINS, &[STAMP_DOMAIN]].map(is_under);
    format!("(({reserved}) && !({open})) || {stamp} || {key} in {RESERVED_KEYS:?}")
}

/// The message for the reserved key that the expression `key` gives.
fn reserved_message(key: &str) -> Message {
    Message::Expression(format!(
        "'the key ' + {key} + ' is reserved for Kubernetes or metes: use a key of your own domain'"
    ))
}

fn no_reserved_key() -> Rule {
    Rule::new(format!("!({})", reserved("self"))).message(reserved_message("self"))
}

/// The rule that every key of a map of labels is well formed.
pub(crate) fn valid_label_keys() -> Rule {
    Rule::new(format!("self.all(key, key.matches('{KEY}'))"))
        .message("a key is not a valid label key: write it like rack or example.com/rack")
}

/// The rule that no key of a map of labels is reserved.
pub(crate) fn no_reserved_label() -> Rule {
    let first = format!("self.filter(key, {})[0]", reserved("key"));
    Rule::new(format!("!self.exists(key, {})", reserved("key"))).message(reserved_message(&first))
}

/// A taint that a class keeps on its Nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[non_exhaustive]
pub struct Taint {
    /// The taint's key. Keys that Kubernetes or metes uses are reserved.
    #[schemars(length(max = 317), regex(pattern = KEY))]
    #[x_kube(validation = no_reserved_key())]
    pub key: String,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 63), regex(pattern = VALUE))]
    pub value: String,
    /// NoSchedule, PreferNoSchedule or NoExecute.
    pub effect: TaintEffect,
}

/// What a taint does to the pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum TaintEffect {
    /// No such pod is scheduled on the Node.
    NoSchedule,
    /// The scheduler prefers other Nodes.
    PreferNoSchedule,
    /// Such pods are also evicted.
    NoExecute,
}

impl Taint {
    /// The taint with this key, value and effect.
    pub fn new(key: impl Into<String>, value: impl Into<String>, effect: TaintEffect) -> Self {
        Self { key: key.into(), value: value.into(), effect }
    }
}
