//! The guard: admission policies that hold each CCM to its rights, inside the API server.
//!
//! Identities and patterns are literals in the CEL. A parameter object per class would make every kubelet's write pay
//! for every class, and one unreadable parameter would block them all.

mod cel;
mod nodes;
mod services;

use std::hash::{DefaultHasher, Hash, Hasher};

use metes_api::{ClassName, Pattern};
use serde_json::{Value, json};

/// The name of the objects whose dry-run creation the guard refuses with its revision.
pub(crate) const PROBE: &str = "metes-guard-probe";

/// What the guard, and the gateway's rights, take from one class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Guarded {
    pub(crate) name: ClassName,
    pub(crate) uid: String,
    pub(crate) identities: Vec<String>,
    pub(crate) provider_ids: Vec<Pattern>,
}

/// The guard for one resource.
pub(crate) struct Guard {
    pub(crate) policy: Value,
    pub(crate) binding: Value,
    /// An object to create in a dry run, and the path to post it to.
    pub(crate) probe: (&'static str, Value),
    /// What the refusal of the probe says once exactly this policy is in force.
    pub(crate) proof: String,
}

/// The part of a policy that differs between resources.
struct Rules {
    variables: Vec<(&'static str, String)>,
    validations: Vec<Value>,
}

/// The guards for Nodes and for Services.
pub(crate) fn guards(classes: &[Guarded]) -> [Guard; 2] {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": PROBE}});
    // This type needs no cluster IP, so a full service range does not fail the probe.
    let spec = json!({"type": "ExternalName", "externalName": "probe.invalid"});
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": PROBE}, "spec": spec});
    [
        guard("nodes", classes, nodes::rules(classes), ("/api/v1/nodes", node)),
        guard("services", classes, services::rules(), ("/api/v1/namespaces/metes-system/services", service)),
    ]
}

fn guard(resource: &str, classes: &[Guarded], rules: Rules, probe: (&'static str, Value)) -> Guard {
    let name = format!("{resource}.guard.metes.dev");
    let users = || classes.iter().flat_map(|class| class.identities.iter().map(|user| (user, class.name.as_str())));
    // A match condition that fails would refuse everybody, so every field that can be absent is optional.
    let user = "request.userInfo.?username.orValue('')";
    let is_probe = format!("request.?dryRun.orValue(false) && request.?name.orValue('') == '{PROBE}'");
    let matches = format!("{user} in {} || ({is_probe})", cel::list(users().map(|(user, _)| user)));

    let common = [
        ("class", cel::lookup(users(), user)),
        // With both set to the one object there is, a creation or deletion changes no field.
        ("old", "dyn(oldObject == null ? object : oldObject)".into()),
        ("new", "dyn(object == null ? oldObject : object)".into()),
        ("oldLabels", "variables.old.metadata.?labels.orValue({})".into()),
        ("newLabels", "variables.new.metadata.?labels.orValue({})".into()),
    ];
    let variables: Vec<_> = (common.into_iter().chain(rules.variables))
        .map(|(name, expression)| json!({"name": name, "expression": expression}))
        .collect();

    let mut hasher = DefaultHasher::new();
    json!([matches, variables, rules.validations]).to_string().hash(&mut hasher);
    let proof = format!("metes: the guard is in force at revision {:016x}", hasher.finish());
    let validations: Vec<_> =
        [cel::rule(&format!("!({is_probe})"), &proof)].into_iter().chain(rules.validations).collect();

    // Defaults are spelt out, so that what the API server stores compares equal.
    let constraints = json!({
        "matchPolicy": "Equivalent",
        "namespaceSelector": {},
        "objectSelector": {},
        "resourceRules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
            // Labels and finalizers can be written through /status too.
            "resources": [resource, format!("{resource}/status")],
            "scope": "*",
        }],
    });
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": constraints,
        "matchConditions": [{"name": "is-a-ccm", "expression": matches}],
        "variables": variables,
        "validations": validations,
    });
    Guard {
        policy: object("ValidatingAdmissionPolicy", spec),
        binding: object("ValidatingAdmissionPolicyBinding", json!({"policyName": name, "validationActions": ["Deny"]})),
        probe,
        proof,
    }
}
