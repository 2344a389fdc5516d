//! Raw requests to an API server or a gateway.

use http_body_util::BodyExt;
use kube::Client;
use metes_testbed::Cluster;
use serde_json::{Value, json};

pub(crate) const JSON: &str = "application/json";

pub(crate) const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub(crate) const MERGE: &str = "application/merge-patch+json";

pub(crate) const STRATEGIC: &str = "application/strategic-merge-patch+json";

pub(crate) const JSON_PATCH: &str = "application/json-patch+json";

pub(crate) const APPLY: &str = "application/apply-patch+yaml";

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) code: u16,
    pub(crate) headers: http::HeaderMap,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body of a successful reply.
    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert!((200..300).contains(&self.code), "{}: {}", self.code, self.text());
        self.json()
    }

    /// The message of a `Status` with this code.
    #[track_caller]
    pub(crate) fn refused(&self, code: u16) -> String {
        assert_eq!(self.code, code, "{}", self.text());
        let status = self.json();
        assert_eq!((&status["kind"], &status["code"]), (&json!("Status"), &json!(code)));
        status["message"].as_str().unwrap().to_owned()
    }

    /// The message of a 403 from one of metes' admission policies, as opposed to one from RBAC.
    #[track_caller]
    pub(crate) fn refused_by_guard(&self) -> String {
        let message = self.refused(403);
        assert!(is_from_guard(&message), "the guard did not refuse it: {message}");
        message
    }
}

pub(crate) async fn request(
    client: &Client,
    method: &str,
    path: &str,
    headers: &[(&str, &str)],
    body: Vec<u8>,
) -> Reply {
    let mut request = http::Request::builder().method(method).uri(path);
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let (head, body) = client.send(request.body(body.into()).unwrap()).await.unwrap().into_parts();
    Reply { code: head.status.as_u16(), headers: head.headers, body: body.collect().await.unwrap().to_bytes().into() }
}

pub(crate) async fn get(client: &Client, path: &str) -> Reply {
    request(client, "GET", path, &[], Vec::new()).await
}

pub(crate) async fn send(client: &Client, method: &str, path: &str, content_type: &str, body: Value) -> Reply {
    request(client, method, path, &[("content-type", content_type)], body.to_string().into()).await
}

/// The API server names the policy that has refused a request.
pub(crate) fn is_from_guard(message: &str) -> bool {
    message.contains(".metes.dev' with binding")
}

/// The sum of the API server's own samples of this name that have all these labels.
pub(crate) async fn api_server_metric(cluster: &Cluster, name: &str, labels: &[&str]) -> u32 {
    let metrics = get(&cluster.admin(), "/metrics").await.text();
    let samples = metrics.lines().filter(|line| line.starts_with(name) && labels.iter().all(|it| line.contains(it)));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
}
