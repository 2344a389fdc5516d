//! The bootstrap token that requested a kubelet's certificate.
//!
//! Any token can request a certificate for any Node name, and names are reused. So a CSR counts only if it is older
//! than the Node, has attested no other Node, and no user with other groups got a certificate for that name too.

use metes_api::Pattern;
use metes_policy::{list, node::Node, pattern};

use crate::{EvidenceError, Facts, Reason, Request, error::shown, request::TOKEN_USER};

fn is_in(groups: &[Pattern], request: &Request) -> bool {
    request.user.starts_with(TOKEN_USER)
        && request.groups.iter().any(|group| groups.iter().any(|wanted| pattern::matches(wanted, group)))
}

/// The CSR to verify: the newest of those that come closest to being accepted.
pub(super) fn best<'a>(groups: &[Pattern], node: &Node, requests: &'a [Request]) -> Option<&'a Request> {
    requests.iter().max_by_key(|it| (is_in(groups, it), counts(it, node).is_ok(), it.created))
}

/// The facts that `request` shows, and the CSRs to mark as used by `node`.
pub(super) fn verify(
    groups: &[Pattern],
    request: &Request,
    node: &Node,
    requests: &[Request],
) -> Result<(Facts, Vec<Request>), EvidenceError> {
    if !is_in(groups, request) {
        return Err(Reason::WrongGroup.because(format!(
            "the kubelet's certificate was requested by {} in the groups {}, not by a bootstrap token in {}",
            shown(&request.user),
            shown(request.groups.join(", ")),
            pattern::quoted(groups)
        )));
    }
    counts(request, node)?;
    let spends: Vec<_> = requests.iter().filter(|it| counts(it, node).is_ok()).cloned().collect();
    if spends.iter().any(|other| other.groups != request.groups) {
        return Err(Reason::RivalRequests.because(format!(
            "users in different groups got certificates for this Node name ({}); use `kubectl delete csr` to delete \
             the CSRs that did not come from this machine",
            list(spends.iter().map(|it| shown(&it.name)))
        )));
    }
    Ok((Facts { subject: request.user.clone(), instance: node.name.to_string(), ..Facts::default() }, spends))
}

/// Whether this Node's kubelet can have got its certificate from `request`.
fn counts(request: &Request, node: &Node) -> Result<(), EvidenceError> {
    let (reason, problem) = if !request.issued {
        (Reason::NotApproved, "has not been approved and signed")
    } else if request.spent_on.as_ref().is_some_and(|uid| **uid != *node.uid) {
        (Reason::OtherNode, "has already attested an earlier Node with this name; join the machine again")
    } else if node.created.is_none_or(|created| created < request.created) {
        (Reason::OtherNode, "is newer than the Node; delete the Node, and then join the machine again")
    } else {
        return Ok(());
    };
    Err(reason.because(format!("the CertificateSigningRequest {} {problem}", shown(&request.name))))
}
