//! Determines whether a stored policy is still as the controller wrote it, and which classes it covers.
//!
//! The digests are annotations on the policy, so they survive a restart. A controller that cannot write a new revision
//! then still knows which classes the old revision covers.

use metes_api::keys;
use metes_policy::stable_hash;
use serde_json::{Value, json};

use super::{Guarded, Policy};

fn spec_digest(policy: &Value) -> String {
    let mut spec = policy["spec"].clone();
    spec.sort_all_objects();
    format!("{:016x}", stable_hash(&spec.to_string()))
}

fn class_digest(class: &Guarded) -> String {
    format!("{:016x}", stable_hash(&format!("{class:?}")))
}

impl Policy {
    /// Records in the policy's annotations that it covers `classes`.
    pub(super) fn with_record(mut self, classes: &[&Guarded]) -> Self {
        let [policy, _] = &mut self.objects;
        let digests: Vec<_> = classes.iter().map(|class| class_digest(class)).collect();
        policy["metadata"]["annotations"] =
            json!({keys::SPEC_DIGEST: spec_digest(policy), keys::CLASS_DIGESTS: digests.join(" ")});
        self
    }

    /// The revision of this policy that is stored, unless the policy or its binding is missing or was changed.
    pub(crate) fn intact_among(&self, policies: &[Value], bindings: &[Value]) -> Option<Self> {
        let is_named = |object: &&Value| object["metadata"]["name"] == self.name();
        let (policy, binding) = (policies.iter().find(is_named)?, bindings.iter().find(is_named)?);
        let is_intact = policy["metadata"]["annotations"][keys::SPEC_DIGEST] == spec_digest(policy)
            && binding["spec"] == self.objects[1]["spec"];
        let objects = [policy.clone(), binding.clone()];
        is_intact.then(|| Self { objects, probe: self.probe, probe_name: self.probe_name.clone() })
    }

    fn covers(&self, class_digest: &str) -> bool {
        let digests = self.objects[0]["metadata"]["annotations"][keys::CLASS_DIGESTS].as_str();
        digests.is_some_and(|digests| digests.split(' ').any(|digest| digest == class_digest))
    }
}

impl Guarded {
    /// Whether both a Node policy and a Service policy among `policies` cover the class in its current form.
    pub(crate) fn is_covered_by<'a>(&self, policies: impl IntoIterator<Item = &'a Policy>) -> bool {
        let digest = class_digest(self);
        policies.into_iter().filter(|policy| policy.covers(&digest)).count() == 2
    }
}
