//! The network between one process and the API server, which a test can break.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::StreamExt;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use kube::{Client, Config};
use serde_json::{Value, from_value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Cluster;

/// What is wrong with a [`Link`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// Every connection is dropped.
    Down,
    /// Requests whose `METHOD /path` contains this are held, and so are their answers. Once the trouble ends they arrive,
    /// even if their sender has given up or died.
    Stall(&'static str),
    /// Writes arrive, and the connection breaks before their answer.
    LostAnswers,
    /// Watches end, and every request gets 429.
    Throttled,
    /// Watches end, and every request reaches the API server with an expired token.
    ExpiredToken,
}

/// Where [`Link::stop_at`] stops a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The write never reaches the API server.
    Before,
    /// The API server answers the write, and the sender never gets that answer.
    After,
}

/// Is given a write's `METHOD /path`, and those of the writes that have succeeded since the link was told to stop.
type Chooser = Box<dyn Fn(&str, &[String]) -> bool + Send>;

/// The state of [`Link::stop_at`].
struct Stop {
    moment: Moment,
    chooses: Chooser,
    succeeded: Vec<String>,
    stopped_at: Option<String>,
}

/// A proxy on loopback that speaks to the API server as one user.
pub struct Link {
    state: Arc<State>,
    kubeconfig: PathBuf,
    _server: JoinSet<()>,
}

struct State {
    upstream: Client,
    expired: Client,
    trouble: watch::Sender<Option<Trouble>>,
    cut: watch::Sender<()>,
    /// Since [`Link::outdate_watches`]: the paths whose watch has been refused.
    outdated: Mutex<Option<HashSet<String>>>,
    hits: AtomicUsize,
    stop: Mutex<Option<Stop>>,
}

impl Link {
    /// Starts a link that works.
    pub async fn start(cluster: &Cluster, user: &str, groups: &[&str]) -> Self {
        Self::serving(cluster, cluster.impatient_client_as(user, groups), json!({})).await
    }

    /// Starts a link that has no credentials of its own. Its kubeconfig has the process send the token in this file.
    /// client-go sends no token over plain HTTP, so this serves only metes and native CCMs.
    pub async fn with_token_file(cluster: &Cluster, file: &Path) -> Self {
        let server = json!({"server": cluster.url(), "certificate-authority": cluster.ca_file()});
        let anonymous = from_value(kubeconfig(server, json!({}))).unwrap();
        let mut config = Config::from_custom_kubeconfig(anonymous, &Default::default()).await.unwrap();
        config.default_retry = false;
        Self::serving(cluster, config.try_into().unwrap(), json!({"tokenFile": file})).await
    }

    async fn serving(cluster: &Cluster, upstream: Client, user: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let config = kubeconfig(json!({"server": format!("http://{address}")}), user);
        let kubeconfig = cluster.dir().join(format!("link-{}", address.port()));
        std::fs::write(&kubeconfig, config.to_string()).expect("cannot write a kubeconfig");

        let token = cluster.token_until("expired", "", Timestamp::now() - SignedDuration::from_hours(1));
        let state = Arc::new(State {
            upstream,
            expired: cluster.client_with_token(&token),
            trouble: watch::Sender::default(),
            cut: watch::Sender::default(),
            outdated: Mutex::default(),
            hits: 0.into(),
            stop: Mutex::default(),
        });
        let mut server = JoinSet::new();
        server.spawn(serve(listener, state.clone()));
        Self { state, kubeconfig, _server: server }
    }

    /// A kubeconfig that goes through it.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Breaks it, or with `None` mends it.
    pub fn set(&self, trouble: Option<Trouble>) {
        self.state.trouble.send_replace(trouble);
        if matches!(trouble, Some(Trouble::Down | Trouble::Throttled | Trouble::ExpiredToken)) {
            self.state.cut.send_replace(());
        }
    }

    /// Ends every watch. The next to resume on each path does so from a version for which the API server answers 410.
    pub fn outdate_watches(&self) {
        *self.state.outdated.lock().unwrap() = Some(HashSet::new());
        self.state.cut.send_replace(());
    }

    /// Stops the first write that `chooses` accepts, and every write after it. None of them gets an answer, so a test can
    /// kill the sender at exactly that point. A dry run is no write, and a write that ends in a conflict is not stopped
    /// afterwards, since it has changed nothing.
    ///
    /// `chooses` is given the write's `METHOD /path`, and those of the writes that have succeeded since this call.
    pub fn stop_at(&self, moment: Moment, chooses: impl Fn(&str, &[String]) -> bool + Send + 'static) {
        let stop = Stop { moment, chooses: Box::new(chooses), succeeded: Vec::new(), stopped_at: None };
        *self.state.stop.lock().unwrap() = Some(stop);
    }

    /// The `METHOD /path` of the write that [`Self::stop_at`] has stopped, once there is one.
    pub fn stopped_at(&self) -> Option<String> {
        self.state.stop.lock().unwrap().as_ref()?.stopped_at.clone()
    }

    /// Lets new writes pass again. Those that were stopped before they arrived never arrive.
    pub fn resume(&self) {
        *self.state.stop.lock().unwrap() = None;
    }

    /// How many connections, requests and pieces of answers it has troubled so far.
    pub fn hits(&self) -> usize {
        self.state.hits.load(Relaxed)
    }
}

fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "link",
        "contexts": [{"name": "link", "context": {"cluster": "link", "user": "link"}}],
        "clusters": [{"name": "link", "cluster": cluster}],
        "users": [{"name": "link", "user": user}],
    })
}

async fn serve(listener: TcpListener, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let (state, mut cut) = (state.clone(), state.cut.subscribe());
        if !state.suffers(Trouble::Down) {
            stream.set_nodelay(true).unwrap();
            connections.spawn(async move {
                let answer = service_fn(|request| answer(state.clone(), request));
                tokio::select! {
                    _ = http1::Builder::new().serve_connection(TokioIo::new(stream), answer) => {}
                    _ = cut.changed() => drop(state.hits.fetch_add(1, Relaxed)),
                }
            });
        }
    }
}

/// An error breaks the connection.
async fn answer(state: Arc<State>, request: Request<Incoming>) -> Result<Response<UnsyncBoxBody<Bytes, kube::Error>>> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    if state.suffers(Trouble::Throttled) {
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "TooManyRequests", "code": 429});
        let response = Response::builder().status(429).header(header::RETRY_AFTER, 1);
        let body = Full::from(status.to_string()).map_err(|never| match never {}).boxed_unsync();
        return Ok(response.header(header::CONTENT_TYPE, "application/json").body(body)?);
    }
    let (line, is_write) = (format!("{} {}", head.method, head.uri.path()), head.method != Method::GET);
    let may_stop = is_write && !head.uri.query().is_some_and(|query| query.contains("dryRun"));
    if may_stop && state.stops(&line, None) {
        return std::future::pending().await;
    }
    head.uri = state.resumed_from(&head.uri).parse()?;
    head.headers.remove(header::HOST);

    let (sender, request_line) = (state.clone(), line.clone());
    let sending = tokio::spawn(async move {
        sender.pass(&request_line).await;
        let mut client = &sender.upstream;
        if sender.suffers(Trouble::ExpiredToken) {
            head.headers.remove(header::AUTHORIZATION);
            client = &sender.expired;
        }
        client.send(Request::from_parts(head, body.into())).await
    });
    let response = sending.await??;
    if may_stop && state.stops(&line, Some(response.status())) {
        return std::future::pending().await;
    }
    if is_write && state.suffers(Trouble::LostAnswers) {
        bail!("the answer is lost");
    }
    Ok(response.map(|body| {
        let frames = BodyStream::new(body).then(move |frame| {
            let (state, line) = (state.clone(), line.clone());
            async move {
                state.pass(&line).await;
                frame
            }
        });
        StreamBody::new(frames).boxed_unsync()
    }))
}

impl State {
    fn suffers(&self, trouble: Trouble) -> bool {
        let suffers = *self.trouble.borrow() == Some(trouble);
        self.hits.fetch_add(suffers.into(), Relaxed);
        suffers
    }

    /// Whether this write is stopped now: before it is sent, or with the status of its answer.
    fn stops(&self, line: &str, answer: Option<StatusCode>) -> bool {
        let mut stop = self.stop.lock().unwrap();
        let Some(stop) = stop.as_mut() else { return false };
        let is_due = match stop.moment {
            Moment::Before => answer.is_none(),
            Moment::After => answer.is_some_and(|status| status != StatusCode::CONFLICT),
        };
        if stop.stopped_at.is_none() && is_due && (stop.chooses)(line, &stop.succeeded) {
            stop.stopped_at = Some(line.into());
        }
        stop.succeeded.extend(answer.filter(StatusCode::is_success).map(|_| line.into()));
        stop.stopped_at.is_some()
    }

    /// Returns once this request is not stalled.
    async fn pass(&self, line: &str) {
        let passes = |trouble: &Option<Trouble>| !matches!(trouble, Some(Trouble::Stall(part)) if line.contains(part));
        if !passes(&self.trouble.borrow()) {
            self.hits.fetch_add(1, Relaxed);
            self.trouble.subscribe().wait_for(passes).await.unwrap();
        }
    }

    /// The path and query to send. The API server's watch cache outlasts a compaction, so that alone gives no 410.
    fn resumed_from(&self, uri: &http::Uri) -> String {
        let query = uri.query().unwrap_or_default();
        let resumes = query.contains("watch=true") && !query.contains("sendInitialEvents");
        let outdated = resumes && self.outdated.lock().unwrap().as_mut().is_some_and(|it| it.insert(uri.path().into()));
        let pairs = query.split('&');
        let pairs =
            pairs.map(|it| if outdated && it.starts_with("resourceVersion=") { "resourceVersion=1" } else { it });
        format!("{}?{}", uri.path(), pairs.collect::<Vec<_>>().join("&"))
    }
}
