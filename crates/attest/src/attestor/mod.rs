//! The kinds of evidence, each behind [`Attestor`].

mod aws;
mod bootstrap;
mod jwt;
mod x509;

use jiff::{SignedDuration, Timestamp};
pub(crate) use jwt::audiences;
use metes_api::ClassName;
use metes_policy::node::Node;

use crate::{Attestation, Evidence, EvidenceError, Facts, Reason, Request, Trust};

/// How far the clocks of an issuer and the controller may differ.
const LEEWAY: SignedDuration = SignedDuration::from_secs(60);

/// All that is known about one Node's origin.
pub(crate) struct Exhibits<'a> {
    pub(crate) node: &'a Node,
    pub(crate) evidence: Option<&'a Evidence>,
    /// The requests for a certificate in its name.
    pub(crate) requests: &'a [Request],
    pub(crate) now: Timestamp,
}

/// Verifies one kind of evidence.
pub(crate) trait Attestor: Send + Sync {
    /// What the evidence shows about this Node, or why it shows nothing. `None` if there is none of this kind.
    fn verify(&self, exhibits: &Exhibits<'_>) -> Option<Result<Proof, EvidenceError>>;
}

/// Genuine evidence, which a class may yet not want.
#[derive(Default)]
pub(crate) struct Proof {
    kind: &'static str,
    pub(crate) facts: Facts,
    instance: Option<String>,
    spends: Vec<Request>,
}

impl Proof {
    pub(crate) fn into_attestation(self, class: ClassName) -> Attestation {
        Attestation { class, kind: self.kind, facts: self.facts, instance: self.instance, spends: self.spends }
    }
}

/// An entry of a kind that a later version has added.
struct Unknown;

impl Attestor for Unknown {
    fn verify(&self, _: &Exhibits<'_>) -> Option<Result<Proof, EvidenceError>> {
        None
    }
}

pub(crate) fn new(spec: &metes_api::Attestor, trust: &Trust) -> Box<dyn Attestor> {
    match (&spec.bootstrap_token, &spec.x509, &spec.jwt, &spec.aws) {
        (Some(spec), ..) => Box::new(bootstrap::BootstrapToken(spec.clone())),
        (_, Some(spec), ..) => Box::new(x509::X509::new(spec, trust)),
        (.., Some(spec), _) => Box::new(jwt::Jwt::new(spec, trust)),
        (.., Some(spec)) => Box::new(aws::Aws::new(spec, trust)),
        _ => Box::new(Unknown),
    }
}

fn expired(what: &str, at: Timestamp) -> EvidenceError {
    Reason::Expired.because(format!("{what} expired at {at}; run `metes attest` again with a fresh one"))
}

fn not_yet_valid(what: &str, from: Timestamp) -> EvidenceError {
    Reason::NotYetValid.because(format!("{what} is not valid before {from}; check the clocks"))
}

/// A time in seconds that a Node has supplied.
fn time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}
