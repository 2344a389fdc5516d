//! The result of verifying a Node's evidence, and how it is stored on the Node.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest as hash};
use metes_api::{ClassName, keys};
use metes_policy::{
    Finding,
    node::{ATTESTATION_LABELS, Node},
};
use serde::{Deserialize, Serialize};

use crate::{EvidenceError, Facts, Reason, Request, error::shown};

/// A digest that fits in a label's value.
pub fn digest(text: &str) -> String {
    hash(&SHA256, text.as_bytes()).as_ref().iter().take(24).map(|byte| format!("{byte:02x}")).collect()
}

/// Evidence that a class has accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attestation {
    /// The class.
    pub class: ClassName,
    /// The kind of attestor.
    pub kind: &'static str,
    /// What the evidence shows.
    pub facts: Facts,
    /// For evidence that names no Node: a digest of the instance, which must attest no other Node.
    pub instance: Option<String>,
    /// The CSRs that must be marked as used by this Node before the Node is attested.
    pub spends: Vec<Request>,
}

/// The result of verifying a Node's evidence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// The [`digest`] of the evidence annotation, if there was one.
    pub evidence: Option<String>,
    /// The outcome.
    pub outcome: Result<Attestation, EvidenceError>,
}

/// A verdict as the annotation [`keys::ATTESTATION`] reports it to people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// `Accepted`, or the [`Reason`] of the refusal.
    pub result: String,
    /// The result in words.
    pub message: String,
    /// What accepted evidence has shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts: Option<Facts>,
    /// The [`digest`] of the evidence annotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
}

impl Report {
    /// The report on a Node with these annotations, unless somebody other than the controller has written it.
    pub fn read(node: &Node, annotations: &BTreeMap<String, String>) -> Option<Self> {
        let text = annotations.get(keys::ATTESTATION)?;
        let is_genuine = node.labels.get(keys::ATTESTATION_DIGEST) == Some(&seal(node, text));
        serde_json::from_str(text).ok().filter(|_| is_genuine)
    }

    /// Why the evidence was refused.
    pub fn reason(&self) -> Option<Reason> {
        Reason::ALL.iter().copied().find(|reason| reason.to_string() == self.result)
    }
}

fn seal(node: &Node, report: &str) -> String {
    digest(&format!("{}\n{report}", node.uid))
}

impl Verdict {
    /// The result if the evidence is accepted.
    pub const ACCEPTED: &str = "Accepted";

    /// [`Self::ACCEPTED`], or the reason of the refusal.
    pub fn result(&self) -> String {
        self.outcome.as_ref().map_or_else(|refusal| refusal.reason.to_string(), |_| Self::ACCEPTED.into())
    }

    /// Turns the verdict into a refusal, because the instance already attests the Node `holder`.
    pub fn yield_to(&mut self, holder: &str) {
        self.outcome = Err(Reason::InstanceTaken.because(format!(
            "the instance already attests Node {holder}; if that Node is stale or fake, `kubectl delete node {holder}`"
        )));
    }

    /// The verdict as an Event.
    pub fn finding(&self) -> Finding {
        match &self.outcome {
            Ok(Attestation { class, kind, facts, .. }) => {
                let facts = metes_policy::list(facts.iter().map(|(name, value)| format!("{name} {}", shown(value))));
                let message = format!("Class {class} accepted the Node's {kind} evidence: {facts}.");
                Finding { reason: "Attested", message, needs_attention: false }
            }
            Err(EvidenceError { reason, message }) => Finding {
                reason: "AttestationRefused",
                message: format!("The Node's evidence was refused ({reason}): {message}."),
                needs_attention: true,
            },
        }
    }

    fn report(&self) -> String {
        let facts = self.outcome.as_ref().ok().map(|attestation| attestation.facts.clone());
        let message = self.finding().message;
        serde_json::json!(Report { result: self.result(), message, facts, evidence: self.evidence.clone() }).to_string()
    }

    /// The label changes that store this verdict on `node`. `None` removes a label.
    pub fn labels(&self, node: &Node) -> BTreeMap<String, Option<String>> {
        let mut labels = BTreeMap::from(ATTESTATION_LABELS.map(|key| (key, None)));
        labels.insert(keys::ATTESTATION_DIGEST, Some(seal(node, &self.report())));
        match &self.outcome {
            Ok(attestation) => labels.extend([
                (keys::ATTESTED_CLASS, Some(attestation.class.to_string())),
                (keys::ATTESTED_UID, Some(node.uid.to_string())),
                (keys::ATTESTED_INSTANCE, attestation.instance.clone()),
            ]),
            Err(_) => labels.extend([(keys::ATTESTATION_REFUSED, Some(self.result()))]),
        }
        labels.retain(|key, value| node.labels.get(key) != value.as_deref());
        labels.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }

    /// The annotations to write with [`Self::labels`]. Accepted evidence is removed, so that nobody can copy it.
    pub fn annotations(&self) -> BTreeMap<String, Option<String>> {
        let served = self.outcome.is_ok().then(|| (keys::EVIDENCE.into(), None));
        served.into_iter().chain([(keys::ATTESTATION.into(), Some(self.report()))]).collect()
    }
}
