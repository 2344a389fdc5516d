//! Opens a connection: TCP, then any proxy, then TLS.

use std::{net::IpAddr, time::Duration};

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use kube::Config;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, timeout::Timeout, util::BoxCloneSyncService};

use super::certificate;

/// Covers every step, because a proxy can accept a connection and then say nothing. It is shorter than a request's own
/// timeout, so that the error names the step that failed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(9);
/// TCP keepalives are all that a server without HTTP/2 can be checked with.
const KEEPALIVE: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 2;

/// A connection to the API server's port, which may be a tunnel within TLS to a proxy.
type Route = MaybeHttpsStream<TokioIo<TcpStream>>;
type Router = BoxCloneSyncService<Uri, Route, BoxError>;
pub(super) type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<Route>, BoxError>;

pub(super) fn dialer(config: &Config) -> kube::Result<Dialer> {
    let tls = certificate::tls_config(config).map_err(kube::Error::Service)?;
    let router = router(config, &tls).map_err(kube::Error::Service)?;
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let invalid = |_| kube::Error::Service(format!("tls-server-name {name:?} is not a host name").into());
        https =
            https.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into().map_err(invalid)?));
    }
    let https = Timeout::new(https.enable_all_versions().wrap_connector(router), CONNECT_TIMEOUT);
    Ok(Dialer::new(https))
}

fn router(config: &Config, tls: &ClientConfig) -> Result<Router, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // This is divided among a name's addresses, so that a dead one leaves time for the next.
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
    let Some(url) = config.proxy_url.as_ref().filter(|url| !is_exempt(&config.cluster_url, url)) else {
        return Ok(Router::new(tcp.map_response(Route::Http).map_err(BoxError::from)));
    };
    // The URL may contain a password, so the error leaves it out.
    let unsupported = "proxy-url or HTTPS_PROXY must begin with http://, https:// or socks5://";
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url).ok_or(unsupported)?;
    let tcp =
        HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1().wrap_connector(tcp);
    match proxy.uri().scheme_str() {
        Some("http" | "https") => {
            let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            Ok(Router::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            let (host, port) = (proxy.uri().host().unwrap_or_default(), proxy.uri().port_u16().unwrap_or(1080));
            let mut socks = SocksV5::new(format!("http://{host}:{port}").parse()?, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            Ok(Router::new(socks.map_err(|error| BoxError::from(error.to_string()))))
        }
        _ => Err(unsupported.into()),
    }
}

/// Like kubectl, metes ignores the environment's proxy for a server on loopback, but obeys a kubeconfig's `proxy-url`.
fn is_exempt(server: &Uri, proxy: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let names_proxy =
        |variable| std::env::var(variable).is_ok_and(|url| url.parse::<Uri>().is_ok_and(|it| it == *proxy));
    is_loopback && ["HTTPS_PROXY", "https_proxy"].into_iter().any(names_proxy)
}
