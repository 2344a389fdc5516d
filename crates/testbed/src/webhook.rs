//! Somebody else's mutating admission webhook, served on loopback.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::PostParams;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, from_value, json};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::{Cluster, Port, wait};

type Mutate = Arc<dyn Fn(&Value) -> Value + Send + Sync>;

/// A mutating webhook that fails closed. Dropping it stops the server and leaves the configuration in place.
pub struct Webhook {
    server: Option<JoinHandle<()>>,
    port: Port,
}

impl Cluster {
    /// Serves a webhook for these `operations` (such as `UPDATE`) on these core `resources` (such as `nodes/status`),
    /// and returns once the API server calls it.
    ///
    /// `mutate` gets each AdmissionRequest, and returns a JSON patch: `json!([])` changes nothing.
    pub async fn webhook(
        &self,
        resources: &[&str],
        operations: &[&str],
        mutate: impl Fn(&Value) -> Value + Send + Sync + 'static,
    ) -> Webhook {
        let port = Port::reserve();
        let (certificate, tls) = self_signed();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).await.expect("cannot listen");
        let server = tokio::spawn(serve(listener, tls, Arc::new(mutate)));
        self.register_webhook(&port, &certificate, resources, operations).await;
        Webhook { server: Some(server), port }
    }

    /// As [`Self::webhook`], but nothing listens on the webhook's port, so every request that it matches is refused.
    pub async fn webhook_that_is_down(&self, resources: &[&str], operations: &[&str]) -> Webhook {
        let port = Port::reserve();
        self.register_webhook(&port, &self_signed().0, resources, operations).await;
        Webhook { server: None, port }
    }

    /// As [`Self::webhook`], but the webhook takes each connection and never answers, like a pod behind a dead link.
    pub async fn webhook_that_hangs(&self, resources: &[&str], operations: &[&str]) -> Webhook {
        let mut webhook = self.webhook_that_is_down(resources, operations).await;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, webhook.port.number())).await.expect("cannot listen");
        webhook.server = Some(tokio::spawn(async move {
            let _listening = listener;
            std::future::pending().await
        }));
        webhook
    }

    async fn register_webhook(&self, port: &Port, certificate: &str, resources: &[&str], operations: &[&str]) {
        let name = format!("port-{}.testbed.example", port.number());
        let webhook = |name: &str, path: &str, resources: &[&str], operations: &[&str]| {
            json!({
                "name": name,
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Fail",
                "clientConfig": {
                    "url": format!("https://127.0.0.1:{}{path}", port.number()),
                    "caBundle": STANDARD.encode(certificate),
                },
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": resources, "operations": operations}],
            })
        };
        // The API server loads a configuration as a whole, so a second webhook in it shows when the first is in force.
        // The canary's path gets no valid answer, so its ConfigMap is refused whether or not the server runs.
        let canary_name = format!("canary.{name}");
        let mut canary = webhook(&canary_name, "/canary", &["configmaps"], &["CREATE"]);
        canary["objectSelector"] = json!({"matchLabels": {&name: "canary"}});
        let webhooks = [webhook(&name, "/mutate", resources, operations), canary];
        let configuration = from_value(json!({"metadata": {"name": name}, "webhooks": webhooks})).unwrap();
        let configurations = Api::<MutatingWebhookConfiguration>::all(self.admin());
        configurations.create(&Default::default(), &configuration).await.expect("cannot register a webhook");

        let probe: ConfigMap =
            from_value(json!({"metadata": {"name": "canary", "labels": {&name: "canary"}}})).unwrap();
        let dry_run = PostParams { dry_run: true, ..Default::default() };
        wait::for_("the API server to load the webhook", async || {
            let answer = Api::default_namespaced(self.admin()).create(&dry_run, &probe).await;
            matches!(answer, Err(kube::Error::Api(status)) if status.message.contains(&canary_name))
        })
        .await;
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        if let Some(server) = &self.server {
            server.abort();
        }
    }
}

/// A certificate for 127.0.0.1 as PEM, and an acceptor that presents it.
fn self_signed() -> (String, TlsAcceptor) {
    let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key));
    (made.cert.pem(), Arc::new(config.unwrap()).into())
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, mutate: Mutate) {
    // The set ends the open connections when the server is stopped.
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, mutate) = (tls.clone(), mutate.clone());
        connections.spawn(async move {
            let Ok(stream) = tls.accept(stream).await else { return };
            let service = service_fn(|request| answer(request, mutate.clone()));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

async fn answer(request: http::Request<Incoming>, mutate: Mutate) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let review = serde_json::from_slice::<Value>(&body).ok().filter(|_| head.uri.path() == "/mutate");
    let Some(review) = review else { return Ok(http::Response::builder().status(404).body(Full::default()).unwrap()) };
    let response = json!({
        "uid": review["request"]["uid"],
        "allowed": true,
        "patchType": "JSONPatch",
        "patch": STANDARD.encode(mutate(&review["request"]).to_string()),
    });
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    let response = http::Response::builder().header("content-type", "application/json");
    Ok(response.body(review.to_string().into()).unwrap())
}
