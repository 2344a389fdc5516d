//! The settings of the delete lock.

use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Limits on the owner's Node deletions. They protect Nodes when the CCM takes a failed login for a missing machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Deletion {
    /// How long after a Node's Lease was last renewed the Node may be deleted. If the Node has no Lease, the time
    /// counts from the Node's creation.
    #[schemars(range(max = 604_800))]
    pub grace_period_seconds: u32,
    /// How many Nodes may be deleted in one period: a number, or a percentage of the class's Nodes. A percentage always
    /// allows at least 3. Further deletions wait for the next period. Nodes that an autoscaler has marked for removal
    /// do not count.
    pub max_nodes: NodeBudget,
    /// The length of a period. A period starts with its first deletion.
    #[schemars(range(min = 1, max = 604_800))]
    pub period_seconds: u32,
    /// What happens when the CCM tries to delete more Nodes than maxNodes. Wait: the deletions continue in the next
    /// period. Pause: the class is paused, and none of its Nodes is deleted until you run `metes resume`.
    // The default is not serialized, so that an older CRD still accepts the classes that metes creates.
    #[serde(skip_serializing_if = "crate::class::is_default")]
    #[schemars(extend("default" = "Wait"))]
    pub when_exhausted: WhenExhausted,
}

/// What happens when a CCM tries to delete more Nodes than its budget allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum WhenExhausted {
    /// The deletions continue in the next period.
    #[default]
    Wait,
    /// The class is paused until a person resumes it.
    Pause,
}

impl Default for Deletion {
    fn default() -> Self {
        Self {
            grace_period_seconds: 120,
            max_nodes: NodeBudget::Percent(20),
            period_seconds: 600,
            when_exhausted: WhenExhausted::Wait,
        }
    }
}

/// A number of Nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub enum NodeBudget {
    /// An exact number.
    Count(u32),
    /// A percentage of the class's Nodes.
    Percent(u8),
}

impl TryFrom<IntOrString> for NodeBudget {
    type Error = &'static str;

    fn try_from(value: IntOrString) -> Result<Self, Self::Error> {
        match value {
            IntOrString::Int(count) => count.try_into().ok().map(Self::Count),
            IntOrString::String(text) => {
                text.strip_suffix('%').and_then(|number| number.parse().ok()).filter(|n| *n <= 100).map(Self::Percent)
            }
        }
        .ok_or(BUDGET_FORM)
    }
}

impl From<NodeBudget> for IntOrString {
    fn from(budget: NodeBudget) -> Self {
        match budget {
            NodeBudget::Count(count) => Self::Int(count.try_into().unwrap_or(i32::MAX)),
            NodeBudget::Percent(_) => Self::String(budget.to_string()),
        }
    }
}

impl fmt::Display for NodeBudget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(formatter, "{count}"),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

const BUDGET_FORM: &str = "must be a number from 0 to 1000000 without quotes, or a percentage from 1% to 100%";

impl JsonSchema for NodeBudget {
    fn schema_name() -> Cow<'static, str> {
        "NodeBudget".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9][0-9]?)%$')",
                "message": BUDGET_FORM,
            }],
        })
    }
}
