//! The bootstrap token that asked for a kubelet's certificate.
//!
//! Any token may ask for any Node's name, and a name can be used again. So a request counts only if it is older than the
//! Node, has attested no other, and has no rival.

use metes_api::BootstrapTokenAttestor;
use metes_policy::{list, node::Node, pattern};

use super::{Attestor, Exhibits, Proof};
use crate::{EvidenceError, Facts, Reason, Request, error::shown, request::TOKEN_USER};

pub(super) struct BootstrapToken(pub(super) BootstrapTokenAttestor);

impl Attestor for BootstrapToken {
    fn verify(&self, exhibits: &Exhibits<'_>) -> Option<Result<Proof, EvidenceError>> {
        let (node, requests) = (exhibits.node, exhibits.requests);
        // The newest of those that came nearest to counting.
        let request = requests.iter().max_by_key(|it| (self.wants(it), counts(it, node).is_ok(), it.created))?;
        Some(self.check(request, node, requests))
    }
}

impl BootstrapToken {
    fn wants(&self, request: &Request) -> bool {
        request.user.starts_with(TOKEN_USER)
            && request.groups.iter().any(|group| self.0.groups.iter().any(|wanted| pattern::matches(wanted, group)))
    }

    fn check(&self, request: &Request, node: &Node, requests: &[Request]) -> Result<Proof, EvidenceError> {
        if !self.wants(request) {
            return Err(Reason::WrongGroup.because(format!(
                "its certificate was asked for by {} in the groups {}, not by a bootstrap token in {}",
                shown(&request.user),
                shown(request.groups.join(", ")),
                pattern::quoted(&self.0.groups)
            )));
        }
        counts(request, node)?;
        let spends: Vec<_> = requests.iter().filter(|it| counts(it, node).is_ok()).cloned().collect();
        if spends.iter().any(|other| other.groups != request.groups) {
            return Err(Reason::RivalRequests.because(format!(
                "users of different groups have got certificates for this name ({}); `kubectl delete csr` those \
                 that are not this machine's",
                list(spends.iter().map(|it| shown(&it.name)))
            )));
        }
        let facts = Facts { subject: request.user.clone(), instance: node.name.to_string(), ..Facts::default() };
        Ok(Proof { kind: "bootstrapToken", facts, spends, instance: None })
    }
}

/// Whether `request` can have given this Node's kubelet its certificate.
fn counts(request: &Request, node: &Node) -> Result<(), EvidenceError> {
    let (reason, problem) = if !request.issued {
        (Reason::NotApproved, "has not been approved and signed")
    } else if request.spent_on.as_ref().is_some_and(|uid| **uid != *node.uid) {
        (Reason::OtherNode, "has attested an earlier Node of this name; join the machine anew")
    } else if node.created.is_none_or(|created| created < request.created) {
        (Reason::OtherNode, "is newer than the Node; delete the Node before its machine joins anew")
    } else {
        return Ok(());
    };
    Err(reason.because(format!("the CertificateSigningRequest {} {problem}", shown(&request.name))))
}
