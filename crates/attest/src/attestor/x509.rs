//! Certificates, including X.509-SVIDs. A signature by the leaf's key binds a certificate to its Node.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use webpki::{ALL_VERIFICATION_ALGS, EndEntityCert, Error, KeyUsage, anchor_from_trusted_cert};
use x509_parser::{certificate::X509Certificate, prelude::FromDer, x509::AttributeTypeAndValue};

use super::{Inputs, LEEWAY, Trusted, expired, not_yet_valid, time};
use crate::{
    EvidenceError, Facts, Reason, certificates,
    error::shown,
    evidence::{LIFETIME, Possession, SCHEMES},
};

const ATTRIBUTES: [(&str, &str); 7] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(super) fn anchors(text: &str) -> Result<Vec<TrustAnchor<'static>>, String> {
    let anchor = |(number, der): (u32, CertificateDer<'_>)| match anchor_from_trusted_cert(&der) {
        Ok(anchor) => Ok(anchor.to_owned()),
        Err(error) => Err(format!("certificate {number} is damaged: {error}")),
    };
    (1..).zip(certificates(text)?).map(anchor).collect()
}

fn malformed(problem: impl std::fmt::Display) -> EvidenceError {
    Reason::Malformed.because(format!("the certificates or the signature cannot be parsed: {}", shown(problem)))
}

fn ca_as_leaf() -> EvidenceError {
    Reason::CaAsLeaf.because("the certificate is a CA certificate; issue a leaf certificate for the machine")
}

fn chain_refusal(error: Error) -> EvidenceError {
    let at = |moment: UnixTime| time(moment.as_secs().try_into().unwrap_or(i64::MAX));
    match error {
        Error::CertExpired { not_after, .. } => expired("a certificate in the chain", at(not_after)),
        Error::CertNotValidYet { not_before, .. } => not_yet_valid("a certificate in the chain", at(not_before)),
        Error::CaUsedAsEndEntity => ca_as_leaf(),
        Error::UnknownIssuer => Reason::UnknownIssuer
            .because("the certificate chain leads to no CA in x509.bundle; present any intermediate certificates too"),
        Error::InvalidSignatureForPublicKey => {
            Reason::BadSignature.because("a certificate in the chain is not signed by the CA that it names")
        }
        Error::RequiredEkuNotFoundContext(_) => Reason::BadCertificate
            .because("a certificate in the chain lacks the extended key usage clientAuth; reissue it with that usage"),
        error => Reason::BadCertificate.because(format!("the chain is not valid for a client: {}", shown(error))),
    }
}

/// The subject in the certificate's order, as in `O=acme,CN=w-1`. Escapes keep a value from faking an attribute.
fn name_facts(certificate: &X509Certificate<'_>) -> Result<Facts, EvidenceError> {
    let read = |attribute: &AttributeTypeAndValue<'_>| {
        let oid = attribute.attr_type().to_id_string();
        let name = ATTRIBUTES.iter().find(|(known, _)| *known == oid).map_or(oid, |(_, name)| name.to_string());
        Ok((name, attribute.as_str().map_err(malformed)?.to_owned()))
    };
    let attributes = certificate.subject().iter_attributes().map(read).collect::<Result<Vec<_>, EvidenceError>>()?;
    let only = |wanted: &str| match attributes.iter().filter(|(name, _)| name == wanted).collect::<Vec<_>>()[..] {
        [(_, value)] => value.clone(),
        _ => String::new(),
    };
    let escaped = |value: &str| value.replace('\\', "\\5C").replace(',', "\\2C").replace('=', "\\3D");
    let subject: Vec<_> = attributes.iter().map(|(name, value)| format!("{name}={}", escaped(value))).collect();
    Ok(Facts { subject: subject.join(","), account: only("O"), instance: only("CN"), ..Facts::default() })
}

fn check_possession(
    leaf: &EndEntityCert<'_>,
    possession: &Possession,
    inputs: &Inputs<'_>,
) -> Result<(), EvidenceError> {
    let (name, node) = (&possession.algorithm, inputs.node);
    let (.., algorithm) = SCHEMES.iter().find(|(known, ..)| known == name).ok_or_else(|| {
        Reason::ForbiddenAlgorithm.because(format!("the signature algorithm {} is unknown", shown(name)))
    })?;
    let signature = BASE64_STANDARD.decode(&possession.signature).map_err(malformed)?;
    leaf.verify_signature(*algorithm, possession.statement().as_bytes(), &signature).map_err(|error| match error {
        Error::InvalidSignatureForPublicKey => {
            Reason::BadSignature.because("the certificate's key did not sign the evidence")
        }
        _ => Reason::WrongKeyType.because(format!("the certificate's key cannot be used with {name}")),
    })?;
    if (possession.node.as_str(), possession.uid.as_str()) != (&*node.name, &*node.uid) {
        return Err(Reason::OtherNode.because(format!(
            "the evidence was made for Node {} with the UID {}; run `metes attest` on this Node's machine",
            shown(&possession.node),
            shown(&possession.uid)
        )));
    }
    if inputs.now.duration_since(possession.expires) > LEEWAY {
        return Err(expired("the signature", possession.expires));
    }
    if possession.expires.duration_since(inputs.now) > LIFETIME + LEEWAY {
        return Err(not_yet_valid("the signature", time(possession.expires.as_second() - LIFETIME.as_secs())));
    }
    Ok(())
}

pub(super) fn verify(
    trust_domain: Option<&str>,
    anchors: &Trusted<Vec<TrustAnchor<'_>>>,
    possession: &Possession,
    inputs: &Inputs<'_>,
) -> Result<Facts, EvidenceError> {
    let chain = possession.chain.iter().map(|text| BASE64_STANDARD.decode(text).map(CertificateDer::from));
    let chain = chain.collect::<Result<Vec<_>, _>>().map_err(malformed)?;
    let (der, intermediates) = chain.split_first().ok_or_else(|| malformed("the chain is empty"))?;
    let leaf = EndEntityCert::try_from(der).map_err(malformed)?;
    let (_, fields) = X509Certificate::from_der(der).map_err(malformed)?;
    let usage = fields.key_usage().map_err(malformed)?.map(|usage| usage.value);
    if fields.is_ca() || usage.is_some_and(|usage| usage.key_cert_sign() || usage.crl_sign()) {
        return Err(ca_as_leaf());
    }
    // The trust domain is checked first, so that a certificate does not wait for another trust domain's bundle.
    let facts = match (trust_domain, &leaf.valid_uri_names().collect::<Vec<_>>()[..]) {
        (Some(domain), [id]) => Facts::of_spiffe_id(id, domain)?,
        (Some(_), ids) => Err(Reason::WrongTrustDomain
            .because(format!("the certificate has {} URI names, but an SVID has exactly one", ids.len())))?,
        (None, _) => name_facts(&fields)?,
    };
    let anchors = anchors.as_ref().map_err(Clone::clone)?;
    let now = UnixTime::since_unix_epoch(inputs.now.as_duration().unsigned_abs());
    leaf.verify_for_usage(ALL_VERIFICATION_ALGS, anchors, intermediates, now, KeyUsage::client_auth(), None, None)
        .map_err(chain_refusal)?;
    if usage.is_some_and(|usage| !usage.digital_signature()) {
        return Err(Reason::BadCertificate.because("the certificate's key usage lacks digitalSignature"));
    }
    check_possession(&leaf, possession, inputs)?;
    Ok(facts)
}
