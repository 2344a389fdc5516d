//! Evidence as it travels in a Node's annotation.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use rustls::{
    SignatureScheme,
    pki_types::{CertificateDer, PrivateKeyDer, SignatureVerificationAlgorithm, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize};
use webpki::aws_lc_rs as algorithms;

use crate::{EvidenceError, Reason, error::shown};

const MAX_BYTES: usize = 32 * 1024;
const MAX_CHAIN: usize = 8;
/// How long a signature is valid. It allows for a controller that is down for a while, and for a wrong clock.
pub(crate) const LIFETIME: SignedDuration = SignedDuration::from_hours(1);

/// The ways to prove possession of a key, by their JOSE names.
pub(crate) static SCHEMES: [(&str, SignatureScheme, &dyn SignatureVerificationAlgorithm); 5] = [
    ("ES256", SignatureScheme::ECDSA_NISTP256_SHA256, algorithms::ECDSA_P256_SHA256),
    ("ES384", SignatureScheme::ECDSA_NISTP384_SHA384, algorithms::ECDSA_P384_SHA384),
    ("ES512", SignatureScheme::ECDSA_NISTP521_SHA512, algorithms::ECDSA_P521_SHA512),
    ("EdDSA", SignatureScheme::ED25519, algorithms::ED25519),
    ("PS256", SignatureScheme::RSA_PSS_SHA256, algorithms::RSA_PSS_2048_8192_SHA256_LEGACY_KEY),
];

/// What a Node presents, not yet verified.
#[derive(Clone, Debug)]
pub struct Evidence(pub(crate) Form);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Form {
    X509(Possession),
    Jwt(String),
    Aws { document: String, signature: String },
}

/// A chain, and its leaf's signature over a Node's identity.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Possession {
    /// DER in base64, the leaf first.
    pub(crate) chain: Vec<String>,
    pub(crate) node: String,
    pub(crate) uid: String,
    pub(crate) expires: Timestamp,
    pub(crate) algorithm: String,
    pub(crate) signature: String,
}

impl Possession {
    /// The text that is signed. Its first line keeps the signature from being valid in another protocol.
    pub(crate) fn statement(&self) -> String {
        format!("metes.dev/evidence/v1\n{}\n{}\n{}", self.node, self.uid, self.expires.as_second())
    }
}

/// Input from which no evidence can be made. The message never quotes the input, which may contain a key.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub(crate) String);

/// The audience of a token for one Node. `base` is the attestor's `audience`.
pub fn audience(base: &str, node: &str, uid: &str) -> String {
    format!("{base}/nodes/{node}/{uid}")
}

impl Evidence {
    /// Signs evidence for a Node with the first private key in `pem`. The certificates in `pem` are the chain, leaf
    /// first.
    pub fn from_pem(pem: &str, node: &str, uid: &str, now: Timestamp) -> Result<Self, Unusable> {
        let chain = crate::certificates(pem).map_err(Unusable)?;
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())
            .map_err(|_| Unusable("no unencrypted PEM private key was found; give the certificate's key too".into()))?;
        Self::signed(chain, key, node, uid, now)
    }

    pub(crate) fn signed(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'_>,
        node: &str,
        uid: &str,
        now: Timestamp,
    ) -> Result<Self, Unusable> {
        let unsupported =
            || Unusable("the key's type is not supported; use ECDSA, Ed25519, or RSA of 2048 bits or more".into());
        let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key).map_err(|_| unsupported())?;
        let pair = CertifiedKey::new(chain, key);
        pair.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                Unusable("the key does not match the first certificate; put the machine's certificate first".into())
            }
            _ => Unusable(
                "the first certificate is damaged, or is not X.509 version 3; issue it with an extension, such as \
                 extendedKeyUsage=clientAuth"
                    .into(),
            ),
        })?;
        let (algorithm, signer) = (SCHEMES.iter())
            .find_map(|(name, scheme, _)| Some((*name, pair.key.choose_scheme(&[*scheme])?)))
            .ok_or_else(unsupported)?;
        let mut possession = Possession {
            chain: pair.cert.iter().map(|certificate| BASE64_STANDARD.encode(certificate)).collect(),
            node: node.into(),
            uid: uid.into(),
            expires: Timestamp::from_second(now.as_second() + LIFETIME.as_secs()).unwrap_or(now),
            algorithm: algorithm.into(),
            signature: String::new(),
        };
        let signature = signer.sign(possession.statement().as_bytes());
        possession.signature = BASE64_STANDARD.encode(signature.map_err(|error| Unusable(error.to_string()))?);
        Ok(Self(Form::X509(possession)))
    }

    /// Wraps a token, which must have been issued for the Node's [`audience`].
    ///
    /// Anyone who can read Nodes will see the token, so a token with any other audience is refused.
    pub fn from_token(token: &str, audience: &str) -> Result<Self, Unusable> {
        let token = token.trim();
        let claims = jsonwebtoken::dangerous::insecure_decode_claims(token).map_err(|_| {
            Unusable("the input is not a JWT, which has three base64url parts separated by dots".into())
        })?;
        match crate::attestor::audiences(&claims)[..] {
            [only] if only == audience => Ok(Self(Form::Jwt(token.into()))),
            ref others => Err(Unusable(format!(
                "the token's audience is {}; request a token whose only audience is {audience}",
                shown(others.join(", "))
            ))),
        }
    }

    /// Wraps an instance identity document, exactly as AWS returned it, followed by its signature in base64.
    pub fn from_instance_document(text: &str) -> Result<Self, Unusable> {
        let (document, signature) = text.trim().split_at(text.trim().rfind('}').map_or(0, |end| end + 1));
        let signature: String = signature.split_whitespace().collect();
        if !document.starts_with('{') || signature.is_empty() || BASE64_STANDARD.decode(&signature).is_err() {
            let form =
                "the input must be instance-identity/document, followed by instance-identity/signature in base64";
            return Err(Unusable(form.into()));
        }
        Ok(Self(Form::Aws { document: document.into(), signature }))
    }

    /// The value of the annotation, unless the controller would refuse it for its size.
    pub fn encode(&self) -> Result<String, Unusable> {
        let text = serde_json::json!(self.0).to_string();
        Self::decode(&text).map_err(|refusal| Unusable(refusal.message))?;
        Ok(text)
    }

    /// Parses the annotation, without verifying the evidence in it.
    pub(crate) fn decode(text: &str) -> Result<Self, EvidenceError> {
        if text.len() > MAX_BYTES {
            let message = format!("the evidence has {} bytes, and the limit is {MAX_BYTES}", text.len());
            return Err(Reason::TooLarge.because(message));
        }
        match serde_json::from_str(text) {
            Ok(Form::X509(Possession { chain, .. })) if chain.len() > MAX_CHAIN => Err(Reason::ChainTooLong
                .because(format!("the chain has {} certificates, and the limit is {MAX_CHAIN}", chain.len()))),
            Ok(form) => Ok(Self(form)),
            Err(error) => Err(Reason::Malformed
                .because(format!("the evidence is not in the format of `metes attest`: {}", shown(error)))),
        }
    }

    /// The name of the attestor field that can verify this evidence.
    pub(crate) fn kind(&self) -> &'static str {
        match self.0 {
            Form::X509(_) => "x509",
            Form::Jwt(_) => "jwt",
            Form::Aws { .. } => "aws",
        }
    }
}
