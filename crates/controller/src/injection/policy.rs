//! A class's MutatingAdmissionPolicy and its binding, in whichever version the API server serves.

use std::collections::BTreeSet;

use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::ClusterRole};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, PostParams},
};
use metes_api::{ClassName, keys};
use metes_client::{code, describe, timed};
use metes_policy::stable_hash;
use serde_json::{Value, json};

use super::{Mutation, Target};
use crate::guard::{
    cel::{list, string, untyped},
    managed::{Failure, Kind},
};

const GROUP: &str = "admissionregistration.k8s.io";
const KINDS: [(&str, &str); 2] = [
    ("MutatingAdmissionPolicy", "mutatingadmissionpolicies"),
    ("MutatingAdmissionPolicyBinding", "mutatingadmissionpolicybindings"),
];

pub(super) fn name(class: &ClassName) -> String {
    format!("{class}.inject.{}", keys::GROUP)
}

pub(crate) struct Kinds {
    pub(super) version: &'static str,
    /// The policies, then their bindings.
    pub(super) both: [Kind; 2],
}

/// The version of MutatingAdmissionPolicy that the API server serves, if any.
pub async fn served_version(client: &Client) -> kube::Result<Option<&'static str>> {
    for version in ["v1", "v1beta1", "v1alpha1"] {
        match timed(client.list_api_group_resources(&format!("{GROUP}/{version}"))).await {
            Ok(served) if served.resources.iter().any(|it| it.kind == KINDS[0].0) => return Ok(Some(version)),
            Err(error) if code(&error) != Some(404) => return Err(error),
            _ => {}
        }
    }
    Ok(None)
}

/// Deletes each of the controller's mutating policies whose name `is_unneeded`.
pub(crate) async fn remove_policies(client: &Client, is_unneeded: impl Fn(&str) -> bool) -> kube::Result<()> {
    let is_needed = |object: &DynamicObject| !is_unneeded(&object.name_any());
    for kind in Kinds::discover(client).await?.iter().flat_map(|kinds| kinds.both.iter().rev()) {
        kind.converge(std::iter::empty(), is_needed).await.map_err(|failure| failure.error)?;
    }
    Ok(())
}

/// The policy's spec, and the digest with which the policy answers a probe.
///
/// A probe is the dry-run creation of a Lease with the policy's name, because the controller may not create pods.
fn spec(target: &Target, Mutation { variables, patch }: Mutation) -> (Value, String) {
    let accounts = list(target.injected().map(|(namespace, name)| format!("{namespace}/{name}")));
    let digest = format!("{:016x}", stable_hash(&format!("{accounts}{variables:?}{patch}")));
    let is_pod = "request.resource.resource == 'pods'";
    let condition = format!(
        "{is_pod} ? request.namespace + '/' + dyn(object).spec.?serviceAccountName.orValue('') in {accounts} : \
         request.?name.orValue('') == {}",
        string(&name(&target.name))
    );
    let answer = format!("[JSONPatch{{op: 'add', path: '/metadata/annotations', value: {{'digest': '{digest}'}}}}]");
    let rule = |group: &str, resource: &str, names: &[String]| {
        let mut rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource], "scope": "Namespaced"});
        if !names.is_empty() {
            rule["resourceNames"] = names.into();
        }
        rule
    };
    let spec = mutation(
        target.injected().map(|(it, _)| it.as_str()).chain([keys::NAMESPACE]).collect(),
        &[rule("", "pods", &[]), rule("coordination.k8s.io", "leases", &[name(&target.name)])],
        ("service-account-of-the-class", &condition),
        &variables,
        &format!("{is_pod} ? ({patch}) : {answer}"),
    );
    (spec, digest)
}

/// The spec of a MutatingAdmissionPolicy that applies the JSON patches of `expression`. `condition` has a name, and the
/// CEL that selects the requests.
pub(crate) fn mutation(
    namespaces: BTreeSet<&str>,
    rules: &[Value],
    condition: (&str, &str),
    variables: &[(&str, String)],
    expression: &str,
) -> Value {
    let variables = variables.iter().map(|(name, it)| json!({"name": name, "expression": untyped(it)}));
    json!({
        // A fault in the policy must block no object. One that then lacks its gateway or its pin is reported.
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "Never",
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}]},
            "objectSelector": {},
            "resourceRules": rules,
        },
        "matchConditions": [{"name": condition.0, "expression": condition.1}],
        "variables": variables.collect::<Vec<_>>(),
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": untyped(expression)}}],
    })
}

impl Kinds {
    pub(crate) async fn discover(client: &Client) -> kube::Result<Option<Self>> {
        Ok(served_version(client).await?.map(|version| {
            let resource = |(kind, plural)| {
                ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(GROUP, version, kind), plural)
            };
            Self { version, both: KINDS.map(|kind| Kind::global(client, resource(kind))) }
        }))
    }

    /// Writes a policy with this spec, and its binding.
    pub(crate) async fn write(
        &self,
        client: &Client,
        name: &str,
        class: Option<&ClassName>,
        policy: Value,
    ) -> Result<(), String> {
        let labels: Value = class.iter().map(|class| (keys::CLASS, class.as_str())).collect();
        // No gateway works without this role. So once `helm uninstall` has deleted the role, the policy must go too.
        let role = timed(Api::<ClusterRole>::all(client.clone()).get_metadata(keys::GATEWAY_ROLE)).await;
        let role =
            role.map_err(|error| format!("The controller cannot read the gateways' role: {}", describe(&error)))?;
        let owner = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": keys::GATEWAY_ROLE, "uid": role.uid()});
        for (kind, spec) in self.both.iter().zip([policy, json!({"policyName": name})]) {
            let object = json!({
                "apiVersion": format!("{GROUP}/{}", self.version),
                "kind": kind.name,
                "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
                "spec": spec,
            });
            let explain = |Failure { attempt, error }| format!("The controller cannot {attempt}: {}", describe(&error));
            kind.converge(std::iter::once(&object), |_| true).await.map_err(explain)?;
        }
        Ok(())
    }

    /// Writes the class's injection policy, and checks that the API server applies this revision.
    pub(super) async fn put_in_force(
        &self,
        client: &Client,
        target: &Target,
        mutation: Mutation,
    ) -> Result<(), String> {
        let (name, (policy, digest)) = (name(&target.name), spec(target, mutation));
        self.write(client, &name, Some(&target.name), policy).await?;
        let probe = Lease { metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() }, spec: None };
        let leases = Api::namespaced(client.clone(), keys::NAMESPACE);
        match timed(leases.create(&PostParams { dry_run: true, ..PostParams::default() }, &probe)).await {
            Ok(answer) if answer.annotations().get("digest") == Some(&digest) => Ok(()),
            Ok(_) => Err("Waiting for the API server to load the injection policy. If this lasts, check that the API \
                          server's admission plugin MutatingAdmissionPolicy and its feature gate are on."
                .into()),
            Err(error) => Err(format!("The controller cannot test the injection policy: {}", describe(&error))),
        }
    }
}
