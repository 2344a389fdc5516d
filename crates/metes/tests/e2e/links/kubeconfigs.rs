//! Kubeconfigs that kubectl accepts.

use std::{
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, ResourceExt};
use metes_testbed::{Cluster, Metes, NewCertificate, Openssl, Port, identity, wait};
use serde_json::{Value, from_value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufStream},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs::default_provider,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

use crate::support::*;

async fn installed() -> Metes {
    let metes = Metes::new(BINARY, Cluster::shared().await);
    metes.ok(&["install", "--no-workloads"]).await;
    metes
}

/// The admin's kubeconfig, with more in its cluster, and with another user unless that is null.
fn kubeconfig(metes: &Metes, cluster: Value, user: Value) -> PathBuf {
    let file = metes.admin_kubeconfig();
    let mut config: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    json_patch::merge(&mut config["clusters"][0]["cluster"], &cluster);
    if !user.is_null() {
        config["users"][0]["user"] = user;
    }
    std::fs::write(&file, config.to_string()).unwrap();
    file
}

/// Runs `metes status` after these assignments of variables, and returns its errors if it fails.
async fn status(metes: &Metes, variables: &str) -> Result<(), String> {
    let output = metes.shell(&format!("unset NO_PROXY no_proxy; {variables} metes status")).await;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
}

async fn status_with(metes: &Metes, kubeconfig: &Path) -> Result<(), String> {
    status(metes, &format!("KUBECONFIG='{}'", kubeconfig.display())).await
}

/// Creates a ServiceAccount that is an administrator, and returns its token.
async fn admin_token(metes: &Metes, name: &str) -> String {
    let account = from_value(json!({"metadata": {"generateName": name}})).unwrap();
    let accounts = Api::<ServiceAccount>::namespaced(metes.admin(), "kube-system");
    let account = accounts.create(&Default::default(), &account).await.unwrap();
    metes.grant_admin(&format!("system:serviceaccount:kube-system:{}", account.name_any())).await;
    metes.token_until(&account.name_any(), &account.uid().unwrap(), Timestamp::now() + SignedDuration::from_hours(1))
}

/// An `openssl` that has the cluster's CA under the name `ca`.
async fn cluster_ca(metes: &Metes) -> Openssl {
    let openssl = Openssl::new(metes).await;
    for name in ["ca.crt", "ca.key"] {
        openssl.write(name, std::fs::read(metes.ca_file().with_file_name(name)).unwrap());
    }
    openssl
}

#[tokio::test]
async fn a_missing_file_in_the_list_is_skipped_unless_all_are_missing() {
    let metes = installed().await;
    assert_eq!(status(&metes, "KUBECONFIG=absent.yaml:$KUBECONFIG").await, Ok(()));
    assert_mentions(&status(&metes, "KUBECONFIG=absent.yaml:gone.yaml").await.unwrap_err(), &["absent.yaml"]);
}

#[tokio::test]
async fn a_token_file_may_end_in_a_newline() {
    let metes = installed().await;
    let file = metes.dir().join("token");
    let config = kubeconfig(&metes, json!({}), json!({"tokenFile": file}));
    std::fs::write(&file, admin_token(&metes, "newline-").await + "\r\n").unwrap();
    assert_eq!(status_with(&metes, &config).await, Ok(()));

    std::fs::write(&file, "one-secret\nanother\n").unwrap();
    let error = status_with(&metes, &config).await.unwrap_err();
    assert!(error.contains(file.to_str().unwrap()) && !error.contains("one-secret"), "{error}");
}

/// Splits the first DER element off `bytes`, and returns it whole, its content, and the rest.
fn element(bytes: &[u8]) -> [&[u8]; 3] {
    let long = if bytes[1] < 0x80 { 0 } else { usize::from(bytes[1] & 0x7f) };
    let digits = if long == 0 { &bytes[1..2] } else { &bytes[2..2 + long] };
    let end = 2 + long + digits.iter().fold(0, |size, digit| size << 8 | usize::from(*digit));
    [&bytes[..end], &bytes[2 + long..end], &bytes[end..]]
}

fn encoded(tag: u8, content: &[u8]) -> Vec<u8> {
    let digits: Vec<_> = content.len().to_be_bytes().into_iter().skip_while(|digit| *digit == 0).collect();
    let count = (content.len() >= 0x80).then_some(0x80 | digits.len() as u8);
    [&[tag][..], count.as_slice(), &digits, content].concat()
}

/// Signs the certificate anew without its version and extensions. OpenSSL makes no such certificate from 3.2 on.
fn as_version_1(certificate: &str, ca: &Openssl) -> String {
    let der = CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap();
    let [_, mut fields, rest] = element(element(&der)[1]);
    let mut kept = Vec::new();
    while !fields.is_empty() {
        let [field, _, next] = element(fields);
        kept.extend(field.iter().filter(|_| field[0] < 0xa0));
        fields = next;
    }
    let signed = encoded(0x30, &kept);
    let sign = ["dgst", "-sha256", "-sign", &ca.file("ca.key"), &ca.write("signed", &signed)];
    let signature = std::process::Command::new(&ca.program).args(sign).output().unwrap().stdout;
    let whole = [&signed, element(rest)[0], &encoded(0x03, &[&[0], &signature[..]].concat())].concat();
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(encoded(0x30, &whole))
    )
}

#[tokio::test]
async fn a_client_certificate_may_be_of_version_1() {
    let metes = installed().await;
    let ca = cluster_ca(&metes).await;
    let usual = ca.issue("user", NewCertificate::leaf("/O=system:masters/CN=old", "ca"));
    let old = ca.write("old.crt", as_version_1(&usual, &ca));
    let user = |certificate: &str, key| {
        kubeconfig(&metes, json!({}), json!({"client-certificate": certificate, "client-key": ca.file(key)}))
    };
    let config = user(&old, "user.key");
    kubectl(&metes, &["get", "nodes", "--kubeconfig", config.to_str().unwrap()], None).await;
    assert_eq!(status_with(&metes, &config).await, Ok(()));
    assert_mentions(&status_with(&metes, &user(&ca.file("user.crt"), "ca.key")).await.unwrap_err(), &["client-key"]);
}

async fn bytes(stream: &mut (impl AsyncRead + Unpin), count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes).await.unwrap();
    bytes
}

/// Reads a field of SOCKS, which begins with its length.
async fn counted(stream: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
    let count = stream.read_u8().await.unwrap();
    bytes(stream, count.into()).await
}

/// The lines of an HTTP request's head.
async fn head(stream: &mut (impl AsyncBufReadExt + Unpin)) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
    head
}

async fn say(stream: &mut (impl AsyncWriteExt + Unpin), bytes: &[u8]) {
    stream.write_all(bytes).await.unwrap();
    stream.flush().await.unwrap();
}

/// A SOCKS5 and HTTP proxy for the user `me` with the password `p@ss`. It leads to the cluster, whatever is asked for.
async fn proxy(cluster: &Cluster) -> (SocketAddr, JoinHandle<()>) {
    let server = cluster.url().replace("https://", "");
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let serve = async |mut client: BufStream<TcpStream>, server: String| {
        if client.read_u8().await.unwrap() == 5 {
            assert!(counted(&mut client).await.contains(&2), "no password is offered");
            say(&mut client, &[5, 2]).await;
            bytes(&mut client, 1).await;
            assert_eq!([counted(&mut client).await, counted(&mut client).await], [&b"me"[..], b"p@ss"]);
            say(&mut client, &[1, 0]).await;
            assert_eq!(bytes(&mut client, 10).await[..8], [5, 1, 0, 1, 127, 0, 0, 1]);
            say(&mut client, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await;
        } else {
            assert!(head(&mut client).await.contains(&BASE64_STANDARD.encode("me:p@ss")));
            say(&mut client, b"HTTP/1.1 200 OK\r\n\r\n").await;
        }
        let _ = tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await.unwrap()).await;
    };
    let accepting = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(BufStream::new(client), server.clone()));
        }
    });
    (address, accepting)
}

#[tokio::test]
async fn a_proxy_url_is_obeyed_and_the_environments_proxy_spares_loopback() {
    let metes = installed().await;
    let ((proxy, _accepting), closed) = (proxy(&metes).await, Port::reserve());
    let closed = format!("127.0.0.1:{}", closed.number());
    let through =
        |scheme| json!({"server": format!("https://{closed}"), "proxy-url": format!("{scheme}://me:p%40ss@{proxy}")});
    for scheme in ["socks5", "http"] {
        assert_eq!(status_with(&metes, &kubeconfig(&metes, through(scheme), Value::Null)).await, Ok(()), "{scheme}");
    }
    let error = status_with(&metes, &kubeconfig(&metes, through("ftp"), Value::Null)).await.unwrap_err();
    assert!(error.contains("proxy-url") && !error.contains("p%40ss"), "{error}");

    assert_eq!(status(&metes, &format!("HTTPS_PROXY=http://{closed}")).await, Ok(()));
}

#[tokio::test]
async fn an_expired_oidc_token_is_refreshed() {
    let metes = installed().await;
    let (ca, token) = (cluster_ca(&metes).await, admin_token(&metes, "oidc-").await);
    let server =
        NewCertificate { extensions: "subjectAltName=IP:127.0.0.1", ..NewCertificate::leaf("/CN=issuer", "ca") };
    let chain = vec![CertificateDer::from_pem_slice(ca.issue("issuer", server).as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_file(ca.file("issuer.key")).unwrap();
    let tls = TlsAcceptor::from(Arc::new(
        ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap(),
    ));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let issuer = format!("https://{}", listener.local_addr().unwrap());
    // One document serves as the discovery and as the token response. A ServiceAccount's token is a JWT too.
    let body = json!({"token_endpoint": format!("{issuer}/token"), "id_token": token}).to_string();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let mut client = BufStream::new(tls.accept(client).await.unwrap());
            head(&mut client).await;
            let response =
                format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            say(&mut client, response.as_bytes()).await;
            let _ = client.read_to_end(&mut Vec::new()).await;
        }
    });

    let expired = metes.token_until("expired", "", Timestamp::now() - SignedDuration::from_hours(1));
    let config = json!({"idp-issuer-url": issuer, "client-id": "id", "client-secret": "s", "refresh-token": "r", "id-token": expired});
    let file = kubeconfig(&metes, json!({}), json!({"auth-provider": {"name": "oidc", "config": config}}));
    let variables = format!("SSL_CERT_FILE='{}' KUBECONFIG='{}'", ca.file("ca.crt"), file.display());
    assert_eq!(status(&metes, &variables).await, Ok(()));
}

#[tokio::test]
async fn an_exec_plugin_is_run_again_when_its_certificate_has_expired() {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    let (ca, subject) = (cluster_ca(&metes).await, format!("/CN={}", identity("a")));
    let issue = |seconds| {
        let certificate =
            ca.issue("user", NewCertificate { valid: [-60, seconds], ..NewCertificate::leaf(&subject, "ca") });
        let status = json!({"clientCertificateData": certificate, "clientKeyData": ca.read("user.key")});
        std::fs::rename(ca.write("next", json!({"status": status}).to_string()), ca.file("credential")).unwrap();
        kubeconfig(
            &metes,
            json!({}),
            json!({
                "client-certificate-data": BASE64_STANDARD.encode(certificate),
                "client-key-data": BASE64_STANDARD.encode(ca.read("user.key")),
            }),
        )
    };
    let plugin = ca.write("plugin", "#!/bin/sh\nexec cat \"$1\"\n");
    std::fs::set_permissions(&plugin, std::fs::Permissions::from_mode(0o755)).unwrap();
    let exec =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": plugin, "args": [ca.file("credential")]});

    let first = issue(4);
    let gateway = metes.spawn_gateway("a", &kubeconfig(&metes, json!({}), json!({"exec": exec})));
    gateway.wait_until_ready().await;
    issue(3600);
    let first = kube::Client::try_from(kube::config::Kubeconfig::read_from(first).unwrap()).unwrap();
    wait::for_("the first certificate to expire", async || get(&first, "/api/v1/nodes").await.code == 401).await;
    get(&metes.gateway_client("a").await, "/api/v1/nodes").await.ok();
}

#[tokio::test]
async fn in_a_pod_a_failure_to_connect_names_the_service_network() {
    let (metes, closed) = (Metes::new(BINARY, Cluster::shared().await), Port::reserve());
    std::fs::write(metes.dir().join("inventory.yaml"), "machines: []").unwrap();
    let server = format!("--server=https://127.0.0.1:{}", closed.number());
    for command in ["controller", "gateway --class=a --write-kubeconfig=out", "ccm --cloud-config=inventory.yaml"] {
        let output = metes.shell(&format!("KUBERNETES_SERVICE_HOST=127.0.0.1 metes {command} {server}")).await;
        let error = String::from_utf8_lossy(&output.stderr);
        assert_mentions(&error, &["Service network", "--api-server"]);
        assert!(!output.status.success() && !error.contains("kubeconfig"), "{error}");
    }
}
