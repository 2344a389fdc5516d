//! AWS instance identity documents. They name no Node and never expire, so each instance may attest only one Node.

use aws_lc_rs::signature::{RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use x509_parser::{certificate::X509Certificate, prelude::FromDer, public_key::PublicKey};

use super::Trusted;
use crate::{EvidenceError, Facts, Reason, certificates, error::shown};

/// RSA public keys, in DER.
pub(super) type Keys = Vec<Vec<u8>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    account_id: String,
    region: String,
    availability_zone: String,
    instance_id: String,
}

/// AWS publishes a DSA certificate next to each RSA certificate. Those are skipped.
pub(super) fn rsa_keys(text: &str) -> Result<Keys, String> {
    let mut keys = Vec::new();
    for (number, der) in (1..).zip(certificates(text)?) {
        let (_, certificate) =
            X509Certificate::from_der(&der).map_err(|error| format!("certificate {number} is damaged: {error}"))?;
        if let Ok(PublicKey::RSA(_)) = certificate.public_key().parsed() {
            keys.push(certificate.public_key().subject_public_key.data.to_vec());
        }
    }
    Some(keys).filter(|keys| !keys.is_empty()).ok_or_else(|| "no certificate has an RSA key".into())
}

pub(super) fn verify(keys: &Trusted<Keys>, document: &str, signature: &str) -> Result<Facts, EvidenceError> {
    let signature =
        BASE64_STANDARD.decode(signature).map_err(|_| Reason::Malformed.because("the signature is not base64"))?;
    // AWS signs these documents with 1024-bit keys.
    let signed = |key: &Vec<u8>| {
        let key = UnparsedPublicKey::new(&RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, key);
        key.verify(document.as_bytes(), &signature).is_ok()
    };
    if !keys.as_ref().map_err(Clone::clone)?.iter().any(signed) {
        return Err(Reason::BadSignature.because(
            "no certificate in aws.certificates verifies the document's signature; add the RSA certificate of the \
             instance's region, and present the document unchanged",
        ));
    }
    let Document { account_id: account, region, availability_zone: zone, instance_id: instance } =
        serde_json::from_str(document).map_err(|error| {
            Reason::Malformed.because(format!("the evidence is not an instance identity document: {}", shown(error)))
        })?;
    Ok(Facts { subject: format!("{account}/{region}/{instance}"), account, region, zone, instance })
}
