//! The listeners for health checks and metrics.

use std::sync::Arc;

use metes_client::admin;
use metes_policy::controllers::SECURE_PORT;
use prometheus_client::registry::Registry;
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{Error, Options, Result};

fn self_signed() -> Result<TlsAcceptor> {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.into()], key.into())?;
    Ok(Arc::new(config).into())
}

/// Binds the listeners, and returns the task that serves them.
pub(crate) async fn listen(
    options: &Options,
    ready: watch::Receiver<bool>,
    metrics: Arc<Registry>,
) -> Result<impl Future<Output = ()> + use<>> {
    let (mut plain, mut secure) = (None, None);
    if let Some(address) = options.health_address {
        let failed = |error| Error::from(error).context(format!("--health-address {address}"));
        let listener = plain.insert(admin::bind(address).await.map_err(failed)?);
        tracing::info!("health is served on http://{}", listener.local_addr()?);
    }
    let port = options.secure_port.unwrap_or(SECURE_PORT);
    if port != 0 {
        match admin::bind((options.bind_address, port).into()).await {
            Ok(listener) => {
                tracing::info!("health is served on https://{}", listener.local_addr()?);
                secure = Some((listener, self_signed()?));
            }
            // Not fatal for the default port, which another CCM on this host probably uses.
            Err(error) if options.secure_port.is_none() => {
                tracing::warn!(port, %error, "cannot serve health checks and metrics; choose another --secure-port");
            }
            Err(error) => return Err(Error::from(error).context(format!("--secure-port {port}"))),
        }
    }
    Ok(async move {
        let plain = admin::serve(plain, ready.clone(), metrics.clone());
        let Some((listener, tls)) = secure else { match plain.await {} };
        let secure = admin::serve_over(Some(listener), move |stream| tls.accept(stream), ready, metrics);
        match futures::future::join(plain, secure).await {}
    })
}
