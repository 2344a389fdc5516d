//! Puts a Node's evidence to every class's attestors.

use jiff::Timestamp;
use metes_policy::{
    Class, Classes, list,
    node::{Node, attest_among, may_attest, may_attest_unasked},
};

use crate::{
    Attestation, Evidence, EvidenceError, Reason, Request, Trust, Verdict,
    attestor::{self, Attestor, Exhibits},
    digest,
};

/// The attestors of every class, with what they trust already parsed.
#[derive(Default)]
pub struct Verifier {
    classes: Classes,
    /// For each class, in the order of `classes`, one for each entry of its `attestors`.
    attestors: Vec<Vec<Box<dyn Attestor>>>,
}

/// What one attestor, or one class, says.
#[derive(Clone)]
struct Answer {
    /// Whether it is about what the Node has presented, and not about its certificate requests.
    presented: bool,
    outcome: Result<Attestation, EvidenceError>,
}

/// The refusal that came nearest to accepting. One of presented evidence goes first: it may call for another look.
fn nearest<'a>(answers: impl Iterator<Item = &'a Answer>) -> Option<&'a Answer> {
    answers.max_by_key(|answer| (answer.presented, answer.outcome.as_ref().err().map(|refusal| refusal.reason)))
}

impl Verifier {
    /// What is missing from `trust`, or damaged, fails only the evidence that needs it.
    pub fn new(classes: &Classes, trust: &Trust) -> Self {
        let of = |class: &Class| class.spec.nodes.attestors.iter().map(|spec| attestor::new(spec, trust)).collect();
        Self { attestors: classes.iter().map(of).collect(), classes: classes.clone() }
    }

    /// Judges a Node's evidence annotation and its kubelet's requests. `None` if there is nothing to judge.
    pub fn verify(
        &self,
        node: &Node,
        annotation: Option<&str>,
        requests: &[Request],
        now: Timestamp,
    ) -> Option<Verdict> {
        let (evidence, unheard) = match annotation.map(Evidence::decode) {
            Some(Ok(evidence)) => {
                let fix = format!("no class has an entry with {} in spec.nodes.attestors; add one", evidence.kind());
                (Some(evidence), Some(Reason::NoAttestor.because(fix)))
            }
            Some(Err(refusal)) => (None, Some(refusal)),
            None => (None, None),
        };
        let exhibits = Exhibits { node, evidence: evidence.as_ref(), requests, now };
        let answers = self.classes.iter().zip(&self.attestors);
        let answers: Vec<_> =
            answers.filter_map(|(class, attestors)| Some((class, self.ask(class, attestors, &exhibits)?))).collect();

        // A class that cannot tell yet might accept it too, and a wrong owner would stay.
        let may_accept = |answer: &Answer| answer.outcome.as_ref().err().is_none_or(is_undecided);
        let contenders: Vec<_> = answers.iter().filter(|(_, it)| may_accept(it)).map(|(class, _)| *class).collect();
        let refusals = || answers.iter().filter_map(|(_, answer)| answer.outcome.clone().err());
        let unheard = unheard.map(|refusal| Answer { presented: true, outcome: Err(refusal) });
        let outcome = match attest_among(node, &contenders) {
            Ok(winner) => answers.iter().find(|(class, _)| class.name == winner.name)?.1.outcome.clone(),
            Err(tied) if tied.is_empty() => nearest(answers.iter().map(|(_, it)| it).chain(&unheard))?.outcome.clone(),
            Err(tied) => Err(refusals().find(is_undecided).unwrap_or_else(|| {
                Reason::Ambiguous.because(format!(
                    "the classes {} accept it equally; narrow their attestors, or raise the priority of one",
                    list(tied)
                ))
            })),
        };
        Some(Verdict { evidence: annotation.map(digest), outcome })
    }

    /// The answer of one class: its first attestor that accepts, else the one that came nearest.
    fn ask(&self, class: &Class, attestors: &[Box<dyn Attestor>], exhibits: &Exhibits<'_>) -> Option<Answer> {
        let (node, name) = (exhibits.node, &class.name);
        let mut refusals = Vec::new();
        for (index, (spec, attestor)) in class.spec.nodes.attestors.iter().zip(attestors).enumerate() {
            let Some(answer) = attestor.verify(exhibits) else { continue };
            let outcome = answer
                .and_then(|proof| proof.facts.satisfy(spec, node.provider_id.as_deref()).map(|()| proof))
                .map(|proof| proof.into_attestation(name.clone()))
                .map_err(|EvidenceError { reason, message }| {
                    reason.because(format!("class {name}, spec.nodes.attestors[{index}]: {message}"))
                });
            let answer =
                Answer { presented: spec.bootstrap_token.is_none(), outcome: self.if_it_may(class, node, outcome) };
            if answer.outcome.is_ok() {
                return Some(answer);
            }
            refusals.push(answer);
        }
        nearest(refusals.iter()).cloned()
    }

    /// A class that could not have the Node neither accepts its evidence nor makes others wait.
    fn if_it_may(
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
