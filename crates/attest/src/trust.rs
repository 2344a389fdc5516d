//! The certificates and keys that attestors trust.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use metes_api::{ConfigMapKey, JwtAttestor, keys};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::Deserialize;
use serde_json::Value;

use crate::{EvidenceError, Reason, error::shown};

/// Where a JWKS is served.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyServer {
    /// The URL.
    pub url: String,
    /// The CAs of the server's certificate, if not the system's.
    pub ca: Option<ConfigMapKey>,
}

impl KeyServer {
    /// The server from which `attestor` gets its keys.
    pub fn of(attestor: &JwtAttestor) -> Option<Self> {
        Some(Self { url: attestor.keys_url.clone()?, ca: attestor.keys_ca.clone() })
    }
}

/// The unparsed certificates and keys that the classes' attestors refer to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trust {
    /// The ConfigMap values that exist.
    pub values: BTreeMap<ConfigMapKey, String>,
    /// Each key server's response, or its error.
    pub served: BTreeMap<KeyServer, Result<String, String>>,
}

impl Trust {
    /// Parses a ConfigMap value. The error names the ConfigMap and the key.
    pub fn read<T>(&self, place: &ConfigMapKey, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, EvidenceError> {
        let text = self.values.get(place).ok_or("the ConfigMap or the key does not exist; create it".to_owned());
        text.and_then(|text| parse(text)).map_err(|problem| {
            let ConfigMapKey { config_map, key, .. } = place;
            let namespace = keys::NAMESPACE;
            Reason::TrustUnavailable
                .because(format!("key {key:?} of ConfigMap {config_map:?} in {namespace}: {problem}"))
        })
    }

    pub(crate) fn keys(&self, attestor: &JwtAttestor) -> Result<Vec<Jwk>, EvidenceError> {
        if let Some(place) = &attestor.keys {
            return self.read(place, signing_keys);
        }
        let served = KeyServer::of(attestor).and_then(|server| self.served.get(&server)).cloned();
        let text = served.unwrap_or_else(|| Err("the server has not answered yet".into()));
        let url = attestor.keys_url.as_deref().unwrap_or_default();
        text.and_then(|text| signing_keys(&text))
            .map_err(|problem| Reason::TrustUnavailable.because(format!("keysURL {url}: {problem}")))
    }
}

/// A JWKS. A SPIFFE bundle has the same format.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

/// Editors on Windows put a byte order mark first.
fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_start()
}

/// The certificates in a SPIFFE bundle, or in text that contains PEM. Finding none is an error.
pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, String> = match serde_json::from_str::<KeySet>(without_bom(text)) {
        Ok(bundle) => (bundle.keys.iter())
            .filter(|key| key["use"] == "x509-svid")
            .map(|key| BASE64_STANDARD.decode(key["x5c"][0].as_str().unwrap_or_default()))
            .map(|der| der.map(Into::into).map_err(|_| "an x5c value in the SPIFFE bundle is not base64".into()))
            .collect(),
        Err(_) => CertificateDer::pem_slice_iter(without_bom(text).as_bytes())
            .map(|der| der.map_err(|_| "the PEM is damaged; copy it again, with the BEGIN and END lines".into()))
            .collect(),
    };
    Some(found?).filter(|found| !found.is_empty()).ok_or_else(|| "no PEM certificate was found".into())
}

/// The public keys for tokens in a JWKS. Keys of unknown types are skipped, and finding none is an error.
fn signing_keys(text: &str) -> Result<Vec<Jwk>, String> {
    let set: KeySet =
        serde_json::from_str(without_bom(text)).map_err(|error| format!("the text is not a JWKS: {}", shown(error)))?;
    let for_tokens = |key: &Value| key["use"].as_str().is_none_or(|purpose| ["sig", "jwt-svid"].contains(&purpose));
    let is_public =
        |key: &Jwk| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_) | AlgorithmParameters::Other(_));
    let keys = set.keys.into_iter().filter(for_tokens).filter_map(|key| serde_json::from_value(key).ok());
    Some(keys.filter(is_public).collect::<Vec<_>>())
        .filter(|keys| !keys.is_empty())
        .ok_or_else(|| "the JWKS has no RSA, EC or Ed25519 signing key".into())
}

/// Whether `text` is a JWKS that can verify tokens.
pub fn check_keys(text: &str) -> Result<(), String> {
    signing_keys(text).map(drop)
}
