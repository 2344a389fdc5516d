//! Checks a Node's evidence against every class's attestors.

use jiff::Timestamp;
use metes_policy::{
    Class, Classes, list,
    node::{Node, attest_among, may_attest, may_attest_unasked},
};

use crate::{
    Attestation, Evidence, EvidenceError, Reason, Request, Trust, Verdict,
    attestor::{Attestor, Inputs},
    digest,
};

/// The attestors of every class, with their keys and certificates already parsed.
#[derive(Default)]
pub struct Verifier {
    classes: Classes,
    /// The attestors of each class, in the order of `classes`.
    attestors: Vec<Vec<Attestor>>,
}

/// What one attestor, or one class, says.
#[derive(Clone)]
struct Answer {
    /// Whether the answer is about evidence that the Node presented, rather than about its CSRs.
    presented: bool,
    outcome: Result<Attestation, EvidenceError>,
}

/// The refusal that came closest to accepting. Presented evidence ranks first, because it may need a retry.
fn closest<'a>(answers: impl Iterator<Item = &'a Answer>) -> Option<&'a Answer> {
    answers.max_by_key(|answer| (answer.presented, answer.outcome.as_ref().err().map(|refusal| refusal.reason)))
}

impl Verifier {
    /// A value that is missing from `trust`, or damaged, fails only the evidence that needs it.
    pub fn new(classes: &Classes, trust: &Trust) -> Self {
        let of = |class: &Class| class.spec.nodes.attestors.iter().map(|spec| Attestor::new(spec, trust)).collect();
        Self { attestors: classes.iter().map(of).collect(), classes: classes.clone() }
    }

    /// Verifies a Node's evidence annotation and its kubelet's CSRs. `None` if there is nothing to verify.
    pub fn verify(
        &self,
        node: &Node,
        annotation: Option<&str>,
        requests: &[Request],
        now: Timestamp,
    ) -> Option<Verdict> {
        let (evidence, fallback) = match annotation.map(Evidence::decode) {
            Some(Ok(evidence)) => {
                let fix = format!("no class has an entry with {} in spec.nodes.attestors; add one", evidence.kind());
                (Some(evidence), Some(Reason::NoAttestor.because(fix)))
            }
            Some(Err(refusal)) => (None, Some(refusal)),
            None => (None, None),
        };
        let inputs = Inputs { node, evidence: evidence.as_ref(), requests, now };
        let answers = self.classes.iter().zip(&self.attestors);
        let answers: Vec<_> =
            answers.filter_map(|(class, attestors)| Some((class, self.ask(class, attestors, &inputs)?))).collect();

        // Wait for a class whose keys are unavailable: it might accept the evidence too, and ownership is sticky.
        let may_accept = |answer: &Answer| answer.outcome.as_ref().err().is_none_or(is_undecided);
        let contenders: Vec<_> = answers.iter().filter(|(_, it)| may_accept(it)).map(|(class, _)| *class).collect();
        let refusals = || answers.iter().filter_map(|(_, answer)| answer.outcome.clone().err());
        let fallback = fallback.map(|refusal| Answer { presented: true, outcome: Err(refusal) });
        let outcome = match attest_among(node, &contenders) {
            Ok(winner) => answers.iter().find(|(class, _)| class.name == winner.name)?.1.outcome.clone(),
            Err(tied) if tied.is_empty() => closest(answers.iter().map(|(_, it)| it).chain(&fallback))?.outcome.clone(),
            Err(tied) => Err(refusals().find(is_undecided).unwrap_or_else(|| {
                Reason::Ambiguous.because(format!(
                    "the classes {} all accept the evidence; narrow their attestors, or raise the priority of one",
                    list(tied)
                ))
            })),
        };
        Some(Verdict { evidence: annotation.map(digest), outcome })
    }

    /// The answer of one class: that of its first attestor that accepts, or else the closest refusal.
    fn ask(&self, class: &Class, attestors: &[Attestor], inputs: &Inputs<'_>) -> Option<Answer> {
        let (node, name) = (inputs.node, &class.name);
        let mut refusals = Vec::new();
        for (index, (spec, attestor)) in class.spec.nodes.attestors.iter().zip(attestors).enumerate() {
            let Some(verified) = attestor.verify(name, inputs) else { continue };
            let outcome = verified
                .and_then(|it| it.facts.satisfy(spec, node.provider_id.as_deref()).map(|()| it))
                .map_err(|EvidenceError { reason, message }| {
                    reason.because(format!("class {name}, spec.nodes.attestors[{index}]: {message}"))
                });
            let answer =
                Answer { presented: spec.bootstrap_token.is_none(), outcome: self.if_eligible(class, node, outcome) };
            if answer.outcome.is_ok() {
                return Some(answer);
            }
            refusals.push(answer);
        }
        closest(refusals.iter()).cloned()
    }

    /// A class that could not own the Node neither accepts its evidence nor makes other classes wait.
    fn if_eligible(
        &self,
        class: &Class,
        node: &Node,
        answer: Result<Attestation, EvidenceError>,
    ) -> Result<Attestation, EvidenceError> {
        let is_unasked = answer.as_ref().is_ok_and(|attestation| !attestation.spends.is_empty());
        let unasked = if is_unasked { may_attest_unasked(node, class) } else { Ok(()) };
        match may_attest(node, &self.classes, class).and(unasked) {
            Err(obstacle) if answer.as_ref().err().is_none_or(is_undecided) => {
                Err(Reason::ClassRefuses.because(format!("class {} {obstacle}", class.name)))
            }
            _ => answer,
        }
    }
}

fn is_undecided(refusal: &EvidenceError) -> bool {
    refusal.reason == Reason::TrustUnavailable
}
