//! Evidence of where a Node comes from: making it, and verifying it.
//!
//! `metes attest` makes [`Evidence`]. The controller's [`Verifier`] turns that, and the kubelet's certificate
//! [`Request`]s, into a [`Verdict`], whose labels are one more input to [`metes_policy::node::decide`]. Verifying reads
//! no clock and does no I/O.

mod attestor;
mod error;
mod evidence;
mod facts;
mod request;
mod trust;
mod verdict;
mod verifier;
pub mod workload_api;

pub use error::{EvidenceError, Reason};
pub use evidence::{Evidence, Unusable, audience};
pub use facts::Facts;
pub use request::{KUBELET_SIGNER, Request};
pub use trust::{KeyServer, Trust, certificates, check_keys};
pub use verdict::{Attestation, Report, Verdict, digest};
pub use verifier::Verifier;
