//! Verifies each kind of evidence.

mod aws;
mod bootstrap;
mod jwt;
mod x509;

use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::jwk::Jwk;
pub(crate) use jwt::audiences;
use metes_api::{ClassName, JwtAttestor, Pattern};
use metes_policy::node::Node;
use rustls::pki_types::TrustAnchor;

use crate::{Attestation, Evidence, EvidenceError, Reason, Request, Trust, digest, evidence::Form};

/// How far the clocks of an issuer and the controller may differ.
const LEEWAY: SignedDuration = SignedDuration::from_secs(60);

pub(crate) struct Inputs<'a> {
    pub(crate) node: &'a Node,
    pub(crate) evidence: Option<&'a Evidence>,
    /// The CSRs for a kubelet certificate with the Node's name.
    pub(crate) requests: &'a [Request],
    pub(crate) now: Timestamp,
}

/// An attestor's parsed keys or certificates, or why they are unavailable.
type Trusted<T> = Result<T, EvidenceError>;

pub(crate) enum Attestor {
    BootstrapToken {
        groups: Vec<Pattern>,
    },
    X509 {
        trust_domain: Option<String>,
        anchors: Trusted<Vec<TrustAnchor<'static>>>,
    },
    Jwt(Box<JwtAttestor>, Trusted<Vec<Jwk>>),
    Aws(Trusted<aws::Keys>),
    /// A kind that a later version of metes has added.
    Unknown,
}

impl Attestor {
    pub(crate) fn new(spec: &metes_api::Attestor, trust: &Trust) -> Self {
        match (&spec.bootstrap_token, &spec.x509, &spec.jwt, &spec.aws) {
            (Some(spec), ..) => Self::BootstrapToken { groups: spec.groups.clone() },
            (_, Some(spec), ..) => {
                Self::X509 { trust_domain: spec.trust_domain.clone(), anchors: trust.read(&spec.bundle, x509::anchors) }
            }
            (.., Some(spec), _) => Self::Jwt(spec.clone().into(), trust.keys(spec)),
            (.., Some(spec)) => Self::Aws(trust.read(&spec.certificates, aws::rsa_keys)),
            _ => Self::Unknown,
        }
    }

    /// Checks that the evidence is genuine, not that its facts are allowed. `None` if there is none of this kind.
    pub(crate) fn verify(&self, class: &ClassName, inputs: &Inputs<'_>) -> Option<Result<Attestation, EvidenceError>> {
        let attestation =
            |kind, facts, spends| Attestation { class: class.clone(), kind, facts, instance: None, spends };
        if let Self::BootstrapToken { groups } = self {
            let request = bootstrap::best(groups, inputs.node, inputs.requests)?;
            let verified = bootstrap::verify(groups, request, inputs.node, inputs.requests);
            return Some(verified.map(|(facts, spends)| attestation("bootstrapToken", facts, spends)));
        }
        let evidence = inputs.evidence?;
        let facts = match (self, &evidence.0) {
            (Self::X509 { trust_domain, anchors }, Form::X509(possession)) => {
                x509::verify(trust_domain.as_deref(), anchors, possession, inputs)
            }
            (Self::Jwt(spec, keys), Form::Jwt(token)) => jwt::verify(spec, keys, token, inputs),
            (Self::Aws(keys), Form::Aws { document, signature }) => aws::verify(keys, document, signature),
            _ => return None,
        };
        Some(facts.map(|facts| {
            let instance = matches!(self, Self::Aws(_)).then(|| digest(&facts.subject));
            Attestation { instance, ..attestation(evidence.kind(), facts, Vec::new()) }
        }))
    }
}

fn expired(what: &str, at: Timestamp) -> EvidenceError {
    Reason::Expired.because(format!("{what} expired at {at}; run `metes attest` again with fresh evidence"))
}

fn not_yet_valid(what: &str, from: Timestamp) -> EvidenceError {
    Reason::NotYetValid.because(format!("{what} is not valid before {from}; check the machines' clocks"))
}

/// Converts a time in seconds that a Node supplied, and clamps it to the valid range.
fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}
