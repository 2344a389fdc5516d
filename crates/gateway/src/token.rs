//! The tokens that a CCM gets from its gateway.
//!
//! With `--use-service-account-credentials`, a CCM requests a token for each controller's ServiceAccount. It is given a
//! stand-in: the gateway's own token, followed by the ServiceAccount's name. Its requests for Nodes and Services then
//! run as the class's identity. All others run as that ServiceAccount, with a real token that only the gateway holds.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header};
use jiff::{SignedDuration, Timestamp};
use kube::{Client, Config};
use metes_client::{code, describe, timed};
use serde_json::{Value, json};
use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use crate::{
    rejection::{Rejection, Result},
    response::{Body, json_response},
    route::escaped,
    upstream::Upstream,
    wire::{
        Json, Message, Proto,
        field::{AUDIENCES, SPEC},
    },
    write::Object,
};

const LIFETIME: SignedDuration = SignedDuration::from_hours(1);
/// How long a real token is reused. The shortest lifetime that an API server gives is ten minutes.
const REUSE: Duration = Duration::from_secs(300);
/// Not a character of the gateway's own token.
const SEPARATOR: char = '~';

/// Checks a request's bearer token. Returns the ServiceAccount that the token stands in for, if any.
pub(crate) fn authenticate<'a>(headers: &'a HeaderMap, own_token: &str) -> Result<Option<&'a str>> {
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let given = given.unwrap_or_default();
    let (given, account) = given.split_once(SEPARATOR).map_or((given, None), |(given, it)| (given, Some(it)));
    let message = "the bearer token is missing or wrong; use the kubeconfig that this gateway wrote";
    aws_lc_rs::constant_time::verify_slices_are_equal(given.as_bytes(), own_token.as_bytes())
        .map_err(|_| Rejection::new(StatusCode::UNAUTHORIZED, message))?;
    Ok(account)
}

/// A request with audiences is for another service, such as a cloud's workload identity, and needs a real token.
pub(crate) fn is_for_api_server(content_type: &str, body: &Bytes) -> Result<bool> {
    Ok(match Object::parse(content_type, body.clone())? {
        Object::Json(body) => Json::unwrap(body)?.child(SPEC)?.texts(AUDIENCES)?.is_empty(),
        Object::Proto(body) => Proto::unwrap(body)?.child(SPEC)?.texts(AUDIENCES)?.is_empty(),
    })
}

pub(crate) fn grant(own_token: &str, account: &str) -> Response<Body> {
    let token = format!("{own_token}{SEPARATOR}{account}");
    let expiry = Timestamp::now().checked_add(LIFETIME).unwrap_or(Timestamp::MAX);
    let granted = json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "TokenRequest",
        "metadata": {},
        // client-go reads the lifetime from here, and panics without it.
        "spec": {"audiences": [], "expirationSeconds": LIFETIME.as_secs()},
        "status": {"token": token, "expirationTimestamp": format!("{expiry:.0}")},
    });
    json_response(StatusCode::CREATED, &granted)
}

/// The real tokens of other ServiceAccounts.
pub(crate) struct Accounts {
    /// The gateway's own configuration, without its credentials.
    config: Config,
    client: OnceCell<Client>,
    /// `None` if the class's identity may not have that token.
    tokens: Mutex<BTreeMap<String, (Instant, Option<HeaderValue>)>>,
}

async fn request_token(own: &Client, account: &str) -> Result<Option<HeaderValue>> {
    let (namespace, name) = account.split_once('/').unwrap_or_default();
    let path = format!("/api/v1/namespaces/{}/serviceaccounts/{}/token", escaped(namespace), escaped(name));
    let body = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}).to_string();
    let request = Request::post(path).header(header::CONTENT_TYPE, "application/json").body(body.into_bytes());
    let request = request.map_err(|error| Rejection::new(StatusCode::BAD_REQUEST, error))?;
    match timed(own.request::<Value>(request)).await {
        Ok(granted) => {
            let text = format!("Bearer {}", granted["status"]["token"].as_str().unwrap_or_default());
            HeaderValue::try_from(text).map(Some).map_err(Rejection::bad_upstream)
        }
        Err(error) if matches!(code(&error), Some(403 | 404)) => Ok(None),
        Err(error) => {
            let message = format!("cannot get a token for the ServiceAccount {account}: {}", describe(&error));
            Err(Rejection::new(StatusCode::SERVICE_UNAVAILABLE, message))
        }
    }
}

impl Accounts {
    pub(crate) fn new(mut config: Config) -> Self {
        config.auth_info = Default::default();
        Self { config, client: OnceCell::new(), tokens: Mutex::default() }
    }

    /// Makes `upstream` run as `account`. If the class's identity may not have that token, it stays the class's identity.
    pub(crate) async fn act_as<'a>(
        &'a self,
        account: &str,
        own: &Client,
        upstream: Upstream<'a>,
    ) -> Result<Upstream<'a>> {
        let mut tokens = self.tokens.lock().await;
        tokens.retain(|_, (since, _)| since.elapsed() < REUSE);
        if !tokens.contains_key(account) {
            tokens.insert(account.into(), (Instant::now(), request_token(own, account).await?));
        }
        let Some((_, Some(token))) = tokens.get(account) else { return Ok(upstream) };
        let client = self.client.get_or_try_init(async || metes_client::connect(self.config.clone())).await;
        Ok(upstream.with_credentials(client.map_err(Rejection::bad_upstream)?, token.clone()))
    }
}
