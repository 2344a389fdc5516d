//! Which Nodes a pod may run on, by the rules of the scheduler and the DaemonSet controller.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::node::Node;

/// The JSON pointer from a pod's spec to the terms of its required node affinity.
pub const TERMS: &str = "/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

/// The fields of a pod's spec that limit its Nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    selector: BTreeMap<String, String>,
    terms: Vec<Term>,
    tolerations: Vec<Toleration>,
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.iter().any(|it| it == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

impl Term {
    /// An empty term selects no Node.
    fn selects(&self, node: &Node) -> bool {
        *self != Self::default()
            && self.match_expressions.iter().all(|it| it.holds(node.labels.get(&it.key)))
            && self.match_fields.iter().all(|it| it.holds(Some(&node.name)))
    }
}

impl Placement {
    /// Reads the spec of a pod, or of a pod template, that the API server has stored.
    pub fn read(pod: &Value) -> Self {
        fn field<'a, T: Deserialize<'a> + Default>(pod: &'a Value, pointer: &str) -> T {
            pod.pointer(pointer).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
        }
        Self {
            selector: field(pod, "/nodeSelector"),
            terms: field(pod, TERMS),
            tolerations: field(pod, "/tolerations"),
        }
    }

    /// Whether the node selector and the required node affinity allow `node`.
    pub fn selects(&self, node: &Node) -> bool {
        self.selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && (self.terms.is_empty() || self.terms.iter().any(|term| term.selects(node)))
    }

    /// Whether the pod tolerates the Node's taints with this effect. Kubernetes' own taints are temporary, and are ignored.
    pub fn tolerates(&self, node: &Node, effect: &str) -> bool {
        let of_effect =
            node.taints.iter().filter_map(|(id, value)| Some((id.strip_suffix(effect)?.strip_suffix(':')?, value)));
        let is_temporary = |key: &str| key.starts_with("node.") && key.contains(".kubernetes.io/");
        of_effect.filter(|(key, _)| !is_temporary(key)).all(|(key, value)| {
            self.tolerations.iter().any(|it| {
                (it.effect.is_empty() || it.effect == effect)
                    && (it.key.is_empty() || it.key == key)
                    && (it.operator == "Exists" || it.value == value)
            })
        })
    }

    /// Whether a new pod could be placed on `node`.
    pub fn fits(&self, node: &Node) -> bool {
        self.selects(node) && self.tolerates(node, "NoSchedule") && self.tolerates(node, "NoExecute")
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.terms.iter().flat_map(|term| &term.match_expressions).map(|it| it.key.as_str())
    }

    /// Whether the required node affinity reads the label `key`.
    pub fn reads(&self, key: &str) -> bool {
        self.keys().any(|it| it == key)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_fits_the_nodes_that_the_scheduler_would_allow() {
        let taints =
            [("own:NoSchedule", "x"), ("soft:PreferNoSchedule", ""), ("node.kubernetes.io/not-ready:NoExecute", "")];
        let node = Node {
            name: "n".into(),
            labels: [("size", "4")].into_iter().collect(),
            taints: taints.into_iter().collect(),
            ..Node::default()
        };
        let all = json!([{"operator": "Exists"}]);
        let terms = |terms: Value| {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            json!({"affinity": {"nodeAffinity": required}, "tolerations": all})
        };
        let size =
            |operator, value| json!({"matchExpressions": [{"key": "size", "operator": operator, "values": [value]}]});
        for (pod, fits) in [
            (json!({}), false),
            (json!({"tolerations": [{"key": "own", "value": "x"}]}), true),
            (json!({"tolerations": [{"key": "own", "value": "y"}]}), false),
            (json!({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]}), false),
            (json!({"nodeSelector": {"size": "5"}, "tolerations": all}), false),
            (terms(json!([{}])), false),
            (terms(json!([size("Gt", "3")])), true),
            (terms(json!([size("Lt", "4"), size("NotIn", "4")])), false),
            (
                terms(
                    json!([size("In", "5"), {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}]),
                ),
                true,
            ),
        ] {
            assert_eq!(Placement::read(&pod).fits(&node), fits, "{pod}");
        }
    }
}
