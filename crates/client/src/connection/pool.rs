//! The connections to the API server, and the pings that show whether they are alive.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Request, Response, header::ACCEPT_ENCODING};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::Body;
use parking_lot::Mutex;
use tower::BoxError;

use super::{
    body::{self, Answer},
    dial::Dialer,
    progress,
};

/// A connection is pinged once it has been quiet for this long, so one that delivers a large list is never in doubt.
const PING_AFTER: Duration = Duration::from_secs(2);
/// With [`PING_AFTER`], this leaves a leader time to reconnect within the 10 s in which it must renew its Lease.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// How much of one response may be in flight or unread. More would be faster on a long link, and cost more memory.
const STREAM_WINDOW: u32 = 384 << 10;
/// The API server allows 100 requests at once on a connection. Further ones would queue behind watches that never end.
const STREAMS: u32 = 64;
/// The most bytes of a response's headers, and of one HTTP/1.1 connection's buffer.
const BUFFER: u32 = 128 << 10;

/// Holds one HTTP/2 connection, or as many as HTTP/1.1 needs. Each unfinished request has a clone of the `Arc`.
type Lane = Arc<legacy::Client<Dialer, Body>>;

pub(super) struct Pool {
    dialer: Dialer,
    compresses: bool,
    lanes: Mutex<Vec<Lane>>,
}

impl Pool {
    pub(super) fn new(dialer: Dialer, compresses: bool) -> Self {
        Self { dialer, compresses, lanes: Mutex::default() }
    }

    fn free_lane(&self) -> Lane {
        let mut lanes = self.lanes.lock();
        if let Some(lane) = lanes.iter().find(|lane| Arc::strong_count(lane) <= STREAMS as usize) {
            return lane.clone();
        }
        let lane = legacy::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(BUFFER as usize)
            .http2_max_header_list_size(BUFFER)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            // Responses that nobody reads must never use up the window of the others.
            .http2_initial_connection_window_size(2 * STREAMS * STREAM_WINDOW)
            .build(self.dialer.clone());
        lanes.push_mut(Arc::new(lane)).clone()
    }

    pub(super) async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Answer>, BoxError> {
        if self.compresses {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let (lane, pause) = (self.free_lane(), progress::longest_pause(request.uri()));
        let response = progress::step(progress::LONGEST_PAUSE, lane.request(request)).await??;
        Ok(body::decode(response, pause, lane))
    }
}
