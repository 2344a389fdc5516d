//! Keeps one issuer's keys fresh, in the background.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use kube::{Client, Config};
use metes_attest::{KeyServer, check_keys};
use metes_client::{backoff, describe, timed};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

const PERIOD: Duration = Duration::from_secs(300);
/// The least time between two fetches, however many tokens name unknown keys.
const PAUSE: Duration = Duration::from_secs(5);
/// How long the last keys serve while their server is down. Among them may be one that has been withdrawn.
const SHELF_LIFE: Duration = Duration::from_secs(24 * 3600);
const MAX_BYTES: usize = 256 * 1024;

/// The authorities of a key server in DER, if not the system's, or why they cannot be had.
pub(super) type Roots = Result<Option<Vec<Vec<u8>>>, String>;
pub(super) type Answer = (KeyServer, Result<String, String>);

/// Sends the server's keys, or why there are none, each period and soon after `wanted` changes.
pub(super) async fn follow(server: KeyServer, roots: Roots, mut wanted: watch::Receiver<()>, to: mpsc::Sender<Answer>) {
    let (mut fetched, mut failures) = (None::<Instant>, 0_u8);
    loop {
        wanted.mark_unchanged();
        match fetch(&server.url, roots.clone()).await {
            Ok(keys) => {
                (fetched, failures) = (Some(Instant::now()), 0);
                let _ = to.send((server.clone(), Ok(keys))).await;
                sleep(PAUSE).await;
                let _ = timeout(PERIOD, wanted.changed()).await;
            }
            Err(error) => {
                tracing::warn!(url = %server.url, %error, "cannot fetch an attestor's keys, and will retry");
                if fetched.is_none_or(|at| at.elapsed() > SHELF_LIFE) {
                    let _ = to.send((server.clone(), Err(error))).await;
                }
                failures = failures.saturating_add(1);
                sleep(backoff(failures)).await;
            }
        }
    }
}

/// With the Kubernetes client and no credentials, which spares the binary a second HTTPS stack. It follows no redirect.
async fn fetch(url: &str, roots: Roots) -> Result<String, String> {
    let mut parts = url.parse::<http::Uri>().map_err(|error| format!("it is not a URL: {error}"))?.into_parts();
    let path = parts.path_and_query.replace(http::uri::PathAndQuery::from_static("/"));
    let mut config = Config::new(http::Uri::from_parts(parts).map_err(|error| error.to_string())?);
    (config.root_cert, config.default_retry) = (roots?, false);
    let advice = |error| format!("{}; check the URL, and that keysCA has its server's authority", describe(&error));
    let client = Client::try_from(config).map_err(advice)?;
    let get = async {
        let request = http::Request::get(path.as_ref().map_or("/", |path| path.as_str())).body(Vec::new().into());
        let (head, body) = client.send(request.map_err(kube::Error::HttpError)?).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_BYTES).collect().await.map_err(kube::Error::Service)?.to_bytes()))
    };
    let (status, body) = timed(get).await.map_err(advice)?;
    if !status.is_success() {
        return Err(format!("it answered {status}"));
    }
    let text = String::from_utf8_lossy(&body).into_owned();
    check_keys(&text).map(|()| text)
}
