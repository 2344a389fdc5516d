//! What a CertificateSigningRequest says about how a kubelet joined.

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use metes_api::keys;
use rustls::pki_types::{CertificateSigningRequestDer, pem::PemObject};
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use crate::digest;

/// The signer of kubelets' client certificates.
pub const KUBELET_SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// The prefix of every bootstrap token's user name.
pub(crate) const TOKEN_USER: &str = "system:bootstrap:";
/// The longest name that a Node can have.
const MAX_NAME: usize = 253;

/// Replaces overlong text with its digest. Dropping the CSR instead would hide a competing CSR.
fn bounded(text: String) -> String {
    if text.len() <= MAX_NAME { text } else { digest(&text) }
}

/// A CSR for a kubelet's first certificate. The API server fills in the user and groups, so they can be trusted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The CSR's name.
    pub name: String,
    /// The CSR's resourceVersion.
    pub version: String,
    /// The Node that the certificate is for.
    pub node: String,
    /// The UID of the Node that the CSR has attested.
    pub spent_on: Option<String>,
    pub(crate) created: Timestamp,
    pub(crate) user: String,
    /// Sorted.
    pub(crate) groups: Vec<String>,
    /// Whether the CSR was approved and signed.
    pub issued: bool,
}

impl Request {
    /// `None` for any other CSR, such as a kubelet's renewal, and for an unissued CSR that no bootstrap token made.
    pub fn read(object: CertificateSigningRequest) -> Option<Self> {
        let CertificateSigningRequest { metadata, spec, status } = object;
        let der = CertificateSigningRequestDer::from_pem_slice(&spec.request.0).ok()?;
        let (_, request) = X509CertificationRequest::from_der(&der).ok()?;
        // If there are several common names, Kubernetes uses the last.
        let kubelet = request.certification_request_info.subject.iter_common_name().last()?.as_str().ok()?;
        let user = spec.username.filter(|user| user != kubelet && spec.signer_name == KUBELET_SIGNER)?;
        let status = status.unwrap_or_default();
        let is = |kind| status.conditions.iter().flatten().any(|it| it.type_ == kind && it.status == "True");
        let issued = is("Approved") && status.certificate.as_ref().is_some_and(|it| !it.0.is_empty());
        if !issued && !user.starts_with(TOKEN_USER) {
            return None;
        }
        let mut groups = spec.groups.unwrap_or_default();
        groups.sort();
        Some(Self {
            name: bounded(metadata.name?),
            version: metadata.resource_version?,
            node: kubelet.strip_prefix("system:node:").filter(|name| name.len() <= MAX_NAME)?.into(),
            spent_on: metadata
                .annotations
                .and_then(|mut annotations| annotations.remove(keys::ATTESTED_NODE))
                .map(bounded),
            created: metadata.creation_timestamp?.0,
            user,
            groups,
            issued,
        })
    }
}
