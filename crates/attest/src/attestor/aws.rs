//! AWS instance identity documents. They name no Node and never expire, so each instance is held to one Node.

use aws_lc_rs::signature::{RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use metes_api::AwsAttestor;
use serde::Deserialize;
use x509_parser::{certificate::X509Certificate, prelude::FromDer, public_key::PublicKey};

use super::{Attestor, Exhibits, Proof};
use crate::{EvidenceError, Facts, Reason, Trust, certificates, digest, error::shown, evidence::Form};

pub(super) struct Aws {
    /// RSA public keys, in DER.
    keys: Result<Vec<Vec<u8>>, EvidenceError>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    account_id: String,
    region: String,
    availability_zone: String,
    instance_id: String,
}

/// AWS publishes a DSA certificate beside each, which is passed over.
fn rsa_keys(text: &str) -> Result<Vec<Vec<u8>>, String> {
    let mut keys = Vec::new();
    for (number, der) in (1..).zip(certificates(text)?) {
        let (_, certificate) =
            X509Certificate::from_der(&der).map_err(|error| format!("certificate {number} is damaged: {error}"))?;
        if let Ok(PublicKey::RSA(_)) = certificate.public_key().parsed() {
            keys.push(certificate.public_key().subject_public_key.data.to_vec());
        }
    }
    Some(keys).filter(|keys| !keys.is_empty()).ok_or_else(|| "it has no certificate with an RSA key".into())
}

impl Aws {
    pub(super) fn new(spec: &AwsAttestor, trust: &Trust) -> Self {
        Self { keys: trust.read(&spec.certificates, rsa_keys) }
    }

    fn check(&self, document: &str, signature: &str) -> Result<Proof, EvidenceError> {
        let signature =
            BASE64_STANDARD.decode(signature).map_err(|_| Reason::Malformed.because("its signature is not base64"))?;
        // AWS makes this signature with keys of 1024 bits.
        let signed = |key: &Vec<u8>| {
            let key = UnparsedPublicKey::new(&RSA_PKCS1_1024_8192_SHA256_FOR_LEGACY_USE_ONLY, key);
            key.verify(document.as_bytes(), &signature).is_ok()
        };
        if !self.keys.as_ref().map_err(Clone::clone)?.iter().any(signed) {
            return Err(Reason::BadSignature.because(
                "none of aws.certificates has signed the document; add the RSA certificate of its region, and pass \
                 the document on unchanged",
            ));
        }
        let Document { account_id: account, region, availability_zone: zone, instance_id: instance } =
            serde_json::from_str(document).map_err(|error| {
                Reason::Malformed.because(format!("it is no instance identity document: {}", shown(error)))
            })?;
        let subject = format!("{account}/{region}/{instance}");
        let held = Some(digest(&subject));
        Ok(Proof {
            kind: "aws",
            instance: held,
            facts: Facts { subject, account, region, zone, instance },
            spends: Vec::new(),
        })
    }
}

impl Attestor for Aws {
    fn verify(&self, exhibits: &Exhibits<'_>) -> Option<Result<Proof, EvidenceError>> {
        let Form::Aws { document, signature } = &exhibits.evidence?.0 else { return None };
        Some(self.check(document, signature))
    }
}
