//! One admission policy with its binding, and the probe: a dry-run request that shows the policy to be in force.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use http::Request;
use http_body_util::BodyExt;
use kube::Client;
use metes_api::{Enforcement, keys};
use metes_client::{backoff, describe, timed};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::cel;

/// An API server loads a policy in about a second.
const LOAD_TIMEOUT: Duration = Duration::from_secs(5);

const IN_FORCE: &str = "metes: this policy is in force";

/// The Service that every cluster has, in the namespace `default`.
const API_SERVICE: &str = "kubernetes";

/// The kind of object that a policy checks, and that its probe therefore writes.
#[derive(Clone, Copy)]
pub(super) enum Probe {
    Node,
    Service,
}

pub(super) struct Rules {
    pub(super) variables: Vec<(&'static str, String)>,
    pub(super) validations: Vec<Value>,
}

/// A ValidatingAdmissionPolicy and its binding.
pub struct Policy {
    /// The policy, then the binding.
    pub objects: [Value; 2],
    pub(super) probe: Probe,
    pub(super) probe_name: String,
}

impl Policy {
    /// A policy that applies `rules` to the writes of `users`, and skips all other users' requests.
    pub(super) fn new(name: &str, probe: Probe, mode: Enforcement, users: &[&str], rules: Rules) -> Self {
        let probe_name = format!("probe-{}", name.replace('.', "-"));
        // An error in a match condition would refuse everybody, so every field that can be absent is read as optional.
        let is_named = |name: &str| format!("request.?name.orValue('') == '{name}'");
        let target = match probe {
            Probe::Node => is_named(&probe_name),
            Probe::Service => format!(
                "({} || ({} && request.?options.?fieldManager.orValue('') == '{probe_name}'))",
                is_named(&probe_name),
                is_named(API_SERVICE)
            ),
        };
        let is_probe = format!("request.?dryRun.orValue(false) && {target}");
        let matches = format!("{} in {} || ({is_probe})", cel::USER, cel::list(users));
        let variables: Vec<_> = rules
            .variables
            .into_iter()
            .map(|(name, expression)| json!({"name": name, "expression": cel::untyped(&expression)}))
            .collect();

        let mut hasher = DefaultHasher::new();
        json!([matches, variables, rules.validations]).to_string().hash(&mut hasher);
        let proof = format!("{IN_FORCE} at revision {:016x}", hasher.finish());
        // The probe's rule comes first, since the API server reports only the first rule that refuses.
        let validations: Vec<_> =
            [cel::rule(&format!("!({is_probe})"), &proof)].into_iter().chain(rules.validations).collect();

        let resource = if let Probe::Node = probe { "nodes" } else { "services" };
        // Defaults are spelled out, so that what the API server stores compares equal.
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
        let spec = json!({
            "failurePolicy": "Fail",
            "matchConstraints": constraints,
            "matchConditions": [{"name": "is-a-ccm", "expression": matches}],
            "variables": variables,
            "validations": validations,
        });
        let actions = if mode == Enforcement::Enforce { json!(["Deny"]) } else { json!(["Audit", "Warn"]) };
        let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let binding = json!({"policyName": name, "validationActions": actions});
        let objects = [object("ValidatingAdmissionPolicy", spec), object("ValidatingAdmissionPolicyBinding", binding)];
        Self { objects, probe, probe_name }
    }

    pub(crate) fn name(&self) -> &str {
        self.objects[0]["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// The message with which the API server refuses the probe once exactly this revision is in force.
    pub(crate) fn proof(&self) -> &str {
        let literal = self.objects[0]["spec"]["validations"][0]["messageExpression"].as_str();
        literal.map_or(IN_FORCE, |literal| literal.trim_matches('"'))
    }

    /// The dry runs that this policy refuses, in the order in which they are tried. One refusal is proof enough.
    fn probes(&self) -> Vec<http::Result<Request<Vec<u8>>>> {
        let name = &self.probe_name;
        let create = |path: &str, object: Value| {
            let request = Request::post(format!("/api/v1/{path}?dryRun=All"));
            request.header("content-type", "application/json").body(object.to_string().into_bytes())
        };
        match self.probe {
            Probe::Node => vec![create("nodes", json!({"metadata": {"name": name}}))],
            Probe::Service => {
                // Mutating webhooks run before policies. A webhook for new Services is common, and may be down until
                // the CCM has initialized a Node for its pod. Hardly any webhook matches a Service's status.
                let path =
                    format!("/api/v1/namespaces/default/services/{API_SERVICE}/status?dryRun=All&fieldManager={name}");
                let patch = Request::patch(path).header("content-type", "application/merge-patch+json");
                // The guard of release 0.1 recognizes only the create probe. An ExternalName Service needs no cluster
                // IP, so a full service range does not fail the probe.
                let spec = json!({"type": "ExternalName", "externalName": "probe.invalid"});
                let service = json!({"metadata": {"name": name}, "spec": spec});
                vec![patch.body("{}".into()), create(&format!("namespaces/{}/services", keys::NAMESPACE), service)]
            }
        }
    }

    /// Succeeds if the response to any probe contains `words`. Otherwise the error lists the responses.
    async fn answers_with(&self, client: &Client, words: &str) -> Result<(), String> {
        let mut answers = Vec::new();
        for probe in self.probes() {
            let answer = timed(send(client, probe)).await.unwrap_or_else(|error| describe(&error));
            if answer.contains(words) {
                return Ok(());
            }
            answers.push(answer);
        }
        answers.dedup();
        Err(answers.join("; "))
    }

    /// Whether the API server enforces any revision of this policy.
    pub async fn has_any_revision_in_force(&self, client: &Client) -> bool {
        self.answers_with(client, IN_FORCE).await.is_ok()
    }

    /// Waits a few seconds for the API server to load exactly this policy.
    pub async fn prove(&self, client: &Client) -> Result<(), String> {
        let deadline = Instant::now() + LOAD_TIMEOUT;
        while let Err(answer) = self.answers_with(client, self.proof()).await {
            if Instant::now() >= deadline {
                // The API server reports only the first policy or webhook that refuses.
                let is_refused = answer.contains("ValidatingAdmissionPolicy '") || answer.contains("webhook \"");
                let fix = if is_refused && !answer.contains(IN_FORCE) {
                    format!("Another policy or webhook refuses the dry-run creation of {}; allow it.", self.probe_name)
                } else {
                    "Check that the ValidatingAdmissionPolicy admission plugin is enabled.".into()
                };
                return Err(format!(
                    "the policy is not in force. {fix} The response to its dry-run probe was: {answer}"
                ));
            }
            tokio::time::sleep(backoff(0)).await;
        }
        Ok(())
    }
}

/// Sends a probe, and returns the API server's message and warnings.
async fn send(client: &Client, probe: http::Result<Request<Vec<u8>>>) -> kube::Result<String> {
    let (head, body) = client.send(probe.map_err(kube::Error::HttpError)?.map(Into::into)).await?.into_parts();
    let body: Value = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let warnings = head.headers.get_all("warning").into_iter().filter_map(|warning| warning.to_str().ok());
    let message = body["message"].as_str().unwrap_or("the request was allowed");
    Ok([message].into_iter().chain(warnings).collect::<Vec<_>>().join("; "))
}
