//! Loads a kubeconfig's client certificate. kube refuses one of X.509 version 1, which `openssl x509 -req` long made.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{Config, client::ConfigExt};
use rustls::{
    ClientConfig, InconsistentKeys,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use secrecy::ExposeSecret;
use tower::BoxError;

/// The content of the kubeconfig's `FIELD-data`, or else of the file in `FIELD`.
fn pem(field: &str, data: Option<&str>, file: Option<String>) -> Result<Option<Vec<u8>>, String> {
    match (data, file) {
        (Some(data), _) => BASE64_STANDARD.decode(data).map(Some).map_err(|_| format!("{field}-data is not base64")),
        (None, Some(file)) => std::fs::read(&file).map(Some).map_err(|error| format!("{field} {file}: {error}")),
        (None, None) => Ok(None),
    }
}

pub(super) fn tls_config(config: &Config) -> Result<ClientConfig, BoxError> {
    let mut config = config.clone();
    let user = &mut config.auth_info;
    let (chain, key) = (user.client_certificate_data.take(), user.client_key_data.take());
    let chain = pem("client-certificate", chain.as_deref(), user.client_certificate.take())?;
    let key = pem("client-key", key.as_ref().map(ExposeSecret::expose_secret), user.client_key.take())?;
    let mut tls = config.rustls_client_config()?;
    let (chain, key) = match (chain, key) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(tls),
        _ => return Err("the kubeconfig's user needs both client-certificate and client-key".into()),
    };
    let chain = CertificateDer::pem_slice_iter(&chain).collect::<Result<Vec<_>, _>>().ok().filter(|it| !it.is_empty());
    let chain = chain.ok_or("client-certificate contains no certificate in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "client-key contains no unencrypted key in PEM")?;
    let key = tls.crypto_provider().key_provider.load_private_key(key).map_err(|it| format!("client-key: {it}"))?;
    let certified = CertifiedKey::new(chain, key);
    // Any other error means that rustls cannot parse the certificate, which only the API server needs to do.
    if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err("client-key is not the key of client-certificate".into());
    }
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(certified));
    Ok(tls)
}
