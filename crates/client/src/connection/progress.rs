//! Timeouts. Each limits the time without progress, so that a large response may take long on a slow link.

use std::{cell::Cell, pin::pin, time::Duration};

use http::Uri;
use tokio::time::{Instant, timeout, timeout_at};
use tower::BoxError;

const REQUEST_PAUSE: Duration = Duration::from_secs(10);
/// For a request without [`timed`]. It is slightly longer than the API server's own timeout.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(70);
/// The longest that the API server lets a watch last by default.
const DEFAULT_WATCH_SECONDS: u32 = 3600;

tokio::task_local! {
    /// When the request in [`timed`] last received something. kube's `Api` has no other way to tell its caller.
    static RECEIVED: Cell<Instant>;
}

fn stalled(pause: Duration) -> BoxError {
    format!("the API server sent nothing for {} s", pause.as_secs()).into()
}

/// Fails a request once it has received nothing for 10 seconds.
pub async fn timed<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let mut request = pin!(request);
    let deadline = || RECEIVED.with(Cell::get) + REQUEST_PAUSE;
    let watched = async {
        while Instant::now() < deadline() {
            if let Ok(outcome) = timeout_at(deadline(), &mut request).await {
                return outcome;
            }
        }
        Err(kube::Error::Service(stalled(REQUEST_PAUSE)))
    };
    RECEIVED.scope(Cell::new(Instant::now()), watched).await
}

/// Waits up to `pause` for the next part of a response, and counts that part as progress.
pub(super) async fn step<T>(pause: Duration, part: impl Future<Output = T>) -> Result<T, BoxError> {
    let part = timeout(pause, part).await.map_err(|_| stalled(pause))?;
    let _ = RECEIVED.try_with(|received| received.set(Instant::now()));
    Ok(part)
}

/// How long the watch at `uri` lasts, or `None` if the request is no watch.
pub(super) fn watch_duration(uri: &Uri) -> Option<Duration> {
    let value = |key| form_urlencoded::parse(uri.query()?.as_bytes()).find(|(name, _)| name == key).map(|it| it.1);
    value("watch").filter(|flag| flag != "0" && !flag.eq_ignore_ascii_case("false"))?;
    let seconds = value("timeoutSeconds").and_then(|text| text.parse().ok()).filter(|seconds| *seconds > 0);
    Some(Duration::from_secs(seconds.unwrap_or(DEFAULT_WATCH_SECONDS).into()))
}

/// How long the body of the response to `uri` may pause. A watch may be quiet until it ends.
pub(super) fn longest_pause(uri: &Uri) -> Duration {
    LONGEST_PAUSE + watch_duration(uri).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds that a request takes whose parts arrive after these pauses, and whether it succeeds.
    async fn receive(pauses: &[u64]) -> (u64, bool) {
        let began = Instant::now();
        let request = async {
            for pause in pauses {
                step(LONGEST_PAUSE, tokio::time::sleep(Duration::from_secs(*pause))).await.unwrap();
            }
            Ok(())
        };
        let is_ok = timed(request).await.is_ok();
        (began.elapsed().as_secs(), is_ok)
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_fails_on_a_pause_and_not_on_its_length() {
        assert_eq!(receive(&[9; 20]).await, (180, true));
        assert_eq!(receive(&[11]).await, (10, false));
        assert_eq!(receive(&[9, 9, 60]).await, (28, false));
    }

    #[test]
    fn only_a_watch_may_be_quiet_until_it_ends() {
        for (query, seconds) in [
            ("", 70),
            ("watch=false&timeoutSeconds=5", 70),
            ("labelSelector=watch", 70),
            ("watch=true&timeoutSeconds=300", 370),
            ("watch=1&timeoutSeconds=0", 3670),
            ("watch&timeoutSeconds=99999999999999999999", 3670),
        ] {
            assert_eq!(longest_pause(&format!("/api/v1/nodes?{query}").parse().unwrap()).as_secs(), seconds, "{query}");
        }
    }
}
