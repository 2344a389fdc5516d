//! Tells whether a process's watches are alive. kube's watcher reports a failure, but not that it has recovered.

use std::{sync::Arc, time::Duration};

use http::Request;
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use tokio::{sync::watch, time::Instant};

use super::progress::watch_duration;

/// How long a watch may be closed. Every watch ends now and then, and is opened again at once.
const GRACE: Duration = Duration::from_secs(3);

/// Counts the watches that the API server has accepted and that have not ended. A dead connection ends its watches.
pub struct OpenWatches {
    count: watch::Receiver<Count>,
}

struct Count {
    missing: usize,
    /// When the watches were last all open, if one is missing now and they have ever been.
    missing_since: Option<Instant>,
}

/// Counts as one open watch until it is dropped.
struct Open(Arc<watch::Sender<Count>>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.send_modify(|count| {
            if count.missing == 0 {
                count.missing_since = Some(Instant::now());
            }
            count.missing += 1;
        });
    }
}

impl OpenWatches {
    /// Returns a client through which exactly `expected` watches must be kept open.
    pub fn count(client: Client, expected: usize) -> (Client, Self) {
        let (sender, count) = watch::channel(Count { missing: expected, missing_since: None });
        let (sender, namespace) = (Arc::new(sender), client.default_namespace().to_owned());
        let send = tower::service_fn(move |request: Request<Body>| {
            let (client, sender) = (client.clone(), sender.clone());
            async move {
                let is_watch = watch_duration(request.uri()).is_some();
                let response = client.send(request).await?;
                let open = (is_watch && response.status().is_success()).then(|| {
                    sender.send_modify(|count| count.missing = count.missing.saturating_sub(1));
                    Open(sender)
                });
                let holding = move |frame| {
                    let _held = &open;
                    frame
                };
                Ok::<_, kube::Error>(response.map(|body| body.map_frame(holding)))
            }
        });
        (Client::new(send, namespace), Self { count })
    }

    /// The end of the grace period, if one is running.
    fn grace(&self) -> Option<Instant> {
        let count = self.count.borrow();
        count.missing_since.map(|since| since + GRACE).filter(|end| count.missing > 0 && Instant::now() < *end)
    }

    /// Whether all watches are open, or were so moments ago.
    pub fn are_alive(&self) -> bool {
        self.count.borrow().missing == 0 || self.grace().is_some()
    }

    /// Returns when [`Self::are_alive`] may have changed.
    pub async fn changed(&mut self) {
        let grace = self.grace();
        tokio::select! {
            Ok(()) = self.count.changed() => {}
            () = tokio::time::sleep_until(grace.unwrap_or_else(Instant::now)), if grace.is_some() => {}
            else => std::future::pending().await,
        }
    }
}
