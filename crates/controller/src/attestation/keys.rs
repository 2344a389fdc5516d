//! Keeps one issuer's keys fresh, in the background.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use kube::Config;
use metes_attest::{KeyServer, check_keys};
use metes_client::{backoff, describe, timed};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

const PERIOD: Duration = Duration::from_secs(300);
/// The minimum time between two fetches, however many tokens name unknown keys.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// How long the last keys stay in use while their server is down. One of them may have been revoked.
const MAX_KEY_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_BYTES: usize = 256 * 1024;

/// A key server's CA certificates in DER, `None` for the system's, or why they cannot be read.
pub(super) type Roots = Result<Option<Vec<Vec<u8>>>, String>;
pub(super) type Answer = (KeyServer, Result<String, String>);

/// Fetches the server's keys every period, and soon after `wanted` changes. Sends them, or the error, to `to`.
pub(super) async fn follow(server: KeyServer, roots: Roots, mut wanted: watch::Receiver<()>, to: mpsc::Sender<Answer>) {
    let (mut fetched, mut failures) = (None::<Instant>, 0_u8);
    loop {
        wanted.mark_unchanged();
        match fetch(&server.url, roots.clone()).await {
            Ok(keys) => {
                (fetched, failures) = (Some(Instant::now()), 0);
                let _ = to.send((server.clone(), Ok(keys))).await;
                sleep(MIN_INTERVAL).await;
                let _ = timeout(PERIOD, wanted.changed()).await;
            }
            Err(error) => {
                tracing::warn!(url = %server.url, %error, "cannot fetch an attestor's keys, and will retry");
                if fetched.is_none_or(|at| at.elapsed() > MAX_KEY_AGE) {
                    let _ = to.send((server.clone(), Err(error))).await;
                }
                failures = failures.saturating_add(1);
                sleep(backoff(failures)).await;
            }
        }
    }
}

/// Uses the Kubernetes client without credentials, to avoid a second HTTPS stack. Redirects are not followed.
async fn fetch(url: &str, roots: Roots) -> Result<String, String> {
    let mut parts = url.parse::<http::Uri>().map_err(|error| format!("the URL is invalid: {error}"))?.into_parts();
    let path = parts.path_and_query.replace(http::uri::PathAndQuery::from_static("/"));
    let mut config = Config::new(http::Uri::from_parts(parts).map_err(|error| error.to_string())?);
    (config.root_cert, config.default_retry) = (roots?, false);
    let advice = |error| format!("{}; check the URL, and that keysCA contains the server's CA", describe(&error));
    let client = metes_client::connect(config).map_err(advice)?;
    let get = async {
        let request = http::Request::get(path.as_ref().map_or("/", |path| path.as_str())).body(Vec::new().into());
        let (head, body) = client.send(request.map_err(kube::Error::HttpError)?).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_BYTES).collect().await.map_err(kube::Error::Service)?.to_bytes()))
    };
    let (status, body) = timed(get).await.map_err(advice)?;
    if !status.is_success() {
        return Err(format!("the key server responded with {status}"));
    }
    let text = String::from_utf8_lossy(&body).into_owned();
    check_keys(&text).map(|()| text)
}
