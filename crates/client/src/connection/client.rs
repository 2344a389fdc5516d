//! Builds the client. kube's own speaks only HTTP/1.1, on which a dead watch looks the same as a quiet one.

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, header::AUTHORIZATION};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
};
use tokio::{sync::Mutex, time::Instant};
use tower::{BoxError, ServiceBuilder, ServiceExt, retry::RetryLayer, service_fn, util::BoxCloneSyncService};

use super::{body::Answer, dial, pool::Pool, token_file::TokenFile};
use crate::describe;

/// The least time between two renewals, so that credentials that stay invalid do not run a plugin for each request.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

/// Sends requests with the credentials that were read when it was made.
type Session = BoxCloneSyncService<Request<Body>, Response<Answer>, BoxError>;

/// A client that notices a dead connection within seconds, asks for compression, and renews its credentials.
pub fn connect(mut config: Config) -> kube::Result<Client> {
    // This fails only if the program has chosen a provider already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let token_file = TokenFile::take(&mut config.auth_info)?;
    let namespace = config.default_namespace.clone();
    let retry = config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry()));
    let sender = Arc::new(Sender { session: Mutex::new((session(&config)?, Instant::now())), token_file, config });
    let send = service_fn(move |request| sender.clone().send(request));
    Ok(Client::new(ServiceBuilder::new().option_layer(retry).service(send), namespace))
}

/// This may run an exec plugin, and blocks until that has ended.
fn session(config: &Config) -> kube::Result<Session> {
    let pool = Arc::new(Pool::new(dial::dialer(config)?, !config.disable_compression));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service(service_fn(move |request| pool.clone().send(request)));
    Ok(Session::new(service))
}

struct Sender {
    config: Config,
    token_file: Option<TokenFile>,
    /// The session, and when its credentials were last read.
    session: Mutex<(Session, Instant)>,
}

impl Sender {
    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Answer>, BoxError> {
        if let Some(file) = &self.token_file {
            request.headers_mut().insert(AUTHORIZATION, file.header());
        }
        let (session, read_at) = self.session.lock().await.clone();
        let auth = &self.config.auth_info;
        let can_change = auth.exec.is_some() || auth.client_certificate.is_some();
        let (head, body) = request.into_parts();
        let copy = body.try_clone().filter(|_| can_change).map(|body| Request::from_parts(head.clone(), body));
        let response = session.oneshot(Request::from_parts(head, body)).await?;
        // A request that was not authenticated has had no effect, so it is safe to repeat.
        if response.status() == StatusCode::UNAUTHORIZED
            && let Some(copy) = copy
            && let Some(renewed) = self.renew(read_at).await
        {
            return renewed.oneshot(copy).await;
        }
        Ok(response)
    }

    /// A session whose credentials were read after `rejected`. A certificate belongs to a connection, so the new
    /// session has connections of its own.
    async fn renew(&self, rejected: Instant) -> Option<Session> {
        let mut current = self.session.lock().await;
        if current.1 == rejected {
            if rejected.elapsed() < RENEWAL_PAUSE {
                return None;
            }
            let config = self.config.clone();
            match tokio::task::spawn_blocking(move || session(&config)).await.ok()? {
                Ok(renewed) => current.0 = renewed,
                Err(error) => tracing::warn!(error = describe(&error), "cannot renew the credentials"),
            }
            current.1 = Instant::now();
        }
        Some(current.0.clone())
    }
}
