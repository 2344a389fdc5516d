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
    /// Its URL.
    pub url: String,
    /// The authorities of its certificate, if not the system's.
    pub ca: Option<ConfigMapKey>,
}

impl KeyServer {
    /// The one that `attestor` gets its keys from.
    pub fn of(attestor: &JwtAttestor) -> Option<Self> {
        Some(Self { url: attestor.keys_url.clone()?, ca: attestor.keys_ca.clone() })
    }
}

/// The text of what the classes' attestors refer to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trust {
    /// The ConfigMap values that exist.
    pub values: BTreeMap<ConfigMapKey, String>,
    /// What each key server has given, or why it has not.
    pub served: BTreeMap<KeyServer, Result<String, String>>,
}

impl Trust {
    /// Parses a ConfigMap value. The error names it.
    pub fn read<T>(&self, place: &ConfigMapKey, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, EvidenceError> {
        let text = self
            .values
            .get(place)
            .ok_or_else(|| "either the ConfigMap or that key in it does not exist; create it".to_owned());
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
        served.unwrap_or_else(|| Err("it has not answered yet".into())).and_then(|text| signing_keys(&text)).map_err(
            |problem| {
                let url = attestor.keys_url.as_deref().unwrap_or_default();
                Reason::TrustUnavailable.because(format!("keysURL {url}: {problem}"))
            },
        )
    }
}

/// A JWKS, of which a SPIFFE bundle is one.
#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

/// Editors on Windows put a byte order mark first.
fn unmarked(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim_start()
}

/// The certificates in a SPIFFE bundle, or in PEM with anything around them. There is at least one.
pub fn certificates(text: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Result<Vec<_>, String> = match serde_json::from_str::<KeySet>(unmarked(text)) {
        Ok(bundle) => (bundle.keys.iter())
            .filter(|key| key["use"] == "x509-svid")
            .map(|key| BASE64_STANDARD.decode(key["x5c"][0].as_str().unwrap_or_default()))
            .map(|der| der.map(Into::into).map_err(|_| "an x5c of its SPIFFE bundle is not base64".into()))
            .collect(),
        Err(_) => CertificateDer::pem_slice_iter(unmarked(text).as_bytes())
            .map(|der| der.map_err(|_| "its PEM is damaged; copy it again, with the BEGIN and END lines".into()))
            .collect(),
    };
    Some(found?).filter(|found| !found.is_empty()).ok_or_else(|| "it has no certificate in PEM".into())
}

/// The public keys for tokens in a JWKS. There is at least one; those of unknown types are passed over.
fn signing_keys(text: &str) -> Result<Vec<Jwk>, String> {
    let set: KeySet =
        serde_json::from_str(unmarked(text)).map_err(|error| format!("it is not a JWKS: {}", shown(error)))?;
    let for_tokens = |key: &Value| key["use"].as_str().is_none_or(|purpose| ["sig", "jwt-svid"].contains(&purpose));
    let is_public =
        |key: &Jwk| !matches!(key.algorithm, AlgorithmParameters::OctetKey(_) | AlgorithmParameters::Other(_));
    let keys = set.keys.into_iter().filter(for_tokens).filter_map(|key| serde_json::from_value(key).ok());
    Some(keys.filter(is_public).collect::<Vec<_>>())
        .filter(|keys| !keys.is_empty())
        .ok_or_else(|| "it has no RSA, EC or Ed25519 key for signatures".into())
}

/// Whether `text` is a JWKS that can verify tokens.
pub fn check_keys(text: &str) -> Result<(), String> {
    signing_keys(text).map(drop)
}
